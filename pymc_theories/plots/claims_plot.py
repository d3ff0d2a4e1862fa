"""The table of predictions, with what each claimed."""

import numpy as np
import xarray as xr

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, finite, rows_height
from pymc_theories.plots.style import (
    Colors,
    expect,
    labels,
    leading,
    nats_text,
    noted,
    row_names,
    table_pens,
)

_MOST_COLUMNS = 5
_STANCES = {
    "holds": "holds",
    "present": "present",
    "absent": "absent",
    "agnostic": "no bet",
    "": "no bet",
}


def plot_claims(
    result: ComparisonSummary, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each theory's bet on each effect, with the nats that the bet claimed.

    A bet that gained has its theory's colour and one that lost is grey, each deeper the more it
    claimed. The first call fits the flipped theories, as `Comparison.claims` does.

    Parameters
    ----------
    result : Comparison
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table, stances = leading(result.table), result.predictions["stance"]
    studies = result.predictions["tested_in"]
    if stances.empty:
        raise ValueError("No theory predicts anything about an effect, so nothing was claimed.")
    claims, errors, doubtful = (
        result.claims(statistic).loc[table.index] for statistic in ("claim", "se", "doubtful")
    )
    bets = np.array(
        [[_STANCES[stances.get((t, e), "")] for e in claims.columns] for t in claims.index], object
    )
    untested = [[studies.get((t, e)) == () for e in claims.columns] for t in claims.index]
    texts = np.vectorize(_cell, [object])(bets, claims, errors, doubtful, untested)
    own = table_pens(table, colors)
    names = row_names(own)
    shade = np.where(claims.values > 0, [[pen.color] for pen in own.values()], marks.GREY)
    size = np.log1p(np.abs(claims.values))
    size /= np.nanmax([np.log1p(5), *finite(size).ravel()])
    data = xr.Dataset(
        {"claim": claims, "se": errors, "doubtful": doubtful, "bet": (("theory", "effect"), bets)}
    )
    blocks = np.array_split(range(claims.shape[1]), -(-claims.shape[1] // _MOST_COLUMNS))
    effects = np.array(labels(claims.columns, min(80 // len(blocks[0]), 40)))
    height = rows_height(names, 56 if doubtful.values.any() else 44) + 20
    canvas = Canvas(data, backend, height, ("panel", range(len(blocks))), columns=1)
    for panel, block in zip(canvas.panels, blocks, strict=True):
        marks.grid(panel, texts[:, block], shade[:, block], size[:, block])
        panel.rows(names)
        panel.ticks("x", range(len(block)), effects[block].tolist())
    canvas.panels[-1].name_axes("effect, and the nats that each bet claimed over its opposite")
    return canvas.finish()


def _cell(bet: str, claim: float, se: float, doubtful: bool, untested: bool) -> str:
    if bet == "no bet":
        return bet
    if untested:
        score = "untested"
    elif np.isfinite(claim):
        score = nats_text(claim, se, "+")
    else:
        score = "n/a" if np.isnan(claim) else "+∞" if claim > 0 else "−∞"
    return noted(f"{bet}\n{score}", "doubtful" * bool(doubtful))
