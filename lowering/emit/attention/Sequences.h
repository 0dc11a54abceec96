// Where the sequences of an attention lie. Queries, and keys, are each stored
// in one of these ways:
//
//   dense     sequence s is batch entry s, whole
//   packed    rows offsets[s] to offsets[s + 1] of batch entry 0
//   cached    keys only: the first lengths[s] rows of entry s, or of its pages
//
// Offsets and lengths are device data, so kernels clamp them to their tensors.
// Packed rows before the first offset and after the last form two more
// sequences, -1 and `count`. Their other side is empty, so they come out as
// zeros with no code of their own.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_SEQUENCES_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_SEQUENCES_H

#include "dialect/fuse/Sequences.h"
#include "lowering/emit/attention/Regions.h"

namespace tilefuse {

enum Axis : uint8_t { BatchAxis, HeadAxis, LengthAxis, DimensionAxis };

/// One sequence, in i32 scalars of a kernel.
struct Sequence {
  struct Side {
    /// The coordinates of the first token. `start` is null unless packed.
    mlir::Value batch, start;
    mlir::Value tokens;
  };
  const Side &operator[](Position axis) const {
    return axis == Query ? queries : keys;
  }

  mlir::Value index;
  Side queries, keys;
  /// The position of the first query; null without a cache.
  mlir::Value cached;
  /// Whether the cache's length had to be clamped; null without a cache.
  mlir::Value hasBadLength;
};

class Sequences {
public:
  Sequences(fuse::SequenceOperands operands, const mlir::IRMapping &lowered,
            mlir::Value queries, mlir::Value keys);

  bool isRagged() const { return queryOffsets || keyOffsets || lengths; }
  bool isCached() const { return static_cast<bool>(lengths); }
  bool isPaged() const { return static_cast<bool>(table); }
  bool isPacked(Position axis) const {
    return static_cast<bool>(offsetsOf(axis));
  }
  /// Whether other data may follow a sequence's last token on this side.
  bool overruns(Position axis) const {
    return isPacked(axis) || (axis == Key && isCached());
  }

  // These three give an i64, in the plan or in a kernel.
  mlir::Value count(TileBuilder &b) const;
  /// The most tokens that a sequence can have.
  mlir::Value longest(TileBuilder &b, Position axis) const;
  /// Blocks of `size` tokens that start anew in each sequence have numbers,
  /// their slots, below this. If packed, some slots hold no token.
  mlir::Value countSlots(TileBuilder &b, Position axis, int64_t size) const;

  /// False for the two sequences of spare rows.
  mlir::Value has(TileBuilder &b, mlir::Value index) const;
  Sequence get(TileBuilder &b, mlir::Value index) const;
  mlir::Value firstSlot(TileBuilder &b, const Sequence &sequence, Position axis,
                        int64_t size) const;
  /// The index of the sequence that has a slot, and of that block in it.
  std::pair<mlir::Value, mlir::Value>
  find(TileBuilder &b, Position axis, int64_t size, mlir::Value slot) const;

  /// Whether some offsets decrease or leave their tensor.
  mlir::Value hasBadOffsets(TileBuilder &b) const;

  // These four are for a paged cache, and work on i32 scalars.
  mlir::Value pageSize(TileBuilder &b) const;
  /// For blocks of so many keys, counted from the first.
  mlir::Value mostPagesOfBlock(TileBuilder &b, int64_t block) const;
  /// The range of a sequence's table that holds those of `keys` that exist.
  std::pair<mlir::Value, mlir::Value>
  entriesOf(TileBuilder &b, const Sequence &sequence, Run keys) const;
  /// False, and no read, unless `isUsed`.
  mlir::Value lacksPage(TileBuilder &b, const Sequence &sequence,
                        mlir::Value entry, mlir::Value isUsed) const;

  /// Runs of so many keys, counted from the first, never leave their page.
  int64_t keysInOnePage(int64_t block) const;
  /// The page of each key and its row there. A page past the length is -1.
  std::pair<mlir::Value, mlir::Value>
  lookUp(TileBuilder &b, const Sequence &sequence, mlir::Value positions) const;

private:
  mlir::Value offsetsOf(Position axis) const {
    return axis == Query ? queryOffsets : keyOffsets;
  }
  mlir::Value tensorOf(Position axis) const {
    return axis == Query ? queries : keys;
  }
  mlir::Value startOf(TileBuilder &b, Position axis, mlir::Value index) const;

  /// Views; the first four may be null.
  mlir::Value queryOffsets, keyOffsets, lengths, table, queries, keys;
};

} // namespace tilefuse

#endif
