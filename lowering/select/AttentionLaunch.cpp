#include "lowering/select/AttentionLaunch.h"

#include "lowering/emit/attention/Attention.h"
#include "lowering/emit/attention/Decoding.h"
#include "lowering/emit/attention/Rules.h"
#include "lowering/select/Neighbours.h"
#include "lowering/select/Overrides.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

/// For a kernel whose rows run along `rows`, and which loads these matrices.
/// The caller fills in the matmuls.
static MainLoopTraits describe(const AttentionProblem &problem, Position rows,
                               ArrayRef<Heads> matrices) {
  constexpr int64_t swizzledRows =
      tile::SharedType::alignment / tile::SharedType::swizzle;
  MainLoopTraits traits = {
      .element = problem.element,
      .length = (rows == Query ? problem.query : problem.key)
                    .type()
                    .getShape()[LengthAxis],
      .hasColumnTerms = rows == Key,
      .aligned = true,
      .gathers = problem.sequences.keysInOnePage(swizzledRows) < swizzledRows,
      .widens = problem.key.type().getElementType() !=
                problem.query.type().getElementType(),
      .isMasked = !problem.mask.empty(),
      .maskReads = !problem.mask.getOps<fuse::ReadOp>().empty()};
  if (!problem.sequences.isRagged())
    traits.columnLength = (rows == Query ? problem.key : problem.query)
                              .type()
                              .getShape()[LengthAxis];
  for (const Heads &matrix : matrices) {
    traits.aligned &= matrix.type().hasAlignedRows();
    if (matrix.axis != rows)
      traits.streams.push_back(matrix.dimension());
  }
  Grain pairs;
  for (Region &region : problem.op->getRegions()) {
    pairs.refine(findGrainOfPairs(region));
    int64_t ops = llvm::count_if(region.getOps(), [](Operation &inner) {
      return !matchPattern(&inner, m_Constant());
    });
    traits.regionOps += ops;
    if (&region == &problem.weight)
      traits.dropoutOps = ops;
  }
  int64_t columns = pairs[rows == Query ? Key : Query];
  traits.readsEachScore = columns % MainLoopTraits::narrowestTable != 0;
  if (!traits.readsEachScore) {
    traits.tableRows = pairs[rows];
    traits.tableColumns = columns;
  }
  return traits;
}

/// How many rows a sequence usually has for each key head. Any number works.
static int64_t guessDecodedRows(const AttentionProblem &problem) {
  constexpr int64_t usualGroup = 8;
  ArrayRef<int64_t> queries = problem.query.type().getShape();
  int64_t keyHeads = problem.key.type().getShape()[HeadAxis];
  int64_t rows = queries[HeadAxis] > 0 && keyHeads > 0
                     ? queries[HeadAxis] / keyHeads
                     : usualGroup;
  if (queries[LengthAxis] > 0 && !problem.sequences.isPacked(Query))
    rows *= queries[LengthAxis];
  return rows;
}

static void record(NamedAttrList &loops, StringRef loop,
                   const MainLoopTiles &tiles, MLIRContext *context) {
  loops.append(loop, tile::MainLoopAttr::get(
                         context, tiles.maxOutput,
                         tile::ScheduleAttr::get(context, tiles.schedule)));
}

