// Scatter, the cache append, and the positions of its tokens.

#include "tools/tilefuse/interpreter/Serving.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

using Position = ArrayRef<int64_t>;
/// Learns that an element of `updates` goes to a position of a result, which
/// may be outside.
using Place = function_ref<void(unsigned result, Value updates, size_t index,
                                Position to)>;

namespace {
/// The new tokens of one sequence, within [batch, tokens].
struct Span {
  int64_t batch, first, count;
};
} // namespace

/// Nothing if the offsets are bad.
static std::optional<std::vector<Span>>
findSpans(Value offsets, const Frame &frame, int64_t batch, int64_t tokens) {
  std::vector<Span> spans;
  if (!offsets) {
    for (int64_t sequence = 0; sequence < batch; ++sequence)
      spans.push_back({sequence, 0, tokens});
    return spans;
  }
  int64_t previous = 0;
  for (auto [index, offset] : llvm::enumerate(frame[offsets].elements)) {
    if (offset.integer < previous || offset.integer > tokens)
      return std::nullopt;
    if (index > 0)
      spans.push_back({0, previous, offset.integer - previous});
    previous = offset.integer;
  }
  return spans;
}

Array driver::evaluatePositions(fuse::PositionsOp op, const Frame &frame) {
  Array result(inferShape(op, frame));
  int64_t tokens = result.shape[1];
  std::vector<Span> spans =
      findSpans(op.getOffsets(), frame, result.shape[0], tokens)
          .value_or(std::vector<Span>());
  for (auto [sequence, span] : llvm::enumerate(spans)) {
    int64_t length =
        op.getLengths() ? frame[op.getLengths()][sequence].integer : 0;
    for (int64_t token = 0; token < span.count; ++token)
      result.elements[span.batch * tokens + span.first + token].integer =
          llvm::SignExtend64<32>(length + token);
  }
  return result;
}

/// Lists the page and the slot of each of a sequence's `count` new tokens, if
/// it has room for them.
static fuse::AppendOp::Status
findSlots(fuse::AppendOp op, const Frame &frame, int64_t sequence,
          int64_t count, std::vector<std::pair<int64_t, int64_t>> &slots) {
  const Shape &cache = frame[op.getCaches().front()].shape;
  int64_t length = frame[op.getLengths()][sequence].integer;
  int64_t mostPages = op.getTable() ? frame[op.getTable()].shape[1] : 1;
  if (length < 0 || length + count > mostPages * cache[2])
    return fuse::AppendOp::BadLength;
  fuse::AppendOp::Status status = fuse::AppendOp::Appended;
  for (int64_t position = length; position < length + count; ++position) {
    int64_t page =
        op.getTable()
            ? frame[op.getTable()].at({sequence, position / cache[2]}).integer
            : sequence;
    if (page < 0 || page >= cache[0])
      status = fuse::AppendOp::BadPage;
    slots.emplace_back(page, position % cache[2]);
  }
  return status;
}

/// Gives the new lengths and the status.
static std::vector<Array> placeTokens(fuse::AppendOp op, const Frame &frame,
                                      Place place) {
  Array lengths = frame[op.getLengths()], status(lengths.shape);
  llvm::fill(status.elements, Number{.integer = fuse::AppendOp::BadOffsets});
  const Shape &first = frame[op.getTokens().front()].shape;
  std::vector<Span> spans =
      findSpans(op.getOffsets(), frame, first[0], first[2])
          .value_or(std::vector<Span>());
  for (int64_t sequence = 0; sequence < std::ssize(spans); ++sequence) {
    Span span = spans[sequence];
    std::vector<std::pair<int64_t, int64_t>> slots;
    status.elements[sequence].integer =
        findSlots(op, frame, sequence, span.count, slots);
    if (status[sequence].integer == fuse::AppendOp::Appended)
      lengths.elements[sequence].integer += span.count;
    for (unsigned cache = 0; cache < op.getTokens().size(); ++cache) {
      Value tokens = op.getTokens()[cache];
      const Shape &shape = frame[tokens].shape;
      forEachPosition(
          {shape[1], std::ssize(slots), shape[3]}, [&](size_t, Position at) {
            auto [page, slot] = slots[at[1]];
            size_t token =
                (span.batch * shape[1] + at[0]) * shape[2] + span.first + at[1];
            place(cache, tokens, token * shape[3] + at[2],
                  {page, at[0], slot, at[2]});
          });
    }
  }
  return {std::move(lengths), std::move(status)};
}

/// Gives the results that follow the updated tensors.
static std::vector<Array> placeUpdates(Operation *op, const Frame &frame,
                                       Place place) {
  if (auto append = dyn_cast<fuse::AppendOp>(op))
    return placeTokens(append, frame, place);
  auto scatter = cast<fuse::ScatterOp>(op);
  size_t rank = fuse::getShape(scatter.getIndices().front()).size();
  forEachPosition(
      frame[scatter.getUpdates()].shape, [&](size_t index, Position from) {
        Shape to(from.drop_front(rank));
        for (auto [indices, axis] :
             llvm::zip_equal(scatter.getIndices(), scatter.getAxes()))
          to.insert(to.begin() + axis,
                    frame[indices].at(from.take_front(rank)).integer);
        place(0, scatter.getUpdates(), index, to);
      });
  return {};
}

static SmallVector<Value> getTargets(Operation *op) {
  if (auto append = dyn_cast<fuse::AppendOp>(op))
    return append.getCaches();
  return {cast<fuse::ScatterOp>(op).getTarget()};
}

std::vector<Array> driver::evaluateUpdate(Operation *op, const Frame &frame) {
  std::vector<Array> results;
  for (Value target : getTargets(op))
    results.push_back(frame[target]);
  for (Array &further : placeUpdates(
           op, frame,
           [&](unsigned result, Value updates, size_t index, Position to) {
             results[result].set(to, frame[updates][index]);
           }))
    results.push_back(std::move(further));
  return results;
}

/// Updates that meet each get the element's gradient.
void driver::differentiateUpdate(Operation *op, Adjoints &adjoints) {
  for (auto [own, target] : llvm::enumerate(getTargets(op))) {
    std::optional<Array> gradient = adjoints.take(op->getResult(own));
    if (!gradient)
      continue;
    Array kept = *gradient;
    placeUpdates(op, adjoints.frame,
                 [&, wanted = own](unsigned result, Value updates, size_t index,
                                   Position to) {
                   if (result != wanted)
                     return;
                   adjoints.of(updates).add(index, gradient->at(to).real);
                   kept.set(to, {0});
                 });
    Gradient sum = adjoints.of(target);
    for (auto [index, term] : llvm::enumerate(kept.elements))
      sum.add(index, term.real);
  }
}
