#include "tools/tilefuse/tuner/Watchdog.h"

#include <cmath>
#include <csignal>
#include <tuple>
#include <unistd.h>

using namespace tilefuse::driver;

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
