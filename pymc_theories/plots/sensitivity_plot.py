"""A log Bayes factor over a grid of priors."""

from itertools import product

import numpy as np

from pymc_theories.analysis.sensitivity import Sensitivity
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, Panel, PlotCollection, finite, limits
from pymc_theories.plots.style import DASHED, Colors, Pen, expect, label, nats_text, pens


def plot_sensitivity(
    result: Sensitivity, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot the log Bayes factor as a curve over one setting, or as a surface over two.

    The colour is that of the theory that the data favour. Where the verdict flips, a curve has a
    dashed line and a surface a solid one. Crosses mark doubtful settings.

    Parameters
    ----------
    result : Sensitivity
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Sensitivity)
    table, own = result.table, pens(result.theories, colors)
    first, second = (own[name] for name in result.theories)
    is_curve = table.index.nlevels == 1
    canvas = Canvas(
        table.to_xarray(),
        backend,
        340 if is_curve else 460,
        title="Log Bayes factor",
        caveat=result.caveat,
    )
    (_curve if is_curve else _surface)(canvas.panels[0], result, first, second)
    keys = [first.plain, second.plain]
    canvas.legend(keys + marks.band_keys() * is_curve, "The data favour", 12)
    return canvas.finish()


def _curve(panel: Panel, result: Sensitivity, first: Pen, second: Pen) -> None:
    table, name = result.table, result.table.index.name
    x, y = table.index.to_numpy(float), finite(table["log_bf"])
    reach = marks.error_reach(table["se"])
    across, is_log = marks.setting_limits(x)
    span = limits(y - reach, y + reach, -1.5, 1.5, above=0.15)
    marks.shade_bands(panel, across, max(np.abs(span)))
    flips = result.flips[name].to_numpy(float)
    order = np.r_[x, flips].argsort()
    along, height = np.r_[x, flips][order], np.r_[y, 0 * flips][order]
    for pen, part in (first, np.maximum), (second, np.minimum):
        panel.band(along, 0, part(height, 0), pen, 0.55)
    panel.rule(across, 0)
    panel.band(x, y - reach, y + reach, Pen())
    panel.line(x, y, Pen(label="log Bayes factor"))
    if len(x) <= 12:
        panel.points(x, y, Pen(), 6)
    for i, flip in enumerate(flips):
        panel.line([flip, flip], span, Pen(label="flip", dash=DASHED), 1)
        side = "left" if flip < np.median(x) else "right"
        panel.text(
            flip, span[1] - (0.05 + 0.07 * (i % 3)) * np.ptp(span), f"flips at {flip:.3g}", side
        )
    doubtful = table["doubtful"].to_numpy(bool)
    panel.points(x[doubtful], np.nan_to_num(y)[doubtful], marks.DOUBTFUL)
    panel.frame(across, span, log_x=is_log)
    panel.name_axes(label(name, 60), "nats")


def _surface(panel: Panel, result: Sensitivity, first: Pen, second: Pen) -> None:
    """Give every setting a cell of the same size, and write in as many values as fit."""
    grid = result.table.to_xarray()
    names = list(result.table.index.names)
    log_bf, axes = grid["log_bf"].values, [grid[name].values for name in names]
    x, y = np.indices(log_bf.shape)
    depth = 0.06 + 0.64 * np.tanh(np.abs(log_bf) / 4)
    panel.boxes(
        (x - 0.5, x + 0.5),
        (y - 0.5, y + 0.5),
        np.where(log_bf > 0, first.color, second.color),
        depth,
    )
    named = [marks.spaced(len(axis), 9) for axis in axes]
    for i, j in product(*named):
        panel.text(
            i, j, nats_text(log_bf[i, j], digits=1) if np.isfinite(log_bf[i, j]) else "n/a", size=11
        )
    # The verdict flips on each edge between two cells of unlike sign.
    (left, beside), (above, low) = (np.nonzero(np.diff(log_bf > 0, axis=axis)) for axis in (0, 1))
    starts, ends = (
        np.hstack([[left + 0.5, beside - 0.5], [above - 0.5, low + 0.5]]),
        np.hstack([[left, beside], [above, low]]) + 0.5,
    )
    panel.segments((starts[0], ends[0]), (starts[1], ends[1]), Pen(label="flip"))
    doubtful = grid["doubtful"].values
    panel.points(x[doubtful], y[doubtful] + 0.28, marks.DOUBTFUL)
    for axis, values, at in zip("xy", axes, named, strict=True):
        panel.ticks(axis, at, [f"{value:.3g}" for value in values[at]])
    panel.frame((-0.5, len(axes[0]) - 0.5), (-0.5, len(axes[1]) - 0.5))
    panel.name_axes(label(names[0], 60), label(names[1], 40))
