"""Reads the machine code of every benchmark case, for the chips that no test here runs on.

With `-s`, each case prints the figures that docs/targets.md quotes.
"""

import dataclasses
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import tilefuse
import torch
from amd_code import assert_no_lds_race, disassemble

sys.path.insert(0, str(Path(__file__).parents[2]))
from tools.benchmark.attention import attention_cases
from tools.benchmark.layers import layer_cases
from tools.benchmark.norms import DropoutNorm, Norm, norm_cases
from tools.benchmark.serving import serving_cases
from tools.benchmark.sparse import sparse_cases

DRIVER = Path(tilefuse.__file__).absolute().parent / "bin" / "tilefuse"


@dataclass(frozen=True)
class Chip:
    name: str
    lanes: int
    # The registers of one thread, and of one lane of a scheduler, of which there are four.
    registers: int
    pool: int
    shared_bytes: int
    mma: str

    @property
    def is_nvidia(self):
        return self.name.startswith("sm_")


CHIPS = [
    Chip("gfx90a", 64, 512, 512, 65536, "v_mfma_f32_32x32x8"),
    Chip("gfx942", 64, 512, 512, 65536, "v_mfma_f32_32x32x8"),
    Chip("gfx950", 64, 512, 512, 163840, "v_mfma_f32_32x32x16"),
    Chip("gfx1100", 32, 256, 1536, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1101", 32, 256, 1536, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1102", 32, 256, 1024, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1150", 32, 256, 1024, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1151", 32, 256, 1536, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1200", 32, 256, 1536, 65536, "v_wmma_f32_16x16x16"),
    Chip("gfx1201", 32, 256, 1536, 65536, "v_wmma_f32_16x16x16"),
    Chip("sm_80", 32, 255, 512, 166912, "mma.sync.aligned.m16n8k16"),
    Chip("sm_86", 32, 255, 512, 101376, "mma.sync.aligned.m16n8k16"),
    Chip("sm_89", 32, 255, 512, 101376, "mma.sync.aligned.m16n8k16"),
    Chip("sm_100", 32, 255, 512, 232448, "mma.sync.aligned.m16n8k16"),
    Chip("sm_120", 32, 255, 512, 101376, "mma.sync.aligned.m16n8k16"),
]
# Without --long, the cases take these in turn, which have one chip of each family. The rest get the
# code of one of these, with other limits.
USUAL_CHIPS = [
    ("gfx90a", "gfx1100", "sm_80"),
    ("gfx950", "gfx1100", "sm_80"),
    ("gfx942", "gfx1201", "sm_80"),
    ("gfx942", "gfx1100", "sm_89"),
]
WIDE_LOAD = re.compile(
    r"(global|buffer)_load_(lds_)?(dwordx4|b128)|ld\.global\.v4\.u32|cp\.async\.cg.*, 16"
)
# AMD's threads widen an fp8 cache as they load it, eight elements at a time.
WIDENING_LOAD = re.compile(r"(global|buffer)_load_(dwordx2|b64)")
NARROW_LOAD = re.compile(r"(global|buffer)_load_\w*(short|[biu]16)|ld\.global\.u16")
# Row counts and lengths are run-time values, so cases that differ only in them are one.
CASES = {
    (case.source(""), backward): case
    for suite in (norm_cases, attention_cases, serving_cases)
    for backward in (False, True)
    for case in suite("cuda", backward)
}.values()
# These time both passes at once.
CASES = [
    *CASES,
    *(dataclasses.replace(it, backward=True) for it in CASES if type(it) is DropoutNorm),
]


def on_chips(is_long):
    marked = [pytest.param(it, marks=[pytest.mark.long] * is_long(it.name)) for it in CHIPS]
    return pytest.mark.parametrize("chip", marked, ids=lambda chip: chip.name)


@dataclass
class Kernel:
    name: str
    threads: int
    shared_bytes: int
    registers: int
    scratch_bytes: int
    # Each instruction, and whether it lies in a loop.
    code: list[tuple[str, bool]]


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def mark_loops(instructions, jumps):
    """Instructions are (position, text), and jumps (source, target)."""
    return [
        (text, any(target <= position <= source for source, target in jumps))
        for position, text in instructions
    ]


def number(pattern, text):
    return int(re.search(pattern + r" +(\d+)", text)[1])


def read_code_object(compile_to, folder):
    path = folder / "kernels.hsaco"
    compile_to("binary", path)
    notes = output("llvm-readelf-22", "--notes", path)
    kernels = disassemble(path)
    assert_no_lds_race(kernels)
    for entry in re.split(r"(?m)^  - ", notes.split("amdhsa.target")[0])[1:]:
        name = re.search(r"\.symbol: +(\w+)", entry)[1]
        own = kernels[name]
        assert not any(re.match("(scratch|flat)_(load|store)", it.text) for it in own)
        jumps = [(it.position, it.target) for it in own if it.target is not None]
        code = mark_loops([(it.position, it.text) for it in own], jumps)
        # The launcher passes all shared memory.
        assert number("group_segment_fixed_size:", entry) == 0
        yield name, number("vgpr_count:", entry), number("private_segment_fixed_size:", entry), code


def read_ptx(compile_to, folder):
    path = folder / "kernels.ptx"
    report = compile_to("asm", path, "--report")
    if "registers:" not in report:
        pytest.skip("needs ptxas")
    for entry in path.read_text().split(".entry ")[1:]:
        name = entry.split("(")[0]
        lines = list(enumerate(entry.splitlines()))
        labels = {text.split(":")[0]: position for position, text in lines if text.startswith("$L")}
        jumps = [
            (position, labels[target[1]])
            for position, text in lines
            if (target := re.search(r"bra\S*\s+(\$L\S+);", text))
        ]
        own = report.split(f"kernel {name}\n")[1]
        yield name, number("registers:", own), number("spills:", own), mark_loops(lines, jumps)


def compile_kernels(text, name, backward, chip, folder):
    source = folder / "graph.mlir"
    source.write_text(text)
    flags = ["--target", chip.name, "--function", name + "_backward" * backward]
    if backward:
        # A captured tensor gets no gradient in the benchmark.
        flags += ["--grad", *(["--wrt", "q,k,v"] if "%captured" in text else [])]

    def compile_to(form, path, *more):
        return output(DRIVER, "compile", source, *flags, "--emit", form, "-o", path, *more)

    compile_to("tile", folder / "tile.mlir")
    launches = {
        line.split('"')[1]: line
        for line in (folder / "tile.mlir").read_text().splitlines()
        if "tile.kernel" in line
    }
    read = read_ptx if chip.is_nvidia else read_code_object
    for name, registers, scratch, code in read(compile_to, folder):
        shared = number("shared_bytes =", launches[name]) if "shared_b" in launches[name] else 0
        threads = number("warps =", launches[name]) * chip.lanes
        yield Kernel(name, threads, shared, registers, scratch, code)


def assert_fit(kernels, chip, title):
    for kernel in kernels:
        figures = kernel.registers, kernel.shared_bytes, kernel.scratch_bytes
        print("\n", title, chip.name, kernel.name, *figures, end="")
        # ptxas parks a few words on the stack where that suits its schedule or its occupancy.
        assert kernel.scratch_bytes <= (64 if chip.is_nvidia else 0), kernel.name
        assert kernel.registers <= chip.registers
        assert kernel.registers * -(-kernel.threads // (4 * chip.lanes)) <= chip.pool
        assert kernel.shared_bytes <= chip.shared_bytes
        assert not any(NARROW_LOAD.search(text) for text, _ in kernel.code), kernel.name


@pytest.fixture(scope="module")
def layer_graphs():
    """The sources and names of all that the benchmark's layers call."""
    graphs, call = set(), tilefuse.Function.__call__

    def note(function, *arguments):
        graphs.add((function._signature.source, function.name))
        return call(function, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tilefuse.Function, "__call__", note)
        for case in layer_cases("cuda", False):
            if case.family == "layer":
                x = torch.empty(case.shape[:3], dtype=case.dtype, device="meta")
                dataclasses.replace(case, device="meta").layer(x.requires_grad_())
    return sorted(graphs)


@on_chips(is_long=lambda name: name not in ("gfx942", "gfx1100"))
def test_the_layer_fits_the_chip(layer_graphs, chip, tmp_path):
    assert {"attention", "gelu", "layer_norm", "add"} <= {name for _, name in layer_graphs}
    for text, name in layer_graphs:
        for backward in (False, True):
            assert_fit(compile_kernels(text, name, backward, chip, tmp_path), chip, "layer")


@on_chips(is_long=lambda name: name not in ("gfx942", "sm_90a"))
def test_the_gradient_of_a_long_chain_fits_the_chip(chip, tmp_path):
    steps = "".join(
        f"%m{i} = arith.mulf %x{i}, %y : !t\n%x{i + 1} = math.tanh %m{i} : !t\n" for i in range(40)
    )
    text = f"""!t = tensor<?x256xf32>
        func.func @f(%x0: !t, %y: !t) -> !t {{ {steps} return %x40 : !t }}"""
    assert_fit(compile_kernels(text, "f", True, chip, tmp_path), chip, "chain")


@pytest.mark.parametrize("chip", CHIPS[:4], ids=lambda chip: chip.name)
@pytest.mark.parametrize(
    ("example", "old", "new"),
    [*(("causal", "x128x", f"x{dim}x") for dim in (96, 160, 192)), ("dropout", "bf16", "f16")],
)
def test_other_attention_fits_the_chip(example, old, new, chip, tmp_path):
    name = f"{example}_attention"
    text = (Path(__file__).parents[2] / f"docs/examples/{name}.mlir").read_text().replace(old, new)
    assert_fit(compile_kernels(text, name, True, chip, tmp_path), chip, name)


@on_chips(is_long=lambda name: name not in ("gfx942", "sm_80"))
def test_sparse_attention_fits_the_chip(chip, tmp_path):
    for case in sparse_cases("cuda", True):
        assert_fit(compile_kernels(case.source(""), "f", True, chip, tmp_path), chip, case.title)


def list_cases_on_chips():
    for number, case in enumerate(CASES):
        usual = USUAL_CHIPS[number % len(USUAL_CHIPS)]
        for chip in CHIPS:
            name = f"{case.title.replace(' ', '-')}-{chip.name}"
            marks = [pytest.mark.long] * (chip.name not in usual)
            yield pytest.param(case, chip, id=name, marks=marks)


@pytest.mark.parametrize(("case", "chip"), list(list_cases_on_chips()))
def test_fits_the_chip_and_uses_its_instructions(case, chip, tmp_path):
    kernels = list(compile_kernels(case.source(""), "f", case.backward, chip, tmp_path))
    assert_fit(kernels, chip, case.title)
    main = [
        kernel
        for kernel in kernels
        if not re.search(r"_mask\d|_terms|_order|_merge|_indices", kernel.name)
    ]
    assert main
    load = WIDENING_LOAD if case.family == "fp8-decoding" and not chip.is_nvidia else WIDE_LOAD
    for kernel in main:
        wide = [in_loop for text, in_loop in kernel.code if load.search(text)]
        assert wide, kernel.name
        if not isinstance(case, Norm):
            mmas = [in_loop for text, in_loop in kernel.code if chip.mma in text]
            assert any(wide), kernel.name
            assert len(mmas) >= 8
            assert all(mmas), kernel.name
