"""Reads results.json. Unknown keys are ignored, so that the format can grow."""

import gc
from pathlib import Path

from lockstep.json_value import FormatError, JsonValue, read_document, read_head
from lockstep.results import (
    Bound,
    Check,
    Chunk,
    Completions,
    Difference,
    Explained,
    Golden,
    Gradients,
    LossChange,
    ModelInput,
    Perplexity,
    Question,
    Result,
    Run,
    Scenario,
    Standing,
    Summary,
    Variance,
)

FORMAT = 1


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
    """Reads no further than `cases`, unless the head does not sum up the families."""
    head = read_head(path, "cases", lambda document: _run(JsonValue(document)))
    return head if head and head.standings is not None else load_run(path)


def parse_run(document: object) -> Run:
    root = JsonValue(document)
    check_format(root)
    if "results" not in root:
        raise FormatError("results: missing")
    return _run(root)


def check_format(root: JsonValue) -> None:
    if root["format"].count() != FORMAT:
        raise root["format"].unexpected(f"{FORMAT}, the format that this version reads")


def explained(value: JsonValue) -> Explained:
    return Explained(folder=value["folder"].text(), verdict=value["verdict"].text())


def _run(root: JsonValue) -> Run:
    check_format(root)
    environment = root["environment"].mapping(JsonValue.display)
    environment.pop("libraries", None)
    return Run(
        command=root["command"].text(),
        seed=root.optional("seed", JsonValue.display),
        label=root.optional("label", JsonValue.text),
        directory=root.optional("directory", JsonValue.text),
        shard=root.optional("shard", _shard),
        machines=root.each("machines", _facts),
        environment=environment,
        libraries=root["environment"].optional("libraries", _libraries) or {},
        summary=_summary(root["summary"]),
        kernels=root.optional("kernels", lambda kernels: kernels.mapping(JsonValue.count)) or {},
        standings=root.optional("families", lambda families: families.mapping(_standing)),
        questions=root.each("cases", _question),
        results=root.each("results", _result),
    )


def _shard(value: JsonValue) -> str:
    return f"{value['index'].count()} of {value['count'].count()}"


def _standing(value: JsonValue) -> Standing:
    return Standing(
        passed=value["passed"].count(),
        failed=value["failed"].count(),
        skipped=value["skipped"].count(),
        op_drift=value.optional("op_drift", JsonValue.size),
        model_drift=value.optional("model_drift", JsonValue.size),
        kl=value.optional("kl", JsonValue.number),
        bound=value.optional("bound", JsonValue.size),
        environments=value.each("environments", JsonValue.text),
    )


def _question(value: JsonValue) -> Question:
    return Question(
        files=tuple(value[key].text() for key in ("model", "text", "operands") if key in value),
        text_file=value.optional("text", JsonValue.text),
        prompt=value.optional("prompt", JsonValue.text),
        token_ids=value.each("token_ids", JsonValue.count),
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
        explanation=value.optional("explanation", explained),
        variance=value.optional("variance", _variance),
        promise=value.optional("promise", lambda promise: promise.one_of("exact", "bounded")),
        environment=value.optional("environment", JsonValue.text),
        state=value.optional("state", _facts) or {},
        kernels=value.each("kernels", JsonValue.text),
        digest=value.optional("digest", JsonValue.text),
        checks=value.each("checks", _check),
        drift=value.optional("drift", _difference),
        gap=value.optional("gap", _difference),
        accuracy=value.optional("accuracy", _difference),
        bound=value.optional("bound", _bound),
        golden=value.optional("golden", _golden),
        input=value.optional("input", _input),
        perplexity=value.optional("perplexity", _perplexity),
        scenario=value.optional("scenario", _scenario),
        gradients=value.optional("gradients", _gradients),
    )


def _scenario(value: JsonValue) -> Scenario:
    return Scenario(
        requests=value["requests"].count(),
        events=value["events"].count(),
        reused=value["reused"].count(),
        shift_error=value.optional("shift_error", JsonValue.size),
        completions=value.optional("completions", _completions),
    )


def _completions(value: JsonValue) -> Completions:
    return Completions(
        distinct=value["distinct"].count(),
        distinct_logits=value["distinct_logits"].count(),
        digest=value["digest"].text(),
    )


def _gradients(value: JsonValue) -> Gradients:
    return Gradients(
        losses=value.each("losses", JsonValue.number),
        derivative_error=value.optional("derivative_error", JsonValue.size),
    )


def _variance(value: JsonValue) -> Variance:
    return Variance(value["reason"].text(), value.optional("date", JsonValue.text) or "")


def _check(value: JsonValue) -> Check:
    return Check(
        name=value["name"].text(),
        passed=value["passed"].flag(),
        excused=value.optional("excused", JsonValue.flag) or False,
        detail=value.optional("detail", JsonValue.text) or "",
    )


def _difference(value: JsonValue) -> Difference:
    return Difference(
        against=value.optional("against", JsonValue.text) or "",
        values=value["values"].count(),
        differing=value["differing"].count(),
        max_ulps=value["max_ulps"].number(),
        max_absolute=value["max_absolute"].number(),
        relative=value["relative"].size(),
        kl_mean=value.optional("kl_mean", JsonValue.number),
        kl_max=value.optional("kl_max", JsonValue.number),
        rows=value.optional("rows", JsonValue.count),
        flips=value.optional("flips", JsonValue.count),
        flip_margin=value.optional("flip_margin", JsonValue.number),
        by_layer=value.each("by_layer", _difference) or value.each("layers", _difference),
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
        worst=value["worst"].size(),
        rms=value.optional("rms", JsonValue.size),
        node=value.optional("node", JsonValue.display),
    )


def _golden(value: JsonValue) -> Golden:
    return Golden(
        state=value["state"].text(),
        environment=value.optional("environment", JsonValue.text),
        error=value.optional("error", JsonValue.number),
        reason=value.optional("reason", JsonValue.text),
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
