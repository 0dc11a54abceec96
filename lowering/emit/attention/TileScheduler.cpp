// A work tile never holds several sequences, since a mask between them would
// waste most of each matmul. Small tiles share a multiprocessor instead.

#include "lowering/emit/attention/TileScheduler.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

static BlockGrid measure(TileBuilder &b, const AttentionProblem &problem,
                         const MainLoopTiles &tiles, Position rows) {
  const Sequences &sequences = problem.sequences;
  BlockGrid grid = {.batch = b.extent(problem.query.view, BatchAxis),
                    .heads = b.extent(problem.query.view, HeadAxis),
                    .queryLength = sequences.longest(b, Query),
                    .keyLength = sequences.longest(b, Key),
                    .queryBlock = rows == Query ? tiles.rows : tiles.columns,
                    .keyBlock = rows == Key ? tiles.rows : tiles.columns,
                    .rows = rows,
                    .isRagged = sequences.isRagged(),
                    .isCached = sequences.isCached()};
  grid.overruns = sequences.overruns(grid.columns());
  grid.countBlocks(b);
  return grid;
}

TileScheduler::TileScheduler(TileBuilder &builder,
                             const AttentionProblem &problem,
                             const MainLoopTiles &tiles, Position rows,
                             int64_t dimension)
    : tiles(tiles), grid(measure(builder, problem, tiles, rows)), b(builder),
      problem(problem), partColumns(tiles.partOf(dimension)),
      keyHeads(b.extent(problem.key.view, HeadAxis)),
      group(b.apply<arith::DivSIOp>(grid.heads, b.max(keyHeads, b.i64(1)))),
      parts(b.i64(llvm::divideCeilSigned(dimension, partColumns))) {}

std::pair<Value, Value> TileScheduler::divide(Value dividend, Value divisor) {
  Value quotient = b.apply<arith::DivUIOp>(dividend, divisor);
  return {quotient, b.sub(dividend, b.mul(quotient, divisor))};
}

Value TileScheduler::narrow(Value size) {
  return tile::Chip::of(problem.op).isCpu() ? size
                                            : b.convert(size, b.getI32Type());
}

BlockScheduler::BlockScheduler(TileBuilder &builder,
                               const AttentionProblem &problem,
                               const MainLoopTiles &tiles, Position rows,
                               int64_t dimension, StringRef name,
                               int64_t fewestRows, OffsetCheck *offsets,
                               Value tickets, Value groupSplits)
    : TileScheduler(builder, problem, tiles, rows, dimension),
      fewestRows(fewestRows), offsets(offsets), tickets(tickets),
      groupSplits(groupSplits), groupShare(group),
      ownHeads(rows == Query ? grid.heads : keyHeads),
      dies(tile::Chip::of(problem.op).dies) {
  const Sequences &sequences = problem.sequences;
  if (groupSplits) {
    ownHeads = b.mul(keyHeads, groupSplits);
    groupShare = b.ceilDiv(group, groupSplits);
  }
  // The slots of all packed sequences count as the blocks of one.
  bool packed = sequences.isPacked(rows);
  allHeads = packed ? ownHeads : b.mul(sequences.count(b), ownHeads);
  blocks =
      packed ? sequences.countSlots(b, rows, tiles.rows) : grid.blocks(rows);
  // With a KV cache, its length sets a block's cost, not the block's position.
  // The CPU balances work tiles dynamically. Neither gains from sorting.
  if (packed && !sequences.isCached() && !tile::Chip::of(problem.op).isCpu())
    sorted.emplace(b, sequences, rows, tiles.rows, (name + "_order").str(),
                   offsets);
  if (offsets)
    offsets->ensureRun((name + "_offsets").str());
  if (dies > 1)
    divideAmongDies();
  divideIntoL2Groups();
  workTiles = b.mul(b.mul(allHeads, blocks), b.mul(parts, b.i64(dies)));
  if (fewestRows && !packed)
    workTiles = b.select(b.less(sequences.longest(b, rows), b.i64(fewestRows)),
                         b.i64(0), workTiles);
}

/// Each die has its own L2 cache, so it gets heads of its own, and orders them
/// as a whole chip would. Dies take equally many work tiles, whatever those
/// cost. So heads are dealt out in turn, which shares each sequence among the
/// dies, and a few heads that would not come out even are cut into strands.
void BlockScheduler::divideAmongDies() {
  auto commonPowerOfTwo = [&](Value first, Value second) {
    Value either = b.either(first, second);
    return b.both(either, b.sub(b.i64(0), either));
  };
  totalHeads = allHeads;
  totalBlocks = blocks;
  Value all = b.i64(dies), one = b.i64(1);
  strands = b.select(
      b.less(allHeads, b.i64(32 * dies)),
      b.apply<arith::DivSIOp>(all, commonPowerOfTwo(allHeads, all)), one);
  allHeads = b.ceilDiv(b.mul(allHeads, strands), all);
  blocks = b.ceilDiv(blocks, strands);
  if (grid.rows == Key) {
    sharingHeads = one;
    return;
  }
  Value whole = b.max(group, one);
  Value fits = b.equal(divide(allHeads, whole).second, b.i64(0));
  sharingHeads =
      b.select(b.equal(strands, one),
               b.select(fits, whole, commonPowerOfTwo(allHeads, whole)), one);
  // So small a cache holds what work tiles read at the same time, and little
  // more. All queries tend to see the first key, and all keys the last query.
  ascends = true;
}

