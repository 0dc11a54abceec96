#include "lowering/graph/gradient/CapturedSum.h"

#include <bitset>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::gradient;

namespace {
enum Axis : uint8_t { Batch, Head, Query, Key };

/// How the score region reads one captured value.
struct Reads {
  Reads(Region &score, Value captured) {
    for (auto read : score.getOps<fuse::ReadOp>()) {
      if (read.getSource() != captured)
        continue;
      ++count;
      runsAlongKeys &= !read.getIndices().empty() &&
                       read.getIndices().back() == score.getArgument(1 + Key);
      for (Axis axis : {Batch, Head, Query, Key})
        if (!llvm::is_contained(read.getIndices(), score.getArgument(1 + axis)))
          fixed.reset(axis);
    }
    if (count == 0) {
      count = 1;
      fixed.reset();
      runsAlongKeys = false;
    }
  }

  int64_t count = 0;
  /// The positions that every read uses as an index.
  std::bitset<4> fixed = ~0U;
  /// Whether the key is every read's last index.
  bool runsAlongKeys = true;
};
} // namespace

/// A bound on the terms that one element of the sum gets, as an f64. A fixed
/// position adds none.
static Term countTerms(GraphBuilder &builder, fuse::AttentionOp op,
                       const Reads &reads) {
  Type f64 = builder.getF64Type();
  Term terms(builder, builder.constant(f64, static_cast<double>(reads.count)));
  auto multiply = [&](Value tensor, int64_t axis) {
    Value size = builder.apply<fuse::DimOp>(builder.getI64Type(), tensor, axis);
    terms = terms * builder.apply<arith::SIToFPOp>(f64, size);
  };
  // A packed side's length is already that of all sequences together.
  bool coversBatch = (op.getQueryOffsets() && !reads.fixed[Query]) ||
                     (op.getKeyOffsets() && !reads.fixed[Key]);
  if (!reads.fixed[Batch] && !coversBatch)
    multiply(op.getQueryOffsets() ? Value(op.getQueryOffsets())
                                  : Value(op.getQuery()),
             0);
  if (!reads.fixed[Head])
    multiply(op.getQuery(), 1);
  if (!reads.fixed[Query])
    multiply(op.getQuery(), 2);
  if (!reads.fixed[Key])
    multiply(op.getKey(), 2);
  return terms;
}

CapturedSum gradient::startSum(GraphBuilder &builder, fuse::AttentionOp forward,
                               Value captured, bool deterministic) {
  const Reads reads(forward.getScore(), captured);
  // Rows of whole sectors take fewer and wider atomics.
  constexpr int64_t sector = 8;
  SmallVector<int64_t> shape(fuse::getShape(captured));
  if (reads.runsAlongKeys && shape.back() > sector)
    shape.back() = llvm::alignTo(shape.back(), sector);
  auto zeros = [&](Type type) {
    Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
    return builder.apply<fuse::BroadcastOp>(RankedTensorType::get(shape, type),
                                            zero, nullptr,
                                            builder.measure(captured));
  };
  if (!deterministic) {
    // A tensor as large as the scores gets few terms in each element, and an
    // f64 copy of it would be expensive.
    bool addsInF64 = getElementTypeOrSelf(forward.getQuery()).isF32() &&
                     !(reads.fixed[Query] && reads.fixed[Key]);
    return {zeros(addsInF64 ? builder.getF64Type() : forward.getScoreType())};
  }
  // The largest term starts above zero, so that its reciprocal is finite.
  Value tiny = arith::ConstantIntOp::create(
      builder, llvm::bit_cast<int64_t>(0x1p-900), 64);
  Term terms = countTerms(builder, forward, reads);
  return {zeros(builder.getI64Type()), builder.broadcast(tiny, {}, tiny),
          terms.constant(0x1p62) / terms};
}

Value gradient::finishSum(GraphBuilder &builder,
                          fuse::AttentionGradientOp backward, size_t target,
                          Value captured) {
  Value sum = backward.getSums()[target];
  if (ArrayRef<int64_t> shape = fuse::getShape(captured);
      shape != fuse::getShape(sum))
    sum = builder.slice(sum, std::ssize(shape) - 1, 0, shape.back());
  if (ValueRange steps = backward.getSteps(); !steps.empty()) {
    auto inF64 = [&](Value tensor) {
      return cast<RankedTensorType>(tensor.getType())
          .clone(builder.getF64Type());
    };
    Value bits = backward.getAccumulated()[steps.size() + target];
    Term largest(builder, builder.apply<arith::BitcastOp>(inF64(bits), bits));
    // After an infinite or NaN term, no element is finite.
    Value unit = largest / builder.fill(steps[target], largest);
    sum = Term(builder, builder.apply<arith::SIToFPOp>(inF64(sum), sum)) *
          builder.broadcast(unit, {}, sum);
  }
  return builder.convert(sum, getElementTypeOrSelf(backward.getDelta()));
}
