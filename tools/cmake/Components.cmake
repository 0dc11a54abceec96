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
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>)

add_custom_target(tilefuse-generated)

# An object library that uses MLIR or LLVM, from the sources that match the patterns.
function(tilefuse_component name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC tilefuse-options)
  target_precompile_headers(${name} REUSE_FROM tilefuse-pch)
  add_dependencies(${name} tilefuse-generated)
endfunction()

# Generates "dialect/<dialect>/<stem>.{h,cpp}.inc" from that dialect's Ops.td.
function(tilefuse_tablegen dialect stem generator)
  set(input ${PROJECT_SOURCE_DIR}/dialect/${dialect}/Ops.td)
  file(GLOB inputs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/dialect/${dialect}/*.td)
  set(folder ${PROJECT_BINARY_DIR}/generated/dialect/${dialect})
  file(MAKE_DIRECTORY ${folder})
  set(tblgen ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${input} -I${LLVM_MAIN_INCLUDE_DIR}
      -I${PROJECT_SOURCE_DIR} --write-if-changed ${ARGN})
  add_custom_command(OUTPUT ${folder}/${stem}.h.inc ${folder}/${stem}.cpp.inc
    COMMAND ${tblgen} -gen-${generator}-decls -o ${folder}/${stem}.h.inc
    COMMAND ${tblgen} -gen-${generator}-defs -o ${folder}/${stem}.cpp.inc
    DEPENDS ${inputs} COMMENT "Generating ${dialect}/${stem}" VERBATIM)
  add_custom_target(tilefuse-${dialect}-${stem} DEPENDS ${folder}/${stem}.h.inc)
  add_dependencies(tilefuse-generated tilefuse-${dialect}-${stem})
endfunction()
