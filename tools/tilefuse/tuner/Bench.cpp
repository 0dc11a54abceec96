#include "tools/tilefuse/tuner/Bench.h"

#include "tools/tilefuse/tuner/Watchdog.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;

/// Several times the last cache of a GPU.
constexpr uint64_t rotatedBytes = uint64_t{256} << 20;
constexpr uint64_t mostCopies = 64;
constexpr double turnSeconds = 2e-3, leastLaunchSeconds = 2e-6;
constexpr double firstLaunchSeconds = 300;

static double findMedian(std::vector<double> values) {
  sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Expected<Bench> Bench::create(const tilefuse_function *function,
                              DLDevice device, ArrayRef<Tensor> arguments,
                              const FolderLock &lock) {
  Bench bench(device, arguments, lock);
  uint64_t bytes = 0;
  while (bytes < rotatedBytes && bench.copies.size() < mostCopies) {
    if (Error error = Launch::prepare(function, device, arguments)
                          .moveInto(bench.copies.emplace_back()))
      return error;
    bytes += bench.copies.back()->countBytes();
  }
  bench.updatesArguments =
      any_of(seq(tilefuse_result_count(function)), [&](size_t index) {
        return tilefuse_result_at(function, index)->updates >= 0;
      });

  // The first turn warms the device up.
  const FolderLock::Held held(lock);
  for (int turn = 0; turn < 3; ++turn) {
    if (Error error = bench.takeTurn(function).moveInto(bench.seconds))
      return error;
    bench.launchesPerTurn = std::lround(
        std::ceil(turnSeconds / std::max(bench.seconds, leastLaunchSeconds)));
  }
  return bench;
}

double Bench::getMostSeconds() const {
  // A CPU may be busy with anything else.
  if (device.device_type == kDLCPU)
    return 0;
  return seconds > 0 ? 5 + 100 * seconds : firstLaunchSeconds;
}

Error Bench::admit(const tilefuse_function *function) {
  for (std::unique_ptr<Launch> &copy : copies)
    if (Error error = copy->admit(function))
      return error;
  return Error::success();
}

Expected<std::vector<Tensor>> Bench::run(const tilefuse_function *function) {
  Launch &launch = *copies.front();
  if (Error error = launch.restoreArguments(arguments))
    return error;
  if (Error error = launch.poisonResults())
    return error;
  {
    const FolderLock::Held held(*lock);
    const Watchdog watchdog(getMostSeconds());
    if (Error error = timeOnDevice(device, [&] {
                        return launch.enqueue(function);
                      }).takeError())
      return error;
  }
  return launch.download();
}

Expected<double> Bench::takeTurn(const tilefuse_function *function) {
  auto enqueue = [&](int64_t count) -> Error {
    for (int64_t launch = 0; launch < count; ++launch)
      if (Error error = copies[next++ % copies.size()]->enqueue(function))
        return error;
    return Error::success();
  };
  int64_t launches = launchesPerTurn;
  if (updatesArguments) {
    // A second launch on a copy would meet, say, a longer or a full cache.
    launches = std::min<int64_t>(launches, std::ssize(copies));
    for (int64_t launch = 0; launch < launches; ++launch)
      if (Error error =
              copies[(next + launch) % copies.size()]->restoreArguments(
                  arguments))
        return error;
  }
  const Watchdog watchdog(getMostSeconds());
  // The clock then starts on a busy device, whose queue the host can fill.
  if (Error error = enqueue(updatesArguments ? 0 : 1 + launches / 8))
    return error;
  Expected<double> total =
      timeOnDevice(device, [&] { return enqueue(launches); });
  if (!total)
    return total;
  return *total / static_cast<double>(launches);
}

Expected<Bench::Comparison> Bench::compare(const tilefuse_function *first,
                                           const tilefuse_function *second,
                                           int turns) {
  const FolderLock::Held held(*lock);
  std::vector<double> times[2], ratios;
  for (int turn = 0; turn < turns; ++turn) {
    // Whichever goes first may find faster clocks.
    for (int side : {turn % 2, 1 - turn % 2})
      if (Error error = takeTurn(side == 0 ? first : second)
                            .moveInto(times[side].emplace_back()))
        return error;
    ratios.push_back(times[0].back() / times[1].back());
  }
  return Comparison{findMedian(times[0]), findMedian(times[1]),
                    findMedian(ratios)};
}
