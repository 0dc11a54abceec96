"""The simulator finds bugs that are planted in the compiler's own kernels."""

import re

import pytest
from edited_kernels import AMD, ATTENTION, TARGETS, Graph

WRONG_RESULT = "the results differ from the interpreter's"


def norm(width, schedule):
    row = f"tensor<?x{width}xf32>"
    source = f"""
        func.func @f(%x: {row}) -> {row}
            attributes {{tile.schedule = #tile.schedule<{schedule}>}} {{
          %y = fuse.rms_norm %x epsilon(1.0e-6) : {row}
          return %y : {row}
        }}"""
    return Graph(source, ("--shape", f"x=3x{width}"))


NORM = norm(4096, "rows = 1, warps = 4, row_threads = 256")
CLUSTER_NORM = norm(65536, "cluster = 4")
F32_ATTENTION = Graph(ATTENTION.source.replace("bf16", "f32"), ATTENTION.flags)


def replace(pattern, replacement, count=0):
    return lambda code: re.sub(pattern, replacement, code, count=count)


def remove(text):
    """Drops the instructions without a result that contain `text`."""
    return replace(rf"(?m)^  (?!%).*{re.escape(text)}.*\n", "")


@pytest.fixture
def report(tmp_path):
    """What the driver says about a graph after `edit`."""

    def run(graph, target, edit, options=""):
        code = graph.emit(target)
        assert edit(code) != code
        ran = graph.simulate_code(target, edit(code), tmp_path, "--check", options=options)
        assert ran.returncode == 1, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    return run


@pytest.mark.parametrize(
    ("graph", "target"),
    [
        *((graph, target) for graph in (NORM, ATTENTION) for target in TARGETS),
        (CLUSTER_NORM, "sm_90a"),
    ],
)
def test_unchanged_code_passes_in_a_random_order(graph, target, tmp_path):
    ran = graph.simulate_code(target, graph.emit(target), tmp_path, "--check", options="seed=1")
    assert ran.returncode == 0, ran.stderr
    assert f"on cpu (simulated {target})" in ran.stdout


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("target", "barrier"),
    [("gfx942", "s.barrier"), ("gfx1100", "s.barrier"), ("sm_80", "bar.sync")],
)
def test_removed_barrier(report, target, barrier, seed):
    assert re.search(
        r"kernel f_k0, workgroup \d, wave \d, lane \d+: "
        r"(race on|read of unwritten) shared memory at address \d+",
        report(NORM, target, remove(barrier), f"seed={seed}"),
    )


def test_barrier_without_a_fence_is_a_race_although_the_values_are_right(report):
    assert re.search(
        r"race on shared memory at address \d+: nothing orders this read after the write by "
        r"workgroup 0, wave \d\n  at: .* = load .*\n  the earlier access: store",
        report(NORM, "gfx942", remove('fence syncscope("workgroup") release')),
    )


def test_overwriting_what_another_wave_may_still_read(report):
    # Of each two barriers, the first comes before the writes.
    barrier = r"  call .*s\.barrier.*\n"
    edit = replace(rf"{barrier}((?:.*\n)*?{barrier})", r"\1")
    message = report(F32_ATTENTION, "gfx942", edit)
    assert "nothing orders this write after the read by workgroup" in message


def test_reduction_for_32_lanes_on_64(report):
    # Only a permutation through LDS reaches the other half of the wave.
    edit = replace(r"call i32 @llvm\.amdgcn\.ds\.bpermute\(i32 [^,]*, (i32 [^)]*)\)", r"add \1, 0")
    assert WRONG_RESULT in report(NORM, "gfx942", edit)


def swap_halves_of_left_operand(code):
    def swap(call):
        result, head, count, element, operand = call.groups()
        order = ", ".join(f"i32 {(i + int(count) // 2) % int(count)}" for i in range(int(count)))
        vector, swapped = f"<{count} x {element}>", f"%swapped{result}"
        return (
            f"{swapped} = shufflevector {vector} {operand}, {vector} poison, "
            f"<{count} x i32> <{order}>\n  %{result} = {head}({vector} {swapped},"
        )

    return re.sub(r"%(\S+) = (call .*\.(?:mfma|wmma)\.[^(]*)\(<(\d+) x (\w+)> (%\S+),", swap, code)


@pytest.mark.parametrize("target", AMD)
def test_swapped_fragment_layout(report, target):
    assert WRONG_RESULT in report(ATTENTION, target, swap_halves_of_left_operand)


def test_swapped_fragment_layout_of_mma_sync(report):
    edit = replace(r"(\.mma\.m16n8k16.*\(i32 %\S+, )(i32 %\S+, )(i32 %\S+, )", r"\1\3\2")
    assert WRONG_RESULT in report(ATTENTION, "sm_80", edit)


def test_matrix_instruction_of_another_chip(tmp_path):
    ran = ATTENTION.simulate_code("gfx942", ATTENTION.emit("gfx950"), tmp_path)
    assert re.search(r"does not model this instruction:\n.*@llvm\.amdgcn\.", ran.stderr)


def test_shared_memory_out_of_bounds(report):
    beyond = "getelementptr (i8, ptr addrspace(3) @tilefuse_shared, i32 65536)"
    edit = replace(r"(?<=ptr addrspace\(3\) )@tilefuse_shared", beyond)
    assert re.search(
        r"out-of-bounds write of 4 bytes at address 655\d\d of shared memory",
        report(NORM, "gfx942", edit),
    )


