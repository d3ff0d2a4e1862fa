"""An observed effect beside each theory's simulations of it."""

import numpy as np

from pymc_theories.display import Backend
from pymc_theories.planning.falsification import Falsification
from pymc_theories.plots.canvas import Canvas, PlotCollection, finite, limits, rows_height
from pymc_theories.plots.style import Colors, Pen, expect, label, pens, row_names

_BINS = 50


def plot_falsification(
    result: Falsification, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each theory's simulated effects, with a line at the observed one.

    The bar under a histogram is its central interval. A theory is falsified if the line misses it.

    Parameters
    ----------
    result : Falsification
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Falsification)
    table = result.table
    effects, own = list(table.index.unique("effect")), pens(table.index.unique("theory"), colors)
    names = row_names(own)
    canvas = Canvas(
        table.to_xarray(),
        backend,
        rows_height(names, 62) + 20,
        ("effect", effects),
        columns=2,
        caveat=result.caveat,
    )
    for panel, effect in zip(canvas.panels, effects, strict=True):
        rows, simulated = table.loc[effect], result.simulated[effect]
        observed = rows["observed"].iloc[0]
        low, high = limits(rows[["lower", "upper"]], observed, below=0.15, above=0.15)
        edges = _edges(finite(simulated), low, high)
        for row, (theory, pen) in enumerate(own.items()):
            counts, found = np.histogram(finite(simulated[theory]), edges)[0], rows.loc[theory]
            foot = row + 0.3
            panel.boxes(
                (edges[:-1], edges[1:]),
                (foot, foot - 0.7 * counts / counts.max(initial=1)),
                pen.color,
                0.5,
            )
            panel.segments((found["lower"], found["upper"]), (foot + 0.06, foot + 0.06), pen, 4)
            state = "falsified" if found["falsified"] else "stands"
            panel.text(high, row, f"{state}\np = {found['p']:.2g}", "left")
        panel.line([observed] * 2, panel.rows(names), Pen(label="observed"))
        panel.frame(
            (low, high + 0.2 * canvas.columns * (high - low)), title=f"observed: {observed:.3g}"
        )
        panel.name_axes(label(effect, 36))
    return canvas.finish()


def _edges(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Make bins. A count or a share lies on a lattice, which bins of any other width would comb."""
    width = (high - low) / _BINS
    distinct = np.unique(values[(values >= low) & (values <= high)].round(12))
    if len(distinct) > 1 and (step := np.diff(distinct).min()) > width / 10:
        width = step * np.ceil(width / step) if len(distinct) > 5 else width
        low = distinct[0] - min(step, width) / 2
    return np.arange(low, high + width, width)
