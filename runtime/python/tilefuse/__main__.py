"""Runs the `tilefuse` driver that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

DRIVER = Path(__file__).parent / "bin" / "tilefuse"


def main() -> NoReturn:
    # Python ignores this signal, and the driver would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(DRIVER, [str(DRIVER), *sys.argv[1:]])


if __name__ == "__main__":
    main()
