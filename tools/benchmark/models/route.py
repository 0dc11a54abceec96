"""One way to run one model, in a process of its own that starts with empty caches."""

import contextlib
import importlib
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity

from . import cases

STEPS = 5
_MOST_KERNELS = 16
_SAMPLED = 4096
# Rounding to bf16 alone gives about 0.001 and 0.01.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.01, 0.1
_WEIGHT_OPS: tuple[str, ...] = ("aten::mm", "aten::addmm", "aten::_grouped_mm")
_WEIGHT_OPS += ("aten::cudnn_convolution", "aten::convolution_backward")
_ATTENTION_OPS = ("aten::bmm", "aten::baddbmm")
_ATTENTION_KERNELS = re.compile("attention|flash|fmha|sdpa|(?<!log)_softmax")


class Route(NamedTuple):
    backend: str
    """A back end of `torch.compile`, "liger" or "none"."""
    attention: str

    def __str__(self) -> str:
        return ":".join(self)


class Start(NamedTuple):
    seconds: float
    loss: float
    gradients: list[list[float]]
    """A sample of each parameter's."""

    def find_fault(self, reference: "Start") -> str | None:
        if not abs(self.loss - reference.loss) <= _LOSS_TOLERANCE * abs(reference.loss):
            return f"its loss is {self.loss:.4f}, not {reference.loss:.4f}"
        expected = [torch.tensor(it) for it in reference.gradients]
        pairs = zip(self.gradients, expected, strict=True)
        errors = torch.stack([(torch.tensor(own) - other).norm() for own, other in pairs])
        norms = torch.stack([it.norm() for it in expected])
        # Some gradients, such as that of the keys' bias, are only rounding noise.
        error = (errors / norms.clamp(min=norms.median() / 10)).max().item()
        return None if error <= _GRADIENT_TOLERANCE else f"a gradient is off by {error:.3f}"


class Profile(NamedTuple):
    """Microseconds of the GPU in one step."""

    weights: float
    attention: float
    other: float
    longest_kernels: list[str]


class _Trainer:
    def __init__(self, case: cases.Case, route: Route, device: str) -> None:
        self.model, self._inputs = cases.make(case, route.attention, device)
        self.is_cuda = device == "cuda"
        self._run: Any = self.model
        if route.backend == "liger":
            liger = importlib.import_module("liger_kernel.transformers")
            getattr(liger, f"apply_liger_kernel_to_{case.kind}")(model=self.model)
        elif route.backend != "none":
            self._run = torch.compile(self.model, backend=route.backend)

    def step(self) -> Tensor:
        self.model.zero_grad()
        loss: Tensor = self._run(**self._inputs)["loss"]
        torch.autograd.backward(loss)
        return loss

    def release(self) -> None:
        """Leaves the device's memory to the other routes."""
        self.model.zero_grad()
        torch.cuda.empty_cache()


_trainer: _Trainer


@contextlib.contextmanager
def _same_experts(model: torch.nn.Module) -> Iterator[None]:
    """Rounding would send some tokens to other experts, and so change the gradients. Timed steps
    keep the model's own routing.
    """
    routers: list[Any] = [it for it in model.modules() if hasattr(it, "top_k")]
    biases = [
        (it.bias.data, it.bias.data.clone(), it.top_k) for it in routers if hasattr(it, "bias")
    ]
    for bias, _, chosen in biases:
        bias[chosen:] = -100
    yield
    for bias, original, _ in biases:
        bias.copy_(original)


def start(case: cases.Case, route: Route, device: str) -> Start:
    global _trainer
    _trainer = _Trainer(case, route, device)
    model = _trainer.model
    with _same_experts(model):
        begin = time.perf_counter()
        loss = _trainer.step().item()
        seconds = time.perf_counter() - begin
    # Each route draws masks of its own.
    if any(isinstance(it, torch.nn.Dropout) and it.p for it in model.modules()):
        model.eval()
        loss = _trainer.step().item()
        model.train()
    gradients = [torch.zeros_like(it) if it.grad is None else it.grad for it in model.parameters()]
    samples = [it.flatten()[:: it.numel() // _SAMPLED | 1].tolist() for it in gradients]
    del gradients
    _trainer.release()
    return Start(seconds, loss, samples)


def time_steps() -> tuple[float, int]:
    """The seconds of a step, and its peak of GPU memory in bytes."""
    _trainer.step().item()
    if _trainer.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    begin = time.perf_counter()
    for _ in range(STEPS - 1):
        _trainer.step()
    _trainer.step().item()
    seconds = (time.perf_counter() - begin) / STEPS
    _trainer.release()
    return seconds, torch.cuda.max_memory_allocated() if _trainer.is_cuda else 0


def profile() -> Profile:
    """Weights' matmuls go by their op, since eager attention runs the same kernels."""
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * _trainer.is_cuda]
    with torch.profiler.profile(activities=activities) as profiler:
        _trainer.step().item()
    _trainer.release()
    events = sorted(profiler.key_averages(), key=lambda it: -it.self_device_time_total)
    kernels = [it for it in events if it.device_type.name == "CUDA"]
    kernels = [it for it in kernels if not it.is_user_annotation]

    def total(chosen: Any) -> float:
        return float(sum(it.self_device_time_total for it in chosen))

    weights = total(it for it in events if it.key in _WEIGHT_OPS)
    attention = total(it for it in events if it.key in _ATTENTION_OPS)
    attention += total(it for it in kernels if _ATTENTION_KERNELS.search(it.key))
    lines = [f"{it.self_device_time_total:9.0f} µs {it.count:3} {it.key[:100]}" for it in kernels]
    return Profile(weights, attention, total(kernels) - weights - attention, lines[:_MOST_KERNELS])
