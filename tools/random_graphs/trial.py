"""Runs the case of one seed, and shrinks it if it fails."""

import dataclasses
import re
import time
from dataclasses import dataclass

from .case import Case, Recipe, generate
from .worker import Reply, Worker


@dataclass
class Trial:
    recipe: Recipe
    case: Case
    reply: Reply
    # Whether the case ran without its schedule, which the target refused.
    was_refused: bool = False

    @property
    def passed(self) -> bool:
        return self.reply.status == 0

    @property
    def complaint(self) -> str:
        """The driver's output, less its lists of tensors and of results that are right."""
        lines = self.reply.output.splitlines()
        return "\n".join(
            line for line in lines if not re.match(r"  (in |out) |check \w+: ok", line)
        )

    @property
    def symptom(self) -> str:
        """What a smaller case must show too."""
        found = re.search("error: (.*)", self.reply.output)
        return re.sub(r"\w*\d\w*", "", found[1] if found else "")[:30]


def attempt(worker: Worker, recipe: Recipe, device: list[str]) -> Trial:
    case = generate(recipe)
    reply = worker.run(case.source, ["--check", *device, *case.flags])
    if "tile.schedule" in case.source and re.search("error: .*the schedule ", reply.output):
        trial = attempt(worker, dataclasses.replace(recipe, has_schedule=False), device)
        return dataclasses.replace(trial, was_refused=True)
    return Trial(recipe, case, reply)


def shrink(worker: Worker, failure: Trial, device: list[str], seconds: float) -> Trial:
    deadline = time.monotonic() + seconds
    tried = {failure.case}
    while True:
        for recipe in failure.recipe.simpler():
            if time.monotonic() >= deadline:
                return failure
            case = generate(recipe)
            if case in tried:
                continue
            tried.add(case)
            trial = attempt(worker, recipe, device)
            if not trial.passed and trial.symptom == failure.symptom:
                failure = trial
                break
        else:
            return failure
