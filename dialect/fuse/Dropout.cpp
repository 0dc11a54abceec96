#include "dialect/fuse/Dropout.h"

#include "dialect/fuse/Ops.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse::fuse;

std::optional<Dropout> Dropout::of(Operation *op) {
  Dropout found = llvm::TypeSwitch<Operation *, Dropout>(op)
                      .Case<DropoutOp, AttentionOp>([](auto owner) {
                        return Dropout{owner.getStaticProbabilityAttr(),
                                       owner.getDynamicProbability(),
                                       owner.getSeed(), owner.getOffset()};
                      })
                      .Default(Dropout());
  if (found.literal || found.probability || found.seed || found.offset)
    return found;
  return std::nullopt;
}

LogicalResult Dropout::verify(Operation *op) const {
  if (!literal == !probability)
    return op->emitOpError("needs exactly one dropout probability");
  if (!seed)
    return op->emitOpError("needs a seed for its dropout");
  if (literal &&
      !(literal.getValueAsDouble() >= 0 && literal.getValueAsDouble() <= 1))
    return op->emitOpError("needs a probability from 0 to 1, but has ")
           << literal.getValueAsDouble();
  return success();
}

LogicalResult DropoutOp::verify() {
  return Dropout::of(*this).value_or(Dropout()).verify(*this);
}
