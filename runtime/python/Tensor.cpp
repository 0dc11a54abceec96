#include "runtime/python/Tensor.h"

namespace tilefuse::python {

/// The layout of DLPack 1.3's DLPackExchangeAPI, which Debian's header lacks.
struct ExchangeApi {
  uint32_t majorVersion;
  uint32_t minorVersion;
  const ExchangeApi *older;
  void *owningConversions[3];
  int (*describe)(void *object, DLTensor *tensor);
  int (*getCurrentStream)(DLDeviceType type, int32_t id, void **stream);
};

namespace {
/// What NumPy's `__array_struct__` points to. Unlike its DLPack export, this
/// covers read-only arrays in every version, and bfloat16 from ml_dtypes.
struct ArrayInterface {
  int two;
  int rank;
  char kind;
  int itemSize;
  int flags;
  const Py_intptr_t *shape;
  const Py_intptr_t *strides;
  void *data;
};
} // namespace

static const ExchangeApi *findExchangeApi(PyObject *object) {
  static PyObject *name =
      PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  Object capsule(
      PyObject_GetAttr(reinterpret_cast<PyObject *>(Py_TYPE(object)), name));
  const auto *api = static_cast<const ExchangeApi *>(
      capsule ? PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api")
              : nullptr);
  if (!api)
    PyErr_Clear();
  while (api && api->majorVersion != 1)
    api = api->older;
  return api && api->describe ? api : nullptr;
}

/// For the types of ml_dtypes, which only their names tell apart.
static uint8_t getTypeCodeByName(PyObject *array) {
  constexpr std::pair<const char *, uint8_t> codes[] = {
      {"bfloat16", kDLBfloat},
      {"float8_e4m3fn", 10},
      {"float8_e4m3fnuz", 11},
      {"float8_e5m2", 12},
      {"float8_e5m2fnuz", 13}};
  Object type(PyObject_GetAttrString(array, "dtype"));
  Object name(type ? PyObject_Str(type.get()) : nullptr);
  if (!name)
    PyErr_Clear();
  for (auto [known, code] : codes)
    if (name && PyUnicode_CompareWithASCIIString(name.get(), known) == 0)
      return code;
  return kDLOpaqueHandle;
}

static uint8_t getTypeCode(PyObject *object, const ArrayInterface &array) {
  constexpr uint8_t boolCode = 6;
  switch (array.kind) {
  case 'b':
    return boolCode;
  case 'i':
    return kDLInt;
  case 'u':
    return kDLUInt;
  case 'f':
    return array.itemSize > 1 ? uint8_t{kDLFloat} : getTypeCodeByName(object);
  default:
    return getTypeCodeByName(object);
  }
}

bool Tensor::borrow(PyObject *object) {
  exchange = findExchangeApi(object);
  return exchange ? exchange->describe(object, &tensor) == 0
                  : borrowArray(object);
}

bool Tensor::borrowArray(PyObject *object) {
  Object capsule(PyObject_GetAttrString(object, "__array_struct__"));
  const auto *array = static_cast<const ArrayInterface *>(
      capsule ? PyCapsule_GetPointer(capsule.get(), nullptr) : nullptr);
  if (!array)
    return false;

  arrayLayout.assign(array->shape, array->shape + array->rank);
  for (int axis = 0; axis < array->rank; ++axis)
    arrayLayout.push_back(array->strides[axis] / array->itemSize);
  tensor.data = array->data;
  tensor.device = {kDLCPU, 0};
  tensor.ndim = array->rank;
  tensor.dtype = {getTypeCode(object, *array),
                  static_cast<uint8_t>(array->itemSize * 8), 1};
  tensor.shape = arrayLayout.data();
  tensor.strides = arrayLayout.data() + array->rank;
  return true;
}

bool Tensor::getCurrentStream(void **stream) const {
  return tensor.device.device_type == kDLCPU ||
         exchange->getCurrentStream(tensor.device.device_type,
                                    tensor.device.device_id, stream) == 0;
}

} // namespace tilefuse::python
