// The ops that scheduling for a GPU adds. `offset` is an address in shared
// memory, which tile-plan-shared-memory assigns.

def Tile_StageOp : Tile_Op<"stage"> {
  let summary = "Moves a tile from registers to shared memory";
  let description = [{
    The result holds until the next stage into the same `buffer`, a number that
    the copies of an op keep when a loop is peeled.

    With `by_warpgroup`, each warpgroup writes and reads only its own rows, and so
    waits for no other. With `is_split`, no one waits: split barriers stand before
    the stage and before its readers.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$buffer,
                       OptionalAttr<I64Attr>:$offset, UnitAttr:$by_warpgroup,
                       UnitAttr:$is_split);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $source `into` $buffer attr-dict `:` type($source) `->` qualified(type($result))
  }];
}

def Tile_SharedLoadOp : Tile_Op<"shared_load"> {
  let summary = "Moves a matrix from shared memory to registers";
  let arguments = (ins Tile_SharedType:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source attr-dict `:` qualified(type($source)) `->` type($result)
  }];
}

def Tile_SlotOp : Tile_Op<"slot", [Pure]> {
  let summary = "One of the `count` matrices of a numbered buffer";
  let description = [{
    The computing threads fill it themselves, by `tile.shared_store` or
    `tile.async_copy`. A `tile.barrier` must lie between that and any read,
    before or after.
  }];
  let arguments = (ins I32:$index, I64Attr:$count, I64Attr:$buffer,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $index `of` $count `in` $buffer attr-dict `:` qualified(type($result))
  }];
}

def Tile_SharedStoreOp : Tile_Op<"shared_store"> {
  let summary = "Each thread writes its part of a tile to a slot";
  let arguments = (ins Tile_Tile:$source, Tile_SharedType:$slot);
  let assemblyFormat = [{
    $source `to` $slot attr-dict `:` type($source) `->` qualified(type($slot))
  }];
}

def Tile_AsyncCopyOp : Tile_Op<"async_copy", [AttrSizedOperandSegments]> {
  let summary = "Each thread starts to copy its part of a `tile.load` to a slot";
  let description = [{
    Rows are aligned runs of 16 bytes, along which neither the coordinates nor
    the mask vary. The result has no use: its layout says who copies what.
  }];
  let arguments = (ins Tile_SharedType:$slot, Tile_ViewType:$view,
                       Variadic<Tile_Coordinate>:$coordinates,
                       DenseI64ArrayAttr:$along, Optional<Tile_Mask>:$mask);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $view `[` $coordinates `:` type($coordinates) `]` `along` $along
    (`mask` `(` $mask^ `:` type($mask) `)`)? `to` $slot attr-dict
    `:` qualified(type($view)) `->` type($result) `->` qualified(type($slot))
  }];
  let hasVerifier = 1;
}

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Waits for all threads of the workgroup, and for their copies";
  let assemblyFormat = "attr-dict";
}

def Tile_MatmulStartOp : Tile_Matmul<"matmul_start", []> {
  let summary = "Starts a `tile.matmul`; only a `tile.matmul_wait` may use it";
}

