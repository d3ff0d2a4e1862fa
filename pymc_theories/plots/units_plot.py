"""The evidence that each unit gives."""

import numpy as np

from pymc_theories.analysis.gaps import unit_log_bf
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import (
    DOWN,
    MOST_PANELS,
    TRIANGLE,
    Colors,
    Pen,
    expect,
    leading,
    table_pens,
)


def plot_units(
    result: ComparisonSummary,
    study: str | None = None,
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot each unit's log Bayes factor of the best theory over each rival.

    A bar has the colour of the theory that the unit favours. A cross at zero marks a doubtful fit,
    and a triangle at the edge a unit whose data are impossible under one of the two.

    Parameters
    ----------
    result : Comparison
    study : str, optional
        Needed if there are several.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table, units = leading(result.table, MOST_PANELS), result.units(study)
    if len(table) < 2:
        raise ValueError("This plot sets theories against one another. Compare two or more.")
    own = table_pens(table, colors)
    best, *rivals = table.index
    data = unit_log_bf(units, best, rivals)
    columns = 1 if len(rivals) <= 3 else 2
    title = "Log Bayes factor of " + own[best].label.replace("\n", " ")
    canvas = Canvas(data, backend, 190, ("theory", rivals), columns=columns, title=title)
    x = np.arange(units.sizes["unit"])
    half = 0.4 if len(x) <= 100 else 0.5
    for i, (panel, rival) in enumerate(zip(canvas.panels, rivals, strict=True)):
        gap, se, doubtful = (data[name].values[i] for name in ("log_bf", "se", "doubtful"))
        reach = marks.error_reach(se)
        span = limits(gap - reach, gap + reach, 0, below=0.1, above=0.1)
        favoured = np.where(gap > 0, own[best].color, own[rival].color)
        panel.boxes((x - half, x + half), (0, gap), favoured)
        panel.rule((-1, len(x)), 0)
        if (seen := reach > 0.005 * (span[1] - span[0])).any():
            panel.segments((x[seen], x[seen]), ((gap - reach)[seen], (gap + reach)[seen]), Pen(), 1)
        for sign, winner, marker in (1, best, TRIANGLE), (-1, rival, DOWN):
            if (certain := gap == sign * np.inf).any():
                edge = np.mean(span) + 0.46 * sign * (span[1] - span[0])
                panel.points(x[certain], edge, Pen(own[winner].color, "infinite", marker))
        if (crossed := doubtful | np.isnan(gap)).any():
            panel.points(x[crossed], 0, marks.DOUBTFUL)
        panel.frame((-0.6, len(x) - 0.4), span, f"over {own[rival].label}")
        marks.name_places(panel, units["unit"].values, 100 // columns)
        panel.name_axes("unit" * panel.is_lowest, "nats")
    return canvas.finish()
