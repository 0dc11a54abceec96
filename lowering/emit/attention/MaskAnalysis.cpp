#include "lowering/emit/attention/MaskAnalysis.h"

#include "lowering/emit/attention/Intervals.h"
#include "lowering/graph/BlockLists.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

MaskAnalysis::MaskAnalysis(Region &region, bool packsGqa) : packsGqa(packsGqa) {
  if (region.empty())
    return;
  visible.push_back(resultOf(region));
  grains = findGrains(region);
  collectConditions(visible.front());
}

bool tilefuse::isOpaque(Operation *op) {
  return isa<fuse::ReadOp>(op) || isa<FloatType>(op->getResult(0).getType()) ||
         llvm::any_of(op->getOperandTypes(), llvm::IsaPred<FloatType>);
}

MaskAnalysis::Traits MaskAnalysis::traitsOf(Value value) {
  if (auto found = traits.find(value); found != traits.end())
    return found->second;
  Traits result;
  if (std::optional<Position> position = positionOf(value)) {
    result.positions.set(*position);
    result.onQuery = *position == Query;
    if (*position == Head && packsGqa)
      result.positions.set(Query);
  }
  if (Operation *op = definitionInRegion(value)) {
    for (Value operand : op->getOperands()) {
      Traits own = traitsOf(operand);
      result.positions |= own.positions;
      result.onQuery |= own.onQuery;
      result.opaque |= own.opaque;
      result.opaqueInPairs |= own.opaqueInPairs;
    }
    if (isOpaque(op)) {
      result.opaque |= result.varies();
      result.opaqueInPairs |= result.variesInPairs() && !isCoarse(value);
    }
  }
  return traits[value] = result;
}

bool MaskAnalysis::isCoarse(Value value) const {
  constexpr int64_t fewestKeys = 4;
  Grain grain = grains.lookup(value);
  return grain.isPair() && grain.key >= fewestKeys;
}

/// Whether it ignores the query, apart from the full blocks that waive it.
bool MaskAnalysis::hidesKeys(Value condition) {
  if (auto either = condition.getDefiningOp<arith::OrIOp>();
      either && either->hasAttr(waiverAttribute))
    condition = either.getRhs();
  Traits own = traitsOf(condition);
  return own.positions[Key] && !own.onQuery;
}

void MaskAnalysis::collectConditions(Value root) {
  llvm::SetVector<Value> conditions;
  conditions.insert(root);
  for (size_t next = 0; next < conditions.size(); ++next) {
    Value condition = conditions[next];
    hasTable |= traitsOf(condition).opaque && isCoarse(condition);
    if (hidesKeys(condition))
      keyConditions.push_back(condition);
    else if (Operation *op = definitionInRegion(condition);
             isa_and_nonnull<arith::AndIOp>(op))
      conditions.insert_range(op->getOperands());
  }
}

bool MaskAnalysis::hidesKeysByHead() {
  return llvm::any_of(keyConditions, [&](Value condition) {
    return traitsOf(condition).positions[Head];
  });
}

/// Whether the mask is sure to hide these keys from the query in the middle of
/// a long sequence.
static bool hidesFromMiddle(Region &mask, int64_t middle, int64_t first,
                            int64_t last) {
  Block scratch;
  TileBuilder b(mask.getLoc(), mask.getContext());
  b.setInsertionPointToEnd(&scratch);
  IntervalEvaluator intervals(b, [&](Value value) -> std::optional<Interval> {
    std::optional<Position> position = positionOf(value);
    if (position == Key)
      return Interval{b.i32(first), b.i32(last)};
    if (position >= Query) {
      Value point = b.i32(position == Query ? middle : 2 * middle);
      return Interval{point, point};
    }
    if (APInt constant; matchPattern(value, m_ConstantInt(&constant))) {
      Value point = b.integer(constant.getSExtValue(), value.getType());
      return Interval{point, point};
    }
    Operation *op = definitionInRegion(value);
    if (!op || op->getNumOperands() == 0 || isOpaque(op))
      return anyInterval(b, value.getType());
    return std::nullopt;
  });
  return matchPattern(intervals.evaluate(resultOf(mask)).high, m_Zero());
}

std::optional<int64_t> tilefuse::findWindow(Region &mask) {
  constexpr int64_t middle = 1 << 20, narrowest = 32, widest = 1024;
  if (mask.empty())
    return std::nullopt;
  bool isCausal = hidesFromMiddle(mask, middle, middle + 1, 2 * middle - 1);
  for (int64_t reach = narrowest; reach <= widest; reach *= 2)
    if (hidesFromMiddle(mask, middle, 0, middle - reach - 1) &&
        hidesFromMiddle(mask, middle, middle + reach + 1, 2 * middle - 1))
      return isCausal ? reach : 2 * reach;
  return std::nullopt;
}
