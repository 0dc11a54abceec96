// Divides a graph into the kernels that compute it.

#ifndef TILEFUSE_LOWERING_FUSION_PARTITION_H
#define TILEFUSE_LOWERING_FUSION_PARTITION_H

#include "dialect/fuse/Ops.h"
#include "lowering/fusion/Group.h"

#include "llvm/ADT/MapVector.h"

#include <variant>

namespace tilefuse::fusion {

/// A tensor that lies, with other strides, in the buffer of another.
struct Alias {
  mlir::Value buffer;
  /// One index for each axis of the tensor: a single axis, or 0.
  Position own;
  /// Where that element is in `buffer`.
  Position position;
};

struct AttentionStep {
  /// An attention, or its gradient.
  mlir::Operation *op;
  /// Where each tensor that it reads lies.
  llvm::MapVector<mlir::Value, Alias> inputs;
  /// The results that something needs.
  llvm::SmallVector<mlir::Value, 2> results;
};

using Step = std::variant<Group, AttentionStep>;

/// A partition does not depend on the variant.
class Partition {
public:
  /// Emits an error unless `graph` is a valid graph without sugar. The graph
  /// gains the copies that its updates in place need.
  static mlir::FailureOr<std::unique_ptr<Partition>>
  create(mlir::func::FuncOp graph, GroupLimits limits);

  /// Each after those whose results it reads. Order.h has the launch order.
  const std::deque<Step> &getSteps() const { return steps; }
  const fuse::Sizes &getSizes() const { return sizes; }

  /// The indices of the function's results that a group fills with `value`.
  llvm::ArrayRef<unsigned> getDestinations(mlir::Value value) const;

  /// The tensors whose memory is lost when a group stores `value`.
  llvm::SmallVector<mlir::Value> getOverwritten(mlir::Value value) const;

  /// A result of attention that goes straight to a result of the function.
  struct DirectResult {
    unsigned index;
    Alias alias;
  };
  const DirectResult *findDirectResult(mlir::Value value) const;

private:
  Partition(mlir::func::FuncOp graph, fuse::Sizes sizes, GroupLimits limits);

  bool writeDirectly(mlir::Value returned, unsigned index);
  void addAttention(mlir::Operation *op);
  Alias locate(mlir::Value tensor);
  void addGroup(unsigned output);
  llvm::DenseMap<mlir::Value, PartialPosition>
  lineUp(const Group &group, llvm::ArrayRef<mlir::Value> candidates);
  bool grow(Group &group, llvm::DenseSet<unsigned> &tried);
  void requireInMemory(mlir::Value value);

  mlir::func::FuncOp graph;
  fuse::Sizes sizes;
  IndexMaps maps{sizes};
  Dataflow dataflow;
  GroupLimits limits;
  std::deque<Step> steps;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<unsigned, 1>> destinations;
  llvm::DenseMap<mlir::Value, DirectResult> directResults;
};

} // namespace tilefuse::fusion

#endif
