"""Copies of a run, its changes and its trends that may be passed around.

A backend's page and every figure are made from these copies alone, so that no template, figure or
table has to remember to scrub.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from lockstep.changes import Change, Changes, EnvironmentChange, Side
from lockstep.history.trends import Mark, Trend
from lockstep.privacy.scrubber import Scrubber
from lockstep.results import Difference, Explained, Result, Run, Variance

# Facts that a later version adds stay private until they are listed here.
_PUBLIC_FACTS = {
    *("lockstep", "build", "numerics", "compiler", "date"),
    *("shard", "system", "processor", "cores", "isas"),
}
_EXPLANATION_FOLDER = re.compile(r"explanations/[0-9a-f]+")


def public_run(run: Run, scrub: Scrubber) -> Run:
    return Run(
        command=scrub.text(run.command),
        seed=scrub.optional(run.seed),
        label=None,
        directory=None,
        shard=run.shard,
        machines=tuple(_machine(facts, scrub) for facts in run.machines),
        environment=_machine(run.environment, scrub),
        libraries={scrub.name(key): _facts(facts, scrub) for key, facts in run.libraries.items()},
        summary=replace(
            run.summary,
            problems=tuple(map(scrub.text, run.summary.problems)),
            notes=tuple(map(scrub.text, run.summary.notes)),
        ),
        kernels={scrub.text(name): count for name, count in run.kernels.items()},
        standings=None,
        questions=(),
        results=tuple(_result(result, scrub) for result in run.results),
    )


def public_changes(changes: Changes, scrub: Scrubber) -> Changes:
    """A side keeps its date alone: its name may be a folder's, and its label a host's."""
    return replace(
        changes,
        command=scrub.text(changes.command),
        old=changes.old and Side("", scrub.text(changes.old.date), None),
        new=Side("", scrub.text(changes.new.date), None),
        problems=tuple(map(scrub.text, changes.problems)),
        notes=tuple(map(scrub.text, changes.notes)),
        environment=tuple(_environment_change(change, scrub) for change in changes.environment),
        entries=tuple(_change(change, scrub) for change in changes.entries),
    )


def public_trend(trend: Trend, scrub: Scrubber) -> Trend:
    return Trend(
        backend=scrub.family(trend.backend),
        dates=list(map(scrub.text, trend.dates)),
        families={scrub.family(name): nights for name, nights in trend.families.items()},
        marks=[
            Mark(mark.night, [_environment_change(change, scrub) for change in mark.changes])
            for mark in trend.marks
        ],
    )


def _facts(facts: Mapping[str, str], scrub: Scrubber) -> dict[str, str]:
    return {scrub.text(name): scrub.text(value) for name, value in facts.items()}


def _machine(facts: Mapping[str, str], scrub: Scrubber) -> dict[str, str]:
    return {name: scrub.text(value) for name, value in facts.items() if name in _PUBLIC_FACTS}


def _result(result: Result, scrub: Scrubber) -> Result:
    variance, bound, golden, given = result.variance, result.bound, result.golden, result.input
    return replace(
        result,
        case=scrub.name(result.case),
        subject=scrub.text(result.subject),
        setup={
            axis: scrub.text(f"{axis}={value}").partition("=")[2]
            for axis, value in result.setup.items()
        },
        family=scrub.family(result.family),
        reason=scrub.text(result.reason),
        replay=result.replay and scrub.command(result.replay),
        explanation=_explained(result.explanation, scrub),
        variance=variance and Variance(scrub.text(variance.reason), scrub.text(variance.date)),
        environment=result.environment and scrub.name(result.environment),
        state=_facts(result.state, scrub),
        kernels=tuple(map(scrub.text, result.kernels)),
        checks=tuple(
            replace(check, name=scrub.text(check.name), detail=scrub.text(check.detail))
            for check in result.checks
            if not check.passed
        ),
        drift=_difference(result.drift, scrub),
        gap=_difference(result.gap, scrub),
        accuracy=_difference(result.accuracy, scrub),
        bound=replace(bound, node=scrub.text(bound.node)) if bound and bound.node else bound,
        golden=golden
        and replace(
            golden,
            environment=golden.environment and scrub.name(golden.environment),
            reason=scrub.optional(golden.reason),
        ),
        input=given and replace(given, model=scrub.text(given.model)),
    )


def _difference(difference: Difference | None, scrub: Scrubber) -> Difference | None:
    if difference is None or scrub.text(difference.against) == difference.against:
        return difference
    return replace(difference, against=scrub.text(difference.against))


def _explained(explanation: Explained | None, scrub: Scrubber) -> Explained | None:
    if explanation is None:
        return None
    numbered = _EXPLANATION_FOLDER.fullmatch(explanation.folder or "")
    return Explained(explanation.folder if numbered else None, scrub.text(explanation.verdict))


def _environment_change(change: EnvironmentChange, scrub: Scrubber) -> EnvironmentChange:
    return EnvironmentChange(
        what=scrub.text(change.what),
        fact=scrub.text(change.fact),
        before=scrub.text(change.before),
        after=scrub.text(change.after),
        backends=tuple(map(scrub.family, change.backends)),
    )


def _change(change: Change, scrub: Scrubber) -> Change:
    return replace(
        change,
        case=scrub.name(change.case),
        family=scrub.family(change.family),
        setup=scrub.optional(change.setup),
        detail=scrub.text(change.detail),
        since=scrub.optional(change.since),
        accepted=scrub.optional(change.accepted),
        replay=scrub.command(change.replay),
        explanation=_explained(change.explanation, scrub),
    )
