"""Published estimates against their standard errors."""

import numpy as np
import xarray as xr

from pymc_theories.analysis.meta_analysis import AVERAGED, MetaAnalysis
from pymc_theories.display import Backend
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import DASHED, DOTTED, PALETTE, Pen, expect

_FEW = 60


def plot_funnel(result: MetaAnalysis, *, backend: Backend = None) -> PlotCollection:
    """Plot the studies against the funnel that they would fill if every result were published.

    Selection shows as studies that crowd just beyond a line of significance.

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
    studies, funnel = result.studies, result.funnel
    data = xr.Dataset(
        {name: ("study", studies[name].to_numpy()) for name in ("estimate", "se")}
        | {name: ("level", x.to_numpy()) for name, x in funnel.items()},
        {"study": studies.index.to_numpy(), "level": funnel.index.to_numpy()},
    )
    canvas = Canvas(data, backend, 420, caveat=result.caveat)
    [panel], errors = canvas.panels, funnel.index.to_numpy()
    mean = Pen(PALETTE[0], "averaged effect")
    edge = Pen(
        PALETTE[0], f"{100 * result.ci_prob:g}% of studies,\nif all were published", dash=DASHED
    )
    significant = Pen(PALETTE[2], "two-sided p = .05", dash=DOTTED)

    panel.line(np.full(len(errors), result.table["mean"]["effect", AVERAGED]), errors, mean)
    for side, name in (-1, "lower"), (1, "upper"):
        panel.line(funnel[name], errors, edge)
        panel.line(side * funnel["significant"], errors, significant)
    size = 8 if len(studies) <= _FEW else 4
    panel.points(studies["estimate"], studies["se"], Pen(label="published"), size)
    span = limits(studies["estimate"], funnel["lower"], funnel["upper"], 0)
    panel.frame(span, (errors[-1], 0))
    of = " of Fisher's z" * (result.scale != "estimate")
    panel.name_axes(result.scale, f"standard error{of}")
    canvas.legend([mean, edge, significant], width=2)
    return canvas.finish()
