#include "runtime/launcher/ElementType.h"

#include "runtime/launcher/Status.h"

#include <bit>

namespace tilefuse::runtime {
namespace {

struct NamedType {
  std::string_view name;
  DLDataType type;
};

// The codes of the 8-bit floats are those of DLPack 1.1.
constexpr NamedType namedTypes[] = {
    {"f16", {kDLFloat, 16, 1}},   {"bf16", {kDLBfloat, 16, 1}},
    {"f32", {kDLFloat, 32, 1}},   {"f64", {kDLFloat, 64, 1}},
    {"i1", {boolTypeCode, 8, 1}}, {"i8", {kDLInt, 8, 1}},
    {"i16", {kDLInt, 16, 1}},     {"i32", {kDLInt, 32, 1}},
    {"i64", {kDLInt, 64, 1}},     {"f8E4M3FN", {10, 8, 1}},
    {"f8E4M3FNUZ", {11, 8, 1}},   {"f8E5M2", {12, 8, 1}},
    {"f8E5M2FNUZ", {13, 8, 1}},
};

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
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}

} // namespace tilefuse::runtime
