"""A backend's figures night by night, and the nights on which its environment changed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lockstep import wording
from lockstep.changes import EnvironmentChange
from lockstep.families import libraries_of
from lockstep.grouping import group_by
from lockstep.history.nights import Night
from lockstep.results import Run, Standing, backend_of

Facts = Mapping[str, str]


@dataclass(frozen=True)
class Mark:
    """The first night in another environment."""

    night: int
    changes: Sequence[EnvironmentChange]


@dataclass(frozen=True)
class Trend:
    backend: str
    dates: Sequence[str]
    families: Mapping[str, Sequence[Standing | None]]
    """For each night, None if the family did not run."""
    marks: Sequence[Mark]

    @property
    def figure(self) -> str:
        """The stem of its figure's files."""
        return f"{wording.slug(self.backend, taken=())}-trends"


def trends_of(nights: Sequence[Night]) -> list[Trend]:
    """One for each backend that ever ran, and none for a single night."""
    if len(nights) < 2:
        return []
    names = dict.fromkeys(
        name for night in reversed(nights) for name, s in night.standings.items() if s.ran
    )
    dates = [night.run.date for night in nights]
    return [
        Trend(
            backend,
            dates,
            {name: [_standing(night, name) for night in nights] for name in families},
            list(_marks(nights, families)),
        )
        for backend, families in group_by(names, backend_of).items()
    ]


def _standing(night: Night, family: str) -> Standing | None:
    standing = night.standings.get(family)
    return standing if standing and standing.ran else None


def _marks(nights: Sequence[Night], families: Sequence[str]) -> Iterator[Mark]:
    """Compares each family with the last night on which it ran, so that a gap hides nothing."""
    last: dict[str, tuple[str, Facts]] = {}
    for index, night in enumerate(nights):
        changes: list[EnvironmentChange] = []
        for family in families:
            if not (standing := _standing(night, family)):
                continue
            processor, facts = _processors(night.run), _facts(night.run, family, standing)
            old_processor, old_facts = last.get(family, (processor, facts))
            if processor != old_processor:
                changes.append(
                    EnvironmentChange("machine", "processor", old_processor, processor, ())
                )
            changes += _library_changes(family, old_facts, facts)
            last[family] = processor, facts or old_facts
        if changes:
            yield Mark(index, list(dict.fromkeys(changes)))


def _processors(run: Run) -> str:
    machines = run.machines or (run.environment,)
    return " and ".join(sorted({machine.get("processor", "") for machine in machines}))


def _facts(run: Run, family: str, standing: Standing) -> Facts:
    """Leaves out a CPU library's hardware, which is the processor over again."""
    processors = {machine.get("processor") for machine in (*run.machines, run.environment)}
    values: dict[str, set[str]] = {}
    for library in libraries_of(run, family, standing.environments):
        for fact, value in library.items():
            if value not in processors:
                values.setdefault(fact, set()).add(value)
    return {fact: " and ".join(sorted(found)) for fact, found in values.items()}


def _library_changes(family: str, old: Facts, new: Facts) -> list[EnvironmentChange]:
    """A night on which only exact kernels ran, or all crashed, says nothing about the library."""
    if not old or not new:
        return []
    changed = [fact for fact in {**new, **old} if old.get(fact) != new.get(fact)]
    # OpenBLAS's configuration repeats its version and core type, once for each family.
    telling = [fact for fact in changed if fact != "configuration"]
    backend = backend_of(family)
    library = new.get("library", backend)
    changes = []
    for fact in telling or changed:
        before, after = old.get(fact, ""), new.get(fact, "")
        if fact == "configuration":
            before, after = _words_only_in(before, after), _words_only_in(after, before)
        what = backend if fact == "library" else library
        if fact in ("driver", "driver's CUDA"):
            what = new.get("hardware", what)
        changes.append(EnvironmentChange(what, fact, before, after, (backend,)))
    return changes


def _words_only_in(text: str, other: str) -> str:
    return " ".join(word for word in text.split() if word not in other.split())
