"""Runs each case on every device, and keeps one bad kernel from hiding other results.

A fault or a hang ruins the GPU context of its process. Under pytest-xdist that
worker leaves a note and exits, its test fails with the note, and a new worker
takes over. Without xdist the run stops there.
"""

import os
import zlib

import instruction_sets
import pytest
import torch
from buffers import Guarded
from gradients import check_gradients
from harness import HangError, check, wait
from simulation import ALWAYS, SAMPLING, TWIN_SAMPLING, WITH_TWINS, is_sampled

# Without --long, one in this many cases runs on each of the host's lesser instruction sets.
INSTRUCTION_SET_SAMPLING = 16
GPU = pytest.param(
    "cuda",
    marks=[
        pytest.mark.gpu,
        pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU"),
    ],
)


# Samples and seeds go by a case's name, whose order would otherwise depend on pytest's arguments.
@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    # Most cases are simulated ones, and every worker would spend seconds on collecting them.
    is_for_a_gpu = option("markexpr") == "gpu" or option("--sanitizer")
    targets = option("--simulate") or ([] if is_for_a_gpu else SAMPLING)
    simulated = [pytest.param(target, marks=pytest.mark.simulated) for target in targets]
    if "simulator" in metafunc.fixturenames:
        metafunc.parametrize("simulator", simulated, indirect=True)
    hosts = ["cpu", *([] if is_for_a_gpu else instruction_sets.OTHERS)]
    if "host" in metafunc.fixturenames:
        metafunc.parametrize("host", hosts, indirect=True)
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", [*hosts, GPU, *simulated], indirect=True)


@pytest.fixture
def simulator(request, monkeypatch):
    """The device for tensors that a simulated target computes on."""
    monkeypatch.setenv("TILEFUSE_SIMULATE", request.param)
    return "cpu"


@pytest.fixture
def host(request, monkeypatch):
    """Runs a case on each instruction set that this machine has."""
    if request.param != "cpu":
        monkeypatch.setenv(instruction_sets.VARIABLE, request.param)
    return "cpu"


@pytest.fixture
def device(request, monkeypatch):
    if request.param in ("cpu", "cuda"):
        return request.param
    is_host = request.param in instruction_sets.OTHERS
    monkeypatch.setenv(instruction_sets.VARIABLE if is_host else "TILEFUSE_SIMULATE", request.param)
    return "cpu"


@pytest.fixture(params=[GPU])
def gpu(request):
    return request.param


@pytest.fixture
def simulated_kernels(tmp_path, monkeypatch):
    """Gives the log of the simulator, whose workgroups then start in a random order."""
    log = tmp_path / "log"
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", f"seed=1,log={log}")
    return log.read_text


@pytest.fixture(params=[GPU, pytest.param("sm_90a", marks=pytest.mark.simulated)])
def hopper(request, monkeypatch):
    """A card, or the simulator, for what only Hopper has."""
    if request.param == "cuda":
        return "cuda"
    monkeypatch.setenv("TILEFUSE_SIMULATE", request.param)
    return "cpu"


@pytest.fixture(params=[check, check_gradients], ids=["forward", "backward"])
def way(request):
    """Runs a case twice: once for its results, and once for its gradients."""
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Marks as long most backward twins on the host, and other cases outside their sample."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        is_twin = given.get("way") is check_gradients and item.originalname != "test_example"
        target = given.get("simulator") or given.get("device")
        is_rare_twin = is_twin and item.originalname not in ALWAYS | WITH_TWINS
        if target == "cpu":
            is_long = is_rare_twin and zlib.crc32(item.name.encode()) % 4
        elif target in instruction_sets.OTHERS:
            is_rare = item.originalname != "test_example"
            period = INSTRUCTION_SET_SAMPLING * (TWIN_SAMPLING if is_rare_twin else 1)
            is_long = is_rare and zlib.crc32(item.name.encode()) % period
        else:
            is_sampling = target in SAMPLING and not config.getoption("--simulate")
            is_long = is_sampling and not is_sampled(item, target, is_twin)
        if is_long:
            item.add_marker(pytest.mark.long)


@pytest.fixture(autouse=True, scope="session")
def environment(pytestconfig):
    if hasattr(pytestconfig, "workerinput"):
        torch.set_num_threads(2)
    if pytestconfig.getoption("--sanitizer"):
        Guarded.guard_bytes = 0
        wait.seconds *= 20


@pytest.fixture(autouse=True)
def seed(request):
    torch.default_generator.manual_seed(zlib.crc32(request.node.name.encode()))


def find_gpu_damage(error):
    if isinstance(error, HangError):
        return f"hang: {error}"
    try:
        if torch.cuda.is_initialized():
            wait("cuda")
    except (RuntimeError, HangError) as damage:
        return f"GPU fault: {str(damage).splitlines()[0]}"
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and (damage := find_gpu_damage(call.excinfo.value)):
        if hasattr(item.config, "workerinput"):
            item.config.crash_note(item.nodeid).write_text(damage)
            os._exit(1)
        item.session.shouldstop = f"{damage}; run with -n to go on past it"
    return (yield)
