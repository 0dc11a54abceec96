// The tile dialect, its attributes and its types.

#ifndef TILEFUSE_DIALECT_TILE_ATTRIBUTES_TD
#define TILEFUSE_DIALECT_TILE_ATTRIBUTES_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tilefuse::tile";
  let summary = "How workgroups compute a graph, and how they are launched";
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

// `max` and `min` are signed on integers and propagate NaN on floats. `maxnum`
// ignores NaN, which is cheaper on some chips.
def Tile_ReduceKind : I32Enum<"ReduceKind", "how a reduction combines", [
    I32EnumCase<"Sum", 0, "sum">, I32EnumCase<"Max", 1, "max">,
    I32EnumCase<"Min", 2, "min">, I32EnumCase<"MaxNum", 3, "maxnum">,
    I32EnumCase<"Product", 4, "product">,
    I32EnumCase<"SumExp", 5, "sumexp">]> {
  let cppNamespace = "::tilefuse::tile";
}

def Tile_ReduceKindAttr : EnumAttr<Tile_Dialect, Tile_ReduceKind, "combine"> {
  let assemblyFormat = "`<` $value `>`";
}

def Tile_Order : I32Enum<"Order", "how a matrix lies in shared memory", [
    I32EnumCase<"Swizzled", 0, "swizzled">, I32EnumCase<"Left", 1, "left">,
    I32EnumCase<"Right", 2, "right">,
    I32EnumCase<"Transposed", 3, "transposed">,
    I32EnumCase<"Sliced", 4, "sliced">]> {
  let cppNamespace = "::tilefuse::tile";
}

def Tile_ScheduleAttr : AttrDef<Tile_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "The choices that change a kernel's speed; see Schedule.h";
  let description = [{
    `#tile.schedule<rows = 128, columns = 176, warps = 8>`. On a graph function,
    under the name `tile.schedule`, it overrides the heuristics field by field.
  }];
  let parameters = (ins "Schedule":$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_RowScheduleAttr : AttrDef<Tile_Dialect, "RowSchedule"> {
  let mnemonic = "row_schedule";
  let summary = "The schedule of a row kernel; see lowering/select/RowSchedule.h";
  let parameters = (ins ArrayRefParameter<"int64_t">:$tile,
                        "int64_t":$threadElements, "bool":$prefetches,
                        "bool":$reloads, "ScheduleAttr":$schedule);
  let assemblyFormat = [{
    `<` `tile` `[` $tile `]` `,` `thread_elements` `=` $threadElements `,`
    struct($prefetches, $reloads) `,` $schedule `>`
  }];
}

def Tile_MainLoopAttr : AttrDef<Tile_Dialect, "MainLoop"> {
  let mnemonic = "main_loop";
  let summary = "The schedule of one of attention's main loops";
  let description = [{
    `max_output` is the most columns of an output that one work tile accumulates.
    `cycles` estimates a work tile's time: a fixed part, and one for each block.
    Where a loop has a twin, each launch takes the faster by those.
  }];
  let parameters = (ins "int64_t":$maxOutput, "ScheduleAttr":$schedule,
                        DefaultValuedParameter<"int64_t", "0">:$fixedCycles,
                        DefaultValuedParameter<"int64_t", "0">:$blockCycles);
  let assemblyFormat = [{
    `<` `max_output` `=` $maxOutput `,` $schedule
    (`,` `cycles` `=` $fixedCycles^ `+` $blockCycles)? `>`
  }];
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element of a tile; see Layout.h";
  let parameters = (ins "Layout":$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_ViewType : TypeDef<Tile_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "strided tensor in device memory";
  let description = [{
    `!tile.view<?x4096xbf16, strides [?, 1], align 16>`. Strides count elements.
    The base address, every stride but the unit one, and the extent of the
    unit-stride axis are multiples of `align` bytes. An i1 takes one byte.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape,
                        "::mlir::Type":$elementType,
                        ArrayRefParameter<"int64_t">:$strides,
                        "int64_t":$alignment);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return getShape().size(); }
    int64_t getElementBytes() const { return storageBytes(getElementType()); }
    /// The last axis whose stride is known to be 1.
    std::optional<int64_t> getUnitAxis() const;
    /// Whether TMA can move boxes of it.
    bool hasAlignedRows() const {
      return getUnitAxis() == getRank() - 1 && getAlignment() >= 16;
    }
  }];
}

def Tile_DescriptorType : TypeDef<Tile_Dialect, "Descriptor"> {
  let mnemonic = "tma_descriptor";
  let summary = "view encoded for TMA (a tensor map)";
}

def Tile_SharedType : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "matrix in shared memory";
  let description = [{
    The matrix is cut into panels of `swizzle` bytes a row, stored one after
    the other. Within a panel, the 16-byte chunk `c` of row `r` lies at chunk
    `c xor (r mod 8)`, so that neither rows nor columns have bank conflicts.

    That is the `swizzled` order. The others are those in which the lanes of a
    warp read an operand of its MMA instruction: the `left` one, the `right`
    one, or the right one from a matrix whose rows run along the depth, which is
    stored `transposed`. codegen/gpu/SharedMatrix.h has their addresses.

    A `sliced` matrix is cut into slices of eight columns, each of which is
    row-major. A warp then writes a fragment of f32 sums to consecutive bytes.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns,
                        "::mlir::Type":$elementType,
                        DefaultValuedParameter<"Order", "Order::Swizzled">:$order);
  let builders = [TypeBuilder<(ins "int64_t":$rows, "int64_t":$columns,
                                   "::mlir::Type":$elementType), [{
    return $_get($_ctxt, rows, columns, elementType, Order::Swizzled);
  }]>];
  let assemblyFormat = "`<` $rows `,` $columns `,` $elementType (`,` $order^)? `>`";
  let extraClassDeclaration = [{
    static constexpr int64_t swizzle = 128, sliceColumns = 8;
    /// The swizzle repeats every eight rows, counted from address zero.
    static constexpr int64_t alignment = 8 * swizzle;
    int64_t getPanelColumns() const {
      return swizzle / storageBytes(getElementType());
    }
    int64_t getPanels() const {
      return llvm::divideCeil(getColumns(), getPanelColumns());
    }
    int64_t getPanelBytes() const {
      return llvm::alignTo(getRows() * swizzle, alignment);
    }
    int64_t getBytes() const {
      return getOrder() == Order::Swizzled
                 ? getPanels() * getPanelBytes()
                 : getRows() * getColumns() * storageBytes(getElementType());
    }
  }];
}

def Tile_PipelineType : TypeDef<Tile_Dialect, "Pipeline"> {
  let mnemonic = "pipeline";
  let summary = "ring of stages in shared memory, guarded by mbarriers";
  let parameters = (ins "int64_t":$stages, "SharedType":$slot);
  let assemblyFormat = "`<` $stages `of` $slot `>`";
}

#endif
