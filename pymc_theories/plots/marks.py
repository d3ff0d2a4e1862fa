"""Arrangements that several plots share: rows of estimates, steps, and the bands of evidence."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_theories.analysis.ranking import BANDS
from pymc_theories.plots.canvas import Limits, Panel, finite, limits
from pymc_theories.plots.style import CROSS, FAINT, Pen, label

PROBABILITY = -0.03, 1.03
"""The limits of an axis of probabilities."""
_SHADES = (0.0, 0.08, 0.16, 0.24)
GREY = "#808080"
DOUBTFUL = Pen(label="doubtful", marker=CROSS)
_ERRORS = 2


def error_reach(se: ArrayLike) -> np.ndarray:
    """Give half the length of error bars: two standard errors, or 0 if they are unknown."""
    return _ERRORS * np.nan_to_num(finite(se))


def dots(
    panel: Panel,
    values: ArrayLike,
    errors: ArrayLike,
    pens: Iterable[Pen],
    texts: Iterable[str],
    span: Limits,
) -> None:
    """Draw a dot with its error on each row, and write its text on the side with more room."""
    rows = zip(finite(values), error_reach(errors), pens, texts, strict=True)
    for row, (x, reach, pen, text) in enumerate(rows):
        if np.isnan(x):
            panel.text(float(np.mean(span)), row, text)
            continue
        if reach:
            panel.segments((x - reach, x + reach), (row, row), pen)
        panel.points(x, row, pen, 11)
        if x <= np.mean(span):
            panel.text(x + reach, row, text, "left")
        else:
            panel.text(x - reach, row, text, "right")


def bars(
    panel: Panel,
    values: ArrayLike,
    errors: ArrayLike,
    pens: Iterable[Pen],
    texts: Iterable[str],
    span: Limits,
) -> None:
    """Draw a bar from zero with its error on each row, and write its text on the right."""
    ends, reaches = np.broadcast_arrays(finite(values), error_reach(errors))
    y, edges = np.arange(len(ends)), (np.minimum(ends, 0), np.maximum(ends, 0))
    panel.boxes(edges, (y - 0.3, y + 0.3), [pen.color for pen in pens])
    for row, (x, reach, text) in enumerate(zip(ends, reaches, texts, strict=True)):
        if np.isnan(x):
            panel.text(float(np.mean(span)), row, text)
            continue
        if reach:
            panel.segments((x - reach, x + reach), (row, row), Pen())
        panel.text(max(x + reach, 0), row, text, "left")


def bar_limits(values: ArrayLike, errors: ArrayLike = 0.0, room: float = 0.6) -> Limits:
    """Span bars from zero, with room for their numbers on the right."""
    value, reach = finite(values), error_reach(errors)
    return limits(value - reach, value + reach, 0, below=0.03, above=room)


def shade_bands(panel: Panel, across: Limits, reach: float, upright: bool = False) -> None:
    """Shade Kass and Raftery's grades on both sides of zero, out to `reach`."""
    edges = np.minimum([*BANDS.values(), np.inf], reach)
    along = np.r_[edges[:-1], -edges[1:]], np.r_[edges[1:], -edges[:-1]]
    x, y = (along, across) if upright else (across, along)
    panel.boxes(x, y, GREY, np.tile(_SHADES, 2))


def band_keys() -> list[Pen]:
    """List the grades for a legend, with the shade of each on white."""
    ranges = [f"{a:g} to {b:g}" for a, b in pairwise(BANDS.values())]
    ranges.append(f"over {max(BANDS.values()):g}")
    return [
        Pen("#" + f"{round(255 - 127 * shade):02x}" * 3, label(f"{span}: {grade}", 24))
        for grade, span, shade in zip(BANDS, ranges, _SHADES, strict=True)
    ]


def setting_limits(values: np.ndarray) -> tuple[Limits, bool]:
    """Span a rising series of settings, and say whether they lie more evenly on a log scale."""
    if (
        len(values) > 2
        and values[0] > 0
        and np.ptp(np.diff(np.log(values))) < np.ptp(np.diff(values)) / values.mean()
    ):
        low, high = np.exp(limits(np.log(values), below=0.02, above=0.02))
        return (low, high), True
    return limits(values, below=0.02, above=0.02), False


def spaced(count: int, most: int) -> np.ndarray:
    """Choose evenly spaced places, with like margins at both ends."""
    stride = -(-count // most)
    return np.arange((count - 1) % stride // 2, count, stride)


def name_places(panel: Panel, names: Iterable[Any], room: int, first: int = 0) -> None:
    """Label evenly spaced places on the x axis: as many as fit in `room` characters."""
    texts = [label(name, 18, 1) for name in names]
    longest = max(map(len, texts))
    upright = longest > 4 and len(texts) * (longest + 1) > room
    fit = max(room // (3 if upright else longest + 1), 1)
    chosen = spaced(len(texts), fit)
    panel.ticks("x", chosen + first, [texts[i] * panel.is_lowest for i in chosen], 90 * upright)


def name_steps(panel: Panel, path: Any, span: Limits, room: int) -> None:
    """Label a trajectory's steps with their units, or with their studies if there are several."""
    studies = path["study"].to_numpy()
    starts = np.flatnonzero(np.r_[True, studies[1:] != studies[:-1]])
    if len(starts) in (1, len(studies)):
        one_each = len(starts) == len(studies)
        name_places(panel, studies if one_each else path["unit"].to_numpy(), room, 1)
        panel.name_axes(("study" if one_each else "unit") * panel.is_lowest)
        return
    panel.segments((starts[1:], starts[1:]), span, Pen(FAINT), 1)
    texts = [label(name, 18, 1) for name in studies[starts]]
    ends = np.r_[starts[1:], len(studies)]
    crowded = ((ends - starts) * room / len(studies) < np.array(list(map(len, texts)))).any()
    panel.ticks("x", (starts + ends) / 2, [text * panel.is_lowest for text in texts], 90 * crowded)
    panel.name_axes("units, study by study" * panel.is_lowest)


def path_line(panel: Panel, values: ArrayLike, errors: ArrayLike, start: float, pen: Pen) -> None:
    """Draw a value after each step with its error, from its value before any data."""
    y, reach = np.r_[start, finite(values)], _ERRORS * np.r_[0, finite(errors)]
    x = np.arange(len(y))
    panel.band(x, y - reach, y + reach, pen)
    panel.line(x, y, pen)
    if len(y) <= 13:
        panel.points(x[1:], y[1:], pen, 7)


def grid(panel: Panel, texts: np.ndarray, colors: Any, strength: np.ndarray) -> None:
    """Fill a table's cells, row 0 at the top. Shades stay pale enough to read through."""
    y, x = np.indices(texts.shape)
    alpha = 0.07 + 0.6 * np.clip(np.nan_to_num(strength), 0, 1)
    panel.boxes((x - 0.48, x + 0.48), (y - 0.46, y + 0.46), colors, alpha)
    size = 12 if texts.shape[1] <= 6 else 10
    for (row, column), text in np.ndenumerate(texts):
        panel.text(column, row, text, size=size)
    panel.frame((-0.5, texts.shape[1] - 0.5))