/// An L2 group is as many heads as keep their streamed matrices in the L2 cache
/// together. That is not enough for short sequences, whose own rows flush the
/// cache; so several multiprocessors must also work on one head at a time.
/// Without a mask all work tiles cost the same, and groups of one head will do,
/// unless they are ordered: then the blocks of a head would start together, and
/// wait for each other.
void BlockScheduler::divideIntoL2Groups() {
  constexpr int64_t sharers = 4, sharersOfSums = 16;
  bool hasEqualTiles = isOrdered() && problem.mask.empty();
  Value one = b.i64(1);
  l2GroupHeads = one;
  int64_t cacheBytes = tile::Chip::of(problem.op).cacheBytes *
                       tiles.schedule.l2Share.value_or(0) / 64;
  if (cacheBytes) {
    int64_t tokenBytes = (problem.key.dimension() + problem.value.dimension()) *
                         problem.key.type().getElementBytes();
    if (isOrdered())
      tokenBytes +=
          problem.key.dimension() * tile::storageBytes(problem.scoreType);
    bool ownsQueries = grid.rows == Query;
    Value tokens =
        ownsQueries ? grid.keyLength : b.mul(grid.queryLength, groupShare);
    l2GroupHeads = b.min(b.apply<arith::DivSIOp>(b.i64(cacheBytes / tokenBytes),
                                                 b.max(tokens, one)),
                         b.apply<arith::DivSIOp>(tile::ProcessorsOp::create(b),
                                                 b.i64(sharers * dies)));
    l2GroupHeads = b.max(l2GroupHeads, one);
    // Under a causal mask the longest work tile is twice the mean. So a group
    // takes two waves to end with it, or to give each workgroup a long and a
    // short one.
    Value sharing = !ownsQueries   ? one
                    : sharingHeads ? sharingHeads
                                   : b.max(group, one);
    if (dies == 1 && !problem.sequences.isPacked(grid.rows) &&
        (!ownsQueries || tiles.schedule.persistent == 1)) {
      Value processors = tile::ProcessorsOp::create(b);
      Value twoWaves = b.ceilDiv(
          b.mul(processors, b.i64(2 * tiles.schedule.resident.value_or(1))),
          b.mul(b.max(blocks, one), sharing));
      // Sums of dQ that outgrow the cache must be shared as they pass through.
      if (hasEqualTiles)
        twoWaves =
            b.min(twoWaves,
                  b.apply<arith::DivSIOp>(processors, b.i64(sharersOfSums)));
      l2GroupHeads = b.max(l2GroupHeads, twoWaves);
    }
    l2GroupHeads = b.mul(l2GroupHeads, sharing);
  }
  l2Groups = b.max(b.ceilDiv(allHeads, l2GroupHeads), one);
  missingHeads = b.i64(0);
  if (l2GroupHeads == one)
    return;
  // With two small groups, or only a few waves of work tiles, the load would
  // not balance, so use one group.
  Value isSmall =
      b.atMost(b.mul(allHeads, b.i64(2)), b.mul(l2GroupHeads, b.i64(3)));
  Value isShort = b.atMost(b.mul(b.mul(allHeads, blocks), b.i64(dies)),
                           b.mul(tile::ProcessorsOp::create(b), b.i64(4)));
  // In one group, splits would not keep dQ's sums in the cache.
  if (isOrdered() && groupSplits)
    isShort = b.both(isShort, b.equal(groupSplits, one));
  if (!hasEqualTiles)
    l2Groups = b.select(isSmall, one, b.select(isShort, one, l2Groups));
  l2GroupHeads = b.ceilDiv(allHeads, l2Groups);
  // The first group is the incomplete one, since the last needs enough work
  // tiles to balance the end of the launch.
  missingHeads = b.sub(b.mul(l2Groups, l2GroupHeads), allHeads);
}

