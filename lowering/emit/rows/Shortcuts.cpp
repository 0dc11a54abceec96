// Sums that need no exchange of their own. With both, a cross-entropy exchanges
// once between the threads of a row, and not three times.
//
// A sum of exponentials joins the exchange for their maximum, by online
// softmax. A sum under a one-hot mask evaluates its one term.

#include "lowering/emit/rows/RowEmitter.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/GraphBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static Node *skipCopies(Node *node) {
  while (node->kind == Node::Kind::Copy ||
         (node->kind == Node::Kind::Compute && node->operands.size() == 1 &&
          node->value.getDefiningOp()->hasAttr(cancelsAttribute) &&
          node->value.getDefiningOp<arith::BitcastOp>()))
    node = node->operands.front();
  return node;
}

/// Null unless this kernel computes the node, by an `Op`.
template <typename Op>
static Op computedBy(const Node *node) {
  return node->kind == Node::Kind::Compute ? node->value.getDefiningOp<Op>()
                                           : nullptr;
}

static bool reducesBy(const Node *node, fuse::ReduceKind kind) {
  return !node->reduced.empty() && !node->operands.empty() &&
         node->value.getDefiningOp<fuse::ReduceOp>().getKind() == kind;
}

static bool variesAlong(const Node *node, const Atoms &axes) {
  return llvm::any_of(
      axes, [&](const Atom *axis) { return node->axes.contains(axis); });
}

void RowEmitter::findOnlineSums() {
  Nodes reductions = group.getNodes(Node::Kind::Reduce);
  for (Node *sum : reductions) {
    if (!reducesBy(sum, fuse::ReduceKind::Sum) ||
        !llvm::all_of(sum->reduced, [&](const Atom *axis) {
          return coordinates.isPlaced(axis);
        }))
      continue;
    // Exponentials with another use would be computed twice.
    Node *power = sum->operands.front();
    auto exp = computedBy<math::ExpOp>(power);
    if (!exp || !exp->hasOneUse() || !getElementTypeOrSelf(exp).isF32() ||
        exp.getFastmath() != arith::FastMathFlags::afn ||
        !computedBy<arith::SubFOp>(power->operands.front()))
      continue;
    ArrayRef<Node *> sides = power->operands.front()->operands;
    auto *maximum = llvm::find_if(reductions, [&](Node *other) {
      return reducesBy(other, fuse::ReduceKind::Max) &&
             other->reduced == sum->reduced && levels[other] < levels[sum] &&
             skipCopies(other->operands.front()) == skipCopies(sides[0]) &&
             llvm::none_of(
                 onlineSums,
                 [&](const OnlineSum &known) {
                   return known.maximum == other;
                 });
    });
    if (maximum != reductions.end() &&
        !variesAlong(skipCopies(sides[1]), sum->reduced))
      onlineSums.push_back({sum, *maximum, skipCopies(sides[1])});
  }
}

static bool isZero(Node *node) {
  node = skipCopies(node);
  return computedBy<arith::ConstantOp>(node) &&
         (matchPattern(node->value, m_AnyZeroFloat()) ||
          matchPattern(node->value, m_Zero()));
}

namespace {
/// A comparison of a position with an i64, as a loss makes with its target.
struct OneHot {
  const Index &position;
  Node *index;
};
} // namespace

static std::optional<OneHot> matchOneHot(const Node *test) {
  auto comparison = computedBy<arith::CmpIOp>(test);
  if (!comparison || comparison.getPredicate() != arith::CmpIPredicate::eq ||
      !getElementTypeOrSelf(comparison.getLhs()).isInteger(64) ||
      test->operands.size() != 2)
    return std::nullopt;
  for (size_t side : {0, 1})
    if (Node *count = skipCopies(test->operands[side]);
        count->kind == Node::Kind::Iota)
      return OneHot{
          count->position[count->value.getDefiningOp<fuse::IotaOp>().getAxis()],
          test->operands[1 - side]};
  return std::nullopt;
}

