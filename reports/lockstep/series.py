"""Drift reduced to what the figures draw.

A size is the norm of a difference over the norm of its reference: zero for the same bits, and
infinite when it is not finite. Where several setups share a batch size, the worst stands for all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from lockstep.grouping import by_case, group_by
from lockstep.results import Difference, DifferenceVerdict, LossChange, Result

Curve = Mapping[int, float]
"""A size for each layer, position or batch size."""


@dataclass(frozen=True, slots=True)
class CheckedLoss(LossChange):
    """A change in loss, with the verdict on the difference that it comes from."""

    verdict: DifferenceVerdict

    @property
    def fails(self) -> bool:
        return self.verdict in {"unexplained", "bug", "race"}


@dataclass(frozen=True)
class OpGrid:
    ops: Sequence[str]
    batches: Sequence[int]
    sizes: Mapping[tuple[str, int], float]
    """By op and batch size. A pair that did not run is absent."""
    failed: frozenset[tuple[str, int]]


@dataclass(frozen=True)
class Line:
    """A curve with every batch size that has it, since equal lines would hide one another."""

    batches: Sequence[int]
    curve: Curve

    @property
    def identical(self) -> bool:
        return not any(self.curve.values())


@dataclass(frozen=True)
class CaseLines:
    case: str
    lines: Sequence[Line]

    @property
    def batches(self) -> list[int]:
        return sorted(batch for line in self.lines for batch in line.batches)

    @property
    def worst(self) -> float:
        return max(size for line in self.lines for size in line.curve.values())


@dataclass(frozen=True)
class CaseLosses:
    case: str
    perplexity: float
    """At the smallest batch size."""
    changes: Mapping[int, CheckedLoss]

    @property
    def identical(self) -> bool:
        return all(change.verdict == "identical" for change in self.changes.values())

    @property
    def worst(self) -> tuple[int, float]:
        return max(map(severity, self.changes.values()))


@dataclass(frozen=True)
class BoundRow:
    """An op, or the models: for each case, its worst result as a share of each limit."""

    subject: str
    shares: Sequence[float]
    rms_scores: Sequence[float]
    by_library: bool
    """Whether a bounded kernel took part."""


def severity(change: CheckedLoss) -> tuple[int, float]:
    return get_args(DifferenceVerdict).index(change.verdict), abs(change.mean)


def layer_curve(drift: Difference) -> Curve:
    return {layer: difference.size for layer, difference in enumerate(drift.by_layer)}


def position_curve(drift: Difference) -> Curve:
    return drift.by_position


def compared(results: Sequence[Result]) -> list[Result]:
    """Leaves out a case measured under one setup only, which was compared with nothing else."""
    cases = by_case(result for result in results if result.drift).values()
    return [result for group in cases if len(group) > 1 for result in group]


def batch_drifts(results: Iterable[Result]) -> Iterator[tuple[int, Difference]]:
    for result in results:
        if result.drift and result.batch is not None:
            yield result.batch, result.drift


def envelope(points: Iterable[tuple[int, float]]) -> dict[int, float]:
    """The largest value at each key, in the order of the keys."""
    return dict(sorted(points))


def op_grid(results: Sequence[Result]) -> OpGrid | None:
    """None if no op was measured. An op that was only ever skipped keeps its empty row."""
    ops = group_by((r for r in results if not r.is_model), lambda result: result.subject)
    sizes = {
        (op, batch): size
        for op, group in ops.items()
        for batch, size in envelope((b, drift.size) for b, drift in batch_drifts(group)).items()
    }
    if not sizes:
        return None
    failed = frozenset(
        (op, result.batch)
        for op, group in ops.items()
        for result in group
        if result.status == "failed" and result.batch is not None
    )
    batches = sorted({batch for _, batch in sizes.keys() | failed})
    return OpGrid(sorted(ops), batches, sizes, failed)


def bound_rows(results: Sequence[Result]) -> list[BoundRow]:
    rows = []
    subjects = group_by((r for r in results if r.bound), lambda result: result.subject)
    for subject, group in sorted(subjects.items()):
        cases = [[r.bound for r in case if r.bound] for case in by_case(group).values()]
        scores = [[bound.rms for bound in case if bound.rms is not None] for case in cases]
        rows.append(
            BoundRow(
                subject,
                shares=[max(bound.worst for bound in case) for case in cases],
                rms_scores=[max(case) for case in scores if case],
                by_library=any(result.promise == "bounded" for result in group),
            )
        )
    return rows


def case_lines(
    results: Sequence[Result], curve_of: Callable[[Difference], Curve]
) -> list[CaseLines]:
    cases = []
    for case, group in by_case(results).items():
        points: dict[int, list[tuple[int, float]]] = {}
        for batch, drift in batch_drifts(group):
            points.setdefault(batch, []).extend(curve_of(drift).items())
        batches_of: dict[tuple[tuple[int, float], ...], list[int]] = {}
        for batch in sorted(points):
            batches_of.setdefault(tuple(envelope(points[batch]).items()), []).append(batch)
        lines = [Line(batches, dict(curve)) for curve, batches in batches_of.items() if curve]
        if lines:
            cases.append(CaseLines(case, lines))
    return cases


def case_losses(results: Sequence[Result]) -> list[CaseLosses]:
    cases = []
    for case, group in by_case(results).items():
        values: dict[int, float] = {}
        changes: dict[int, list[CheckedLoss]] = {}
        for result in group:
            if not result.perplexity or result.batch is None:
                continue
            values.setdefault(result.batch, result.perplexity.value)
            if change := loss_change(result):
                changes.setdefault(result.batch, []).append(change)
        if changes:
            worst = {batch: max(changes[batch], key=severity) for batch in sorted(changes)}
            cases.append(CaseLosses(case, values[min(values)], worst))
    return cases


def checked_loss(difference: Difference) -> CheckedLoss | None:
    """The same logits imply no change, whether or not it is recorded."""
    if difference.identical:
        return CheckedLoss(0.0, 0.0, difference.verdict or "identical")
    change = difference.loss_change
    verdict = difference.verdict or "different"
    return CheckedLoss(change.mean, change.standard_error, verdict) if change else None


def loss_change(result: Result) -> CheckedLoss | None:
    return checked_loss(result.drift) if result.drift else None


def reference_batch(results: Sequence[Result]) -> str:
    """Words for what the drift of these results is measured against."""
    smallest = {
        min((batch for batch, _ in batch_drifts(group)), default=None)
        for group in by_case(results).values()
    } - {None}
    return f"batch {smallest.pop()}" if len(smallest) == 1 else "each case's smallest batch"
