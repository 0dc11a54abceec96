"""Peers from packages that the benchmark does not require: FlashAttention-4, QuACK and Liger.

Only a worker imports them, since a package that opens the GPU would keep the supervisor from
forking.
"""

import functools
import importlib.machinery
import importlib.util
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .case import Contender

FLASH4, QUACK, LIGER = "flash4", "quack", "liger"
# A package and a module in it. Other projects install `flash_attn` and `quack` too.
_MODULES = {
    FLASH4: ("flash_attn", "cute"),
    QUACK: ("quack", "rmsnorm"),
    LIGER: ("liger_kernel", "ops"),
}


def _is_installed(package: str, module: str) -> bool:
    # Asking for the dotted name would import the package.
    outer = importlib.util.find_spec(package)
    folders = list(outer.submodule_search_locations or []) if outer else []
    inner = importlib.machinery.PathFinder.find_spec(module, folders)
    return inner is not None and inner.has_location


def installed(*peers: str) -> tuple[str, ...]:
    return tuple(peer for peer in peers if _is_installed(*_MODULES[peer]))


def flash4(**options: object) -> Contender:
    """Takes [batch, heads, length, dim]. The kernels read strides, so transposing is free."""
    function = import_module("flash_attn.cute").flash_attn_func

    def attend(*inputs: Tensor) -> Tensor:
        out: Tensor = function(*(tensor.transpose(1, 2) for tensor in inputs[:3]), **options)[0]
        return out.transpose(1, 2)

    return attend


def flash4_packed(longest: int) -> Contender:
    """Causal. Takes [1, tokens, heads, dim], and then the sequences' offsets."""
    function = import_module("flash_attn.cute").flash_attn_varlen_func

    def attend(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
        out: Tensor = function(
            *(tensor.squeeze(0) for tensor in (q, k, v)),
            cu_seqlens_q=offsets,
            cu_seqlens_k=offsets,
            max_seqlen_q=longest,
            max_seqlen_k=longest,
            causal=True,
        )[0]
        return out.unsqueeze(0)

    return attend


def quack_norm(op: str, residual: bool, epsilon: float) -> Contender:
    """Its LayerNorm takes no residual, and only float32 parameters."""
    quack = import_module("quack.rmsnorm")
    if op == "rms_norm":
        return lambda x, weight, added=None: quack.rmsnorm(
            x, weight, residual=added, eps=epsilon, prenorm=residual
        )

    # QuACK has both kernels, but does not join them for autograd.
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
            y, *statistics = quack.layernorm_fwd(
                x, weight, bias, epsilon, return_rstd=True, return_mean=True
            )
            context.save_for_backward(x, weight, *statistics)
            return y

        @staticmethod
        def backward(context: Any, *incoming: Tensor) -> Any:
            x, weight, *statistics = context.saved_tensors
            return quack.layernorm_bwd(x, weight, *incoming, *statistics)

    return lambda x, *parameters: (
        LayerNorm.apply(x, *parameters)  # type: ignore[no-untyped-call]
        if x.requires_grad
        else quack.layernorm_fwd(x, *parameters, epsilon)
    )


def liger_norm(op: str, residual: bool, epsilon: float) -> Contender:
    """Its LayerNorm takes no residual."""
    liger = import_module("liger_kernel.functional")
    if op == "layer_norm":
        return lambda x, weight, bias: liger.layer_norm(x, weight, bias, epsilon)
    # In place, a backward pass overwrites the incoming gradient, which the next one reads again.
    if residual:
        return lambda x, weight, added: liger.fused_add_rms_norm(
            x, added, weight, epsilon, in_place=False
        )
    return lambda x, weight: liger.rms_norm(x, weight, epsilon, in_place=False)


def quack_softmax() -> Contender:
    softmax: Contender = import_module("quack.softmax").softmax
    return softmax


def quack_cross_entropy() -> Contender:
    """Gives each row's loss."""
    return functools.partial(import_module("quack.cross_entropy").cross_entropy, reduction="none")


def liger_swiglu() -> Contender:
    """Its backward pass writes the gradients over the inputs."""
    swiglu: Contender = import_module("liger_kernel.functional").swiglu
    return swiglu


def liger_rotary() -> Contender:
    """Both of its passes work in place."""
    rotary: Contender = import_module("liger_kernel.transformers.rope").liger_rotary_pos_emb
    return rotary
