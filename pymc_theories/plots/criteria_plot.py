"""The evidence beside LOO, AIC and BIC."""

import numpy as np
import pandas as pd

from pymc_theories.analysis.criteria import Criteria
from pymc_theories.analysis.gaps import criteria_gaps
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Colors, expect, nats_text, noted, row_names, table_pens

_TITLES = {"log_evidence": "Evidence", "elpd_loo": "LOO", "aic": "−AIC / 2", "bic": "−BIC / 2"}


def plot_criteria(
    result: Criteria, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot how far each theory trails the best by evidence, LOO, AIC and BIC, all in nats.

    Parameters
    ----------
    result : Criteria
        From `Comparison.criteria`.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Criteria)
    table = result.table
    own = table_pens(table, colors)
    names = row_names(own)
    behind = criteria_gaps(table)
    canvas = Canvas(
        behind.to_xarray(), backend, rows_height(names), ("criterion", list(_TITLES)), columns=4
    )
    for panel, (column, title) in zip(canvas.panels, _TITLES.items(), strict=True):
        values = behind[column].to_numpy()
        texts = [
            "best" if x == 0 else "n/a" if np.isnan(x) else nats_text(x, digits=1) for x in values
        ]
        span = marks.bar_limits(values)
        panel.rule(0, panel.rows(names))
        marks.bars(panel, values, 0.0, own.values(), texts, span)
        panel.frame(span, title=_loo_title(table) if column == "elpd_loo" else title)
        panel.name_axes("nats")
    return canvas.finish()


def _loo_title(table: pd.DataFrame) -> str:
    left_out = table.attrs.get("leave_out", "row")
    title = "LOO" if left_out == "row" else f"LOO by {left_out}"
    return noted(title, "high Pareto k" if table["bad_k"].gt(0).any() else "")
