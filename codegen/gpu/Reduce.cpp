// Reductions, level by level as dialect/tile/Exchange.h describes. Every thread
// combines the same partial results in the same order, so all get the same
// bits. Lanes exchange them by shuffles, warps through shared memory, and the
// workgroups of a cluster through distributed shared memory.

#include "codegen/gpu/Thread.h"
#include "dialect/tile/Exchange.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using tile::Digit;
using tile::Digits;
using tile::Layout;

namespace {

/// Pairwise, which is both more accurate and more parallel than a chain.
llvm::Value *combineAll(Thread &t, tile::ReduceKind kind,
                        ArrayRef<llvm::Value *> parts) {
  if (parts.size() == 1)
    return parts.front();
  size_t half = parts.size() / 2;
  llvm::Value *first = combineAll(t, kind, parts.take_front(half));
  return t.scalars.combine(kind, first,
                           combineAll(t, kind, parts.drop_front(half)));
}

/// One result of a reduction, as far as it has been combined: within the
/// thread, then the warp, the workgroup and the cluster.
class Partial {
public:
  /// A sum of exponentials is relative to `maximum`, which goes through each
  /// level just before it.
  Partial(Thread &thread, tile::ReduceOp op, unsigned index, int64_t offset,
          const Partial *maximum)
      : exchange(op.getOperand(index).getType(), op.getType(index)), t(thread),
        b(thread.b), kind(op.getKind(index)), offset(offset), maximum(maximum) {
    Layout layout = tile::layoutOf(op.getType(index));
    SmallVector<Registers> parts(layout.registerCount());
    int64_t rank = std::ssize(exchange.resultShape);
    for (auto [reg, element] : llvm::enumerate(t.get(op.getOperand(index))))
      parts[layout.registerAt(exchange.source.offsetOf(reg, rank))].push_back(
          element);
    combined.resize(parts.size());
    values.resize(parts.size());
    for (auto [position, own] : llvm::enumerate(parts)) {
      if (maximum)
        for (llvm::Value *&element : own)
          element = t.scalars.expBelow(element, maximum->values[position]);
      values[position] = combineAll(t, kind, own);
    }
  }

  void combineLanes() {
    for (auto [position, value] : llvm::enumerate(values)) {
      combined[position] = {value};
      value = rescale(value, position, /*part=*/0);
    }
    unsigned place = 1;
    for (Digit digit : exchange.source.lanes) {
      for (unsigned bit = 1; exchange.combines(digit) && bit < digit.size;
           bit *= 2)
        for (llvm::Value *&value : values) {
          Registers words = t.toWords(value);
          for (llvm::Value *&word : words)
            word = t.vendor.shuffleXor(word, place * bit);
          value = t.scalars.combine(kind, value,
                                    t.fromWords(words, value->getType(), 1)[0]);
        }
      place *= digit.size;
    }
  }

  void writeForWorkgroup() {
    const Digits &warps = exchange.source.warps;
    llvm::Value *first =
        b.CreateIsNull(partOf({.lanes = exchange.source.lanes}));
    t.when(first, [&] {
      forEachWord(t.i32(offset), warps, partOf({.warps = warps}),
                  [&](llvm::Value *word, llvm::Value *slot) {
                    t.storeWords(word, t.sharedPointer(slot), 4);
                  });
    });
  }

  void readFromWorkgroup() { gather(t.i32(offset), exchange.source.warps); }

  void writeForCluster(llvm::Value *round, llvm::Value *mbarrier) {
    const Layout &layout = exchange.source;
    llvm::Value *part = partOf({.groups = layout.groups});
    // The ranks of the workgroups that hold the other parts.
    SmallVector<int64_t> distances = {0};
    int64_t place = 1;
    llvm::Value *own = t.sumDigits({.groups = layout.groups}, [&](Digit digit) {
      int64_t weight = std::exchange(place, place * digit.size);
      if (!exchange.combines(digit))
        return int64_t{0};
      for (int64_t next = 0, end = std::ssize(distances) * (digit.size - 1);
           next < end; ++next)
        distances.push_back(distances[next] + weight);
      return weight;
    });
    llvm::Value *firstPeer = b.CreateSub(t.rank, own);
    llvm::Value *first =
        b.CreateIsNull(partOf({.lanes = layout.lanes, .warps = layout.warps}));
    t.when(first, [&] {
      forEachWord(clusterBuffer(round), layout.groups, part,
                  [&](llvm::Value *word, llvm::Value *slot) {
                    for (int64_t distance : distances)
                      t.vendor.storeRemote(
                          word, t.sharedAddress(slot), mbarrier,
                          b.CreateAdd(firstPeer, t.i32(distance)));
                  });
    });
  }

