"""A whole graph: its arguments, and the ops on tensors that are not elementwise."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from .. import _native
from .block import Block, Shape, Size, Value
from .dtypes import score_type
from .signature import Parameter, Signature

POSITIONS = ("batch", "head", "query", "key", "query_length", "key_length")
# The attention op's bound on every position and length.
_POSITION_BOUNDS = 0, (1 << 30) - 1
_SIZE_BOUNDS = 0, 1 << 62


class Region(NamedTuple):
    """A score or mask region: its block, and then its arguments. A mask has no score."""

    block: Block
    score: Value
    batch: Value
    head: Value
    query: Value
    key: Value
    query_length: Value
    key_length: Value


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with these sizes in place of one axis."""
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def _identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"v{name}"


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def _clauses(**given: Value | list[int] | bool | None) -> str:
    def write(operand: Value | list[int] | bool) -> str:
        if isinstance(operand, Value):
            return f"({operand.typed})"
        return "" if operand is True else f" {operand}"

    return "".join(f" {name}{write(operand)}" for name, operand in given.items() if operand)


def _declared(parameter: Parameter, name: str = "") -> Value:
    return Value(name, getattr(torch, parameter.dtype), parameter.shape)


class Graph(Block):
    """A size that each call chooses is any name, such as "batch", that an argument's shape has."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Value] = []
        self._callees: dict[tuple[str, str], str] = {}

    def argument(self, name: str, dtype: torch.dtype, shape: Shape | None = None) -> Value:
        taken = {other.name for other in self.arguments}
        names = (f"%{_identifier(name)}{n if n > 1 else ''}" for n in itertools.count(1))
        self.arguments.append(Value(next(x for x in names if x not in taken), dtype, shape))
        return self.arguments[-1]

    def dim(self, tensor: Value, axis: int) -> Value:
        length = self.write(f"fuse.dim {tensor.name}[{axis}] : {tensor.type}", torch.int64)
        return replace(length, bounds=_SIZE_BOUNDS)

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.constant(size, torch.int64)
        tensor = next(argument for argument in self.arguments if size in argument.axes)
        return self.dim(tensor, tensor.axes.index(size))

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        op = f"fuse.reshape {x.name}{self.sizes(shape)} : {x.type} -> {{}}"
        return replace(self.write(op, x.dtype, shape), bounds=x.bounds)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        op = f"fuse.transpose {x.name} order {list(order)} : {x.type} -> {{}}"
        return self.write(op, x.dtype, tuple(x.axes[axis] for axis in order))

    def slice(self, x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
        if count == x.axes[axis]:
            return x
        shape = resized(x.axes, axis, count)
        if count == 0:
            return self.broadcast(self.constant(0, x.dtype), shape)
        ends = start, start + (count - 1) * step + 1
        first, stop = (end if isinstance(end, int) else self.size(end).name for end in ends)
        taken = f"{first}:{stop}" + f":{step}" * (step != 1)
        ranges = ", ".join(resized((":",) * len(shape), axis, taken))
        return self.write(f"fuse.slice {x.name}[{ranges}] : {x.type} -> {{}}", x.dtype, shape)

    def concatenate(self, parts: Sequence[Value], axis: int, shape: Shape) -> Value:
        if len(parts) == 1:
            return parts[0]
        op = f"fuse.concat {_names(parts)} along {axis} : {_types(parts)} -> {{}}"
        if isinstance(shape[axis], int) and not all(isinstance(x.axes[axis], int) for x in parts):
            # Sizes such as n and 4 - n have a sum that the op's type does not know.
            return self.reshape(self.write(op, parts[0].dtype, resized(shape, axis, "sum")), shape)
        return self.write(op, parts[0].dtype, shape)

    def gather(self, x: Value, axis: int, indices: Value) -> Value:
        """An index out of range is a data error."""
        types = _types((x, indices))
        op = f"fuse.gather {x.name}[{indices.name}] along {axis} checked : {types} -> {{}}"
        return self.write(op, x.dtype, resized(x.axes, axis, *indices.axes))

    def iota(self, shape: Shape, axis: int = 0) -> Value:
        result = self.write(f"fuse.iota along {axis}{self.sizes(shape)} : {{}}", torch.int64, shape)
        return replace(result, bounds=_SIZE_BOUNDS)

    def reduce(self, kind: str, x: Value, axes: Sequence[int], dtype: torch.dtype) -> Value:
        if not axes:
            return self.convert(x, dtype)
        if dtype in (torch.bool, torch.uint8):
            return self.convert(self.reduce(kind, self.convert(x, dtype), axes, torch.int32), dtype)
        if not (x.dtype.is_floating_point and dtype.itemsize > x.dtype.itemsize):
            x = self.convert(x, dtype)
        shape = tuple(size for axis, size in enumerate(x.axes) if axis not in axes)
        op = f"fuse.reduce {kind} {x.name} over {list(axes)} : {x.type} -> {{}}"
        return self.write(op, dtype, shape)

    def softmax(self, x: Value, axis: int, dtype: torch.dtype) -> Value:
        return self.write(f"fuse.softmax {x.name} over [{axis}] : {x.type} -> {{}}", dtype, x.shape)

    def normalize(
        self, op: str, x: Value, rank: int, dtype: torch.dtype, **clauses: Value | None
    ) -> Value:
        """`op` is "layer_norm" or "rms_norm", over the last `rank` axes."""
        axes = list(range(len(x.axes) - rank, len(x.axes)))
        types = "{}" if dtype == x.dtype else f"{x.type} -> {{}}"
        text = f"fuse.{op} {x.name} over {axes}{_clauses(**clauses)} : {types}"
        return self.write(text, dtype, x.shape)

    def dropout(self, x: Value, **clauses: Value) -> Value:
        # Not through `write`, since two dropouts of one tensor differ.
        op = f"fuse.dropout {x.name}{_clauses(**clauses)} : {x.type}"
        return self._write_results(op, [x])[0]

    def rotary(
        self, x: Value, cos: Value, sin: Value, positions: Value | None, interleaved: bool
    ) -> Value:
        clauses = _clauses(positions=positions, interleaved=interleaved)
        op = f"fuse.rotary {x.name} tables({cos.name}, {sin.typed}){clauses} : {{}}"
        return self.write(op, x.dtype, x.shape)

    def positions(self, shape: Shape, lengths: Value | None, offsets: Value | None) -> Value:
        op = f"fuse.positions{_clauses(lengths=lengths, offsets=offsets)}{self.sizes(shape)} : {{}}"
        return self.write(op, torch.int32, shape)

    def quantize(self, x: Value, scales: Value, axis: int, dtype: torch.dtype) -> Value:
        op = f"fuse.quantize {x.name}{_clauses(scale=scales)} along [{axis}] : {x.type} -> {{}}"
        return self.write(op, dtype, x.shape)

    def append(
        self,
        tokens: Sequence[Value],
        caches: Sequence[Value],
        lengths: Value,
        **clauses: Value | bool | None,
    ) -> list[Value]:
        """The new caches, the new lengths and the status."""
        operands = f"{_names(tokens)} to {_names(caches)}{_clauses(lengths=lengths, **clauses)}"
        op = f"fuse.append {operands} : {_types(tokens)} to {_types(caches)}"
        return self._write_results(op, [*caches, lengths, lengths])

    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        *,
        score: Callable[[Region], Value] | None = None,
        mask: Callable[[Region], Value] | None = None,
        with_lse: bool = False,
        status: Shape | None = None,
        dtype: torch.dtype | None = None,
        **clauses: Value | list[int] | bool | None,
    ) -> list[Value]:
        """The output, and if they are asked for, the log-sum-exp and a status of this shape."""
        rows, wide = query.axes[:3], score_type(query.dtype)
        results = [Value("", dtype or query.dtype, (*rows, value.axes[3]))]
        results += [Value("", wide, rows)] * with_lse
        types = f"{_types((query, key, value))} -> {_types(results)}"
        if status is not None:
            results.append(Value("", torch.int32, status))
            types += f" status {results[-1].type}"
        # A region may add ops of its own to the graph, and those must come first.
        regions = self._write_region("score", score, wide) + self._write_region("mask", mask, wide)
        op = f"fuse.attention {_names((query, key, value))}{_clauses(**clauses)}"
        results = self._write_results(op, results)
        self.lines += [f"    : {types}", *regions]
        return results

    def _write_region(
        self, keyword: str, body: Callable[[Region], Value] | None, dtype: torch.dtype
    ) -> list[str]:
        if body is None:
            return []
        # No argument of the graph has a dot in its name.
        arguments = [Value("%at.score", dtype)]
        arguments += [Value(f"%at.{it}", torch.int32, bounds=_POSITION_BOUNDS) for it in POSITIONS]
        block = Block(self.names)
        result = body(Region(block, *arguments))
        lines = [f"    {line}" for line in (*block.lines, f"fuse.yield {result.typed}")]
        return [f"  {keyword}({_names(arguments[keyword != 'score' :])}) {{", *lines, "  }"]

    def call(
        self, callee: Signature, operands: Sequence[Value], shapes: Sequence[Shape]
    ) -> list[Value]:
        """The compiler inlines the callee, so its ops fuse with those around it."""
        name = f"callee{len(self._callees)}_{callee.name}"
        name = self._callees.setdefault((callee.source, callee.name), name)
        taken = list(map(self._pass, operands, callee.arguments))
        given = list(map(_declared, callee.results))
        op = f"func.call @{name}({_names(taken)}) : ({_types(taken)}) -> ({_types(given)})"
        return list(map(self._retype, self._write_results(op, given), shapes))

    def _pass(self, operand: Value, parameter: Parameter) -> Value:
        """The callee's type may leave other sizes open."""
        declared = _declared(parameter, operand.name)
        if declared.type == operand.type:
            return operand
        pairs = zip(operand.axes, declared.axes, strict=True)
        sizes = _names([self.size(size) for size, fixed in pairs if fixed is None])
        op = f"fuse.reshape {operand.name}{sizes and f' sizes({sizes})'} : {operand.type} -> {{}}"
        return self.write(op, operand.dtype, declared.shape)

    def _retype(self, result: Value, shape: Shape) -> Value:
        wanted = replace(result, shape=shape)
        return wanted if wanted.type == result.type else self.reshape(result, shape)

    def _write_results(self, op: str, like: Sequence[Value]) -> list[Value]:
        results = [Value(self.new_name(), it.dtype, it.shape) for it in like]
        self.lines.append(f"{_names(results)} = {op}")
        return results

    def finish(
        self,
        name: str,
        results: Sequence[Value],
        updates: Mapping[Value, Value] | None = None,
        schedule: str = "",
    ) -> str:
        """`updates` gives new contents to arguments. They follow the other results."""
        updates = updates or {}
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        tied = (f'{old.type} {{fuse.updates = "{old.name[1:]}"}}' for old in updates)
        declared = ", ".join([*(result.type for result in results), *tied])
        results = [*results, *updates.values()]
        lines = *self.lines, f"return {_names(results)} : {_types(results)}"
        body = "".join(f"  {line}\n" for line in lines)
        attributes = schedule and f" attributes {{tile.schedule = #tile.schedule<{schedule}>}}"
        signature = f"@{_identifier(name)}({arguments})\n    -> ({declared}){attributes}"
        own = f"func.func {signature} {{\n{body}}}\n"
        return "\n".join(
            [*(_native.print_callee(*x, new) for x, new in self._callees.items()), own]
        )
