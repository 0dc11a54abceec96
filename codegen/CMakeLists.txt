tilefuse_component(tilefuse-codegen *.cpp)
set_source_files_properties(FatalErrors.cpp PROPERTIES
  COMPILE_OPTIONS -fexceptions SKIP_PRECOMPILE_HEADERS ON)
