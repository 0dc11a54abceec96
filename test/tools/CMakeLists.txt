find_package(GTest REQUIRED)

tilefuse_component(tilefuse-graph-cases ../dialect/*.cpp tilefuse/*.cpp)
target_link_libraries(tilefuse-graph-cases PUBLIC GTest::gtest_main)
add_executable(tilefuse-graph-test)
target_link_libraries(tilefuse-graph-test
  PRIVATE tilefuse-graph-cases tilefuse-commands tilefuse-dialect)
set_target_properties(tilefuse-graph-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME graph COMMAND tilefuse-graph-test --gtest_brief=1)
