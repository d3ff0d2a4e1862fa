"""The data against each theory's predictions."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from pymc_theories.analysis import predictive_checks
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots.canvas import Canvas, Limits, Panel, PlotCollection, limits
from pymc_theories.plots.style import MOST_PANELS, Colors, Pen, expect, label, leading, table_pens

_MOST_IN_ORDER = 60


def plot_predictive(
    result: ComparisonSummary,
    study: str | None = None,
    variable: str | None = None,
    unit: Hashable | None = None,
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot the observations over what each theory predicted before the data, and after.

    The bands hold 50% and 95% of the predictions, around their median. More than 60 observations
    are put in the order of the theories' mean posterior prediction. Outcomes that are all 0 or 1
    are averaged in up to 12 bins, beside a line at the predicted share of ones.

    Parameters
    ----------
    result : Comparison
    study : str, optional
        Needed if there are several.
    variable : str, optional
        An observed variable. By default each theory's first.
    unit : optional
        One unit's label. By default all the units.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table, everything = leading(result.table, MOST_PANELS), result.predictive(study)
    table = table[table.index.isin(everything["theory"].values)]
    everything = everything.sel(theory=list(table.index))
    data = predictive_checks.select_observations(everything, variable, unit)
    name = label(variable or predictive_checks.observed_variables(everything)[0], 30, 1)
    count, across = data.sizes["observation"], "observation"
    if count > _MOST_IN_ORDER:
        data = predictive_checks.sort_by_prediction(data)
        across = "observations, by mean prediction"
    x = np.arange(count) + 1.0
    if is_binary := predictive_checks.has_binary_outcomes(data):
        data, x = predictive_checks.binned_means(data)
        name = f"share of ones in {name}"

    own = table_pens(table, colors)
    facets = [(theory, stage) for theory in own for stage in ("prior", "posterior")]
    canvas = Canvas(
        data,
        backend,
        190,
        ("panel", [": ".join(x) for x in facets]),
        columns=2,
        title=f"The data ({name}) and each theory's predictions",
    )
    for panel, (theory, stage) in zip(canvas.panels, facets, strict=True):
        part, pen = data.sel(theory=theory, stage=stage), own[theory].plain
        if is_binary:
            panel.line(x, part["expected"], pen)
            panel.points(x, part["expected"], pen, 5)
            span = -0.05, 1.05
        else:
            _bands(panel, x, part["predicted"].transpose("quantile", ...).values, pen)
            span = _span(data, stage)
        panel.points(
            x, part["observed"], Pen(label="observed"), 6 if len(x) <= _MOST_IN_ORDER else 2.5
        )
        if part["expected"].isnull().all():
            panel.text(
                (count + 1) / 2, 0.1 * span[0] + 0.9 * span[1], f"no {stage} to predict from"
            )
        panel.frame((0.4, count + 0.6), span, f"{stage.capitalize()} of {pen.label}")
        if count <= 12:
            panel.ticks("x", range(1, count + 1), [str(i + 1) for i in range(count)])
        panel.name_axes(across * panel.is_lowest)
    return canvas.finish()


def _span(data: xr.Dataset, stage: str) -> Limits:
    """Let a vague prior's bands run off the panel, or else the data would shrink to a line."""
    observed, fitted = data["observed"].values, data["predicted"].sel(stage="posterior").values
    predicted = data["predicted"].sel(stage=stage).values
    low, high = limits(observed, fitted, below=0.5, above=0.5)
    return limits(observed, np.median(predicted, axis=(1, 2)), predicted.clip(low, high))


def _bands(panel: Panel, x: np.ndarray, quantiles: np.ndarray, pen: Pen) -> None:
    """Draw each observation's intervals across its own width, since neighbours may be unrelated."""
    edges, steps = np.c_[x - 0.5, x + 0.5].ravel(), np.repeat(quantiles, 2, axis=1)
    for i in range(len(steps) // 2):
        panel.band(edges, steps[i], steps[-1 - i], pen, 0.3)
    panel.line(edges, steps[len(steps) // 2], pen, 1.5 if len(x) <= _MOST_IN_ORDER else 0.7)
