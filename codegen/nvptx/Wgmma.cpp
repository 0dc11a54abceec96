// Matmuls on Hopper's tensor cores, as warpgroup MMAs (wgmma). They are inline
// PTX because LLVM has no form that takes the left operand from registers.

#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace tilefuse;
using tile::SharedType;

namespace {

/// The matrix descriptors of one shared operand. Fields count 16 bytes.
class Descriptors {
public:
  Descriptors(Thread &thread, mlir::Value buffer, Value *skippedBytes)
      : t(thread), type(cast<SharedType>(buffer.getType())) {
    IRBuilder<> &b = t.b;
    Value *offset = b.CreateAdd(t.scalar(buffer), skippedBytes);
    constexpr uint64_t addressBits = 0x3FFFF;
    Value *start =
        b.CreateLShr(b.CreateAnd(t.sharedAddress(offset), addressBits), 4);
    // The distance between panels only counts where K runs down the rows.
    low = b.CreateAdd(start, t.i32(type.getPanelBytes() >> 4 << 16));
    // Hoisted out of a loop, the descriptors of all parts would fill the
    // uniform registers, and push other scalars out of them.
    low = t.vendor.pin(low);
  }

  /// The low word for the part that starts at this element.
  Value *at(int64_t row, int64_t column) const {
    int64_t columns = type.getPanelColumns();
    int64_t bytes = column / columns * type.getPanelBytes() +
                    row * SharedType::swizzle +
                    column % columns * (SharedType::swizzle / columns);
    return t.b.CreateAdd(low, t.i32(bytes >> 4));
  }

  /// The distance between groups of eight rows, and the 128-byte swizzle.
  static constexpr int64_t high = SharedType::alignment >> 4 | 1 << 30;

private:
  Thread &t;
  SharedType type;
  Value *low;
};

/// Runs an instruction with values tied through it, so that LLVM moves none of
/// their definitions after it and none of their uses before it.
void fence(IRBuilder<> &b, const Twine &text, ArrayRef<Registers *> groups) {
  nvptx::InlinePtx instruction(b);
  for (Registers *group : groups)
    instruction.updates(*group);
  Registers tied = instruction.emit(text);
  Value **next = tied.begin();
  for (Registers *group : groups)
    for (Value *&value : *group)
      value = *next++;
}

} // namespace

/// The four words of a thread's part of 16 rows and 32 bytes, in the order in
/// which wgmma and stmatrix take them. A word of fp8 holds two pairs of an
/// accumulator's layout, which permutes the columns; see tile.matmul.
static Registers fragmentOf(Thread &t, mlir::Value tile, int64_t row,
                            int64_t column) {
  int64_t half = 16 / tile::storageBytes(tile::elementOf(tile.getType()));
  Registers elements;
  for (int64_t across : {column, column + half})
    for (int64_t down : {0, 8})
      for (int64_t pair = across; pair < across + half; pair += 8)
        for (int64_t step : {0, 1})
          elements.push_back(t.at(tile, {row + down, pair + step}));
  return t.toWords(elements);
}

static bool isFloat8(tile::MatmulStartOp op) {
  return tile::storageBytes(tile::elementOf(op.getRhs().getType())) == 1;
}

