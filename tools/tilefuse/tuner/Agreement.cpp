#include "tools/tilefuse/tuner/Agreement.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace tilefuse;
using namespace tilefuse::driver;

namespace {
struct Errors {
  double squares = 0, squaredErrors = 0, largest = 0, largestError = 0;
};
} // namespace

/// Nothing if the two differ in what is not finite.
template <typename Read>
static std::optional<Errors> measure(const Tensor &result,
                                     const Tensor &expected, Read read) {
  Errors errors;
  for (size_t index = 0, size = expected.size(); index < size; ++index) {
    const double wanted = read(expected, index), got = read(result, index);
    if (!std::isfinite(wanted) || !std::isfinite(got)) {
      if (got != wanted && !(std::isnan(got) && std::isnan(wanted)))
        return std::nullopt;
      continue;
    }
    errors.squares += wanted * wanted;
    errors.squaredErrors += (got - wanted) * (got - wanted);
    errors.largest = std::max(errors.largest, std::abs(wanted));
    errors.largestError = std::max(errors.largestError, std::abs(got - wanted));
  }
  return errors;
}

/// For a type that is an f32, or its upper half. With Tensor::get, checking
/// would take longer than compiling.
template <typename Bits>
static std::optional<Errors> measureQuickly(const Tensor &result,
                                            const Tensor &expected) {
  return measure(result, expected, [](const Tensor &tensor, size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, tensor.getBytes().data() + index * sizeof bits,
                sizeof bits);
    return std::bit_cast<float>(uint32_t{bits} << (32 - 8 * sizeof bits));
  });
}

bool driver::agree(const Tensor &result, const Tensor &expected,
                   int precision) {
  if (result.getBytes() == expected.getBytes())
    return true;
  const ElementType &type = expected.getType();
  // Only quantisation makes an integer depend on rounding.
  const bool isQuantised = type == ElementType::i8;
  if (!type.isFloat() && !isQuantised)
    return false;

  auto readAny = [&](const Tensor &tensor, size_t index) {
    const Number number = tensor.get(index);
    return isQuantised ? static_cast<double>(number.integer) : number.real;
  };
  const std::optional<Errors> errors =
      type == ElementType::bf16  ? measureQuickly<uint16_t>(result, expected)
      : type == ElementType::f32 ? measureQuickly<uint32_t>(result, expected)
                                 : measure(result, expected, readAny);
  if (!errors)
    return false;
  if (isQuantised)
    return errors->largestError <= 1;
  // Sums of f32 and f64 are no wider than their terms, so they lose more bits.
  const int bits = std::min(precision, type.precision);
  const double unit = std::ldexp(bits > 16 ? 32 : 2, -bits);
  return errors->squaredErrors <= unit * unit * errors->squares &&
         errors->largestError <= 2 * unit * errors->largest;
}
