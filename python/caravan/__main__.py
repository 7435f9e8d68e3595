"""`python -m caravan` becomes the program, which then uses this Python for its own child processes."""

import os
import signal
import sys

from ._program import program


def main() -> None:
    os.environ.setdefault("CARAVAN_PYTHON", sys.executable)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        path = program()
        os.execv(path, [str(path), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"caravan: cannot start the program: {error}")


if __name__ == "__main__":
    main()
