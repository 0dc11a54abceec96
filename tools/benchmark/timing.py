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
STREAM_PASSES = 5
# Few enough launches that the driver's queue never fills.
ENQUEUED_PASSES = 100
HOST_TURN_SECONDS = 0.03
# Long enough for the other contender's idle threads to stop spinning.
HOST_PAUSE_SECONDS = 0.02


def time_on_stream(enqueue: Callable[[], None], calls: int) -> Callable[[], float]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    enqueue()
    end.record()

    def finish() -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return finish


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
        return time_on_stream(self.graph.replay, self.captured_calls)


class StreamRotation(Rotation):
    """Plain calls, as in a training loop, so a host that cannot keep up counts too."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls)
        self.run_pass()

    def take_turn(self) -> Callable[[], float]:
        def run() -> None:
            for _ in range(STREAM_PASSES):
                self.run_pass()

        # Without this, the host could get ahead while another contender's kernels still run.
        torch.cuda.synchronize()
        self.run_pass()
        return time_on_stream(run, STREAM_PASSES * len(self.calls))


class EnqueueRotation(StreamRotation):
    """The host's time for calls that do not wait for the GPU."""

    def take_turn(self) -> Callable[[], float]:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(ENQUEUED_PASSES):
            self.run_pass()
        seconds = (time.perf_counter() - start) / ENQUEUED_PASSES / len(self.calls)
        return lambda: seconds


GPU_ROTATIONS: dict[str, Callable[[Sequence[Call]], Rotation]] = {
    "graph": GraphRotation,
    "stream": StreamRotation,
    "host": EnqueueRotation,
}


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
