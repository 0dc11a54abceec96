// Runs and times versions of one function on the same arguments.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_BENCH_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_BENCH_H

#include "tools/tilefuse/Launch.h"
#include "tools/tilefuse/tuner/FolderLock.h"

namespace tilefuse::driver {

class Bench {
public:
  /// `arguments` and `lock` must outlive it.
  static llvm::Expected<Bench> create(const tilefuse_function *function,
                                      DLDevice device,
                                      llvm::ArrayRef<Tensor> arguments,
                                      const FolderLock &lock);

  const tilefuse_call &getCall() const { return copies.front()->getCall(); }

  /// Lets another version of the function run here too.
  llvm::Error admit(const tilefuse_function *function);

  /// Runs once, on the original arguments and poisoned results.
  llvm::Expected<std::vector<Tensor>> run(const tilefuse_function *function);

  struct Comparison {
    /// Medians: of the seconds of one launch, and of their ratio in each turn.
    double first, second, ratio;
  };
  /// Times both in turns, so that a device that throttles slows both alike.
  llvm::Expected<Comparison> compare(const tilefuse_function *first,
                                     const tilefuse_function *second,
                                     int turns);

private:
  Bench(DLDevice device, llvm::ArrayRef<Tensor> arguments,
        const FolderLock &lock)
      : device(device), arguments(arguments), lock(&lock) {}

  llvm::Expected<double> takeTurn(const tilefuse_function *function);
  /// Those after which a kernel counts as hung.
  double getMostSeconds() const;

  DLDevice device;
  llvm::ArrayRef<Tensor> arguments;
  const FolderLock *lock;
  /// Launches go through these in rotation, so none finds its data in a cache.
  std::vector<std::unique_ptr<Launch>> copies;
  size_t next = 0;
  bool updatesArguments = false;
  /// Of the first function, roughly.
  double seconds = 0;
  int64_t launchesPerTurn = 1;
};

} // namespace tilefuse::driver

#endif
