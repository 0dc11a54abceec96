"""Counts in the main loops of causal attention at dimension 128, for the chips with MFMA.

With `-s`, it prints the figures that docs/targets.md quotes.
"""

import re
import subprocess
from pathlib import Path

import pytest
from amd_code import Instruction, disassemble
from amd_loops import LOAD, MFMA, count, find_least_lead, find_trip
from tilefuse.__main__ import DRIVER

GRAPH = Path(__file__).parents[2] / "docs/examples/causal_attention.mlir"
BACKWARD = "--grad", "--function", "causal_attention_backward"
# The instructions for one matmul of a wave's 32 x 64 scores.
MFMAS = {"gfx90a": 32, "gfx942": 32, "gfx950": 16}
MOST_VALU = {"gfx942": 260, "gfx950": 185}


@pytest.fixture(scope="module", params=MFMAS)
def chip(request):
    return request.param


@pytest.fixture(scope="module")
def loops(chip, tmp_path_factory):
    """Each main loop's trip, and the blocks of 32 x 64 scores that a wave has in it."""
    found, path = {}, tmp_path_factory.mktemp("code") / "code"
    for flags in ((), BACKWARD):
        command = [DRIVER, "compile", GRAPH, "--target", chip, "--emit", "binary", "-o", path]
        done = subprocess.run([*command, "--report", *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        for name, code in disassemble(path).items():
            if name.endswith(("_terms", "_merge")):
                continue
            report = (done.stdout + done.stderr).split(f"kernel {name}\n")[1]
            rows, columns, warps = (
                int(re.search(rf"{field} = (\d+)", report)[1])
                for field in ("rows", "columns", "warps")
            )
            found[name.split("_")[-1]] = find_trip(code), rows * columns / warps / (32 * 64)
    return found


def test_the_backward_pass_has_seven_matmuls(chip, loops):
    matmuls = {
        name: count(trip, MFMA) / blocks / MFMAS[chip] for name, (trip, blocks) in loops.items()
    }
    assert matmuls == {"k0": 2, "queries": 3, "keys": 4}


def test_loads_are_far_ahead_of_their_waits(chip, loops):
    for name, (trip, _) in loops.items():
        print("\n", chip, name, "lead", find_least_lead(trip), end="")
        assert find_least_lead(trip) >= 512, name


def test_tiles_come_through_buffers_with_no_exec_branch(loops):
    for name, (trip, _) in loops.items():
        assert not count(trip, r"s_cbranch_exec|s_\w+_saveexec"), name
        assert count(trip, "buffer_load_dwordx4") >= 4, name
        # The only other load is of a flag.
        assert count(trip, LOAD) == count(trip, "buffer_load_dwordx4|global_load_ubyte"), name


@pytest.mark.parametrize("chip", MOST_VALU, indirect=True)
def test_vector_instructions_of_the_forward_pass(chip, loops):
    trip, blocks = loops["k0"]
    valu = count(trip, "v_(?!mfma)") / blocks
    print("\n", chip, "VALU", valu, end="")
    assert valu <= MOST_VALU[chip]


def test_only_gfx950_loads_straight_to_lds_and_transposes_as_it_reads(chip, loops):
    for name, (trip, _) in loops.items():
        assert bool(count(trip, "buffer_load.* lds")) == (chip == "gfx950"), name
        assert bool(count(trip, "ds_read_b64_tr_b16")) == (chip == "gfx950"), name
    assert bool(count(loops["k0"][0], "ds_write")) == (chip != "gfx950")


MULTIPLY = "v_mfma_f32_32x32x8_bf16"


@pytest.mark.parametrize(
    ("trip", "lead"),
    [
        (["buffer_load", MULTIPLY, "s_waitcnt vmcnt(0)"], 32),
        (["s_waitcnt vmcnt(0)", "buffer_load", MULTIPLY, MULTIPLY], 64),
        (["buffer_load", "global_load", "s_waitcnt vmcnt(0)", MULTIPLY], 0),
        (["buffer_load", "s_waitcnt vmcnt(1)", MULTIPLY], 32),
    ],
)
def test_lead(trip, lead):
    assert find_least_lead(trip) == lead


@pytest.mark.parametrize(("branch", "kept"), [("s_cbranch_scc1", 0), ("s_cbranch_execz", 1)])
def test_a_trip_skips_only_under_uniform_branches(branch, kept):
    texts = [(MULTIPLY, None), (branch, 3), ("v_mov", None), ("s_branch", 0)]
    code = [Instruction(position, *line) for position, line in enumerate(texts)]
    assert count(find_trip(code), "v_mov") == kept
