"""How well a design finds the parameters that made its data."""

import pandas as pd

from pymc_theories.comparison.totals import choose
from pymc_theories.display import Backend
from pymc_theories.planning.recovery import Recovery
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import Colors, expect, label, pens

_MOST_PANELS = 24
_MOST_POINTS = 1000


def plot_parameters(
    result: Recovery, theory: str | None = None, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each parameter's posterior mean against the value that made the data.

    It shows up to 24 parameters, and up to 1,000 simulations of each. An axis spans the middle 99%.

    Parameters
    ----------
    result : Recovery
    theory : str, optional
        By default all the theories.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Recovery)
    own, summary = pens(result.confusion.index, colors), result.parameters
    if theory is not None:
        chosen = list(own)[choose("theory", theory, list(own))]
        summary = summary[summary.index.get_level_values("theory") == chosen]
    if summary.empty:
        raise ValueError("There is no free parameter to recover.")
    keys = list(summary.index[:_MOST_PANELS])
    title = f"The first {len(keys)} of {len(summary)} parameters" * (len(keys) < len(summary))
    groups = result.estimates.groupby(["theory", "parameter"])
    shown = [groups.get_group(key).head(_MOST_POINTS) for key in keys]
    facets = "panel", [": ".join(key) for key in keys]
    canvas = Canvas(
        pd.concat(shown).to_xarray(), backend, 280, facets, title=title, caveat=result.caveat
    )
    for panel, (name, parameter), rows in zip(canvas.panels, keys, shown, strict=True):
        span = limits(rows[["true", "estimate"]].quantile([0.005, 0.995]))
        panel.rule(span, span)
        panel.points(rows["true"], rows["estimate"], own[name], 3)
        correlation = summary["correlation"][name, parameter]
        panel.text(span[0], 0.07 * span[0] + 0.93 * span[1], f"r = {correlation:.2f}", "left")
        panel.frame(span, span, own[name].label)
        panel.name_axes(f"true {label(parameter, 24, 1)}", "estimate")
    return canvas.finish()
