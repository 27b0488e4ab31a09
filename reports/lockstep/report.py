"""`python -m lockstep.report [--out DIR] DIR...` draws the pages of docs/reference/reports.md."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lockstep.changes import Changes, load_changes
from lockstep.errors import CommandError, InputError, MachineError
from lockstep.explanation.load import load_explanation
from lockstep.files import write_report
from lockstep.history.nights import Damage, Night, by_date, night_folders, read_nights
from lockstep.load import load_run
from lockstep.pages.links import relinked
from lockstep.pages.subject import Subject


def report(folders: Sequence[Path], out: Path | None) -> None:
    folders = list({os.path.realpath(folder): folder for folder in folders}.values())
    folder = folders[0]
    if len(folders) > 1:
        _report_newest(folders, out)
    elif _has(folder, "results.json"):
        _report_run(folder, out or folder)
    elif _has(folder, "explanation.json"):
        _report_explanation(folder, out or folder)
    elif _has(folder, "changes.json"):
        _report_diff(folder, out or folder)
    elif nights := night_folders(folder):
        _report_history(nights, out or folder)
    else:
        # The loader names the cause, which may be a folder that cannot be read.
        _report_run(folder, out or folder)


def _has(folder: Path, name: str) -> bool:
    """Not Path.exists, which raises in a folder that cannot be read."""
    return os.path.lexists(folder / name)


@contextmanager
def _late_imports() -> Iterator[None]:
    """matplotlib is slow to load, and logs as it does so unless main has silenced it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MachineError(f"{sys.executable}: reports need the module {error.name}") from error


def _report_explanation(folder: Path, out: Path) -> None:
    explanation = load_explanation(folder / "explanation.json")
    with _late_imports():
        from lockstep.explanation.page import draw_explanation

    write_report(out, draw_explanation(explanation))


def _report_diff(folder: Path, out: Path) -> None:
    changes = _load_changes(folder, out)
    with _late_imports():
        from lockstep.pages.diff import draw_diff

    write_report(out, draw_diff(changes))


def _report_run(
    folder: Path, out: Path, nights: Sequence[Night] = (), damaged: Sequence[Damage] = ()
) -> None:
    subject = _load_subject(folder, out, nights, damaged)
    with _late_imports():
        from lockstep.pages.run import draw_run

    _complete_explanations(folder, out)
    write_report(out, draw_run(subject).files)


def _complete_explanations(folder: Path, out: Path) -> None:
    """A shard on a machine without Python leaves its explanations without their pages."""
    if out != folder:
        return
    for path in folder.glob("explanations/*/explanation.json"):
        if not _has(path.parent, "index.html"):
            # Its findings are still in explanation.txt, and the run's pages matter more.
            with suppress(InputError):
                _report_explanation(path.parent, path.parent)


def _report_newest(folders: Sequence[Path], out: Path | None) -> None:
    for folder in folders:
        if not _has(folder, "results.json"):
            raise InputError(f"{folder}: no results.json, which each of several folders needs")
    nights, damaged = read_nights(folders, with_changes=False)
    nights = by_date(nights)
    newest = nights[-1].folder if nights else folders[-1]
    _report_run(newest, out or newest, nights, damaged)


def _report_history(folders: Sequence[Path], out: Path) -> None:
    last = folders[-1]
    subject = _load_subject(last, out / last.name, *read_nights(folders, with_changes=True))
    with _late_imports():
        from lockstep.pages.history import draw_history
        from lockstep.pages.run import draw_run

    _complete_explanations(last, out / last.name)
    drawn = draw_run(subject)
    write_report(out / last.name, drawn.files)
    write_report(out, draw_history(subject, drawn, out))


def _load_changes(folder: Path, out: Path) -> Changes:
    changes = load_changes(folder / "changes.json")
    return replace(changes, entries=relinked(changes.entries, folder, out))


def _load_subject(
    folder: Path, out: Path, nights: Sequence[Night], damaged: Sequence[Damage]
) -> Subject:
    run = load_run(folder / "results.json")
    run = replace(run, results=relinked(run.results, folder, out))
    changes = _load_changes(folder, out) if _has(folder, "changes.json") else None
    if changes and changes.new.date != run.date:
        note = "changes.json in this folder is about another run, and is not shown."
        run = replace(run, summary=replace(run.summary, notes=(*run.summary.notes, note)))
        changes = None
    return Subject(run, changes, nights, damaged)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.report",
        description="Draw the pages of results, a history, a diff or an explanation.",
    )
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, help="draw here, and not in DIR")
    options = parser.parse_args(arguments)

    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        report(options.folders, options.out)
    except CommandError as error:
        return error.report()
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
