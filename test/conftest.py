"""Options, and a scratch folder that all processes of one pytest run share."""

import atexit
import gc
import hashlib
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

SCRATCH_VARIABLE = "TILEFUSE_TEST_SCRATCH"
# PyTorch's and NumPy's idle threads would spin on cores that other workers need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# In each process, Inductor would try every instruction set with a program that imports PyTorch.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# AOTInductor's wrapper takes far longer to optimise than to run.
os.environ.setdefault("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")
# Only if it is there from the start does the library read it on every call.
os.environ.setdefault("TILEFUSE_SIMULATE", "")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow cases")
    parser.addoption(
        "--simulate",
        metavar="TARGETS",
        type=lambda text: text.split(","),
        help="run only in the simulator: all cases, on these targets with commas between them",
    )
    parser.addoption(
        "--one-in",
        metavar="N",
        type=int,
        default=1,
        help="of each test's cases for a CPU, run the first and one in N of the others",
    )
    parser.addoption(
        "--sanitizer",
        action="store_true",
        help="for compute-sanitizer: run only its sample, with no guards around tensors",
    )


def pytest_configure(config):
    # Imports, cases and traces are millions of objects, which each full collection walks.
    gc.set_threshold(50_000)
    if not hasattr(config, "workerinput"):
        folder = os.environ[SCRATCH_VARIABLE] = tempfile.mkdtemp(prefix="tilefuse-test-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    scratch = Path(os.environ[SCRATCH_VARIABLE])
    os.environ.setdefault("TILEFUSE_CACHE_DIR", str(scratch / "cache"))
    os.environ["TILEFUSE_TUNING_FILE"] = str(scratch / "tuning.json")
    config.crash_note = lambda test: scratch / hashlib.sha256(test.encode()).hexdigest()
    if config.getoption("--sanitizer"):
        # Each tensor is then an allocation of its own, whose ends the sanitizer knows.
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        simulates = config.getoption("--simulate")
        if simulates and not item.get_closest_marker("simulated"):
            return False
        if config.getoption("--sanitizer"):
            is_on_a_gpu = simulates or item.get_closest_marker("gpu")
            return is_on_a_gpu and item.get_closest_marker("sanitizer")
        return config.getoption("--long") or not item.get_closest_marker("long")

    seen = set()

    def is_sampled(item):
        if item.get_closest_marker("gpu"):
            return True
        is_first = (item.path, item.originalname) not in seen
        seen.add((item.path, item.originalname))
        return is_first or zlib.crc32(item.name.encode()) % config.getoption("--one-in") == 0

    runs = {item: is_wanted(item) and is_sampled(item) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not runs[item]])
    items[:] = filter(runs.get, items)


def pytest_runtest_logfinish():
    """So that a test's garbage does not hold a GPU's memory for long."""
    gc.collect(1)


def pytest_sessionfinish():
    """pytest would collect everything several times more on its way out."""
    gc.collect()
    gc.freeze()
    atexit.register(gc.unfreeze)


@pytest.fixture(autouse=True)
def no_data_error_is_left():
    """A GPU's would fail the next test, and not the one that caused it."""
    yield
    if "tilefuse.graph.torch_calls" in sys.modules:
        sys.modules["tilefuse"].synchronize()


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report, sched):
    """Reports the note of a worker that gave up on purpose."""
    note = sched.config.crash_note(crashitem)
    if note.exists():
        report.longrepr = note.read_text()
