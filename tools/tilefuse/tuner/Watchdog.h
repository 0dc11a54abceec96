// Protects a search from a kernel that hangs.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_WATCHDOG_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_WATCHDOG_H

#include <string>

namespace tilefuse::driver {

/// Ends the process if it lives longer than `seconds`, unless those are 0.
/// Nothing less stops a kernel.
class Watchdog {
public:
  explicit Watchdog(double seconds);
  ~Watchdog();

  /// The line to print then. Not to be set while a watchdog lives.
  static void setMessage(std::string line);
};

} // namespace tilefuse::driver

#endif
