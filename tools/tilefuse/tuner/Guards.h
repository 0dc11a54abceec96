// What protects a search from other tuners, and from a kernel that hangs.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_GUARDS_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_GUARDS_H

#include <string>

namespace tilefuse::driver {

/// Tuners whose files share a folder take turns at running kernels and at
/// writing. Where the file system has no locks, they do not.
class FolderLock {
public:
  explicit FolderLock(const std::string &folder);
  FolderLock(const FolderLock &) = delete;
  FolderLock &operator=(const FolderLock &) = delete;
  ~FolderLock();

  class Held {
  public:
    explicit Held(const FolderLock &lock);
    ~Held();

  private:
    int file;
  };

private:
  int file;
};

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
