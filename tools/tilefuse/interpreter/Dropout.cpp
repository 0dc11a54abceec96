#include "tools/tilefuse/interpreter/Dropout.h"

#include "dialect/fuse/Dropout.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

static uint64_t absorb(uint64_t key, uint64_t count) {
  key += (count + 1) * 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return key ^ key >> 31;
}

static uint32_t scramble(uint32_t value) {
  value = (value ^ value >> 16) * 0x7feb352d;
  return (value ^ value >> 15) * 0x846ca68b;
}

DropoutMask::DropoutMask(Operation *op, const Frame &frame) {
  std::optional<fuse::Dropout> dropout = fuse::Dropout::of(op);
  if (!dropout)
    return;
  uint64_t stream = 0;
  for (Operation *earlier = op; (earlier = earlier->getPrevNode());)
    stream += fuse::Dropout::of(earlier).has_value();
  key = absorb(absorb(frame[dropout->seed][0].integer, stream),
               dropout->offset ? frame[dropout->offset][0].integer : 0);

  double probability = dropout->literal ? dropout->literal.getValueAsDouble()
                                        : frame[dropout->probability][0].real;
  probability = std::fmin(std::fmax(probability, 0), 1);
  threshold =
      static_cast<uint32_t>(std::min<double>(probability * 0x1p32, UINT32_MAX));
  factor = probability < 1 ? 1 / (1 - probability) : 0;
}

bool DropoutMask::keeps(ArrayRef<int64_t> position) const {
  if (threshold == 0)
    return true;
  uint32_t column = position.empty() ? 0 : position.consume_back();
  uint32_t row = position.empty() ? 0 : position.consume_back();
  uint64_t own = key;
  for (int64_t index : position)
    own = absorb(own, index);
  auto low = static_cast<uint32_t>(own),
       high = static_cast<uint32_t>(own >> 32);
  uint32_t bits = scramble(scramble((row & ~8U) + low) ^
                           ((column & ~8U) + high) * 0x9e3779b9);
  for (uint32_t step = (row & 8) / 4 + (column & 8) / 8; step > 0; --step)
    bits *= 0x93d765dd;
  return bits >= threshold;
}

Array driver::evaluateDropout(fuse::DropoutOp op, const Frame &frame) {
  DropoutMask mask(op, frame);
  const ElementType &type = frame.getRounding(op.getType());
  const ElementType &working =
      frame.getRounding(fuse::getWorkingType(op.getType()));
  double factor = working.round(mask.factor);
  Array result = frame[op.getInput()];
  forEachPosition(result.shape, [&](size_t index, ArrayRef<int64_t> position) {
    double &element = result.elements[index].real;
    element =
        mask.keeps(position) ? type.round(working.round(element * factor)) : 0;
  });
  return result;
}
