"""The `defrost` command."""

import signal
import sys

from defrost import _native


def main() -> int:
    # Python's handler would only note a Ctrl-C, and act on it once the command is over.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["defrost", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
