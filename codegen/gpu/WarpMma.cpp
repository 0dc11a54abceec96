// Matmuls on tensor cores by warp-level MMA (mma.sync, MFMA or WMMA), from the
// layouts in the chip's table. A vendor only adds the instruction itself.
//
// Each warp owns whole rows, so probabilities stay in registers. Before gfx950,
// AMD's threads transpose V as they write it to shared memory, so the backward
// pass holds some matrices there twice.

#include "codegen/gpu/SharedMatrix.h"

using namespace mlir;
using namespace tilefuse;
using tile::Digit;
using tile::Index;
using tile::Layout;

namespace {

/// Operands have 16 bits.
constexpr int64_t chunkElements = SharedMatrix::chunkBytes / 2;

/// One operand of a matmul, as lines (rows of A or columns of B) by depth (K).
/// A fragment is the words that a thread gives to the instruction.
class Operand {
public:
  /// `alongDepth` says that the value's rows run along the depth. The warp's
  /// lines begin at `firstLine`.
  Operand(Thread &thread, Value value, const Layout &layout, bool alongDepth,
          llvm::Value *firstLine)
      : t(thread), value(value), layout(layout), alongDepth(alongDepth) {
    if (!isa<tile::SharedType>(value.getType()))
      return;
    Layout readers = {.lanes = layout.lanes};
    // Eight lanes name the stored rows of each block, which fills one word.
    if (t.chip.warpMma->hasBlockLoads)
      readers.lanes = {
          {8, alongDepth, 1}, layout.registers[1], layout.registers[2]};
    // The four lanes that will hold neighbouring lines instead read four rows.
    if (transposes())
      readers.lanes = {layout.lanes[1],
                       layout.lanes[2],
                       {4, 1, 1},
                       layout.lanes[3],
                       layout.lanes[4]};
    llvm::Value *row = t.firstIndex(readers, 0);
    llvm::Value *column = t.firstIndex(readers, 1);
    if (alongDepth)
      std::swap(row, column);
    shared.emplace(t, value, row, column);
    shared->skipRows(firstLine);
  }

  Registers fragment(int64_t line, int64_t depth) const {
    return shared ? read(line, depth) : gather(line, depth);
  }

private:
  bool transposes() const {
    return alongDepth && t.chip.warpMma->hasTransposingReads;
  }

  llvm::Value *pointer(int64_t line, int64_t depth) const {
    return alongDepth ? shared->pointer(depth, line)
                      : shared->pointer(line, depth);
  }

  Registers read(int64_t line, int64_t depth) const {
    if (t.chip.warpMma->hasBlockLoads)
      return t.vendor.loadBlocks(pointer(line, depth), alongDepth);
    Registers words;
    int64_t count = transposes() ? 4 : chunkElements;
    for (int64_t reg = 0; reg < layout.registerCount(); reg += count) {
      Index offset = layout.offsetOf(reg, 2);
      llvm::Value *first = pointer(line + offset[0], depth + offset[1]);
      words.append(transposes() ? t.vendor.readTransposed(first)
                                : t.loadWords(first, SharedMatrix::chunkBytes));
    }
    return words;
  }

  /// A fragment from registers. If the instruction wants it in both halves of
  /// the warp, but an earlier MMA left each with half of it, a shuffle
  /// exchanges them.
  Registers gather(int64_t line, int64_t depth) const {
    Digit last = tile::layoutOf(value.getType()).lanes.back();
    bool trades = last != layout.lanes.back();
    Registers elements;
    for (int64_t reg = 0; reg < layout.registerCount() >> trades; ++reg) {
      Index offset = layout.offsetOf(reg, 2);
      elements.push_back(t.at(value, {line + offset[0], depth + offset[1]}));
    }
    Registers own = t.toWords(elements);
    if (!trades)
      return own;
    unsigned half = t.chip.waveSize / 2;
    llvm::Value *upper = t.b.CreateICmpUGE(t.lane, t.i32(half));
    Registers first, second;
    for (llvm::Value *word : own) {
      llvm::Value *other = t.vendor.shuffleXor(word, half);
      first.push_back(t.b.CreateSelect(upper, other, word));
      second.push_back(t.b.CreateSelect(upper, word, other));
    }
    first.append(second);
    return first;
  }

  Thread &t;
  Value value;
  const Layout &layout;
  bool alongDepth;
  std::optional<SharedMatrix> shared;
};

} // namespace

void tilefuse::emitWarpMma(Thread &t, tile::MatmulOp op) {
  const tile::MmaInstruction &mma = *t.chip.warpMma;
  Layout layout = tile::layoutOf(op.getType()), warps = {.warps = layout.warps};
  Index shape = tile::shapeOf(op.getType());
  llvm::Type *element = t.typeOf(op.getRhs().getType());
  // All warps together cover `band` rows at a time.
  int64_t band = mma.rows * warps.extent(0);
  int64_t pieces = mma.right.extent(0) / mma.columnStep;
  Operand lhs(t, op.getLhs(), mma.left, false, t.firstIndex(warps, 0));
  Operand rhs(t, op.getRhs(), mma.right, !op.getTransposed(), t.i32(0));

  Registers sums =
      op.getAccumulator()
          ? t.get(op.getAccumulator())
          : Registers(layout.registerCount(),
                      llvm::Constant::getNullValue(t.b.getFloatTy()));
  auto add = [&](int64_t row, int64_t column, ArrayRef<llvm::Value *> left,
                 ArrayRef<llvm::Value *> right) {
    SmallVector<int64_t, 16> places;
    Registers own;
    for (int64_t reg = 0; reg < mma.accumulator.registerCount(); ++reg) {
      Index offset = mma.accumulator.offsetOf(reg, 2);
      places.push_back(
          layout.registerAt({row + offset[0], column + offset[1]}));
      own.push_back(sums[places.back()]);
    }
    own = t.vendor.emitMma(mma, element, left, right, own);
    for (auto [place, sum] : llvm::zip_equal(places, own))
      sums[place] = sum;
  };

  // Each fragment is read once, and neighbouring instructions are independent.
  struct Step {
    int64_t depth, column;
    Registers right;
  };
  SmallVector<Step> steps;
  int64_t depths = tile::shapeOf(op.getLhs().getType())[1];
  for (int64_t depth = 0; depth < depths; depth += mma.depth)
    for (int64_t column = 0; column < shape[1]; column += mma.right.extent(0))
      steps.push_back({depth, column});
  size_t words = mma.right.registerCount() / 2, size = words / pieces;
  size_t read = 0, ahead = t.vendor.wordsAhead() / words;
  DenseMap<int64_t, SmallVector<Registers>> lefts;
  for (auto [index, step] : llvm::enumerate(steps)) {
    for (; read < steps.size() && read <= index + ahead; ++read) {
      Step &next = steps[read];
      for (int64_t row = 0; next.column == 0 && row < shape[0]; row += band)
        lefts[next.depth].push_back(lhs.fragment(row, next.depth));
      next.right = rhs.fragment(next.column, next.depth);
    }
    t.vendor.keepOrder();
    for (auto [position, left] : llvm::enumerate(lefts[step.depth]))
      for (int64_t piece = 0; piece < pieces; ++piece)
        add(static_cast<int64_t>(position) * band,
            step.column + piece * mma.columnStep, left,
            Words(step.right).slice(piece * size, size));
    t.vendor.keepOrder();
  }
  for (int64_t row = 0; row < shape[0]; row += band)
    for (int64_t column = 0; column < shape[1]; column += mma.columnStep)
      t.vendor.keepHere(sums[layout.registerAt({row, column})]);
  t.set(op, sums);
}
