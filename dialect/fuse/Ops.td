// The fuse dialect. docs/ops.md is generated from the descriptions here.

#ifndef TILEFUSE_DIALECT_FUSE_OPS_TD
#define TILEFUSE_DIALECT_FUSE_OPS_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Fuse_Dialect : Dialect {
  let name = "fuse";
  let cppNamespace = "::tilefuse::fuse";
  let summary = "What to compute, on whole tensors";
  let description = [{
    A graph is a `func.func` on ranked tensors and scalars. Its body holds the
    ops below, and `arith` and `math` ops, which apply to each element. Axes
    count from 0. Where two sizes must be equal and one of them is `?`, they are
    compared at launch.
  }];
}

class Fuse_Op<string mnemonic, list<Trait> traits = []>
    : Op<Fuse_Dialect, mnemonic, !listconcat(traits, [Pure])> {
  let hasVerifier = 1;
}

def Fuse_Float : AnyTypeOf<[F16, BF16, F32, F64], "f16, bf16, f32 or f64">;
// These only store values. Graph.cpp lists the few ops that take them.
def Fuse_Float8 : AnyTypeOf<[F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ], "8-bit float">;
def Fuse_Index : AnyTypeOf<[I8, I16, I32, I64], "i8, i16, i32 or i64">;
def Fuse_Scalar : AnyTypeOf<[Fuse_Float, Fuse_Float8, Fuse_Index, I1], "float or integer">;
def Fuse_Tensor : RankedTensorOf<[Fuse_Scalar]>;
def Fuse_FloatTensor : RankedTensorOf<[Fuse_Float]>;
def Fuse_IndexTensor : RankedTensorOf<[Fuse_Index]>;
def Fuse_CountTensor : RankedTensorOf<[I32]>;
def Fuse_NumberTensor : RankedTensorOf<[Fuse_Float, Fuse_Index]>;

def Fuse_Counter : AnyTypeOf<[I64, 0DTensorOf<[I64]>], "i64 or tensor<i64>">;

// What fuse.dropout and fuse.attention share. Dropout.h reads it.
defvar Fuse_DropoutArguments = (ins
  Optional<Fuse_Float>:$dynamic_probability,
  OptionalAttr<F64Attr>:$static_probability,
  Optional<Fuse_Counter>:$seed, Optional<Fuse_Counter>:$offset);
defvar Fuse_Probability = [{
  custom<Probability>($static_probability, $dynamic_probability,
                      type($dynamic_probability))}];
defvar Fuse_SeedAndOffset = [{
  (`seed` `(` $seed^ `:` type($seed) `)`)?
  (`offset` `(` $offset^ `:` type($offset) `)`)?
}];

def Fuse_ReduceKind : I32EnumAttr<"ReduceKind", "sum, mean, max or min", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Mean", 1, "mean">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]> {
  let cppNamespace = "::tilefuse::fuse";
}

//===----------------------------------------------------------------------===//
// Norms and reductions
//===----------------------------------------------------------------------===//

