find_package(GTest REQUIRED)

tilefuse_component(tilefuse-codegen-cases *.cpp)
add_executable(tilefuse-codegen-test)
target_link_libraries(tilefuse-codegen-test PRIVATE
  tilefuse-codegen-cases tilefuse-codegen tilefuse-lowering tilefuse-dialect tilefuse-launcher
  GTest::gtest_main)
set_target_properties(tilefuse-codegen-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME codegen COMMAND tilefuse-codegen-test --gtest_brief=1)
