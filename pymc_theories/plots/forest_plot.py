"""Each published estimate, above the effect that the theories give on average."""

import numpy as np
import pandas as pd

from pymc_theories.analysis.meta_analysis import MetaAnalysis
from pymc_theories.display import Backend
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits, rows_height
from pymc_theories.plots.style import DIAMOND, PALETTE, Pen, expect, label

_MOST_NAMED = 40
_ROW = 24


def plot_forest(result: MetaAnalysis, *, backend: Backend = None) -> PlotCollection:
    """Plot each study's estimate and interval, and then the model-averaged effect.

    More than 40 studies go without their names, in order from the most precise.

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
    studies, effects = result.studies, result.table.loc["effect"]
    if is_named := len(studies) <= _MOST_NAMED:
        at, names = np.arange(len(studies), dtype=float), [label(x, 44, 1) for x in studies.index]
    else:
        studies = studies.sort_values("se", kind="stable")
        at, names = np.linspace(0, _MOST_NAMED - 1, len(studies)), [""] * _MOST_NAMED
        names[0], names[-1] = f"most precise of {len(studies):,} studies", "least precise"
    rows = [*names, "", *(f"effect, {x}" for x in effects.index)]
    both = pd.concat([studies, effects.rename(columns={"mean": "estimate"})])
    data = both[["estimate", "lower", "upper"]].rename_axis("row").reset_index().to_xarray()
    canvas = Canvas(data, backend, rows_height(rows, _ROW), caveat=result.caveat)
    [panel] = canvas.panels

    panel.rule(0, panel.rows(rows))
    pen, weight = Pen(label="published"), 1.0 if is_named else 0.4
    panel.segments((studies["lower"], studies["upper"]), (at, at), pen, 1.5 * weight, weight)
    panel.points(studies["estimate"], at, pen, 7 * weight)
    span = limits(both["lower"], both["upper"], both["estimate"], 0, above=0.4)
    for row, (_, x) in enumerate(effects.iterrows(), len(names) + 1):
        pen = Pen(PALETTE[0], rows[row], DIAMOND)
        panel.segments((x["lower"], x["upper"]), (row, row), pen, 3)
        panel.points(x["mean"], row, pen, 11)
        text = f"{x['mean']:.3g} [{x['lower']:.3g}, {x['upper']:.3g}]"
        panel.text(span[1], row, text.replace("-", "−"), "right")
    panel.frame(span)
    panel.name_axes(f"{result.scale}, with {100 * result.ci_prob:g}% intervals")
    return canvas.finish()
