"""The page of a diff, which has changes and no results."""

from lockstep.changes import Changes
from lockstep.figures import gallery
from lockstep.figures.canvas import figure_files
from lockstep.figures.workers import draw_all
from lockstep.pages.templates import render
from lockstep.privacy.anonymiser import Anonymiser
from lockstep.privacy.details import details_of
from lockstep.privacy.public import public_changes


def draw_diff(changes: Changes) -> dict[str, bytes]:
    public = public_changes(changes, Anonymiser(details_of(None, changes, ())))
    pictures = draw_all(gallery.change_figures(public))
    page = render("diff.html", changes=changes, pictures=pictures)
    return figure_files(pictures) | {"index.html": page}
