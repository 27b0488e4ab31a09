"""`python -m lockstep.report [--out DIR] DIR...` draws the pages of docs/reference/reports.md."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from lockstep.errors import CommandError, imports_for


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.report",
        description="Draw the pages of results, a history, a diff or an explanation.",
    )
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, help="draw here, and not in DIR")
    options = parser.parse_args(arguments)

    # matplotlib logs as it is imported.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        with imports_for("reports"):
            from lockstep.pages.folders import report

        report(options.folders, options.out)
    except CommandError as error:
        return error.report()
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
