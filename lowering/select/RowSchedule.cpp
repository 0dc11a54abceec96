// A row kernel is bound by memory. It needs many bytes in flight, and enough
// workgroups on each multiprocessor for some to load while others reduce. So a
// row gets the fewest threads that leave each a light share, and is read only
// once as long as the registers of a workgroup, or of a cluster, can hold it.

#include "lowering/select/RowSchedule.h"

#include "lowering/select/RowThreads.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

/// Beyond this share, a tile of several column dimensions is made smaller.
static constexpr int64_t paddedShare = 128;
/// The columns that a tile takes of a row whose length is not known.
static constexpr int64_t dynamicColumns = 1024;
/// The columns of a split reduction that one work tile finishes.
static constexpr int64_t partColumns = 16;
/// On a CPU: the elements of a tile that stays in the first cache, and of the
/// longest row that stays in the second.
static constexpr int64_t cpuTile = 4096, cpuRow = 65536;
/// Short rows share a tile only up to this size, so that reads and writes
/// alternate often enough to overlap.
static constexpr int64_t cpuRowsTile = 256;

/// The rows that share one search through the indices of a scatter.
static constexpr int64_t cpuSearchRows = 16;

static std::optional<int64_t> countColumns(const RowWork &work) {
  int64_t count = 1;
  for (RowWork::Extent extent : work.columns)
    if (!extent || MulOverflow(count, *extent, count))
      return std::nullopt;
  return count;
}

/// The part of a row that has about `budget` elements, filled from the end.
static tile::Index takeColumns(const RowWork &work, int64_t budget) {
  tile::Index part(work.columns.size());
  for (auto [size, extent] : reverse(zip_equal(part, work.columns))) {
    size = std::min(extent.value_or(budget), budget);
    // Narrow blocks make many work tiles, and leave room for the inner axes.
    if (work.isBlocked && part.size() > 1 && &size == &part.back())
      size = std::min(size, work.addsPartials ? partColumns
                                              : lineBytes / work.widestBytes);
    budget = std::max<int64_t>(budget / size, 1);
  }
  return part;
}

