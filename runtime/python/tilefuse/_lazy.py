"""Attributes of a package that are imported at their first use."""

import importlib
import sys
from collections.abc import Callable, Mapping


def attributes(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`, given the module that is or holds each name."""
    known = vars(sys.modules[package])

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        module = importlib.import_module(homes[name], package)
        known[name] = module if homes[name] == f".{name}" else getattr(module, name)
        return known[name]

    return load, lambda: sorted({*known, *homes})
