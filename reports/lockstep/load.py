"""Reads results.json. Unknown keys are ignored, so that the format can grow."""

from pathlib import Path

from lockstep.json_value import FormatError, JsonValue, read_document
from lockstep.results import (
    Bound,
    Check,
    Chunk,
    Difference,
    Golden,
    LossChange,
    ModelInput,
    Perplexity,
    Result,
    Run,
    Summary,
)

FORMAT = 1


def load_run(path: Path) -> Run:
    """Reads a results file, or raises an InputError that names it and the cause."""
    return read_document(path, parse_run)


def parse_run(document: object) -> Run:
    root = JsonValue(document)
    if root["format"].count() != FORMAT:
        raise root["format"].unexpected(f"{FORMAT}, the format that this version reads")
    if "results" not in root:
        raise FormatError("results: missing")
    environment = root["environment"].mapping(JsonValue.display)
    environment.pop("libraries", None)
    return Run(
        command=root["command"].text(),
        seed=root.optional("seed", JsonValue.display),
        environment=environment,
        libraries=root["environment"].optional("libraries", _libraries) or {},
        summary=_summary(root["summary"]),
        kernels=root.optional("kernels", lambda kernels: kernels.mapping(JsonValue.count)) or {},
        results=root.each("results", _result),
    )


def _facts(value: JsonValue) -> dict[str, str]:
    return value.mapping(JsonValue.display)


def _libraries(value: JsonValue) -> dict[str, dict[str, str]]:
    return value.mapping(_facts)


def _summary(value: JsonValue) -> Summary:
    return Summary(
        passed=value["passed"].count(),
        failed=value["failed"].count(),
        skipped=value["skipped"].count(),
        seconds=value.optional("seconds", JsonValue.number),
        verdict=value["verdict"].one_of("passed", "failed"),
        problems=value.each("problems", JsonValue.text),
        notes=value.each("notes", JsonValue.text),
    )


def _result(value: JsonValue) -> Result:
    return Result(
        case=value["case"].text(),
        subject=value["subject"].text(),
        setup=_facts(value["setup"]),
        batch=value["setup"].optional("batch", JsonValue.count),
        family=value["family"].text(),
        status=value["status"].one_of("passed", "failed", "skipped"),
        reason=value.optional("reason", JsonValue.text) or "",
        replay=value.optional("replay", JsonValue.text),
        promise=value.optional("promise", lambda promise: promise.one_of("exact", "bounded")),
        environment=value.optional("environment", JsonValue.text),
        state=value.optional("state", _facts) or {},
        digest=value.optional("digest", JsonValue.text),
        checks=value.each("checks", _check),
        drift=value.optional("drift", _difference),
        gap=value.optional("gap", _difference),
        accuracy=value.optional("accuracy", _difference),
        bound=value.optional("bound", _bound),
        golden=value.optional("golden", _golden),
        input=value.optional("input", _input),
        perplexity=value.optional("perplexity", _perplexity),
    )


def _check(value: JsonValue) -> Check:
    return Check(
        name=value["name"].text(),
        passed=value["passed"].flag(),
        detail=value.optional("detail", JsonValue.text) or "",
    )


def _difference(value: JsonValue) -> Difference:
    return Difference(
        against=value.optional("against", JsonValue.text) or "",
        values=value["values"].count(),
        differing=value["differing"].count(),
        max_ulps=value["max_ulps"].number(),
        max_absolute=value["max_absolute"].number(),
        relative=value["relative"].number(),
        kl_mean=value.optional("kl_mean", JsonValue.number),
        kl_max=value.optional("kl_max", JsonValue.number),
        rows=value.optional("rows", JsonValue.count),
        flips=value.optional("flips", JsonValue.count),
        flip_margin=value.optional("flip_margin", JsonValue.number),
        by_layer=value.each("by_layer", _difference),
        by_position=value.optional("by_position", _by_position) or {},
        loss_change=value.optional("loss_change", _loss_change),
    )


def _by_position(value: JsonValue) -> dict[int, float]:
    positions = value.each("positions", JsonValue.count)
    sizes = value.each("relative", JsonValue.number)
    if len(positions) != len(sizes):
        raise FormatError(f"{value.path}: {len(positions)} positions but {len(sizes)} values")
    return dict(zip(positions, sizes, strict=True))


def _loss_change(value: JsonValue) -> LossChange:
    return LossChange(
        mean=value["mean"].number(),
        standard_error=value["standard_error"].number(),
        verdict=value["verdict"].one_of("identical", "noise", "bias"),
    )


def _bound(value: JsonValue) -> Bound:
    return Bound(
        worst=value["worst"].number(),
        rms=value.optional("rms", JsonValue.number),
        node=value.optional("node", JsonValue.display),
    )


def _golden(value: JsonValue) -> Golden:
    return Golden(
        state=value["state"].text(),
        environment=value.optional("environment", JsonValue.text),
        error=value.optional("error", JsonValue.number),
    )


def _input(value: JsonValue) -> ModelInput:
    return ModelInput(
        model=value["model"].text(),
        type=value["type"].text(),
        kv_type=value["kv_type"].text(),
        tokens=value["tokens"].count(),
    )


def _chunk(value: JsonValue) -> Chunk:
    return Chunk(alone=value["alone"].number(), running=value["running"].number())


def _perplexity(value: JsonValue) -> Perplexity:
    return Perplexity(
        value=value["value"].number(),
        standard_error=value["standard_error"].number(),
        predictions=value["predictions"].count(),
        chunks=value.each("chunks", _chunk),
    )
