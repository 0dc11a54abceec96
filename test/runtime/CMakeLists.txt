find_package(GTest REQUIRED)

# It has the driver's name, so the launcher's dlopen finds it in a test that links it. Its own
# folder keeps it from every other program.
add_library(tilefuse-fake-cuda SHARED FakeCuda.cpp)
target_include_directories(tilefuse-fake-cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tilefuse-fake-cuda SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})
set_target_properties(tilefuse-fake-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)

function(tilefuse_runtime_test name)
  add_executable(tilefuse-${name}-test Support.cpp ${ARGN})
  target_compile_options(tilefuse-${name}-test PRIVATE -O0)
  target_compile_definitions(tilefuse-${name}-test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(tilefuse-${name}-test PRIVATE tilefuse-fake-cuda GTest::gtest_main)
  set_target_properties(tilefuse-${name}-test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND tilefuse-${name}-test --gtest_brief=1)
endfunction()

tilefuse_runtime_test(launcher ArithmeticTest.cpp BundleTest.cpp CallTest.cpp CudaTest.cpp
  CudaHeaderTest.cpp ThreadPoolTest.cpp ${PROJECT_SOURCE_DIR}/runtime/launcher/NoCompiler.cpp)
target_link_libraries(tilefuse-launcher-test PRIVATE tilefuse-launcher)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR)
  target_include_directories(tilefuse-launcher-test SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
endif()

tilefuse_runtime_test(jit CacheTest.cpp GradientTest.cpp JitTest.cpp)
target_compile_definitions(tilefuse-jit-test PRIVATE DRIVER="$<TARGET_FILE:tilefuse-driver>")
add_dependencies(tilefuse-jit-test tilefuse-driver)
target_link_libraries(tilefuse-jit-test PRIVATE tilefuse_shared)

add_test(NAME package COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
  -DCOMPILER=${CMAKE_C_COMPILER} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/PackageTest.cmake)

# Only so that clang-tidy and editors know how the examples compile.
add_library(tilefuse-c-example OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/docs/examples/c/main.c ${PROJECT_SOURCE_DIR}/docs/examples/c/train.c)
target_include_directories(tilefuse-c-example
  PRIVATE ${PROJECT_SOURCE_DIR}/runtime ${DLPACK_INCLUDE_DIR})
