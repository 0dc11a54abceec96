"""Runs the `tilefuse` driver that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    driver = Path(__file__).parent / "bin" / "tilefuse"
    # Python ignores this signal, and the driver would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(driver, [str(driver), *sys.argv[1:]])


if __name__ == "__main__":
    main()
