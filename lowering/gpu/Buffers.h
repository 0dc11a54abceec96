// What the passes that fill buffers in shared memory ask about them.

#ifndef TILEFUSE_LOWERING_GPU_BUFFERS_H
#define TILEFUSE_LOWERING_GPU_BUFFERS_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

/// Each has a sender warp. One alone would need a whole iteration to wait for
/// the semaphore, add, and release it.
constexpr int64_t outboundStages = 2;

/// The bytes that a thread copies at once.
constexpr int64_t chunkBytes = 16;

/// Whether the rows of a loaded matrix consist of aligned chunks, each of which
/// is read whole or not at all.
bool hasWholeChunks(tile::LoadOp load);
/// Whether the threads' own asynchronous copies can move its tile.
bool canCopyAsynchronously(tile::LoadOp load);

/// What each of `resident` workgroups can have of the shared memory.
int64_t getSharedShare(const tile::Chip &chip, int64_t resident);

/// The shared memory that buffers may take. The rest is for barriers, for
/// reductions across rows, and for sums on their way to memory.
int64_t getRoomForBuffers(tile::KernelOp kernel);

/// The op after which no matmul still reads the buffer.
mlir::Operation *lastReader(mlir::Value buffer);

} // namespace tilefuse

#endif
