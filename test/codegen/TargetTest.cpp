// The launcher's list of targets against the compiler's table of chips.
#include "dialect/tile/Chip.h"
#include "runtime/launcher/Targets.h"

#include <gtest/gtest.h>

#include <map>

namespace tilefuse {
namespace {

TEST(Targets, LauncherKnowsEveryChip) {
  std::map<std::string, int64_t> compiled, launched;
  for (const tile::Chip &chip : tile::Chip::all())
    if (!chip.isCpu())
      compiled[chip.name.str()] =
          chip.backend == tile::Chip::Backend::Nvptx ? chip.sharedBytes : 0;
  for (const runtime::CudaTarget &target : runtime::getCudaTargets())
    launched[target.name] = target.sharedBytes;
  for (const char *target : runtime::getHipTargets())
    launched[target] = 0;
  EXPECT_EQ(launched, compiled);
}

} // namespace
} // namespace tilefuse