  int64_t receivedBytes() const {
    return 4 * exchange.words * exchange.holders *
           exchange.parts(exchange.source.groups);
  }

  void readFromCluster(llvm::Value *round) {
    gather(clusterBuffer(round), exchange.source.groups);
  }

  tile::Exchange exchange;
  Registers values;

private:
  /// This thread's mixed-radix index over the layout digits that the reduction
  /// combines, or else over those that it keeps.
  llvm::Value *indexOver(const Layout &layout, bool combining) {
    int64_t place = 1;
    return t.sumDigits(layout, [&](Digit digit) {
      return exchange.combines(digit) == combining
                 ? std::exchange(place, place * digit.size)
                 : 0;
    });
  }
  llvm::Value *partOf(const Layout &layout) { return indexOver(layout, true); }

  llvm::Value *clusterBuffer(llvm::Value *round) {
    return b.CreateAdd(b.CreateMul(round, t.i32(exchange.clusterBytes())),
                       t.i32(offset + exchange.workgroupBytes()));
  }

  /// A buffer is [words, holders, parts].
  void forEachWord(llvm::Value *buffer, const Digits &level, llvm::Value *part,
                   function_ref<void(llvm::Value *, llvm::Value *)> visit) {
    int64_t parts = exchange.parts(level);
    llvm::Value *holder = indexOver(
        {.lanes = exchange.source.lanes, .warps = exchange.source.warps},
        false);
    llvm::Value *slot = b.CreateAdd(b.CreateMul(holder, t.i32(parts)), part);
    slot = b.CreateAdd(buffer, b.CreateMul(slot, t.i32(4)));
    int64_t position = 0;
    for (llvm::Value *value : values)
      for (llvm::Value *word : t.toWords(value))
        visit(word, b.CreateAdd(slot, t.i32(4 * position++ * exchange.holders *
                                            parts)));
  }

  void gather(llvm::Value *buffer, const Digits &level) {
    int64_t parts = exchange.parts(level), run = std::gcd(parts, 4);
    SmallVector<Registers> wordsOfPart(parts);
    forEachWord(buffer, level, t.i32(0), [&](llvm::Value *, llvm::Value *slot) {
      for (int64_t part = 0; part < parts; part += run) {
        llvm::Value *pointer =
            t.sharedPointer(b.CreateAdd(slot, t.i32(4 * part)));
        for (auto [step, word] : llvm::enumerate(t.loadWords(pointer, 4 * run)))
          wordsOfPart[part + step].push_back(word);
      }
    });
    size_t size = exchange.words / values.size();
    for (auto [position, value] : llvm::enumerate(values)) {
      Registers all;
      for (ArrayRef<llvm::Value *> words : wordsOfPart)
        all.append(t.fromWords(words.slice(position * size, size),
                               value->getType(), 1));
      combined[position] = all;
      for (auto [part, term] : llvm::enumerate(all))
        term = rescale(term, position, part);
      value = combineAll(t, kind, all);
    }
  }

  /// From being relative to a part's own maximum, to that of all parts.
  llvm::Value *rescale(llvm::Value *sum, size_t position, size_t part) {
    return maximum ? b.CreateFMul(sum, t.scalars.expBelow(
                                           maximum->combined[position][part],
                                           maximum->values[position]))
                   : sum;
  }

