#include "tools/tilefuse/tuner/Guards.h"

#include <cmath>
#include <csignal>
#include <fcntl.h>
#include <sys/file.h>
#include <tuple>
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

static std::string &getMessage() {
  static std::string message;
  return message;
}

void Watchdog::setMessage(std::string line) { getMessage() = std::move(line); }

Watchdog::Watchdog(double seconds) {
  struct sigaction action{};
  action.sa_handler = [](int) {
    std::ignore =
        write(STDERR_FILENO, getMessage().data(), getMessage().size());
    _exit(1);
  };
  sigaction(SIGALRM, &action, nullptr);
  alarm(static_cast<unsigned>(std::ceil(seconds)));
}

Watchdog::~Watchdog() { alarm(0); }
