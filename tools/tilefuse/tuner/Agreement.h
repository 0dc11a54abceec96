// Whether a candidate computes what the default schedule does. The interpreter
// would take hours at the sizes that are worth tuning.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TUNER_AGREEMENT_H
#define TILEFUSE_TOOLS_TILEFUSE_TUNER_AGREEMENT_H

#include "tools/tilefuse/Tensor.h"

namespace tilefuse::driver {

/// Another order of summation may change the last bits. `precision` is the
/// fewest significant bits of a float that the graph computes with.
bool agree(const Tensor &result, const Tensor &expected, int precision);

} // namespace tilefuse::driver

#endif
