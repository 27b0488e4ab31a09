"""`python -m lockstep.report DIR` draws DIR/index.html and DIR/figures from DIR/results.json."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from lockstep.errors import CommandError, MachineError
from lockstep.families import families_of
from lockstep.files import write_report
from lockstep.load import load_run


def report(folder: Path) -> None:
    run = load_run(folder / "results.json")
    # Imported late: matplotlib is slow to load, and logs as it does so unless main has silenced it.
    try:
        from lockstep.figures.gallery import draw_gallery
        from lockstep.page import render_page
    except ModuleNotFoundError as error:
        raise MachineError(f"{sys.executable}: reports need the module {error.name}") from error

    families = families_of(run)
    gallery = draw_gallery(run, families)
    write_report(folder, render_page(run, families, gallery), gallery.files())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.report",
        description="Draw index.html and figures/*.png from a folder's results.json.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path)
    folder = parser.parse_args(arguments).folder

    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        report(folder)
    except CommandError as error:
        return error.report()
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
