"""Graphs as editors save them, and under odd names, through the driver, C and Python."""

import json
import os
import pickle
import re
import subprocess
from pathlib import Path

import pytest
import tilefuse
import torch
from c_api import Function
from safetensors.torch import load_file, save_file
from tilefuse.__main__ import DRIVER

CLEAN = """// A norm.
!rows = tensor<?x8xf32>
func.func @norm(%x: !rows) -> !rows { // over rows
  %y = fuse.rms_norm %x epsilon(0.5) : !rows
  return %y : !rows
}
"""
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace(" ", "\t").encode(),
    "mark": CLEAN.partition("\n")[2].encode("utf-8-sig"),
    "no last line end": (CLEAN + "// The end").encode(),
    "utf-8 comment": f'// Größe ≥ 1 ("\n{CLEAN}'.encode(),
    "latin-1 comment": f"// Größe\n{CLEAN}".encode("latin-1"),
}
PATHS = [Path("größe 模型.mlir"), Path(os.fsdecode(b"gr\xf6\xdfe.mlir"))]
X = torch.linspace(-2, 3, 24).view(3, 8)
Y = torch.nn.functional.rms_norm(X, [8], eps=0.5)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drive(*words, status=0):
    done = subprocess.run([DRIVER, *words], capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode(errors="surrogateescape")


def through_the_driver(path):
    given, made = path.with_suffix(".in.safetensors"), path.with_suffix(".out.safetensors")
    save_file({"x": X}, "x.safetensors")
    Path("x.safetensors").rename(given)
    drive("run", path, "-i", given, "-o", made)
    return load_file(made.rename("y.safetensors"))["y"]


def through_c(path):
    function = Function(path)
    (y,) = function.run([X])
    function.close()
    return y


def through_a_bundle(path):
    drive("compile", path, "--target", "host", "-o", path.with_suffix(".bundle"))
    return through_c(path.with_suffix(".bundle"))


def through_python(path):
    (function,) = tilefuse.compile(path)
    return function(X)


def through_a_pickle(path):
    (function,) = pickle.loads(pickle.dumps(tilefuse.compile(path)))
    return function(X)


def through_jit(path):
    (function,) = tilefuse.compile(path)
    return tilefuse.jit(lambda x: function(x))(X)


WAYS = [through_the_driver, through_c, through_a_bundle, through_python, through_a_pickle]
WAYS += [through_jit]


@pytest.mark.parametrize("way", WAYS)
def test_each_form_gives_the_clean_result(way):
    for index, (form, content) in enumerate(SAVED.items()):
        path = PATHS[index % 2]
        path.write_bytes(content)
        assert torch.allclose(way(path), Y), form


@pytest.mark.parametrize("path", PATHS, ids=["utf-8", "latin-1"])
def test_an_error_names_the_file_and_line(path):
    path.write_bytes(CLEAN.replace("%x eps", "%z eps").replace("\n", "\r\n").encode("utf-8-sig"))
    assert drive("compile", path, status=1).startswith(f"{path}:4:22: error: use of undeclared")
    with pytest.raises(tilefuse.CompileError, match=r"\.mlir:4:22: error: use of undeclared"):
        tilefuse.compile(path)


def test_utf_16_is_refused_by_name():
    Path("wide.mlir").write_text(CLEAN, "utf-16")
    assert "not text in UTF-8" in drive("compile", "wide.mlir", status=1)


def test_a_tuning_file_tells_graphs_apart_whatever_their_line_ends(monkeypatch):
    monkeypatch.setenv("TILEFUSE_TUNING_FILE", "tuning.json")
    for content in [*SAVED.values(), SAVED["cr"].replace(b"rms", b"layer")]:
        Path("norm.mlir").write_bytes(content)
        drive("tune", "norm.mlir", "--device", "cpu", "--seconds", "0.001")
    assert len(json.loads(Path("tuning.json").read_text())["functions"]) == 2


# Words of PTX, AMD's and x86's assembly, C's library, LLVM and Python, and the longest name.
@pytest.mark.parametrize(
    "name", ["_", "entry", "v0", "rax", "memcpy", "llvm", "class", "n" * 999], ids=lambda it: it[:9]
)
def test_an_odd_name_stays_a_name(name):
    path = Path("odd.mlir")
    path.write_text(CLEAN.replace("@norm", f"@{name}"))
    for target in ["sm_90a", "gfx942", "host"]:
        plan = json.loads(drive("compile", path, "--target", target, "--emit", "plan"))
        (function,) = plan["functions"]
        (kernel,) = function["variants"][0]["plans"][target]["kernels"]
        assert (function["name"], kernel["name"]) == (name, f"{name}_k0")
        assembly = drive("compile", path, "--target", target, "--emit", "asm")
        assert re.search(rf"^(\.visible \.entry )?{name}_k0[:(]", assembly, re.MULTILINE)
    assert torch.allclose(getattr(tilefuse.compile(path), name)(X), Y)


@pytest.mark.parametrize(
    "name", ["a b", "a.b", "../a", "größe", r"a\0A.entry", r"a\22", "__class__"]
)
def test_a_name_that_could_be_more_is_refused(name):
    as_result = CLEAN.replace("-> !rows", f'-> (!rows {{fuse.name = "{name}"}})')
    for source in (CLEAN.replace("@norm", f'@"{name}"'), as_result):
        with pytest.raises(tilefuse.CompileError, match="must consist of letters, digits"):
            tilefuse.compile(source)


def test_a_result_cannot_pass_for_the_metadata_of_safetensors():
    Path("norm.mlir").write_text(CLEAN.replace("%y", "%__metadata__"))
    drive("run", "norm.mlir", "-o", "y.safetensors")
    assert list(load_file("y.safetensors")) == ["result0"]


@pytest.mark.parametrize(("old", "new"), [("%x", "%grad_y"), ("%y", "%grad_x")])
def test_a_tensor_cannot_take_the_name_of_a_gradient(old, new):
    Path("norm.mlir").write_text(CLEAN.replace(old, new))
    assert f"'{new[1:]}' is needed for the gradient" in drive(
        "run", "norm.mlir", "--grad", status=1
    )


def test_a_function_may_have_the_name_of_a_derived_one():
    other = CLEAN.partition(">\n")[2].replace("@norm", "@norm_forward").replace("rms", "layer")
    Path("two.mlir").write_text(CLEAN + other)
    drive("compile", "two.mlir", "--grad", "--target", "host", "-o", "two.bundle")
    function = Function(Path("two.bundle"))
    assert torch.allclose(function.differentiate()[0].run([X])[0], Y)
    function.close()
