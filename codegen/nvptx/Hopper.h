// Hopper's ops: warp specialisation, ping-pong, wgmma and TMA pipelines.

#ifndef TILEFUSE_CODEGEN_NVPTX_HOPPER_H
#define TILEFUSE_CODEGEN_NVPTX_HOPPER_H

#include "codegen/gpu/Thread.h"

namespace tilefuse::nvptx {

/// The ids of named barriers. In ping-pong, consumer warpgroup i waits at
/// `FirstPingPong + i`, and at split barrier j, at `FirstSplit + 2 j + i`. Its
/// own warps meet at `FirstWarpgroup + i`.
enum NamedBarrier : uint8_t {
  AllThreads,
  ComputingThreads,
  FirstPingPong,
  FirstSplit = 6,
  FirstWarpgroup = 10,
  NamedBarrierCount = 16
};

/// The index of the thread's warpgroup, in a form that ptxas knows to be the
/// same throughout a warp, so that addresses derived from it use uniform
/// registers.
llvm::Value *warpgroupIndex(Thread &thread);

mlir::LogicalResult emitWarpSpecialize(Thread &thread,
                                       tile::WarpSpecializeOp op,
                                       llvm::Value *warpgroup);
void emitTicket(Thread &thread, tile::TicketOp op);
void emitShare(Thread &t, tile::ShareOp op, llvm::Value *warpgroup);
void emitPingPongWait(Thread &thread, llvm::Value *warpgroup);
void emitPingPongArrive(Thread &thread, llvm::Value *warpgroup);
void emitSplitWait(Thread &thread, tile::SplitWaitOp op,
                   llvm::Value *warpgroup);
void emitSplitArrive(Thread &thread, tile::SplitArriveOp op,
                     llvm::Value *warpgroup);

mlir::LogicalResult emitMatmulStart(Thread &thread, tile::MatmulStartOp op,
                                    llvm::Value *warpgroup);
void emitMatmulWait(Thread &thread, tile::MatmulWaitOp op);
/// Writes a 16-bit tile in the warpgroups' layout to a swizzled buffer.
void storeFragments(Thread &thread, mlir::Value tile, llvm::Value *buffer);

void emitPipeline(Thread &thread, tile::PipelineOp op);
void emitTmaLoad(Thread &thread, tile::TmaLoadOp op);
void emitConsumerWait(Thread &thread, tile::ConsumerWaitOp op);
void emitConsumerRelease(Thread &thread, tile::ConsumerReleaseOp op);
void emitTmaStore(Thread &thread, tile::TmaStoreOp op);
void emitPrefetch(Thread &thread, tile::PrefetchOp op);
void emitSend(Thread &thread, tile::SendOp op);
void emitBulkReduce(Thread &thread, tile::BulkReduceOp op);
/// Waits until TMA has read the shared memory of this thread's TMA stores.
void finishTmaStores(Thread &thread);

} // namespace tilefuse::nvptx

#endif
