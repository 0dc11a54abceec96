"""Which cases run in the simulator, and on which targets."""

import zlib

# Without --long, one in this many of a target's cases runs.
SAMPLING = {
    "gfx942": 8,
    "gfx1100": 8,
    "gfx90a": 16,
    "gfx950": 16,
    "gfx1201": 16,
    "sm_80": 16,
    "sm_90a": 8,
}


def is_sampled(name, target):
    return zlib.crc32(name.encode()) % SAMPLING[target] == 0
