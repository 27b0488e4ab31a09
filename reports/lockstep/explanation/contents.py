"""The contents of explanation.json.

A number that the file gives as null, because it was not finite, is `math.inf` here. A pair is a
dictionary with the keys "A" and "B".
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    label: str
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Side:
    setup: str
    promise: str
    facts: dict[str, str]
    runs: int
    odd_runs: int
    node_runs: int
    odd_node_runs: int
    seconds: float | None


@dataclass(frozen=True, slots=True)
class Spot:
    """A place in a graph. Which of the fields from `inputs` on it has depends on why."""

    node: str
    op: str
    layer: int | None
    sequence: int | None
    position: int | None
    inputs: str | None
    output: str | None
    kernels: dict[str, str]
    sides: tuple[str, ...]
    complaint: str | None


@dataclass(frozen=True, slots=True)
class Axis:
    name: str
    values: dict[str, str]
    matters: bool
    boundary: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Source:
    """A group of nodes that differ on identical inputs."""

    name: str
    op: str
    stage: str | None
    layers: tuple[int, ...]
    nodes: int
    kind: str
    relative: float
    kernels: dict[str, str]
    errors: dict[str, float]


@dataclass(frozen=True, slots=True)
class Step:
    """The sides' difference at one node, and the `own` part that identical inputs leave."""

    node: str
    layer: int | None
    layer_output: bool
    relative: float
    own: float


@dataclass(frozen=True, slots=True)
class ValueRange:
    largest: float
    node: str
    f16_headroom: float
    first_non_finite: Spot | None


@dataclass(frozen=True, slots=True)
class Choice:
    token: int
    text: str | None
    margin: float


@dataclass(frozen=True, slots=True)
class Flip:
    sequence: int
    position: int
    choices: dict[str, Choice]


@dataclass(frozen=True, slots=True)
class Logits:
    rows: int
    relative: float
    kl_mean: float
    kl_max: float
    flips: tuple[Flip, ...]


@dataclass(frozen=True, slots=True)
class Order:
    """Leaves are 0 to `terms` - 1, and node `terms + i` adds those that `additions[i]` lists."""

    words: str
    known: bool
    confirmed: bool
    terms: int
    additions: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Orders:
    node: str
    stage: str | None
    sides: dict[str, Order]


@dataclass(frozen=True, slots=True)
class TrialSide:
    setup: str
    seconds_before: float | None
    seconds_after: float | None
    error_before: float | None
    error_after: float | None


@dataclass(frozen=True, slots=True)
class Trial:
    place: str
    nodes: int
    works: bool
    sides: dict[str, TrialSide]
    kl_mean: float | None


@dataclass(frozen=True, slots=True)
class Reproducer:
    files: tuple[str, ...]
    command: str
    shows: bool
    holds_weights: bool


@dataclass(frozen=True, slots=True)
class Explanation:
    environment: dict[str, str]
    verdict: str
    passed: bool
    headline: str
    findings: tuple[Finding, ...]
    subject: str
    tokens: int | None
    sides: dict[str, Side]
    first: Spot | None
    fault: Spot | None
    axes: tuple[Axis, ...]
    sources: tuple[Source, ...]
    inheritors: int
    nearer: str | None
    growth: tuple[Step, ...]
    value_range: ValueRange | None
    logits: Logits | None
    orders: Orders | None
    cure: str | None
    trial: Trial | None
    reproducer: Reproducer | None
