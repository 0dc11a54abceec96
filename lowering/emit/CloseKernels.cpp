// The launcher evaluates sizes, and nothing else. Constants, and whatever is
// computed from run-time scalars, move into the kernels that use them.

#include "lowering/KernelPass.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;

/// The launcher has only signed arithmetic in 64 bits, and refuses an overflow,
/// which a large constant such as a hash's would cause.
static bool suitsLauncher(Operation *op) {
  if (op->getNumResults() != 1)
    return false;
  Type type = op->getResult(0).getType();
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return comparison.getLhs().getType().isInteger(64) &&
           comparison.getPredicate() < arith::CmpIPredicate::ult;
  if (type.isInteger(1))
    return isa<arith::ConstantOp, arith::SelectOp, arith::AndIOp, arith::OrIOp,
               arith::XOrIOp>(op);
  if (std::optional<int64_t> constant = getConstantIntValue(op->getResult(0)))
    return type.isInteger(64) && llvm::isInt<33>(*constant);
  return type.isInteger(64) &&
         isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp,
             arith::CeilDivSIOp, arith::RemSIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::SelectOp>(op);
}

namespace {
class Closer {
public:
  explicit Closer(tile::KernelOp kernel)
      : builder(OpBuilder::atBlockBegin(kernel.getBody())) {}

  /// `value` as the kernel sees it.
  Value sink(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || copies.contains(value) || isParameter(value))
      return copies.lookupOrDefault(value);
    for (Value operand : op->getOperands())
      sink(operand);
    builder.clone(*op, copies);
    return copies.lookup(value);
  }

private:
  bool isParameter(Value value) {
    if (isa<tile::ViewType, tile::DescriptorType>(value.getType()))
      return true;
    return isSize(value) && value.getType().isInteger(64) &&
           !value.getDefiningOp<arith::ConstantOp>();
  }

  bool isSize(Value value) {
    if (auto known = sizes.find(value); known != sizes.end())
      return known->second;
    Operation *op = value.getDefiningOp();
    bool size =
        isa_and_nonnull<tile::ExtentOp, tile::StrideOp, tile::ProcessorsOp>(op);
    if (op && suitsLauncher(op))
      size = llvm::all_of(op->getOperands(),
                          [&](Value operand) { return isSize(operand); });
    return sizes[value] = size;
  }

  OpBuilder builder;
  IRMapping copies;
  DenseMap<Value, bool> sizes;
};

int64_t countParameterBytes(Type type) {
  constexpr int64_t wordBytes = 8, descriptorBytes = 128;
  if (auto view = dyn_cast<tile::ViewType>(type))
    return wordBytes * (1 + llvm::count(view.getShape(), ShapedType::kDynamic) +
                        llvm::count(view.getStrides(), ShapedType::kDynamic));
  // Aligning a descriptor may take half as much again.
  return isa<tile::DescriptorType>(type) ? descriptorBytes * 3 / 2 : wordBytes;
}

LogicalResult closeKernel(tile::KernelOp kernel) {
  Closer closer(kernel);
  for (Value capture : kernel.getCaptures())
    if (Value copy = closer.sink(capture); copy != capture)
      capture.replaceUsesWithIf(copy, [&](OpOperand &use) {
        return kernel->isProperAncestor(use.getOwner());
      });
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*kernel->getBlock())))
    if (isOpTriviallyDead(&op))
      op.erase();

  int64_t bytes = 0;
  for (Value capture : kernel.getCaptures())
    bytes += countParameterBytes(capture.getType());
  if (bytes > maxParameterBytes)
    return kernel.emitError("a kernel's tensors and scalars take ")
           << bytes << " bytes of parameters, but the limit is "
           << maxParameterBytes;
  return success();
}
} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_CLOSEKERNELSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::CloseKernelsPassBase, ::closeKernel,
                           /*RunsOnHost=*/true>;
} // namespace tilefuse
