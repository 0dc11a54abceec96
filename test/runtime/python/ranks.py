"""Runs the norms and the back end on gloo ranks. Each compares with the whole batch.

Usage: ranks.py COUNT FOLDER
"""

import copy
import functools
import os
import sys
from datetime import timedelta

import tilefuse
import torch
from comparing import assert_near, randomized
from tilefuse.compat import deepspeed
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

WIDTH = 24


def make_pair():
    """Our model, and the same from PyTorch's own modules."""
    torch.manual_seed(0)
    ours, plain = (
        nn.Sequential(library.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), library.RMSNorm(WIDTH))
        for library in (tilefuse.nn, nn)
    )
    ours.load_state_dict(randomized(plain).state_dict())
    return ours, plain


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same_gradients(ours, plain):
    assert_near(
        [whole(it.grad) for it in ours.parameters()], [it.grad for it in plain.parameters()]
    )


class Block(nn.Module):
    """PyTorch's own ops, for the back end to find."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x))[:, None].chunk(3, -1)
        return x + ((q @ k.mT).tanh().softmax(-1) @ v)[:, 0]


def make_unmodified_pair():
    torch.manual_seed(0)
    plain = nn.Sequential(Block(), nn.RMSNorm(WIDTH), Block())
    return copy.deepcopy(plain), plain


class Classifier(nn.Sequential):
    def forward(self, x):
        logits = self[0](x)
        return nn.functional.cross_entropy(logits.flatten(0, 1), x.argmax(-1).flatten()), logits


def check_data_parallel(mesh, wrap, make=make_pair):
    ours, plain = make()
    ours = wrap(ours)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (ours, plain)]
    for _ in range(2):
        x = torch.randn(8, 5, WIDTH)
        ours(x.chunk(mesh.size())[mesh.get_rank()]).sin().mean().backward()
        plain(x).sin().mean().backward()
        assert_same_gradients(ours, plain)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def check_ddp(mesh):
    check_data_parallel(mesh, nn.parallel.DistributedDataParallel)


def shard(mesh, model):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def check_fsdp2(mesh):
    check_data_parallel(mesh, functools.partial(shard, mesh))


def check_ddp_with_back_end(mesh):
    def wrap(model):
        # Dynamo cuts the graph at each bucket, and wants no bucket smaller than the first.
        distributed._DEFAULT_FIRST_BUCKET_BYTES = 4096
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.005)
        return torch.compile(model, backend="tilefuse")

    check_data_parallel(mesh, wrap, make_unmodified_pair)
    ours, plain = map(Classifier, make_unmodified_pair())
    ours, x = wrap(ours), torch.randn(8, 5, WIDTH)
    ours(x.chunk(mesh.size())[mesh.get_rank()])[0].backward()
    plain(x)[0].backward()
    assert_same_gradients(ours, plain)


def check_fsdp2_with_back_end(mesh):
    def wrap(model):
        return torch.compile(shard(mesh, model), backend="tilefuse")

    check_data_parallel(mesh, wrap, make_unmodified_pair)


def check_sequence_parallel(mesh):
    # With 3 positions, the shards are uneven, and one of four is empty.
    for length, index, compiles in [
        (8, 0, False),
        (3, 0, False),
        (3, 2, False),
        (8, 2, mesh.size() == 2),
    ]:
        ours, plain = (model[index] for model in make_pair())
        parallelize_module(ours, mesh, SequenceParallel())
        run = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiles else ours
        x, incoming = (
            torch.randn(2, length, WIDTH, requires_grad=True),
            torch.randn(2, length, WIDTH),
        )
        shards = distribute_tensor(x.detach(), mesh, [Shard(1)]).requires_grad_()
        y = run(shards)
        assert y.placements == (Shard(1),)
        y.backward(distribute_tensor(incoming, mesh, [Shard(1)]))
        plain(x).backward(incoming)
        assert_near([whole(y), whole(shards.grad)], [plain(x), x.grad])
        assert_same_gradients(ours, plain)
        assert ours.weight.grad.placements == (Replicate(),)


def check_other_placements(mesh):
    """Partial sums and split rows on one axis of a mesh, and sequences on the other."""
    mesh = init_device_mesh("cpu", (2, mesh.size() // 2))
    for first in (Partial(), Shard(2), Shard(0)):
        ours, plain = (model[0] for model in make_pair())
        x, residual = torch.randn(2, 2, 6, WIDTH)
        shards = distribute_tensor(
            x, mesh, [Replicate() if first.is_partial() else first, Shard(1)]
        )
        if first.is_partial():
            shards = DTensor.from_local(shards.to_local() / 2, mesh, [first, Shard(1)])
        y, total = map(whole, ours(shards, distribute_tensor(residual, mesh)))
        assert_near([y, total], [plain(x + residual), x + residual])
        y.sin().sum().backward()
        plain(x + residual).sin().sum().backward()
        assert_same_gradients(ours, plain)


def check_dropout(mesh):
    norm = tilefuse.nn.RMSNorm(WIDTH, dropout=0.5)
    for placement in (Shard(1), Replicate()):
        torch.manual_seed(0)
        local = norm(distribute_tensor(torch.ones(2, 8, WIDTH), mesh, [placement])).to_local()
        masks = [None] * mesh.size()
        distributed.all_gather_object(masks, str(local.bool().tolist()))
        assert len(set(masks)) == (mesh.size() if placement.is_shard() else 1)


def check_deepspeed_model_parallel(mesh):
    def make(*group):
        config = deepspeed.DeepSpeedInferenceConfig(32, 48, 4, mp_size=mesh.size() if group else 1)
        return deepspeed.DeepSpeedTransformerInference(config, *group)

    def share(name, value):
        if "qkv" in name:
            value = value.unflatten(-1, (3, -1)).chunk(mesh.size(), -1)[mesh.get_rank()]
            return value.flatten(-2)
        axis = -1 if "inter" in name else 0 if value.ndim == 2 else None
        return value if axis is None else value.chunk(mesh.size(), axis)[mesh.get_rank()]

    torch.manual_seed(0)
    alone, split, x = randomized(make()), make(mesh.get_group()), torch.randn(2, 5, 32)
    split.load_state_dict({name: share(name, it) for name, it in alone.state_dict().items()})
    assert_near(split(x)[:1], alone(x)[:1])


def run_rank(rank, count, folder):
    torch.set_num_threads(1)
    options = {"rank": rank, "world_size": count, "timeout": timedelta(seconds=200)}
    distributed.init_process_group("gloo", f"file://{folder}/store", **options)
    mesh = init_device_mesh("cpu", (count,))
    for name, check in list(globals().items()):
        if name.startswith("check_") and check is not check_data_parallel:
            if count > 2 and name.endswith("back_end"):
                continue
            launches = tilefuse.stats()["launches"]
            check(mesh)
            assert tilefuse.stats()["launches"] > launches
            if rank == 0:
                print(name, flush=True)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    count = int(sys.argv[1])
    # Forked ranks share the seconds that importing takes.
    torch.multiprocessing.start_processes(
        run_rank, (count, sys.argv[2]), count, start_method="fork"
    )
