"""The chance that a study is published, by its p value."""

import numpy as np

from pymc_theories.analysis.meta_analysis import MetaAnalysis
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection
from pymc_theories.plots.style import PALETTE, Pen, expect


def plot_weight_function(result: MetaAnalysis, *, backend: Backend = None) -> PlotCollection:
    """Plot the model-averaged weight function, with its interval.

    Each range of p values has the same width, so that the narrow ones show.

    Parameters
    ----------
    result : MetaAnalysis
    backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, MetaAnalysis)
    ranges = result.weights.reset_index()
    canvas = Canvas(ranges.rename_axis("range").to_xarray(), backend, 360, caveat=result.caveat)
    [panel], edges = canvas.panels, np.arange(len(ranges) + 1)
    pen = Pen(PALETTE[0], "posterior mean")

    panel.boxes((edges[:-1], edges[1:]), (ranges["lower"], ranges["upper"]), pen.color, 0.25)
    panel.line(edges.repeat(2)[1:-1], ranges["mean"].repeat(2), pen, 3)
    panel.ticks("x", edges, [f"{p:g}" for p in (0, *ranges["p up to"])])
    panel.frame((0, len(ranges)), marks.PROBABILITY)
    panel.name_axes(
        f"one-sided p value, for a {result.direction} effect",
        f"relative chance of publication,\nwith a {100 * result.ci_prob:g}% interval",
    )
    return canvas.finish()
