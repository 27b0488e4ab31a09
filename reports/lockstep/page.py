"""Fills the HTML templates."""

import base64
from collections.abc import Sequence

import jinja2

from lockstep import grouping, series, tables, wording
from lockstep.families import Family
from lockstep.figures.gallery import Gallery
from lockstep.results import Run


def render_page(run: Run, families: Sequence[Family], gallery: Gallery) -> str:
    template = template_environment().get_template("index.html")
    return template.render(run=run, families=families, gallery=gallery)


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lockstep"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=wording.counted,
        data_url=_data_url,
        date=wording.date,
        duration=wording.duration,
        fixed=wording.fixed,
        integer=wording.integer,
        number=wording.number,
        ranges=wording.ranges,
        share_of_bound=wording.share_of_bound,
        signed=wording.signed,
    )
    environment.globals.update(grouping=grouping, series=series, tables=tables)
    return environment
