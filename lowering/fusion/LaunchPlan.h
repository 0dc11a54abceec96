// Writes the parts of a launch plan that lie between its kernels: sizes,
// buffers and views.

#ifndef TILEFUSE_LOWERING_FUSION_LAUNCHPLAN_H
#define TILEFUSE_LOWERING_FUSION_LAUNCHPLAN_H

#include "dialect/tile/Ops.h"
#include "lowering/fusion/Partition.h"
#include "lowering/rows/RowSchedule.h"

#include "mlir/IR/IRMapping.h"

namespace tilefuse::fusion {

class LaunchPlan {
public:
  /// `body` has the arguments of `graph`, then one for each of its results.
  LaunchPlan(mlir::func::FuncOp graph, const Partition &partition,
             mlir::Block &body);

  /// Where the plan grows. A kernel's builder moves it in front of that kernel.
  mlir::ImplicitLocOpBuilder builder;
  /// Of each group so far that has reductions of its own.
  llvm::SmallVector<SumOrder, 1> sumOrders;
  /// If set, groups that reduce whole rows get this order, or no schedule.
  std::optional<SumOrder> requiredOrder;

  mlir::Value getSize(const Size &size);
  /// Gives a value to a size from getPlanSize, or to a new one.
  void defineSize(const Size &size, mlir::Value value) { sizes[size] = value; }
  Size defineSize(mlir::Value value);
  /// The plan's copy of one of the graph's scalars.
  mlir::Value getScalar(mlir::Value scalar);
  const fuse::Sizes &getSizes() const { return partition.getSizes(); }

  /// The view from which a tensor in memory is read.
  mlir::Value getBuffer(mlir::Value tensor);
  /// The views to which a group writes one of its outputs.
  llvm::SmallVector<mlir::Value> getDestinations(mlir::Value tensor);
  mlir::Value getView(const Alias &alias);

  /// Makes the buffer for the parts of a total: dense, with the parts first.
  /// `capacity` is at least its elements, and grows with every size.
  mlir::Value addParts(mlir::Value total, const Size &parts,
                       const Size &capacity);
  mlir::Value getParts(mlir::Value total) const { return parts.at(total); }

  /// A view of `buffer`, whose extents are `bufferShape`, with an axis for each
  /// of `atoms`. A null atom is an axis of extent 1.
  mlir::Value getView(mlir::Value buffer, llvm::ArrayRef<Size> bufferShape,
                      const Position &position,
                      llvm::ArrayRef<const Atom *> atoms);

private:
  /// An offset or a stride, in elements.
  struct Distance {
    mlir::Value value;
    /// ShapedType::kDynamic if it is not a constant.
    int64_t constant;
    /// A number that divides it.
    int64_t divisor;
  };

  Distance measure(mlir::Value buffer, llvm::ArrayRef<Size> steps);
  int64_t getDivisor(const Size &size) const;
  tile::ViewType getDenseType(llvm::ArrayRef<Size> shape, mlir::Type element);
  llvm::SmallVector<mlir::Value> getValues(llvm::ArrayRef<Size> shape);
  mlir::Value makeWorkspace(llvm::ArrayRef<Size> shape, mlir::Type element);
  mlir::Value getAliasView(const Alias &alias, mlir::Value buffer);
  mlir::Value getResult(unsigned index) const;

  const Partition &partition;
  mlir::Block &body;
  unsigned numArguments;
  /// Scalars to scalars, and tensors to views.
  mlir::IRMapping lowered;
  llvm::DenseMap<mlir::Value, mlir::Value> parts;
  std::map<Size, mlir::Value> sizes;
  /// What the variant says of dynamic last extents.
  std::map<Size, int64_t> divisors;
};

/// The largest alignment, up to that of a vector access, that a dense tensor's
/// rows have when their length is a multiple of `elements`.
int64_t getRowAlignment(int64_t elements, mlir::Type elementType);

} // namespace tilefuse::fusion

#endif
