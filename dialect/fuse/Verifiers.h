// What the verifiers of several families of ops share.

#ifndef TILEFUSE_DIALECT_FUSE_VERIFIERS_H
#define TILEFUSE_DIALECT_FUSE_VERIFIERS_H

#include "dialect/fuse/Ops.h"

namespace tilefuse::fuse {

constexpr int64_t dynamic = mlir::ShapedType::kDynamic;

bool mayBeEqual(int64_t lhs, int64_t rhs);

/// Axes of `tensor`, in increasing order.
mlir::LogicalResult verifyAxes(mlir::Operation *op,
                               llvm::ArrayRef<int64_t> axes,
                               mlir::Value tensor);

mlir::LogicalResult verifyType(mlir::Operation *op, llvm::StringRef role,
                               mlir::Value tensor,
                               llvm::ArrayRef<int64_t> shape,
                               mlir::Type elementType);

/// An absent tensor passes. `axes` says in words what `shape` is.
mlir::LogicalResult verifyShape(mlir::Operation *op, llvm::StringRef role,
                                mlir::Value tensor,
                                llvm::ArrayRef<int64_t> shape,
                                llvm::StringRef axes);

/// One value for each `?` of the first result.
mlir::LogicalResult verifySizeCount(mlir::Operation *op,
                                    mlir::ValueRange sizes);

/// That `source` can be repeated to the shape of `result`.
mlir::LogicalResult verifyBroadcast(mlir::Operation *op, mlir::Value source,
                                    llvm::ArrayRef<int64_t> axes,
                                    mlir::Value result);

} // namespace tilefuse::fuse

#endif