/// Null unless it is one whose index is the same along its position.
Value RowEmitter::emitOneHot(const Node &node) {
  std::optional<OneHot> test = matchOneHot(&node);
  return test ? coordinates.isAt(test->position, lookup(test->index)) : Value();
}

/// The index at which alone `term` is not zero, or null.
static Node *findOnlyTerm(Node *term, const Atom *axis) {
  if (!computedBy<arith::SelectOp>(term) || !isZero(term->operands[2]))
    return nullptr;
  std::optional<OneHot> test = matchOneHot(skipCopies(term->operands[0]));
  if (!test || test->position != Index::of(axis))
    return nullptr;
  Node *index = skipCopies(test->index);
  return index->axes.contains(axis) ? nullptr : index;
}

/// Whether a node needs no more than a new value of its axes to be evaluated
/// elsewhere.
static bool canMove(const Node *node) {
  auto isPlain = [](const Index &index) {
    return llvm::all_of(index.terms, [](const Index::Term &term) {
      return term.atom->kind == Atom::Kind::Axis;
    });
  };
  if (node->kind == Node::Kind::Load || node->kind == Node::Kind::Iota)
    return !node->isOverwritten && llvm::all_of(node->position, isPlain);
  return node->tables.empty() &&
         (node->kind == Node::Kind::Copy || node->kind == Node::Kind::Compute);
}

/// A term's loads wait for its index, so they start beside the kernel's first.
void RowEmitter::startPicks() {
  for (Node *sum : group.getNodes(Node::Kind::Reduce)) {
    if (!reducesBy(sum, fuse::ReduceKind::Sum) || sum->reduced.size() != 1 ||
        !isPlaced(sum))
      continue;
    const Atom *axis = sum->reduced.front();
    Pick pick = {sum, sum->operands.front()};
    Node *index = findOnlyTerm(pick.term, axis);
    if (!index || levels[index] > 0)
      continue;
    llvm::SetVector<Node *> needed;
    needed.insert(pick.term);
    Nodes varying;
    for (size_t next = 0; next < needed.size(); ++next) {
      Node *node = needed[next];
      (node->axes.contains(axis) ? varying : pick.invariants).push_back(node);
      if (node->axes.contains(axis))
        needed.insert_range(node->operands);
    }
    if (!llvm::all_of(varying, canMove))
      continue;
    emitInOrder(early);
    pick.index = emitValue(index);
    Coordinates pinned = coordinates;
    pinned.pin(axis, pick.index);
    pick.emitter = std::make_unique<RowEmitter>(group, builder, plan,
                                                std::move(pinned), NodeRange());
    pick.emitter->emitInOrder(llvm::filter_to_vector(
        varying, [](Node *node) { return node->kind == Node::Kind::Load; }));
    picks.push_back(std::move(pick));
  }
}

bool RowEmitter::takeShortcut(Node *sum) {
  for (const OnlineSum &online : onlineSums) {
    if (online.sum != sum || !online.belowMaximum)
      continue;
    // The shift is the maximum, unless a formula guards against infinities.
    Value excess = builder.sub(lookup(online.maximum), emitValue(online.shift));
    Value factor =
        math::ExpOp::create(builder, excess, arith::FastMathFlags::afn);
    values[sum] = builder.mul(online.belowMaximum, factor);
    return true;
  }
  for (const Pick &pick : picks) {
    if (pick.sum != sum)
      continue;
    for (Node *node : pick.invariants)
      pick.emitter->define(node, emitValue(node));
    Value term = pick.emitter->emitValue(pick.term), zero = getZero(*sum);
    Value isInside = builder.both(
        builder.atMost(builder.i64(0), pick.index),
        builder.less(pick.index,
                     coordinates.getValue(sum->reduced.front()->extent)));
    // Adding the other terms' zeros would turn -0 into 0.
    values[sum] = builder.add(builder.select(isInside, term, zero), zero);
    return true;
  }
  return false;
}
