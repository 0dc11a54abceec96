// One call of a compiled function on Python objects.
#ifndef TILEFUSE_RUNTIME_PYTHON_CALL_H
#define TILEFUSE_RUNTIME_PYTHON_CALL_H

#include "runtime/python/Tensor.h"

namespace tilefuse::python {

/// Each step returns false or null with a Python exception set if it fails.
class Call {
public:
  /// `allocator(like, shape, index)` makes result number `index` on the device
  /// of the tensor `like`, or bytes of workspace if `index` is None.
  Call(const tilefuse_function *function, PyObject *allocator, PyObject *like);

  bool setArguments(PyObject *tuple);
  /// A result that updates an argument is that argument.
  Object allocateResults();
  bool setResults(PyObject *tuple);

  bool isOnCpu() const;
  bool prepare();
  bool launch();

private:
  Object allocate(const int64_t *extents, size_t rank, PyObject *index);
  const DLTensor *borrow(PyObject *object, const tilefuse_parameter &parameter);
  bool setScalar(tilefuse_value &value, PyObject *object,
                 const tilefuse_parameter &parameter);

  const tilefuse_function *function;
  PyObject *allocator;
  PyObject *like;
  PyObject *argumentObjects = nullptr;
  std::vector<Tensor> tensors;
  std::vector<tilefuse_value> arguments;
  std::vector<const DLTensor *> results;
  tilefuse_call call = {};
};

} // namespace tilefuse::python

#endif // TILEFUSE_RUNTIME_PYTHON_CALL_H
