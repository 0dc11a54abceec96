"""What the back end made of a model."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.fx import Node

from .effects import name_of


@dataclass(frozen=True)
class Finding:
    """Ops that were fused, or that were left to Inductor."""

    kind: str
    """"attention", "norm", "rotary", "gate", "dropout", "loss", or "other" for any other ops."""
    ops: tuple[str, ...]
    lines: tuple[str, ...]
    """Each is `file:line`."""
    kernel: str | None = None
    """How the names of its kernels begin."""
    graph: str | None = field(default=None, repr=False)
    reason: str | None = None
    """Why it was left."""

    @staticmethod
    def of(kind: str, nodes: Iterable[Node], **outcome: str) -> "Finding":
        ordered = sorted(set(nodes))
        lines = dict.fromkeys(filter(None, map(_line, ordered)))
        return Finding(kind, tuple(map(name_of, ordered)), tuple(lines), **outcome)

    def describe(self, count: int) -> str:
        title = (self.kernel or self.kind) + f", {count} times" * (count > 1)
        ops = ", ".join(op + f" ({n})" * (n > 1) for op, n in Counter(self.ops).items())
        files: dict[str, list[str]] = {}
        for file, _, line in (place.rpartition(":") for place in self.lines):
            files.setdefault(file, []).append(line)
        places = (f"{file}:{', '.join(sorted(lines, key=int))}" for file, lines in files.items())
        title += f": {self.reason}" if self.reason else ""
        return "\n    ".join([f"  {title}", *textwrap.wrap(ops, 96), *places])


def _line(node: Node) -> str | None:
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return ":".join(frames[-1]) if frames else None


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns. Print it."""

    __module__ = "tilefuse"

    fused: tuple[Finding, ...]
    left: tuple[Finding, ...]

    def __str__(self) -> str:
        parts = []
        for title, findings in (("Fused", self.fused), ("Left to Inductor", self.left)):
            parts += [f"{title}:" if findings else f"{title}: nothing"]
            parts += [finding.describe(count) for finding, count in Counter(findings).items()]
        return "\n".join(parts)
