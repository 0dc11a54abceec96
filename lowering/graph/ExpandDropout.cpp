// Turns dropout into integer arithmetic on logical indices.
//
// The mask is then an ordinary pure value: the same on every target and
// schedule, and recomputed by a backward graph instead of stored. The generator
// is part of the public interface, and docs/numerics.md defines it. Its 64-bit
// steps vary only over the leading axes. One hash serves a quad of elements
// that lie 8 apart along the last two, since a thread of a matrix instruction
// holds whole quads, whichever of those axes its rows run along.

#include "dialect/fuse/Dropout.h"
#include "dialect/fuse/Ops.h"
#include "lowering/Passes.h"
#include "lowering/TileBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// Builds one mask, on whole tensors or on the scalars of a region.
class MaskBuilder {
public:
  /// `like` gives the shape of every value, and is null in a region.
  MaskBuilder(TileBuilder &b, Value like) : b(b), like(like) {
    if (like)
      for (auto [axis, size] : llvm::enumerate(fuse::getShape(like)))
        if (ShapedType::isDynamic(size))
          sizes.push_back(fuse::DimOp::create(b, b.getI64Type(), like, axis));
  }

  /// A scalar, or a tensor with no axes, for each element.
  Value fill(Value source) {
    Type element = getElementTypeOrSelf(source);
    if (like)
      return fuse::BroadcastOp::create(b, typeOf(element), source, nullptr,
                                       sizes);
    if (isa<TensorType>(source.getType()))
      return fuse::ReadOp::create(b, element, source, ValueRange());
    return source;
  }

  /// The last two are i32, since the generator reads no more of them.
  Values listIndices() {
    Values indices;
    for (size_t rank = fuse::getShape(like).size(); indices.size() < rank;) {
      Type type = b.getIntegerType(indices.size() + 2 < rank ? 64 : 32);
      indices.push_back(
          fuse::IotaOp::create(b, typeOf(type), indices.size(), sizes));
    }
    return indices;
  }

  /// 32 random bits for each element.
  Value draw(const fuse::Dropout &dropout, int64_t stream, Values indices) {
    while (indices.size() < 2)
      indices.insert(indices.begin(), fill(b.i32(0)));
    Value column = indices.pop_back_val(), row = indices.pop_back_val();

    Value key = absorb(fill(dropout.seed), fill(b.i64(stream)));
    key = absorb(key, fill(dropout.offset ? dropout.offset : b.i64(0)));
    for (Value index : indices)
      key = absorb(key, convert(index, b.getI64Type()));
    Value low = convert(key, b.getI32Type());
    Value high = convert(withConstant<arith::ShRUIOp>(key, 32), b.getI32Type());

    auto quadOf = [&](Value index, Value offset) {
      return apply<arith::AddIOp>(withConstant<arith::AndIOp>(index, ~quadBit),
                                  offset);
    };
    Value ofRow =
        withConstant<arith::MulIOp>(mix(quadOf(row, low)), lastFactor);
    Value ofColumn =
        withConstant<arith::MulIOp>(quadOf(column, high), 0x9e3779b9);
    Value factor =
        apply<arith::MulIOp>(choose(row, 1, quadStep * quadStep),
                             choose(column, lastFactor, lastFactor * quadStep));
    return apply<arith::MulIOp>(mix(apply<arith::XOrIOp>(ofRow, ofColumn)),
                                factor);
  }

  Value convert(Value value, Type element) {
    Type from = getElementTypeOrSelf(value);
    if (from == element)
      return value;
    bool widens =
        from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
    if (element.isFloat())
      return widens ? apply<arith::ExtFOp>(typeOf(element), value)
                    : apply<arith::TruncFOp>(typeOf(element), value);
    return widens ? apply<arith::ExtSIOp>(typeOf(element), value)
                  : apply<arith::TruncIOp>(typeOf(element), value);
  }

private:
  Type typeOf(Type element) const {
    return like ? RankedTensorType::get(fuse::getShape(like), element)
                : element;
  }

  template <typename Op, typename... Operands>
  Value apply(Operands... operands) {
    return Op::create(b, operands...);
  }

  template <typename Op>
  Value withConstant(Value value, uint64_t bits) {
    Type type = getElementTypeOrSelf(value);
    return apply<Op>(
        value,
        fill(b.integer(llvm::SignExtend64(bits, type.getIntOrFloatBitWidth()),
                       type)));
  }

  Value foldDown(Value value, int distance) {
    return apply<arith::XOrIOp>(value,
                                withConstant<arith::ShRUIOp>(value, distance));
  }

  /// Output number `count` of the SplitMix64 generator that starts at `key`.
  Value absorb(Value key, Value count) {
    Value steps = withConstant<arith::AddIOp>(count, 1);
    key = apply<arith::AddIOp>(
        key, withConstant<arith::MulIOp>(steps, 0x9e3779b97f4a7c15));
    key = withConstant<arith::MulIOp>(foldDown(key, 30), 0xbf58476d1ce4e5b9);
    key = withConstant<arith::MulIOp>(foldDown(key, 27), 0x94d049bb133111eb);
    return foldDown(key, 31);
  }

