# Helpers for the parts of the compiler, which all share one precompiled header.

add_library(tilefuse-options INTERFACE)
target_include_directories(tilefuse-options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(tilefuse-options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(tilefuse-options INTERFACE tilefuse-llvm)
# A compile spends its time inside LLVM's archives, so -O1 here only shortens the build.
target_compile_options(tilefuse-options INTERFACE -fno-exceptions $<$<CONFIG:Release>:-O1>
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(tilefuse-pch OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(tilefuse-pch PRIVATE tilefuse-options)
target_precompile_headers(tilefuse-pch PRIVATE
  <llvm/ADT/SetVector.h> <llvm/ADT/TypeSwitch.h> <llvm/IR/IRBuilder.h> <llvm/IR/Module.h>
  <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h>
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h> <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h> <mlir/IR/Matchers.h> <mlir/IR/TypeUtilities.h>
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>
  ${PROJECT_SOURCE_DIR}/dialect/fuse/Ops.h ${PROJECT_SOURCE_DIR}/dialect/tile/Ops.h)

add_custom_target(tilefuse-generated)
add_dependencies(tilefuse-pch tilefuse-generated)

# An object library that uses MLIR or LLVM, from the sources that match the patterns.
function(tilefuse_component name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC tilefuse-options)
  target_precompile_headers(${name} REUSE_FROM tilefuse-pch)
  add_dependencies(${name} tilefuse-generated)
endfunction()

# Generates "<folder of input>/<stem>.{h,cpp}.inc". Passes have only the first.
function(tilefuse_tablegen input stem generator)
  cmake_path(GET input PARENT_PATH relative)
  file(GLOB inputs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${relative}/*.td)
  set(output ${PROJECT_BINARY_DIR}/generated/${relative}/${stem})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/${relative})
  set(tblgen ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${PROJECT_SOURCE_DIR}/${input}
      -I${LLVM_MAIN_INCLUDE_DIR} -I${PROJECT_SOURCE_DIR} --write-if-changed ${ARGN})
  set(outputs ${output}.h.inc)
  set(commands COMMAND ${tblgen} -gen-${generator}-decls -o ${output}.h.inc)
  if(NOT generator STREQUAL pass)
    list(APPEND outputs ${output}.cpp.inc)
    list(APPEND commands COMMAND ${tblgen} -gen-${generator}-defs -o ${output}.cpp.inc)
  endif()
  add_custom_command(OUTPUT ${outputs} ${commands}
    DEPENDS ${inputs} COMMENT "Generating ${relative}/${stem}" VERBATIM)
  string(REPLACE / - target tilefuse-${relative}-${stem})
  add_custom_target(${target} DEPENDS ${output}.h.inc)
  add_dependencies(tilefuse-generated ${target})
endfunction()
