"""Runs the driver's simulator on kernels whose LLVM IR a test has changed."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import tilefuse

DRIVER = Path(tilefuse.__file__).parent / "bin" / "tilefuse"


def drive(*arguments, source, options=""):
    return subprocess.run(
        [DRIVER, arguments[0], "-", *arguments[1:]],
        input=source,
        env={**os.environ, "TILEFUSE_SIMULATOR_OPTIONS": options},
        capture_output=True,
        text=True,
        check=False,
    )


@dataclass(frozen=True)
class Graph:
    source: str
    flags: tuple[str, ...] = ()

    def emit(self, target):
        compiled = drive("compile", "--target", target, "--emit", "llvm", source=self.source)
        assert compiled.returncode == 0, compiled.stderr
        return compiled.stdout

    def simulate(self, target, *flags, options=""):
        flags = ["--target", target, "--simulate", *self.flags, *flags]
        return drive("run", *flags, source=self.source, options=options)

    def simulate_code(self, target, code, folder, *flags, options=""):
        (folder / "edited.ll").write_text(code)
        return self.simulate(target, *flags, options=f"code={folder / 'edited.ll'},{options}")
