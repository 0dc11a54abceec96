#include "tools/tilefuse/Strides.h"

#include "llvm/ADT/StringExtras.h"

#include <cstring>

using namespace llvm;
using namespace tilefuse::driver;

/// At each end of a buffer. It keeps the alignment of any device's allocation.
static constexpr int64_t guardBytes = 1024;
static constexpr char filler = '\xff';

Expected<StridesByName>
tilefuse::driver::parseStrides(const CommandLine &line,
                               ArrayRef<std::string> names) {
  StridesByName all;
  for (StringRef text : line.getAll("--strides")) {
    auto [name, value] = text.split('=');
    auto [steps, offset] = value.split('+');
    Strides strides;
    bool isValid = !value.empty() &&
                   (steps == value || to_integer(offset, strides.offset, 10));
    if (!steps.empty())
      for (StringRef step : split(steps, ','))
        isValid &= to_integer(step, strides.steps.emplace_back(), 10);
    if (!isValid || strides.offset < 0)
      return usageError("--strides needs NAME=STRIDES[+OFFSET], such as "
                        "x=1024,1+3, but got '" +
                        text + "'");
    if (!is_contained(names, name))
      return unknownChoice("tensor", name, names);
    if (!all.try_emplace(name, strides).second)
      return usageError("the strides of '" + name + "' are given twice");
  }
  return all;
}

Expected<StridedCopy> StridedCopy::create(StringRef name, const Tensor &tensor,
                                          const Strides &strides) {
  if (strides.steps.size() != tensor.getShape().size())
    return usageError("'" + name + "' is " + tensor.describe() +
                      ", and needs one stride for each axis");
  const int64_t width = tensor.getType().getBytes();
  uint64_t below = strides.offset + guardBytes / width, above = 0;
  for (auto [step, size] : zip_equal(strides.steps, tensor.getShape())) {
    uint64_t &side = step < 0 ? below : above;
    side = SaturatingMultiplyAdd<uint64_t>(
        AbsoluteValue(step), std::max<int64_t>(size - 1, 0), side);
  }
  uint64_t count =
      SaturatingAdd<uint64_t>(below, above, 1 + guardBytes / width);
  Expected<Tensor> buffer = Tensor::create(
      tensor.getType(),
      static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX)));
  if (!buffer)
    return createStringError("the strides of '" + name + "' are too large: " +
                             toString(buffer.takeError()));
  fill(buffer->getBytes(), filler);
  StridedCopy copy(name, std::move(*buffer), strides.steps,
                   static_cast<int64_t>(below) * width);
  copy.forEachElement(tensor, [&](size_t byte, char *place) {
    std::memcpy(place, tensor.getBytes().data() + byte, width);
  });
  return copy;
}

void StridedCopy::forEachElement(const Tensor &tensor,
                                 function_ref<void(size_t, char *)> visit) {
  const int64_t width = tensor.getType().getBytes();
  for (size_t index = 0; index < tensor.size(); ++index) {
    int64_t rest = static_cast<int64_t>(index), distance = 0;
    for (auto [step, size] : reverse(zip_equal(steps, tensor.getShape()))) {
      distance += rest % size * step;
      rest /= size;
    }
    visit(index * width, getBuffer().data() + start + distance * width);
  }
}

Error StridedCopy::moveTo(Tensor &tensor) {
  const int64_t width = tensor.getType().getBytes();
  forEachElement(tensor, [&](size_t byte, char *place) {
    std::memcpy(tensor.getBytes().data() + byte, place, width);
  });
  forEachElement(
      tensor, [&](size_t, char *place) { std::memset(place, filler, width); });
  const char *stray =
      find_if(getBuffer(), [](char byte) { return byte != filler; });
  if (stray == getBuffer().end())
    return Error::success();
  return createStringError("a kernel wrote outside the elements of '" + name +
                           "', at byte " +
                           Twine(stray - getBuffer().data() - start));
}
