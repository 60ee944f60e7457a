"""The command line. This file imports next to nothing, so that Ctrl-C is handled from the start."""

import sys
from collections.abc import Sequence
from typing import NoReturn


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        from grapple.cli.interrupts import noting_interrupts

        with noting_interrupts():
            from grapple.cli.app import run

            run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
