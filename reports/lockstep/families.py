"""A backend family's results, and what they add up to."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lockstep import wording
from lockstep.grouping import by_case, group_by
from lockstep.results import Result, Run

_LEADING_FACTS = ("library", "version", "core", "hardware")


@dataclass(frozen=True)
class Family:
    """A backend together with the axes that choose other arithmetic."""

    name: str
    slug: str
    """Unique in a run, and safe as a file name or an anchor."""
    results: Sequence[Result]
    libraries: Sequence[Mapping[str, str]]
    """The facts of each library that it used, those that identify it first."""

    def count(self, status: str) -> int:
        return sum(result.status == status for result in self.results)

    @property
    def status(self) -> str:
        if self.count("failed"):
            return "failed"
        return "passed" if self.count("passed") else "skipped"

    @property
    def promise(self) -> str | None:
        """The weakest of its results': a bounded backend runs some ops with exact kernels."""
        promises = {result.promise for result in self.results}
        return next((promise for promise in ("bounded", "exact") if promise in promises), None)

    @property
    def measured(self) -> list[Result]:
        return [result for result in self.results if result.drift]

    @property
    def states(self) -> Mapping[str, list[str]]:
        """Every value that the library reported for each of its settings."""
        pairs = {pair for result in self.results for pair in result.state.items()}
        # Shorter values first, which puts counts in their natural order.
        ordered = sorted(pairs, key=lambda pair: (pair[0], len(pair[1]), pair[1]))
        groups = group_by(ordered, lambda pair: pair[0])
        return {name: [value for _, value in group] for name, group in groups.items()}

    @property
    def goldens(self) -> Mapping[str, int]:
        return Counter(result.golden.state for result in self.results if result.golden)

    @property
    def baselines(self) -> list[str]:
        """The other environments whose baselines stand in for one that is new."""
        goldens = [r.golden for r in self.results if r.golden and r.golden.state == "new"]
        return list(dict.fromkeys(golden.environment for golden in goldens if golden.environment))

    @property
    def sentence(self) -> str:
        """The family's verdict in plain words, without its name."""
        clauses = [self.promise or "did not run"]
        if self.measured:
            clauses.append(_drift_clause(self.measured))
        if bound := _bound_clause(self.results):
            clauses.append(bound)
        for status in ("failed", "skipped"):
            if self.count(status):
                clauses.append(f"{self.count(status):,} {status}")
        return "; ".join(clauses)


def families_of(run: Run) -> list[Family]:
    families: list[Family] = []
    for name, results in group_by(run.results, lambda result: result.family).items():
        slug = _slug(name, taken={family.slug for family in families})
        families.append(Family(name, slug, results, _libraries(run, results)))
    return families


def drifts(results: Sequence[Result]) -> bool:
    return any(result.drift and not result.drift.identical for result in results)


def _libraries(run: Run, results: Sequence[Result]) -> list[dict[str, str]]:
    libraries = []
    for key in dict.fromkeys(result.environment for result in results if result.environment):
        facts = run.libraries.get(key) or {"library": key}
        libraries.append(
            {name: facts[name] for name in _LEADING_FACTS if name in facts} | {**facts}
        )
    return libraries


def _slug(name: str, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "family"
    slug, copy = stem, 1
    while slug in taken:
        copy += 1
        slug = f"{stem}-{copy}"
    return slug


def _moves_with_batch(results: Sequence[Result]) -> bool:
    """Holds the other axes still, so that what threads change is not blamed on batch size."""
    groups = group_by(
        results, lambda result: frozenset(p for p in result.setup.items() if p[0] != "batch")
    )
    return any(
        drifts(group) and len({result.digest for result in group}) > 1 for group in groups.values()
    )


def _drift_clause(measured: Sequence[Result]) -> str:
    cases = list(by_case(measured).values())
    moving = [results for results in cases if drifts(results)]
    if not moving:
        count = wording.counted(len(measured), "result")
        if any(len({result.batch for result in results}) > 1 for results in cases):
            return f"{count}, the same bits at every batch size"
        return f"{count}, but only one batch size a case, so its effect was not measured"

    with_batch = sum(_moves_with_batch(results) for results in moving)
    otherwise = len(moving) - with_batch
    total = wording.counted(len(cases), "case")
    if not with_batch:
        return f"bits move with the setup, though not with batch size, in {otherwise:,} of {total}"
    if len(cases) == 1:
        patterns = len({result.digest for result in measured})
        return f"bits move with batch size: {patterns} different outputs in {len(measured)} setups"
    clause = f"bits move with batch size in {with_batch:,} of {total}"
    return f"{clause}, and with other settings in {otherwise:,} more" if otherwise else clause


def _bound_clause(results: Sequence[Result]) -> str | None:
    bounds = [result.bound for result in results if result.bound]
    share = max((bound.worst for bound in bounds), default=0)
    score = max((bound.rms or 0 for bound in bounds), default=0)
    if share > 1:
        return f"over the bound, at worst {wording.share_of_bound(share)} times it"
    if score > 1:
        return f"over the bound, with an RMS score of {wording.share_of_bound(score)}"

    # One correct rounding all but fills its bound, so only bounded results say how near a library
    # comes.
    bounded = [result for result in results if result.promise == "bounded" and result.bound]
    shares = [result.bound.worst for result in bounded if result.bound]
    return f"at worst {wording.share_of_bound(max(shares))} of the bound" if shares else None
