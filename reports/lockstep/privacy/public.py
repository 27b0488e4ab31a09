"""Copies of a run, its changes and its trends that may be passed around.

A backend's page and every figure are made from these copies alone, so that no template, figure or
table has to remember what is private.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from lockstep.changes import Change, Changes, EnvironmentChange, Side
from lockstep.history.trends import Mark, Trend
from lockstep.privacy.anonymiser import Anonymiser
from lockstep.results import Difference, Explained, Result, Run, Variance

# Facts that a later version adds stay private until they are listed here.
_PUBLIC_FACTS = {
    *("lockstep", "build", "numerics", "compiler", "date"),
    *("shard", "system", "processor", "cores", "isas"),
}
_EXPLANATION_FOLDER = re.compile(r"explanations/[0-9a-f]+")


def public_run(run: Run, hide: Anonymiser) -> Run:
    return Run(
        command=hide.text(run.command),
        seed=hide.optional(run.seed),
        label=None,
        directory=None,
        shard=run.shard,
        machines=tuple(_machine(facts, hide) for facts in run.machines),
        environment=_machine(run.environment, hide),
        libraries={hide.name(key): _facts(facts, hide) for key, facts in run.libraries.items()},
        summary=replace(
            run.summary,
            problems=tuple(map(hide.text, run.summary.problems)),
            notes=tuple(map(hide.text, run.summary.notes)),
        ),
        kernels={hide.text(name): count for name, count in run.kernels.items()},
        standings=None,
        questions=(),
        results=tuple(_result(result, hide) for result in run.results),
    )


def public_changes(changes: Changes, hide: Anonymiser) -> Changes:
    """A side keeps its date alone: its name may be a folder's, and its label a host's."""
    return replace(
        changes,
        command=hide.text(changes.command),
        old=changes.old and Side("", hide.text(changes.old.date), None),
        new=Side("", hide.text(changes.new.date), None),
        problems=tuple(map(hide.text, changes.problems)),
        notes=tuple(map(hide.text, changes.notes)),
        environment=tuple(_environment_change(change, hide) for change in changes.environment),
        entries=tuple(_change(change, hide) for change in changes.entries),
    )


def public_trend(trend: Trend, hide: Anonymiser) -> Trend:
    return Trend(
        backend=hide.family(trend.backend),
        dates=list(map(hide.text, trend.dates)),
        families={hide.family(name): nights for name, nights in trend.families.items()},
        marks=[
            Mark(mark.night, [_environment_change(change, hide) for change in mark.changes])
            for mark in trend.marks
        ],
    )


def _facts(facts: Mapping[str, str], hide: Anonymiser) -> dict[str, str]:
    return {hide.text(name): hide.text(value) for name, value in facts.items()}


def _machine(facts: Mapping[str, str], hide: Anonymiser) -> dict[str, str]:
    return {name: hide.text(value) for name, value in facts.items() if name in _PUBLIC_FACTS}


def _result(result: Result, hide: Anonymiser) -> Result:
    variance, bound, golden, given = result.variance, result.bound, result.golden, result.input
    return replace(
        result,
        case=hide.name(result.case),
        subject=hide.text(result.subject),
        setup={
            axis: hide.text(f"{axis}={value}").partition("=")[2]
            for axis, value in result.setup.items()
        },
        family=hide.family(result.family),
        reason=hide.text(result.reason),
        replay=hide.command(result.replay_words),
        replay_words=(),
        explanation=_explained(result.explanation, hide),
        variance=variance and Variance(hide.text(variance.reason), hide.text(variance.date)),
        environment=result.environment and hide.name(result.environment),
        state=_facts(result.state, hide),
        kernels=tuple(map(hide.text, result.kernels)),
        checks=tuple(
            replace(check, name=hide.text(check.name), detail=hide.text(check.detail))
            for check in result.checks
            if not check.passed
        ),
        drift=_difference(result.drift, hide),
        gap=_difference(result.gap, hide),
        accuracy=_difference(result.accuracy, hide),
        bound=replace(bound, node=hide.text(bound.node)) if bound and bound.node else bound,
        golden=golden
        and replace(
            golden,
            environment=golden.environment and hide.name(golden.environment),
            reason=hide.optional(golden.reason),
        ),
        input=given and replace(given, model=hide.text(given.model)),
    )


def _difference(difference: Difference | None, hide: Anonymiser) -> Difference | None:
    if difference is None or hide.text(difference.against) == difference.against:
        return difference
    return replace(difference, against=hide.text(difference.against))


def _explained(explanation: Explained | None, hide: Anonymiser) -> Explained | None:
    if explanation is None:
        return None
    numbered = _EXPLANATION_FOLDER.fullmatch(explanation.folder or "")
    return Explained(explanation.folder if numbered else None, hide.text(explanation.verdict))


def _environment_change(change: EnvironmentChange, hide: Anonymiser) -> EnvironmentChange:
    return EnvironmentChange(
        what=hide.text(change.what),
        fact=hide.text(change.fact),
        before=hide.text(change.before),
        after=hide.text(change.after),
        backends=tuple(map(hide.family, change.backends)),
    )


def _change(change: Change, hide: Anonymiser) -> Change:
    return replace(
        change,
        case=hide.name(change.case),
        family=hide.family(change.family),
        setup=hide.optional(change.setup),
        detail=hide.text(change.detail),
        since=hide.optional(change.since),
        accepted=hide.optional(change.accepted),
        replay=hide.command(change.replay_words),
        replay_words=(),
        explanation=_explained(change.explanation, hide),
    )
