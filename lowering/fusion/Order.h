// Which steps must wait for which.
//
// A step waits for those whose results it reads. A step that overwrites a
// tensor also waits for all others that read it.

#ifndef TILEFUSE_LOWERING_FUSION_ORDER_H
#define TILEFUSE_LOWERING_FUSION_ORDER_H

#include "lowering/fusion/Partition.h"

namespace tilefuse::fusion {

/// A tensor that would be read after it is overwritten, in whatever order.
struct Conflict {
  mlir::Value tensor;
  /// The scatter, if it is its own kernel that reads the tensor.
  mlir::Operation *scatter = nullptr;
};

class Order {
public:
  /// Also marks the loads that their own group overwrites.
  explicit Order(const Partition &partition);

  /// One that is not about a tensor in `settled`.
  std::optional<Conflict>
  findConflict(const llvm::DenseSet<mlir::Value> &settled) const;

  /// The steps in launch order, if there is no conflict. A launch takes every
  /// further step that is ready and that `canJoin`.
  using Launch = llvm::SmallVector<const Step *>;
  std::vector<Launch> getLaunches(
      llvm::function_ref<bool(const Launch &, const Step &)> canJoin) const;

private:
  struct Overwrite {
    mlir::Value tensor;
    size_t reader, writer;
  };

  void addOverwrite(mlir::Value tensor, size_t writer, const Node &store);
  bool waitsFor(size_t later, size_t earlier) const;

  const std::deque<Step> &steps;
  llvm::DenseMap<mlir::Value, llvm::SmallSetVector<size_t, 2>> readers;
  /// For each step, those that come before it.
  std::vector<llvm::SmallVector<size_t>> awaited;
  std::vector<Overwrite> overwrites;
  std::optional<Conflict> inOneKernel;
};

} // namespace tilefuse::fusion

#endif
