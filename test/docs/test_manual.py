"""Runs the manual's graphs, commands and programs, and checks what it points to."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import tilefuse
from tilefuse.__main__ import DRIVER

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BUILD = DRIVER.resolve().parents[1]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _beside_the_docs(tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEFUSE_TUNING_FILE", str(tmp_path / "tuning.json"))


def blocks(page, language):
    return [text for kind, text in FENCE.findall(page.read_text()) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text())


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.stem)


def drive(*words, status=0):
    done = subprocess.run([DRIVER, *words], capture_output=True, text=True, check=False)
    assert done.returncode == status, f"{shlex.join(words)}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def save_graphs(page):
    """A page tells its reader to save each graph under its function's name."""
    for source in blocks(page, "mlir"):
        Path(re.search(r"@(\w+)", source)[1] + ".mlir").write_text(source)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, source in enumerate(blocks(page, "mlir"))
    ],
)
def test_graph_is_right(source):
    scalars = re.findall(r"%(\w+): (f32|i64)", source)
    inputs = [f"--input={name}={0.25 if kind == 'f32' else 3}" for name, kind in scalars]
    # Random indices would repeat, and either of two writes to one place may win.
    if "fuse.scatter " in source:
        inputs += ["--input=ids=3,0,99,7"]
    if "fuse.append " in source:
        inputs += ["--shape=k=1x8x5x64", "--input=lengths=14"]
    Path("graph.mlir").write_text(source)
    assert ": ok" in drive("run", "graph.mlir", "--check", *inputs)


@each(page for page in PAGES if any(words[0] == "tilefuse" for words in commands(page)))
def test_commands_of_the_driver_work(page):
    save_graphs(page)
    for program, *words in commands(page):
        if program != "tilefuse":
            continue
        if words[0] == "tune":
            if "--seconds" not in words:
                words += ["--seconds", "60"]
            words[words.index("--seconds") + 1] = "0.01"
        drive(*words)
    for command, *printed in map(str.splitlines, blocks(page, "text")):
        if command.startswith("$ tilefuse"):
            assert drive(*shlex.split(command)[2:], status=1).splitlines() == printed


def test_tasks_exist():
    usage = subprocess.check_output([ROOT / "tools/dev", "--help"], text=True)
    named = {task for page in PAGES for task in re.findall(r"tools/dev (\w+)", page.read_text())}
    assert named == set(re.findall(r"^  (\w+) ", usage, re.MULTILINE))


def avoid_downloads(monkeypatch):
    transformers = pytest.importorskip("transformers")
    kind = transformers.AutoModelForCausalLM
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 8}
    config = transformers.LlamaConfig(num_attention_heads=2, **sizes)
    monkeypatch.setattr(kind, "from_pretrained", lambda _, **how: kind.from_config(config, **how))


@each(page for page in PAGES if blocks(page, "python"))
def test_python_runs(page, monkeypatch):
    save_graphs(page)
    # A file, since `jit` and error messages look for the source.
    program = Path("program.py").absolute()
    text = "\n".join(blocks(page, "python"))
    program.write_text(re.sub(r"seconds=\d+", "seconds=0.01", text))
    if "from_pretrained" in text:
        avoid_downloads(monkeypatch)
    launches = tilefuse.stats()["launches"]
    exec(compile(program.read_text(), program, "exec"), {"__name__": "program"})
    assert tilefuse.stats()["launches"] > launches or "tilefuse" not in text


C_PRELUDE = """#include "tilefuse.h"
void *allocate(size_t bytes);
void example(const char *source, size_t size, DLTensor x, DLTensor y, void *stream) {
  const tilefuse_function *forward, *backward;
"""


def test_c_compiles():
    compiler = shutil.which("clang-22") or shutil.which("cc") or pytest.skip("needs a C compiler")
    Path("example.c").write_text(C_PRELUDE + "".join(blocks(ROOT / "docs/c-api.md", "c")) + "}")
    include = [f"-I{ROOT}/runtime", f"-I{Path(tilefuse.__file__).parent}/include"]
    subprocess.run([compiler, "-fsyntax-only", "-Werror", *include, "example.c"], check=True)


@pytest.mark.long
@pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="needs a build folder")
def test_commands_for_c_programs_work(tmp_path):
    Path("build").symlink_to(BUILD)
    script = "".join(blocks(ROOT / "docs/c-api.md", "sh"))
    variables = {"HOME": str(tmp_path), "PATH": f"{DRIVER.parent}:{os.environ['PATH']}"}
    if shutil.which("clang-22"):
        variables |= {"CC": "clang-22", "CXX": "clang++-22"}
    subprocess.run(["bash", "-ec", script], env=os.environ | variables, check=True)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each(PAGES)
def test_links_and_paths_lead_somewhere(page):
    text = prose(page)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    paths = re.findall(r"`((?:codegen|dialect|docs|lowering|runtime|test|tools)/[\w./-]*)", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_each_page_once():
    index = prose(PAGES[0]).partition("## Manual")[2]
    assert sorted(ROOT / path for path in re.findall(r"\]\((.*?)\)", index)) == PAGES[1:]


def test_the_steps_for_an_op_name_real_code():
    text = prose(ROOT / "docs/extending.md")
    steps = re.findall(r"like `(\S+)` in\s+`(\S+)`", text)
    assert len(steps) == 3
    rows = steps + re.findall(r"\| `(\S+)` \| `(\S+)`", text)
    assert [name for name, path in rows if name not in (ROOT / path).read_text()] == []
    # No other C++ knows the op, so the steps are all that it takes.
    folders = ["codegen", "dialect", "lowering", "runtime", "tools"]
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.cpp")]
    knowing = {path.name for path in sources if "RotaryOp" in path.read_text()}
    assert knowing == set(re.findall(r"\w+\.cpp", text.partition("## Tests")[0]))


def test_all_that_is_public_is_described():
    pins = ROOT / "test/compatibility/Inputs/surface"
    driver, python = ((pins / f"{name}.txt").read_text() for name in ("driver", "python"))
    names = set(re.findall(r"--[\w-]+|TILEFUSE_\w+", driver))
    names |= set(re.findall(r"^tilefuse\.(?:nn\.)?(\w+)", python, re.MULTILINE))
    manual = "".join(page.read_text() for page in PAGES)
    assert {name for name in names if not re.search(rf"{name}\b", manual)} == set()
