"""Times contenders in turns, so that a card that throttles slows all alike."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from .case import Call

# A graph is made about this long, so that the gap between two replays does not count.
GRAPH_SECONDS = 2e-3
MOST_PASSES = 32
HOST_TURN_SECONDS = 0.03
# Long enough for the other contender's idle threads to stop spinning.
HOST_PAUSE_SECONDS = 0.02


class Rotation(ABC):
    """One contender, called on each set of inputs in turn."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        # Keeping them makes the outputs rotate as the inputs do.
        self.results: dict[int, tuple[torch.Tensor, ...]] = {}

    def run_pass(self) -> None:
        for index, call in enumerate(self.calls):
            self.results.pop(index, None)
            self.results[index] = call()

    @abstractmethod
    def take_turn(self) -> Callable[[], float]:
        """Starts a timed run. The function returned waits, and gives the seconds of one call."""


class GraphRotation(Rotation):
    """Captures on the current stream, since a backward pass runs where its forward pass did."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls)
        calls[0]()
        self.capture(1)
        self.take_turn()
        passes = min(MOST_PASSES, int(GRAPH_SECONDS / (self.take_turn()() * len(calls))))
        if passes > 1:
            self.capture(passes)
        # The results that get checked must be those that a replay writes.
        for results in self.results.values():
            for result in results:
                result.fill_(torch.nan)
        self.take_turn()()

    def capture(self, passes: int) -> None:
        self.results.clear()
        self.captured_calls = passes * len(self.calls)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            for _ in range(passes):
                self.run_pass()

    def take_turn(self) -> Callable[[], float]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.graph.replay()
        end.record()

        def finish() -> float:
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3 / self.captured_calls

        return finish


class HostRotation(Rotation):
    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls)
        self.run_pass()

    def take_turn(self) -> Callable[[], float]:
        time.sleep(HOST_PAUSE_SECONDS)
        self.run_pass()
        start = time.perf_counter()
        for passes in itertools.count(1):
            self.run_pass()
            if (elapsed := time.perf_counter() - start) > HOST_TURN_SECONDS:
                seconds = elapsed / passes / len(self.calls)
                break
        return lambda: seconds
