"""Seeds for dropout."""

import torch

SEED_LIMIT = 1 << 62


def draw_seed(device: torch.device) -> torch.Tensor:
    """A `tensor<i64>` from PyTorch's generator for the device.

    Whatever saves, restores or replays that generator then does the same for the mask:
    `manual_seed`, checkpointing, CUDA graphs and Megatron's tracker. A number read on the
    host would be frozen by a CUDA graph.
    """
    return torch.randint(SEED_LIMIT, (), device=device)
