"""Chart geometry. `templates/charts.html` renders it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

MAX_TICK_COUNT = 6

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    """A limit that is None is fitted to the data. A fitted linear axis includes zero if `from_zero` is set."""

    label: str
    low: float | None = None
    high: float | None = None
    log: bool = False
    from_zero: bool = True

    def fit(self, values: Sequence[float]) -> "Scale":
        values = [value for value in values if math.isfinite(value) and (value > 0 or not self.log)] or [1]
        maximum = self.high if self.high is not None else max(values)
        data_minimum = min(values) if self.log else min(0 if self.from_zero else maximum - 1, *values)
        minimum = data_minimum if self.low is None else self.low
        ticks = _compute_log_ticks(minimum, maximum) if self.log else _compute_linear_ticks(minimum, maximum)
        low = ticks[0] if self.low is None else self.low
        high = ticks[-1] if self.high is None or self.high <= low else self.high
        visible_ticks = [tick for tick in ticks if low - 1e-12 <= tick <= high + 1e-12]
        return Scale(self.label, low, high, self.log, visible_ticks)


@dataclass(frozen=True)
class Scale:
    label: str
    low: float
    high: float
    log: bool
    ticks: list[float]

    def normalize(self, value: float) -> float:
        """Return the position of `value` on the axis, clamped to 0..1."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class LineChart:
    title: str
    series: Mapping[str, Points]
    x: Axis
    y: Axis

    def fit_scales(self) -> tuple[Scale, Scale]:
        points = [point for line in self.series.values() for point in line]
        return self.x.fit([x for x, _ in points]), self.y.fit([y for _, y in points])


@dataclass(frozen=True)
class BarChart:
    """One horizontal bar per label. Each bar stacks one value per entry of `parts`."""

    title: str
    bars: Mapping[str, Sequence[float]]
    unit: str
    parts: Sequence[str] = ()

    def fit_scale(self) -> Scale:
        return Axis(self.unit).fit([sum(values) for values in self.bars.values()])


def _compute_log_ticks(minimum: float, maximum: float) -> list[float]:
    first = math.floor(math.log10(minimum))
    return [10.0**power for power in range(first, max(math.ceil(math.log10(maximum)), first + 1) + 1)]


def _compute_linear_ticks(minimum: float, maximum: float) -> list[float]:
    maximum = maximum if maximum > minimum else minimum + 1
    min_step = (maximum - minimum) / (MAX_TICK_COUNT - 1)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude >= min_step)
    return [index * step for index in range(math.floor(minimum / step), math.ceil(maximum / step) + 1)]
