"""Random tensors, and ways to lay the same values out in memory."""

import torch

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
FLOATS = [f16, bf16, f32, f64]


def normal(*shape, dtype=f32, mean=0.0, spread=1.0):
    wide = torch.randn(shape, dtype=torch.promote_types(dtype, f32))
    return (wide * spread + mean).to(dtype)


def blank(like, *shape):
    """Storage whose unused elements spoil any result that reads them."""
    return like.new_full(shape, torch.nan if like.is_floating_point() else 1)


def contiguous(tensor):
    return tensor


def misaligned(tensor):
    """Starts one element into its storage."""
    return blank(tensor, tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def padded(tensor, extra=64):
    """Leaves an aligned gap after each row."""
    *outer, width = tensor.shape
    return blank(tensor, *outer, width + extra)[..., :width].copy_(tensor)


def oddly_padded(tensor):
    return padded(tensor, 3)


def spaced(tensor):
    """Has no unit stride."""
    return blank(tensor, *tensor.shape, 2)[..., 0].copy_(tensor)


def transposed(tensor):
    """Stores the last two axes swapped."""
    return tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor


def token_major(tensor):
    """Stores [batch, heads, length, dim] as [batch, length, heads, dim]."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def broadcast(tensor, axis=0):
    """Repeats the first slice of an axis with stride zero."""
    return tensor.narrow(axis, 0, 1).clone().expand(tensor.shape)


WRITABLE = [misaligned, padded, oddly_padded, spaced, transposed]
