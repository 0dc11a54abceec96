// Which targets' code runs on which GPU. The launcher cannot ask the compiler's
// table of chips, so a test holds the two together.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_TARGETS_H
#define TILEFUSE_RUNTIME_LAUNCHER_TARGETS_H

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tilefuse::runtime {

/// NVIDIA's compute capability.
struct Capability {
  auto operator<=>(const Capability &) const = default;

  int major = 0;
  int minor = 0;
};

struct CudaTarget {
  /// Whether a driver can compile this target's PTX for such a device.
  bool runsOn(Capability device) const {
    return std::string_view(name).ends_with('a') ? device == capability
                                                 : device >= capability;
  }
  /// Whether the cubin will do too.
  bool isNativeTo(Capability device) const {
    return runsOn(device) && device.major == capability.major;
  }

  const char *name;
  Capability capability;
  /// The most shared memory that one of its kernels asks for.
  int64_t sharedBytes;
};

/// Oldest first.
std::span<const CudaTarget> getCudaTargets();
std::span<const char *const> getHipTargets();

/// The targets that run on a GPU, best first. Those that may want more than
/// its `sharedBytes` come last: they serve only for smaller kernels.
std::vector<const char *> listCudaTargets(Capability device,
                                          int64_t sharedBytes);
/// At most one, since a code object runs on just its own architecture.
std::vector<const char *> listHipTargets(std::string_view architecture);

/// "gfx942" for "gfx942:sramecc+:xnack-". Our code objects run with each
/// feature on or off. A name of any other form is returned whole.
std::string_view dropFeatures(std::string_view architecture);

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_TARGETS_H
