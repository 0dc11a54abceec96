"""Writes the text of a graph that works on the rows of its first argument."""

from typing import NamedTuple

import torch

from ._errors import ArgumentError
from ._generated import element_type, tensor_type

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Value(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None
    """None for a scalar."""
    dtype: torch.dtype

    @property
    def type(self) -> str:
        if self.shape is None:
            return element_type(self.dtype)
        return tensor_type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


def working_type(name: str, **dtypes: torch.dtype | None) -> torch.dtype:
    """The type in which to compute on floats of these types."""
    for label, dtype in dtypes.items():
        if dtype is not None and dtype not in _FLOATS:
            raise ArgumentError(
                f"{name}: {label}: expected float16, bfloat16, float32 or float64, got {dtype}"
            )
    return torch.float64 if torch.float64 in dtypes.values() else torch.float32


class RowGraph:
    """`input` has `leading` axes that each call chooses, and then those of a row."""

    def __init__(
        self, leading: int, row: tuple[int, ...], dtype: torch.dtype, working: torch.dtype
    ) -> None:
        self.row = row
        self.shape = (None,) * leading + row
        self.working = working
        self._arguments: list[Value] = []
        self._lines: list[str] = []
        self.input = self.argument("input", self.shape, dtype)
        sizes = [
            self.add(f"fuse.dim %input[{axis}] : {self.input.type}", None, torch.int64).name
            for axis in range(leading)
        ]
        self._sizes = f" sizes({', '.join(sizes)})" if sizes else ""

    def argument(
        self, name: str, shape: tuple[int | None, ...] | None, dtype: torch.dtype
    ) -> Value:
        self._arguments.append(Value(f"%{name}", shape, dtype))
        return self._arguments[-1]

    def add(self, op: str, shape: tuple[int | None, ...] | None, dtype: torch.dtype) -> Value:
        value = Value(f"%{len(self._lines)}", shape, dtype)
        self._lines.append(f"{value.name} = {op}")
        return value

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype == dtype:
            return value
        if value.dtype.itemsize == dtype.itemsize:
            value = self.cast(value, torch.float32)
        op = "extf" if value.dtype.itemsize < dtype.itemsize else "truncf"
        to = value._replace(dtype=dtype).type
        return self.add(f"arith.{op} {value} to {to}", value.shape, dtype)

    def spread(self, value: Value | float) -> Value:
        """Brings a number, a row or all rows to the input's shape and the working type."""
        if not isinstance(value, Value):
            text = f"arith.constant {value:.17e} : {element_type(self.working)}"
            value = self.add(text, None, self.working)
        value = self.cast(value, self.working)
        if value.shape == self.shape:
            return value
        to = tensor_type(self.shape, self.working)
        text = f"fuse.broadcast {value.name}{self._sizes} : {value.type} -> {to}"
        return self.add(text, self.shape, self.working)

    def apply(self, op: str, *operands: Value | float) -> Value:
        """An elementwise op in the working type."""
        values = [self.spread(operand) for operand in operands]
        names = ", ".join(value.name for value in values)
        return self.add(f"{op} {names} : {values[0].type}", self.shape, self.working)

    def text(self, name: str, *results: Value) -> str:
        arguments = ", ".join(map(str, self._arguments))
        types = ", ".join(result.type for result in results)
        lines = [*self._lines, f"return {', '.join(result.name for result in results)} : {types}"]
        body = "".join(f"  {line}\n" for line in lines)
        return f"func.func @{name}({arguments}) -> ({types}) {{\n{body}}}\n"
