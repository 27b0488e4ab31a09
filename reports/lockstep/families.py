"""A backend family's results, and what they add up to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lockstep import wording
from lockstep.grouping import by_case, group_by
from lockstep.results import Result, Run, Standing, backend_of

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

    @cached_property
    def status(self) -> str:
        if self.count("failed"):
            return "failed"
        return "passed" if self.count("passed") else "skipped"

    @cached_property
    def promise(self) -> str | None:
        """The weakest of its results': a bounded backend runs some ops with exact kernels."""
        promises = {result.promise for result in self.results}
        return next((promise for promise in ("bounded", "exact") if promise in promises), None)

    @cached_property
    def measured(self) -> list[Result]:
        return [result for result in self.results if result.drift]

    @property
    def compared(self) -> bool:
        """Whether any case ran under two setups, or is a scenario. Else no drift proves nothing."""
        if any(result.is_scenario for result in self.measured):
            return True
        return len(self.measured) > len({result.case for result in self.measured})

    @property
    def library(self) -> str:
        """Such as "OpenBLAS 0.3.21 Zen"; empty for our own kernels."""
        words = (
            " ".join(facts[key] for key in ("library", "version", "core") if key in facts)
            for facts in self.libraries
        )
        return ", ".join(dict.fromkeys(filter(None, words)))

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
    def golden_reasons(self) -> Mapping[str, int]:
        """Why goldens were last changed, with the number of cases for each reason."""
        pairs = ((r.case, r.golden.reason) for r in self.results if r.golden and r.golden.reason)
        return Counter(reason for _, reason in dict.fromkeys(pairs))

    @cached_property
    def standing(self) -> Standing:
        """As the harness sums up a family in the head of results.json."""
        drifts = [(result.is_model, result.drift) for result in self.results if result.drift]
        bounds = [r.bound for r in self.results if r.bound and r.promise == self.promise]
        return Standing(
            passed=self.count("passed"),
            failed=self.count("failed"),
            skipped=self.count("skipped"),
            op_drift=max((d.size for is_model, d in drifts if not is_model), default=None),
            model_drift=max((d.size for is_model, d in drifts if is_model), default=None),
            kl=max((d.kl_mean for _, d in drifts if d.kl_mean is not None), default=None),
            bound=max((bound.worst for bound in bounds), default=None),
            environments=_environments(self.results),
        )

    @cached_property
    def sentence(self) -> str:
        """The family's verdict in plain words, without its name."""
        clauses = [self.promise or "did not run"]
        if self.measured:
            clauses.append(_drift_clause(self.measured))
        if bound := bound_clause(self.results):
            clauses.append(bound)
        if excused := sum(result.variance is not None for result in self.results):
            clauses.append(f"{excused:,} under a known variance")
        for status in ("failed", "skipped"):
            if self.count(status):
                clauses.append(f"{self.count(status):,} {status}")
        return "; ".join(clauses)


def families_of(run: Run) -> list[Family]:
    families: list[Family] = []
    for name, results in group_by(run.results, lambda result: result.family).items():
        slug = wording.slug(name, taken={family.slug for family in families})
        ran = any(result.status != "skipped" for result in results)
        libraries = libraries_of(run, name, _environments(results)) if ran else []
        families.append(Family(name, slug, results, libraries))
    return families


def drifts(results: Sequence[Result]) -> bool:
    return any(result.drift and not result.drift.identical for result in results)


def libraries_of(run: Run, family: str, keys: Sequence[str]) -> list[dict[str, str]]:
    """An exact result names no environment, but the run records its backend's GPU and driver."""
    if not keys:
        own = (key for key in run.libraries if key.startswith(f"{backend_of(family)}-"))
        keys = [key for key in own if "library" not in run.libraries[key]]
    libraries = []
    for key in keys:
        facts = run.libraries.get(key) or {"library": key}
        libraries.append(
            {name: facts[name] for name in _LEADING_FACTS if name in facts} | {**facts}
        )
    return libraries


def _environments(results: Sequence[Result]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(result.environment for result in results if result.environment))


def _moves_with_batch(results: Sequence[Result]) -> bool:
    """Holds the other axes still, so that what threads change is not blamed on batch size."""
    if drifts([result for result in results if result.is_scenario and result.batch != 1]):
        return True  # Its plain run is at batch 1.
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
        has_scenario = any(result.is_scenario for result in measured)
        if has_scenario or any(len({result.batch for result in results}) > 1 for results in cases):
            return f"{count}, the same bits at every batch size"
        return f"{count}, but only one batch size a case, so its effect was not measured"

    with_batch = sum(_moves_with_batch(results) for results in moving)
    otherwise = len(moving) - with_batch
    total = wording.counted(len(cases), "case")
    if not with_batch:
        return f"bits move with the setup, though not with batch size, in {otherwise:,} of {total}"
    if len(cases) == 1 and not measured[0].is_scenario:
        patterns = len({result.digest for result in measured})
        return f"bits move with batch size: {patterns} different outputs in {len(measured)} setups"
    clause = f"bits move with batch size in {with_batch:,} of {total}"
    return f"{clause}, and with other settings in {otherwise:,} more" if otherwise else clause


def bound_clause(results: Sequence[Result]) -> str | None:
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
