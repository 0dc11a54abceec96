// Attention, and the ops of its regions.

def Fuse_AttentionOp : Fuse_Op<"attention", [
    AttrSizedOperandSegments, AttrSizedResultSegments,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Scaled dot-product attention with score and mask regions";
  let description = [{
    Computes `softmax(score(scale * query . key)) . value` over the keys that
    the mask shows. The optional second result is the natural logarithm of each
    row's sum of exponentials. A row that sees no key gives zeros, and minus
    infinity for that logarithm.

    | Tensor | Shape |
    | --- | --- |
    | `query` | batch, heads, query length, QK dimension |
    | `key` | batch, key heads, key length, QK dimension |
    | `value` | batch, key heads, key length, V dimension |
    | `output` | batch, heads, query length, V dimension |
    | `lse` | batch, heads, query length |

    - Query, key, value and output have one float type, but key and value may
      both have one fp8 type instead. If they do, the query may have one too, and
      the output then has 16 or 32 bits. The *score type*, which `scale`, the score
      and `lse` have, is f64 for f64 and f32 otherwise.
    - Both head dimensions are static, from 1 to 1024. The other sizes are below
      2^30.
    - The heads are a multiple of the key heads. Neighbouring query heads share
      a key head.
    - `scale` is by default one over the square root of the QK dimension.
    - `sinks(%sinks : tensor<?xf32>)`, after any `scale`, has one float for each
      query head. It is the score of one more key, which every query sees, whose
      value is zero, and which the score region leaves alone. It counts in
      `lse`.
    - `dropout(0.1) seed(%seed : i64) offset(%step : i64)`, after those two,
      applies `fuse.dropout` to the probabilities, after the softmax.

    These clauses, in any order before `scale`, describe sequences of different
    lengths. [Serving](serving.md) explains them.

    | Clause | Tensor | Meaning |
    | --- | --- | --- |
    | `query_offsets`, `key_offsets` | sequences + 1, i32 | That side is packed: its batch is 1, and a sequence runs from its offset to the next |
    | `lengths` | sequences, i32 | Key and value are a cache, with this many tokens in use. The queries are the last of them |
    | `table` | sequences, most pages, i32 | The cache is [pages, key heads, page size, dimension]. Needs `lengths` |
    | `key_scale`, `value_scale` | no axes, or key heads; score type | Multiplies the stored keys or values |
    | `query_scale` | no axes, or heads; score type | Multiplies fp8 queries |
    | `deterministic` | | A sequence's bits do not depend on the rest of the batch |

    These clauses, in the same place, make attention [sparse](pytorch.md#sparse-attention).
    A query then sees only the blocks of keys that are listed for its own block.

    | Clause | Tensor | Meaning |
    | --- | --- | --- |
    | `block_size [128, 64]` | | The queries and the keys in a block |
    | `block_indices` | batch or 1, heads or 1, query blocks, most entries; i32 | Numbers of key blocks, in any order. The mask applies within them |
    | `block_counts` | the same without its last axis | How many entries are in use |
    | `full_block_indices`, `full_block_counts` | likewise, and optional | Blocks that are visible whatever the mask says |

    A bad length, page or offset gives NaN and is a [data error](data-errors.md).
    `status tensor<?xi32>`, after the other result types, adds a result with one
    number for each sequence: 0 if all is well, 1 for a length and 2 for a page
    out of range, 3 for offsets that decrease or leave their tensor. A graph that
    uses the status gets no error, unless the op also has the clause `checked`.

    Both regions are optional. `score(%score, %batch, %head, %query, %key)`
    yields a new score from the scaled one. `mask(%batch, %head, %query, %key)`
    yields an i1 that is true where the key is visible. Either may name two more
    arguments, the query length and the key length. Positions and lengths are
    i32, and `%head` is the query head. A region holds scalar `arith` and `math`
    ops, `fuse.dim` and `fuse.read`, and may use any value defined before the op.

    ```mlir
    !heads = tensor<?x?x?x64xf16>
    func.func @example(%q: !heads, %k: !heads, %v: !heads, %scale: f32)
        -> (!heads, tensor<?x?x?xf32>) {
      %out, %lse = fuse.attention %q, %k, %v scale(%scale : f32)
          : !heads, !heads, !heads -> !heads, tensor<?x?x?xf32>
        score(%score, %batch, %head, %query, %key) {
          %squashed = math.tanh %score : f32
          fuse.yield %squashed : f32
        }
        mask(%batch, %head, %query, %key) {
          %visible = arith.cmpi sle, %key, %query : i32
          fuse.yield %visible : i1
        }
      return %out, %lse : !heads, tensor<?x?x?xf32>
    }
    ```
  }];
  let arguments = !con((ins
    Fuse_Tensor:$query, Fuse_Tensor:$key, Fuse_Tensor:$value,
    Optional<Fuse_CountTensor>:$query_offsets, Optional<Fuse_CountTensor>:$key_offsets,
    Optional<Fuse_CountTensor>:$lengths, Optional<Fuse_CountTensor>:$table,
    Optional<Fuse_FloatTensor>:$key_scale, Optional<Fuse_FloatTensor>:$value_scale,
    Optional<Fuse_FloatTensor>:$query_scale,
    Optional<Fuse_CountTensor>:$block_counts, Optional<Fuse_CountTensor>:$block_indices,
    Optional<Fuse_CountTensor>:$full_block_counts,
    Optional<Fuse_CountTensor>:$full_block_indices,
    OptionalAttr<DenseI64ArrayAttr>:$block_size,
    // Passes alone set this. It stays when the lists have become part of the
    // mask, and is not 0 for a query block whose list is bad.
    Optional<Fuse_CountTensor>:$bad_lists,
    UnitAttr:$deterministic, UnitAttr:$checked,
    // Passes alone set these, where another op answers for all bad data, or for
    // bad lengths. The output is NaN all the same.
    UnitAttr:$quiet, UnitAttr:$quiet_lengths,
    Optional<Fuse_Float>:$scale, Optional<Fuse_FloatTensor>:$sinks),
    Fuse_DropoutArguments);
  // Passes alone add `statistics` and `weight`. The first is [batch, heads,
  // length, 2], for fuse.attention_gradient to read. The second takes positions
  // and yields a factor for each probability, after the softmax.
  let results = (outs Fuse_FloatTensor:$output, Optional<Fuse_FloatTensor>:$lse,
                      Optional<Fuse_FloatTensor>:$statistics,
                      Optional<Fuse_CountTensor>:$status);
  let regions = (region MaxSizedRegion<1>:$score, MaxSizedRegion<1>:$mask,
                        MaxSizedRegion<1>:$weight);
  let assemblyFormat = !strconcat([{
    $query `,` $key `,` $value
    oilist(`query_offsets` `(` $query_offsets `:` type($query_offsets) `)`
         | `key_offsets` `(` $key_offsets `:` type($key_offsets) `)`
         | `lengths` `(` $lengths `:` type($lengths) `)`
         | `table` `(` $table `:` type($table) `)`
         | `key_scale` `(` $key_scale `:` type($key_scale) `)`
         | `value_scale` `(` $value_scale `:` type($value_scale) `)`
         | `query_scale` `(` $query_scale `:` type($query_scale) `)`
         | `block_counts` `(` $block_counts `:` type($block_counts) `)`
         | `block_indices` `(` $block_indices `:` type($block_indices) `)`
         | `full_block_counts` `(` $full_block_counts `:` type($full_block_counts) `)`
         | `full_block_indices` `(` $full_block_indices `:` type($full_block_indices) `)`
         | `bad_lists` `(` $bad_lists `:` type($bad_lists) `)`
         | `block_size` custom<BlockSize>($block_size)
         | `deterministic` $deterministic | `checked` $checked)
    (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`sinks` `(` $sinks^ `:` type($sinks) `)`)?
    (`dropout` `(` }], Fuse_Probability, "^ `)`)?", Fuse_SeedAndOffset, [{
    attr-dict `:` type($query) `,` type($key) `,` type($value) `->`
    type($output) (`,` type($lse)^)? (`statistics` type($statistics)^)?
    (`status` type($status)^)?
    `` custom<AttentionRegions>($score, $mask, $weight, ref(type($query)))
  }]);
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t maxHeadDimension = 1024;
    /// The bound on batch, heads and lengths. The sum or difference of two
    /// positions then fits an i32.
    static constexpr int64_t maxSize = (int64_t{1} << 30) - 1;
    /// Both regions end their arguments with batch, head, query, key, query
    /// length and key length. An absent region has no block.
    static constexpr unsigned numPositionArguments = 6;

    ::mlir::FloatType getScoreType();
    /// The counts and the indices of each list of blocks that it has, with the
    /// full blocks last.
    ::llvm::SmallVector<std::pair<::mlir::Value, ::mlir::Value>> getBlockLists();
  }];
}