static LogicalResult selectForward(fuse::AttentionOp op,
                                   const AttentionProblem &problem,
                                   const fusion::AttentionLaunch &kernels,
                                   NamedAttrList &loops) {
  StringRef launch = *kernels.attention->op.getLaunch();
  SmallVector<Heads> loaded = {problem.key, problem.value};
  if (!kernels.prologue)
    loaded.push_back(problem.query);
  MainLoopTraits traits = describe(problem, Query, loaded);
  if (const fusion::Kernel *prologue = kernels.prologue)
    traits.prologue = describeNeighbour(*prologue->group, prologue->along);
  if (const fusion::Kernel *epilogue = kernels.epilogue) {
    traits.epilogue = describeNeighbour(*epilogue->group, epilogue->along);
    traits.furtherStores =
        std::ssize(epilogue->op.getOuts()) - !problem.view(op.getOutput());
  }
  traits.depths = {problem.key.dimension()};
  traits.outputs = {problem.value.dimension()};
  traits.hasFloat8Scores = problem.hasFloat8Scores();
  traits.hasFloat8Values = problem.hasFloat8Values();
  traits.isLatent = op->hasAttr(fuse::latentAttribute);
  auto add = [&](StringRef loop, int64_t fewRows) {
    traits.fewRows = fewRows;
    FailureOr<MainLoopTiles> tiles =
        chooseMainLoopTiles(op, traits, getKernelName(launch, loop));
    if (succeeded(tiles))
      record(loops, loop, *tiles, op.getContext());
    return LogicalResult(tiles);
  };

  int64_t queries = problem.query.type().getShape()[LengthAxis];
  bool isStep = queries == 1 && !problem.sequences.isRagged() &&
                !problem.view(op.getStatistics());
  // With a cache, each sequence goes to the kernel that suits its own queries.
  bool mayDiffer =
      ShapedType::isDynamic(queries) || problem.sequences.isPacked(Query);
  bool decodes = (problem.sequences.isCached() || isStep) &&
                 (mayDiffer || queries <= mostDecodedTokens);
  if (decodes && failed(add(decodeLoop, guessDecodedRows(problem))))
    return failure();
  return decodes && !mayDiffer ? success() : add(forwardLoop, /*fewRows=*/0);
}

static MainLoopTraits describe(fuse::AttentionGradientOp op,
                               const AttentionProblem &problem,
                               const GradientLoop &loop) {
  MainLoopTraits traits =
      describe(problem, loop.rows,
               {problem.query,
                problem.key,
                problem.value,
                {problem.view(op.getOutputGradient()), Query}});
  traits.depths = {problem.key.dimension()};
  if (loop.needsScoreGradient()) {
    traits.depths.push_back(problem.value.dimension());
    traits.heldBlocks =
        (loop.rows == Key) + !op.getAdjoint().empty() + problem.element.isF16();
  }
  if (loop.own)
    traits.outputs.push_back(problem.key.dimension());
  if (loop.values)
    traits.outputs.push_back(problem.value.dimension());
  traits.readsEachScore |= loop.captures != GradientLoop::Ignore;
  traits.addsToQueries = static_cast<bool>(loop.queries);
  return traits;
}

/// Of all batches and heads, if that is known.
static std::optional<int64_t> countKeys(const AttentionProblem &problem) {
  ArrayRef<int64_t> keys = problem.key.type().getShape().drop_back();
  if (!ShapedType::isStaticShape(keys))
    return std::nullopt;
  return llvm::product_of(keys);
}

/// Nothing if the sizes of each launch decide.
static std::optional<bool> takesFiveMatmuls(const AttentionProblem &problem,
                                            const MainLoopTraits &traits,
                                            const GradientLoop &loop) {
  tile::Schedule overrides = tile::scheduleOverrides(problem.op);
  // Other overrides are meant for seven.
  if (overrides != tile::Schedule())
    return overrides.fiveMatmuls == 1;
  // In smaller heads the exponentials limit both rules, and seven hide them
  // better. A captured tensor's gradient would spill. Under a table, key blocks
  // do not move in step, and wait for each other.
  if (*llvm::min_element(traits.depths) <= 96 ||
      loop.captures != GradientLoop::Ignore || traits.tableColumns ||
      (traits.maskReads && traits.readsEachScore))
    return false;
  int64_t queries = problem.query.type().getShape()[LengthAxis];
  std::optional<int64_t> keys = countKeys(problem);
  if ((ShapedType::isStatic(queries) && queries < fewestQueriesForFive) ||
      (keys && *keys < fewestKeysForFive))
    return false;
  return ShapedType::isStatic(queries) && keys ? std::optional(true)
                                               : std::nullopt;
}

