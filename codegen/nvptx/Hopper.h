// The ops for Hopper's matrix unit (wgmma) and copy engine (TMA).

#ifndef TILEFUSE_CODEGEN_NVPTX_HOPPER_H
#define TILEFUSE_CODEGEN_NVPTX_HOPPER_H

#include "codegen/gpu/Thread.h"

namespace tilefuse::nvptx {

/// The hardware's numbered barriers. Each team has a turn of its own.
enum Barrier : uint8_t { AllThreads, ComputingThreads, FirstTurn };

/// The index of the thread's team, in a form that ptxas knows to be the same
/// throughout a warp, so that addresses derived from it use uniform registers.
llvm::Value *teamIndex(Thread &thread);

mlir::LogicalResult emitRoles(Thread &thread, tile::RolesOp op,
                              llvm::Value *team);
void emitTakeTurn(Thread &thread, llvm::Value *team);
void emitPassTurn(Thread &thread, llvm::Value *team);

mlir::LogicalResult emitMatmulStart(Thread &thread, tile::MatmulStartOp op,
                                    llvm::Value *team);
void emitMatmulWait(Thread &thread, tile::MatmulWaitOp op);
/// The four words of a thread's part of 16 rows and 16 columns, in the order in
/// which wgmma and stmatrix take them.
Registers fragmentOf(Thread &thread, mlir::Value tile, int64_t row,
                     int64_t column);

void emitChannel(Thread &thread, tile::ChannelOp op);
void emitFill(Thread &thread, tile::FillOp op);
void emitAcquire(Thread &thread, tile::AcquireOp op);
void emitRelease(Thread &thread, tile::ReleaseOp op);
void emitSend(Thread &thread, tile::SendOp op);
/// Waits until the copy engine has read what the thread sent.
void finishSends(Thread &thread);

} // namespace tilefuse::nvptx

#endif
