// Compares the launcher's declarations of a driver with the vendor's.
#ifndef TILEFUSE_TEST_RUNTIME_SAMECALLS_H
#define TILEFUSE_TEST_RUNTIME_SAMECALLS_H

#include "runtime/launcher/GpuDriver.h"

#include <gtest/gtest.h>

namespace tilefuse::runtime::test {

/// Handles are opaque pointers, and enumerations are integers.
template <typename Ours, typename Theirs>
constexpr bool isPassedAlike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Pointee = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_void_v<Pointee>)
      return true;
    else
      return isPassedAlike<Pointee, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_same_v<Theirs, void *>) {
    return std::is_same_v<Ours, runtime::gpu::Address>;
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename OurResult, typename... Ours, typename TheirResult,
          typename... Theirs>
constexpr bool isCalledAlike(OurResult (*)(Ours...),
                             TheirResult (*)(Theirs...)) {
  return isPassedAlike<OurResult, TheirResult>() &&
         (isPassedAlike<Ours, Theirs>() && ...);
}

} // namespace tilefuse::runtime::test

/// Expands an entry of a driver's table, without linking to the symbol.
#define EXPECT_CALLED_ALIKE(member, symbol, ...)                               \
  EXPECT_TRUE(tilefuse::runtime::test::isCalledAlike(                          \
      decltype(Driver::member){}, decltype(&symbol){}))                        \
      << #symbol;

#endif // TILEFUSE_TEST_RUNTIME_SAMECALLS_H
