// Fields go by their keys in a tuning file, which dialect/tile/Schedule.cpp
// lists. Split-K (`splits`) and the partial sums of a split reduction (`parts`)
// are left alone: their best values follow the batch, and one schedule serves
// all sizes.

#include "tools/tilefuse/tuner/Neighbours.h"

#include "llvm/Support/MathExtras.h"

using namespace tilefuse;

std::vector<ScheduleFields> driver::listSteps(const ScheduleFields &chosen) {
  std::vector<ScheduleFields> steps;
  // The small helpers of attention have a fixed schedule, with no rows.
  if (!chosen.contains("rows"))
    return steps;
  auto vary = [&](const char *field, auto change) {
    if (auto found = chosen.find(field); found != chosen.end())
      for (int64_t value : change(found->second))
        if (value >= 0 && value != found->second)
          steps.push_back({{field, value}});
  };
  using Values = std::vector<int64_t>;
  auto scale = [](int64_t n) { return Values{2 * n, n / 2}; };
  auto count = [](int64_t n) { return Values{n + 1, n - 1}; };
  auto flip = [](int64_t n) { return Values{1 - n}; };

  const bool isAttention = chosen.contains("depth");
  // Only a warpgroup schedule has ping-pong, whose key is "turns".
  const bool hasWarpgroups = chosen.contains("turns");
  if (isAttention)
    vary("columns", [](int64_t n) {
      return Values{n + 16, n - 16, n + 32, n - 32, n + 48};
    });
  if (hasWarpgroups) {
    // These choose other main loops, and are absent where they are off.
    steps.push_back({{"small_tiles", !chosen.contains("small_tiles")}});
    // Only the forward pass rotates its loop.
    if (auto rotates = chosen.find("rotate");
        rotates != chosen.end() && rotates->second == 0)
      steps.push_back({{"five_matmuls", !chosen.contains("five_matmuls")}});
    vary("rows", [](int64_t n) { return Values{n + 64, n - 64}; });
  } else {
    for (const char *field : {"row_threads", "warps", "rows", "cluster"})
      vary(field, scale);
  }
  if (chosen.contains("row_threads") && chosen.contains("warps"))
    for (size_t way : {0, 1})
      steps.push_back({{"row_threads", scale(chosen.at("row_threads"))[way]},
                       {"warps", scale(chosen.at("warps"))[way]}});
  vary("columns", scale);
  if (chosen.contains("cluster")) {
    // Whole warps that give each thread a few vectors, and waste the least.
    const int64_t vectors =
        chosen.at("columns") / chosen.at("vector") / chosen.at("cluster");
    for (int64_t share = 1; share <= 5 && vectors > 32 * share; ++share)
      vary("row_threads", [&](int64_t) {
        return Values{llvm::divideCeilSigned(vectors, 32 * share) * 32};
      });
    // Only the kernels of a split reduction read these two fields.
    for (int64_t overlap : {0, 1})
      steps.push_back({{"overlap", overlap}});
    for (int64_t depth : {32, 128})
      steps.push_back({{"depth", depth}});
    for (int64_t prefetch : {0, 1, 2})
      steps.push_back({{"prefetch", prefetch}});
  }
  for (const char *field : {"stages", "held", "resident"})
    vary(field, count);
  vary("section",
       [](int64_t n) { return Values{std::min<int64_t>(2 * n, 64), n / 3}; });
  if (chosen.contains("warps") && !chosen.contains("resident"))
    for (int64_t resident : {2, 4})
      steps.push_back({{"resident", resident}});
  for (const char *field : {"overlap", "persistent", "work_queue", "turns",
                            "bulk_store", "synchronous"})
    vary(field, flip);
  // Tiles are taken as meant for the plain loops, unless they say otherwise.
  for (const char *rule : {"small_tiles", "bf16x6"})
    if (chosen.contains(rule))
      for (ScheduleFields &step : steps)
        step.emplace(rule, 1);
  return steps;
}