def test_unwritten_shared_memory(report):
    message = report(NORM, "gfx942", replace(r"  store .*addrspace\(3\).*\n", ""))
    assert "lane 0: read of unwritten shared memory at address 0" in message


def test_missing_wait_for_loads_to_lds(report):
    message = report(ATTENTION, "gfx950", remove("@llvm.amdgcn.s.waitcnt(i32 3952)"))
    assert "nothing orders this read after the write by a load to LDS" in message


def test_plain_read_in_place_of_a_transposing_one(report):
    edit = replace(
        r"call <4 x i16> @llvm.amdgcn.ds.read.tr16.b64.v4i16\((ptr addrspace\(3\)) .*?(%\w+)\)",
        r"load <4 x i16>, \1 \2",
    )
    assert WRONG_RESULT in report(ATTENTION, "gfx950", edit)


def test_missing_wait_for_asynchronous_copies(report):
    assert re.search(
        "nothing orders this read after the write by an asynchronous copy",
        report(ATTENTION, "sm_80", remove("@llvm.nvvm.cp.async.wait")),
    )


HOPPER_BUGS = {
    "no proxy fence": (remove("fence.proxy.async"), "no proxy fence follows the write"),
    "no wait for a copy": (remove("mbarrier.try_wait"), "race on|unwritten|mbarrier"),
    "no release of a buffer": (
        remove("@$1 mbarrier.arrive"),
        r"deadlock\n(.*\n)*.*wave 8 waits for the mbarrier at address",
    ),
    "too few arrivals": (
        replace(r"(mbarrier\.init.*), i32 8\)", r"\1, i32 4)"),
        "nothing orders (it|this write) after|deadlock",
    ),
    "too many bytes expected": (
        replace(r"(expect_tx.*, i32 \d+)\)", r"\g<1>0)"),
        "deadlock",
    ),
    "short wait for wgmma": (
        replace(r"wgmma.wait_group.sync.aligned 0", "wgmma.wait_group.sync.aligned 1"),
        "this wait does not finish the wgmma",
    ),
    "no wait for a store": (
        remove("cp.async.bulk.wait_group"),
        "ends while its shared memory may be in use by an asynchronous copy",
    ),
    "wrong transposition": (
        replace(r"(wgmma\.mma_async.*), 1; }", r"\1, 0; }"),
        WRONG_RESULT + "|race|unwritten",
    ),
    "too many registers": (
        replace(r"(setmaxnreg.inc\S*) \d+", r"\1 256"),
        "waits for a register count of 256",
    ),
}


def schedule_attention(fields):
    attributes = f"attributes {{tile.schedule = #tile.schedule<{fields}>}}"
    return ATTENTION.source.replace("-> !heads {", f"-> !heads {attributes} {{")


@pytest.mark.parametrize(("edit", "expected"), HOPPER_BUGS.values(), ids=HOPPER_BUGS)
def test_hopper_attention(report, edit, expected):
    two_warpgroups = Graph(schedule_attention("small_tiles = 0"), ATTENTION.flags)
    assert re.search(expected, report(two_warpgroups, "sm_90a", edit))


# Workgroups run one after another here, so a persistent one would take every ticket.
FIVE_MATMULS = Graph(
    schedule_attention("five_matmuls = 1, persistent = 0"),
    ("--grad", "--shape", "q=1x1x200x128", "--shape", "k=1x1x900x128"),
)
UNORDERED = "race on global memory at byte .*: nothing orders this bulk write after the one by"
POLL = r'(%[\w.]+) = (call i32 asm sideeffect "ld\.acquire.*)'
ORDERING_BUGS = {
    "a wait for one rank less": (
        replace(POLL, r"%polled = \2\n  \1 = add i32 %polled, 1"),
        UNORDERED,
    ),
    "a wait for one rank more": (
        replace(POLL, r"%polled = \2\n  \1 = add i32 %polled, -1"),
        "waits for a semaphore that stays at 1",
    ),
    "a release before the write is over": (remove("cp.async.bulk.wait_group 0"), UNORDERED),
    "no proxy fence": (remove("fence.proxy.async.global"), UNORDERED),
    "no ticket": (
        replace(r"atomicrmw add .*", "call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()"),
        "waits for a semaphore that stays at",
    ),
    "a stage that is refilled too soon": (remove("wait_group.read"), "race on shared memory"),
}


@pytest.mark.parametrize(("edit", "expected"), ORDERING_BUGS.values(), ids=ORDERING_BUGS)
def test_ordered_sums(report, edit, expected):
    assert re.search(expected, report(FIVE_MATMULS, "sm_90a", edit, "seed=1"))


def test_write_to_a_peer_that_may_not_have_started(report):
    assert re.search(
        "(race on|read of unwritten) shared memory.*\n  at: .*st.async",
        report(CLUSTER_NORM, "sm_90a", remove("barrier.cluster.wait")),
    )


def test_end_while_a_peer_may_still_write(report):
    def end_first_workgroup_before_its_wait(code):
        exit_early = r"""  %group = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %leaves = icmp eq i32 %group, 0
  br i1 %leaves, label %leave, label %stay
leave:
  ret void
stay:
\g<0>"""
        return re.sub(r"  call .*mbarrier\.try_wait.*", exit_early, code, count=1)

    assert re.search(
        "ends while its shared memory may be in use|workgroup 0, which has ended",
        report(CLUSTER_NORM, "sm_90a", end_first_workgroup_before_its_wait),
    )
