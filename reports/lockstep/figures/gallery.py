"""Chooses the figures that a run has data for, and names their files."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lockstep import series, wording
from lockstep.families import Family
from lockstep.figures.canvas import Picture, drawing
from lockstep.figures.curves import draw_curves
from lockstep.figures.ops import draw_ops
from lockstep.figures.overview import draw_overview
from lockstep.figures.perplexity import draw_perplexity
from lockstep.results import Run


@dataclass
class Gallery:
    overview: Picture | None = None
    by_family: dict[str, dict[str, Picture]] = field(default_factory=dict)
    """By a family's slug, then by kind: ops, layers, positions, perplexity."""

    def files(self) -> dict[str, bytes]:
        files = {"sweep.png": self.overview.png} if self.overview else {}
        for slug, pictures in self.by_family.items():
            files |= {f"{slug}-{kind}.png": picture.png for kind, picture in pictures.items()}
        return files


def draw_gallery(run: Run, families: Sequence[Family]) -> Gallery:
    with drawing():
        gallery = Gallery(by_family={family.slug: _draw_family(family) for family in families})
        if run.command == "sweep":
            gallery.overview = draw_overview(families, run.environment.get("processor"))
    return gallery


def _draw_family(family: Family) -> dict[str, Picture]:
    name = wording.shortened(family.name, 44)
    ops = [result for result in family.results if not result.is_model]
    models = series.compared([result for result in family.results if result.is_model])
    reference = series.reference_batch(models)

    pictures = {}
    if grid := series.op_grid(ops):
        pictures["ops"] = draw_ops(name, series.reference_batch(ops), grid)
    if layers := series.case_lines(models, series.layer_curve):
        pictures["layers"] = draw_curves(name, reference, "layer", layers)
    if positions := series.case_lines(models, series.position_curve):
        pictures["positions"] = draw_curves(name, reference, "position", positions)
    if losses := series.case_losses(models):
        pictures["perplexity"] = draw_perplexity(name, reference, losses)
    return pictures
