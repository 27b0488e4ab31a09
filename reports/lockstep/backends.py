"""A backend's families, and whether it kept its promise."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lockstep import wording
from lockstep.families import Family, bound_clause, families_of
from lockstep.grouping import group_by
from lockstep.results import Result, Run, backend_of

# A golden belongs to the exact promise, which is the same bits on every machine. A bounded result
# that leaves its baseline or a user's limit fails, but has broken no promise.
_SOUNDNESS = {"bound", "finite", "guards", "repeat", "state", "shift"}
_PROMISED_CHECKS = {"bounded": _SOUNDNESS, "exact": _SOUNDNESS | {"exact", "plain"}}


@dataclass(frozen=True)
class Promise:
    """One promise, over the results of the families that made it."""

    name: str
    measured: int
    broken: int
    excused: int
    """Results that break it under a known variance, which `broken` leaves out."""
    other_failures: int

    @property
    def tone(self) -> str:
        if self.broken:
            return "failed"
        return "known" if self.excused else "passed"

    @property
    def word(self) -> str:
        return {"failed": "broken", "known": "excused", "passed": "held"}[self.tone]

    @property
    def sentence(self) -> str:
        results = wording.counted(self.measured, "measured result")
        clauses = [f"Held in {'its' if self.measured == 1 else 'all'} {results}"]
        if self.broken:
            clauses = [f"Broken in {self.broken:,} of {results}"]
        elif self.excused:
            clauses = [f"Held in {self.measured - self.excused:,} of {results}"]
        if self.excused:
            clauses.append(f"{self.excused:,} broke it under a known variance")
        if self.other_failures:
            clauses.append(f"{self.other_failures:,} failed for another reason")
        return "; ".join(clauses) + "."


@dataclass(frozen=True)
class Backend:
    name: str
    slug: str
    families: Sequence[Family]

    @property
    def page(self) -> str:
        return f"{self.slug}.html"

    @cached_property
    def results(self) -> list[Result]:
        return [result for family in self.families for result in family.results]

    def count(self, status: str) -> int:
        return sum(family.count(status) for family in self.families)

    @property
    def status(self) -> str:
        statuses = {family.status for family in self.families}
        return next(status for status in ("failed", "passed", "skipped") if status in statuses)

    @cached_property
    def promises(self) -> list[Promise]:
        """Usually one. `place` can give an exact backend a bounded family."""
        groups = group_by(self.families, lambda family: family.promise)
        return [
            _promise(name, [result for family in families for result in family.results])
            for name, families in groups.items()
            if name
        ]

    @property
    def sentence(self) -> str:
        if len(self.families) == 1:
            return self.families[0].sentence
        clauses = [" and ".join(promise.name for promise in self.promises) or "did not run"]
        clauses.append(f"{len(self.families)} families")
        if failing := sum(family.status == "failed" for family in self.families):
            clauses[-1] += f", of which {failing} failed"
        if self.twins:
            ran = sum(bool(family.measured) for family in self.families)
            clauses.append(
                wording.counted(ran - len(self.twins), "set", "different sets") + " of bits"
            )
        if bound := bound_clause(self.results):
            clauses.append(bound)
        counts = ((self.count(status), status) for status in ("passed", "failed", "skipped"))
        clauses.append(", ".join(f"{count:,} {status}" for count, status in counts if count))
        return "; ".join(clauses)

    @cached_property
    def twins(self) -> Mapping[str, Family]:
        """For a family's name, an earlier one that has every one of its results, bit for bit.

        The earlier one may have more: other core types skip the cases that no library computes.
        """
        bits = {family.name: _bits(family) for family in self.families}
        ran = [family for family in self.families if bits[family.name]]
        firsts = {f.name: next(g for g in ran if bits[f.name] <= bits[g.name]) for f in ran}
        return {name: first for name, first in firsts.items() if first.name != name}

    def kernels(self, offered: Mapping[str, int]) -> dict[str, int]:
        """How many of its results reached each of its own kernels, and each that it borrows."""
        own = {name: 0 for name in offered if name.startswith(f"{self.name}.")}
        reached = Counter(name for result in self.results for name in result.kernels)
        return own | dict(sorted(reached.items()))


def backends_of(run: Run) -> list[Backend]:
    backends: list[Backend] = []
    for name, families in group_by(families_of(run), lambda f: backend_of(f.name)).items():
        slug = wording.slug(name, taken={"index", *(backend.slug for backend in backends)})
        backends.append(Backend(name, slug, families))
    return backends


def _breaks_promise(result: Result) -> bool:
    if result.promise is None:
        return False
    if result.promise == "exact" and result.golden and result.golden.state == "differs":
        return True
    promised = _PROMISED_CHECKS[result.promise]
    return any(check.name in promised and not check.passed for check in result.checks)


def _promise(name: str, results: Sequence[Result]) -> Promise:
    breaking = Counter(result.status for result in results if _breaks_promise(result))
    return Promise(
        name=name,
        measured=sum(result.promise is not None for result in results),
        broken=breaking["failed"],
        excused=breaking["passed"],
        other_failures=sum(result.status == "failed" for result in results) - breaking["failed"],
    )


def _bits(family: Family) -> frozenset[tuple[str, ...]]:
    return frozenset(
        (result.case, result.setup_within_family(), result.digest, result.status)
        for result in family.results
        if result.digest
    )
