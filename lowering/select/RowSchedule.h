// Chooses the tile of a row kernel, and the threads that share it.

#ifndef TILEFUSE_LOWERING_SELECT_ROWSCHEDULE_H
#define TILEFUSE_LOWERING_SELECT_ROWSCHEDULE_H

#include "dialect/tile/Chip.h"
#include "dialect/tile/Schedule.h"

namespace tilefuse {

/// All that decides the order of the terms in a row's sums.
struct SumOrder {
  bool isBlocked;
  tile::Schedule::Field vector, rowThreads, cluster;
  /// The column dimensions of the tile.
  tile::Index columns;

  bool operator==(const SumOrder &) const = default;
};

/// What the choice depends on. Nothing here differs between variants, and the
/// number of rows only shortens a tile, so neither changes the order of a sum.
struct RowWork {
  using Extent = std::optional<int64_t>;

  /// Empty where it is only known at run time.
  Extent rows;
  llvm::SmallVector<Extent> columns;
  /// Whether work tiles divide the last column dimension among themselves.
  bool isBlocked = false;
  /// Of the tensors that differ from row to row and along the columns: the
  /// largest element, and the sum of the elements that are loaded.
  int64_t widestBytes = 1, loadedBytes = 0;
  /// How many such tensors it stores, and the sum of their elements.
  int64_t stores = 0, storedBytes = 0;
  /// The ops that it computes for each element.
  int64_t ops = 0;
  /// Whether one of them takes many instructions, as a sine or any in f64 does.
  bool hasLongOps = false;
  /// The longest chain of reductions, each of which needs the one before.
  unsigned reductions = 0;
  /// The sum of the elements of the partial sums that it accumulates. If
  /// there are any, `rows` counts those that a work tile loops over, and the
  /// tile must cover every column dimension that is not blocked.
  int64_t summedBytes = 0;
  /// Whether it does no more than add up partial sums.
  bool addsPartials = false;
  /// Whether each tile goes through the indices of a scatter.
  bool searches = false;
  /// Whether each element has a search of its own.
  bool elementsSearch = false;
  /// Whether other work must do with the same number of warps.
  bool sharesKernel = false;
  /// Another kernel's order, to follow as far as possible.
  std::optional<SumOrder> order;
};

struct RowSchedule {
  tile::Schedule schedule;
  /// Rows, then each column dimension. The threads divide it evenly.
  tile::Index shape;
  /// How many of its elements one thread holds.
  int64_t threadElements;
  /// Whether a loop over rows loads one tile ahead.
  bool prefetches = false;
  /// Whether it loads what all rows share again for each tile, from the cache,
  /// to spare the registers.
  bool reloads = false;
};

/// The most columns for which a kernel can keep running sums.
int64_t getLongestSummedRow(const tile::Chip &chip);

/// Fills the fields that `overrides` leaves open.
RowSchedule chooseRowSchedule(const RowWork &work, const tile::Chip &chip,
                              const tile::Schedule &overrides);

} // namespace tilefuse

#endif
