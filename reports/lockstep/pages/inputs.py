"""Everything that was read for the pages of one run."""

from collections.abc import Sequence
from dataclasses import dataclass

from lockstep.changes import Changes
from lockstep.history.nights import Damage, Night
from lockstep.results import Run


@dataclass(frozen=True)
class PageInputs:
    run: Run
    changes: Changes | None
    nights: Sequence[Night]
    """Oldest first and ending with the run itself, or none if it stands alone."""
    damaged: Sequence[Damage]
