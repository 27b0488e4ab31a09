"""`python -m lockstep.report DIR` draws DIR/index.html and DIR/figures.

It draws them from DIR/results.json, or in a folder without one from DIR/explanation.json.
"""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lockstep.errors import CommandError, MachineError
from lockstep.explanation.load import load_explanation
from lockstep.families import families_of
from lockstep.files import write_report
from lockstep.load import load_run


def report(folder: Path) -> None:
    # Not Path.exists, which raises in a folder that cannot be read: the loader names that cause.
    if os.path.lexists(folder / "explanation.json") and not os.path.lexists(
        folder / "results.json"
    ):
        _report_explanation(folder)
    else:
        _report_run(folder)


@contextmanager
def _late_imports() -> Iterator[None]:
    """matplotlib is slow to load, and logs as it does so unless main has silenced it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MachineError(f"{sys.executable}: reports need the module {error.name}") from error


def _report_explanation(folder: Path) -> None:
    explanation = load_explanation(folder / "explanation.json")
    with _late_imports():
        from lockstep.explanation.page import draw_figures, render_page

    figures = draw_figures(explanation)
    files = {f"{name}.png": picture.png for name, picture in figures.items()}
    write_report(folder, render_page(explanation, figures), files)


def _report_run(folder: Path) -> None:
    run = load_run(folder / "results.json")
    with _late_imports():
        from lockstep.figures.gallery import draw_gallery
        from lockstep.page import render_page

    families = families_of(run)
    gallery = draw_gallery(run, families)
    write_report(folder, render_page(run, families, gallery), gallery.files())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.report",
        description="Draw index.html and figures/*.png from results.json or explanation.json.",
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
