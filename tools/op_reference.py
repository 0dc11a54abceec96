#!/usr/bin/env python3
"""Prints the op reference. After changing an op: tools/op_reference.py > docs/ops.md

mlir-tblgen's own pages would add traits, attribute storage and the names of C++ parsers, none of
which helps someone who writes graphs.
"""

import json
import shutil
import subprocess
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DEFINITIONS = ROOT / "dialect" / "fuse" / "Ops.td"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_records() -> dict[str, Any]:
    config = shutil.which("llvm-config-22") or "llvm-config"
    programs, headers = run(config, "--bindir", "--includedir").splitlines()
    records: dict[str, Any] = json.loads(
        run(Path(programs, "llvm-tblgen"), "--dump-json", "-I", headers, "-I", ROOT, DEFINITIONS)
    )
    return records


def describe(record: dict[str, Any]) -> str:
    return textwrap.dedent(record["description"]).strip()


def main() -> None:
    records = read_records()
    ops = sorted(
        (records[name] for name in records["!instanceof"]["Fuse_Op"]), key=lambda op: op["opName"]
    )

    print("<!-- Generated from dialect/fuse/Ops.td by tools/op_reference.py. -->\n")
    print("# Op reference\n")
    print(describe(records["Fuse_Dialect"]))
    print("[Writing graphs](graphs.md) has the rules that all ops share.\n")
    print("| Op | Summary |\n| --- | --- |")
    for op in ops:
        print(f"| [`fuse.{op['opName']}`](#fuse{op['opName']}) | {op['summary']} |")
    for op in ops:
        print(f"\n## fuse.{op['opName']}\n\n{describe(op)}")


if __name__ == "__main__":
    main()
