#include "tools/tilefuse/tuner/Agreement.h"

#include <cmath>

using namespace tilefuse;

bool driver::agree(const Tensor &result, const Tensor &expected,
                   int precision) {
  if (result.getBytes() == expected.getBytes())
    return true;
  const ElementType &type = expected.getType();
  // Only quantisation makes an integer depend on rounding.
  const bool isQuantised = type == ElementType::i8;
  if (!type.isFloat() && !isQuantised)
    return false;

  double squares = 0, squaredErrors = 0, largest = 0, largestError = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    auto read = [&](const Tensor &tensor) {
      const Number number = tensor.get(index);
      return isQuantised ? static_cast<double>(number.integer) : number.real;
    };
    const double wanted = read(expected), got = read(result);
    if (!std::isfinite(wanted) || !std::isfinite(got)) {
      if (got != wanted && !(std::isnan(got) && std::isnan(wanted)))
        return false;
      continue;
    }
    squares += wanted * wanted;
    squaredErrors += (got - wanted) * (got - wanted);
    largest = std::max(largest, std::abs(wanted));
    largestError = std::max(largestError, std::abs(got - wanted));
  }
  if (isQuantised)
    return largestError <= 1;
  // Sums of f32 and f64 are no wider than their terms, so they lose more bits.
  const int bits = std::min(precision, type.precision);
  const double unit = std::ldexp(bits > 16 ? 32 : 2, -bits);
  return squaredErrors <= unit * unit * squares &&
         largestError <= 2 * unit * largest;
}
