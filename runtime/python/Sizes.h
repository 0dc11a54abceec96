// A function's size formulas, for evaluation on PyTorch's symbolic integers.
#ifndef TILEFUSE_RUNTIME_PYTHON_SIZES_H
#define TILEFUSE_RUNTIME_PYTHON_SIZES_H

#include "runtime/python/Object.h"

namespace tilefuse::python {

/// A new reference to the `RawSizes` of tilefuse/_native.pyi.
PyObject *describeSizes(const tilefuse_function *function);

} // namespace tilefuse::python

#endif // TILEFUSE_RUNTIME_PYTHON_SIZES_H
