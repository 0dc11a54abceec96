#include "runtime/launcher/ElementType.h"

#include "runtime/launcher/Status.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilefuse {
namespace {

struct NamedType {
  std::string_view name;
  DLDataType type;
};

constexpr NamedType namedTypes[] = {
    {"f16", {kDLFloat, 16, 1}},   {"bf16", {kDLBfloat, 16, 1}},
    {"f32", {kDLFloat, 32, 1}},   {"f64", {kDLFloat, 64, 1}},
    {"i1", {boolTypeCode, 8, 1}}, {"i8", {kDLInt, 8, 1}},
    {"i16", {kDLInt, 16, 1}},     {"i32", {kDLInt, 32, 1}},
    {"i64", {kDLInt, 64, 1}},
};

/// Rounds straight from the double, since going through f32 would round twice.
int64_t encodeSixteenBits(double value, int fractionBits) {
  const int exponentBits = 15 - fractionBits;
  const int minExponent = 2 - (1 << (exponentBits - 1));
  const int64_t sign = std::signbit(value) ? 0x8000 : 0;
  const int64_t infinity = ((int64_t{1} << exponentBits) - 1) << fractionBits;
  if (std::isnan(value))
    return sign | infinity | int64_t{1} << (fractionBits - 1);
  if (std::isinf(value))
    return sign | infinity;
  if (value == 0)
    return sign;
  const int exponent = std::max(std::ilogb(value), minExponent);
  // A normal number's leading one lands in the exponent field and makes up its
  // bias, as does a carry out of the fraction.
  const int64_t significand =
      std::llrint(std::ldexp(std::fabs(value), fractionBits - exponent));
  const int64_t bits =
      (int64_t{exponent - minExponent} << fractionBits) + significand;
  return sign | std::min(bits, infinity);
}

} // namespace

std::optional<DLDataType> parseElementType(std::string_view name) {
  for (const NamedType &named : namedTypes)
    if (named.name == name)
      return named.type;
  return std::nullopt;
}

std::string getTypeName(DLDataType type) {
  for (const NamedType &named : namedTypes)
    if (isSameType(named.type, type))
      return std::string(named.name);
  if (type.code == kDLUInt && type.lanes == 1)
    return concat("u", type.bits);
  return concat("DLPack type (code ", type.code, ", ", type.bits, " bits, ",
                type.lanes, " lanes)");
}

bool fitsInteger(int64_t value, DLDataType type) {
  if (type.code == boolTypeCode)
    return value == 0 || value == 1;
  const int64_t high = value >> (type.bits - 1);
  return high == 0 || high == -1;
}

int64_t encodeFloat(double value, DLDataType type) {
  if (type.bits == 64)
    return std::bit_cast<int64_t>(value);
  if (type.bits == 32)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  return encodeSixteenBits(value, type.code == kDLBfloat ? 7 : 10);
}

} // namespace tilefuse
