// What attention's value and its derivative both need for one query.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_ATTENTION_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_ATTENTION_H

#include "tools/tilefuse/interpreter/Frame.h"

namespace tilefuse::driver {

/// One query among the scores [batch, heads, queries, keys].
struct Query {
  Query(size_t index, llvm::ArrayRef<int64_t> scores)
      : batch(static_cast<int64_t>(index) / scores[2] / scores[1]),
        head(static_cast<int64_t>(index) / scores[2] % scores[1]),
        position(static_cast<int64_t>(index) % scores[2]),
        queryLength(scores[2]), keyLength(scores[3]) {}

  int64_t batch, head, position, queryLength, keyLength;
};

/// All values of a region, for all keys at once. `scores` is null for the mask.
Frame runRegion(mlir::Region &region, const Frame &outer, const Query &query,
                const Array *scores);

std::vector<size_t> findVisibleKeys(fuse::AttentionOp op, const Frame &frame,
                                    const Query &query);

} // namespace tilefuse::driver

#endif
