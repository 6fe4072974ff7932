"""`python -m ranktable` is the command line."""

import os
import signal
import sys

from ._binary import Error, binary

if __name__ == "__main__":
    # Python ignores these, and the binary and the ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(binary(), ["ranktable", *sys.argv[1:]])
    except Error as error:
        sys.exit(f"error: {error}")
