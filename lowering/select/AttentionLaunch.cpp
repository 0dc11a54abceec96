#include "lowering/select/AttentionLaunch.h"

#include "lowering/emit/attention/Attention.h"
#include "lowering/emit/attention/Decoding.h"
#include "lowering/emit/attention/RuleChoice.h"
#include "lowering/emit/attention/Rules.h"
#include "lowering/select/Bf16x6Schedule.h"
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
  traits.isBf16x6 = !traits.widens && takesBf16x6(problem.op, problem.element,
                                                  problem.key.dimension(),
                                                  problem.value.dimension());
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

/// The main loops that choose together.
static constexpr std::array<StringLiteral, 5> choosingLoops = {
    forwardLoop, fiveMatmulLoop, "keys", "queries", "measure"};

/// The function's wish for one of the fields that choose between main loops, or
/// else the tuner's, which it notes for the kernel that it was timing.
static tile::Schedule::Field
findChoice(const AttentionProblem &problem, StringRef launch,
           tile::Schedule::Field tile::Schedule::*field) {
  // A function's own tiles are meant for the plain loops.
  tile::Schedule own = tile::scheduleOverrides(problem.op);
  if (setsTiles(own))
    return (own.*field).value_or(0);
  for (StringRef loop : choosingLoops) {
    if (tile::Schedule::Field wish =
            getOverrides(problem.op, getKernelName(launch, loop)).*field)
      return wish;
    // A twin has small tiles anyway, and to say so is no wish.
    tile::Schedule::Field wish =
        getOverrides(problem.op, getKernelName(launch, getSmallTwin(loop))).*
        field;
    if (wish && (field != &tile::Schedule::smallTiles || wish == 0))
      return wish;
  }
  return std::nullopt;
}

namespace {
enum class TileSizes : uint8_t { Usual, Small, Both };
} // namespace

/// By the loop whose rows run along `rows`.
static FailureOr<TileSizes> chooseSizes(const AttentionProblem &problem,
                                        StringRef launch, StringRef loop,
                                        Position rows, MainLoopTraits traits) {
  tile::Schedule::Field wish =
      findChoice(problem, launch, &tile::Schedule::smallTiles);
  if (wish == 0 || traits.gathers || traits.hasFloat8Scores ||
      traits.tableColumns ||
      !isPlainWarpgroupLoop(problem.op, traits, getKernelName(launch, loop)))
    return TileSizes::Usual;
  if (wish == 1)
    return TileSizes::Small;
  if (problem.sequences.isRagged())
    return TileSizes::Usual;
  // Untuned, so that tuning one side does not turn the choice.
  FailureOr<MainLoopTiles> usual = chooseMainLoopTiles(problem.op, traits, "");
  traits.isSmall = true;
  FailureOr<MainLoopTiles> small = chooseMainLoopTiles(problem.op, traits, "");
  if (failed(usual) || failed(small))
    return failure();
  // Tuned tiles that do not say that they are small would not fit.
  bool isTuned = llvm::any_of(choosingLoops, [&](StringRef other) {
    return setsTiles(getOverrides(problem.op, getKernelName(launch, other)));
  });
  if (std::optional<bool> repays = fold(problem, [&](TileBuilder &b) {
        return repaysSmallTiles(b, problem, rows, *usual, *small);
      }))
    return *repays && !isTuned ? TileSizes::Small : TileSizes::Usual;
  // Others gain too rarely to be worth compiling twice.
  return *llvm::max_element(traits.streams) <= 64 && !traits.prologue &&
                 !traits.epilogue
             ? TileSizes::Both
             : TileSizes::Usual;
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
  traits.hasLists = op.getBlockSize().has_value();
  traits.isLatent = op->hasAttr(fuse::latentAttribute);
  auto add = [&](StringRef loop, int64_t fewRows, bool isSmall = false) {
    MainLoopTraits own = traits;
    own.isSmall = isSmall;
    own.fewRows = fewRows;
    own.isBf16x6 &= fewRows == 0;
    FailureOr<MainLoopTiles> tiles =
        chooseMainLoopTiles(op, own, getKernelName(launch, loop));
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
  if (decodes && !mayDiffer)
    return success();
  FailureOr<TileSizes> sizes =
      chooseSizes(problem, launch, forwardLoop, Query, traits);
  if (failed(sizes) ||
      failed(add(forwardLoop, /*fewRows=*/0, sizes == TileSizes::Small)))
    return failure();
  return sizes == TileSizes::Both
             ? add(getSmallTwin(forwardLoop), /*fewRows=*/0, /*isSmall=*/true)
             : success();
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
  if (tile::Schedule::Field wish =
          findChoice(problem, launch, &tile::Schedule::fiveMatmuls))
    return wish == 1;
  // dQ's matmul has 64 or 128 columns, which other heads would pad, and at 64
  // it only gains beside wide blocks. A captured tensor's gradient would spill.
  // Under a table, key blocks do not move in step, and wait for each other.
  bool fillsBlocks = *llvm::min_element(traits.depths) > 96 ||
                     (traits.depths == tile::Index{64, 64} &&
                      !traits.hasBusyRegions() && !traits.readsEachScore);
  if (!fillsBlocks || loop.captures != GradientLoop::Ignore ||
      traits.tableColumns || (traits.maskReads && traits.readsEachScore))
    return false;
  return fold(problem,
              [&](TileBuilder &b) { return repaysFiveMatmuls(b, problem); });
}

static LogicalResult selectSevenMatmuls(fuse::AttentionGradientOp op,
                                        const AttentionProblem &problem,
                                        StringRef launch,
                                        ArrayRef<GradientLoop> seven,
                                        bool isSmall, bool isTwin,
                                        NamedAttrList &loops) {
  bool overlaps = tile::Chip::of(op).hasDependentLaunch;
  StringRef first = seven.empty() ? "" : seven.front().name;
  for (const GradientLoop &loop : seven) {
    std::string own = isTwin ? getSmallTwin(loop.name) : loop.name.str();
    std::string name = getKernelName(launch, own);
    MainLoopTraits traits = describe(op, problem, loop);
    traits.isSmall = isSmall;
    // The longer work tiles, those of keys, are better started first. But a
    // kernel with a fixed share for each workgroup could not fill in for them.
    bool mayFollow = overlaps && loop.rows == Query && seven.size() > 1 &&
                     loop.captures == GradientLoop::Ignore;
    FailureOr<MainLoopTiles> tiles = chooseMainLoopTiles(op, traits, name);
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
    if (overlaps && loop.name != first &&
        (loop.rows == Key || loop.captures == GradientLoop::Ignore))
      tiles->schedule.dependentLaunch =
          getOverrides(op, name).dependentLaunch.value_or(1);
    record(loops, own, *tiles, op.getContext());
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
    if (takes != false && isPlainWarpgroupLoop(op, traits, name)) {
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
  FailureOr<TileSizes> sizes = TileSizes::Usual;
  if (together)
    sizes = chooseSizes(problem, launch, seven.back().name, seven.back().rows,
                        describe(op, problem, seven.back()));
  if (failed(sizes) || failed(selectSevenMatmuls(op, problem, launch, seven,
                                                 sizes == TileSizes::Small,
                                                 /*isTwin=*/false, loops)))
    return failure();
  return sizes == TileSizes::Both
             ? selectSevenMatmuls(op, problem, launch, seven, /*isSmall=*/true,
                                  /*isTwin=*/true, loops)
             : success();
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
