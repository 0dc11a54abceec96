// A cost is about the part of a copy's speed that a candidate loses, as norms
// of many widths did on an H100 and an H200.

#include "lowering/select/RowThreads.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace llvm;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

/// The ops for each element up to which the usual share fits the registers.
static constexpr int64_t fewOps = 128;
/// The loads that a multiprocessor must have in flight to keep memory busy.
/// Fewer will do if they are served from the L2 cache.
static constexpr int64_t enoughBytes = 32 << 10, enoughCachedBytes = 24 << 10;

int64_t tilefuse::getUsualShare(const RowWork &work) {
  // An access counts by its bytes, which may wait long in registers.
  int64_t ops = work.ops + work.loadedBytes + work.storedBytes;
  return ops <= fewOps ? usualShare : ops <= 2 * fewOps ? 4 : 2;
}

tile::Index RowThreads::pad() const {
  tile::Index padded = part;
  int64_t left = threads * cluster;
  const int64_t *outermost = std::find_if(
      padded.begin(), padded.end() - 1, [](int64_t size) { return size > 1; });
  for (int64_t &size : reverse(padded)) {
    int64_t unit = &size == &padded.back() ? vector : 1;
    int64_t units = divideCeilSigned(size, unit);
    if (&size == outermost) {
      size = roundUp(units, left) * unit;
      break;
    }
    // An inner dimension takes as many as it can, wasting a quarter at most.
    int64_t taken = left & -left;
    while (3 * roundUp(units, taken) > 4 * units)
      taken /= 2;
    units = roundUp(units, taken);
    size = units * unit;
    left /= std::gcd(units, left);
  }
  return padded;
}

/// With `row.threads` to `most` threads. Any number of whole warps can share a
/// row of one dimension, so that awkward widths need little padding.
static SmallVector<RowThreads> listCandidates(RowThreads row, int64_t most,
                                              int64_t mostCluster,
                                              const RowWork &work,
                                              const Chip &chip,
                                              const Schedule &overrides) {
  bool takesAnyWarps = row.part.size() == 1 && !work.sharesKernel &&
                       !overrides.warps &&
                       (!work.isBlocked || work.summedBytes);
  int64_t fewest = overrides.rowThreads.value_or(row.threads);
  most = overrides.rowThreads.value_or(most);
  mostCluster = overrides.cluster.value_or(mostCluster);
  SmallVector<RowThreads> all;
  for (row.cluster = overrides.cluster.value_or(1); row.cluster <= mostCluster;
       row.cluster *= 2)
    for (row.threads = fewest; row.threads <= most;
         row.threads +=
         takesAnyWarps ? std::min(row.threads, chip.waveSize) : row.threads)
      // A cluster is for rows that one workgroup cannot take.
      if (row.cluster == 1 || overrides.cluster ||
          row.threads >= std::min(most, usualThreads / 2))
        all.push_back(row);
  return all;
}

static double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

static double getPadding(const RowThreads &row) {
  return 1 - ratio(product_of(row.part), product_of(row.pad()));
}

/// Threads do not load while they reduce. So a multiprocessor needs several
/// workgroups, which large ones and heavy shares leave no registers for.
static double rate(const RowThreads &row, const RowWork &work) {
  int64_t usual = getUsualShare(work), light = usual * 3 / 2;
  int64_t share = row.getShare();
  double heavy = ratio(std::max<int64_t>(share - light, 0), usual);
  double large =
      ratio(std::max<int64_t>(row.threads - usualThreads, 0), usualThreads);
  // Each thread pays for each exchange, however few elements it has.
  double exchange =
      work.reductions == 0
          ? 0
          : ratio(usual, share) * (0.01 + 0.012 * std::log2(row.cluster));
  // Instructions count for more where there are few bytes to wait for.
  double weight = work.reductions == 0
                      ? 1
                      : ratio(2 * std::min(work.reductions, 2U),
                              std::max<int64_t>(work.loadedBytes, 2));
  return (row.cluster == 1 ? 0.024 : 0.02) * heavy +
         weight * (exchange + 0.025 * large + 0.066 * getPadding(row)) +
         0.0014 * std::log2(row.threads * row.cluster * row.cluster);
}

