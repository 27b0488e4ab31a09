"""Makes matplotlib's SVG small enough to embed by the dozen."""

import re

_TAG = re.compile(r"<[^>]*>")
# A thousandth of a point is far below a pixel.
_SURPLUS_DIGITS = re.compile(r"(?<=\d\.\d{3})\d+")
_GROUP_NAME = re.compile(r'<g id="[^"]*"')
_FONT = "'DejaVu Sans'"
# Verdana has the same widths, so a reader without matplotlib's font sees the same layout.
_FONTS = f"{_FONT},Verdana,sans-serif"


def compact_svg(svg: str) -> str:
    """Changes only tags, never the text between them."""
    body = re.sub(r">\n\s*<", "><", svg[svg.index("<svg") :])
    return _TAG.sub(_compact_tag, body)


def _compact_tag(match: re.Match[str]) -> str:
    tag = _SURPLUS_DIGITS.sub("", " ".join(match[0].split()))
    return _GROUP_NAME.sub("<g", tag).replace(_FONT, _FONTS)
