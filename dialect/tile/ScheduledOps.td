// The ops that scheduling for a GPU adds. `offset` is an address in shared
// memory, which tile-plan-shared-memory assigns.

def Tile_StageOp : Tile_Op<"stage"> {
  let summary = "Moves a tile from registers to shared memory";
  let description = [{
    The result holds until the next stage into the same `buffer`, a number that
    the copies of an op keep when a loop is peeled.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$buffer,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $source `into` $buffer attr-dict `:` type($source) `->` qualified(type($result))
  }];
}

def Tile_FetchOp : Tile_Op<"fetch"> {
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
    The computing threads fill it themselves, by `tile.write` or `tile.copy`. A
    `tile.barrier` must lie between that and any read, before or after.
  }];
  let arguments = (ins I32:$index, I64Attr:$count, I64Attr:$buffer,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $index `of` $count `in` $buffer attr-dict `:` qualified(type($result))
  }];
}

def Tile_WriteOp : Tile_Op<"write"> {
  let summary = "Each thread writes its part of a tile to a slot";
  let arguments = (ins Tile_Tile:$source, Tile_SharedType:$slot);
  let assemblyFormat = [{
    $source `to` $slot attr-dict `:` type($source) `->` qualified(type($slot))
  }];
}

def Tile_CopyOp : Tile_Op<"copy", [AttrSizedOperandSegments]> {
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

def Tile_MatmulStartOp : Tile_Product<"matmul_start", []> {
  let summary = "Starts a `tile.matmul`; only a `tile.matmul_wait` may use it";
}

def Tile_MatmulWaitOp : Tile_Op<"matmul_wait", [SameOperandsAndResultType]> {
  let summary = "Waits for a product, and for all that started before it";
  let arguments = (ins Tile_Tile:$started);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$started attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_DescriptorOp : Tile_Op<"descriptor", [Pure]> {
  let summary = "Encodes a view for the copy engine, in the plan";
  let description = [{
    One copy moves a box with these sizes, in the order of the view's axes, to
    or from one panel of a `!tile.shared`. The last axis has unit stride.
  }];
  let arguments = (ins Tile_ViewType:$view, DenseI64ArrayAttr:$box);
  let results = (outs Tile_DescriptorType:$result);
  let assemblyFormat = "$view `box` $box attr-dict `:` qualified(type($view))";
}

def Tile_ChannelOp : Tile_Op<"channel"> {
  let summary = "Declares a ring of buffers, at the top of a kernel";
  let description = [{
    The n-th `tile.acquire` gets the matrix of the n-th `tile.fill`. Positions
    and barrier phases carry on from one work item to the next.
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<I64Attr>:$barrier_offset);
  let results = (outs Tile_ChannelType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Tile_FillOp : Tile_Op<"fill"> {
  let summary = "Waits for a free buffer, and starts a copy into it";
  let description = [{
    If the buffer has the rows of several boxes, their coordinates follow one
    another.
  }];
  let arguments = (ins Tile_ChannelType:$channel, Tile_DescriptorType:$descriptor,
                       Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $channel `from` $descriptor `[` $coordinates `]` attr-dict
    `:` qualified(type($channel))
  }];
}

def Tile_AcquireOp : Tile_Op<"acquire", [
    TypesMatchWith<"the result is a slot of the channel", "channel", "result",
                   "::llvm::cast<ChannelType>($_self).getSlot()">]> {
  let summary = "Waits for the oldest filled buffer";
  let arguments = (ins Tile_ChannelType:$channel);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$channel attr-dict `:` qualified(type($channel))";
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Gives an acquired buffer back to its channel";
  let arguments = (ins Tile_SharedType:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Tile_EraseOp : Tile_Op<"erase"> {
  let summary = "Zeroes the rows of a buffer where `keep` is false";
  let arguments = (ins Tile_SharedType:$buffer, StaticShapeTensorOf<[I1]>:$keep);
  let assemblyFormat = [{
    $buffer `unless` $keep attr-dict `:` qualified(type($buffer)) `,` type($keep)
  }];
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Stores a product's tile through shared memory and the copy engine";
  let description = [{
    Each warp sends its own rows, so the descriptor's box has as many rows as a
    warp holds, and no warp waits for another.
  }];
  let arguments = (ins Tile_Tile:$source, Tile_DescriptorType:$descriptor,
                       Variadic<I32>:$coordinates, OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = [{
    $source `to` $descriptor `[` $coordinates `]` attr-dict `:` type($source)
  }];
}

def Tile_RolesOp : Tile_Op<"roles", [SingleBlock, NoTerminator]> {
  let summary = "Runs two programs side by side on different warps";
  let description = [{
    The producer is scalar and runs on one extra warp, which gives most of its
    team's registers to the consumers.
  }];
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer);
  let assemblyFormat = "`producer` $producer `consumer` $consumer attr-dict";
}

def Tile_TakeTurnOp : Tile_Op<"take_turn"> {
  let summary = "Waits until the team of warps before this one passes its turn";
  let assemblyFormat = "attr-dict";
}

def Tile_PassTurnOp : Tile_Op<"pass_turn"> {
  let summary = "Lets the next team of warps start its products";
  let assemblyFormat = "attr-dict";
}
