// The part of the launcher's data that holds for every target.
#include "codegen/Plan.h"
#include "codegen/PlanValues.h"
#include "dialect/fuse/Graph.h"
#include "dialect/tile/Ops.h"

#include "mlir/Support/DebugStringHelper.h"

using namespace mlir;
namespace json = llvm::json;

namespace tilefuse {
namespace {

using fuse::Size;
using fuse::SizeCondition;

json::Array writePattern(ArrayRef<int64_t> numbers) {
  json::Array list;
  for (int64_t number : numbers)
    list.push_back(ShapedType::isDynamic(number) ? json::Value(nullptr)
                                                 : json::Value(number));
  return list;
}

json::Object writeOperand(std::string name, Type type) {
  json::Object operand{{"name", std::move(name)},
                       {"type", debugString(getElementTypeOrSelf(type))}};
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    operand["shape"] = writePattern(tensor.getShape());
  return operand;
}

PlanValues::Id writeSize(const Size &size, PlanValues &values) {
  if (std::optional<int64_t> constant = size.getConstant())
    return values.constant(*constant);
  if (size.getKind() == Size::Kind::Dimension)
    return values.get("extent", {size.getArgument(), size.getAxis()});
  const PlanValues::Id lhs = writeSize(size.getLhs(), values);
  const PlanValues::Id rhs = writeSize(size.getRhs(), values);
  switch (size.getKind()) {
  case Size::Kind::Add:
    return values.add(lhs, rhs);
  case Size::Kind::Multiply:
    return values.multiply(lhs, rhs);
  case Size::Kind::FloorDivide:
    return values.get("floordiv", {lhs, rhs});
  default:
    return values.get(size.getKind() == Size::Kind::Min ? "min" : "max",
                      {lhs, rhs});
  }
}

json::Object writeCheck(const SizeCondition &condition, PlanValues &values) {
  const PlanValues::Id actual = writeSize(condition.actual, values);
  const PlanValues::Id expected = writeSize(condition.expected, values);
  PlanValues::Id holds = 0;
  switch (condition.kind) {
  case SizeCondition::Kind::Equal:
    holds = values.get("eq", {actual, expected});
    break;
  case SizeCondition::Kind::MultipleOf:
    holds = values.get(
        "eq", {values.get("rem", {actual, expected}), values.constant(0)});
    break;
  case SizeCondition::Kind::AtMost:
    holds = values.get("le", {actual, expected});
    break;
  case SizeCondition::Kind::AtLeast:
    holds = values.get("le", {expected, actual});
    break;
  }
  return json::Object{
      {"holds", holds},
      {"message",
       json::Array{condition.subject + " is ", actual,
                   (", but must " + condition.getRelation() + " ").str(),
                   expected, " " + condition.reason}}};
}

} // namespace

json::Object writeSignature(func::FuncOp graph, const fuse::Sizes &sizes,
                            ArrayRef<SizeCondition> conditions) {
  PlanValues values;
  json::Array arguments, results, checks;
  for (auto [index, type] : llvm::enumerate(graph.getArgumentTypes()))
    arguments.push_back(
        writeOperand(fuse::getArgumentName(graph, index), type));
  for (const SizeCondition &condition : conditions)
    checks.push_back(writeCheck(condition, values));
  DenseMap<Value, size_t> firstPlaces;
  for (auto [index, value] :
       llvm::enumerate(graph.front().getTerminator()->getOperands())) {
    json::Object result =
        writeOperand(fuse::getResultName(graph, index), value.getType());
    json::Array extents;
    for (const Size &size : sizes.getShape(value))
      extents.push_back(writeSize(size, values));
    result["extents"] = std::move(extents);
    if (std::optional<unsigned> argument =
            fuse::getUpdatedArgument(graph, index))
      result["updates"] = *argument;
    if (auto [first, isNew] = firstPlaces.try_emplace(value, index); !isNew)
      result["repeats"] = first->second;
    results.push_back(std::move(result));
  }
  return json::Object{{"name", graph.getName().str()},
                      {"arguments", std::move(arguments)},
                      {"results", std::move(results)},
                      {"checks", std::move(checks)},
                      {"values", values.toJson()}};
}

void writeRoles(json::Object &signature, ArrayRef<BackwardInput> inputs,
                const GradientOptions &options) {
  auto assign = [](json::Value &operand, const char *role, unsigned origin) {
    operand.getAsObject()->insert({"role", role});
    operand.getAsObject()->insert({"origin", origin});
  };
  using enum BackwardInput::Kind;
  for (auto [argument, input] :
       llvm::zip_equal(*signature.getArray("arguments"), inputs))
    assign(argument,
           input.kind == Argument ? "forward_argument"
           : input.kind == Result ? "forward_result"
                                  : "result_gradient",
           input.index);
  for (auto [result, origin] :
       llvm::zip_equal(*signature.getArray("results"), options.arguments))
    assign(result, "argument_gradient", origin);
}

json::Object writeGradient(size_t position, const GradientOptions &options) {
  return json::Object{{"function", position},
                      {"arguments", json::Array(options.arguments)},
                      {"results", json::Array(options.results)},
                      {"memory_saving", options.memorySaving},
                      {"deterministic", options.deterministic}};
}

json::Object writeVariant(const Variant &variant, FunctionType graphType) {
  json::Array guards;
  for (auto [index, declared, assumed] :
       llvm::enumerate(llvm::concat<const Type>(graphType.getInputs(),
                                                graphType.getResults()),
                       variant.types)) {
    auto view = dyn_cast<tile::ViewType>(assumed);
    if (!view || (view.getShape() == cast<ShapedType>(declared).getShape() &&
                  view.getAlignment() <= view.getElementBytes() &&
                  llvm::all_of(view.getStrides(), ShapedType::isDynamic)))
      continue;
    guards.push_back(
        json::Object{{"operand", index},
                     {"align", view.getAlignment()},
                     {"shape", writePattern(view.getShape())},
                     {"strides", writePattern(view.getStrides())}});
  }
  return json::Object{{"name", variant.name}, {"guards", std::move(guards)}};
}

} // namespace tilefuse