class Fuse_NormOp<string mnemonic>
    : Fuse_Op<mnemonic, [AttrSizedOperandSegments]> {
  let arguments = (ins
    Fuse_FloatTensor:$input,
    Optional<Fuse_FloatTensor>:$weight,
    Optional<Fuse_FloatTensor>:$bias,
    Optional<Fuse_Float>:$dynamic_epsilon,
    OptionalAttr<F64Attr>:$static_epsilon,
    OptionalAttr<DenseI64ArrayAttr>:$over);
  let results = (outs Fuse_FloatTensor:$result);
  let assemblyFormat = [{
    $input (`over` $over^)?
    (`weight` `(` $weight^ `:` type($weight) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    `epsilon` `(`
      custom<Epsilon>($static_epsilon, $dynamic_epsilon, type($dynamic_epsilon))
    `)` attr-dict `:` custom<SameOrNewType>(type($input), type($result))
  }];
  let extraClassDeclaration = [{
    /// The normalised axes, with the default filled in.
    ::llvm::SmallVector<int64_t> getAxes();
  }];
}

def Fuse_LayerNormOp : Fuse_NormOp<"layer_norm"> {
  let summary = "Layer normalisation";
  let description = [{
    Computes `(x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`. The
    mean and the biased variance are taken over the axes in `over`, by default
    the last one. The op works in f32, or in f64 if one of its tensors is f64,
    and rounds once.

    - `over` lists axes in increasing order.
    - `weight` and `bias` are optional, and have the shape of those axes.
    - `epsilon` is a literal that is not negative, or a float scalar.
    - The result has the input's shape. Each tensor may have any float type;
      write `-> type` where the result's differs from the input's.

    ```mlir
    func.func @example(%x: tensor<?x768xbf16>, %w: tensor<768xf32>, %b: tensor<768xf32>)
        -> tensor<?x768xbf16> {
      %y = fuse.layer_norm %x weight(%w : tensor<768xf32>) bias(%b : tensor<768xf32>)
          epsilon(1.0e-5) : tensor<?x768xbf16>
      return %y : tensor<?x768xbf16>
    }
    ```
  }];
}

def Fuse_RmsNormOp : Fuse_NormOp<"rms_norm"> {
  let summary = "Root-mean-square normalisation";
  let description = [{
    Computes `x / sqrt(mean(x * x) + epsilon) * weight + bias`. Clauses,
    constraints and precision are those of `fuse.layer_norm`.

    ```mlir
    func.func @example(%x: tensor<?x8x64xf16>, %epsilon: f32) -> tensor<?x8x64xf32> {
      %y = fuse.rms_norm %x over [1, 2] epsilon(%epsilon : f32)
          : tensor<?x8x64xf16> -> tensor<?x8x64xf32>
      return %y : tensor<?x8x64xf32>
    }
    ```
  }];
}

def Fuse_SoftmaxOp : Fuse_Op<"softmax"> {
  let summary = "Softmax";
  let description = [{
    Computes `exp(x - max(x)) / sum(exp(x - max(x)))` over the axes in `over`,
    by default the last one. The op works in f32, or in f64 if one of its
    tensors is f64, and rounds once. A row of minus infinities gives NaN.

    - `over` lists axes in increasing order.
    - The result has the input's shape, and any float type.

    ```mlir
    func.func @example(%x: tensor<?x1000xf16>) -> tensor<?x1000xf16> {
      %y = fuse.softmax %x : tensor<?x1000xf16>
      return %y : tensor<?x1000xf16>
    }
    ```
  }];
  let arguments = (ins
    Fuse_FloatTensor:$input, OptionalAttr<DenseI64ArrayAttr>:$over);
  let results = (outs Fuse_FloatTensor:$result);
  let assemblyFormat = [{
    $input (`over` $over^)? attr-dict `:`
    custom<SameOrNewType>(type($input), type($result))
  }];
  let extraClassDeclaration = [{
    /// The normalised axes, with the default filled in.
    ::llvm::SmallVector<int64_t> getAxes();
  }];
}

def Fuse_ReduceOp : Fuse_Op<"reduce"> {
  let summary = "Sum, mean, maximum or minimum over some axes";
  let description = [{
    Combines the elements along the axes in `over`, and drops those axes. Floats
    are combined in f32, or in f64 if one of the tensors is f64, and rounded
    once. `max` and `min` propagate NaN. Integers are signed, and their sum
    wraps. With no elements, `sum` is 0, `mean` is NaN, `max` is the type's
    lowest value (minus infinity for floats) and `min` its highest.

    - `over` lists at least one axis, in increasing order.
    - A float input may have a result of any float type. An integer input keeps
      its type, and has no `mean`.

    ```mlir
    func.func @example(%x: tensor<?x512xbf16>) -> tensor<?xf32> {
      %total = fuse.reduce sum %x over [1] : tensor<?x512xbf16> -> tensor<?xf32>
      return %total : tensor<?xf32>
    }
    ```
  }];
  let arguments = (ins
    Fuse_ReduceKind:$kind, Fuse_NumberTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs Fuse_NumberTensor:$result);
  let assemblyFormat = [{
    $kind $input `over` $axes attr-dict `:` type($input) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Dropout
//===----------------------------------------------------------------------===//

def Fuse_DropoutOp : Fuse_Op<"dropout", [AttrSizedOperandSegments,
    AllTypesMatch<["input", "result"]>]> {
  let summary = "Sets random elements to zero";
  let description = [{
    Makes each element zero with the given probability, and multiplies the
    others by `1 / (1 - probability)`. The op works in f32, or in f64 for f64,
    and rounds once. [Dropout](dropout.md) says how the mask is drawn.

    - `probability` is a literal from 0.0 to 1.0, or a float scalar.
    - `seed` and the optional `offset` are each an i64 or a `tensor<i64>`.

    ```mlir
    func.func @example(%x: tensor<?x768xbf16>, %seed: i64, %step: i64) -> tensor<?x768xbf16> {
      %y = fuse.dropout %x probability(0.1) seed(%seed : i64) offset(%step : i64)
          : tensor<?x768xbf16>
      return %y : tensor<?x768xbf16>
    }
    ```
  }];
  let arguments = !con((ins Fuse_FloatTensor:$input), Fuse_DropoutArguments);
  let results = (outs Fuse_FloatTensor:$result);
  let assemblyFormat = !strconcat("$input `probability` `(`", Fuse_Probability,
      "`)`", Fuse_SeedAndOffset, "attr-dict `:` type($input)");
}

def Fuse_DetachOp : Fuse_Op<"detach", [AllTypesMatch<["input", "result"]>]> {
  let summary = "The same value, through which no gradient flows";
  let description = [{
    Gives its operand, a tensor or a scalar. Differentiation treats the result
    as a constant. Score and mask regions may use it too.

    ```mlir
    func.func @example(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
      %fixed = fuse.detach %x : tensor<?x64xf32>
      %y = arith.mulf %x, %fixed : tensor<?x64xf32>
      return %y : tensor<?x64xf32>
    }
    ```
  }];
  let arguments = (ins AnyTypeOf<[Fuse_Scalar, Fuse_Tensor]>:$input);
  let results = (outs AnyTypeOf<[Fuse_Scalar, Fuse_Tensor]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

def Fuse_DimOp : Fuse_Op<"dim"> {
  let summary = "The size of one axis";
  let description = [{
    Gives the size of an axis as an i64, without reading the tensor.

    Ops that make a new shape take such *size values*. A size value is a
    `fuse.dim`, an i64 `arith.constant`, or an `arith.addi`, `subi`, `muli`,
    `minsi` or `maxsi` of size values, or an `arith.floordivsi` or `ceildivsi`
    of a size value by a positive constant.

    ```mlir
    func.func @example(%x: tensor<?x64xf32>) -> tensor<?xi32> {
      %rows = fuse.dim %x[0] : tensor<?x64xf32>
      %row = fuse.iota along 0 sizes(%rows) : tensor<?xi32>
      return %row : tensor<?xi32>
    }
    ```
  }];
  let arguments = (ins Fuse_Tensor:$source, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$source `[` $axis `]` attr-dict `:` type($source)";
}

def Fuse_BroadcastOp : Fuse_Op<"broadcast"> {
  let summary = "Repeats a scalar or a tensor to fill a larger shape";
  let description = [{
    Axis `i` of the source becomes axis `along[i]` of the result, and the source
    is repeated over the other axes. Without `along`, the source's axes become
    the result's last ones. An axis whose type says 1 is repeated too.

    - `along` has one entry for each axis of the source, in increasing order.
    - `sizes` has one size value (see `fuse.dim`) for each `?` of the result.
    - Each axis of the source has the size of its result axis, or the type 1.

    ```mlir
    func.func @example(%x: tensor<?x64xf32>, %scale: tensor<?xf32>) -> tensor<?x64xf32> {
      %rows = fuse.dim %x[0] : tensor<?x64xf32>
      %scales = fuse.broadcast %scale along [0] sizes(%rows) : tensor<?xf32> -> tensor<?x64xf32>
      %y = arith.mulf %x, %scales : tensor<?x64xf32>
      return %y : tensor<?x64xf32>
    }
    ```
  }];
  let arguments = (ins
    AnyTypeOf<[Fuse_Scalar, Fuse_Tensor]>:$source,
    OptionalAttr<DenseI64ArrayAttr>:$along,
    Variadic<I64>:$sizes);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source (`along` $along^)? (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The result axis of each source axis, with the default filled in.
    ::llvm::SmallVector<int64_t> getAxes();
  }];
}

def Fuse_IotaOp : Fuse_Op<"iota"> {
  let summary = "Each element's position along one axis";
  let description = [{
    Makes an integer tensor whose elements count 0, 1, 2 and so on along one
    axis. A position too large for the type wraps.

    - `sizes` has one size value (see `fuse.dim`) for each `?` of the result.

    ```mlir
    func.func @example() -> tensor<4x8xi32> {
      %column = fuse.iota along 1 : tensor<4x8xi32>
      return %column : tensor<4x8xi32>
    }
    ```
  }];
  let arguments = (ins I64Attr:$axis, Variadic<I64>:$sizes);
  let results = (outs Fuse_IndexTensor:$result);
  let assemblyFormat = [{
    `along` $axis (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)
  }];
}

def Fuse_ReshapeOp : Fuse_Op<"reshape"> {
  let summary = "The same elements in another shape";
  let description = [{
    Keeps the elements in row-major order, whatever the strides in memory.

    - Source and result have the same number of elements.
    - `sizes` has one size value (see `fuse.dim`) for each `?` of the result. It
      may be left out if there is a single `?`, which then takes what remains.

    ```mlir
    func.func @example(%x: tensor<?x512xf16>) -> tensor<?x8x64xf16> {
      %heads = fuse.reshape %x : tensor<?x512xf16> -> tensor<?x8x64xf16>
      return %heads : tensor<?x8x64xf16>
    }
    ```
  }];
  let arguments = (ins Fuse_Tensor:$source, Variadic<I64>:$sizes);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($source) `->`
    type($result)
  }];
}

def Fuse_TransposeOp : Fuse_Op<"transpose"> {
  let summary = "Reorders axes";
  let description = [{
    Axis `i` of the result is axis `order[i]` of the source.

    - `order` names each axis of the source once.

    ```mlir
    func.func @example(%x: tensor<?x8x64xf16>) -> tensor<8x?x64xf16> {
      %y = fuse.transpose %x order [1, 0, 2] : tensor<?x8x64xf16> -> tensor<8x?x64xf16>
      return %y : tensor<8x?x64xf16>
    }
    ```
  }];
  let arguments = (ins Fuse_Tensor:$source, DenseI64ArrayAttr:$order);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source `order` $order attr-dict `:` type($source) `->` type($result)
  }];
}

def Fuse_SliceOp : Fuse_Op<"slice", [AttrSizedOperandSegments]> {
  let summary = "A range of each axis";
  let description = [{
    Takes `start:stop:step` of each axis, written as in Python: `stop` is
    excluded, each part may be left out, and a negative literal counts from the
    end. `start` and `stop` may also be size values (see `fuse.dim`).

    - There is one range for each axis, and `step` is a positive literal.
    - `0 <= start <= stop <= size`. A range outside the axis is an error, where
      Python would shorten it.
    - The result's type has the range's length wherever that is a constant, and
      `?` elsewhere.

    ```mlir
    func.func @example(%x: tensor<?x128xf32>) -> tensor<?x32xf32> {
      %even = fuse.slice %x[:, 0:64:2] : tensor<?x128xf32> -> tensor<?x32xf32>
      return %even : tensor<?x32xf32>
    }
    ```
  }];
  let arguments = (ins
    Fuse_Tensor:$source,
    Variadic<I64>:$dynamic_starts, Variadic<I64>:$dynamic_stops,
    DenseI64ArrayAttr:$static_starts, DenseI64ArrayAttr:$static_stops,
    DenseI64ArrayAttr:$steps);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source `` custom<Ranges>($dynamic_starts, $dynamic_stops, $static_starts,
                              $static_stops, $steps)
    attr-dict `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The static stop of a range that runs to the end of its axis. A bound
    /// that is an operand is marked by ShapedType::kDynamic. To get a start
    /// whatever its form, use Sizes::getSliceStart.
    static constexpr int64_t toEnd = INT64_MAX;
  }];
}

def Fuse_ConcatOp : Fuse_Op<"concat"> {
  let summary = "Joins tensors along one axis";
  let description = [{
    Places the inputs one after another along an axis.

    - The inputs agree in element type, rank and the sizes of the other axes.
    - The joined axis of the result is `?` if that of any input is.

    ```mlir
    func.func @example(%a: tensor<?x32xf32>, %b: tensor<?x96xf32>) -> tensor<?x128xf32> {
      %y = fuse.concat %a, %b along 1 : tensor<?x32xf32>, tensor<?x96xf32> -> tensor<?x128xf32>
      return %y : tensor<?x128xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Fuse_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $inputs `along` $axis attr-dict `:` type($inputs) `->` type($result)
  }];
}

def Fuse_GatherOp : Fuse_Op<"gather"> {
  let summary = "Picks positions of one axis by a tensor of indices";
  let description = [{
    Like `numpy.take`: the result's shape is the source's, with the chosen axis
    replaced by all the axes of the indices. An index outside the axis, a
    negative one included, gives zeros.

    ```mlir
    func.func @example(%table: tensor<1000x64xf16>, %ids: tensor<?xi64>) -> tensor<?x64xf16> {
      %y = fuse.gather %table[%ids] along 0
          : tensor<1000x64xf16>, tensor<?xi64> -> tensor<?x64xf16>
      return %y : tensor<?x64xf16>
    }
    ```
  }];
  let arguments = (ins
    Fuse_Tensor:$source, Fuse_IndexTensor:$indices, I64Attr:$axis);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` `along` $axis attr-dict `:` type($source) `,`
    type($indices) `->` type($result)
  }];
}

def Fuse_ScatterAddOp : Fuse_Op<"scatter_add"> {
  let summary = "Sums values into the positions that a tensor of indices names";
  let description = [{
    The reverse of `fuse.gather`, and its gradient. The result starts as zeros,
    and each slice of the updates is added at its index on the chosen axis. An
    index outside the axis is dropped. Every run gives the same bits.

    - The updates are f32 or f64. Their shape is the result's, with the chosen
      axis replaced by all the axes of the indices.
    - `sizes` has one size value (see `fuse.dim`) for each `?` of the result.

    ```mlir
    func.func @example(%rows: tensor<?x64xf32>, %ids: tensor<?xi64>) -> tensor<1000x64xf32> {
      %table = fuse.scatter_add %rows[%ids] along 0
          : tensor<?x64xf32>, tensor<?xi64> -> tensor<1000x64xf32>
      return %table : tensor<1000x64xf32>
    }
    ```
  }];
  let arguments = (ins
    RankedTensorOf<[F32, F64]>:$updates, Fuse_IndexTensor:$indices,
    I64Attr:$axis, Variadic<I64>:$sizes);
  let results = (outs RankedTensorOf<[F32, F64]>:$result);
  let assemblyFormat = [{
    $updates `[` $indices `]` `along` $axis (`sizes` `(` $sizes^ `)`)? attr-dict
    `:` type($updates) `,` type($indices) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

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
      both have one fp8 type instead. The *score type*, which `scale`, the score
      and `lse` have, is f64 for f64 and f32 otherwise.
    - Both head dimensions are static, from 1 to 1024. The other sizes are below
      2^30.
    - The heads are a multiple of the key heads. Neighbouring query heads share
      a key head.
    - `scale` is by default one over the square root of the QK dimension.
    - `sinks(%sinks : tensor<?xf32>)`, after any `scale`, has one float for each
      query head. It is the score of one more key, which every query sees, whose
      value is zero, and which the score region leaves alone. It counts in
      `lse`. A 16-bit output then rounds twice.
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
    | `deterministic` | | A sequence's bits do not depend on the rest of the batch |

    `status tensor<?xi32>`, after the other result types, adds a result with one
    number for each sequence: 0 if all is well, 1 for a length and 2 for a page
    out of range, 3 for offsets that decrease or leave their tensor.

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
    Fuse_FloatTensor:$query, Fuse_Tensor:$key, Fuse_Tensor:$value,
    Optional<Fuse_CountTensor>:$query_offsets, Optional<Fuse_CountTensor>:$key_offsets,
    Optional<Fuse_CountTensor>:$lengths, Optional<Fuse_CountTensor>:$table,
    Optional<Fuse_FloatTensor>:$key_scale, Optional<Fuse_FloatTensor>:$value_scale,
    UnitAttr:$deterministic,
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
         | `deterministic` $deterministic)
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
  }];
}

def Fuse_ReadOp : Fuse_Op<"read", [
    ParentOneOf<["AttentionOp", "AttentionGradientOp"]>,
    TypesMatchWith<"the result has the tensor's element type", "source",
                   "result", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "One element of a tensor, in a score or mask region";
  let description = [{
    Gives the element at the indices, or zero if one of them is outside its
    axis. Indices are signed, and a negative one is outside.

    - There is one index for each axis.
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
  let arguments = (ins Fuse_Tensor:$source, Variadic<Fuse_Index>:$indices);
  let results = (outs Fuse_Scalar:$result);
  let assemblyFormat = [{
    $source `` custom<Indices>($indices, type($indices)) attr-dict `:`
    type($source)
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

include "dialect/fuse/GradientOps.td"
include "dialect/fuse/UpdateOps.td"

#endif
