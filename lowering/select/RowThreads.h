// The ways to divide a row among threads and the workgroups of a cluster, and
// what each costs.

#ifndef TILEFUSE_LOWERING_SELECT_ROWTHREADS_H
#define TILEFUSE_LOWERING_SELECT_ROWTHREADS_H

#include "lowering/select/RowSchedule.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace tilefuse {

/// A thread's share of a tile in elements, when all is well.
constexpr int64_t usualShare = 16;
/// Threads in a workgroup, unless one row needs more.
constexpr int64_t usualThreads = 256;
/// Neighbouring threads should together cover a whole cache line.
constexpr int64_t lineBytes = 128;

/// What a multiprocessor may bring into the L2 cache for later tiles. More
/// would leave it before it is used.
constexpr int64_t mostPrefetchedBytes = 56 << 10;

inline int64_t roundUp(int64_t value, int64_t step) {
  return llvm::divideCeilSigned(value, step) * step;
}

/// A thread's code and its live values grow with its share. So where there is
/// much arithmetic, which hides the loads anyway, the share is less.
int64_t getUsualShare(const RowWork &work);

struct RowThreads {
  /// The columns of a tile.
  tile::Index part;
  int64_t vector, threads = 1, cluster = 1;

  /// `part`, so that Layout::coalesced finds a place for each thread.
  tile::Index pad() const;
  int64_t getShare() const {
    return llvm::product_of(pad()) / (threads * cluster);
  }
  /// The fewest rows that fill whole warps.
  int64_t countRowsOfWarps(const tile::Chip &chip) const {
    return std::lcm(threads, chip.waveSize) / threads;
  }
};

/// Sets `threads` and `cluster`, and says whether their registers hold `part`.
bool spreadRow(RowThreads &row, const RowWork &work, const tile::Chip &chip,
               const tile::Schedule &overrides);

/// A kernel with running sums stays on its multiprocessor, and loops over rows.
struct SummingThreads {
  RowThreads row;
  /// The workgroups of a multiprocessor, and the rows side by side in each.
  int64_t resident = 1, across = 1;
  /// Whether it loads the next tile into registers, and how many more it
  /// brings into the L2 cache.
  bool loadsAhead = false;
  int64_t prefetch = 0;
};

SummingThreads spreadSums(const RowThreads &row, const RowWork &work,
                          const tile::Chip &chip,
                          const tile::Schedule &overrides);

} // namespace tilefuse

#endif
