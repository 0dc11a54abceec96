"""Reads what a function may use beside its arguments, so that a change leads to a new trace."""

import collections
import enum
import functools
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "tilefuse", "torch"}
_ATOMS = {type(None), bool, int, str, bytes, range, torch.dtype, torch.device}
# What calls and operators reach without the code naming it.
_IMPLICIT = [
    *"forward _forward_hooks _forward_pre_hooks".split(),
    *(f"__{name}__" for name in "call getattr getattribute getitem iter len contains".split()),
    *(f"__{name}__" for name in "bool int index float neg lt le gt ge".split()),
    *(f"__{r}{name}__" for name in "add sub mul truediv pow".split() for r in ("", "r")),
]
_SEQUENCES = (tuple, list, set, frozenset, collections.deque, collections.UserList)
_MAPPINGS = (dict, types.MappingProxyType, collections.ChainMap, collections.UserDict)
_CONTAINERS = torch.nn.modules.container.__name__


class Identity:
    """Keeps its object alive, so that no other gets its address."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, str):
            names.append(constant)
        elif isinstance(constant, (tuple, frozenset)):
            names += [part for part in constant if isinstance(part, str)]
        elif isinstance(constant, types.CodeType):
            names += _names_in(constant)
    return names


class StateReader:
    """Follows closures, defaults, globals, containers, and the attributes that any code names."""

    def __init__(self) -> None:
        self.attributes = set(_IMPLICIT)
        self._names: dict[types.CodeType, tuple[str, ...]] = {}

    def names(self, code: types.CodeType) -> tuple[str, ...]:
        if code not in self._names:
            names = tuple(dict.fromkeys(_names_in(code)))
            self.attributes.update(names)
            self._names[code] = names
        return self._names[code]

    def read(self, roots: Iterable[object]) -> tuple[list[Any], list[torch.Tensor]]:
        """All that can be reached but the tensors, as a key; and the tensors."""
        while True:
            known = len(self.attributes)
            walk = _Walk(self)
            for root in roots:
                walk.visit(root)
            if len(self.attributes) == known:
                return walk.key, walk.tensors


class _Walk:
    def __init__(self, reader: StateReader) -> None:
        self._reader = reader
        self.key: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self._seen: dict[int, tuple[int, object]] = {}

    def visit(self, value: Any) -> None:
        kind, key = type(value), self.key
        if kind in _ATOMS or kind is float:
            key += kind, value.hex() if kind is float else value
            if kind is str and value.isidentifier():
                # It may be given to `getattr`.
                self._reader.attributes.add(value)
            return
        if id(value) in self._seen:
            key += Ellipsis, self._seen[id(value)][0]
            return
        self._seen[id(value)] = len(key), value
        key.append(kind)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.ModuleType:
            key.append(value)
            if not _is_library(value.__name__):
                self._visit_named(vars(value))
        elif isinstance(value, torch.Tensor):
            self.tensors.append(value)
        elif isinstance(value, enum.Enum):
            key.append(Identity(value))
            self.visit(value.value)
            self._visit_additions(value)
        elif isinstance(value, _SEQUENCES):
            self._visit_all(value)
            self._visit_additions(value)
        elif isinstance(value, _MAPPINGS):
            self._visit_all([part for item in value.items() for part in item])
            self._visit_additions(value)
        elif kind is types.MethodType:
            self._visit_all((value.__func__, value.__self__))
        elif kind is functools.partial:
            self._visit_all((value.func, value.args, value.keywords))
        elif kind in (property, staticmethod, classmethod):
            self.visit(value.fget if kind is property else value.__func__)
        elif isinstance(value, type):
            self._visit_class(value)
        elif kind.__module__ == "numpy" and hasattr(value, "tobytes"):
            key += value.dtype, value.shape, value.tobytes()
        elif isinstance(value, (int, float, str, bytes)):
            key.append(float.hex(value) if isinstance(value, float) else value)
            self._visit_additions(value)
        else:
            self._visit_instance(value)

    def _visit_all(self, values: Any) -> None:
        self.key.append(len(values))
        for value in values:
            self.visit(value)

    def _visit_named(self, members: Mapping[str, Any], takes_all: bool = False) -> None:
        wanted = self._reader.attributes
        for name in [name for name in members if takes_all or name in wanted]:
            self.key.append(name)
            self.visit(members[name])

    def _visit_function(self, function: types.FunctionType) -> None:
        self.key.append(function.__code__)
        self.visit(function.__defaults__)
        self.visit(function.__kwdefaults__)
        self._visit_named(vars(function))
        for cell in function.__closure__ or ():
            try:
                contents = cell.cell_contents
            except ValueError:
                contents = None
            self.visit(contents)
        names, known = self._reader.names(function.__code__), function.__globals__
        if not _is_library(known.get("__name__")):
            self._visit_all([known[name] for name in names if name in known])

    def _visit_class(self, kind: type) -> None:
        self.key.append(kind)
        for base in kind.__mro__:
            is_layer = issubclass(base, torch.nn.Module) and base is not torch.nn.Module
            if is_layer or not _is_library(base.__module__):
                self._visit_named(vars(base))

    def _visit_additions(self, value: Any) -> None:
        """What a user's subclass adds to a number, a string or a container."""
        if not _is_library(type(value).__module__):
            self._visit_members(value)

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        if hasattr(kind, "_traced_tensors"):
            self._visit_all(value._traced_tensors())
            return
        if isinstance(value, torch.nn.Module):
            is_container = any(base.__module__ == _CONTAINERS for base in kind.__mro__)
            for members in (value._parameters, value._buffers, value._modules):
                self._visit_named(members, takes_all=is_container)
        elif _is_library(kind.__module__) or not hasattr(value, "__dict__"):
            self.key.append(Identity(value))
            if kind.__module__.startswith(("tilefuse", "torch")):
                return
        self._visit_members(value)

    def _visit_members(self, value: Any) -> None:
        kind = type(value)
        self.visit(kind)
        self._visit_named(getattr(value, "__dict__", {}))
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        self._visit_named({name: getattr(value, name, None) for name in slots})
