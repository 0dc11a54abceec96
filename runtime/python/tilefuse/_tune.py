"""Tuning, by the driver: a candidate that faults then takes only that process down."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .__main__ import DRIVER
from ._errors import ArgumentError, Error
from ._function import Function
from ._module import compile
from ._signature import Parameter

_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
}


def _to_bytes(tensor: Any) -> bytes:
    if hasattr(tensor, "tobytes"):
        return bytes(tensor.astype(tensor.dtype.newbyteorder("=")).tobytes())
    dense = tensor.detach().cpu().contiguous()
    return bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


def _pass_argument(kind: str, parameter: Parameter, value: Any, folder: Path) -> object:
    """A number as it is, and for a tensor the path of a new file."""
    if kind != "t":
        return float(value) if kind == "f" else int(value)
    data = _to_bytes(value)
    entry = {
        "dtype": _SAFETENSORS_TYPES[parameter.dtype],
        "shape": list(value.shape),
        "data_offsets": [0, len(data)],
    }
    header = json.dumps({parameter.name: entry}).encode()
    path = folder / f"{parameter.name}.safetensors"
    with path.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, data])
    return path


def _name_device(tensor: Any) -> str:
    device = str(getattr(tensor, "device", "cpu"))
    is_rocm = device != "cpu" and sys.modules["torch"].version.hip
    return device.replace("cuda", "rocm") if is_rocm else device


def _gradient_flags(function: Function, arguments: tuple[Any, ...]) -> list[str]:
    torch = sys.modules.get("torch")
    pairs = zip(function.arguments, arguments, strict=True)
    wanted = [parameter.name for parameter, value in pairs if getattr(value, "requires_grad", 0)]
    if not wanted or torch is None or not torch.is_grad_enabled():
        return []
    flags = ["--grad", "--wrt", ",".join(wanted)]
    flags += ["--memory-saving"] * function._memory_saving
    return flags + ["--deterministic"] * torch.are_deterministic_algorithms_enabled()


def tune(function: Function, /, *arguments: Any, seconds: float = 60.0) -> Function:
    """Searches for the fastest schedules of a call, and adds them to the tuning file.

    Returns the function again, with those schedules. If the call would record a
    gradient, that is tuned too. The arguments are left unchanged.
    """
    if not isinstance(function, Function):
        raise ArgumentError(f"tune: expected a tilefuse.Function, got {type(function).__name__}")
    signature = function._signature
    arguments = signature.bind(arguments, {})
    function.prepare(*arguments)
    with tempfile.TemporaryDirectory(prefix="tilefuse-") as folder:
        source = Path(folder, "graph.mlir")
        source.write_bytes(signature.source.encode())
        command = [os.fspath(DRIVER), "tune", os.fspath(source), "--function", function.name]
        command += ["--seconds", str(seconds), *_gradient_flags(function, arguments)]
        for position in signature.tensor_positions[:1]:
            command += ["--device", _name_device(arguments[position])]
        for kind, parameter, value in zip(
            signature.kinds, function.arguments, arguments, strict=True
        ):
            given = _pass_argument(kind, parameter, value, Path(folder))
            command += ["--input", f"{parameter.name}={given}"]
        # On a terminal the driver draws its progress there, and its errors too.
        errors = None if os.isatty(2) else subprocess.PIPE
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=errors, check=False)
    if done.returncode:
        reason = (done.stderr or b"").decode(errors="replace").strip()
        raise Error(f"cannot tune {function.name}: {reason or f'exit status {done.returncode}'}")
    module = compile(signature.source, memory_saving=function._memory_saving)
    tuned: Function = getattr(module, function.name)
    return tuned
