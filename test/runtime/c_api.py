"""tilefuse.h through ctypes, for machines that have the wheel but no C compiler."""

import copy
import ctypes as c
import subprocess
from pathlib import Path

import tilefuse
import torch

PACKAGE = Path(tilefuse.__file__).parent
# ROCm's PyTorch calls its devices "cuda" too.
GPU = 10 if torch.version.hip else 2
TYPES = {torch.float32: (2, 32), torch.bfloat16: (4, 16), torch.int32: (0, 32)}


class Device(c.Structure):
    _fields_ = (("type", c.c_int32), ("id", c.c_int32))


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", Device),
        ("rank", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Parameter(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("kind", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("rank", c.c_int32),
        ("shape", c.POINTER(c.c_int64)),
        ("role", c.c_int32),
        ("origin", c.c_int32),
    )


class Content(c.Union):
    _fields_ = (("tensor", c.POINTER(Tensor)), ("real", c.c_double))


class Value(c.Structure):
    _fields_ = (("kind", c.c_int32), ("content", Content))


class Call(c.Structure):
    _fields_ = (
        ("struct_size", c.c_size_t),
        ("arguments", c.POINTER(Value)),
        ("argument_count", c.c_size_t),
        ("results", c.POINTER(c.POINTER(Tensor))),
        ("result_count", c.c_size_t),
        ("workspace", c.c_void_p),
        ("workspace_size", c.c_size_t),
        ("stream", c.c_void_p),
    )


def array(element, items):
    return (element * len(items))(*items)


def describe(tensor):
    device = Device(GPU, tensor.device.index) if tensor.is_cuda else Device(1, 0)
    layout = array(c.c_int64, tensor.shape), array(c.c_int64, tensor.stride())
    described = Tensor(tensor.data_ptr(), device, tensor.dim(), *TYPES[tensor.dtype], 1, *layout)
    return c.pointer(described)


def make_value(argument):
    if torch.is_tensor(argument):
        return Value(1, Content(tensor=describe(argument)))
    return Value(3, Content(real=argument))


def make_call(arguments, results=(), workspace=None, stream=None):
    values = array(Value, [make_value(argument) for argument in arguments])
    outputs = array(c.POINTER(Tensor), [describe(tensor) for tensor in results])
    space = (None, 0) if workspace is None else (workspace.data_ptr(), workspace.numel())
    return Call(c.sizeof(Call), values, len(values), outputs, len(outputs), *space, stream)


def run_driver(*arguments):
    command = [PACKAGE / "bin/tilefuse", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Library:
    def __init__(self, name):
        self.native = c.CDLL(str(PACKAGE / f"lib/lib{name}.so.0"))
        self.native.tilefuse_last_error.restype = c.c_char_p
        self.native.tilefuse_function_at.restype = c.c_void_p
        self.native.tilefuse_argument_at.restype = c.POINTER(Parameter)
        self.native.tilefuse_result_at.restype = c.POINTER(Parameter)
        self.native.tilefuse_free_module.restype = None

    def check(self, name, *arguments):
        if getattr(self.native, f"tilefuse_{name}")(*arguments) != 0:
            raise RuntimeError(self.native.tilefuse_last_error().decode())

    def get_target(self, device):
        target = c.c_char_p()
        self.check("device_target", device, c.byref(target))
        return target.value.decode()


class Function:
    """The first function of a graph file, or of a bundle through the launcher library."""

    def __init__(self, path):
        data, self.module = path.read_bytes(), c.c_void_p()
        size = c.c_size_t(len(data))
        if path.suffix == ".mlir":
            self.library = Library("tilefuse")
            self.library.check("compile", data, size, None, c.byref(self.module))
        else:
            self.library = Library("tilefuse_launcher")
            self.library.check("load_bundle", data, size, c.byref(self.module))
        first = self.library.native.tilefuse_function_at(self.module, c.c_size_t(0))
        self.handle = c.c_void_p(first)

    def close(self):
        self.library.native.tilefuse_free_module(self.module)

    def prepare(self, call):
        self.library.check("prepare", self.handle, c.byref(call))

    def launch(self, call):
        self.library.check("launch", self.handle, c.byref(call))

    def measure(self, query, call):
        size = c.c_size_t()
        self.library.check(query, self.handle, c.byref(call), c.byref(size))
        return size.value

    def list(self, side):
        """The parameters of the side "argument" or "result"."""
        count, at = (
            getattr(self.library.native, f"tilefuse_{side}_{it}") for it in ("count", "at")
        )
        return [at(self.handle, c.c_size_t(index))[0] for index in range(count(self.handle))]

    def differentiate(self):
        pair = copy.copy(self), copy.copy(self)
        for half in pair:
            half.handle = c.c_void_p()
        self.library.check("differentiate", self.handle, None, *(c.byref(it.handle) for it in pair))
        return pair

    def run(self, arguments):
        """Allocates the results and the workspace, launches, and waits."""
        extents, device = array(c.c_int64, [0] * 64), arguments[0].device
        call = make_call(arguments)
        self.library.check("result_shapes", self.handle, c.byref(call), extents, c.c_size_t(64))
        sizes, dtypes, results = iter(extents), {code: it for it, code in TYPES.items()}, []
        for result in self.list("result"):
            shape = [next(sizes) for _ in range(result.rank)]
            results.append(
                torch.empty(shape, dtype=dtypes[result.code, result.bits], device=device)
            )
        size = self.measure("workspace_size", make_call(arguments, results))
        workspace = torch.empty(size, dtype=torch.uint8, device=device)
        self.launch(make_call(arguments, results, workspace))
        if device.type == "cuda":
            torch.cuda.synchronize()
        return results