def Tile_MatmulWaitOp : Tile_Op<"matmul_wait", [SameOperandsAndResultType]> {
  let summary = "Waits for a matmul, and for all that started before it";
  let arguments = (ins Tile_Tile:$started);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$started attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_TmaDescriptorOp : Tile_Op<"tma_descriptor", [Pure]> {
  let summary = "Encodes a view for TMA, in the plan";
  let description = [{
    One copy moves a box with these sizes, in the order of the view's axes, to
    or from one panel of a `!tile.shared`. The last axis has unit stride.
  }];
  let arguments = (ins Tile_ViewType:$view, DenseI64ArrayAttr:$box);
  let results = (outs Tile_DescriptorType:$result);
  let assemblyFormat = "$view `box` $box attr-dict `:` qualified(type($view))";
}

def Tile_PipelineOp : Tile_Op<"pipeline"> {
  let summary = "Declares a producer/consumer pipeline, at the top of a kernel";
  let description = [{
    The n-th `tile.consumer_wait` gets the matrix of the n-th `tile.tma_load`.
    Each stage has a "full" and an "empty" mbarrier. Stage indices and phases
    carry on from one work tile to the next.

    An `outbound` one runs the other way, from `tile.send` to `tile.bulk_reduce`.
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<I64Attr>:$barrier_offset, UnitAttr:$outbound);
  let results = (outs Tile_PipelineType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Tile_TmaLoadOp : Tile_Op<"tma_load"> {
  let summary = "Waits for an empty stage, and starts a TMA load into it";
  let description = [{
    If the stage has the rows of several boxes, their coordinates follow one
    another.
  }];
  let arguments = (ins Tile_PipelineType:$pipeline, Tile_DescriptorType:$descriptor,
                       Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $pipeline `from` $descriptor `[` $coordinates `]` attr-dict
    `:` qualified(type($pipeline))
  }];
}

def Tile_ConsumerWaitOp : Tile_Op<"consumer_wait", [
    TypesMatchWith<"the result is a stage of the pipeline", "pipeline", "result",
                   "::llvm::cast<PipelineType>($_self).getSlot()">]> {
  let summary = "Waits for the oldest full stage of a pipeline";
  let arguments = (ins Tile_PipelineType:$pipeline);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$pipeline attr-dict `:` qualified(type($pipeline))";
}

def Tile_ConsumerReleaseOp : Tile_Op<"consumer_release"> {
  let summary = "Marks a stage as empty, so that the producer can refill it";
  let arguments = (ins Tile_SharedType:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Tile_ZeroRowsOp : Tile_Op<"zero_rows"> {
  let summary = "Zeroes the rows of a buffer where `keep` is false";
  let arguments = (ins Tile_SharedType:$buffer, StaticShapeTensorOf<[I1]>:$keep);
  let assemblyFormat = [{
    $buffer `unless` $keep attr-dict `:` qualified(type($buffer)) `,` type($keep)
  }];
}

def Tile_TmaStoreOp : Tile_Op<"tma_store"> {
  let summary = "Stores a matmul's result through shared memory and TMA";
  let description = [{
    Each warp stores its own rows, so the descriptor's box has as many rows as a
    warp holds, and no warp waits for another.
  }];
  let arguments = (ins Tile_Tile:$source, Tile_DescriptorType:$descriptor,
                       Variadic<I32>:$coordinates, OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = [{
    $source `to` $descriptor `[` $coordinates `]` attr-dict `:` type($source)
  }];
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Waits for an empty stage of an outbound pipeline, and fills it";
  let arguments = (ins Tile_Tile:$source, Tile_PipelineType:$pipeline);
  let assemblyFormat = [{
    $source `to` $pipeline attr-dict `:` type($source) `->` qualified(type($pipeline))
  }];
}

def Tile_BulkReduceOp : Tile_OrderedAdd<"bulk_reduce", Tile_PipelineType> {
  let summary = "A `tile.reduce_add` of an outbound pipeline's oldest full stage";
}

def Tile_WarpSpecializeOp : Tile_Op<"warp_specialize", [SingleBlock, NoTerminator]> {
  let summary = "Warp specialisation: runs a producer beside consumer warpgroups";
  let description = [{
    The producer is scalar and runs on one extra warp, which gives most of its
    warpgroup's registers to the consumers. If there is an outbound pipeline, the
    next warps run the `sender`, one for each stage, so that no one else waits
    for a semaphore.
  }];
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer,
                        MaxSizedRegion<1>:$sender);
  let assemblyFormat = [{
    `producer` $producer `consumer` $consumer (`sender` $sender^)? attr-dict
  }];
}

def Tile_PingPongWaitOp : Tile_Op<"ping_pong_wait"> {
  let summary = "Ping-pong: waits for the previous warpgroup to arrive";
  let assemblyFormat = "attr-dict";
}

def Tile_PingPongArriveOp : Tile_Op<"ping_pong_arrive"> {
  let summary = "Ping-pong: lets the next warpgroup start its matmuls";
  let assemblyFormat = "attr-dict";
}

class Tile_SplitBarrierHalf<string mnemonic> : Tile_Op<mnemonic> {
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1>]>:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Tile_SplitArriveOp : Tile_SplitBarrierHalf<"split_arrive"> {
  let summary = "Arrives at a split barrier of two warpgroups";
}

def Tile_SplitWaitOp : Tile_SplitBarrierHalf<"split_wait"> {
  let summary = "Waits for the other warpgroup to arrive, and for this one's own warps";
}
