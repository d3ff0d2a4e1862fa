"""How the evidence accumulates over units and studies."""

from typing import Literal

import numpy as np
import pandas as pd

from pymc_theories.analysis.gaps import running_log_bf
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import DOWN, Colors, Pen, expect, leading, table_pens


def plot_trajectory(
    result: ComparisonSummary,
    by: Literal["unit", "study"] = "unit",
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot the running evidence against the final winner, and each theory's running probability.

    A triangle at the foot marks the step where the data become impossible under its theory.

    Parameters
    ----------
    result : Comparison
    by : {"unit", "study"}
        The size of a step.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table = leading(result.table)
    path, own = result.trajectory(by), table_pens(table, colors)
    data = path[["probability", "probability_se"]].assign(running_log_bf(path, table.index[0]))
    weights = pd.Series(result._totals.weights, result._totals.theories)
    parts = {
        "log_bf": (
            "log Bayes factor against\nthe final best, nats",
            0 * weights,
            limits(data["log_bf"].sel(theory=list(own)), 0),
        ),
        "probability": ("probability", weights / weights.sum(), marks.PROBABILITY),
    }
    canvas = Canvas(data, backend, 270, ("part", list(parts)), columns=1)
    for panel, (part, (name, start, span)) in zip(canvas.panels, parts.items(), strict=True):
        for theory, pen in reversed(own.items()):
            line = data.sel(theory=theory)
            marks.path_line(panel, line[part], line[f"{part}_se"], start[theory], pen)
            if len(ruled_out := np.flatnonzero(line[part] == -np.inf)):
                foot = 0.97 * span[0] + 0.03 * span[1]
                panel.points(ruled_out[0] + 1, foot, Pen(pen.color, pen.label, DOWN), 11)
        panel.frame(limits(0, path.sizes["step"], below=0, above=0.02), span)
        marks.name_steps(panel, path, span, 70)
        panel.name_axes(y=name)
    canvas.legend(own.values())
    return canvas.finish()
