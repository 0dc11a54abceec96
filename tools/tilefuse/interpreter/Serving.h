// Quantisation, rotary embedding, and the ops that put tokens in caches.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_SERVING_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_SERVING_H

#include "tools/tilefuse/interpreter/Adjoints.h"

namespace tilefuse::driver {

/// Each gives one array for each result.
std::vector<Array> evaluateQuantize(fuse::QuantizeOp op, const Frame &frame);
/// Of a fuse.scatter or a fuse.append.
std::vector<Array> evaluateUpdate(mlir::Operation *op, const Frame &frame);
void differentiateUpdate(mlir::Operation *op, Adjoints &adjoints);

Array evaluatePositions(fuse::PositionsOp op, const Frame &frame);
Array evaluateRotary(fuse::RotaryOp op, const Frame &frame);
void differentiateRotary(fuse::RotaryOp op, const Array &gradient,
                         Adjoints &adjoints);

} // namespace tilefuse::driver

#endif
