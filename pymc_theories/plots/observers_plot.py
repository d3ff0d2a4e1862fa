"""Each party's beliefs as the data come in."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_theories.analysis.observers import Observers
from pymc_theories.analysis.probabilities import Weights, posterior_probabilities
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend, caveat_text
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import Colors, caveats, expect, labels, pens


def plot_observers(
    result: ComparisonSummary | Observers,
    priors: Mapping[Any, Weights] | None = None,
    by: Literal["unit", "study"] = "unit",
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot each party's probabilities of the theories, from its own prior onwards.

    Parameters
    ----------
    result : Comparison or Observers
        A comparison gives the beliefs after every step, and an `Observers` before and after only.
    priors : mapping, optional
        For a comparison: ``{party: {theory: weight}}``.
    by : {"unit", "study"}
        The size of a step.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary, Observers)
    if isinstance(result, Observers) != (priors is None):
        raise TypeError(
            "Give a Comparison with priors={party: {theory: weight}}, or an Observers alone."
        )
    if isinstance(result, Observers):
        prior, path, notes = result.prior, None, None
        title = caveat_text(result.caveat).strip()
        after = np.array([result.posterior, result.se])[:, :, None]
    else:
        prior, notes = result.observers(priors or {}).prior, caveats(result.table)
        title = ""
        path = result.trajectory(by).sel(theory=list(prior.columns)).transpose("step", "theory")
        after = np.array(
            posterior_probabilities(path["log_evidence"], path["se"], np.log(prior.values)[:, None])
        )
    dims = ("party", "step", "theory")
    data = xr.Dataset(
        {
            "prior": (dims[::2], prior.values),
            "probability": (dims, after[0]),
            "se": (dims, after[1]),
        },
        {"party": list(prior.index), "theory": list(prior.columns)},
    )
    own, steps = pens(prior.columns, colors, notes), after.shape[2]
    canvas = Canvas(data, backend, 280, ("party", prior.index), 2, title)
    for i, (panel, party) in enumerate(zip(canvas.panels, labels(prior.index, 36), strict=True)):
        for j, pen in enumerate(own.values()):
            marks.path_line(panel, after[0, i, :, j], after[1, i, :, j], prior.values[i, j], pen)
        span = -0.03, 1.03
        panel.frame(limits(0, steps, below=0.02, above=0.04), span, party)
        if path is None:
            panel.ticks("x", [0, 1], ["before", "after"])
        else:
            marks.name_steps(panel, path, span, 70 // canvas.columns, canvas.is_lowest(i))
        panel.name_axes(y="probability" * canvas.is_left(i))
    canvas.legend(own.values())
    return canvas.finish()
