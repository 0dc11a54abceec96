// Dropout, and the end of a gradient.

def Fuse_DropoutOp : Fuse_Op<"dropout", [AttrSizedOperandSegments,
    AllTypesMatch<["input", "result"]>]> {
  let summary = "Sets random elements to zero";
  let description = [{
    Makes each element zero with the given probability, and multiplies the
    others by `1 / (1 - probability)`. The op works in f32, or in f64 for f64,
    and rounds once. [Dropout](numerics.md#dropout) says how the mask is drawn.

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

def Fuse_DetachOp : Fuse_Op<"detach", [Fuse_Composite,
    AllTypesMatch<["input", "result"]>]> {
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
