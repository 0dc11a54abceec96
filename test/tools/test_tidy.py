"""Checking a folder as one unit finds what checking each file would."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = "static int zero() { return 0; }\n"


@pytest.mark.skipif(not shutil.which("clang-tidy-22"), reason="needs clang-tidy")
@pytest.mark.parametrize(
    ("first", "finding"),
    [
        ("int one() { return 1; }\n", None),
        (CLEAN, None),
        ("int *none() { return 0; }\n", "modernize-use-nullptr"),
        ("namespace a {\nint one();\n}\nusing a::one;\n", "misc-unused-using-decls"),
        (CLEAN + "namespace a {\nint one();\n}\nusing a::one;\n", "misc-unused-using-decls"),
    ],
    ids=["clean", "clash", "any file", "main file", "beside a clash"],
)
def test_findings(tmp_path, first, finding):
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    sources = {tmp_path / "tools" / "A.cpp": first, tmp_path / "tools" / "B.cpp": CLEAN}
    for folder in ("tools", "build"):
        (tmp_path / folder).mkdir()
    commands = []
    for path, text in sources.items():
        path.write_text(text)
        command = f"clang++ -o out.o -c {path}"
        commands.append({"directory": str(tmp_path), "file": str(path), "command": command})
    (tmp_path / "build" / "compile_commands.json").write_text(json.dumps(commands))
    command = [sys.executable, ROOT / "tools" / "tidy.py", *sources]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == bool(finding), done.stdout + done.stderr
    assert not finding or finding in done.stdout
