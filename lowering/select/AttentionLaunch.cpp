#include "lowering/select/AttentionLaunch.h"

#include "lowering/emit/attention/Attention.h"
#include "lowering/emit/attention/Decoding.h"
#include "lowering/emit/attention/MaskAnalysis.h"
#include "lowering/emit/attention/RuleChoice.h"
#include "lowering/emit/attention/Rules.h"
#include "lowering/select/Bf16x6Schedule.h"
#include "lowering/select/Neighbours.h"
#include "lowering/select/Overrides.h"
#include "lowering/select/Twins.h"
#include "lowering/select/WarpgroupCost.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

/// For a kernel whose rows run along `rows`, and which loads these matrices.
/// The caller fills in the matmuls.
static MainLoopTraits describe(const AttentionProblem &problem, Position rows,
                               ArrayRef<Heads> matrices) {
  constexpr int64_t swizzledRows =
      tile::SharedType::alignment / tile::SharedType::swizzle;
  ArrayRef<int64_t> own = problem.query.type().getShape();
  ArrayRef<int64_t> other = problem.key.type().getShape();
  if (rows == Key)
    std::swap(own, other);
  MainLoopTraits traits = {
      .element = problem.element,
      .length = own[LengthAxis],
      .hasColumnTerms = rows == Key,
      .aligned = true,
      .gathers = problem.sequences.keysInOnePage(swizzledRows) < swizzledRows,
      .widens = problem.key.type().getElementType() !=
                problem.query.type().getElementType(),
      .isMasked = !problem.mask.empty(),
      .maskReads = problem.maskReads(),
      .isRagged = problem.sequences.isRagged(),
      .window = findWindow(problem.mask)};
  traits.isBf16x6 = !traits.widens && takesBf16x6(problem.op, problem.element,
                                                  problem.key.dimension(),
                                                  problem.value.dimension());
  // Sequences with lengths of their own get the same tiles in any batch.
  if (!traits.isRagged) {
    traits.columnLength = other[LengthAxis];
    if (!ShapedType::isDynamicShape(own.take_front(LengthAxis)))
      traits.heads = own[BatchAxis] * own[HeadAxis];
  }
  traits.samples = listSamples(traits, longLengths);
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

/// Whether dense sequences take the decoding kernel: for one query, or for work
/// tiles so few and so long that split-K pays. It gives no statistics.
static bool decodesDense(fuse::AttentionOp op,
                         const AttentionProblem &problem) {
  if (problem.sequences.isRagged() || problem.view(op.getStatistics()))
    return false;
  ArrayRef<int64_t> queries = problem.query.type().getShape();
  if (queries[LengthAxis] == 1)
    return true;
  if (problem.hasFloat8Scores())
    return false;
  tile::Schedule own = tile::scheduleOverrides(op);
  if (own.decoding || setsTiles(own))
    return own.decoding == 1;
  // The deterministic clause gives a sequence the same bits in any batch.
  if (op.getDeterministic() || tile::Chip::of(op).isCpu() ||
      !problem.approximate || op.getBlockSize() || findWindow(problem.mask) ||
      ShapedType::isDynamicShape(queries))
    return false;
  // The merge takes as long for a query as a work tile does for a key or so.
  // tilefuse/ops/direct_attention.py applies these limits to a call's sizes.
  constexpr int64_t tileRows = 64, mostWorkTiles = 64, fewestKeys = 1024;
  int64_t heads = queries[BatchAxis] * queries[HeadAxis];
  return problem.key.type().getShape()[LengthAxis] >=
             std::max(fewestKeys, heads * queries[LengthAxis]) &&
         heads * llvm::divideCeilSigned(queries[LengthAxis], tileRows) <=
             mostWorkTiles;
}

static void record(NamedAttrList &loops, StringRef loop,
                   const MainLoopTiles &tiles, MLIRContext *context) {
  loops.append(loop, tile::MainLoopAttr::get(
                         context, tiles.maxOutput,
                         tile::ScheduleAttr::get(context, tiles.schedule),
                         tiles.time.fixed, tiles.time.perBlock));
}

/// What a formula of the plan comes to. Nothing if the sizes of each launch
/// decide.
static std::optional<bool> fold(const AttentionProblem &problem,
                                function_ref<Value(TileBuilder &)> formula) {
  Block scratch;
  TileBuilder b(problem.op->getLoc(), problem.op->getContext());
  b.setInsertionPointToEnd(&scratch);
  std::optional<int64_t> constant = getConstantIntValue(formula(b));
  return constant ? std::optional(*constant != 0) : std::nullopt;
}

/// The function's wish for five matmuls or seven, or else the tuner's, which it
/// notes for the kernel that it was timing.
static tile::Schedule::Field findRuleWish(const AttentionProblem &problem,
                                          StringRef launch) {
  // A function's own tiles are meant for the plain loops.
  tile::Schedule own = tile::scheduleOverrides(problem.op);
  if (setsTiles(own))
    return own.fiveMatmuls.value_or(0);
  for (StringRef loop : {StringRef(fiveMatmulLoop), StringRef("keys"),
                         StringRef("queries"), StringRef("measure")})
    for (const std::string &name : {loop.str(), getSmallTwin(loop)})
      if (tile::Schedule::Field wish =
              getOverrides(problem.op, getKernelName(launch, name)).fiveMatmuls)
        return wish;
  return std::nullopt;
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
  // With this clause, the size of the batch must not choose the tiles.
  if (op.getDeterministic()) {
    traits.heads = ShapedType::kDynamic;
    traits.samples = listSamples(traits, longLengths);
  }
  traits.depths = {problem.key.dimension()};
  traits.outputs = {problem.value.dimension()};
  traits.hasFloat8Scores = problem.hasFloat8Scores();
  traits.hasFloat8Values = problem.hasFloat8Values();
  traits.hasLists = op.getBlockSize().has_value();
  traits.isLatent = op->hasAttr(fuse::latentAttribute);
  auto add = [&](StringRef loop, const MainLoopTraits &own) {
    FailureOr<MainLoopTiles> tiles =
        chooseMainLoopTiles(op, own, getKernelName(launch, loop));
    if (succeeded(tiles))
      record(loops, loop, *tiles, op.getContext());
    return LogicalResult(tiles);
  };

  int64_t queries = problem.query.type().getShape()[LengthAxis];
  // With a cache, each sequence goes to the kernel that suits its own queries.
  bool isCached = problem.sequences.isCached();
  bool mayDiffer = isCached && (ShapedType::isDynamic(queries) ||
                                problem.sequences.isPacked(Query));
  bool decodes = isCached ? mayDiffer || queries <= mostDecodedTokens
                          : decodesDense(op, problem);
  if (decodes) {
    MainLoopTraits few = traits;
    few.fewRows = guessDecodedRows(problem);
    few.isBf16x6 = false;
    if (failed(add(decodeLoop, few)))
      return failure();
  }
  if (decodes && !mayDiffer)
    return success();
  SmallVector<MainLoopTraits, 0> twins;
  if (!op.getDeterministic())
    twins = makeTwins(op, traits);
  if (failed(add(forwardLoop, traits)))
    return failure();
  return twins.empty() ? success() : add(getSmallTwin(forwardLoop), twins[0]);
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

/// Nothing if the sizes of each launch decide.
static std::optional<bool> takesFiveMatmuls(const AttentionProblem &problem,
                                            StringRef launch,
                                            const MainLoopTraits &traits,
                                            const GradientLoop &loop) {
  if (tile::Schedule::Field wish = findRuleWish(problem, launch))
    return wish == 1;
  // dQ's matmul has 64 or 128 columns, which other heads pad, and at 64
  // it only gains beside wide blocks. A captured tensor's gradient would spill.
  // Under a table, key blocks do not move in step, and wait for each other.
  bool fillsBlocks = *llvm::min_element(traits.depths) >= 96 ||
                     (traits.depths == tile::Index{64, 64} &&
                      !traits.hasBusyRegions() && !traits.readsEachScore);
  if (!fillsBlocks || loop.captures != GradientLoop::Ignore ||
      traits.tableColumns || (traits.maskReads && traits.readsEachScore))
    return false;
  tile::Schedule::Field splitK =
      getOverrides(problem.op, getKernelName(launch, loop.name)).splitK;
  return fold(problem, [&](TileBuilder &b) {
    return repaysFiveMatmuls(b, problem, splitK);
  });
}

static LogicalResult selectSevenMatmuls(fuse::AttentionGradientOp op,
                                        StringRef launch,
                                        ArrayRef<GradientLoop> seven,
                                        ArrayRef<MainLoopTraits> allTraits,
                                        bool isTwin, NamedAttrList &loops) {
  bool overlaps = tile::Chip::of(op).hasDependentLaunch;
  StringRef first = seven.empty() ? "" : seven.front().name;
  auto getName = [&](const GradientLoop &loop) {
    return isTwin ? getSmallTwin(loop.name) : loop.name.str();
  };
  for (auto [index, loop] : llvm::enumerate(seven)) {
    std::string name = getKernelName(launch, getName(loop));
    // The longer work tiles, those of keys, are better started first. But a
    // kernel with a fixed share for each workgroup could not fill in for them.
    bool mayFollow = overlaps && loop.rows == Query && seven.size() > 1 &&
                     loop.captures == GradientLoop::Ignore;
    // A loop that measures terms needs the tiles of the next, which adds them.
    size_t model = index + (loop.captures == GradientLoop::Measure);
    FailureOr<MainLoopTiles> tiles = chooseMainLoopTiles(
        op, allTraits[model], getKernelName(launch, getName(seven[model])));
    if (failed(tiles))
      return failure();
    // Ping-pong would deadlock: a reduction across warpgroups would wait for
    // one that is itself blocked at the ping-pong barrier.
    if (loop.captures != GradientLoop::Ignore)
      tiles->schedule.pingPong = std::nullopt;
    if (mayFollow &&
        (tiles->schedule.persistent == 0 || tiles->schedule.workQueue == 1) &&
        getOverrides(op, name).dependentLaunch != 0)
      first = seven[1].name;
    // Loops share only what they read, unless one measures for the next.
    // Starting a kernel early that reads the results of the one before saves
    // less than a microsecond, and slows a norm's backward pass.
    if (overlaps && loop.name != first &&
        (loop.rows == Key || loop.captures == GradientLoop::Ignore))
      tiles->schedule.dependentLaunch =
          getOverrides(op, name).dependentLaunch.value_or(1);
    record(loops, getName(loop), *tiles, op.getContext());
  }
  return success();
}

static LogicalResult selectBackward(fuse::AttentionGradientOp op,
                                    const AttentionProblem &problem,
                                    StringRef launch, NamedAttrList &loops) {
  SmallVector<GradientLoop> five = listGradientLoops(op, problem, KeyLoop::All);
  if (const GradientLoop &all = five.back();
      all.queries && all.own && all.values) {
    std::string name = getKernelName(launch, all.name);
    MainLoopTraits traits = describe(op, problem, all);
    std::optional<bool> takes = takesFiveMatmuls(problem, launch, traits, all);
    if (takes != false &&
        isPlainWarpgroupLoop(op, traits, getOverrides(op, name))) {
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
  auto traits = llvm::map_to_vector<0>(seven, [&](const GradientLoop &loop) {
    return describe(op, problem, loop);
  });
  SmallVector<MainLoopTraits, 0> twins = makeTwins(op, traits);
  if (failed(selectSevenMatmuls(op, launch, seven, traits, /*isTwin=*/false,
                                loops)))
    return failure();
  return twins.empty() ? success()
                       : selectSevenMatmuls(op, launch, seven, twins,
                                            /*isTwin=*/true, loops);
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
