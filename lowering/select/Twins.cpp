// A main loop whose length is open is scheduled for long sequences. Its twin is
// a second kernel for short ones, and each launch gives the work tiles to the
// one with the lower estimate. A third would not repay its compile time.

#include "lowering/select/Twins.h"

#include "lowering/select/Overrides.h"
#include "lowering/select/WarpgroupCost.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

/// What each further kernel must gain, on average, to repay its compile time.
static constexpr double leastGain = 0.04;

static bool mayHaveTwin(Operation *op, const MainLoopTraits &traits) {
  tile::Schedule own = tile::scheduleOverrides(op);
  return !setsTiles(own) && !own.smallTiles && isFedByTma(op, traits, own) &&
         ShapedType::isDynamic(traits.length) && !traits.isRagged &&
         !traits.prologue && !traits.epilogue && !traits.hasFloat8Scores &&
         !traits.tableColumns;
}

SmallVector<MainLoopTraits, 0>
tilefuse::makeTwins(Operation *op, ArrayRef<MainLoopTraits> loops) {
  if (loops.empty() || !llvm::all_of(loops, [&](const MainLoopTraits &traits) {
        return mayHaveTwin(op, traits);
      }))
    return {};
  const tile::Chip &chip = tile::Chip::of(op);
  // Untuned, so that tuning one kernel does not remove another.
  auto choose = [&](const MainLoopTraits &traits) {
    return *chooseMainLoopTiles(op, traits, "");
  };
  SmallVector<MainLoopTraits, 0> twins(loops);
  double alone = 0, paired = 0;
  for (MainLoopTraits &twin : twins) {
    MainLoopTiles first = choose(twin);
    twin.samples.append(listSamples(twin, shortLengths));
    for (SampleLaunch &sample : twin.samples)
      sample.rivalCycles = estimateSample(first, chip, twin, sample);
    alone += rateOnSamples(first, chip, twin);
    paired += rateOnSamples(choose(twin), chip, twin);
  }
  if (alone < paired * std::pow(1 + leastGain, loops.size()))
    return {};
  return twins;
}
