"""A logarithmic scale with room for what a logarithm cannot show."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.axis import Axis

from lockstep import wording
from lockstep.figures.canvas import ALARM_FILL, IDENTICAL_FILL, IDENTICAL_INK


@dataclass(frozen=True)
class DriftScale:
    """Whole decades, a lane below them for the same bits, and one above for "not finite"."""

    low: int
    high: int
    has_identical: bool
    has_not_finite: bool
    lane_share: float
    """The breadth of a lane, as a share of the decades'."""
    floor: int
    """Smaller sizes are drawn at this power, so that one subnormal does not flatten the rest."""

    @classmethod
    def covering(
        cls, sizes: Iterable[float], lane_share: float = 0.14, floor: int = -12
    ) -> "DriftScale":
        distinct = set(sizes)
        logs = [max(math.log10(size), floor) for size in distinct if 0 < size < math.inf]
        low = math.floor(min(logs, default=-7))
        high = max(math.ceil(max(logs, default=-6)), low + 1)
        return cls(low, high, 0 in distinct, math.inf in distinct, lane_share, floor)

    @property
    def _lane(self) -> float:
        return self.lane_share * (self.high - self.low)

    def place(self, size: float) -> float:
        """The coordinate of a size: its logarithm, or the middle of its lane."""
        if size == 0:
            return self.low - self._lane
        if size == math.inf:
            return self.high + self._lane
        return max(math.log10(size), self.low)

    def decades(self, most: int) -> dict[float, str]:
        step = math.ceil((self.high - self.low + 1) / most)
        special = {
            self.floor: f"\N{LESS-THAN OR EQUAL TO}1e{self.floor}",
            0: "1",
            1: "10",
            2: "100",
        }
        powers = range(self.low, self.high + 1, step)
        return {power: special.get(power, f"1e{power}") for power in powers}

    def apply(self, axes: Axes, zero: str = "same bits", most: int = 7) -> None:
        """Makes this the vertical axis. `zero` names the lane of zero, and `most` limits ticks."""
        axes.set_ylim(self._mark(axes.yaxis, axes.axhspan, zero, most))

    def apply_across(self, axes: Axes, zero: str, most: int) -> None:
        """Makes this the horizontal axis."""
        axes.set_xlim(self._mark(axes.xaxis, axes.axvspan, zero, most))

    def _mark(
        self, axis: Axis, span: Callable[..., object], zero: str, most: int
    ) -> tuple[float, float]:
        """Draws the lanes and the ticks, and returns the limits."""
        ticks = self.decades(most)
        half = self._lane / 2
        start, end = self.low - half / 2, self.high + half / 2
        if self.has_identical:
            ticks = {self.place(0): zero} | ticks
            start = self.place(0) - half
            span(start, start + self._lane, color=IDENTICAL_FILL, linewidth=0)
        if self.has_not_finite:
            ticks[self.place(math.inf)] = wording.NOT_FINITE
            end = self.place(math.inf) + half
            span(end - self._lane, end, color=ALARM_FILL, linewidth=0)
        axis.set_ticks(list(ticks), list(ticks.values()))
        if self.has_identical:
            axis.get_ticklabels()[0].set_color(IDENTICAL_INK)
        axis.grid(visible=True)
        return start, end
