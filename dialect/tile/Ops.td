// The target-free ops of the tile dialect: the launch plan, and tiles.
//
// A lowered function takes the graph's arguments, then a view for each result.
// Its body is the launch plan: i64 and i1 arithmetic, views, and kernels in
// launch order. In a kernel, a tile is a builtin tensor of static shape.

#ifndef TILEFUSE_DIALECT_TILE_OPS_TD
#define TILEFUSE_DIALECT_TILE_OPS_TD

include "dialect/tile/Attributes.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

def Tile_Scalar : AnyTypeOf<[AnySignlessInteger, AnyFloat]>;
def Tile_Tile : StaticShapeTensorOf<[Tile_Scalar]>;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile]>;
def Tile_Coordinate : AnyTypeOf<[I32, I64, StaticShapeTensorOf<[I32, I64]>]>;
def Tile_Mask : AnyTypeOf<[I1, StaticShapeTensorOf<[I1]>]>;
def Tile_Matrix : AnyTypeOf<[Tile_Tile, Tile_SharedType]>;

//===-- The launch plan ---------------------------------------------------===//

class Tile_AxisQuery<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins Tile_ViewType:$view, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$view `,` $axis attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_ExtentOp : Tile_AxisQuery<"extent"> {
  let summary = "The size of a view along an axis, in the plan or in a kernel";
}

def Tile_StrideOp : Tile_AxisQuery<"stride"> {
  let summary = "The stride of a view along an axis, in elements";
}

def Tile_ProcessorsOp : Tile_Op<"processors", [Pure]> {
  let summary = "How many multiprocessors (or host threads) the device has";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ViewOp : Tile_Op<"view", [Pure, AttrSizedOperandSegments]> {
  let summary = "Another view of the same memory";
  let description = [{
    The view starts `offset` elements after the start of `source`. It takes an
    extent and a stride for every axis, static or not. Its type is a promise.
  }];
  let arguments = (ins Tile_ViewType:$source, I64:$offset,
                       Variadic<I64>:$extents, Variadic<I64>:$strides);
  let results = (outs Tile_ViewType:$result);
  let assemblyFormat = [{
    $source `offset` $offset `extents` `[` $extents `]` `strides` `[` $strides `]`
    attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_WorkspaceOp : Tile_Op<"workspace"> {
  let summary = "A dense row-major buffer in the caller's workspace";
  let description = [{
    It takes an extent for every axis, is aligned to 256 bytes and starts
    uninitialised. For padded rows, take a `tile.view` of a wider buffer.
  }];
  let arguments = (ins Variadic<I64>:$extents);
  let results = (outs Res<Tile_ViewType, "", [MemAlloc]>:$result);
  let assemblyFormat = "`[` $extents `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_FaultRecordOp : Tile_Op<"fault_record", [Pure]> {
  let summary = "The one i64 in which kernels tell the launcher of bad data";
  let description = [{
    A fault has the code of one of `messages` in its high half (`getFaultCode`),
    and in its low half the number that stands for `{}` there. It is one word, so
    that threads can store theirs at once, and the launcher sees one of them whole.
  }];
  let arguments = (ins StrArrayAttr:$messages);
  let results = (outs Tile_ViewType:$result);
  let assemblyFormat = "$messages attr-dict `:` qualified(type($result))";
}

def Tile_KernelOp : Tile_Op<"kernel", [SingleBlock, NoTerminator]> {
  let summary = "Runs its body once for each work tile, in any order";
  let description = [{
    The block's argument is the i64 index of the work tile. One workgroup, or
    one cluster of them, runs a work tile. Values from the plan are captured
    implicitly and become parameters. `summary` says what was fused, for reports.
  }];
  let arguments = (ins StrAttr:$name, I64:$work_tiles, Tile_ScheduleAttr:$schedule,
                       DefaultValuedStrAttr<StrAttr, "">:$summary,
                       OptionalAttr<StrAttr>:$apart,
                       DefaultValuedAttr<I64Attr, "0">:$shared_bytes);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `work_tiles` $work_tiles `schedule` qualified($schedule) attr-dict-with-keyword $region
  }];
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "::mlir::Value":$workTiles,
                                 "const Schedule &":$schedule,
                                 "::llvm::StringRef":$summary)>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Value getWorkTile() { return getBody()->getArgument(0); }
    /// The outer values that the body uses, in the order of the parameters.
    ::llvm::SmallVector<::mlir::Value> getCaptures();
    /// Threads in a workgroup, a producer's included.
    int64_t getThreads();
    int64_t getCluster();
    /// Programmatic dependent launch: it may overlap the kernel before it.
    bool isDependentLaunch() { return getSchedule().getValue().dependentLaunch == 1; }
  }];
}

