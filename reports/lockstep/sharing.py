"""Which batch sizes give the same bits as one another."""

from collections.abc import Sequence
from dataclasses import dataclass

from lockstep import wording
from lockstep.grouping import by_case, group_by
from lockstep.results import Result

Partition = tuple[tuple[int, ...], ...]
"""Batch sizes in groups of the same bits, in the order of their smallest members."""


@dataclass(frozen=True)
class Pattern:
    """Cases of one op, or models, whose batch sizes fall into the same groups."""

    subject: str
    cases: Sequence[str]
    groups: Partition


def partition(results: Sequence[Result]) -> Partition:
    """Of one case in one family; empty unless two batch sizes ran.

    The other axes are held still, at the values under which most batch sizes ran, so that what
    threads change does not show as an effect of batch size.
    """
    digests: dict[str, dict[int, str]] = {}
    for result in results:
        if result.digest and result.batch is not None:
            others = result.setup_within_family(without="batch")
            digests.setdefault(others, {})[result.batch] = result.digest
    widest = max(digests.values(), key=len, default=None)
    if not widest or len(widest) < 2:
        return ()
    return tuple(map(tuple, group_by(sorted(widest), widest.__getitem__).values()))


def patterns(results: Sequence[Result]) -> list[Pattern]:
    cases: dict[tuple[str, Partition], list[str]] = {}
    for case, group in by_case(results).items():
        if groups := partition(group):
            cases.setdefault((group[0].subject, groups), []).append(case)
    return [Pattern(subject, names, groups) for (subject, groups), names in cases.items()]


def in_words(groups: Partition) -> str:
    """Leaves out the batch sizes that have bits of their own."""
    shared = " | ".join(wording.ranges(group) for group in groups if len(group) > 1)
    return shared or ("none" if groups else "")
