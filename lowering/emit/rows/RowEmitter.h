// Writes the nodes of a group as tile ops.
//
// A node is written in the outermost scope in which all its axes have a value.
// If the tile covers the row, that is the kernel itself, and everything is
// computed once. If not, each batch of reductions, and at last the stores, get
// loops of their own, which compute what they need again.

#ifndef TILEFUSE_LOWERING_EMIT_ROWS_ROWEMITTER_H
#define TILEFUSE_LOWERING_EMIT_ROWS_ROWEMITTER_H

#include "lowering/emit/rows/Coordinates.h"

#include "llvm/ADT/MapVector.h"

namespace tilefuse::fusion {

class RowEmitter {
public:
  /// The `early` loads come before all else in their scope.
  RowEmitter(const Group &group, TileBuilder &builder, KernelPlan &plan,
             Coordinates coordinates, llvm::ArrayRef<Node *> early);

  void emit(const RowSchedule &schedule);

  /// In a tile of attention: takes a tile in place of a node, and after
  /// `emitStores`, gives that of any node.
  void define(const Node *node, mlir::Value tile) { values[node] = tile; }
  mlir::Value emitValue(Node *node) {
    emitPlaced(node);
    return lookup(node);
  }
  void emitStores() { emitPlaced(group.getStores()); }
  mlir::Value lookup(const Node *node) const { return values.lookup(node); }

private:
  using Value = mlir::Value;
  using ValueRange = mlir::ValueRange;
  using Nodes = llvm::SmallVector<Node *>;
  using NodeRange = llvm::ArrayRef<Node *>;
  using Loops = llvm::ArrayRef<const Atom *>;
  using Batches = llvm::SmallVector<std::pair<AxisList, Nodes>>;

  Nodes collectMissing(NodeRange targets) const;
  bool isPlaced(const Node *node) const;
  Batches groupByLoops(NodeRange nodes, Atoms Node::*axes) const;
  void emitPlaced(NodeRange targets);
  void emitInOrder(NodeRange targets);
  void inScope(mlir::Block *block, llvm::function_ref<void()> write);
  ValueRange repeat(Value begin, Value end, Value step, ValueRange carried,
                    llvm::function_ref<Values(Value, ValueRange)> body);
  Values loopOver(Loops loops, NodeRange targets, ValueRange carried,
                  llvm::function_ref<Values(ValueRange)> body);
  mlir::Type getRunningType(Loops loops, const Node *reduction);
  void emitReductions(Loops loops, NodeRange batch);
  Value emitNode(Node &node);
  Value emitConcat(const Node &node);
  Value emitGather(const Node &node);
  Value getZero(const Node &node);
  Value getIdentity(const Node *reduction);

  // In RunningSums.cpp.
  void emitRunningSums(const RowSchedule &schedule);
  Values loadAhead(NodeRange loads, Value block);
  Values sumRows(NodeRange partials, ValueRange sums, Value mask);
  void storePartials(NodeRange partials, ValueRange sums);

  // In Shortcuts.cpp.
  void findOnlineSums();
  Value emitOneHot(const Node &node);
  void startPicks();
  bool takeShortcut(Node *sum);

  // In Find.cpp.
  Value emitFind(const Node &node);
  bool isScalar(const Node &find, ValueRange range) const;
  Value getFlag(const Node &find, Value index);
  Value scanTogether(const Node &node, Value begin, Value end);
  Value narrowRanges(const Node &node, ValueRange range);

  // In Scatter.cpp.
  Value emitScatter(const Node &node);
  Value enterEntry(const Node &scatter, Value entry);
  Value addMatches(const Node &scatter, Value first, Value count, Value sum);

  const Group &group;
  TileBuilder &builder;
  KernelPlan &plan;
  Coordinates coordinates;
  NodeRange early;
  /// How many reductions must finish, one after the other, to give each node.
  llvm::DenseMap<const Node *, unsigned> levels;
  /// The nodes that this scope can see. A store has a null value.
  llvm::MapVector<const Node *, Value> values;

  /// A sum of exp(x - shift), which comes out of the exchange for max(x).
  struct OnlineSum {
    Node *sum, *maximum, *shift;
    Value belowMaximum;
  };
  llvm::SmallVector<OnlineSum, 1> onlineSums;
  /// A sum in which only the term at `index` counts.
  struct Pick {
    Node *sum, *term;
    Value index;
    /// What the term needs that is the same all along the sum.
    Nodes invariants;
    /// Has the summed axis at `index`.
    std::unique_ptr<RowEmitter> emitter;
  };
  std::vector<Pick> picks;
};

} // namespace tilefuse::fusion

#endif
