// The ops that fuse-form-kernels writes. docs/architecture.md follows a graph
// through them.

def Fuse_ShapeAttr : AttrDef<Fuse_Dialect, "Shape"> {
  let mnemonic = "shape";
  let summary = "Sizes, as formulas in those of the function's arguments";
  let description = [{
    In `#fuse.shape<arg0[1] * 2 + 1, 64>`, `arg0[1]` is axis 1 of the first
    argument. Formulas may also use `min(a, b)`, `max(a, b)`, `floordiv(a, 4)`
    and the sizes that the device decides; see `DeviceSize` in Size.h.
  }];
  let parameters = (ins ArrayRefParameter<"Size">:$sizes);
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
}

def Fuse_Shapes : TypedArrayAttrBase<Fuse_ShapeAttr, "shapes">;
def Fuse_AxisLists : TypedArrayAttrBase<I64ArrayAttr, "lists of axes">;
def Fuse_Positions : TypedArrayAttrBase<Fuse_AxisLists, "positions">;

def Fuse_KernelOp : Fuse_InternalOp<"kernel", [
    IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments]> {
  let summary = "Ops that run together, with no trip to memory between them";
  let description = [{
    The block has an argument for each input, whose sizes `shapes` gives. What
    it passes to `fuse.output` is stored. An op that several kernels need is in
    each of them.

    A *row kernel* has an iteration space, like that of a `linalg.generic`:

    | Clause | Gives |
    | --- | --- |
    | `axes` | The extent of each axis. The other clauses name axes by number. |
    | `nests` | The main loop nest, then its siblings; see lowering/fusion/Domain.h |
    | `inner` | The axes that the first output lacks |
    | `at` | For each dimension of each output, the axes that run through it, outermost first. For a scatter or a partial sum, that is of its first operand. |

    A reduction's `fuse.axes` has a pair for each use: the axes that its result
    varies over there, and those that it then runs over. `longest_row` bounds
    the rows of a kernel that has a `fuse.partial_sum`.

    Any other kernel holds one attention, or its gradient.

    `fuse-assign-buffers` turns input tensors into views, and results into the
    views in `outs`; `stores` says which output each gets. Partial sums stay
    values, since their number follows from the schedule. Neighbours with one
    `launch` run side by side. `overwritten` lists the inputs that are updated
    in place. `fuse-select-schedules` then adds the `schedule`.

    A row kernel in the launch of an attention runs on that attention's tiles.
    Its output number `prologue` is the query, or a gradient's delta. Or its
    inputs `epilogue` are the attention's output and log-sum-exp, with -1 for
    one that it does not read.
    `along` lists its axes for the batch, the head, the token and the head
    dimension. `apart` says why a kernel beside an attention is neither.
  }];
  let arguments = (ins
    Variadic<AnyType>:$inputs, Variadic<AnyType>:$outs, Fuse_Shapes:$shapes,
    OptionalAttr<Fuse_ShapeAttr>:$axes, OptionalAttr<Fuse_AxisLists>:$nests,
    OptionalAttr<I64ArrayAttr>:$inner, OptionalAttr<Fuse_Positions>:$at,
    OptionalAttr<I64Attr>:$longest_row,
    OptionalAttr<StrAttr>:$launch, OptionalAttr<DenseI64ArrayAttr>:$stores,
    OptionalAttr<DenseI64ArrayAttr>:$overwritten,
    OptionalAttr<I64Attr>:$prologue, OptionalAttr<DenseI64ArrayAttr>:$epilogue,
    OptionalAttr<Fuse_AxisLists>:$along, OptionalAttr<StrAttr>:$apart,
    OptionalAttr<AnyAttr>:$schedule);
  let results = (outs Variadic<Fuse_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ($launch^)? `ins` `(` ($inputs^ `:` type($inputs))? `)` `shapes` $shapes
    oilist(`outs` `(` $outs `:` type($outs) `)` | `stores` custom<Numbers>($stores)
         | `overwritten` custom<Numbers>($overwritten) | `axes` qualified($axes) | `nests` $nests
         | `inner` $inner | `at` $at | `longest_row` $longest_row
         | `prologue` $prologue | `epilogue` custom<Numbers>($epilogue) | `along` $along
         | `apart` $apart | `schedule` $schedule)
    attr-dict-with-keyword (`->` `(` type($results)^ `)`)? $region
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral reductionAxesName = "fuse.axes";

    ::mlir::OperandRange getOutputs() { return getBody()->back().getOperands(); }
    /// The attention or its gradient; null in a row kernel.
    ::mlir::Operation *getAttention();
    /// The input behind an argument of the block.
    ::mlir::Value getInput(::mlir::Value argument) {
      return getInputs()[::llvm::cast<::mlir::BlockArgument>(argument).getArgNumber()];
    }
  }];
}

def Fuse_FewRowsOp : Fuse_InternalOp<"few_rows", [SingleBlock]> {
  let summary = "Kernels that replace all others when there are few rows";
  let description = [{
    They give the function's results without split reductions, and so in one
    launch where the others need two. `rows` counts the terms of the longest sum.
  }];
  let arguments = (ins Fuse_ShapeAttr:$rows);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$rows attr-dict-with-keyword $region";
}

def Fuse_OutputOp : Fuse_InternalOp<"output", [
    Terminator, ParentOneOf<["KernelOp", "FewRowsOp"]>]> {
  let summary = "Ends a kernel, or a `fuse.few_rows`";
  let arguments = (ins Variadic<Fuse_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 0;
}

def Fuse_PartialSumOp : Fuse_InternalOp<"partial_sum", [Pure]> {
  let summary = "The first half of a split reduction";
  let description = [{
    Each work tile sums its own rows over `axes`. The result has those sums
    along a new first axis, whose size is `partials[number]`.
  }];
  let arguments = (ins Fuse_NumberTensor:$input, DenseI64ArrayAttr:$axes,
                       I32Attr:$number);
  let results = (outs Fuse_NumberTensor:$result);
  let assemblyFormat = [{
    $number `of` $input `over` $axes attr-dict `:` type($input) `->` type($result)
  }];
}

def Fuse_SizeOp : Fuse_InternalOp<"size", [Pure]> {
  let summary = "The value of one formula; a `fuse.dim` that needs no tensor";
  let arguments = (ins Fuse_ShapeAttr:$formula);
  let results = (outs I64:$result);
  let assemblyFormat = "$formula attr-dict";
}

def Fuse_UndefinedOp : Fuse_InternalOp<"undefined", [Pure]> {
  let summary = "A tensor that is empty, or whose elements are never read";
  let arguments = (ins Fuse_ShapeAttr:$shape);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = "$shape attr-dict `:` type($result)";
}
