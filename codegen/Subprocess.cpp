#include "codegen/Subprocess.h"

#include "codegen/TemporaryFile.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Program.h"

#include <csignal>
#include <future>
#include <sys/wait.h>

using namespace llvm;

namespace tilefuse {

/// Says whether the child ended by itself. It is not reaped, so its id cannot
/// pass to another process before the kill.
static bool endWithin(pid_t child, std::chrono::seconds limit) {
  const std::future<void> ended = std::async(std::launch::async, [child] {
    siginfo_t unused;
    sys::RetryAfterSignal(-1, waitid, P_PID, child, &unused, WEXITED | WNOWAIT);
  });
  if (ended.wait_for(limit) == std::future_status::ready)
    return true;
  kill(child, SIGKILL);
  return false;
}

Expected<std::string> runProgram(ArrayRef<StringRef> command,
                                 std::chrono::seconds limit) {
  auto log = TemporaryFile::create("log");
  if (!log)
    return log.takeError();
  std::string problem;
  bool didNotStart = false;
  const sys::ProcessInfo child = sys::ExecuteNoWait(
      command.front(), command, std::nullopt,
      {StringRef(), StringRef(log->path()), StringRef(log->path())},
      /*MemoryLimit=*/0, &problem, &didNotStart);
  if (didNotStart)
    return createStringError("cannot run " + command.front() + ": " + problem);
  const bool inTime = endWithin(child.Pid, limit);
  const int status = sys::Wait(child, std::nullopt, &problem).ReturnCode;
  if (!inTime)
    return createStringError(formatv("{0} was stopped after {1} seconds",
                                     command.front(), limit.count()));
  Expected<std::string> output = log->read();
  if (!output || status == 0)
    return output;
  return createStringError(formatv("{0} failed with status {1}: {2}{3}",
                                   command.front(), status, problem,
                                   StringRef(*output).trim()));
}

} // namespace tilefuse