void nvptx::storeFragments(Thread &t, mlir::Value tile, Value *buffer) {
  IRBuilder<> &b = t.b;
  const tile::MmaInstruction &mma = *t.chip.warpgroupMma;
  SharedType type = tile::sharedTypeOf(tile.getType());
  int64_t band = t.kernel.getSchedule().getValue().warps.value_or(0) *
                 mma.rows / mma.warps;
  Value *warpRow =
      t.firstIndex({.warps = tile::layoutOf(tile.getType()).warps}, 0);
  // Each lane names one row of 8 columns, in the order of a fragment's words.
  Value *laneRow = b.CreateAdd(warpRow, b.CreateURem(t.lane, t.i32(16)));
  Value *laneColumn = b.CreateMul(b.CreateUDiv(t.lane, t.i32(16)), t.i32(8));
  // Hoisted out of a loop, the swizzled addresses would each hold a register.
  Value *first = t.vendor.pin(t.sharedAddress(
      b.CreateAdd(buffer, t.swizzle(type, laneRow, laneColumn))));
  for (int64_t row = 0; row < type.getRows(); row += band)
    for (int64_t column = 0; column < type.getColumns(); column += 16) {
      int64_t within = column % type.getPanelColumns();
      int64_t start = column / type.getPanelColumns() * type.getPanelBytes() +
                      row * SharedType::swizzle;
      Registers operands = fragmentOf(t, tile, row, column);
      operands.push_back(
          b.CreateAdd(b.CreateXor(first, 2 * within), t.i32(start)));
      emitPtx(
          b, "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$4], {$0, $1, $2, $3};",
          operands);
    }
}

mlir::LogicalResult nvptx::emitMatmulStart(Thread &t, tile::MatmulStartOp op,
                                           Value *warpgroup) {
  IRBuilder<> &b = t.b;
  const tile::MmaInstruction &mma = *t.chip.warpgroupMma;
  tile::Layout layout = tile::layoutOf(op.getType());
  // How far apart the warpgroups' parts of the result are, along each
  // dimension.
  tile::Index apart = {0, 0};
  int64_t warpgroups = 1;
  if (layout.warps.size() > mma.accumulator.warps.size()) {
    tile::Digit digit = layout.warps.back();
    warpgroups = digit.size;
    if (!digit.isReplicated())
      apart[digit.dim] = digit.stride;
  }
  int64_t rows = op.getType().getDimSize(0);
  int64_t columns = apart[1] ? apart[1] : op.getType().getDimSize(1);
  int64_t depth = tile::shapeOf(op.getLhs().getType())[!op.getTransposedLhs()];
  int64_t mmaDepth = isFloat8(op) ? 2 * mma.depth : mma.depth;
  if (isFloat8(op) && (!op.getTransposed() || op.getTransposedLhs()))
    return op.emitError("fp8 operands must be K-major");
  if (columns > mma.maxColumns)
    return op.emitError("the schedule has more columns than the ")
           << mma.maxColumns << " of an MMA instruction";
  // All warpgroups together cover `band` rows at a time.
  int64_t band = apart[0] ? warpgroups * apart[0] : mma.rows;
  size_t bandRegisters = layout.registerCount() / (rows / band);

  auto skip = [&](int64_t bytes) {
    return bytes ? b.CreateMul(warpgroup, t.i32(bytes)) : t.i32(0);
  };
  std::optional<Descriptors> lhs;
  Registers fragments, sums;
  if (auto left = dyn_cast<SharedType>(op.getLhs().getType()))
    lhs.emplace(t, op.getLhs(),
                skip(op.getTransposedLhs() ? apart[0] / left.getPanelColumns() *
                                                 left.getPanelBytes()
                                           : apart[0] * SharedType::swizzle));
  else
    for (int64_t row = 0; row < rows; row += band)
      for (int64_t step = 0; step < depth; step += mmaDepth)
        fragments.append(fragmentOf(t, op.getLhs(), row, step));
  auto right = cast<SharedType>(op.getRhs().getType());
  if (apart[1] % right.getPanelColumns() != 0 ||
      (apart[1] && op.getTransposed()))
    return op.emitError("warpgroups can only divide whole panels of columns");
  Descriptors rhs(
      t, op.getRhs(),
      skip(apart[1] / right.getPanelColumns() * right.getPanelBytes()));
  if (op.getAccumulator() && !isFloat8(op))
    sums = t.get(op.getAccumulator());
  fence(b, "wgmma.fence.sync.aligned;", {&sums, &fragments});

  StringRef type = isFloat8(op)                                     ? "e4m3"
                   : tile::elementOf(op.getRhs().getType()).isF16() ? "f16"
                                                                    : "bf16";
  // wgmma calls an operand transposed if its columns run along K.
  std::string transposes;
  if (!isFloat8(op) && lhs)
    transposes = op.getTransposedLhs() ? ", 1" : ", 0";
  if (!isFloat8(op))
    transposes += op.getTransposed() ? ", 0" : ", 1";
  Registers results;
  ArrayRef<Value *> nextFragment = fragments;
  for (int64_t row = 0; row < rows; row += band) {
    // The layout lists a band's registers in the instruction's order.
    Registers own;
    if (!sums.empty())
      own = Registers(ArrayRef(sums).slice(results.size(), bandRegisters));
    for (int64_t step = 0; step < depth; step += mmaDepth) {
      InlinePtx ptx(b);
      bool adds = !own.empty();
      std::string sum =
          adds ? ptx.updates(own) : ptx.results(b.getFloatTy(), bandRegisters);
      auto describe = [&](StringRef name, Value *low) {
        return formatv(".reg .b64 {0}; mov.b64 {0}, {{{1}, {2}};", name,
                       ptx.inputs(low), Descriptors::high)
            .str();
      };
      std::string setUp =
          describe("b", op.getTransposed() ? rhs.at(0, step) : rhs.at(step, 0));
      std::string left = "a";
      if (lhs) {
        setUp +=
            " " + describe("a", op.getTransposedLhs() ? lhs->at(step, row)
                                                      : lhs->at(row, step));
      } else {
        left = "{" + ptx.inputs(nextFragment.take_front(4)) + "}";
        nextFragment = nextFragment.drop_front(4);
      }
      own = ptx.emit(formatv(
          "{{ {0} wgmma.mma_async.sync.aligned.m64n{1}k{2}.f32.{3}.{3} "
          "{{{4}}, {5}, b, {6}, 1, 1{7}; }",
          setUp, columns, mmaDepth, type, sum, left, adds ? 1 : 0, transposes));
    }
    results.append(own);
  }
  emitPtx(b, "wgmma.commit_group.sync.aligned;");
  t.set(op, results);
  return mlir::success();
}

