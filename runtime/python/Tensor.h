// Views of PyTorch tensors and NumPy arrays, made without either's headers.
#ifndef TILEFUSE_RUNTIME_PYTHON_TENSOR_H
#define TILEFUSE_RUNTIME_PYTHON_TENSOR_H

#include "runtime/python/Object.h"

#include <vector>

namespace tilefuse::python {

struct ExchangeApi;

/// Describes the memory of a Python object, which must outlive it.
class Tensor {
public:
  /// Returns false with an exception set if `object` cannot be described.
  bool borrow(PyObject *object);

  /// The stream that the tensor's framework is now using on its device.
  bool getCurrentStream(void **stream) const;

  const DLTensor *get() const { return &tensor; }

private:
  bool borrowArray(PyObject *object);

  DLTensor tensor = {};
  const ExchangeApi *exchange = nullptr;
  std::vector<int64_t> arrayLayout;
};

} // namespace tilefuse::python

#endif // TILEFUSE_RUNTIME_PYTHON_TENSOR_H