bool tilefuse::spreadRow(RowThreads &row, const RowWork &work, const Chip &chip,
                         const Schedule &overrides) {
  int64_t most = chip.maxThreads / 2;
  if (overrides.warps)
    most = std::max<int64_t>(
        *overrides.warps * chip.waveSize / overrides.rows.value_or(1), 1);
  int64_t line = std::min(lineBytes / work.widestBytes, product_of(row.part));
  row.threads = bit_floor<uint64_t>(
      std::clamp<int64_t>(line / row.vector, 1, std::min(chip.waveSize, most)));

  // A thread keeps what it loads, and about one f32 for each element besides.
  int64_t fullShare =
      std::max(128 / std::max<int64_t>(work.loadedBytes, 2),
               std::clamp<int64_t>(320 / std::max<int64_t>(work.loadedBytes, 4),
                                   row.vector, 40));
  if (overrides.rowThreads || overrides.warps || overrides.cluster)
    fullShare *= 2;
  auto key = [&](const RowThreads &candidate) {
    return std::pair(std::max(candidate.getShare(), fullShare),
                     rate(candidate, work));
  };
  SmallVector<RowThreads> all = listCandidates(
      row, most, work.isBlocked || overrides.columns ? 1 : chip.maxCluster,
      work, chip, overrides);
  row = *min_element(all, [&](const RowThreads &lhs, const RowThreads &rhs) {
    return key(lhs) < key(rhs);
  });
  return row.getShare() <= fullShare;
}

/// The most threads of a multiprocessor that can keep running sums. Rows side
/// by side in a workgroup cost each of them more, and so does the largest
/// cluster.
static int64_t countSummingThreads(const RowThreads &row, const RowWork &work,
                                   const Chip &chip, bool loadsAhead,
                                   bool isOneRow) {
  // For each element: the sums, the next tile, what was loaded, two f32 for
  // each output, and a weight. Addresses and counters take the rest.
  int64_t bytes = work.summedBytes + (loadsAhead ? work.loadedBytes : 0) +
                  std::max<int64_t>(work.loadedBytes, 4) +
                  2 * std::max<int64_t>(work.stores, 1) *
                      std::max<int64_t>(work.widestBytes, 4) +
                  2;
  // Without arithmetic on pairs of bf16, more values are held as f32.
  if (!chip.multipliesBFloat)
    bytes += 8;
  int64_t registers = roundUp(
      row.getShare() * bytes / 4 + (isOneRow && row.cluster < 8 ? 24 : 32), 8);
  if (registers > chip.maxThreadRegisters)
    return 0;
  // Registers go to the schedulers, of which there are four, warp by warp.
  int64_t step = 4 * chip.waveSize;
  return std::min(chip.registers / registers / step * step, chip.maxThreads);
}

/// A multiprocessor takes all the rows that it has registers for, in two or
/// three workgroups. With one, memory would be idle at each barrier. With more,
/// there would be more partial sums to store and add up.
static SummingThreads fillMultiprocessor(const RowThreads &row,
                                         const RowWork &work, const Chip &chip,
                                         const Schedule &overrides) {
  SummingThreads chosen = {row};
  auto countRows = [&](bool loadsAhead, bool isOneRow) {
    return countSummingThreads(row, work, chip, loadsAhead, isOneRow) /
           row.threads;
  };
  // Loading ahead is worth the few spills of the largest cluster.
  RowThreads alone = row;
  alone.part = {product_of(row.pad()) / row.cluster};
  alone.cluster = 1;
  chosen.loadsAhead = overrides.overlap.value_or(
      countSummingThreads(alone, work, chip, /*loadsAhead=*/true,
                          /*isOneRow=*/true) >= row.threads);
  int64_t fewest = row.countRowsOfWarps(chip);
  int64_t &resident = chosen.resident, &across = chosen.across;
  resident =
      std::max<int64_t>(countRows(chosen.loadsAhead, /*isOneRow=*/true), 1);
  // At the end, the rows of a tile are added up through shared memory.
  int64_t sideBySide = std::min(
      countRows(chosen.loadsAhead, /*isOneRow=*/false),
      chip.sharedBytes * 3 / 4 / (product_of(row.pad()) * work.summedBytes));
  if (row.threads < usualThreads / 2 || fewest > 1) {
    resident =
        overrides.resident.value_or(sideBySide % (3 * fewest) == 0 ? 3 : 2);
    across = sideBySide / resident;
  } else if (resident == 4 && row.cluster == 1 && !overrides.resident) {
    // Where three rows have too few bytes, a fourth is worth tight registers.
    constexpr int64_t tooFewBytes = 20 << 10;
    bool takesFour =
        sideBySide == 4 ||
        (chip.hasTma && row.threads == usualThreads / 2 &&
         3 * product_of(row.part) * work.loadedBytes < tooFewBytes);
    across = takesFour ? 2 : 1;
    resident = takesFour ? 2 : 3;
  }
  resident = overrides.resident.value_or(resident);
  if (overrides.warps)
    across = *overrides.warps * chip.waveSize / row.threads;
  across = std::max(across / fewest * fewest, fewest);
  return chosen;
}

