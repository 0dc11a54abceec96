cmake_minimum_required(VERSION 3.20)
project(tilefuse_example C CXX)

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

# Both take a bundle made from decode.mlir.
set(CMAKE_CXX_STANDARD 20)
add_executable(decode decode.cpp)
target_link_libraries(decode PRIVATE tilefuse::launcher)

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cuda_driver)
  add_executable(decode_cuda decode.cpp)
  target_compile_definitions(decode_cuda PRIVATE WITH_CUDA)
  target_link_libraries(decode_cuda PRIVATE tilefuse::launcher CUDA::cuda_driver)
endif()
