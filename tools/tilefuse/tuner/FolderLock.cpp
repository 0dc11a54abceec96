#include "tools/tilefuse/tuner/FolderLock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

using namespace tilefuse::driver;

FolderLock::FolderLock(const std::string &folder)
    : file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

FolderLock::~FolderLock() {
  if (file >= 0)
    close(file);
}

FolderLock::Held::Held(const FolderLock &lock) : file(lock.file) {
  flock(file, LOCK_EX);
}

FolderLock::Held::~Held() { flock(file, LOCK_UN); }
