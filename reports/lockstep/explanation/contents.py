"""The contents of explanation.json.

A number that the file gives as null, because it was not finite, is `math.inf` here. A pair is a
dictionary with the keys "A" and "B".
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AliasPath, Field, PlainValidator, StrictBool, ValidateAs

from lockstep.documents import (
    Count,
    Display,
    FormatError,
    Number,
    OptionalNumber,
    Size,
    display,
    expected,
    read_document,
    validate_document,
)
from lockstep.results import DifferenceVerdict, Promise

T = TypeVar("T")


@dataclass(frozen=True)
class _Pair(Generic[T]):
    a: T
    b: T

    def by_side(self) -> dict[str, T]:
        return {"A": self.a, "B": self.b}


def _setup_text(setup: object) -> str:
    if isinstance(setup, str):
        return setup
    if not isinstance(setup, dict):
        raise ValueError(expected("a string or an object", setup))
    return ",".join(f"{axis}={display(value)}" for axis, value in setup.items())


def _flat_facts(groups: dict[str, object] | None) -> dict[str, str]:
    """Facts that are grouped by library get its key before their names."""
    facts: dict[str, str] = {}
    for key, member in (groups or {}).items():
        if isinstance(member, dict):
            facts |= {f"{key}: {name}": display(fact) for name, fact in member.items()}
        else:
            facts[key] = display(member)
    return facts


TextPair = Annotated[dict[str, str], ValidateAs(_Pair[Display], _Pair.by_side)]
NumberPair = Annotated[dict[str, float], ValidateAs(_Pair[Number], _Pair.by_side)]
Setup = Annotated[str, PlainValidator(_setup_text)]
"""As the command line takes it, from that text or from an object by axis."""
FlatFacts = Annotated[dict[str, str], ValidateAs(dict[str, object] | None, _flat_facts)]
SideName = Annotated[str, ValidateAs(Literal["a", "b"], str.upper)]


@dataclass(frozen=True, slots=True)
class Finding:
    label: str
    lines: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Side:
    setup: Setup
    promise: Promise
    facts: FlatFacts = field(default_factory=dict)
    runs: Count
    odd_runs: Count
    node_runs: Count = 0
    odd_node_runs: Count = 0
    seconds: OptionalNumber = None


@dataclass(frozen=True, slots=True)
class Spot:
    """A place in a graph. Which of the fields from `inputs` on it has depends on why."""

    node: str
    op: str
    layer: Count | None = None
    sequence: Count | None = None
    position: Count | None = None
    inputs: Display | None = None
    output: Display | None = None
    kernels: TextPair = field(default_factory=dict)
    sides: tuple[SideName, ...] = ()
    complaint: str | None = None


@dataclass(frozen=True, slots=True)
class Axis:
    name: Annotated[str, Field(validation_alias="axis")]
    a: Display
    b: Display
    matters: StrictBool
    boundary: tuple[Display, ...] = ()

    @property
    def values(self) -> dict[str, str]:
        return {"A": self.a, "B": self.b}


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """A group of nodes that differ on identical inputs."""

    name: str
    op: str
    stage: str | None = None
    layers: tuple[Count, ...] = ()
    nodes: Count
    kind: Literal["rounding", "precision", "different", "bug"]
    relative: Number
    kernels: TextPair
    errors: NumberPair


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """The sides' difference at one node, and the `own` part that identical inputs leave."""

    node: str
    layer: Count | None = None
    layer_output: StrictBool
    relative: Size
    own: Size


@dataclass(frozen=True, slots=True)
class ValueRange:
    largest: Number
    node: str
    f16_headroom: Number
    first_non_finite: Spot | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    token: Count
    text: str | None = None
    margin: Number


@dataclass(frozen=True, slots=True)
class Flip:
    sequence: Count
    position: Count
    a: Choice
    b: Choice

    @property
    def choices(self) -> dict[str, Choice]:
        return {"A": self.a, "B": self.b}


@dataclass(frozen=True, slots=True)
class Logits:
    rows: Count
    relative: Number
    kl_mean: Number
    kl_max: Number
    flips: tuple[Flip, ...] = ()


@dataclass(frozen=True, slots=True)
class Order:
    """Leaves are 0 to `terms` - 1, and node `terms + i` adds those that `additions[i]` lists."""

    words: str
    known: StrictBool
    confirmed: StrictBool = False
    terms: Count = 0
    additions: tuple[tuple[Count, ...], ...] = ()
    """They form a tree if the order is `known`."""

    def __post_init__(self) -> None:
        if not self.known:
            return
        added: set[int] = set()
        for index, children in enumerate(self.additions):
            path = f"additions[{index}]"
            if len(children) < 2:
                raise FormatError(f"{path}: expected two or more nodes, got {len(children)}")
            for child in children:
                if child >= self.terms + index:
                    raise FormatError(f"{path}: node {child} does not come before its sum")
                if child in added:
                    raise FormatError(f"{path}: node {child} is added twice")
                added.add(child)
        if len(added) < self.terms + len(self.additions) - 1:
            raise FormatError(f"additions: the last sum does not hold all {self.terms:,} terms")


@dataclass(frozen=True, slots=True, kw_only=True)
class Orders:
    node: str
    stage: str | None = None
    a: Order
    b: Order

    @property
    def sides(self) -> dict[str, Order]:
        return {"A": self.a, "B": self.b}


@dataclass(frozen=True, slots=True)
class TrialSide:
    setup: Setup
    seconds_before: OptionalNumber = None
    seconds_after: OptionalNumber = None
    error_before: OptionalNumber = None
    error_after: OptionalNumber = None


@dataclass(frozen=True, slots=True)
class Trial:
    place: Display
    nodes: Count
    works: StrictBool
    a: TrialSide
    b: TrialSide
    kl_mean: OptionalNumber = None

    @property
    def sides(self) -> dict[str, TrialSide]:
        return {"A": self.a, "B": self.b}


@dataclass(frozen=True, slots=True, kw_only=True)
class Reproducer:
    files: tuple[str, ...] = ()
    command: str
    shows: StrictBool
    holds_weights: StrictBool


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    environment: dict[str, Display]
    verdict: DifferenceVerdict
    passed: StrictBool
    headline: str
    findings: tuple[Finding, ...] = ()
    subject: Annotated[str, Field(validation_alias=AliasPath("subject", "name"))]
    tokens: Annotated[Count | None, Field(validation_alias=AliasPath("subject", "tokens"))] = None
    a: Side
    b: Side
    first: Spot | None = None
    fault: Spot | None = None
    axes: tuple[Axis, ...] = ()
    sources: tuple[Source, ...] = ()
    inheritors: Count = 0
    nearer: Literal["a", "b", "neither"] | None = None
    growth: tuple[Step, ...] = ()
    value_range: Annotated[ValueRange | None, Field(validation_alias="range")] = None
    logits: Logits | None = None
    orders: Orders | None = None
    cure: Setup | None = None
    trial: Trial | None = None
    reproducer: Reproducer | None = None

    @property
    def sides(self) -> dict[str, Side]:
        return {"A": self.a, "B": self.b}


def parse_explanation(document: object) -> Explanation:
    return validate_document(Explanation, document)


def load_explanation(path: Path) -> Explanation:
    """Reads an explanation, or raises an InputError that names the file and the cause."""
    return read_document(path, parse_explanation)
