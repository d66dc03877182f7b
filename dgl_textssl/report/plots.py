"""Line and scatter plots, as SVG.

Horizontal positions are percentages, so a plot stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from .markup import tag

_TOP, _BOTTOM = 20, 200  # of a line plot's area, in pixels


class Point(NamedTuple):
    x: float
    y: float
    tooltip: str


class Axis(NamedTuple):
    title: str
    unit: str = ""
    min_step: float = 1e-3


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    if high <= low:
        return lambda _: (start + stop) / 2
    return lambda value: start + (value - low) / (high - low) * (stop - start)


def _ticks(low: float, high: float, min_step: float) -> list[float]:
    """About five round values that enclose the range."""
    rough = max((high - low) / 5, min_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [i * step for i in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def line_plot(
    series: Mapping[str, Sequence[Point]], x_axis: Axis, y_axis: Axis, marker: tuple[float, str] | None = None
) -> Markup | None:
    """A series' name is also its CSS class. ``marker`` is the position and label of a vertical line."""
    lines = {key: line for key, points in series.items() if (line := [p for p in points if math.isfinite(p.y)])}
    if not lines:
        return None
    xs, ys, _ = zip(*(point for line in lines.values() for point in line), strict=True)
    x_ticks, y_ticks = _ticks(min(xs), max(xs), x_axis.min_step), _ticks(min(ys), max(ys), y_axis.min_step)
    x, y = _scale(x_ticks[0], x_ticks[-1], 0, 100), _scale(y_ticks[0], y_ticks[-1], _BOTTOM, _TOP)

    def left(value: float) -> str:
        return f"{x(value):.2f}%"

    parts = [tag("line", x2="100%", y1=y(tick), y2=y(tick), class_="grid") for tick in y_ticks]
    parts += [tag("text", f"{tick:g}{y_axis.unit}", x=-8, y=y(tick) + 4, text_anchor="end") for tick in y_ticks]
    parts += [tag("text", f"{tick:g}{x_axis.unit}", x=left(tick), y=_BOTTOM + 19) for tick in x_ticks]
    parts.append(tag("text", x_axis.title, x="50%", y=_BOTTOM + 37))
    if marker:
        parts.append(tag("line", x1=left(marker[0]), x2=left(marker[0]), y1=_TOP - 4, y2=_BOTTOM, class_="marker"))
        parts.append(tag("text", marker[1], x=left(marker[0]), y=_TOP - 8))
    for key, line in lines.items():
        # A polyline takes no percentages, so it lies in an inner drawing, 100 units wide, that is stretched.
        path = tag("polyline", points=" ".join(f"{x(p.x):.2f},{y(p.y):.1f}" for p in line))
        stretched = tag("svg", path, viewBox=f"0 0 100 {_BOTTOM}", height=_BOTTOM, preserveAspectRatio="none")
        dots = [tag("circle", tag("title", p.tooltip), cx=left(p.x), cy=y(p.y), r=3) for p in line]
        parts.append(tag("g", stretched, dots, class_=f"series {key}"))
    legend = [tag("span", key, class_=f"key {key}") for key in lines if key]
    label = f"{y_axis.title} against {x_axis.title}"
    plot = tag("svg", parts, width="100%", height=_BOTTOM + 42, text_anchor="middle", role="img", aria_label=label)
    return tag("figure", tag("figcaption", tag("b", y_axis.title), legend), tag("div", plot))


def scatter_plot(places: Mapping[int, Sequence[float]], height: int) -> Markup:
    """A dot at each node's (x, y). The page's script colours and labels the dots."""
    xs, ys = zip(*places.values(), strict=True)
    x, y = _scale(min(xs), max(xs), 3, 97), _scale(min(ys), max(ys), height - 14, 14)
    radius = 4.5 if len(places) < 150 else 3
    dots = [tag("circle", cx=f"{x(a):.2f}%", cy=y(b), r=radius, data_node=node) for node, (a, b) in places.items()]
    return tag("svg", dots, tag("g", id="labels"), width="100%", height=height, role="img", aria_label="Word vectors")
