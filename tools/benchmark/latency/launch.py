"""Builds and runs launch.c, which needs a C compiler and CUDA's `cuda.h`."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import tilefuse
import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .subjects import Work

TURNS = 201


def _list_include_folders() -> list[Path]:
    wheels = Path(torch.__file__).parents[1] / "nvidia"
    return [
        Path(tilefuse.__file__).parent / "include",
        Path(__file__).parents[3] / "runtime",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
        *(header.parent for header in wheels.glob("*/include/cuda.h")),
    ]


def build(folder: Path) -> Path:
    """The library's references to tilefuse and the driver are bound when it is loaded."""
    library = folder / "launch.so"
    command = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-o", str(library)]
    command += [f"-I{include}" for include in _list_include_folders()]
    subprocess.run([*command, Path(__file__).with_suffix(".c")], check=True)
    return library


def load() -> ctypes.CDLL:
    for library in ("libcuda.so.1", Path(tilefuse.__file__).parent / "lib" / "libtilefuse.so.0"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(str(build(Path(folder))))


def measure(library: ctypes.CDLL, work: Work) -> tuple[list[float], list[float]]:
    """Each turn's seconds on the host for a launch: through the C API, and bare."""
    arguments = work.draw("cuda")
    result = torch.full_like(arguments[0], torch.nan)
    torch.cuda.synchronize()
    # Such a capsule points to a struct that starts with a DLTensor.
    capsules = [to_dlpack(tensor) for tensor in (*arguments, result)]
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    tensors = (ctypes.c_void_p * len(capsules))(*(unwrap(it, b"dltensor") for it in capsules))
    ours, bare = ((ctypes.c_double * TURNS)() for _ in range(2))
    stream = ctypes.c_void_p(torch.cuda.Stream().cuda_stream)
    library.timeLaunches.restype = ctypes.c_char_p
    problem = library.timeLaunches(
        work.source.encode(), tensors, ctypes.c_size_t(len(tensors)), stream, TURNS, ours, bare
    )
    if problem:
        raise RuntimeError(problem.decode())
    work.check(arguments, result)
    return list(ours), list(bare)
