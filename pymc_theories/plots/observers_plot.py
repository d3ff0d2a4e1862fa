"""Each party's beliefs as the data come in."""

from collections.abc import Mapping
from typing import Any, Literal

from pymc_theories.analysis.observers import Observers
from pymc_theories.analysis.probabilities import Weights
from pymc_theories.analysis.running_probabilities import final_beliefs, running_beliefs
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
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
        data, caveat = final_beliefs(result), result.caveat
    else:
        prior, path = result.observers(priors or {}).prior, result.trajectory(by)
        data, caveat, notes = running_beliefs(prior, path), "", caveats(result.table)
    own, steps = pens(prior.columns, colors, notes), data.sizes["step"]
    canvas = Canvas(data, backend, 280, ("party", prior.index), columns=2, caveat=caveat)
    for i, (panel, party) in enumerate(zip(canvas.panels, labels(prior.index, 36), strict=True)):
        for j, pen in enumerate(own.values()):
            belief = data.isel(party=i, theory=j)
            marks.path_line(panel, belief["probability"], belief["se"], belief["prior"].item(), pen)
        panel.frame(limits(0, steps, below=0.02, above=0.04), marks.PROBABILITY, party)
        if path is None:
            panel.ticks("x", [0, 1], ["before", "after"])
        else:
            marks.name_steps(panel, path, marks.PROBABILITY, 70 // canvas.columns)
        panel.name_axes(y="probability")
    canvas.legend(own.values())
    return canvas.finish()
