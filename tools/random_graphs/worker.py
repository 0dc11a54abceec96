"""A process that runs the driver's commands, so that they share one context on a GPU."""

import contextlib
import ctypes
import importlib.util
import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# A kernel that has run on a GPU stays loaded until its process ends.
MOST_RUNS = 500


class Reply(NamedTuple):
    # None if the process died or hung.
    status: int | None
    output: str


class Worker:
    """Starts its process when needed, and again after anything that may have ruined it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._folder = tempfile.TemporaryDirectory(prefix="tilefuse-random-")
        self._process: subprocess.Popen[str] | None = None
        self._runs = 0

    def run(self, source: str, flags: list[str]) -> Reply:
        graph, log = (Path(self._folder.name, name) for name in ("graph.mlir", "log"))
        graph.write_text(source)
        log.write_text("")
        if not self._process:
            with log.open("a") as errors:
                self._process = subprocess.Popen(
                    [sys.executable, __file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    cwd=self._folder.name,
                    env={"TILEFUSE_NUM_THREADS": "2", **os.environ, "TILEFUSE_CACHE_MB": "0"},
                )
        process = self._process
        assert process.stdin
        assert process.stdout
        print(
            json.dumps([find_library(), "run", graph.name, *flags]), file=process.stdin, flush=True
        )
        if not select.select([process.stdout], [], [], self._seconds)[0]:
            reply = Reply(None, f"no answer within {self._seconds:g} s")
        elif line := process.stdout.readline():
            reply = Reply(int(line), log.read_text())
        else:
            reply = Reply(None, f"{log.read_text()}the driver died with status {process.wait()}")
        self._runs += 1
        is_sound = reply.status == 0 or "WRONG" in reply.output or "graph.mlir:" in reply.output
        if reply.status is None or not is_sound or self._runs % MOST_RUNS == 0:
            self._stop()
        return reply

    def _stop(self) -> None:
        if self._process:
            with self._process, contextlib.suppress(OSError):
                self._process.kill()
        self._process = None

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()


def find_library() -> str:
    package = importlib.util.find_spec("tilefuse")
    if not package or not package.origin:
        raise SystemExit("the package tilefuse is not installed")
    return str(next(Path(package.origin).absolute().parent.glob("lib/libtilefuse.so.*")))


def serve() -> None:
    """Reads command lines whose first word is the library, and answers with exit statuses."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        words = [word.encode() for word in json.loads(line)]
        main = ctypes.CDLL(os.fsdecode(words[0])).tilefuse_driver_main
        print(main(len(words), (ctypes.c_char_p * len(words))(*words)), file=answers, flush=True)


if __name__ == "__main__":
    serve()
