"""The `lockstep` command of a Python environment."""

import os
import sys

from lockstep._errors import LockstepError
from lockstep._program import program


def main() -> None:
    try:
        os.execv(program(), ["lockstep", *sys.argv[1:]])
    except LockstepError as error:
        sys.exit(f"lockstep: {error}")


if __name__ == "__main__":
    main()
