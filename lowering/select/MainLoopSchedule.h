#ifndef TILEFUSE_LOWERING_SELECT_MAINLOOPSCHEDULE_H
#define TILEFUSE_LOWERING_SELECT_MAINLOOPSCHEDULE_H

#include "lowering/emit/attention/LoopTime.h"

namespace tilefuse {

/// What they know of a prologue or an epilogue, for one row of a tile.
struct NeighbourWork {
  /// The head dimension; 0 if there is no such neighbour.
  int64_t columns = 0;
  /// Of the tensors that differ from row to row, or from head to head. An
  /// epilogue's count attention's output.
  int64_t loadedBytes = 0;
  /// The part of those bytes that some batches or heads share.
  int64_t tableBytes = 0;

  explicit operator bool() const { return columns > 0; }
  /// A thread holds what it loads, and an f32 for each element.
  int64_t countRegisters(int64_t warpRows, const tile::Chip &chip) const {
    return warpRows * (loadedBytes + 4 * columns) / (4 * chip.waveSize);
  }
};

struct SampleLaunch {
  LaunchSizes<int64_t> sizes;
  /// What another kernel takes, which runs unless this one is faster.
  int64_t rivalCycles = INT64_MAX;
};

/// What the heuristics know of a kernel's main loop over blocks of scores.
struct MainLoopTraits {
  mlir::Type element;
  /// The head dimension of each matmul that gives a block of scores, or of
  /// their gradients.
  tile::Index depths;
  /// The head dimension of each matmul that the kernel accumulates.
  tile::Index outputs;
  /// The head dimension of each matrix that it loads for a block.
  tile::Index streams;
  /// The length along the rows, or ShapedType::kDynamic.
  int64_t length;
  /// Whether it keeps a statistic for each column.
  bool hasColumnTerms;
  /// The 16-bit blocks that it holds besides one block of scores and the left
  /// operand of a matmul.
  int64_t heldBlocks;
  /// The ops in its regions, and whether one reads a tensor for each score.
  int64_t regionOps;
  bool readsEachScore;
  /// Whether the rows of its matrices are contiguous and aligned to 16 bytes.
  bool aligned;
  /// Whether the rows of its matrices need masks or coordinates of their own,
  /// which TMA cannot apply.
  bool gathers = false;
  /// Whether the streamed matrices are stored in 8 bits, and widened on the
  /// chip.
  bool widens = false;
  /// Whether there is a mask, and whether it reads a tensor.
  bool isMasked = false, maskReads = false;
  /// Those of `regionOps` that are dropout's.
  int64_t dropoutOps = 0;
  /// If not 0, the few rows that a work tile has at most, as in decoding.
  int64_t fewRows = 0;
  NeighbourWork prologue = {}, epilogue = {};
  /// At most the tiles that an epilogue stores besides one for each output.
  int64_t furtherStores = 0;
  /// Whether the values are the first columns of the keys.
  bool isLatent = false;
  /// If the regions read a table of blocks, their size. A tile within one such
  /// block reads one entry, and is skipped or full as a whole.
  int64_t tableRows = 0, tableColumns = 0;
  /// Whether that table is made from lists of blocks.
  bool hasLists = false;
  /// Whether a loop over keys also adds to dQ, with a fifth matmul.
  bool addsToQueries = false;
  /// Whether Q K^T runs in fp8, and whether P V does too.
  bool hasFloat8Scores = false, hasFloat8Values = false;

  /// The length along the columns, or ShapedType::kDynamic.
  int64_t columnLength = mlir::ShapedType::kDynamic;
  /// Those of all batches, or ShapedType::kDynamic.
  int64_t heads = mlir::ShapedType::kDynamic;
  /// Whether sequences have lengths of their own.
  bool isRagged = false;
  /// If the mask is known to be a window, a bound on its width.
  std::optional<int64_t> window;
  /// Whether f32 matmuls run as six in bf16.
  bool isBf16x6 = false;
  /// The launches on which the candidates of warpgroups are rated.
  llvm::SmallVector<SampleLaunch, 0> samples;

  int64_t countNeighbourRegisters(int64_t warpRows,
                                  const tile::Chip &chip) const {
    return std::max(prologue.countRegisters(warpRows, chip),
                    epilogue.countRegisters(warpRows, chip));
  }
  bool isBackward() const { return depths.size() > 1 || hasColumnTerms; }
  /// Whether the regions need so many registers that blocks must shrink.
  bool hasBusyRegions() const { return regionOps > fewOps; }
  bool isBusyBesidesDropout() const { return regionOps - dropoutOps > fewOps; }

  static constexpr int64_t fewOps = 12, narrowestTable = 32;
};

/// Sets a field that is open, and gives its value.
inline int64_t fill(tile::Schedule::Field &field, int64_t value) {
  field = field.value_or(value);
  return *field;
}

/// Whether one kernel should accumulate outputs of both head dimensions.
bool fitTogether(mlir::Operation *op, mlir::Type element, int64_t first,
                 int64_t second);

/// Whether warpgroups run the loop, and TMA fills their buffers.
bool isFedByTma(mlir::Operation *op, const MainLoopTraits &traits,
                const tile::Schedule &overrides);

/// Whether its heads also have at most 128 columns, as five matmuls and
/// small tiles need. Wider ones leave no registers for dQ, and no shared memory
/// for a second workgroup.
bool isPlainWarpgroupLoop(mlir::Operation *op, const MainLoopTraits &traits,
                          const tile::Schedule &overrides);

/// Whether a tile can have the neighbours' head dimensions, with no padding.
bool holdsWholeRows(mlir::Operation *op, const MainLoopTraits &traits);

/// Whether the neighbours need more registers than the best main loop leaves.
bool wouldSpill(mlir::Operation *op, const MainLoopTraits &traits);

/// Fills what the function around `op` leaves open, and checks the rest.
mlir::FailureOr<MainLoopTiles> chooseMainLoopTiles(mlir::Operation *op,
                                                   const MainLoopTraits &traits,
                                                   llvm::StringRef kernel);

} // namespace tilefuse

#endif
