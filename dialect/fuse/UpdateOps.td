// The ops of serving: quantisation, rotary embedding, and updates of caches.

def Fuse_QuantizedTensor : RankedTensorOf<[Fuse_Float8, I8]>;

def Fuse_QuantizeOp : Fuse_Op<"quantize", [Fuse_Composite]> {
  let summary = "Scales and rounds to an 8-bit type";
  let description = [{
    Computes `x * (1 / scale)` in f32, or in f64 for f64, and rounds it to the
    nearest value of an 8-bit float type or of i8. Ties go to the even value.
    What lies beyond the type's finite range becomes the end of that range. NaN
    stays NaN, or becomes 0 in i8.

    The scale is either given, or computed and returned as a second result.

    | Form | Scale |
    | --- | --- |
    | `scale(%s : f32)` | A float scalar or tensor, repeated as by `fuse.broadcast`. `along` may follow it. |
    | No clause | One for each row. The scales have the input's shape without its last axis. |
    | `group(128)` | One for each group of that many neighbours in the last axis, whose size must be a multiple of it. The last axis of the scales counts the groups. |

    A computed scale is an f32: the largest magnitude divided by the type's
    largest value (127 for i8), and at least 2^-126.

    ```mlir
    func.func @example(%x: tensor<?x512xbf16>, %scale: f32)
        -> (tensor<?x512xi8>, tensor<?x512xf8E4M3FN>, tensor<?x4xf32>) {
      %bytes = fuse.quantize %x scale(%scale : f32) : tensor<?x512xbf16> -> tensor<?x512xi8>
      %y, %scales = fuse.quantize %x group(128)
          : tensor<?x512xbf16> -> tensor<?x512xf8E4M3FN>, tensor<?x4xf32>
      return %bytes, %y, %scales : tensor<?x512xi8>, tensor<?x512xf8E4M3FN>, tensor<?x4xf32>
    }
    ```
  }];
  let arguments = (ins
    Fuse_FloatTensor:$input,
    Optional<AnyTypeOf<[Fuse_Float, Fuse_FloatTensor]>>:$scale,
    OptionalAttr<DenseI64ArrayAttr>:$along, OptionalAttr<I64Attr>:$group);
  let results = (outs
    Fuse_QuantizedTensor:$output, Optional<RankedTensorOf<[F32]>>:$scales);
  let assemblyFormat = [{
    $input (`scale` `(` $scale^ `:` type($scale) `)`)? (`along` $along^)?
    (`group` `(` $group^ `)`)? attr-dict `:` type($input) `->` type($output)
    (`,` type($scales)^)?
  }];
  let extraClassDeclaration = [{
    /// The input's axis for each axis of a given scale.
    ::llvm::SmallVector<int64_t> getAxes();
  }];
}

