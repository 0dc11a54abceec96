// The C API gives sizes only as numbers. This file alone looks behind it, which
// is safe because the extension and the library are built and shipped together.
#include "runtime/python/Sizes.h"

#include "runtime/launcher/Module.h"

using namespace tilefuse::runtime;

namespace tilefuse::python {

/// Null for an opcode that no formula of sizes uses.
static const char *getName(Opcode opcode) {
  switch (opcode) {
  case Opcode::Add:
    return "add";
  case Opcode::Multiply:
    return "multiply";
  case Opcode::FloorDivide:
    return "floor_divide";
  case Opcode::Remainder:
    return "remainder";
  case Opcode::Min:
    return "min";
  case Opcode::Max:
    return "max";
  case Opcode::Equal:
    return "equal";
  case Opcode::LessOrEqual:
    return "at_most";
  default:
    return nullptr;
  }
}

static PyObject *describeStep(const Signature &signature,
                              const Instruction &step) {
  auto make = [](const char *name, long long first, long long second) {
    return Py_BuildValue("(sLL)", name, first, second);
  };
  if (step.opcode == Opcode::Constant)
    return make("constant", step.immediate, 0);
  if (const char *name = getName(step.opcode))
    return make(name, step.operands[0], step.operands[1]);
  if (step.opcode == Opcode::Input) {
    const auto input = static_cast<size_t>(step.immediate);
    for (size_t index = 0; index < signature.argumentCount; ++index) {
      const Operand &argument = signature.operands[index];
      if (argument.extentInput(0) <= input && input < argument.strideInput(0))
        return make("extent", index, input - argument.extentInput(0));
    }
  }
  return PyErr_Format(PyExc_NotImplementedError,
                      "%s: a size has the unknown opcode %d",
                      signature.name.c_str(), static_cast<int>(step.opcode));
}

static PyObject *describeCheck(const Check &check) {
  PyObject *message = makeTuple(check.message.size(), [&](size_t index) {
    const auto &part = check.message[index];
    if (const auto *text = std::get_if<std::string>(&part))
      return PyUnicode_DecodeUTF8(text->data(), text->size(), "replace");
    return PyLong_FromSize_t(*std::get_if<ValueId>(&part));
  });
  return Py_BuildValue("(IN)", check.holds, message);
}

PyObject *describeSizes(const tilefuse_function *function) {
  const Signature &signature = unwrap(function)->getSignature();
  Object steps(makeTuple(signature.program.size(), [&](size_t index) {
    return describeStep(signature, signature.program.instructions[index]);
  }));
  if (!steps)
    return nullptr;
  Object checks(makeTuple(signature.checks.size(), [&](size_t index) {
    return describeCheck(signature.checks[index]);
  }));
  if (!checks)
    return nullptr;
  PyObject *shapes = makeTuple(signature.results().size(), [&](size_t index) {
    const std::vector<ValueId> &extents = signature.results()[index].extents;
    return makeTuple(extents.size(), [&](size_t axis) {
      return PyLong_FromSize_t(extents[axis]);
    });
  });
  return Py_BuildValue("(OON)", steps.get(), checks.get(), shapes);
}

} // namespace tilefuse::python
