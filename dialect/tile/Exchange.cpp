#include "dialect/tile/Exchange.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::tile;

Exchange::Exchange(Type sourceType, Type result)
    : words(layoutOf(result).registerCount() *
            llvm::divideCeil(storageBytes(elementOf(result)), 4)),
      holders(1), source(layoutOf(sourceType)), resultShape(shapeOf(result)) {
  for (Digit digit : llvm::concat<Digit>(source.lanes, source.warps))
    if (!combines(digit))
      holders *= digit.size;
}

bool Exchange::combines(Digit digit) const {
  return !digit.isReplicated() && digit.stride >= resultShape[digit.dim];
}

int64_t Exchange::parts(const Digits &digits) const {
  int64_t count = 1;
  for (Digit digit : digits)
    if (combines(digit))
      count *= digit.size;
  return count;
}

static int64_t bufferBytes(const Exchange &exchange, int64_t parts) {
  return parts == 1
             ? 0
             : llvm::alignTo(4 * exchange.words * exchange.holders * parts, 16);
}

int64_t Exchange::workgroupBytes() const {
  return bufferBytes(*this, parts(source.warps));
}

int64_t Exchange::clusterBytes() const {
  return bufferBytes(*this, parts(source.groups));
}

bool tile::spansCluster(ReduceOp op) {
  for (auto [source, result] :
       llvm::zip(op.getOperandTypes(), op.getResultTypes()))
    if (Exchange(source, result).clusterBytes())
      return true;
  return false;
}

int64_t tile::sharedBytesOf(ReduceOp op) {
  int64_t bytes = spansCluster(op) ? clusterRounds * mbarrierBytes : 0;
  for (auto [source, result] :
       llvm::zip(op.getOperandTypes(), op.getResultTypes())) {
    Exchange exchange(source, result);
    bytes +=
        exchange.workgroupBytes() + clusterRounds * exchange.clusterBytes();
  }
  return bytes;
}

int64_t tile::sharedBytesOf(ShareOp op) {
  int64_t words = 0;
  for (Type type : op.getResultTypes())
    words += llvm::divideCeilSigned(
        layoutOf(type).registerCount() * storageBytes(elementOf(type)), 4);
  const Chip &chip = Chip::of(op);
  return 4 * words * chip.warpgroupMma->warps * chip.waveSize;
}
