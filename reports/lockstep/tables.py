"""Results reduced to the rows of the page's tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lockstep.families import drifts
from lockstep.grouping import by_case, group_by
from lockstep.results import Chunk, Difference, Gradients, Result, Run, Scenario


@dataclass(frozen=True)
class Worst:
    """The largest of each measure over some differences, each taken on its own."""

    identical: bool
    relative: float
    share: float
    max_ulps: float
    kl_mean: float | None
    flips: int | None
    layer: int | None
    """The one that differs most."""


@dataclass(frozen=True)
class Row:
    """An op over all its cases, or one case."""

    name: str
    results: int
    failed: int
    cases: int
    drifting_cases: int
    drift: Worst | None
    accuracy: Worst | None
    gap: Worst | None
    bound_share: float | None
    bound_node: str | None
    rms_score: float | None
    baseline_error: float | None
    """The accuracy on record elsewhere, for results in an environment with no baseline."""
    scenario: Scenario | None
    """Of the setup with the most completions, and then the largest error in a shifted key."""
    gradients: Gradients | None
    """Of the setup that ends at the highest loss."""


@dataclass(frozen=True)
class Load:
    """One prompt under load, at the family's setup with the most completions, and then logits."""

    case: str
    family: str
    scenario: Scenario


@dataclass(frozen=True)
class Skips:
    reason: str
    results: int
    families: Sequence[str]
    cases: Sequence[str]


@dataclass(frozen=True)
class ChunkColumn:
    """Perplexity by chunk for the setups that share it to the last bit."""

    results: Sequence[Result]
    chunks: Sequence[Chunk]


def op_rows(results: Sequence[Result]) -> list[Row]:
    ops = group_by((r for r in _ran(results) if not r.is_model), lambda result: result.subject)
    return [_row(op, ops[op]) for op in sorted(ops)]


def case_rows(results: Sequence[Result]) -> list[Row]:
    return [_row(case, group) for case, group in by_case(_ran(results)).items()]


def loads(results: Sequence[Result]) -> list[Load]:
    """A case's families stand together, so that their digests can be compared."""
    found = [
        Load(result.case, result.family, result.scenario)
        for result in results
        if result.scenario and result.scenario.completions
    ]
    groups = group_by(found, lambda load: (load.case, load.family)).values()
    worst = (max(group, key=lambda load: load.scenario.variety) for group in groups)
    return sorted(worst, key=lambda load: load.case)


def drift_reference(results: Sequence[Result]) -> Result | None:
    """The result whose drift is measured against its own setup."""
    for result in results:
        if result.drift and result.drift.identical:
            axes = set(result.drift.against.split(","))
            if axes <= set(result.setup_text.split(",")):
                return result
    return None


def gap_reference(results: Sequence[Result], run: Run) -> str:
    """Names the families that the gaps of these results are measured against."""
    # A gap is against a setup of the same case, which spares a look at all the others.
    cases = {result.gap.against: result.case for result in results if result.gap}
    wanted = set(cases.values())
    families = {r.setup_text: r.family for r in run.results if r.case in wanted}
    return " or ".join(sorted({families.get(setup, setup) for setup in cases}))


def skips(results: Sequence[Result]) -> list[Skips]:
    """One entry for each reason, the most common first."""
    skipped = (result for result in results if result.status == "skipped")
    groups = group_by(skipped, lambda result: result.reason or "no reason was recorded")
    entries = [
        Skips(reason, len(group), list(group_by(group, lambda r: r.family)), list(by_case(group)))
        for reason, group in groups.items()
    ]
    return sorted(entries, key=lambda entry: -entry.results)


def failures(results: Sequence[Result]) -> list[list[Result]]:
    """Grouped by family and case, since one fault tends to fail a case under many setups."""
    failed = (result for result in results if result.status == "failed")
    return list(group_by(failed, lambda result: (result.family, result.case)).values())


def variances(results: Sequence[Result]) -> list[list[Result]]:
    """Grouped by family, case and reason."""
    excused = (result for result in results if result.variance)
    return list(group_by(excused, lambda r: (r.family, r.case, r.variance)).values())


def chunk_columns(results: Sequence[Result]) -> list[ChunkColumn]:
    groups = group_by(results, lambda result: result.perplexity.chunks if result.perplexity else ())
    return [ChunkColumn(group, chunks) for chunks, group in groups.items() if chunks]


def _ran(results: Sequence[Result]) -> Iterable[Result]:
    return (result for result in results if result.status != "skipped")


def _row(name: str, results: Sequence[Result]) -> Row:
    cases = by_case(results).values()
    bounds = [result.bound for result in results if result.bound]
    nearest = max(bounds, key=lambda bound: bound.worst, default=None)
    new = [r.golden for r in results if r.golden and r.golden.state == "new"]
    return Row(
        name=name,
        results=len(results),
        failed=sum(result.status == "failed" for result in results),
        cases=len(cases),
        drifting_cases=sum(map(drifts, cases)),
        drift=_worst([result.drift for result in results if result.drift]),
        accuracy=_worst([result.accuracy for result in results if result.accuracy]),
        gap=_worst([result.gap for result in results if result.gap]),
        bound_share=nearest.worst if nearest else None,
        bound_node=nearest.node if nearest else None,
        rms_score=max((bound.rms for bound in bounds if bound.rms is not None), default=None),
        baseline_error=max((g.error for g in new if g.error is not None), default=None),
        scenario=max(
            (result.scenario for result in results if result.scenario),
            key=lambda scenario: (scenario.variety, scenario.shift_error or 0),
            default=None,
        ),
        gradients=max(
            (result.gradients for result in results if result.gradients),
            key=lambda gradients: gradients.losses[-1:],
            default=None,
        ),
    )


def _worst(differences: Sequence[Difference]) -> Worst | None:
    if not differences:
        return None
    layers = [(part.size, layer) for d in differences for layer, part in enumerate(d.by_layer)]
    size, layer = max(layers, default=(0.0, 0))
    return Worst(
        identical=all(d.identical for d in differences),
        relative=max(d.relative for d in differences),
        share=max(d.differing / max(d.values, 1) for d in differences),
        max_ulps=max(d.max_ulps for d in differences),
        kl_mean=max((d.kl_mean for d in differences if d.kl_mean is not None), default=None),
        flips=max((d.flips for d in differences if d.flips is not None), default=None),
        layer=layer if size else None,
    )