//===-- Tiles -------------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "A tile in which each element is its own index along `dim`";
  let arguments = (ins I64Attr:$dim);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "$dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the scalar has the tile's element type", "result", "source",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "A tile with one scalar in every element";
  let arguments = (ins Tile_Scalar:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Repeats a tile along its dimensions of size 1";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_CollapseOp : Tile_Op<"collapse", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Merges all dimensions of a tile but the first, in row-major order";
  let description = [{
    No element changes its thread. On a GPU the result can therefore only go to
    shared memory, as the operand of a matmul.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Reduces tiles, with one exchange between threads for them all";
  let description = [{
    Each source is reduced, by its own kind, over the dimensions in which its
    result has size 1. Every element counts, so mask padding first.

    On a GPU, a dimension may also shrink to a divisor n of its size, combining
    the elements whose indices are equal modulo n. With the right n, that needs
    no exchange at all. There too, `sumexp` may follow the `max` of the same
    source. It sums exp(source - max) by online softmax, and is 0 if that maximum
    is minus infinity.
  }];
  let arguments = (ins Variadic<Tile_Tile>:$sources, DenseI32ArrayAttr:$kinds,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = [{
    custom<Kinds>($kinds) $sources attr-dict `:` type($sources) `->` type($results)
  }];
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types,
                                 "::mlir::ValueRange":$sources,
                                 "::llvm::ArrayRef<ReduceKind>":$kinds)>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ReduceKind getKind(unsigned index) {
      return static_cast<ReduceKind>(getKinds()[index]);
    }
  }];
}

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "Reads a tile, or one scalar, from a view";
  let description = [{
    There is one coordinate for each axis of the view: a scalar, or a tile that
    broadcasts to the result. Where `along[axis]` is not -1, the element's index
    along that tile dimension is added to it. Elements outside the view's
    extents, or where the mask (which also broadcasts) is false, read as zero.

    `box_rows`, unless 0, promises of a matrix with tiles for coordinates that
    each run of so many rows is contiguous along the view's last axis but one,
    so that TMA can load it as one box.

    ```mlir
    %x = tile.load %view[%row, %zero : i64, i64] along [0, 1]
        : !tile.view<?x768xf32, strides [?, 1], align 16> -> tensor<4x768xf32>
    ```
  }];
  let arguments = (ins Arg<Tile_ViewType, "", [MemRead]>:$view,
                       Variadic<Tile_Coordinate>:$coordinates,
                       DenseI64ArrayAttr:$along, Optional<Tile_Mask>:$mask,
                       DefaultValuedAttr<I64Attr, "0">:$box_rows);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $view `[` ($coordinates^ `:` type($coordinates))? `]` `along` $along
    (`mask` `(` $mask^ `:` type($mask) `)`)? attr-dict
    `:` qualified(type($view)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "Writes a tile, or one scalar, to a view";
  let description = [{
    Addresses are those of `tile.load`. Elements outside the view's extents, or
    where the mask is false, are not written. A kernel reads what it writes
    only by a load that is marked `tile.overwritten`, and then each element
    before the store that replaces it.

    With `combine`, each element updates memory atomically, in no fixed order:
    a `sum` of f32, f64, i32 or i64, or a `max` of i32 or i64.
  }];
  let arguments = (ins Tile_Value:$value, Arg<Tile_ViewType, "", [MemWrite]>:$view,
                       Variadic<Tile_Coordinate>:$coordinates,
                       DenseI64ArrayAttr:$along, Optional<Tile_Mask>:$mask,
                       OptionalAttr<Tile_ReduceKindAttr>:$combine);
  let builders = [OpBuilder<(ins "::mlir::Value":$value, "::mlir::Value":$view,
                                 "::mlir::ValueRange":$coordinates,
                                 "::llvm::ArrayRef<int64_t>":$along,
                                 "::mlir::Value":$mask), [{
    build($_builder, $_state, value, view, coordinates, along, mask,
          ReduceKindAttr());
  }]>];
  let assemblyFormat = [{
    (`combine` `` $combine^)? $value `,` $view `[` ($coordinates^ `:` type($coordinates))? `]` `along` $along
    (`mask` `(` $mask^ `:` type($mask) `)`)? attr-dict
    `:` type($value) `->` qualified(type($view))
  }];
  let hasVerifier = 1;
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Asks TMA to bring rows of a view into the L2 cache";
  let description = [{
    It reaches at most what a `tile.load` of `rows` x `columns` would, and changes
    no result. The columns run along the view's last axis, in whole aligned
    chunks.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$coordinates,
                       DenseI64ArrayAttr:$along, I64Attr:$rows,
                       I64Attr:$columns);
  let assemblyFormat = [{
    $view `[` $coordinates `]` `along` $along attr-dict
    `:` qualified(type($view))
  }];
  let hasVerifier = 1;
}

def Tile_TicketOp : Tile_Op<"ticket"> {
  let summary = "Takes the next number from a counter, for the whole workgroup";
  let description = [{
    Workgroups start in no promised order, and a part of a card may hold only
    one. But whoever has a lower ticket is running already. So a kernel that
    numbers its work tiles by tickets may wait for earlier ones.

    A kernel has one ticket op. With warp specialisation the producer takes the
    number, and the other roles' copies of the op wait for it.
  }];
  let arguments = (ins Arg<Tile_ViewType, "", [MemRead, MemWrite]>:$counter,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs I64:$result);
  let assemblyFormat = "$counter attr-dict `:` qualified(type($counter))";
  let hasVerifier = 1;
}

class Tile_OrderedAdd<string mnemonic, Type source> : Tile_Op<mnemonic> {
  let arguments = (ins source:$source,
                       Arg<Tile_ViewType, "", [MemRead, MemWrite]>:$sums,
                       Arg<Tile_ViewType, "", [MemRead, MemWrite]>:$semaphores,
                       I64:$block, I32:$previous, I32:$rank);
  let assemblyFormat = [{
    $source `to` $sums `,` $semaphores `[` $block `]` `after` $previous `as` $rank
    attr-dict `:` qualified(type($source)) `->` qualified(type($sums)) `,`
    qualified(type($semaphores))
  }];
  let hasVerifier = 1;
}

def Tile_ReduceAddOp : Tile_OrderedAdd<"reduce_add", Tile_Tile> {
  let summary = "Adds a matmul's result to a block in memory, in a fixed order";
  let description = [{
    It waits until the block's semaphore has reached `previous`, adds, and sets
    the semaphore to `rank`. After 0 it stores instead, so only the semaphores
    must be cleared. The work tile of rank `previous` needs a lower `tile.ticket`.

    `sums` is dense f32 of [blocks, slices, rows, 8], so each block is a `sliced`
    matrix. The tile's further columns are dropped.
  }];
}

class Tile_Matmul<string mnemonic, list<Trait> traits> : Tile_Op<mnemonic, traits> {
  let arguments = (ins Tile_Matrix:$lhs, Tile_Matrix:$rhs,
                       Optional<Tile_Tile>:$accumulator, UnitAttr:$transposed,
                       UnitAttr:$transposed_lhs);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $transposed_lhs^)? `,` $rhs (`transposed` $transposed^)?
    (`plus` `(` $accumulator^ `:` type($accumulator) `)`)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MatmulOp : Tile_Matmul<"matmul", [NoMemoryEffect]> {
  let summary = "accumulator + lhs x rhs, in the result's precision";
  let description = [{
    `lhs` is M x K. `rhs` has the same element type and is K x N, or N x K if
    `transposed`. The result is f32 (f64 for f64 operands).

    A warpgroup's MMA can do more. Its `lhs` may be `transposed` too, as K x M. A
    K x N operand may have further columns, which are ignored. It may also lack
    those up to the end of its last panel, whose results are then unspecified.

    It also takes e4m3, with `rhs` `transposed`. If `lhs` is computed, not loaded,
    a thread's elements must stay where they are. So in each 16 of K, position
    4c + 2h + e of `rhs` meets position 8h + 2c + e of `lhs`, for h and e below 2.
  }];
}

def Tile_FindOp : Tile_Op<"find", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "The highest index in [0, limit) that passes a test, or -1";
  let description = [{
    The region takes the i32 index and yields an i1. It is scalar and only
    reads, so a target may test many indices at once.
  }];
  let arguments = (ins I32:$limit);
  let results = (outs I32:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`below` $limit attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Tile_BallotOp : Tile_Op<"ballot", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "The outcomes of tests for up to 32 indices, as bits";
  let description = [{
    The region is like that of `tile.find`, and yields an i1 for each result.
    Bit i is its answer for index i if that is below `count`, from 1 to 32.
    The other bits are 0.
  }];
  let arguments = (ins I32:$count);
  let results = (outs Variadic<I32>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`below` $count attr-dict-with-keyword `:` type($results) $region";
  let extraClassDeclaration = "static constexpr int64_t width = 32;";
  let hasVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ParentOneOf<["FindOp", "BallotOp"]>]> {
  let summary = "Ends the test of a `tile.find` or a `tile.ballot`";
  let arguments = (ins Variadic<I1>:$passed);
  let assemblyFormat = "$passed attr-dict";
}

def Tile_AnyOp : Tile_Op<"any", [Pure]> {
  let summary = "Whether any element is true, for skipping work on rows";
  let description = [{
    Each warp may answer for the elements that it holds. So the answer may only
    guard elementwise work that changes nothing where the element is false.
  }];
  let arguments = (ins StaticShapeTensorOf<[I1]>:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Tile_IsLeaderOp : Tile_Op<"is_leader", [Pure]> {
  let summary = "Whether this is the first warpgroup";
  let description = [{
    Warpgroups that share their rows hold copies of each narrow tile. The leader
    alone can compute one, in a branch with no barrier, and then `tile.share` it.
  }];
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ShareOp : Tile_Op<"share"> {
  let summary = "Gives every warpgroup the leader's copies, through shared memory";
  let arguments = (ins Variadic<Tile_Tile>:$sources, OptionalAttr<I64Attr>:$offset);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = "$sources attr-dict `:` type($sources) `->` type($results)";
}

include "dialect/tile/ScheduledOps.td"

#endif
