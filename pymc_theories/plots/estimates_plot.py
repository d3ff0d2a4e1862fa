"""The main figures of a result that has no plot of its own, each with its error."""

import numpy as np
import pandas as pd

from pymc_theories.analysis.gaussian_reduction import Reduction, Search
from pymc_theories.analysis.peb import PEB
from pymc_theories.analysis.reduction import Reduced
from pymc_theories.analysis.robustness import Robustness
from pymc_theories.display import Backend, cell_text
from pymc_theories.engine.evidence import Evidence
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits, rows_height
from pymc_theories.plots.style import Pen, expect, labels, nats_text

_MOST = 20
_LEAST_ERROR = 1e-6
"""A smaller error is rounding."""


def plot_estimates(
    result: Evidence | Reduced | Reduction | Search | PEB | Robustness, *, backend: Backend = None
) -> PlotCollection:
    """Plot a result's first 20 estimates, with two errors or posterior deviations either way.

    Parameters
    ----------
    result : Evidence, Reduced, Reduction, Search, PEB or Robustness
        The estimates are the log evidence; each theory's or each effect's log Bayes factor; the
        posterior means of the parameters; or the winner's lead under each alternative checked.
    backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Evidence, Reduced, Reduction, Search, PEB, Robustness)
    table, axis = _estimates(result)
    title = f"The first {_MOST} of {len(table):,}" * (len(table) > _MOST)
    table = table.head(_MOST)
    names = [cell_text(name) for name in table.index]
    data = table.set_axis(names).rename_axis("row").to_xarray()
    rows = labels(names, 34)
    canvas = Canvas(data, backend, rows_height(rows), title=title, caveat=result.caveat)
    [panel] = canvas.panels

    values, errors = table.to_numpy(float).T
    reach, across = marks.error_reach(errors), panel.rows(rows)
    if isinstance(result, Evidence):
        # Zero means nothing here, so a nat either way sets the scale.
        landmarks = np.r_[values - 1, values + 1]
    else:
        landmarks = np.zeros(1)
        panel.rule(0, across)
    span = limits(values - reach, values + reach, landmarks, below=0.25, above=0.25)
    pens = [Pen(label="estimate")] * len(rows)
    marks.dots(panel, values, errors, pens, map(_text, values, errors, strict=True), span)
    panel.frame(span)
    panel.name_axes(axis)
    return canvas.finish()


def _estimates(
    result: Evidence | Reduced | Reduction | Search | PEB | Robustness,
) -> tuple[pd.DataFrame, str]:
    """Choose a column of values and one of errors, and name the axis."""
    if isinstance(result, Evidence):
        return result.table[["log_evidence", "se"]], "log evidence, nats"
    if isinstance(result, Reduction | PEB):
        return result.table[["mean", "sd"]], "posterior mean"
    if isinstance(result, Robustness):
        checked = result.table[["log_bf", "se"]]
        is_shown = checked["log_bf"].notna() | (np.arange(len(checked)) == 0)
        return checked[is_shown], "the winner's lead over its best rival, nats"
    if result.inclusion is None:
        return result.table[["log_bf", "log_bf_se"]], "log Bayes factor against the best, nats"
    # A Search is exact, and has no column of errors.
    inclusion = result.inclusion.reindex(columns=["log_bf", "se"], fill_value=0.0)
    return inclusion, "log Bayes factor of on over off, nats"


def _text(value: float, error: float) -> str:
    """Write as many decimals as the error needs, since a parameter may be on any scale."""
    digits = -int(np.floor(np.log10(error))) if _LEAST_ERROR < error < np.inf else 0
    return nats_text(value, error, digits=max(digits, 2))