  Thread &t;
  llvm::IRBuilder<> &b;
  tile::ReduceKind kind;
  int64_t offset;
  const Partial *maximum;
  /// For each value, the parts that the last level combined; of lanes, only
  /// this one's.
  SmallVector<Registers> combined;
};

llvm::Value *mbarrierOf(Thread &t, tile::ReduceOp op, llvm::Value *round) {
  return t.sharedAddress(
      t.b.CreateAdd(t.b.CreateMul(round, t.i32(tile::mbarrierBytes)),
                    t.i32(op.getOffset().value_or(0))));
}

void combineWorkgroups(Thread &t, tile::ReduceOp op,
                       ArrayRef<Partial *> partials) {
  llvm::IRBuilder<> &b = t.b;
  llvm::AllocaInst *counter = t.counter();
  llvm::Value *count = b.CreateLoad(b.getInt32Ty(), counter);
  b.CreateStore(b.CreateAdd(count, t.i32(1)), counter);
  llvm::Value *round = b.CreateURem(count, t.i32(tile::clusterRounds));
  llvm::Value *mbarrier = mbarrierOf(t, op, round);
  int64_t bytes = 0;
  for (Partial *partial : partials) {
    partial->writeForCluster(round, mbarrier);
    bytes += partial->receivedBytes();
  }
  t.when(b.CreateIsNull(t.index),
         [&] { t.vendor.expectBytes(mbarrier, bytes); });
  t.vendor.waitForMbarrier(
      mbarrier,
      b.CreateAnd(b.CreateUDiv(count, t.i32(tile::clusterRounds)), 1));
  for (Partial *partial : partials)
    partial->readFromCluster(round);
}

} // namespace

Operation *tilefuse::prepareCluster(Thread &t) {
  SmallVector<tile::ReduceOp> reductions;
  t.kernel.walk([&](tile::ReduceOp op) {
    if (tile::spansCluster(op))
      reductions.push_back(op);
  });
  if (reductions.empty())
    return nullptr;
  t.when(t.b.CreateIsNull(t.index), [&] {
    for (tile::ReduceOp op : reductions)
      for (int64_t round = 0; round < tile::clusterRounds; ++round)
        t.vendor.initMbarrier(mbarrierOf(t, op, t.i32(round)));
  });
  t.vendor.arriveAtCluster();
  return t.kernel.getBody()->findAncestorOpInBlock(*reductions.front());
}

void tilefuse::emitReduce(Thread &t, tile::ReduceOp op) {
  int64_t offset = op.getOffset().value_or(0);
  if (tile::spansCluster(op))
    offset += tile::clusterRounds * tile::mbarrierBytes;
  SmallVector<Partial, 2> partials;
  partials.reserve(op.getNumResults());
  for (unsigned index = 0; index < op.getNumResults(); ++index) {
    bool follows = op.getKind(index) == tile::ReduceKind::SumExp;
    Partial &partial = partials.emplace_back(
        t, op, index, offset, follows ? &partials.back() : nullptr);
    offset += partial.exchange.workgroupBytes() +
              tile::clusterRounds * partial.exchange.clusterBytes();
  }
  SmallVector<Partial *> inWorkgroup, inCluster;
  for (Partial &partial : partials) {
    partial.combineLanes();
    if (partial.exchange.workgroupBytes())
      inWorkgroup.push_back(&partial);
    if (partial.exchange.clusterBytes())
      inCluster.push_back(&partial);
  }

  // The last round's readers must be done with the buffers.
  if (op.getOffset() && op->getParentOfType<LoopLikeOpInterface>())
    t.vendor.barrier();
  for (Partial *partial : inWorkgroup)
    partial->writeForWorkgroup();
  if (!inWorkgroup.empty())
    t.vendor.barrier();
  for (Partial *partial : inWorkgroup)
    partial->readFromWorkgroup();
  if (!inCluster.empty())
    combineWorkgroups(t, op, inCluster);
  for (auto [result, partial] : llvm::zip_equal(op.getResults(), partials))
    t.set(result, partial.values);
}

void tilefuse::emitAny(Thread &t, tile::AnyOp op) {
  llvm::Value *own = t.b.CreateOr(t.get(op.getSource()));
  t.set(op, {t.b.CreateIsNotNull(t.vendor.ballot(own))});
}
