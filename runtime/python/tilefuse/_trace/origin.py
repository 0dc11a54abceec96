"""The line of the user's source that an op comes from."""

import contextlib
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch.fx import Node

from .._errors import ArgumentError, CompileError


class Unsupported(Exception):
    """Raised by a rule, with the reason. The translator adds the op and its source line."""


_LIBRARIES = tuple(
    f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1])
)


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return (
            f'  File "{self.file}", line {self.number}, in {self.function}\n    {source}'.rstrip()
        )


def current_line() -> Line | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return None
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def op_name(node: Node) -> str:
    packet = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(packet, "__name__", node.op))


@contextlib.contextmanager
def blame(node: Node) -> Iterator[None]:
    """Reports a rule's refusal with the op as the user wrote it."""
    try:
        yield
    except (Unsupported, ArgumentError) as error:
        function, line = node.meta.get("origin", (op_name(node), None))
        op = getattr(node.target, "overloadpacket", function)
        named = function if op_name(node) in (function, node.op) else f"{function} ({op})"
        where = f"\n{line}" if line else ""
        raise CompileError(f"cannot fuse {named}: {error}{where}") from None