  /// With `lastFactor`, Chris Wellons's lowbias32 without its last step. That
  /// only mixes the low bits, which hardly decide a comparison.
  Value mix(Value value) {
    return foldDown(
        withConstant<arith::MulIOp>(foldDown(value, 16), 0x7feb352d), 15);
  }

  /// `first` or `second`, by an index's place in its quad.
  Value choose(Value index, uint32_t first, uint32_t second) {
    auto constant = [&](uint32_t bits) {
      return fill(b.i32(static_cast<int32_t>(bits)));
    };
    Value isFirst = apply<arith::CmpIOp>(
        arith::CmpIPredicate::eq, withConstant<arith::AndIOp>(index, quadBit),
        constant(0));
    return apply<arith::SelectOp>(isFirst, constant(first), constant(second));
  }

  static constexpr uint32_t quadBit = 8, quadStep = 0x93d765dd,
                            lastFactor = 0x846ca68b;

  TileBuilder &b;
  Value like;
  Values sizes;
};

/// Scalars: an element is kept if its bits reach `threshold`, and is then
/// multiplied by `factor`.
struct Odds {
  Value threshold, factor;
};

} // namespace

static Odds computeOdds(TileBuilder &b, const fuse::Dropout &dropout,
                        Type working) {
  Value given = dropout.literal ? arith::ConstantOp::create(b, dropout.literal)
                                : dropout.probability;
  Type wide = fuse::getWorkingType({given.getType(), working});
  Value zero = b.real(0, wide), one = b.real(1, wide);
  Value probability = b.apply<arith::MinNumFOp>(
      b.apply<arith::MaxNumFOp>(b.convert(given, wide), zero), one);
  // The conversion saturates, so at 1 the factor has to drop what is left.
  Value threshold = b.createOrFold<arith::FPToUIOp>(
      b.getI32Type(), b.mul(probability, b.real(0x1p32, wide)));
  Value kept = b.sub(one, probability), keepsNone = b.equal(kept, zero);
  Value factor = b.apply<arith::DivFOp>(b.select(keepsNone, zero, one),
                                        b.select(keepsNone, one, kept));
  return {threshold, b.convert(factor, working)};
}

/// `kept` where the bits reach the threshold, and 0 elsewhere.
static Value applyMask(TileBuilder &b, MaskBuilder &mask, Value bits,
                       const Odds &odds, Value kept) {
  Value isKept = arith::CmpIOp::create(b, arith::CmpIPredicate::uge, bits,
                                       mask.fill(odds.threshold));
  return arith::SelectOp::create(b, isKept, kept,
                                 mask.fill(b.real(0, odds.factor.getType())));
}

static bool dropsNothing(const fuse::Dropout &dropout) {
  return dropout.literal && dropout.literal.getValue().isZero();
}

static void expand(TileBuilder &b, fuse::DropoutOp op,
                   const fuse::Dropout &dropout, int64_t stream) {
  Value result = op.getInput();
  if (!dropsNothing(dropout)) {
    Type working = fuse::getWorkingType(op.getType());
    Odds odds = computeOdds(b, dropout, working);
    MaskBuilder mask(b, result);
    Value bits = mask.draw(dropout, stream, mask.listIndices());
    Value scaled = arith::MulFOp::create(b, mask.convert(result, working),
                                         mask.fill(odds.factor));
    result = mask.convert(applyMask(b, mask, bits, odds, scaled),
                          getElementTypeOrSelf(result));
  }
  op.replaceAllUsesWith(result);
  op.erase();
}

static void expand(TileBuilder &b, fuse::AttentionOp op,
                   const fuse::Dropout &dropout, int64_t stream) {
  if (!dropsNothing(dropout)) {
    Odds odds = computeOdds(b, dropout, op.getScoreType());
    constexpr unsigned count = fuse::AttentionOp::numPositionArguments;
    Block *block = b.createBlock(&op.getWeight(), {},
                                 SmallVector<Type>(count, b.getI32Type()),
                                 SmallVector<Location>(count, b.getLoc()));
    MaskBuilder mask(b, nullptr);
    Value bits =
        mask.draw(dropout, stream, Values(block->getArguments().take_front(4)));
    fuse::YieldOp::create(b, applyMask(b, mask, bits, odds, odds.factor));
  }
  op.removeStaticProbabilityAttr();
  op.getDynamicProbabilityMutable().clear();
  op.getSeedMutable().clear();
  op.getOffsetMutable().clear();
}

namespace tilefuse {
#define GEN_PASS_DEF_EXPANDDROPOUTPASS
#include "lowering/Passes.h.inc"
} // namespace tilefuse

namespace {
struct ExpandDropout : tilefuse::impl::ExpandDropoutPassBase<ExpandDropout> {
  void runOnOperation() override {
    int64_t stream = 0;
    for (Operation &op : llvm::make_early_inc_range(getOperation().front())) {
      std::optional<fuse::Dropout> dropout = fuse::Dropout::of(&op);
      if (!dropout)
        continue;
      // Reports name the op after its location.
      TileBuilder b(NameLoc::get(op.getName().getIdentifier(), op.getLoc()),
                    &op);
      llvm::TypeSwitch<Operation *>(&op)
          .Case<fuse::DropoutOp, fuse::AttentionOp>(
              [&](auto owner) { expand(b, owner, *dropout, stream++); });
    }
  }
};
} // namespace
