"""The contents of results.json, as docs/reference/formats.md describes them.

A number that the file gives as null, because it was not finite, is `math.inf` here.
"""

import gc
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, AliasPath, Field, StrictBool, ValidateAs

from lockstep.documents import (
    Count,
    Display,
    Facts,
    Number,
    OptionalNumber,
    OptionalSize,
    Size,
    read_document,
    read_head,
    validate_document,
)

Promise = Literal["exact", "bounded"]
Verdict = Literal["passed", "failed"]
DifferenceVerdict = Literal[
    "identical", "rounding", "precision", "different", "unexplained", "bug", "race"
]
"""From the mildest to the gravest."""


@dataclass(frozen=True, slots=True)
class LossChange:
    """The paired change in negative log-likelihood, in nats a prediction."""

    mean: Number
    standard_error: Number

    @property
    def finite(self) -> bool:
        return math.isfinite(self.mean) and math.isfinite(self.standard_error)


@dataclass(frozen=True, slots=True)
class _ByPosition:
    positions: tuple[Count, ...] = ()
    relative: tuple[Number, ...] = ()

    def paired(self) -> dict[int, float]:
        if len(self.positions) != len(self.relative):
            raise ValueError(f"{len(self.positions)} positions but {len(self.relative)} values")
        return dict(zip(self.positions, self.relative, strict=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """How two outputs differ. The fields from `kl_mean` on belong to models.

    Of those, gradients have `by_layer` alone.
    """

    against: str = ""
    values: Count
    differing: Count
    max_ulps: Number
    max_absolute: Number
    relative: Size
    kl_mean: OptionalNumber = None
    kl_max: OptionalNumber = None
    rows: Count | None = None
    flips: Count | None = None
    flip_margin: OptionalNumber = None
    by_layer: Annotated[
        tuple["Difference", ...], Field(validation_alias=AliasChoices("by_layer", "layers"))
    ] = ()
    by_position: Annotated[Mapping[int, float], ValidateAs(_ByPosition, _ByPosition.paired)] = (
        field(default_factory=dict)
    )
    loss_change: LossChange | None = None
    verdict: DifferenceVerdict | None = None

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
    passed: StrictBool
    excused: StrictBool = False
    """It did not pass, but falls under a known variance."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Bound:
    """Errors as shares of what is allowed, so that 1 is the limit."""

    worst: Size
    rms: OptionalSize = None
    node: Display | None = None


@dataclass(frozen=True, slots=True)
class Golden:
    state: str
    environment: str | None = None
    error: OptionalNumber = None
    reason: str | None = None
    """Why it was last changed."""


@dataclass(frozen=True, slots=True)
class Variance:
    reason: str
    date: str = ""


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
    tokens: Count


@dataclass(frozen=True, slots=True)
class Chunk:
    alone: Number
    running: Number


@dataclass(frozen=True, slots=True)
class Perplexity:
    value: Number
    standard_error: Number
    predictions: Count
    chunks: tuple[Chunk, ...] = ()


@dataclass(frozen=True, slots=True)
class Completions:
    """What the requests of a load drew, all from one prompt and one seed."""

    distinct: Count
    distinct_logits: Count
    digest: str
    """Of the commonest."""


@dataclass(frozen=True, slots=True)
class Scenario:
    requests: Count
    events: Count
    reused: Count
    shift_error: OptionalSize = None
    completions: Completions | None = None

    @property
    def variety(self) -> tuple[int, int]:
        drawn = self.completions
        return (drawn.distinct, drawn.distinct_logits) if drawn else (0, 0)


@dataclass(frozen=True, slots=True)
class Gradients:
    losses: tuple[Number, ...] = ()
    """At the start, and after each step of descent."""
    derivative_error: OptionalSize = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """One case under one setup. The fields from `promise` on are empty if it did not run."""

    case: str
    subject: str
    setup: Facts
    batch: Annotated[Count | None, Field(validation_alias=AliasPath("setup", "batch"))] = None
    family: str
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""
    replay: str | None = None
    replay_words: tuple[str, ...] = ()
    explanation: Explained | None = None
    variance: Variance | None = None
    promise: Promise | None = None
    environment: str | None = None
    state: Facts = field(default_factory=dict)
    kernels: tuple[str, ...] = ()
    digest: str | None = None
    checks: tuple[Check, ...] = ()
    drift: Difference | None = None
    gap: Difference | None = None
    accuracy: Difference | None = None
    bound: Bound | None = None
    golden: Golden | None = None
    input: ModelInput | None = None
    perplexity: Perplexity | None = None
    scenario: Scenario | None = None
    gradients: Gradients | None = None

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    passed: Count
    failed: Count
    skipped: Count
    seconds: OptionalNumber = None
    verdict: Verdict
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CaseEntry:
    """The parts of a case's entry that are the user's own."""

    model: str | None = None
    text: Annotated[str | None, Field(validation_alias=AliasChoices("text", "prompts"))] = None
    operands: str | None = None
    prompt: str | None = None
    token_ids: tuple[Count, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for file in (self.model, self.text, self.operands) if file is not None)

    @property
    def source(self) -> str:
        """Where a sweep's tokens came from."""
        if self.token_ids:
            return "token ids from the command line"
        if self.prompt is not None:
            return "a prompt from the command line or a pipe"
        return self.text or "Lockstep's own text"


@dataclass(frozen=True, slots=True)
class Standing:
    """A family's results in a few numbers, which are all that a trend needs."""

    passed: Count
    failed: Count
    skipped: Count
    op_drift: OptionalSize = None
    model_drift: OptionalSize = None
    kl: OptionalNumber = None
    bound: OptionalSize = None
    environments: tuple[str, ...] = ()

    @property
    def ran(self) -> bool:
        return self.passed + self.failed > 0


@dataclass(frozen=True, slots=True)
class _Shard:
    index: Count
    count: Count

    def __str__(self) -> str:
        return f"{self.index} of {self.count}"


def _without_libraries(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: fact for name, fact in environment.items() if name != "libraries"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One results.json, or the head of one, which has neither cases nor results."""

    by_reference: Annotated[StrictBool, Field(validation_alias="secrets_by_reference")] = False
    command: str
    seed: Display | None = None
    label: str | None = None
    directory: str | None = None
    shard: Annotated[str, ValidateAs(_Shard, str)] | None = None
    """Such as "2 of 8"."""
    machines: tuple[Facts, ...] = ()
    """Where each shard of a merged run ran."""
    environment: Annotated[Facts, AfterValidator(_without_libraries)]
    libraries: Annotated[
        Mapping[str, Facts], Field(validation_alias=AliasPath("environment", "libraries"))
    ] = field(default_factory=dict)
    summary: Summary
    kernels: Mapping[str, Count] = field(default_factory=dict)
    standings: Annotated[Mapping[str, Standing] | None, Field(validation_alias="families")] = None
    questions: Annotated[tuple[CaseEntry, ...], Field(validation_alias="cases")] = ()
    results: tuple[Result, ...] = ()

    @property
    def date(self) -> str:
        return self.environment.get("date", "")


def backend_of(family: str) -> str:
    return family.partition(",")[0]


def parse_run(document: object) -> Run:
    return validate_document(Run, document, "results")


def load_run(path: Path) -> Run:
    """Reads a results file, or raises an InputError that names it and the cause."""
    # Millions of objects are made and none is in a cycle, so collecting would only cost time.
    gc.disable()
    try:
        return read_document(path, parse_run)
    finally:
        gc.freeze()
        gc.enable()


def load_head(path: Path) -> Run:
    """Reads no further than `cases`, unless the file's keys have been reordered."""
    return read_head(path, "cases", lambda head: validate_document(Run, head, "families"))
