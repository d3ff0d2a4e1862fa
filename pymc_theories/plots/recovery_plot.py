"""How often a design finds the theory that made its data."""

import numpy as np
import xarray as xr

from pymc_theories.display import Backend
from pymc_theories.planning.recovery import Recovery
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Colors, expect, pens, row_names


def plot_recovery(
    result: Recovery, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot the confusion matrix and its inverse. A cell has the colour of its column's theory.

    Parameters
    ----------
    result : Recovery
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Recovery)
    own = pens(result.confusion.index, colors)
    names, is_wide = row_names(own), len(own) > 3
    parts = {
        "confusion": (
            "When the row's theory is true,\nhow often each wins",
            result.confusion,
            result.confusion_se,
        ),
        "inverse": (
            "When the row's theory wins,\nhow often each is true",
            result.inverse,
            result.inverse_se,
        ),
    }
    data = xr.Dataset({part: frame for part, (_, frame, _) in parts.items()})
    canvas = Canvas(
        data,
        backend,
        rows_height(names, 40) + 40,
        ("part", list(parts)),
        columns=1 if is_wide else 2,
        caveat=result.caveat,
    )
    for panel, (title, rates, errors) in zip(canvas.panels, parts.values(), strict=True):
        texts = np.vectorize(_cell, [object])(rates, errors)
        marks.grid(panel, texts, [pen.color for pen in own.values()], rates.to_numpy())
        panel.rows(names)
        is_upright = (
            max(len(line) for name in names for line in name.split("\n")) * len(own)
            > 66 // canvas.columns
        )
        panel.ticks(
            "x", range(len(own)), [name * panel.is_lowest for name in names], 90 * is_upright
        )
        panel.frame((-0.5, len(own) - 0.5), title=title)
    return canvas.finish()


def _cell(rate: float, se: float) -> str:
    return "n/a" if np.isnan(rate) else f"{rate:.2f}" + f"\n± {se:.2f}" * bool(se >= 0.005)
