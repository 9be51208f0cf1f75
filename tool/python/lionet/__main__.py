"""`python -m lionet` is the `lionet` program that was installed with this package."""

import os
import signal
import sys

import _lionet


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    program = _lionet.program()
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
