"""`tilefuse.merge_attention`, and the example that splits a sequence over ranks."""

import math
import os
import runpy
from pathlib import Path

import pytest
import reference
import tilefuse
import torch
import torch.distributed as dist
from reference import assert_same, compiles_nothing, draw, draw_heads

EXAMPLE = Path(__file__).parents[3] / "docs/examples/python/split_sequence.py"


def test_parts_give_the_whole(device):
    """The first rows see no key at all, and the last part has none."""

    def run(batch, queries):
        query, key, value = heads = draw_heads(batch, queries=queries, device=device)
        parts = []
        for start, stop in [(0, 9), (9, 23), (23, 23)]:
            lead = torch.tensor(-2 - start, device=device)
            own = key[:, :, start:stop], value[:, :, start:stop]
            mask_mod = lambda b, h, q, k, lead=lead: k <= q + lead  # noqa: E731
            parts.append(tilefuse.attention(query, *own, mask_mod=mask_mod, return_lse=True))
        merged = tilefuse.merge_attention(*zip(*parts, strict=True))
        assert_same(
            merged, reference.attention(*heads, mask_mod=lambda b, h, q, k: k <= q - 2), heads
        )

    run(2, 19)
    with compiles_nothing():
        run(1, 5)


def test_what_an_empty_part_holds_is_ignored(device):
    (output,), (lse,) = draw((3, 8), device=device, dtype=torch.bfloat16), draw(3, device=device)
    lse = lse.float() + 1e4
    empty = [
        torch.full_like(x, fill).requires_grad_()
        for x, fill in [(output, math.nan), (lse, -math.inf)]
    ]
    merged = tilefuse.merge_attention([empty[0], output], [empty[1], lse])
    assert_same(merged, (output * 1, lse * 1), [output, lse, *empty])


def test_torch_compile():
    tensors = draw((2, 5, 8), (2, 5, 8), (2, 5), (2, 5))
    compiled = torch.compile(
        tilefuse.merge_attention, backend="aot_eager", fullgraph=True, dynamic=True
    )
    arguments = tensors[:2], tensors[2:]
    assert_same(compiled(*arguments), tilefuse.merge_attention(*arguments), tensors)


def test_errors_name_their_cause():
    with pytest.raises(tilefuse.ArgumentError, match="2 outputs and 1 lses"):
        tilefuse.merge_attention(draw((3, 8), (3, 8)), draw(3))
    with pytest.raises(tilefuse.ArgumentError, match=r"got \[3, 8\] and \[4\]"):
        tilefuse.merge_attention(draw((3, 8)), draw(4))


def run_rank(rank, ranks, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    runpy.run_path(EXAMPLE)["compare_with_one_process"]("cpu")
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 4])
def test_sequence_split_over_ranks(ranks, tmp_path):
    # The ranks share one import of PyTorch.
    torch.multiprocessing.set_forkserver_preload(["torch._dynamo", "pytest"])
    arguments = ranks, tmp_path / "store"
    torch.multiprocessing.start_processes(run_rank, arguments, ranks, start_method="forkserver")
