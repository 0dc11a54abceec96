"""Runs clang-tidy on the given sources, with the commands in build/.

Most of a run goes into loading MLIR's headers, so the sources of a folder are checked as one unit.
If that fails, perhaps only because private names clash, the sources with errors are checked alone,
and the others as a unit again.
"""

import itertools
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_NAMESPACES = re.compile(r"^using namespace (?!tilefuse;)(.*);", re.MULTILINE)
# These checks look at a unit's main file alone.
_MAIN_FILE_CHECKS = "--checks=-*,misc-unused-using-decls,misc-unused-alias-decls"
_MAIN_FILE_SUBJECTS = re.compile(r"^\s*(using \w+::|namespace \w+ =)", re.MULTILINE)
_ERROR_PLACES = re.compile(r"^(.*?):\d+:\d+: error: ", re.MULTILINE)


def _tidy(main: Path, *flags: str) -> str:
    """The findings, if any."""
    command = ["clang-tidy-22", "-p", "build", "--quiet", *flags, str(main)]
    done = subprocess.run(command, capture_output=True, text=True)
    return f"{main} fails:\n{done.stdout}{done.stderr}" if done.returncode else ""


def _check(sources: list[Path]) -> str:
    *included, main = sources
    flags = [f"--extra-arg={it}" for source in included for it in ("-Xclang", f"-include{source}")]
    findings = _tidy(main, *flags)
    if not findings:
        subjects = [it for it in included if _MAIN_FILE_SUBJECTS.search(it.read_text())]
        return "".join(_tidy(source, _MAIN_FILE_CHECKS) for source in subjects)
    if not included:
        return findings
    blamed = _ERROR_PLACES.findall(findings)
    alone = [it for it in sources if str(it) in blamed] or sources
    print("checking one by one:", *alone, flush=True)
    others = [it for it in sources if it not in alone]
    return "".join(map(_tidy, alone)) + (_check(others) if others else "")


def _group(sources: list[Path]) -> list[list[Path]]:
    entries = json.loads(Path("build/compile_commands.json").read_text())
    commands = {Path(it["file"]).resolve(): it["command"].split(" -o ")[0] for it in entries}
    used = {source: set(_NAMESPACES.findall(source.read_text())) for source in sources}
    folders: dict[object, list[list[Path]]] = defaultdict(list)
    for source in sorted(sources, key=lambda it: len(used[it])):
        groups = folders[source.parent, commands.get(source)]
        # A source sees the namespaces that those before it use, and so must use them too.
        if fitting := [group for group in groups if used[group[-1]] <= used[source]]:
            max(fitting, key=lambda group: len(used[group[-1]])).append(source)
        else:
            groups.append([source])
    return sorted(itertools.chain(*folders.values()), key=len, reverse=True)


def main() -> int:
    groups = _group([Path(name).resolve() for name in sys.argv[1:]])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(_check, groups))
    print(findings, end="")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
