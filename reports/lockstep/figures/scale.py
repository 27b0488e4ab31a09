"""A logarithmic scale with room for what a logarithm cannot show."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from matplotlib.axes import Axes

from lockstep import wording
from lockstep.figures.canvas import ALARM_FILL, IDENTICAL_FILL, IDENTICAL_INK

# Smaller sizes are drawn here, so that one subnormal does not flatten everything else.
_FLOOR = -12


@dataclass(frozen=True)
class DriftScale:
    """Whole decades, a lane below them for the same bits, and one above for "not finite"."""

    low: int
    high: int
    has_identical: bool
    has_not_finite: bool

    @classmethod
    def covering(cls, sizes: Iterable[float]) -> "DriftScale":
        distinct = set(sizes)
        logs = [max(math.log10(size), _FLOOR) for size in distinct if 0 < size < math.inf]
        low = math.floor(min(logs, default=-7))
        high = max(math.ceil(max(logs, default=-6)), low + 1)
        return cls(low, high, 0 in distinct, math.inf in distinct)

    @property
    def _lane(self) -> float:
        return 0.14 * (self.high - self.low)

    def place(self, size: float) -> float:
        """The coordinate of a size: its logarithm, or the middle of its lane."""
        if size == 0:
            return self.low - self._lane
        if size == math.inf:
            return self.high + self._lane
        return max(math.log10(size), self.low)

    def decades(self, most: int = 7) -> dict[float, str]:
        step = math.ceil((self.high - self.low + 1) / most)
        return {
            power: f"\N{LESS-THAN OR EQUAL TO}1e{power}" if power == _FLOOR else f"1e{power}"
            for power in range(self.low, self.high + 1, step)
        }

    def apply(self, axes: Axes) -> None:
        """Makes this the vertical axis."""
        ticks = self.decades()
        half = self._lane / 2
        bottom, top = self.low - half / 2, self.high + half / 2
        if self.has_identical:
            ticks = {self.place(0): "same bits"} | ticks
            bottom = self.place(0) - half
            axes.axhspan(bottom, bottom + self._lane, color=IDENTICAL_FILL, linewidth=0)
        if self.has_not_finite:
            ticks[self.place(math.inf)] = wording.NOT_FINITE
            top = self.place(math.inf) + half
            axes.axhspan(top - self._lane, top, color=ALARM_FILL, linewidth=0)
        axes.set_yticks(list(ticks), list(ticks.values()))
        if self.has_identical:
            axes.get_yticklabels()[0].set_color(IDENTICAL_INK)
        axes.set_ylim(bottom, top)
        axes.grid(axis="y")
