cmake_minimum_required(VERSION 3.20)
project(tilefuse_example C)

find_package(tilefuse REQUIRED)

# Takes a graph or a bundle.
add_executable(with_compiler main.c)
target_link_libraries(with_compiler PRIVATE tilefuse::tilefuse)

# Takes only a bundle, and needs no LLVM.
add_executable(with_launcher main.c)
target_link_libraries(with_launcher PRIVATE tilefuse::launcher)

# Takes a bundle that was compiled with --grad.
add_executable(train train.c)
target_link_libraries(train PRIVATE tilefuse::launcher)
