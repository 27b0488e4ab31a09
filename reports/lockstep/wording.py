"""Numbers and lists as people read them, the same on the page and in figures."""

import math
import re
from collections.abc import Container, Iterable

ABSENT = "\N{EN DASH}"
NOT_FINITE = "not finite"


def number(value: float | None, digits: int = 2) -> str:
    """A magnitude to a few significant digits: 0.09, 12, 3.1e-7."""
    if value is None:
        return ABSENT
    if not math.isfinite(value):
        return NOT_FINITE
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    mantissa, _, exponent = scientific.partition("e")
    if -3 < int(exponent) < 5:
        return f"{float(scientific):,g}"
    return f"{mantissa}e{int(exponent)}"


def signed(value: float) -> str:
    return ("+" if 0 < value < math.inf else "") + number(value)


def share_of_bound(value: float | None) -> str:
    """Rounds away from 1, so that a share near it shows which side it is on."""
    if value is None or value == 1 or number(value) != "1":
        return number(value)
    away = math.floor if value < 1 else math.ceil
    return f"{away(1000 * value) / 1000:g}"


def fixed(value: float, decimals: int = 4) -> str:
    """A perplexity, whose last digits are the interesting ones."""
    if not math.isfinite(value):
        return NOT_FINITE
    return f"{value:.{decimals}f}" if abs(value) < 1e9 else number(value, 8)


def integer(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.0f}" if math.isfinite(value) else NOT_FINITE


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def drift(size: float | None) -> str:
    """Zero is kept for the same bits, so that it never looks like a small number."""
    if size == 0:
        return "bit-identical"
    return "under 1e-99" if size and size < 1e-99 else number(size)


def duration(seconds: float) -> str:
    if seconds < 120 or not math.isfinite(seconds):
        return f"{number(seconds, 3 if seconds >= 100 else 2)} s"
    return f"{seconds / 60:.0f} min"


def date(text: str) -> str:
    return re.sub(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d):\d\dZ$", r"\1 \2 UTC", text)


def ranges(numbers: Iterable[int]) -> str:
    """Whole numbers in order, with runs of three or more joined by a dash."""
    runs: list[list[int]] = []
    for value in sorted(set(numbers)):
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return ", ".join(
        f"{run[0]}\N{EN DASH}{run[-1]}" if len(run) > 2 else ", ".join(map(str, run))
        for run in runs
    )


def shortened(text: str, limit: int) -> str:
    """One printable line, cut in the middle because similar names differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) <= limit:
        return text
    head = (limit - 1) // 2
    return f"{text[:head]}\N{HORIZONTAL ELLIPSIS}{text[head + 1 - limit :]}"


def slug(name: str, taken: Container[str]) -> str:
    """A name that is safe for a file or an anchor, and not among those taken."""
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unnamed"
    free, copy = stem, 1
    while free in taken:
        copy += 1
        free = f"{stem}-{copy}"
    return free
