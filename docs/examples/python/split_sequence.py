"""Causal attention over one sequence that is split between ranks.

Each rank keeps its queries, and the keys and values go round a ring. Run it with

    torchrun --standalone --nproc-per-node 4 docs/examples/python/split_sequence.py
"""

import os

import tilefuse
import torch
import torch.distributed as dist


def pass_on(tensor, direction):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    sent = tensor.contiguous()
    received = torch.empty_like(sent)
    transfers = [
        dist.P2POp(dist.isend, sent, (rank + direction) % ranks),
        dist.P2POp(dist.irecv, received, (rank - direction) % ranks),
    ]
    for transfer in dist.batch_isend_irecv(transfers):
        transfer.wait()
    return received


class PassOn(torch.autograd.Function):
    """Sends a tensor to the next rank, and its gradient back."""

    @staticmethod
    def forward(context, tensor):
        return pass_on(tensor, 1)

    @staticmethod
    def backward(context, gradient):
        return pass_on(gradient, -1)


def ring_attention(query, key, value):
    """Takes and gives this rank's equal share of [batch, heads, length, dimension]."""
    rank, ranks, share = dist.get_rank(), dist.get_world_size(), query.shape[2]
    pair = torch.stack([key, value])
    outputs, lses = [], []
    for step in range(ranks):
        if step:
            pair = PassOn.apply(pair)
        # Keys of a later rank are all hidden. Their part is empty, and its blocks are skipped.
        lead = (rank - (rank - step) % ranks) * share
        output, lse = tilefuse.attention(
            query, *pair, mask_mod=lambda b, h, q, k, lead=lead: k <= q + lead, return_lse=True
        )
        outputs.append(output)
        lses.append(lse)
    return tilefuse.merge_attention(outputs, lses)[0]


def compare_with_one_process(device, length=96):
    torch.manual_seed(0)
    *whole, incoming = torch.randn(4, 1, 2, length, 32, device=device)
    *own, own_incoming = (
        x.chunk(dist.get_world_size(), 2)[dist.get_rank()] for x in (*whole, incoming)
    )
    results = []
    for attend, heads, gradient in (
        (ring_attention, own, own_incoming),
        (lambda *x: tilefuse.scaled_dot_product_attention(*x, is_causal=True), whole, incoming),
    ):
        heads = [x.clone().requires_grad_() for x in heads]
        output = attend(*heads)
        results.append([output, *torch.autograd.grad(output, heads, gradient)])
    expected = [x.chunk(dist.get_world_size(), 2)[dist.get_rank()] for x in results[1]]
    torch.testing.assert_close(results[0], expected)


if __name__ == "__main__":
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")
    compare_with_one_process("cuda" if has_gpus else "cpu")
    print(f"rank {dist.get_rank()}: the output and gradients match those of one process")
    dist.destroy_process_group()