/// A third load comes with as much to store, and so takes no rows off the need.
static int64_t countBytesInFlight(const SummingThreads &sums,
                                  const RowWork &work) {
  return sums.resident * sums.across * product_of(sums.row.part) /
         sums.row.cluster * std::min(work.loadedBytes, 2 * work.widestBytes);
}

static bool hasOneSum(const RowWork &work) {
  return work.summedBytes <= std::max<int64_t>(work.widestBytes, 4);
}

static double rate(const SummingThreads &sums, const RowWork &work,
                   const Chip &chip) {
  int64_t enough = chip.hasTma ? enoughCachedBytes : enoughBytes;
  int64_t bytes = countBytesInFlight(sums, work);
  // On few rows, only a power of two can share a kernel with the sums. But the
  // largest workgroups are bound by arithmetic, even by that on padding.
  bool isBusy = sums.row.cluster > 1 && sums.row.cluster < chip.maxCluster &&
                !hasOneSum(work) && sums.row.threads > 3 * usualThreads / 2;
  double apart = isPowerOf2_64(sums.row.threads) || isBusy ? 0 : 0.01;
  // With little to compute and enough under way, one of a cluster keeps up.
  bool idles = sums.resident == 1 && (sums.row.cluster == 1 ||
                                      !hasOneSum(work) || bytes < enoughBytes);
  return apart + 0.2 * ratio(std::max<int64_t>(enough - bytes, 0), enough) +
         (idles ? 0.03 : 0) + 0.015 * std::log2(sums.row.cluster) +
         0.005 * std::log2(sums.row.threads) + 0.03 * getPadding(sums.row);
}

/// Barriers stop a workgroup's loads, but not those that it has asked the L2
/// cache for. Where the registers' loads suffice, asking slows the kernel.
static bool gainsByPrefetch(const SummingThreads &sums, const RowWork &work,
                            const Chip &chip) {
  if (sums.row.threads <= chip.waveSize)
    return false;
  int64_t bytes = countBytesInFlight(sums, work);
  if (!hasOneSum(work))
    return bytes <= mostPrefetchedBytes;
  return sums.resident == 1 ? bytes < enoughBytes : bytes <= enoughCachedBytes;
}

SummingThreads tilefuse::spreadSums(const RowThreads &row, const RowWork &work,
                                    const Chip &chip,
                                    const Schedule &overrides) {
  // Registers are short here, and a spill costs a tenth of the speed. If all
  // would spill, the smallest share is best.
  auto key = [&](const SummingThreads &sums) {
    const RowThreads &own = sums.row;
    int64_t share = own.getShare(), most = usualShare;
    if (own.threads <= chip.waveSize ||
        (own.part.size() == 1 &&
         own.vector * work.widestBytes == chip.vectorBytes))
      most += usualShare / 2;
    bool fits = share <= own.vector ||
                (share <= most &&
                 countSummingThreads(own, work, chip, /*loadsAhead=*/true,
                                     own.threads >= usualThreads / 2) >=
                     own.threads * own.countRowsOfWarps(chip));
    return std::pair(fits ? 0 : share, rate(sums, work, chip));
  };
  auto all = map_to_vector(
      listCandidates(row, chip.maxThreads / 2, chip.maxCluster, work, chip,
                     overrides),
      [&](const RowThreads &candidate) {
        return fillMultiprocessor(candidate, work, chip, overrides);
      });
  SummingThreads best = *min_element(
      all, [&](const SummingThreads &lhs, const SummingThreads &rhs) {
        return key(lhs) < key(rhs);
      });
  if (chip.hasTma)
    best.prefetch =
        overrides.prefetch.value_or(gainsByPrefetch(best, work, chip));
  return best;
}
