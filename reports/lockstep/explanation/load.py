"""Reads explanation.json. Unknown keys are ignored, so that the format can grow."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from lockstep.explanation.contents import (
    Axis,
    Choice,
    Explanation,
    Finding,
    Flip,
    Logits,
    Order,
    Orders,
    Reproducer,
    Side,
    Source,
    Spot,
    Step,
    Trial,
    TrialSide,
    ValueRange,
)
from lockstep.json_value import FormatError, JsonValue, read_document

FORMAT = 1

T = TypeVar("T")


def load_explanation(path: Path) -> Explanation:
    """Reads an explanation, or raises an InputError that names the file and the cause."""
    return read_document(path, parse_explanation)


def parse_explanation(document: object) -> Explanation:
    root = JsonValue(document)
    if root["format"].count() != FORMAT:
        raise root["format"].unexpected(f"{FORMAT}, the format that this version reads")
    return Explanation(
        environment=root["environment"].mapping(JsonValue.display),
        verdict=root["verdict"].one_of(
            "identical", "rounding", "precision", "different", "bug", "race"
        ),
        passed=root["passed"].flag(),
        headline=root["headline"].text(),
        findings=root.each("findings", _finding),
        subject=root["subject"]["name"].text(),
        tokens=root["subject"].nullable("tokens", JsonValue.count),
        sides=_pair(root, _side),
        first=root.nullable("first", _spot),
        fault=root.nullable("fault", _spot),
        axes=root.each("axes", _axis),
        sources=root.each("sources", _source),
        inheritors=root.optional("inheritors", JsonValue.count) or 0,
        nearer=root.nullable("nearer", lambda nearer: nearer.one_of("a", "b", "neither")),
        growth=root.each("growth", _step),
        value_range=root.nullable("range", _value_range),
        logits=root.nullable("logits", _logits),
        orders=root.nullable("orders", _orders),
        cure=root.nullable("cure", _setup),
        trial=root.nullable("trial", _trial),
        reproducer=root.nullable("reproducer", _reproducer),
    )


def _pair(value: JsonValue, read: Callable[[JsonValue], T]) -> dict[str, T]:
    return {"A": read(value["a"]), "B": read(value["b"])}


def _setup(value: JsonValue) -> str:
    """As the command line takes it, from that text or from an object by axis."""
    if isinstance(value.raw, str):
        return value.text()
    return ",".join(f"{axis}={text}" for axis, text in value.mapping(JsonValue.display).items())


def _facts(value: JsonValue) -> dict[str, str]:
    """Facts that are grouped by library get its key before their names."""
    facts: dict[str, str] = {}
    for key, member in value.mapping(lambda member: member).items():
        if isinstance(member.raw, dict):
            group = member.mapping(JsonValue.display)
            facts |= {f"{key}: {name}": text for name, text in group.items()}
        else:
            facts[key] = member.display()
    return facts


def _finding(value: JsonValue) -> Finding:
    return Finding(label=value["label"].text(), lines=value.each("lines", JsonValue.text))


def _side(value: JsonValue) -> Side:
    return Side(
        setup=_setup(value["setup"]),
        promise=value["promise"].one_of("exact", "bounded"),
        facts=value.nullable("facts", _facts) or {},
        runs=value["runs"].count(),
        odd_runs=value["odd_runs"].count(),
        node_runs=value.optional("node_runs", JsonValue.count) or 0,
        odd_node_runs=value.optional("odd_node_runs", JsonValue.count) or 0,
        seconds=value.optional("seconds", JsonValue.number),
    )


def _spot(value: JsonValue) -> Spot:
    return Spot(
        node=value["node"].text(),
        op=value["op"].text(),
        layer=value.nullable("layer", JsonValue.count),
        sequence=value.nullable("sequence", JsonValue.count),
        position=value.nullable("position", JsonValue.count),
        inputs=value.nullable("inputs", JsonValue.display),
        output=value.nullable("output", JsonValue.display),
        kernels=value.nullable("kernels", lambda kernels: _pair(kernels, JsonValue.display)) or {},
        sides=value.each("sides", lambda side: side.one_of("a", "b").upper()),
        complaint=value.nullable("complaint", JsonValue.text),
    )


def _axis(value: JsonValue) -> Axis:
    return Axis(
        name=value["axis"].text(),
        values=_pair(value, JsonValue.display),
        matters=value["matters"].flag(),
        boundary=value.each("boundary", JsonValue.display),
    )


def _source(value: JsonValue) -> Source:
    return Source(
        name=value["name"].text(),
        op=value["op"].text(),
        stage=value.nullable("stage", JsonValue.text),
        layers=value.each("layers", JsonValue.count),
        nodes=value["nodes"].count(),
        kind=value["kind"].one_of("rounding", "precision", "different", "bug"),
        relative=value["relative"].number(),
        kernels=_pair(value["kernels"], JsonValue.display),
        errors=_pair(value["errors"], JsonValue.number),
    )


def _size(value: JsonValue) -> float:
    if value.number() < 0:
        raise value.unexpected("a number that is not negative")
    return value.number()


def _step(value: JsonValue) -> Step:
    return Step(
        node=value["node"].text(),
        layer=value.nullable("layer", JsonValue.count),
        layer_output=value["layer_output"].flag(),
        relative=_size(value["relative"]),
        own=_size(value["own"]),
    )


def _value_range(value: JsonValue) -> ValueRange:
    return ValueRange(
        largest=value["largest"].number(),
        node=value["node"].text(),
        f16_headroom=value["f16_headroom"].number(),
        first_non_finite=value.nullable("first_non_finite", _spot),
    )


def _choice(value: JsonValue) -> Choice:
    return Choice(
        token=value["token"].count(),
        text=value.nullable("text", JsonValue.text),
        margin=value["margin"].number(),
    )


def _flip(value: JsonValue) -> Flip:
    return Flip(
        sequence=value["sequence"].count(),
        position=value["position"].count(),
        choices=_pair(value, _choice),
    )


def _logits(value: JsonValue) -> Logits:
    return Logits(
        rows=value["rows"].count(),
        relative=value["relative"].number(),
        kl_mean=value["kl_mean"].number(),
        kl_max=value["kl_max"].number(),
        flips=value.each("flips", _flip),
    )


def _order(value: JsonValue) -> Order:
    known = value["known"].flag()
    terms = value.optional("terms", JsonValue.count) or 0
    additions = value.each("additions", lambda children: children.elements(JsonValue.count))
    if known:
        _check_tree(f"{value.path}.additions", terms, additions)
    return Order(
        words=value["words"].text(),
        known=known,
        confirmed=value.optional("confirmed", JsonValue.flag) or False,
        terms=terms,
        additions=additions if known else (),
    )


def _check_tree(path: str, terms: int, additions: Sequence[Sequence[int]]) -> None:
    added: set[int] = set()
    for index, children in enumerate(additions):
        if len(children) < 2:
            raise FormatError(f"{path}[{index}]: expected two or more nodes, got {len(children)}")
        for child in children:
            if child >= terms + index:
                raise FormatError(f"{path}[{index}]: node {child} does not come before its sum")
            if child in added:
                raise FormatError(f"{path}[{index}]: node {child} is added twice")
            added.add(child)
    if len(added) < terms + len(additions) - 1:
        raise FormatError(f"{path}: the last sum does not hold all {terms:,} terms")


def _orders(value: JsonValue) -> Orders:
    return Orders(
        node=value["node"].text(),
        stage=value.nullable("stage", JsonValue.text),
        sides=_pair(value, _order),
    )


def _trial_side(value: JsonValue) -> TrialSide:
    return TrialSide(
        setup=_setup(value["setup"]),
        seconds_before=value.optional("seconds_before", JsonValue.number),
        seconds_after=value.optional("seconds_after", JsonValue.number),
        error_before=value.optional("error_before", JsonValue.number),
        error_after=value.optional("error_after", JsonValue.number),
    )


def _trial(value: JsonValue) -> Trial:
    return Trial(
        place=value["place"].display(),
        nodes=value["nodes"].count(),
        works=value["works"].flag(),
        sides=_pair(value, _trial_side),
        kl_mean=value.optional("kl_mean", JsonValue.number),
    )


def _reproducer(value: JsonValue) -> Reproducer:
    return Reproducer(
        files=value.each("files", JsonValue.text),
        command=value["command"].text(),
        shows=value["shows"].flag(),
        holds_weights=value["holds_weights"].flag(),
    )