def Fuse_RotaryOp : Fuse_Op<"rotary", [Fuse_Composite]> {
  let summary = "Rotary position embedding";
  let description = [{
    Turns each pair `(a, b)` of a head's elements into `(a * cos - b * sin,
    b * cos + a * sin)`. With `n` columns in the tables, pair `i` is the elements
    `i` and `n + i`, or with `interleaved` `2 * i` and `2 * i + 1`. Elements from
    `2 * n` on are kept. The op works in f32, or in f64 if one of its tensors is
    f64, and rounds once.

    | Tensor | Shape |
    | --- | --- |
    | `input`, result | batch, heads, tokens, dimension |
    | `cos`, `sin` | positions, `n` |
    | `positions` | batch, tokens |

    - The dimension and `n` are static, and `2 * n` is at most the dimension.
    - A token uses the tables' row at its position. A position outside the
      tables gives NaN, and is a [data error](data-errors.md#indices). Without
      `positions`, tokens count from 0, and the tables must have a row for each.
    - Each tensor may have any float type, but the two tables have the same.
      Write `-> type` where the result's differs from the input's.

    ```mlir
    !heads = tensor<?x?x?x64xf16>
    func.func @example(%q: !heads, %cos: tensor<?x32xf32>, %sin: tensor<?x32xf32>,
                       %positions: tensor<?x?xi32>) -> !heads {
      %y = fuse.rotary %q tables(%cos, %sin : tensor<?x32xf32>)
          positions(%positions : tensor<?x?xi32>) interleaved : !heads
      return %y : !heads
    }
    ```
  }];
  let arguments = (ins
    Fuse_FloatTensor:$input, Fuse_FloatTensor:$cos, Fuse_FloatTensor:$sin,
    Optional<Fuse_IndexTensor>:$positions, UnitAttr:$interleaved);
  let results = (outs Fuse_FloatTensor:$result);
  let assemblyFormat = [{
    $input `tables` `(` $cos `,` $sin `:`
      custom<SameOrNewType>(type($cos), type($sin)) `)`
    (`positions` `(` $positions^ `:` type($positions) `)`)?
    (`interleaved` $interleaved^)? attr-dict `:`
    custom<SameOrNewType>(type($input), type($result))
  }];
}

def Fuse_PositionsOp : Fuse_Op<"positions", [Fuse_Composite,
    AttrSizedOperandSegments]> {
  let summary = "The position of each new token in its sequence";
  let description = [{
    Token `i` of a sequence has the position `lengths[sequence] + i`, which is
    where `fuse.append` puts it. Without `lengths`, sequences start at 0.

    - The result is [sequences, tokens]. With `offsets`, the tokens are packed as
      for `fuse.append`, and it is [1, total tokens].
    - A packed token that belongs to no sequence has the position 0. So have
      all, if the offsets are bad. That is a [data error](data-errors.md), unless
      the graph gives the same offsets to an append or an attention.
    - `sizes` has one size value (see `fuse.dim`) for each `?` of the result.

    ```mlir
    func.func @example(%q: tensor<1x8x?x64xf16>, %lengths: tensor<?xi32>, %offsets: tensor<?xi32>)
        -> tensor<1x?xi32> {
      %tokens = fuse.dim %q[2] : tensor<1x8x?x64xf16>
      %positions = fuse.positions lengths(%lengths : tensor<?xi32>)
          offsets(%offsets : tensor<?xi32>) sizes(%tokens) : tensor<1x?xi32>
      return %positions : tensor<1x?xi32>
    }
    ```
  }];
  let arguments = (ins
    Optional<Fuse_CountTensor>:$lengths, Optional<Fuse_CountTensor>:$offsets,
    Variadic<I64>:$sizes);
  let results = (outs Fuse_CountTensor:$result);
  let assemblyFormat = [{
    (`lengths` `(` $lengths^ `:` type($lengths) `)`)?
    (`offsets` `(` $offsets^ `:` type($offsets) `)`)?
    (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)
  }];
}

def Fuse_ScatterOp : Fuse_Op<"scatter", [AllTypesMatch<["target", "result"]>]> {
  let summary = "Replaces the slices that tensors of indices name";
  let description = [{
    Gives the target with some slices replaced, like NumPy's
    `target[i, :, j] = updates`. If a result [updates](graphs.md#updating-an-argument) the target
    in place, nothing else of it is read or written.

    - `along` names an axis for each tensor of indices, in increasing order.
      Those tensors have one shape.
    - The updates have that shape, followed by the target's other axes, and the
      target's element type.
    - A slice with an index outside its axis, a negative one included, is
      dropped. Where slices meet, each element comes from any one of them.

    ```mlir
    func.func @example(%table: tensor<?x64xf16>, %rows: tensor<?x64xf16>, %ids: tensor<?xi32>)
        -> (tensor<?x64xf16> {fuse.updates = "table"}) {
      %updated = fuse.scatter %rows into %table[%ids : tensor<?xi32>] along [0]
          : tensor<?x64xf16> into tensor<?x64xf16>
      return %updated : tensor<?x64xf16>
    }
    ```
  }];
  let arguments = (ins
    Fuse_Tensor:$updates, Fuse_Tensor:$target,
    Variadic<Fuse_IndexTensor>:$indices, DenseI64ArrayAttr:$axes);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $target `[` $indices `:` type($indices) `]` `along` $axes
    attr-dict `:` type($updates) `into` type($target)
  }];
}

def Fuse_AppendOp : Fuse_Op<"append", [Fuse_Composite,
    AttrSizedOperandSegments,
    AllTypesMatch<["lengths", "new_lengths", "status"]>]> {
  let summary = "Appends tokens to the sequences of caches";
  let description = [{
    Puts each sequence's new tokens after the `lengths[sequence]` that it has.
    The results are the caches, then the new lengths, then a status. If a result
    [updates](graphs.md#updating-an-argument) a cache in place, only the new tokens' slots are written.

    | Tensor | Shape |
    | --- | --- |
    | New tokens | sequences, heads, tokens, dimension |
    | New tokens, with `offsets` | 1, heads, total tokens, dimension |
    | Cache | sequences, heads, capacity, dimension |
    | Cache, with `table` | pages, heads, page size, dimension |
    | `lengths`, new lengths, status | sequences |
    | `table` | sequences, most pages |
    | `offsets` | sequences + 1 |

    - Each tensor of new tokens has the heads, the dimension and the element type
      of its cache. The other sizes are the same for all, and below 2^30.
    - Position `p` of a sequence lies in page `table[sequence, p / page size]`.
      The capacity is the most pages times the page size.
    - A sequence's packed tokens are those from `offsets[sequence]` up to
      `offsets[sequence + 1]`. It may have none. Other tokens are ignored.
    - Without `offsets`, more tokens than the capacity are an error at launch.

    A sequence whose status is not 0 keeps its tokens and its length. With
    status 2, the new tokens whose own page exists are written past that length.
    An attention that takes the new lengths gives it NaN. Unless the graph uses
    the status, it is also a [data error](data-errors.md); with `checked` after
    the other clauses, it always is.

    | Status | Cause |
    | --- | --- |
    | 1 | The length is negative, or the new one would exceed the capacity. |
    | 2 | A page that a new token needs is not in the cache. |
    | 3 | The offsets decrease somewhere, or leave the range from 0 to the total tokens. All sequences then have this status. |

    ```mlir
    !new = tensor<?x8x?x64xf16>
    !cache = tensor<?x8x16x64xf16>
    !counts = tensor<?xi32>
    func.func @example(%k: !new, %v: !new, %keys: !cache, %values: !cache, %lengths: !counts,
                       %table: tensor<?x?xi32>)
        -> (!cache {fuse.updates = "keys"}, !cache {fuse.updates = "values"}, !counts, !counts) {
      %new_keys, %new_values, %new_lengths, %status = fuse.append %k, %v to %keys, %values
          lengths(%lengths : !counts) table(%table : tensor<?x?xi32>) : !new, !new to !cache, !cache
      return %new_keys, %new_values, %new_lengths, %status : !cache, !cache, !counts, !counts
    }
    ```
  }];
  let arguments = (ins
    Variadic<Fuse_Tensor>:$tokens, Variadic<Fuse_Tensor>:$caches,
    Fuse_CountTensor:$lengths, Optional<Fuse_CountTensor>:$table,
    Optional<Fuse_CountTensor>:$offsets, UnitAttr:$checked);
  let results = (outs
    Variadic<Fuse_Tensor>:$new_caches, Fuse_CountTensor:$new_lengths,
    Fuse_CountTensor:$status);
  let assemblyFormat = [{
    $tokens `to` $caches `lengths` `(` $lengths `:` type($lengths) `)`
    (`table` `(` $table^ `:` type($table) `)`)?
    (`offsets` `(` $offsets^ `:` type($offsets) `)`)? (`checked` $checked^)? attr-dict `:`
    type($tokens) `to` custom<RepeatedTypes>(type($caches), type($new_caches))
  }];
  let extraClassDeclaration = [{
    enum Status : int32_t { Appended, BadLength, BadPage, BadOffsets };
  }];
}

//===----------------------------------------------------------------------===//
// Ops that only passes write
//===----------------------------------------------------------------------===//

def Fuse_PickOp : Fuse_InternalOp<"pick", [Pure]> {
  let summary = "The slices that a `fuse.scatter` would replace, or else zeros";
  let arguments = (ins
    Fuse_Tensor:$source, Variadic<Fuse_IndexTensor>:$indices,
    DenseI64ArrayAttr:$axes);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `:` type($indices) `]` `along` $axes attr-dict `:`
    type($source) `->` type($result)
  }];
}

def Fuse_FindOp : Fuse_InternalOp<"find", [Pure,
    AllTypesMatch<["begin", "end", "result"]>]> {
  let summary = "The last true element in a range of the last axis, or -1";
  let description = [{
    Only elements from `begin` up to `end` are computed. The range must lie in
    the axis. If `sorted`, the true elements come first, and it is bisected.
  }];
  let arguments = (ins
    RankedTensorOf<[I1]>:$flags, Fuse_CountTensor:$begin, Fuse_CountTensor:$end,
    UnitAttr:$sorted);
  let results = (outs Fuse_CountTensor:$result);
  let assemblyFormat = [{
    $flags `from` $begin `to` $end (`sorted` $sorted^)? attr-dict `:`
    type($flags) `->` type($result)
  }];
}

def Fuse_CopyOp : Fuse_InternalOp<"copy", [AllTypesMatch<["source", "result"]>]> {
  let summary = "The same tensor in a buffer of its own";
  let arguments = (ins Fuse_Tensor:$source);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 0;
}

def Fuse_ReportOp : Fuse_InternalOp<"report", [AllTypesMatch<["faults", "result"]>]> {
  let summary = "Makes each element that is not 0 a data error";
  let description = [{
    `messages` has those of all the faults that it may hold; see
    `tile.fault_record`. Nothing uses the result. It gives the report a place
    among the tensors that kernels store.
  }];
  let arguments = (ins RankedTensorOf<[I64]>:$faults, StrArrayAttr:$messages);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = "$faults $messages attr-dict `:` type($faults)";
  let hasVerifier = 0;
}
