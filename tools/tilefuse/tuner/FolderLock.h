// Protects a search from other tuners.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_FOLDERLOCK_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_FOLDERLOCK_H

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

} // namespace tilefuse::driver

#endif
