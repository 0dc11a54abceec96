"""`--grad`: the compiler's gradients against the interpreter's, and what the flags choose."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from test_driver import DOCS, apply_all, driver, listed_ops, run, spell

ADD_NORM = DOCS / "examples/add_rms_norm.mlir"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def give_scalars(source):
    header = source[source.index("func.func") :].split("{")[0]
    values = {"f32": 0.25, "i64": 7, "i32": 5}
    scalars = re.findall(r"%(\w+): (f32|i64|i32)", header)
    return [f"--input={name}={values[kind]}" for name, kind in scalars]


def give_distinct_indices(source):
    """Random ones send several writes to one place, and any of those may win."""
    order = np.random.default_rng(0).permutation(32).astype(np.int32)
    if "fuse.append " in source:
        np.save("table.npy", order.reshape(16, 2))
        return ["--input=table=table.npy", "--shape=keys=32x8x16x64"]
    if "fuse.scatter " in source:
        np.save("ids.npy", order[:16])
        return ["--input=ids=ids.npy", "--shape=table=32x64", "--shape=rows=16x64"]
    return []


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=name)
        for name, source in re.findall(
            r"^## (\S+).*?```mlir\n(.*?)```",
            (DOCS / "ops.md").read_text(),
            re.DOTALL | re.MULTILINE,
        )
        # Their examples have only integers on one side.
        if name not in ["fuse.dim", "fuse.iota", "fuse.positions"]
    ],
)
def test_each_op_in_the_reference(source):
    source = re.sub(r" {fuse.updates = .*?}", "", source)
    inputs = [*give_scalars(source), *give_distinct_indices(source)]
    assert "check grad_" in run(source, "--grad", "--check", *inputs)


@pytest.mark.parametrize("path", sorted(DOCS.glob("examples/*.mlir")), ids=lambda path: path.stem)
def test_examples(path):
    source = path.read_text()
    assert "check grad_" in run(source, "--grad", "--check", *give_scalars(source))


@pytest.mark.parametrize("kind", ["Float arithmetic", "Rounding", "Powers", "Other functions"])
def test_every_float_op(kind):
    """Each gradient sums over the ops of a kind, on inputs inside all their domains."""
    lines = [(spell(op), "f64") for op in listed_ops(kind) if op != "math.acosh"]
    a, b, c = np.random.default_rng(0).uniform(0.1, 0.9, size=(3, 200))
    b[:20] = a[:20] if kind == "Float arithmetic" else b[:20]
    safetensors.numpy.save_file({"a": a, "b": b, "c": np.maximum(b, c)}, "in.safetensors")
    report = run(apply_all("f64", lines), "-i", "in.safetensors", "--grad", "--check")
    assert report.count("check grad_") == 3


def test_given_gradient_is_used_and_the_result_is_saved():
    source = """!t = tensor<?xf32>
        func.func @f(%x: !t, %gain: f32) -> !t {
          %n = fuse.dim %x[0] : !t
          %wide = fuse.broadcast %gain sizes(%n) : f32 -> !t
          %y = arith.mulf %x, %wide : !t
          return %y : !t
        }"""
    inputs = ["-i", "x=1,2", "-i", "gain=3", "-i", "grad_y=10,100"]
    run(source, "--grad", "--wrt", "x,gain", *inputs, "--check", "-o", "out.safetensors")
    saved = safetensors.numpy.load_file("out.safetensors")
    expected = {"y": [3, 6], "grad_x": [30, 300], "grad_gain": 210}
    assert {name: value.tolist() for name, value in saved.items()} == expected


def test_memory_saving_with_weights_away_from_zero():
    np.save("w.npy", np.linspace(0.5, 1.5, 4096, dtype=np.float32))
    report = driver("run", ADD_NORM, "-i", "weight=w.npy", "--grad", "--memory-saving", "--check")
    assert report.count("check grad_") == 3


def test_plan_says_which_gradient_it_holds():
    flags = ["--grad", "--wrt", "weight", "--wrt", "x", "--of", "y", "--deterministic"]
    plan = json.loads(driver("compile", ADD_NORM, "--target", "sm_90a", "--emit", "plan", *flags))
    choice = {"function": 0, "arguments": [0, 2], "results": [0]}
    assert plan["gradients"] == [choice | {"memory_saving": False, "deterministic": True}]
    assert [result["origin"] for result in plan["functions"][2]["results"]] == [0, 2]


def test_function_flag_takes_original_and_derived_names():
    Path("two.mlir").write_text(ADD_NORM.read_text() + (DOCS / "examples/softmax.mlir").read_text())

    def compiled(*flags):
        report = driver("compile", "two.mlir", "--target", "host", "--grad", *flags)
        return [line.split()[0] for line in report.splitlines()]

    assert compiled("--function", "softmax") == ["softmax_forward", "softmax_backward"]
    assert compiled("--function", "softmax_backward") == ["softmax_backward"]


@pytest.mark.parametrize("command", ["compile", "run"])
def test_wrong_flags(command):
    assert "--wrt needs --grad" in driver(command, ADD_NORM, "--wrt", "x", status=2)
    refusal = driver(command, ADD_NORM, "--grad", "--wrt", "x,z", status=2)
    assert "unknown floating-point argument of add_rms_norm 'z'" in refusal
