"""Dropout's masks, from the definition that docs/numerics.md prints."""

import re
from pathlib import Path

import numpy as np
import torch

PAGE = Path(__file__).parents[2] / "docs/numerics.md"
DEFINITION = {}
exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], DEFINITION)


def kept(shape, probability, seed, offset=0, stream=0):
    """Which elements of a tensor stay. Python's integers keep the arithmetic exact."""
    indices = [index.astype(object) for index in np.indices(shape, sparse=True)]
    keeps = DEFINITION["keeps"](probability, seed, offset, stream, indices)
    return torch.tensor(np.broadcast_to(keeps, shape).astype(bool))


def factors(shape, probability, *key):
    """What dropout multiplies each element by, in float64."""
    return kept(shape, probability, *key).double() / (1 - probability)
