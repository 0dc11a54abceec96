#include "runtime/python/Call.h"

#include <utility>

namespace tilefuse::python {

/// Replaces the current exception with one that names the parameter.
static bool blame(const tilefuse_function *function,
                  const tilefuse_parameter &parameter) {
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    return false;
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  Object owners[] = {Object(type), Object(cause), Object(traceback)};
  Object text(PyUnicode_FromFormat("%s: cannot use '%s': %S",
                                   tilefuse_function_name(function),
                                   parameter.name, cause ? cause : type));
  if (!text)
    return false;
  // PyTorch follows the first line with its C++ backtrace.
  Py_ssize_t length = PyUnicode_GetLength(text.get());
  Py_ssize_t end = PyUnicode_FindChar(text.get(), '\n', 0, length, 1);
  Object message(PyUnicode_Substring(text.get(), 0, end < 0 ? length : end));
  return raise(TILEFUSE_INVALID_ARGUMENT, message.get());
}

static bool hasSize(PyObject *tuple, size_t size) {
  if (PyTuple_Check(tuple) && static_cast<size_t>(PyTuple_Size(tuple)) == size)
    return true;
  PyErr_Format(PyExc_TypeError, "expected a tuple of %zu", size);
  return false;
}

Call::Call(const tilefuse_function *function, PyObject *allocator,
           PyObject *like)
    : function(function), allocator(allocator), like(like),
      arguments(tilefuse_argument_count(function)),
      results(tilefuse_result_count(function)) {
  // The call points into this vector, so it must never grow.
  tensors.reserve(arguments.size() + results.size());
  call.struct_size = sizeof(call);
  call.arguments = arguments.data();
  call.argument_count = arguments.size();
}

const DLTensor *Call::borrow(PyObject *object,
                             const tilefuse_parameter &parameter) {
  if (tensors.emplace_back().borrow(object))
    return tensors.back().get();
  blame(function, parameter);
  return nullptr;
}

bool Call::setScalar(tilefuse_value &value, PyObject *object,
                     const tilefuse_parameter &parameter) {
  if (PyLong_Check(object)) {
    value.kind = TILEFUSE_INTEGER;
    value.as.integer = PyLong_AsLongLong(object);
  } else {
    value.kind = TILEFUSE_FLOAT;
    value.as.real = PyFloat_AsDouble(object);
  }
  return !PyErr_Occurred() || blame(function, parameter);
}

bool Call::setArguments(PyObject *tuple) {
  if (!hasSize(tuple, arguments.size()))
    return false;
  argumentObjects = tuple;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const tilefuse_parameter &parameter =
        *tilefuse_argument_at(function, index);
    PyObject *object = PyTuple_GetItem(tuple, index);
    tilefuse_value &value = arguments[index];
    if (parameter.kind == TILEFUSE_TENSOR) {
      value.kind = TILEFUSE_TENSOR;
      value.as.tensor = borrow(object, parameter);
      if (!value.as.tensor)
        return false;
    } else if (!setScalar(value, object, parameter)) {
      return false;
    }
  }
  return true;
}

Object Call::allocate(const int64_t *extents, size_t rank, PyObject *index) {
  Object shape(makeTuple(
      rank, [&](size_t axis) { return PyLong_FromLongLong(extents[axis]); }));
  if (!shape || !index)
    return nullptr;
  return Object(PyObject_CallFunctionObjArgs(allocator, like, shape.get(),
                                             index, nullptr));
}

Object Call::allocateResults() {
  size_t totalRank = 0;
  for (size_t index = 0; index < results.size(); ++index)
    totalRank += tilefuse_result_at(function, index)->rank;
  std::vector<int64_t> extents(totalRank);
  if (!succeeded(
          tilefuse_result_shapes(function, &call, extents.data(), totalRank)))
    return nullptr;

  const int64_t *next = extents.data();
  return Object(makeTuple(results.size(), [&](size_t index) {
    const tilefuse_parameter &result = *tilefuse_result_at(function, index);
    const int64_t *shape = std::exchange(next, next + result.rank);
    if (result.updates >= 0)
      return Py_NewRef(PyTuple_GetItem(argumentObjects, result.updates));
    Object number(PyLong_FromSize_t(index));
    return allocate(shape, result.rank, number.get()).release();
  }));
}

bool Call::setResults(PyObject *tuple) {
  if (!hasSize(tuple, results.size()))
    return false;
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = borrow(PyTuple_GetItem(tuple, index),
                            *tilefuse_result_at(function, index));
    if (!results[index])
      return false;
  }
  call.results = results.data();
  call.result_count = results.size();
  return true;
}

bool Call::isOnCpu() const {
  return tensors.empty() || tensors[0].get()->device.device_type == kDLCPU;
}

bool Call::prepare() {
  return succeeded(
      withoutGil([&] { return tilefuse_prepare(function, &call); }));
}

bool Call::launch() {
  if (!isOnCpu() && !tensors[0].getCurrentStream(&call.stream))
    return false;
  auto run = [&] { return tilefuse_launch(function, &call); };
  // Most functions need no workspace, so asking first would only cost time.
  tilefuse_status status = withoutGil(run);
  if (status != TILEFUSE_WORKSPACE_TOO_SMALL)
    return succeeded(status);

  if (!succeeded(
          tilefuse_workspace_size(function, &call, &call.workspace_size)))
    return false;
  // Freeing it right after the launch is safe: the allocator hands it out
  // again only to later work on the same stream.
  auto size = static_cast<int64_t>(call.workspace_size);
  Object buffer = allocate(&size, 1, Py_None);
  Tensor workspace;
  if (!buffer || !workspace.borrow(buffer.get()))
    return false;
  call.workspace =
      static_cast<char *>(workspace.get()->data) + workspace.get()->byte_offset;
  return succeeded(withoutGil(run));
}

} // namespace tilefuse::python
