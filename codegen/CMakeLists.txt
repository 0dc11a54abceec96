tilefuse_component(tilefuse-codegen *.cpp)
