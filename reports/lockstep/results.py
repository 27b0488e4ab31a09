"""The contents of results.json, as docs/reference/formats.md describes them.

A number that the file gives as null, because it was not finite, is `math.inf` here.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LossChange:
    """The paired change in negative log-likelihood, in nats a prediction."""

    mean: float
    standard_error: float
    verdict: str

    @property
    def finite(self) -> bool:
        return math.isfinite(self.mean) and math.isfinite(self.standard_error)


@dataclass(frozen=True, slots=True)
class Difference:
    """How two outputs differ. The fields from `kl_mean` on belong to models.

    Of those, gradients have `by_layer` alone.
    """

    against: str
    values: int
    differing: int
    max_ulps: float
    max_absolute: float
    relative: float
    kl_mean: float | None
    kl_max: float | None
    rows: int | None
    flips: int | None
    flip_margin: float | None
    by_layer: tuple["Difference", ...]
    by_position: Mapping[int, float]
    loss_change: LossChange | None

    @property
    def identical(self) -> bool:
        return self.differing == 0

    @property
    def size(self) -> float:
        """`relative`, but zero only for the same bits: +0 and -0 differ by a norm of zero."""
        return 0.0 if self.identical else max(self.relative, sys.float_info.min)


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    passed: bool
    excused: bool
    """It did not pass, but falls under a known variance."""
    detail: str


@dataclass(frozen=True, slots=True)
class Bound:
    """Errors as shares of what is allowed, so that 1 is the limit."""

    worst: float
    rms: float | None
    node: str | None


@dataclass(frozen=True, slots=True)
class Golden:
    state: str
    environment: str | None
    error: float | None
    reason: str | None
    """Why it was last changed."""


@dataclass(frozen=True, slots=True)
class Variance:
    reason: str
    date: str


@dataclass(frozen=True, slots=True)
class Explained:
    """Where `explain` left its findings, relative to the results' folder if it is within reach."""

    folder: str | None
    verdict: str


@dataclass(frozen=True, slots=True)
class ModelInput:
    model: str
    type: str
    kv_type: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Chunk:
    alone: float
    running: float


@dataclass(frozen=True, slots=True)
class Perplexity:
    value: float
    standard_error: float
    predictions: int
    chunks: tuple[Chunk, ...]


@dataclass(frozen=True, slots=True)
class Completions:
    """What the requests of a load drew, all from one prompt and one seed."""

    distinct: int
    distinct_logits: int
    digest: str
    """Of the commonest."""


@dataclass(frozen=True, slots=True)
class Scenario:
    requests: int
    events: int
    reused: int
    shift_error: float | None
    completions: Completions | None

    @property
    def variety(self) -> tuple[int, int]:
        drawn = self.completions
        return (drawn.distinct, drawn.distinct_logits) if drawn else (0, 0)


@dataclass(frozen=True, slots=True)
class Gradients:
    losses: tuple[float, ...]
    """At the start, and after each step of descent."""
    derivative_error: float | None


@dataclass(frozen=True, slots=True)
class Result:
    """One case under one setup. The fields from `promise` on are empty if it did not run."""

    case: str
    subject: str
    setup: Mapping[str, str]
    batch: int | None
    family: str
    status: str
    reason: str
    replay: str | None
    explanation: Explained | None
    variance: Variance | None
    promise: str | None
    environment: str | None
    state: Mapping[str, str]
    kernels: tuple[str, ...]
    digest: str | None
    checks: tuple[Check, ...]
    drift: Difference | None
    gap: Difference | None
    accuracy: Difference | None
    bound: Bound | None
    golden: Golden | None
    input: ModelInput | None
    perplexity: Perplexity | None
    scenario: Scenario | None
    gradients: Gradients | None

    @property
    def is_model(self) -> bool:
        """Whether a whole model ran, as it does in a scenario and for gradients too."""
        return self.is_forward or self.is_scenario or self.is_backward

    @property
    def is_forward(self) -> bool:
        return self.subject == "model"

    @property
    def is_backward(self) -> bool:
        return self.subject == "gradients"

    @property
    def is_scenario(self) -> bool:
        """If so, its drift is against its own plain run, and not against another result."""
        return self.subject == "scenario"

    @property
    def setup_text(self) -> str:
        """The setup as the command line takes it."""
        return ",".join(f"{axis}={value}" for axis, value in self.setup.items())

    def setup_within_family(self, without: str = "") -> str:
        """The axes that the family's name does not give already."""
        pairs = (f"{a}={value}" for a, value in self.setup.items() if a not in ("backend", without))
        return ",".join(pair for pair in pairs if f",{pair}" not in self.family)


@dataclass(frozen=True, slots=True)
class Summary:
    passed: int
    failed: int
    skipped: int
    seconds: float | None
    verdict: str
    problems: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Question:
    """The parts of a case's entry that are the user's own."""

    files: tuple[str, ...]
    text_file: str | None
    prompt: str | None
    token_ids: tuple[int, ...]

    @property
    def source(self) -> str:
        """Where a sweep's tokens came from."""
        if self.token_ids:
            return "token ids from the command line"
        if self.prompt is not None:
            return "a prompt from the command line or a pipe"
        return self.text_file or "Lockstep's own text"


@dataclass(frozen=True, slots=True)
class Standing:
    """A family's results in a few numbers, which are all that a trend needs."""

    passed: int
    failed: int
    skipped: int
    op_drift: float | None
    model_drift: float | None
    kl: float | None
    bound: float | None
    environments: tuple[str, ...]

    @property
    def ran(self) -> bool:
        return self.passed + self.failed > 0


@dataclass(frozen=True, slots=True)
class Run:
    """One results.json, or the head of one, which has neither questions nor results."""

    command: str
    seed: str | None
    label: str | None
    directory: str | None
    shard: str | None
    """Such as "2 of 8"."""
    machines: tuple[Mapping[str, str], ...]
    """Where each shard of a merged run ran."""
    environment: Mapping[str, str]
    libraries: Mapping[str, Mapping[str, str]]
    summary: Summary
    kernels: Mapping[str, int]
    standings: Mapping[str, Standing] | None
    questions: tuple[Question, ...]
    results: tuple[Result, ...]

    @property
    def date(self) -> str:
        return self.environment.get("date", "")


def backend_of(family: str) -> str:
    return family.partition(",")[0]
