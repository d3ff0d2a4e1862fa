"""The main figures of a result that has no plot of its own, each with its error."""

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis.gaussian_reduction import Reduction, Search
from pymc_theories.analysis.peb import PEB
from pymc_theories.analysis.reduction import Reduced
from pymc_theories.display import Backend, cell_text
from pymc_theories.engine.evidence import Evidence
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Pen, expect, labels, noted

_MOST = 20


def plot_estimates(
    result: Evidence | Reduced | Reduction | Search | PEB, *, backend: Backend = None
) -> PlotCollection:
    """Plot a result's first 20 estimates, with two errors or posterior deviations either way.

    Parameters
    ----------
    result : Evidence, Reduced, Reduction, Search or PEB
        The estimates are the log evidence; each theory's or each effect's log Bayes factor; or the
        posterior means of the parameters.
    backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Evidence, Reduced, Reduction, Search, PEB)
    table, value, error, axis = _chosen(result)
    title = f"The first {_MOST} of {len(table):,}" * (len(table) > _MOST)
    table = table.head(_MOST)
    names, errors = labels(map(cell_text, table.index), 34), table.get(error, 0 * table[value])
    data = xr.Dataset({value: ("row", table[value]), error: ("row", errors)}, {"row": names})
    canvas = Canvas(data, backend, rows_height(names), title=noted(title, result.caveat).strip())
    [panel] = canvas.panels
    panel.rows(names)
    panel.frame(marks.estimates(panel, table[value], np.asarray(errors), [Pen()] * len(names)))
    panel.name_axes(axis)
    return canvas.finish()


def _chosen(
    result: Evidence | Reduced | Reduction | Search | PEB,
) -> tuple[pd.DataFrame, str, str, str]:
    """Give a table, its columns of values and of errors, and the name of the axis."""
    match result:
        case Evidence():
            return result.table, "log_evidence", "se", "log evidence, nats"
        case Reduction() | PEB():
            return result.table, "mean", "sd", "posterior mean"
        case _ if result.inclusion is not None:
            return result.inclusion, "log_bf", "se", "log Bayes factor of on over off, nats"
    return result.table, "log_bf", "log_bf_se", "log Bayes factor against the best, nats"