def Fuse_ReadOp : Fuse_Op<"read", [
    ParentOneOf<["AttentionOp", "AttentionGradientOp"]>,
    TypesMatchWith<"the result has the tensor's element type", "source",
                   "result", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "One element of a tensor, in a score or mask region";
  let description = [{
    Gives the element at the indices. They are signed, and a negative one is
    outside its axis.

    - There is one index for each axis.
    - If the batch, head, query or key itself is outside, the tensor is too short,
      which is a [data error](data-errors.md#indices). A computed index that is
      outside reads zero, or with `checked` after the indices is such an error too.
    - Indices are i32, unless another integer type is written, as in
      `%table[%head, %id : i64]`.

    ```mlir
    !heads = tensor<?x?x?x64xf16>
    func.func @example(%q: !heads, %k: !heads, %v: !heads, %keep: tensor<?x?xi1>) -> !heads {
      %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
        mask(%batch, %head, %query, %key) {
          %visible = fuse.read %keep[%batch, %key] : tensor<?x?xi1>
          fuse.yield %visible : i1
        }
      return %out : !heads
    }
    ```
  }];
  let arguments = (ins Fuse_Tensor:$source, Variadic<Fuse_Index>:$indices,
                       UnitAttr:$checked);
  let results = (outs Fuse_Scalar:$result);
  let assemblyFormat = [{
    $source `` custom<Indices>($indices, type($indices)) (`checked` $checked^)?
    attr-dict `:` type($source)
  }];
}

def Fuse_YieldOp : Fuse_Op<"yield", [Terminator, ParentOneOf<["AttentionOp", "AttentionGradientOp"]>]> {
  let summary = "Ends a score or mask region";
  let description = [{
    Gives the region's value: the new score, or an i1 that is true where the key
    is visible. See `fuse.attention` for an example.
  }];
  let arguments = (ins Fuse_Scalar:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
  let hasVerifier = 0;
}
