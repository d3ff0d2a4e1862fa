"""What each candidate design is expected to teach."""

import numpy as np

from pymc_theories.display import Backend
from pymc_theories.planning.design import Designs
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import DASHED, PALETTE, Pen, expect, label, labels

_MOST = 15
_MEASURES = {
    "gain": ("se", "nats about which theory holds"),
    "parameter_gain": ("parameter_se", "nats about the parameters"),
    "gain_per_cost": ("gain_per_cost_se", "nats for each unit of cost"),
}


def plot_designs(result: Designs, *, backend: Backend = None) -> PlotCollection:
    """Plot the information gain of the best 15 designs, with two simulation errors either way.

    The dashed line is the entropy of the beliefs, which no gain about the theories can exceed.

    Parameters
    ----------
    result : Designs
        From `information_gain` or `search_design`.
    backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Designs)
    table = result.table.head(_MOST)
    names = labels(table.index, 34)
    measures = [x for x in _MEASURES if x in table and (x != "gain" or result.entropy > 0)]
    title = f"The best {_MOST} of {len(result.table):,} designs" * (len(result.table) > _MOST)
    data = table.set_axis(list(map(str, table.index))).rename_axis("design").to_xarray()
    canvas = Canvas(
        data,
        backend,
        rows_height(names, 28),
        ("measure", measures),
        title=title,
        caveat=result.caveat,
    )
    own = [Pen(PALETTE[4]), *[Pen(marks.GREY)] * (len(table) - 1)]
    for panel, measure in zip(canvas.panels, measures, strict=True):
        error, name = _MEASURES[measure]
        values, ceiling = table[measure].to_numpy(), [result.entropy] * (measure == "gain")
        span = marks.bar_limits(
            np.r_[values, ceiling], np.r_[table[error], [0] * len(ceiling)], 0.15 * len(measures)
        )
        across = panel.rows(names)
        if ceiling:
            panel.rule(result.entropy, across, dash=DASHED)
        marks.bars(panel, values, table[error], own, [f"{x:.3g}" for x in values], span)
        panel.frame(span)
        panel.name_axes(label(name, 60 // len(measures)))
    return canvas.finish()
