"""Fills the HTML templates."""

import base64
import functools
import hashlib
import re
import urllib.parse
from importlib import resources

import jinja2

from lockstep import changes, grouping, series, sharing, tables, wording
from lockstep.pages import data_tables


def render(template: str, **context: object) -> bytes:
    """A folder's name may be bytes that are no UTF-8, which become question marks."""
    return _shared_environment().get_template(template).render(context).encode(errors="replace")


def template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lockstep"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        counted=wording.counted,
        csv_url=functools.partial(_text_url, "text/csv"),
        date=wording.date,
        drift=wording.drift,
        duration=wording.duration,
        fixed=wording.fixed,
        integer=wording.integer,
        number=wording.number,
        page_in=data_tables.page_in,
        png_url=_png_url,
        ranges=wording.ranges,
        share_of_bound=wording.share_of_bound,
        signed=wording.signed,
        svg_url=functools.partial(_text_url, "image/svg+xml"),
    )
    environment.globals.update(
        data_tables=data_tables,
        grouping=grouping,
        kind_of=changes.kind_of,
        series=series,
        sharing=sharing,
        tables=tables,
    )
    return environment


@functools.cache
def _shared_environment() -> jinja2.Environment:
    """The pages' policy admits this one script by its digest, so no name could ever run as one."""
    folder = resources.files("lockstep") / "templates"
    script = "".join((folder / name).read_text("utf-8") for name in ("table.js", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = template_environment()
    environment.globals.update(script=script, script_digest=digest)
    return environment


def _png_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _text_url(media_type: str, text: str) -> str:
    """Safe in an attribute in single quotes. It is smaller than base64, and grep can read it."""
    escaped = re.sub(
        r"[^ -~]+|[%#&']", lambda match: urllib.parse.quote(match[0], errors="replace"), text
    )
    return f"data:{media_type};charset=utf-8,{escaped}"
