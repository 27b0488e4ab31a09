"""Finds what folders hold (results, a history, a diff or an explanation), and draws it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lockstep.changes import Changes, load_changes
from lockstep.errors import InputError
from lockstep.explanation.contents import load_explanation
from lockstep.explanation.page import draw_explanation
from lockstep.files import write_report
from lockstep.history.nights import Damage, Night, by_date, night_folders, read_nights
from lockstep.pages.diff import draw_diff
from lockstep.pages.history import draw_history
from lockstep.pages.inputs import PageInputs
from lockstep.pages.links import relinked
from lockstep.pages.run import draw_run
from lockstep.results import load_run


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


def _report_explanation(folder: Path, out: Path) -> None:
    explanation = load_explanation(folder / "explanation.json")
    write_report(out, draw_explanation(explanation))


def _report_diff(folder: Path, out: Path) -> None:
    changes = _load_changes(folder, out)
    write_report(out, draw_diff(changes))


def _report_run(
    folder: Path, out: Path, nights: Sequence[Night] = (), damaged: Sequence[Damage] = ()
) -> None:
    inputs = _load_inputs(folder, out, nights, damaged)
    _complete_explanations(folder, out)
    write_report(out, draw_run(inputs).files)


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
    inputs = _load_inputs(last, out / last.name, *read_nights(folders, with_changes=True))
    _complete_explanations(last, out / last.name)
    drawn = draw_run(inputs)
    write_report(out / last.name, drawn.files)
    write_report(out, draw_history(inputs, drawn, out))


def _load_changes(folder: Path, out: Path) -> Changes:
    changes = load_changes(folder / "changes.json")
    return replace(changes, entries=relinked(changes.entries, folder, out))


def _load_inputs(
    folder: Path, out: Path, nights: Sequence[Night], damaged: Sequence[Damage]
) -> PageInputs:
    run = load_run(folder / "results.json")
    run = replace(run, results=relinked(run.results, folder, out))
    changes = _load_changes(folder, out) if _has(folder, "changes.json") else None
    if changes and changes.new.date != run.date:
        note = "changes.json in this folder is about another run, and is not shown."
        run = replace(run, summary=replace(run.summary, notes=(*run.summary.notes, note)))
        changes = None
    return PageInputs(run, changes, nights, damaged)
