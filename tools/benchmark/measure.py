"""Measures cases inside a worker process, and tells the supervisor about each step."""

import contextlib
import functools
import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from .case import (
    COMPILED_PEERS,
    COPY,
    DETERMINISTIC,
    Call,
    Case,
    Contender,
    Inputs,
    Results,
    as_tuple,
)
from .timing import GPU_ROTATIONS, HostRotation, Rotation

OURS = "tilefuse"


@dataclass
class Outcome:
    """One contender's time for one call, or why there is none."""

    seconds: float | None = None
    figure: float | None = None
    turns: list[float] = field(default_factory=list)
    error: float | None = None
    failure: str | None = None


Outcomes: TypeAlias = dict[str, Outcome]
Measured: TypeAlias = tuple[Case, Outcomes]


@dataclass(frozen=True)
class Settings:
    schedules: Sequence[str]
    peers: Sequence[str] | None
    turns: int

    def ours(self) -> list[str]:
        return [OURS, *self.schedules]

    def peers_of(self, case: Case) -> list[str]:
        return [peer for peer in case.peers if self.peers is None or peer in self.peers]


# Told which contender is about to run, and whether that may include compiling.
Announce = Callable[[str | None, bool], None]


def summarise(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def build(case: Case, name: str, inputs: Inputs) -> Contender:
    """Compiles tilefuse's contender. Any name but OURS is a schedule."""
    attributes = "" if name == OURS else f"attributes {{tile.schedule = #tile.schedule<{name}>}}"
    return case.build(attributes, inputs)


def binder(case: Case, name: str, sample: Inputs) -> Callable[[Inputs], Call]:
    """Sets a contender up. The function returned gives its timed work on some inputs."""
    if name == COPY:
        return lambda inputs: lambda: as_tuple(case.peer(COPY)(*inputs))
    if name == DETERMINISTIC:
        return functools.partial(case.bind, deterministically(build(case, OURS, sample)))
    contender = case.peer(name) if name in case.peers else build(case, name, sample)
    return functools.partial(case.bind, contender)


def deterministically(function: Contender) -> Contender:
    """The mode during the forward pass decides which backward kernels run."""

    def call(*arguments: torch.Tensor) -> Results:
        torch.use_deterministic_algorithms(True)
        try:
            return function(*arguments)
        finally:
            torch.use_deterministic_algorithms(False)

    return call


def fill_cache(cases: Sequence[Case], settings: Settings) -> None:
    """Compiles our contenders in parallel. `measure` meets and reports any error again."""

    def compile_one(case: Case, name: str) -> None:
        # Drawn here, since the inputs of all waiting cases would not fit a card.
        build(case, name, case.draw())

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for case in cases:
            for name in settings.ours():
                pool.submit(compile_one, case, name)


def fill_peer_cache(case: Case, settings: Settings) -> None:
    """Leaves the peers' kernels in their own disk caches."""
    for name in settings.peers_of(case):
        if name in COMPILED_PEERS:
            with contextlib.suppress(Exception):
                case.bind(case.peer(name), case.draw())()


def draw_inputs(case: Case) -> list[Inputs]:
    first = case.draw()
    size = sum(tensor.nbytes for tensor in first)
    count = 2 if case.device == "cpu" else max(2, math.ceil(case.rotated_bytes / size))
    return [first, *(case.draw() for _ in range(count - 1))]


@contextlib.contextmanager
def recording_failure(case: Case, outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome.failure = summarise(error)
        if case.device == "cuda":
            # After a fault this raises too, and the supervisor starts a new process.
            torch.cuda.synchronize()


def measure(case: Case, settings: Settings, failed: Outcomes, announce: Announce) -> Outcomes:
    """Checks and times all contenders but those that have already `failed`."""
    inputs = draw_inputs(case)
    peers = settings.peers_of(case)
    outcomes = {name: failed.get(name, Outcome()) for name in [*settings.ours(), *peers]}
    rotations: dict[str, Rotation] = {}
    for name, outcome in outcomes.items():
        if name in failed:
            continue
        with recording_failure(case, outcome):
            announce(name, True)
            bind = binder(case, name, inputs[0])
            announce(name, name in peers or case.device == "cpu")
            calls = [bind(case.inputs_for(name, each)) for each in inputs]
            rotation = (GPU_ROTATIONS[case.clock] if case.device == "cuda" else HostRotation)(calls)
            if case.is_checked(name):
                announce(name, True)
                outcome.error = case.error(inputs[-1], rotation.results[len(inputs) - 1])
                if not outcome.error <= case.tolerance:
                    outcome.failure = f"wrong result: the relative error is {outcome.error:.3g}"
                    continue
            rotations[name] = rotation

    announce(None, case.device == "cpu")
    # The first turn lets the clocks settle. Nothing waits until all are enqueued.
    turns = [
        {name: rotation.take_turn() for name, rotation in rotations.items()}
        for _ in range(settings.turns + 1)
    ]
    for name in rotations:
        outcome = outcomes[name]
        outcome.turns = [turn[name]() for turn in turns[1:]]
        outcome.seconds = statistics.median(outcome.turns)
        outcome.figure = case.figure(outcome.seconds)
    return outcomes
