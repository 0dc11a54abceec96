// The types of tensor elements and scalars.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_ELEMENTTYPE_H
#define TILEFUSE_RUNTIME_LAUNCHER_ELEMENTTYPE_H

#include "runtime/tilefuse.h"

#include <optional>
#include <string>
#include <string_view>

namespace tilefuse::runtime {

/// kDLBool, which DLPack 0.6 lacks.
constexpr uint8_t boolTypeCode = 6;

/// Types go by their names in graphs: "bf16", "i32", "i1".
std::optional<DLDataType> parseElementType(std::string_view name);
std::string getTypeName(DLDataType type);

inline bool isSameType(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

/// Not true of the 8-bit floats, which only store: they have no gradients.
inline bool isFloat(DLDataType type) {
  return type.code == kDLFloat || type.code == kDLBfloat;
}

inline bool isScalarType(DLDataType type) {
  return type.code == kDLInt || type.code == boolTypeCode || type.bits >= 32;
}

inline int64_t getByteSize(DLDataType type) { return type.bits / 8; }

bool fitsInteger(int64_t value, DLDataType type);

/// The bits of `value` as an f32 or an f64.
int64_t encodeFloat(double value, DLDataType type);

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_ELEMENTTYPE_H
