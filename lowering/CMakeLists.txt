tilefuse_component(tilefuse-lowering *.cpp)
