// This file is compiled with exceptions. Ours pass through code that is not,
// much as a longjmp would, and install no signal handler as LLVM's own crash
// recovery does.
#include "codegen/FatalErrors.h"

#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>
#include <pthread.h>

using namespace llvm;

namespace tilefuse {
namespace {

/// Passes recurse along chains of ops, and a caller's thread may have little
/// stack. Only the pages that are used take memory.
constexpr size_t stackBytes = size_t{128} << 20;

thread_local int catchers = 0;
thread_local SmallVector<void (*)(), 4> actions;

/// These are the handlers of this library's own hidden copy of LLVM.
void installHandlers() {
  install_fatal_error_handler([](void *, const char *reason, bool) {
    if (catchers > 0)
      throw std::runtime_error(reason);
    errs() << "tilefuse: fatal error in LLVM: " << reason << '\n';
  });
  install_bad_alloc_error_handler(
      [](void *, const char *, bool) { throw std::bad_alloc(); });
}

Error catchOnThisThread(function_ref<void()> work) {
  static std::once_flag installed;
  std::call_once(installed, installHandlers);
  const size_t outerActions = actions.size();
  const void *trace = SavePrettyStackState();
  auto recover = [&] {
    --catchers;
    RestorePrettyStackState(trace);
    while (actions.size() > outerActions)
      actions.pop_back_val()();
  };
  try {
    ++catchers;
    work();
    --catchers;
    return Error::success();
  } catch (const std::bad_alloc &) {
    recover();
    return createStringError(std::errc::not_enough_memory, "out of memory");
  } catch (const std::exception &error) {
    recover();
    return createStringError(Twine("internal error of the compiler: ") +
                             error.what());
  }
}

/// False if the process can have no such thread.
bool runOnLargeStack(function_ref<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stackBytes);
  auto start = [](void *given) -> void * {
    (*static_cast<function_ref<void()> *>(given))();
    return nullptr;
  };
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, start, &work) == 0;
  pthread_attr_destroy(&attributes);
  if (started)
    pthread_join(thread, nullptr);
  return started;
}

} // namespace

Error catchFatalErrors(function_ref<void()> work) {
  std::optional<Error> error;
  auto attempt = [&] {
    try {
      error = catchOnThisThread(work);
    } catch (const std::bad_alloc &) {
      // Not even the message fitted. It must not end the thread.
      error.reset();
    }
  };
  // An outer call has made the stack already.
  if (catchers > 0 || !runOnLargeStack(attempt))
    attempt();
  if (!error)
    throw std::bad_alloc();
  return std::move(*error);
}

OnFatalError::OnFatalError(void (*action)()) { actions.push_back(action); }

OnFatalError::~OnFatalError() { actions.pop_back(); }

} // namespace tilefuse
