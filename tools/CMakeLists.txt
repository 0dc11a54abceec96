include(GNUInstallDirs)

# The driver's code goes into libtilefuse, so that LLVM is linked only once.
tilefuse_component(tilefuse-commands tilefuse/*.cpp)
get_target_property(sources tilefuse-commands SOURCES)
list(FILTER sources EXCLUDE REGEX "/Main.cpp$")
set_target_properties(tilefuse-commands PROPERTIES SOURCES "${sources}")
target_include_directories(tilefuse-commands SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(tilefuse_shared PRIVATE tilefuse-commands)

add_executable(tilefuse-driver tilefuse/Main.cpp)
target_link_libraries(tilefuse-driver PRIVATE tilefuse_shared)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tilefuse-driver PROPERTIES
  OUTPUT_NAME tilefuse INSTALL_RPATH "$ORIGIN/${libraries}")
install(TARGETS tilefuse-driver COMPONENT sdk)

if(TILEFUSE_BUILD_TESTS)
  tilefuse_component(tilefuse-opt-main tilefuse-opt/*.cpp)
  add_executable(tilefuse-opt)
  target_link_libraries(tilefuse-opt PRIVATE tilefuse-opt-main tilefuse-lowering tilefuse-dialect)
endif()
