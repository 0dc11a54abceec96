// Lists are scattered into a table with a byte for each pair of blocks. Both
// directions of the backward pass can search that, 32 blocks at a time, and
// every other clause sees only an ordinary mask.
//
// A main loop that followed lists would need a kernel to make them from a mask,
// and another to transpose them for the backward pass.

#include "lowering/graph/BlockLists.h"

#include "dialect/fuse/Sequences.h"
#include "dialect/fuse/composite/Counts.h"
#include "lowering/Fault.h"

using namespace mlir;
using namespace tilefuse;
using serving::Test;

namespace {

/// An entry of the table.
enum Kind : uint8_t { Hidden, Partial, Full };

class TableBuilder {
public:
  TableBuilder(GraphBuilder &builder, fuse::AttentionOp op);

  void addList(Value counts, Value indices, Kind kind);
  /// Gives the i32 that is not 0 for each bad list.
  Value reportFaults();
  void restrictMask();

private:
  Value entry(Kind kind) { return arith::ConstantIntOp::create(b, kind, 8); }
  /// Along the last axis, if `numbers` has more axes than the counts.
  void addFaults(Value isBad, Value numbers, const Twine &message);

  GraphBuilder &b;
  fuse::AttentionOp op;
  serving::Counts integers;
  FaultMessages messages;
  Value keyBlocks, table, faults;
};

} // namespace

TableBuilder::TableBuilder(GraphBuilder &builder, fuse::AttentionOp op)
    : b(builder), op(op), integers(builder), messages(op) {
  keyBlocks = b.apply<arith::CeilDivSIOp>(
      integers.measureCapacity(op.getKey(), op.getTable()),
      b.size(op.getBlockSize()->back()));
  SmallVector<int64_t> shape(fuse::getShape(op.getBlockCounts()));
  shape.push_back(ShapedType::kDynamic);
  SmallVector<Value> sizes = b.measure(op.getBlockCounts());
  sizes.push_back(keyBlocks);
  table = b.fill(entry(Hidden),
                 b.apply<fuse::IotaOp>(
                     RankedTensorType::get(shape, b.getI32Type()), 0, sizes));
}

void TableBuilder::addFaults(Value isBad, Value numbers, const Twine &message) {
  Value own = b.apply<arith::SelectOp>(
      isBad, messages.makeFault(b, message, numbers),
      b.fill(arith::ConstantIntOp::create(b, 0, 64), numbers));
  if (fuse::getShape(own).size() == 4)
    own = b.reduce(fuse::ReduceKind::Max, own, {3});
  faults = faults ? b.apply<arith::MaxSIOp>(faults, own) : own;
}

void TableBuilder::addList(Value counts, Value indices, Kind kind) {
  SmallVector<Value> places;
  for (int64_t axis = 0; axis < 4; ++axis)
    places.push_back(
        b.broadcast(b.count(indices, axis, b.getI32Type()), {axis}, indices));
  Value isUsed =
      integers.test(Test::slt, places.back(), b.spread(counts, {3}, indices));
  places.back() = integers.select(isUsed, indices, -1);
  table =
      b.apply<fuse::ScatterOp>(table.getType(), b.fill(entry(kind), indices),
                               table, places, ArrayRef<int64_t>{0, 1, 2, 3});

  Value room = integers.fill(integers.measure(indices, 3), counts);
  addFaults(integers.test(Test::ugt, counts, room), counts,
            "a list of key blocks cannot have {} entries");
  // Lists that are made for the longest sequence serve shorter storage too.
  Value limit = keyBlocks;
  if (fuse::SequenceOperands(op).isRagged())
    limit = b.apply<arith::MaxSIOp>(limit, integers.measure(indices, 3));
  Value isOutside =
      integers.test(Test::uge, indices, integers.fill(limit, indices));
  addFaults(b.apply<arith::AndIOp>(isUsed, isOutside), indices,
            "a list names key block {}, which does not exist");
}

Value TableBuilder::reportFaults() {
  fuse::ReportOp::create(b, faults.getType(), faults, messages.getAttribute());
  Value isBad =
      integers.test(Test::sgt, faults,
                    b.fill(arith::ConstantIntOp::create(b, 0, 64), faults));
  return integers.select(isBad, integers.fill(1, isBad), 0);
}

void TableBuilder::restrictMask() {
  OpBuilder::InsertionGuard guard(b);
  Region &mask = op.getMask();
  bool hasMask = !mask.empty();
  if (!hasMask) {
    b.startRegion(mask, {}, 0);
    fuse::YieldOp::create(b, arith::ConstantIntOp::create(b, 1, 1));
  }
  Operation *yield = mask.front().getTerminator();
  b.setInsertionPoint(yield);
  SmallVector<Value> at;
  for (unsigned axis : {0, 1})
    at.push_back(fuse::getShape(table)[axis] == 1
                     ? Value(arith::ConstantIntOp::create(b, 0, 32))
                     : mask.getArgument(axis));
  for (auto [axis, size] : llvm::enumerate(*op.getBlockSize()))
    at.push_back(b.apply<arith::DivUIOp>(
        mask.getArgument(2 + axis), arith::ConstantIntOp::create(b, size, 32)));
  Value kind = b.apply<fuse::ReadOp>(b.getI8Type(), table, at,
                                     fuse::SequenceOperands(op).isRagged());
  Value visible = integers.test(Test::sge, kind, entry(Partial));
  // Each part of the mask's conjunction stays apart, so that one which hides
  // whole keys is still known to.
  SetVector<Value> parts;
  if (hasMask)
    parts.insert(yield->getOperand(0));
  Value isFull = integers.test(Test::sge, kind, entry(Full));
  for (size_t next = 0; next < parts.size(); ++next) {
    Value part = parts[next];
    if (auto both = part.getDefiningOp<arith::AndIOp>()) {
      parts.insert_range(both.getOperands());
      continue;
    }
    if (op.getFullBlockCounts()) {
      part = b.apply<arith::OrIOp>(isFull, part);
      part.getDefiningOp()->setAttr(waiverAttribute, b.getUnitAttr());
    }
    visible = b.apply<arith::AndIOp>(visible, part);
  }
  yield->setOperand(0, visible);
}

void tilefuse::decomposeBlockLists(GraphBuilder &builder,
                                   fuse::AttentionOp op) {
  TableBuilder table(builder, op);
  for (auto [list, kind] :
       llvm::zip_first(op.getBlockLists(), std::array{Partial, Full}))
    table.addList(list.first, list.second, kind);
  table.restrictMask();
  op.getBadListsMutable().assign(table.reportFaults());
  op.getBlockCountsMutable().clear();
  op.getBlockIndicesMutable().clear();
  op.getFullBlockCountsMutable().clear();
  op.getFullBlockIndicesMutable().clear();
}