/// Whether GQA is known to leave the loop over keys too few work tiles to keep
/// a chip busy, when a mask makes some of them short.
static bool hasFewKeyTiles(const AttentionProblem &problem) {
  constexpr int64_t enoughKeys = int64_t{200} * 128;
  return !problem.mask.empty() &&
         countKeys(problem).value_or(INT64_MAX) < enoughKeys &&
         problem.query.type().getShape()[HeadAxis] >
             problem.key.type().getShape()[HeadAxis];
}

static LogicalResult selectBackward(fuse::AttentionGradientOp op,
                                    const AttentionProblem &problem,
                                    StringRef launch, NamedAttrList &loops) {
  SmallVector<GradientLoop> five = listGradientLoops(op, problem, KeyLoop::All);
  if (const GradientLoop &all = five.back();
      all.queries && all.own && all.values) {
    std::string name = getKernelName(launch, all.name);
    MainLoopTraits traits = describe(op, problem, all);
    std::optional<bool> takes = takesFiveMatmuls(problem, traits, all);
    if (takes != false && allowsFiveMatmuls(op, traits, name)) {
      FailureOr<MainLoopTiles> tiles = chooseMainLoopTiles(op, traits, name);
      if (failed(tiles))
        return failure();
      // A loop that measures terms needs the tiles of the one that adds them.
      for (const GradientLoop &loop : five)
        record(loops, loop.name, *tiles, op.getContext());
      if (takes.has_value())
        return success();
    }
  }
  bool together = problem.view(op.getKeyGradient()) &&
                  fitTogether(op, problem.element, problem.key.dimension(),
                              problem.value.dimension());
  SmallVector<GradientLoop> seven = listGradientLoops(
      op, problem, together ? KeyLoop::KeysAndValues : KeyLoop::Keys);
  bool overlaps = tile::Chip::of(op).hasDependentLaunch;
  StringRef first = seven.empty() ? "" : seven.front().name;
  for (const GradientLoop &loop : seven) {
    std::string name = getKernelName(launch, loop.name);
    MainLoopTraits traits = describe(op, problem, loop);
    // The longer work tiles, those of keys, are better started first. But a
    // persistent kernel could not fill in for them.
    bool mayFollow = overlaps && loop.rows == Query && seven.size() > 1 &&
                     loop.captures == GradientLoop::Ignore;
    traits.fillsIn = mayFollow && hasFewKeyTiles(problem);
    FailureOr<MainLoopTiles> tiles = chooseMainLoopTiles(op, traits, name);
    if (failed(tiles))
      return failure();
    // Ping-pong would deadlock: a reduction across warpgroups would wait for
    // one that is itself blocked at the ping-pong barrier.
    if (loop.captures != GradientLoop::Ignore)
      tiles->schedule.pingPong = std::nullopt;
    if (mayFollow && tiles->schedule.persistent == 0 &&
        getOverrides(op, name).dependentLaunch != 0)
      first = seven[1].name;
    // Loops share only what they read, unless one measures for the next.
    if (overlaps && loop.name != first &&
        (loop.rows == Key || loop.captures == GradientLoop::Ignore))
      tiles->schedule.dependentLaunch =
          getOverrides(op, name).dependentLaunch.value_or(1);
    record(loops, loop.name, *tiles, op.getContext());
  }
  return success();
}

FailureOr<DictionaryAttr>
tilefuse::selectMainLoops(const fusion::AttentionLaunch &launch) {
  fuse::KernelOp kernel = launch.attention->op;
  IRMapping views = mapViews(kernel);
  NamedAttrList loops;
  auto forward = dyn_cast<fuse::AttentionOp>(kernel.getAttention());
  auto backward = dyn_cast<fuse::AttentionGradientOp>(kernel.getAttention());
  if (failed(forward ? selectForward(forward, {forward, views}, launch, loops)
                     : selectBackward(backward, {backward, views},
                                      *kernel.getLaunch(), loops)))
    return failure();
  return loops.getDictionary(kernel.getContext());
}
