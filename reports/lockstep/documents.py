"""Reads JSON into dataclasses with pydantic, with errors that say where the bad value is.

Unknown keys are ignored, so that a format can grow.
"""

import codecs
import functools
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from lockstep.errors import InputError

FORMAT = 1

T = TypeVar("T")

_SURROGATE_ESCAPE = re.compile(r"\\u[dD]")
_FIRST_READ_BYTES = 1 << 16
# What a value should have been, by pydantic's type of error.
_EXPECTED = {
    "bool_type": "true or false",
    "string_type": "a string",
    "tuple_type": "a list",
    **dict.fromkeys(("dataclass_type", "dict_type"), "an object"),
    **dict.fromkeys(("int_type", "greater_than_equal", "less_than"), "a count"),
}


class FormatError(ValueError):
    """A value is missing or of the wrong kind. The message starts with the value's path."""


def expected(what: str, found: object) -> str:
    """The message for a value of the wrong kind."""
    text = json.dumps(found)
    return f"expected {what}, got {text if len(text) <= 40 else text[:37] + '...'}"


def _number(value: object) -> float:
    """Null becomes infinity, which `max` ranks worst, as it would not NaN."""
    if type(value) is float:
        return value if math.isfinite(value) else math.inf
    if type(value) is int and abs(value) < 2**64:
        return float(value)
    if value is None:
        return math.inf
    raise ValueError(expected("a number", value))


def _size(value: object) -> float:
    if (size := _number(value)) < 0:
        raise ValueError(expected("a number that is not negative", value))
    return size


def display(value: object) -> str:
    """Any value as text."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ", ".join(map(display, value))
    return json.dumps(value)


Count = Annotated[int, Field(strict=True, ge=0, lt=2**64)]
Number = Annotated[float, PlainValidator(_number)]
Size = Annotated[float, PlainValidator(_size)]
"""A number that goes on a logarithmic scale."""
OptionalNumber = Annotated[float | None, PlainValidator(_number)]
"""None if its key is absent. `Number | None` would also read null as None, not as infinity."""
OptionalSize = Annotated[float | None, PlainValidator(_size)]
Display = Annotated[str, PlainValidator(display)]
"""A value of any kind that is only shown."""
Facts = Mapping[str, Display]


def _known_format(number: int) -> int:
    if number != FORMAT:
        raise ValueError(expected(f"{FORMAT}, the format that this version reads", number))
    return number


@dataclass(frozen=True)
class _Header:
    format: Annotated[Count, AfterValidator(_known_format)]


def validate(kind: type[T], value: object) -> T:
    """Makes a `kind` of parsed JSON, or raises a FormatError for the first bad value."""
    try:
        made: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as errors:
        raise FormatError(_describe(errors.errors(include_url=False)[0])) from None
    return made


def validate_document(kind: type[T], document: Any, *required: str) -> T:  # noqa: ANN401
    """The same for a file with a `format`. `required` are keys that `kind` has a default for."""
    validate(_Header, document)
    for key in required:
        if key not in document:
            raise FormatError(f"{key}: missing")
    return validate(kind, document)


def parse_json(text: str) -> object:
    """JSON can spell half a surrogate pair, which no font accepts. Such a half becomes "?"."""
    document = json.loads(text)
    if _SURROGATE_ESCAPE.search(text):
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return document


def read_document(path: Path, parse: Callable[[object], T]) -> T:
    """Reads a JSON file, or raises an InputError that names it and the cause."""
    try:
        return parse(parse_json(_read_text(path)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except FormatError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error


def read_head(path: Path, bulky_key: str, parse: Callable[[object], T]) -> T:
    """As read_document, but stops at a top-level key if `parse` accepts the members before it."""
    # Reading the whole file then succeeds, or names the cause.
    with suppress(OSError, ValueError), path.open("rb") as file:
        start = b""
        while more := file.read(max(_FIRST_READ_BYTES, len(start))):
            start += more
            members = from_json(start, allow_partial=True)
            if isinstance(members, dict) and bulky_key in members:
                keys = list(members)
                return parse({key: members[key] for key in keys[: keys.index(bulky_key)]})
    return read_document(path, parse)


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig")


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _describe(error: ErrorDetails) -> str:
    """Such as `results[2].setup: expected an object, got 3`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    path = "".join(steps).removeprefix(".")
    kind, context = error["type"], error.get("ctx", {})
    if kind == "missing":
        message = "missing"
    elif kind == "literal_error":
        message = expected(context["expected"].replace("'", ""), error["input"])
    elif kind in _EXPECTED:
        message = expected(_EXPECTED[kind], error["input"])
    elif isinstance(context.get("error"), FormatError):
        return f"{path}.{context['error']}"
    else:
        message = str(context.get("error", error["msg"]))
    return f"{path}: {message}" if path else message
