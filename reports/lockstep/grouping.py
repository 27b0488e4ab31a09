"""Sorting results into groups."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from lockstep.results import Result

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in the order of their first members, which for results is the order of the run."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    return group_by(results, lambda result: result.case)


def varying_axes(results: Sequence[Result]) -> list[str]:
    """The axes besides batch size that tell these results apart."""
    axes = dict.fromkeys(axis for result in results for axis in result.setup if axis != "batch")
    return [axis for axis in axes if len({result.setup.get(axis) for result in results}) > 1]
