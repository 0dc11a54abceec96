"""Runs each suite in a child process of its own, and replaces it if a kernel faults or hangs.

This process never opens the GPU or starts PyTorch's threads, so it can fork.
"""

import itertools
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from .case import COMPILED_PEERS, Case
from .measure import (
    Measured,
    Outcome,
    Outcomes,
    Settings,
    fill_cache,
    fill_peer_cache,
    measure,
    summarise,
)

COMPILE_SECONDS = 180
RUN_SECONDS = 10

_FORK = multiprocessing.get_context("fork")


def _compile_ahead(cases: Sequence[Case], settings: Settings) -> None:
    """Fills the disk caches in parallel. A crash here only leaves work for later."""
    slow = [case for case in cases if set(settings.peers_of(case)) & set(COMPILED_PEERS)]
    count = min(len(slow), max(1, len(os.sched_getaffinity(0)) - 2))

    def compile_peers(share: Sequence[Case]) -> None:
        for case in share:
            fill_peer_cache(case, settings)

    processes = [_FORK.Process(target=compile_peers, args=[slow[i::count]]) for i in range(count)]
    processes.append(_FORK.Process(target=fill_cache, args=[cases, settings]))
    for process in processes:
        process.start()
    for process in processes:
        process.join(COMPILE_SECONDS)
        process.kill()


def _work(cases: Sequence[Case], settings: Settings, failed: Outcomes, pipe: Connection) -> None:
    try:
        if any(case.device == "cuda" for case in cases):
            pipe.send(("gpu", torch.cuda.get_device_name()))
            # The default stream cannot be captured.
            torch.cuda.set_stream(torch.cuda.Stream())
        for case in cases:
            outcomes = measure(case, settings, failed, lambda *step: pipe.send(("step", step)))
            pipe.send(("done", outcomes))
            failed = {}
    except Exception as error:
        pipe.send(("lost", summarise(error)))


class Supervisor:
    def __init__(self, cases: Sequence[Case], settings: Settings) -> None:
        self.pending = list(cases)
        self.settings = settings
        self.gpu: str | None = None
        # Contenders of the first pending case that brought a worker down.
        self.failed: Outcomes = {}

    def run(self) -> Iterator[Measured]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as peer_cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = peer_cache
            os.environ["FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED"] = "1"
            # Inductor's pool of compiling processes would outlive a worker that is killed.
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            _compile_ahead(self.pending, self.settings)
            # torch.compile chose these on a crowded GPU. It must choose again on a quiet one.
            for choice in Path(peer_cache).rglob("*.best_config"):
                choice.unlink()
            while self.pending:
                yield from self._run_worker()

    def _run_worker(self) -> Iterator[Measured]:
        # What one suite leaves in a process, such as the allocator's pools, must not slow the next.
        suite = self.pending[0].suite
        cases = list(itertools.takewhile(lambda case: case.suite == suite, self.pending))
        receiver, sender = _FORK.Pipe(duplex=False)
        arguments = [cases, self.settings, self.failed, sender]
        worker = _FORK.Process(target=_work, args=arguments)
        worker.start()
        sender.close()
        try:
            yield from self._follow(receiver, suite)
        finally:
            worker.kill()
            worker.join()

    def _follow(self, pipe: Connection, suite: str) -> Iterator[Measured]:
        """Yields finished cases until the suite has no more, or the worker is lost."""
        running, may_compile = None, True
        content: Any
        while self.pending and self.pending[0].suite == suite:
            limit = COMPILE_SECONDS if may_compile else RUN_SECONDS
            try:
                kind, content = pipe.recv() if pipe.poll(limit) else ("lost", f"hung for {limit} s")
            except EOFError:
                kind, content = "lost", "the process crashed"
            if kind == "gpu":
                self.gpu = content
            elif kind == "step":
                running, may_compile = content
            elif kind == "done":
                running, may_compile = None, True
                yield self._finish(content)
            else:
                print(f"{self.pending[0].title}: {running or 'all'}: {content}", file=sys.stderr)
                if running:
                    self.failed[running] = Outcome(failure=content)
                else:
                    names = [*self.settings.ours(), *self.settings.peers_of(self.pending[0])]
                    yield self._finish({name: Outcome(failure=content) for name in names})
                return

    def _finish(self, outcomes: Outcomes) -> Measured:
        self.failed = {}
        return self.pending.pop(0), outcomes
