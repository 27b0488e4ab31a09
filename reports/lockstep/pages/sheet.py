"""A table of plain values, as CSV or as the data of a filterable table in a page."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Value = str | int | float | None
Kind = Literal[
    "text", "choice", "status", "bits", "digest", "count", "number", "share", "note", "code", "link"
]
"""How templates/table.js shows a column. The last three go on a line under their row."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    values: Sequence[Value]


@dataclass(frozen=True)
class Sheet:
    columns: Sequence[Column]

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(column.name for column in self.columns)
        writer.writerows(zip(*(map(_guarded, c.values) for c in self.columns), strict=True))
        return text.getvalue()

    def packed(self) -> list[dict[str, object]]:
        """Each column's distinct values once, and for each row an index into them."""
        return [_packed(column) for column in self.columns]


def _guarded(value: Value) -> Value:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    ):
        return f"'{value}"
    return value


def _packed(column: Column) -> dict[str, object]:
    places: dict[Value, int] = {}
    rows = [places.setdefault(value, len(places)) for value in column.values]
    return {
        "name": column.name,
        "kind": column.kind,
        # JSON has no infinity.
        "values": ["inf" if value == math.inf else value for value in places],
        "rows": rows,
    }
