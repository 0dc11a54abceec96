// Tunes one function by climbing. Each round compiles all neighbours of the
// best schedules so far, side by side, then checks and times them one after
// another.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_SEARCH_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_SEARCH_H

#include "codegen/Compiler.h"
#include "runtime/launcher/Module.h"
#include "tools/tilefuse/Launch.h"

#include <chrono>

namespace tilefuse::driver {

class Search {
public:
  using Clock = std::chrono::steady_clock;

  struct Task {
    /// Called from several threads, since each needs a compiler of its own.
    std::function<llvm::Expected<std::unique_ptr<Compiler>>()> createCompiler;
    size_t function;
    DLDevice device;
    llvm::ArrayRef<Tensor> arguments;
    /// See `agree`.
    int precision;
  };

  struct Progress {
    /// Candidates that did not compile, spilled, or repeated another; that gave
    /// other results; and that were timed.
    int64_t pruned = 0, wrong = 0, timed = 0;
    double defaultSeconds = 0, bestSeconds = 0;
  };

  /// Runs the function with its default schedules.
  static llvm::Expected<std::unique_ptr<Search>> start(Task task);

  /// Goes on until no neighbour is faster, or until the deadline.
  llvm::Error run(Clock::time_point deadline,
                  llvm::function_ref<void()> reportProgress);

  const std::vector<Tensor> &getResults() const { return expected; }
  const Progress &getProgress() const { return progress; }
  TunedFunction getBest() const { return describe(best->schedules); }

private:
  struct Trial {
    KernelSchedules schedules;
    CompiledVariant compiled;
    /// The launch uses the module, so it goes first.
    std::unique_ptr<runtime::Module> module;
    std::unique_ptr<Launch> launch;
  };

  explicit Search(Task task) : task(std::move(task)) {}

  TunedFunction describe(KernelSchedules schedules) const;
  llvm::Error compile(Compiler &compiler, Trial &trial) const;
  /// Leaves out those that do not compile, or that the deadline cuts off.
  std::vector<std::unique_ptr<Trial>>
  compileAll(llvm::ArrayRef<KernelSchedules> candidates,
             Clock::time_point deadline);
  bool isWorthTiming(const Trial &trial);
  llvm::Error load(Trial &trial);
  /// Makes the trial the best one if it is right and faster.
  llvm::Error challenge(std::unique_ptr<Trial> trial);

  Task task;
  std::unique_ptr<Compiler> compiler;
  /// What the arguments and the device call for.
  size_t variant = 0;
  std::string target;
  std::vector<Tensor> expected;
  std::unique_ptr<Trial> best;
  /// Overrides that were compiled, and whole schedules that came of them.
  std::set<KernelSchedules> asked, seen;
  Progress progress;
};

} // namespace tilefuse::driver

#endif
