// A stand-in for libamdhip64.so.7 that records what it is asked, and refuses
// what the real runtime refuses. Its memory is the host's, and no kernel runs.
// Devices 0 and 1 are gfx942, 2 is gfx1100, and 3 is a chip without a target.
#ifndef TILEFUSE_TEST_RUNTIME_FAKEHIP_H
#define TILEFUSE_TEST_RUNTIME_FAKEHIP_H

#include <cstdint>
#include <string>
#include <vector>

namespace tilefuse::runtime::test {

struct FakeHip {
  static constexpr int processors = 304;

  struct Launch {
    std::string kernel;
    unsigned grid, block, sharedBytes;
    void *stream;
    int device;
    /// The first 8 bytes of each.
    std::vector<int64_t> parameters;
  };
  struct Thread {
    int device = 0;
    /// What hipGetLastError would give.
    int lastError = 0;
  };

  static FakeHip &get();
  static Thread &getThread();

  // Set by tests.
  bool recording = true;
  /// How many parameters to record, since a launch does not say.
  size_t parameterCount = 0;
  std::string missingKernel;
  int loadError = 0, launchError = 0;

  std::vector<Launch> launches;
  int loads = 0, unloads = 0;
};

} // namespace tilefuse::runtime::test

#endif // TILEFUSE_TEST_RUNTIME_FAKEHIP_H
