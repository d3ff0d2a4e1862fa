"""The evidence beside LOO, AIC and BIC."""

import numpy as np

from pymc_theories.analysis.criteria import Criteria
from pymc_theories.analysis.gaps import criteria_gaps
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Colors, caveats, expect, nats_text, noted, pens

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
    own = list(pens(table.index, colors, caveats(table)).values())
    names = [pen.label for pen in own]
    behind = criteria_gaps(table)
    canvas = Canvas(
        behind.to_xarray(), backend, rows_height(names), ("criterion", list(_TITLES)), 4
    )
    for i, (panel, (column, title)) in enumerate(zip(canvas.panels, _TITLES.items(), strict=True)):
        values = behind[column].to_numpy()
        texts = [
            "best" if x == 0 else "n/a" if np.isnan(x) else nats_text(x, digits=1) for x in values
        ]
        span = marks.bar_limits(values)
        panel.rule(0, panel.rows(names, canvas.is_left(i)))
        marks.estimates(panel, values, 0.0, own, texts, True, span)
        is_shaky = column == "elpd_loo" and (table["bad_k"] > 0).any()
        if column == "elpd_loo" and (left_out := table.attrs.get("leave_out", "row")) != "row":
            title = f"{title} by {left_out}"
        panel.frame(span, title=noted(title, "high Pareto k" * bool(is_shaky)))
        panel.name_axes("nats")
    return canvas.finish()
