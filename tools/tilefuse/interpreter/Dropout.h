// Dropout, written out from its definition in docs/numerics.md.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_DROPOUT_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_DROPOUT_H

#include "tools/tilefuse/interpreter/Frame.h"

namespace tilefuse::driver {

class DropoutMask {
public:
  /// For an op without dropout, the mask keeps everything as it is.
  DropoutMask(mlir::Operation *op, const Frame &frame);

  bool keeps(llvm::ArrayRef<int64_t> position) const;

  /// What the elements that are kept are multiplied by.
  double factor = 1;

private:
  uint64_t key = 0;
  uint32_t threshold = 0;
};

Array evaluateDropout(fuse::DropoutOp op, const Frame &frame);

} // namespace tilefuse::driver

#endif
