"""Lays a summation tree out as the accumulators that would compute it.

Height by depth would make one chain and sixteen interleaved chains the same diagonal. Here a run of
additions into one accumulator is one horizontal line, so the picture keeps its shape at any number
of terms: a sequential sum is one line, panels are lines end to end under the line that joins them,
interleaved sums are lines above one another, and a pairwise sum has a level for each doubling.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
Segment = tuple[Point, Point]

# A level with many sums abreast is taller, but less than in proportion, to leave room for others.
_CROWDING = 0.7


@dataclass(slots=True)
class RunningSum:
    """One accumulator. Level 1 takes only terms; others start from two of the level below."""

    level: int
    left: int
    right: int
    outlet: int
    """The term above which its last addition is drawn, and from where its result goes up."""
    height: float = 0.0


@dataclass(frozen=True, slots=True)
class Level:
    sums: int
    abreast: int
    """How many of them overlap at most."""
    middle: float


@dataclass(slots=True)
class TreeLayout:
    """x is the index of a term. Terms are at height 0, and the root is at `top`."""

    terms: int
    sums: list[RunningSum]
    levels: list[Level]
    additions: list[Point] = field(default_factory=list)
    fused_additions: list[Point] = field(default_factory=list)
    term_inputs: list[Segment] = field(default_factory=list)
    sum_inputs: list[Segment] = field(default_factory=list)

    @property
    def root(self) -> RunningSum:
        return max(self.sums, key=lambda running: running.level)

    @property
    def top(self) -> float:
        return self.root.height


def lay_out_tree(terms: int, additions: Sequence[Sequence[int]]) -> TreeLayout:
    """`additions` is a whole tree of at least one addition, with children before their parent."""
    places, owners, sums = _find_running_sums(terms, additions)
    layout = TreeLayout(terms, sums, _stack_levels(sums))
    for node, children in enumerate(additions, terms):
        running = owners[node]
        fused = len(children) > 2
        (layout.fused_additions if fused else layout.additions).append(
            (places[node], running.height)
        )
        for child in children:
            # The inputs of a fused addition fan in to one point; others rise straight to the line.
            end = (places[node if fused else child], running.height)
            if child < terms:
                layout.term_inputs.append(((child, 0), end))
            elif owners[child] is not running:
                layout.sum_inputs.append(((places[child], owners[child].height), end))
    return layout


def _find_running_sums(
    terms: int, additions: Sequence[Sequence[int]]
) -> tuple[list[int], dict[int, RunningSum], list[RunningSum]]:
    """Returns each node's x, each addition's running sum, and those sums.

    An addition continues its child of the highest level, unless two share it (Strahler's order).
    """
    places = list(range(terms))
    owners: dict[int, RunningSum] = {}
    sums = []
    for node, children in enumerate(additions, terms):
        levels = [owners[child].level if child >= terms else 0 for child in children]
        highest = max(levels)
        continued = children[levels.index(highest)] if levels.count(highest) == 1 else None
        arrivals = [places[child] for child in children if child != continued]
        place = max(arrivals)
        if continued is None:
            running = RunningSum(highest + 1, place, place, place)
            sums.append(running)
        else:
            running = owners[continued]
        running.left = min(running.left, place if len(children) > 2 else min(arrivals))
        running.right = max(running.right, place)
        running.outlet = place
        places.append(place)
        owners[node] = running
    return places, owners, sums


def _stack_levels(sums: Sequence[RunningSum]) -> list[Level]:
    """Gives every sum its height."""
    levels = []
    floor = 0.0
    for level in range(1, max(running.level for running in sums) + 1):
        members = [running for running in sums if running.level == level]
        members.sort(key=lambda running: running.left)
        rows = _rows_without_overlap(members)
        abreast = max(rows) + 1
        depth = abreast**_CROWDING - 1
        for running, row in zip(members, rows, strict=True):
            running.height = floor + 1 + depth * row / max(abreast - 1, 1)
        levels.append(Level(len(members), abreast, floor + 1 + depth / 2))
        floor += 1 + depth
    return levels


def _rows_without_overlap(sums: Sequence[RunningSum]) -> list[int]:
    """The lowest free row for each sum, taken from left to right."""
    rows = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for running in sums:
        while busy and busy[0][0] < running.left:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (running.right, row))
        rows.append(row)
    return rows