/// Late queries and early keys tend to have the most work. Within an L2 group,
/// work tiles are sorted by block: longest first in the last group, so that the
/// launch ends on short ones, and in alternate directions before it. Cost then
/// changes gradually from one work tile to the next, which balances the static
/// assignment of a persistent kernel. Ordered work tiles all run upwards.
WorkTile BlockScheduler::locate(Value tileIndex) {
  Type i32 = b.getI32Type();
  Value one = narrow(b.i64(1));
  Value heads = narrow(l2GroupHeads), ranks = narrow(blocks);
  Value die;
  if (tickets)
    tileIndex =
        tile::TicketOp::create(b, b.getI64Type(), tickets, IntegerAttr());
  tileIndex = narrow(tileIndex);
  if (dies > 1)
    std::tie(tileIndex, die) = divide(tileIndex, b.i32(dies));
  auto [rest, part] = divide(tileIndex, narrow(parts));
  Value missing = narrow(missingHeads);
  auto [l2Group, within] =
      divide(b.add(rest, b.mul(missing, ranks)), b.mul(heads, ranks));
  Value firstHead = b.sub(b.mul(l2Group, heads), missing);
  if (!matchPattern(heads, m_One())) {
    Value absent = b.min(firstHead, narrow(b.i64(0)));
    firstHead = b.sub(firstHead, absent);
    heads = b.add(heads, absent);
    within = b.add(within, b.mul(absent, ranks));
  }
  auto [rank, member] = divide(within, heads);
  Value descending = b.equal(b.both(b.sub(narrow(l2Groups), l2Group), one),
                             narrow(b.i64(grid.rows == Query)));
  Value own = isOrdered()
                  ? rank
                  : b.select(descending, b.sub(b.sub(ranks, one), rank), rank);
  Value flatHead = b.add(firstHead, member), exists;
  if (die) {
    auto [turn, sharer] = divide(flatHead, narrow(sharingHeads));
    Value dealt = b.add(b.mul(turn, b.i32(dies)), die);
    auto [whole, strand] = divide(
        b.add(b.mul(dealt, narrow(sharingHeads)), sharer), narrow(strands));
    // Strands take turns at the later, and longer, block.
    strand = divide(b.add(strand, b.add(turn, own)), narrow(strands)).second;
    own = b.add(b.mul(own, narrow(strands)), strand);
    exists = b.both(b.less(whole, narrow(totalHeads)),
                    b.less(own, narrow(totalBlocks)));
    // A spare work tile may look its sequence up, but nothing more.
    flatHead = b.select(exists, whole, b.i32(0));
    own = b.select(exists, own, b.i32(0));
  }
  auto [batch, head] = divide(flatHead, narrow(ownHeads));

  WorkTile work = {.headsPerKeyHead = b.convert(group, i32)};
  BlockIndex &block = work.block;
  block = {b.convert(batch, i32), b.convert(head, i32), b.i32(0), b.i32(0)};
  block[grid.rows] = b.convert(own, i32);
  work.keyHead = block.head;
  if (grid.rows == Query)
    work.keyHead = divide(block.head, work.headsPerKeyHead).first;
  else if (groupSplits)
    findShareOfGroup(work);
  else
    block.head = b.mul(work.keyHead, work.headsPerKeyHead);
  work.outputColumn = b.mul(b.convert(part, i32), b.i32(partColumns));
  findSequence(work);
  if (exists)
    work.exists = work.exists ? b.both(work.exists, exists) : exists;
  return work;
}

void BlockScheduler::findShareOfGroup(WorkTile &work) {
  Type i32 = b.getI32Type();
  work.group = work.headsPerKeyHead;
  work.groupShare = b.convert(groupShare, i32);
  auto [keyHead, split] = divide(work.block.head, b.convert(groupSplits, i32));
  Value before = b.mul(split, work.groupShare);
  work.keyHead = keyHead;
  work.block.head = b.add(b.mul(keyHead, work.group), before);
  work.headsPerKeyHead = b.min(work.groupShare, b.sub(work.group, before));
}

void BlockScheduler::findSequence(WorkTile &work) {
  const Sequences &sequences = problem.sequences;
  Position rows = grid.rows;
  if (offsets)
    work.hasBadOffsets = offsets->hasFailed();
  if (!sequences.isPacked(rows)) {
    work.sequence = sequences.get(b, work.block.batch);
    return;
  }
  Value &index = work.block.batch, &own = work.block[rows];
  Value slot = own;
  std::tie(index, own) =
      sorted ? (*sorted)[slot] : sequences.find(b, rows, tiles.rows, slot);
  if (offsets) {
    index = b.select(work.hasBadOffsets, b.i32(-1), index);
    own = b.select(work.hasBadOffsets, slot, own);
  }
  Sequence &sequence = work.sequence = sequences.get(b, index);
  if (offsets) {
    Value &tokens = (rows == Query ? sequence.queries : sequence.keys).tokens;
    tokens =
        b.select(work.hasBadOffsets,
                 b.convert(sequences.longest(b, rows), b.getI32Type()), tokens);
  }
  Value isSpare = b.negate(sequences.has(b, index));
  Value &others = (rows == Query ? sequence.keys : sequence.queries).tokens;
  others = b.select(isSpare, b.i32(0), others);

  Value tokens = sequence[rows].tokens;
  work.exists = b.both(b.atMost(b.i32(0), own),
                       b.less(own, b.ceilDiv(tokens, b.i32(tiles.rows))));
  if (fewestRows)
    work.exists = b.both(
        work.exists, b.either(isSpare, b.atMost(b.i32(fewestRows), tokens)));
}