/// Whole rows, and as much of a blocked dimension as `budget` leaves.
static tile::Index takeWholeRows(const RowWork &work, int64_t budget) {
  tile::Index part;
  for (RowWork::Extent extent : work.columns)
    part.push_back(extent.value_or(dynamicColumns));
  if (work.isBlocked) {
    int64_t most = budget / product_of(ArrayRef(part).drop_back());
    part.back() = std::min<int64_t>(
        part.back(), bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
  }
  return part;
}

static RowSchedule scheduleForCpu(const RowWork &work,
                                  const Schedule &overrides) {
  std::optional<int64_t> width = countColumns(work);
  int64_t budget = !width                                ? dynamicColumns / 4
                   : *width <= cpuRow && !work.isBlocked ? *width
                                                         : cpuTile;
  RowSchedule chosen;
  budget = overrides.columns.value_or(budget);
  chosen.shape = work.summedBytes ? takeWholeRows(work, budget)
                                  : takeColumns(work, budget);
  int64_t columns = product_of(chosen.shape);
  int64_t rows =
      std::clamp<int64_t>(cpuRowsTile / width.value_or(cpuTile), 1, 256);
  if (work.searches)
    rows = std::max(rows, cpuSearchRows);
  rows = overrides.rows.value_or(std::min(rows, work.rows.value_or(rows)));
  if (work.summedBytes && work.rows == 1)
    rows = 1;
  chosen.shape.insert(chosen.shape.begin(), rows);
  chosen.schedule = {.rows = rows, .columns = columns};
  chosen.threadElements = rows * columns;
  return chosen;
}

static int64_t chooseVector(const RowWork &work, const Chip &chip,
                            const Schedule &overrides, int64_t share) {
  return overrides.vector.value_or(std::gcd(
      std::clamp<int64_t>(chip.vectorBytes / work.widestBytes, 1, share),
      work.columns.back().value_or(0)));
}

static RowThreads chooseRowThreads(const RowWork &work, const Chip &chip,
                                   const Schedule &overrides) {
  int64_t share = getUsualShare(work);
  RowThreads row = {.vector = chooseVector(work, chip, overrides, share)};
  std::optional<int64_t> width = countColumns(work);
  int64_t budget = share * usualThreads;
  if (overrides.columns) {
    budget = *overrides.columns;
  } else if (!width && work.columns.size() == 1) {
    budget = dynamicColumns;
  } else if (width && work.isBlocked) {
    if (work.columns.size() == 1 && *width <= 2 * budget)
      budget = *width;
  } else if (width) {
    if (*width <= chip.registers * chip.maxCluster) {
      row.part = takeColumns(work, *width);
      if (spreadRow(row, work, chip, overrides))
        return row;
    }
    // The row is read again for each reduction, mostly from the nearest cache.
    // Threads are added until it takes two turns, or there are no more.
    int64_t wanted = divideCeilSigned(*width, 2 * usualShare);
    row.cluster = overrides.cluster.value_or(std::clamp<int64_t>(
        wanted < 4 * usualThreads ? 1
                                  : bit_floor<uint64_t>(wanted / usualThreads),
        1, chip.maxCluster));
    row.threads = overrides.rowThreads.value_or(
        wanted < 2 * usualThreads * row.cluster ? usualThreads
                                                : 2 * usualThreads);
    row.part = takeColumns(work, share * row.threads * row.cluster);
    return row;
  }
  row.part = takeColumns(work, budget);
  // Few partial sums leave room for more columns.
  if (work.addsPartials && overrides.depth && work.isBlocked &&
      row.part.size() == 2)
    row.part = {*overrides.depth,
                std::min(work.columns.back().value_or(budget),
                         std::max(budget / *overrides.depth, partColumns))};
  spreadRow(row, work, chip, overrides);
  return row;
}

static RowSchedule scheduleForSums(const RowWork &work, const Chip &chip,
                                   const Schedule &overrides) {
  RowThreads whole = {takeWholeRows(work, overrides.columns.value_or(
                                              usualShare * usualThreads)),
                      chooseVector(work, chip, overrides, usualShare)};
  if (!overrides.vector)
    whole.vector = std::gcd(whole.vector, whole.part.back());
  auto [row, resident, across, loadsAhead, prefetch] =
      spreadSums(whole, work, chip, overrides);
  if (work.rows)
    across = std::min(across, roundUp(*work.rows, row.countRowsOfWarps(chip)));
  int64_t rows =
      work.rows == 1 ? 1 : roundUp(overrides.rows.value_or(1), across);

  RowSchedule chosen;
  chosen.shape = row.pad();
  // The largest workgroups have no registers to spare.
  chosen.reloads = row.threads >= chip.maxThreads / 2;
  chosen.prefetches = loadsAhead;
  chosen.threadElements = row.getShare() * divideCeilSigned(rows, across);
  chosen.schedule = {.rows = rows,
                     .columns = product_of(chosen.shape),
                     .vector = row.vector,
                     .warps = across * row.threads / chip.waveSize,
                     .rowThreads = row.threads,
                     .cluster = row.cluster,
                     .resident = resident};
  if (prefetch)
    chosen.schedule.prefetch = prefetch;
  chosen.shape.insert(chosen.shape.begin(), rows);
  return chosen;
}

/// Threads do not load while they reduce, and registers hold too few rows to
/// keep memory busy meanwhile. The L2 cache holds the rest. With that, neither
/// cache hints nor one exchange for both of a layer norm's sums gain anything.
static int64_t choosePrefetch(const RowThreads &row, int64_t rows,
                              const RowWork &work) {
  int64_t bytes = rows * product_of(row.part) / row.cluster * work.loadedBytes;
  if (work.reductions == 0 || bytes == 0 || bytes > mostPrefetchedBytes ||
      product_of(row.part) != countColumns(work))
    return 0;
  // Only the kernel for few rows follows an order, and it has no later tiles.
  if (work.order)
    return 0;
  return std::clamp<int64_t>(mostPrefetchedBytes * 3 / 4 / bytes, 1, 4);
}

/// To save registers, ptxas may hold some loads back until others have arrived.
/// Given a budget, it issues them together. That speeds up short rows with many
/// loads, as in rotary embedding, but more arithmetic would spill.
static Schedule::Field chooseResident(const RowSchedule &chosen,
                                      const RowWork &work, const Chip &chip) {
  constexpr int64_t registers = 64, mostOps = 20;
  const Schedule &schedule = chosen.schedule;
  bool hasManyLoads = work.widestBytes == 2 && work.stores == 1 &&
                      work.loadedBytes >= 6 && work.loadedBytes <= 8;
  bool isLight = work.ops <= mostOps && !work.hasLongOps &&
                 work.reductions <= 1 && work.columns.size() == 1 &&
                 schedule.vector == 8 && chosen.threadElements <= usualShare;
  bool hasShortRows = schedule.rowThreads < chip.waveSize &&
                      schedule.warps == usualThreads / chip.waveSize;
  if (!chip.hasTma || !hasManyLoads || !isLight || !hasShortRows ||
      schedule.persistent == 1)
    return std::nullopt;
  return chip.registers / registers / usualThreads;
}

static RowSchedule scheduleForRows(const RowWork &work, const Chip &chip,
                                   Schedule overrides) {
  RowThreads row = chooseRowThreads(work, chip, overrides);
  RowSchedule chosen;
  chosen.shape = row.pad();
  int64_t columns = product_of(chosen.shape);
  int64_t share = columns / (row.threads * row.cluster);
  // Threads divide many short axes badly, and padding multiplies over them.
  if (share > paddedShare && work.columns.size() > 1 &&
      product_of(row.part) > paddedShare) {
    overrides.columns = product_of(row.part) / 2;
    return scheduleForRows(work, chip, overrides);
  }

  // Rows side by side fill the workgroup, and rows in turn each thread's share.
  int64_t fewest = row.countRowsOfWarps(chip);
  int64_t across = usualThreads / row.threads;
  // Rows side by side would wait for each other at every barrier.
  if (row.threads >= usualThreads / 2 ||
      (row.threads > chip.waveSize && work.reductions > 1))
    across = 1;
  if (overrides.warps)
    across = *overrides.warps * chip.waveSize / row.threads;
  else if (RowWork::Extent rows = overrides.rows ? overrides.rows : work.rows)
    across = std::min<int64_t>(across, PowerOf2Ceil(*rows));
  across = roundUp(std::max<int64_t>(across, 1), fewest);
  int64_t rows =
      across * std::clamp<int64_t>(getUsualShare(work) / share, 1, 4);
  rows = overrides.rows.value_or(std::min(rows, work.rows.value_or(rows)));
  rows = roundUp(rows, across);

  chosen.shape.insert(chosen.shape.begin(), rows);
  chosen.threadElements = share * rows / across;
  chosen.schedule = {.rows = rows,
                     .columns = columns,
                     .vector = row.vector,
                     .warps = across * row.threads / chip.waveSize,
                     .rowThreads = row.threads,
                     .cluster = row.cluster,
                     .resident = overrides.resident,
                     .persistent = overrides.persistent};
  if (!overrides.resident)
    chosen.schedule.resident = chooseResident(chosen, work, chip);
  if (int64_t prefetch =
          overrides.prefetch.value_or(choosePrefetch(row, rows, work));
      prefetch && chip.hasTma && !work.isBlocked)
    chosen.schedule.prefetch = prefetch;
  return chosen;
}

int64_t tilefuse::getLongestSummedRow(const Chip &chip) {
  // A column takes about eight registers, of those that a workgroup can spare.
  int64_t registers = std::min(
      chip.registers, chip.maxThreads / 2 * chip.maxThreadRegisters * 3 / 4);
  return chip.isCpu() ? 2 * cpuRow : registers / 8 * chip.maxCluster;
}

RowSchedule tilefuse::chooseRowSchedule(const RowWork &work, const Chip &chip,
                                        const Schedule &requested) {
  // All such work gets the same threads, so that it can share a kernel.
  Schedule overrides = requested;
  if (work.addsPartials)
    overrides = {.rows = 1,
                 .columns = dynamicColumns,
                 .depth = requested.depth,
                 .vector = 4,
                 .warps = usualThreads / 2 / chip.waveSize,
                 .rowThreads = usualThreads / 2,
                 .cluster = 1};
  if (work.order)
    overrides = {.columns = product_of(work.order->columns),
                 .vector = work.order->vector,
                 .rowThreads = work.order->rowThreads,
                 .cluster = work.order->cluster};
  if (chip.isCpu())
    return scheduleForCpu(work, work.addsPartials ? Schedule() : overrides);
  if (work.summedBytes)
    return scheduleForSums(work, chip, overrides);
  // A search is a chain of loads, and takes many registers for each element.
  if (work.elementsSearch && work.columns.size() == 1)
    overrides = {.rows = 1,
                 .columns = chip.waveSize,
                 .vector = 1,
                 .warps = 1,
                 .rowThreads = chip.waveSize,
                 .cluster = 1};
  return scheduleForRows(work, chip, overrides);
}