/// How many matmuls may still run after the wait. ptxas believes each wait's
/// count, and serialises all wgmma if one seems to revive a finished matmul.
static int64_t countRunning(tile::MatmulWaitOp wait) {
  int64_t later = 0;
  for (mlir::Operation *next = wait.getStarted().getDefiningOp()->getNextNode();
       next != wait; next = next->getNextNode()) {
    later += isa<tile::MatmulStartOp>(next);
    if (auto earlier = dyn_cast<tile::MatmulWaitOp>(next))
      later = std::min(later, countRunning(earlier));
  }
  return later;
}

/// In fp8, wgmma keeps only 13 bits of a sum's fraction, and would lose small
/// terms beside a large accumulator. So the wait adds that, in f32.
void nvptx::emitMatmulWait(Thread &t, tile::MatmulWaitOp op) {
  Registers sums = t.get(op.getStarted());
  fence(t.b, "wgmma.wait_group.sync.aligned " + Twine(countRunning(op)) + ";",
        &sums);
  auto start = op.getStarted().getDefiningOp<tile::MatmulStartOp>();
  if (mlir::Value earlier = start.getAccumulator();
      earlier && isFloat8(start)) {
    // That addition can rescale the accumulator for free.
    auto rescaled = earlier.getDefiningOp<mlir::arith::MulFOp>();
    for (auto [reg, sum] : enumerate(sums))
      sum = rescaled ? t.b.CreateFMA(t.get(rescaled.getLhs())[reg],
                                     t.get(rescaled.getRhs())[reg], sum)
                     : t.b.CreateFAdd(t.get(earlier)[reg], sum);
  }
  t.set(op, sums);
}
