"""Arrangements that several plots share: rows of estimates, steps, and the bands of evidence."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_theories.analysis.ranking import BANDS
from pymc_theories.plots.canvas import Limits, Panel, finite, limits
from pymc_theories.plots.style import FAINT, INK, Pen, label, nats_text

_SHADES = (0.0, 0.08, 0.16, 0.24)
GREY = "#808080"
DOUBTFUL = Pen(label="doubtful", marker=6)
ERRORS = 2
"""Error bars reach this many standard errors either way."""


def estimates(
    panel: Panel,
    values: ArrayLike,
    errors: ArrayLike,
    pens: Sequence[Pen],
    texts: Sequence[str] | None = None,
    bars: bool = False,
    within: Limits | None = None,
) -> Limits:
    """Draw a value and its error on each row, as a dot or a bar, and write it out beside them."""
    raw, spread = np.broadcast_arrays(np.asarray(values, float), np.asarray(errors, float))
    texts = list(map(nats_text, raw, spread, strict=False)) if texts is None else texts
    value, reach = finite(raw), ERRORS * np.nan_to_num(finite(spread))
    rows, zero = np.arange(len(value)), np.zeros(int(bars))
    low, high = limits(value - reach, value + reach, zero, below=0, above=0)
    span = within or (low - 0.08 * (high - low), high + 0.08 * (high - low))
    if bars:
        edges = np.minimum(value, 0), np.maximum(value, 0)
        panel.boxes(edges, (rows - 0.3, rows + 0.3), [pen.color for pen in pens])
    for row, (x, error, pen, text) in enumerate(zip(value, reach, pens, texts, strict=True)):
        if np.isnan(x):
            panel.text(float(np.mean(span)), row, text)
            continue
        if error:
            panel.segments((x - error, x + error), (row, row), Pen() if bars else pen)
        if not bars:
            panel.points(x, row, pen, 11)
        start, end = min([x - error, *zero]), max([x + error, *zero])
        if span[1] - end >= start - span[0] or bars:
            panel.text(end, row, text, "left")
        else:
            panel.text(start, row, text, "right")
    return span


def bar_limits(values: ArrayLike, errors: ArrayLike = 0.0, room: float = 0.6) -> Limits:
    """Span bars from zero, with room for their numbers on the right."""
    value, reach = finite(values), ERRORS * np.nan_to_num(finite(errors))
    return limits(value - reach, value + reach, 0, below=0.03, above=room)


def shares(panel: Panel, values: ArrayLike, errors: ArrayLike, pens: Sequence[Pen]) -> None:
    """Draw a probability on each row, as a bar."""
    span, ticks = (0, 1.2), np.linspace(0, 1, 5)
    estimates(panel, values, errors, pens, [f"{x:.2f}" for x in finite(values)], True, span)
    panel.frame(span)
    panel.ticks("x", ticks, [f"{x:g}" for x in ticks])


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


def name_places(panel: Panel, names: Iterable[Any], room: int, named: bool, first: int = 0) -> None:
    """Label evenly spaced places on the x axis: as many as fit in `room` characters."""
    texts = [label(name, 18, 1) for name in names]
    longest = max(map(len, texts))
    upright = longest > 4 and len(texts) * (longest + 1) > room
    fit = max(room // (3 if upright else longest + 1), 1)
    chosen = spaced(len(texts), fit)
    panel.ticks("x", chosen + first, [texts[i] * named for i in chosen], 90 * upright)


def name_steps(panel: Panel, path: Any, span: Limits, room: int, named: bool) -> None:
    """Label a trajectory's steps with their units, or with their studies if there are several."""
    studies = path["study"].to_numpy()
    starts = np.flatnonzero(np.r_[True, studies[1:] != studies[:-1]])
    if len(starts) in (1, len(studies)):
        one_each = len(starts) == len(studies)
        name_places(panel, studies if one_each else path["unit"].to_numpy(), room, named, 1)
        panel.name_axes(("study" if one_each else "unit") * named)
        return
    panel.segments((starts[1:], starts[1:]), span, Pen(FAINT), 1)
    texts = [label(name, 18, 1) for name in studies[starts]]
    ends = np.r_[starts[1:], len(studies)]
    crowded = ((ends - starts) * room / len(studies) < np.array(list(map(len, texts)))).any()
    panel.ticks("x", (starts + ends) / 2, [text * named for text in texts], 90 * crowded)
    panel.name_axes("units, study by study" * named)


def path_line(panel: Panel, values: ArrayLike, errors: ArrayLike, start: float, pen: Pen) -> None:
    """Draw a value after each step with its error, from its value before any data."""
    y, reach = np.r_[start, finite(values)], ERRORS * np.r_[0, finite(errors)]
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
        panel.text(column, row, text, color=INK, size=size)
    panel.frame((-0.5, texts.shape[1] - 0.5))
