"""The table of predictions, with what each claimed."""

import numpy as np
import xarray as xr

from pymc_theories.analysis.bets import Bet, bets
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, finite, rows_height
from pymc_theories.plots.style import (
    Colors,
    expect,
    label,
    labels,
    leading,
    nats_text,
    noted,
    row_names,
    table_pens,
)

GAIN, LOSS = "#2f86c8", "#e08214"
"""Blue and orange, which stay apart under every common colour blindness."""
_MOST_COLUMNS, _CHARACTERS = 4, 72
"""The columns of a panel, and the characters that fit across them all."""
_MOST_LINES = 4
_FULL_SHADE = 5
"""The scale reaches at least this many nats, so that a small claim never looks large."""
_BAR_HEIGHT, _BAR_REACH = 0.08, 0.48
_KEY = "Blue, with a bar to the right: the bet gained. Orange, with a bar to the left: it lost."


def plot_claims(
    result: ComparisonSummary, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each theory's bet on each effect, with the nats that the bet claimed.

    A bet that gained is blue and one that lost is orange, each deeper the more it claimed. A bar
    from the middle of the cell says the same without colour. A bet on a whole vector is scored
    once, in the vector's column. The first call fits the flipped theories, as `Comparison.claims`
    does.

    Parameters
    ----------
    result : Comparison
    colors, backend
        As for `plot_evidence`. All the cells share one scale, whatever the theories' colours.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table, studies = leading(result.table), result.predictions["tested_in"]
    if studies.empty:
        raise ValueError("No theory predicts anything about an effect, so nothing was claimed.")
    names = row_names(table_pens(table, colors))
    claims, errors, doubtful = (
        result.claims(statistic).loc[table.index] for statistic in ("claim", "se", "doubtful")
    )
    stated = bets(result, table.index)
    untested = [[studies.get((t, e)) == () for e in claims.columns] for t in claims.index]
    blocks = np.array_split(range(claims.shape[1]), -(-claims.shape[1] // _MOST_COLUMNS))
    width = min(_CHARACTERS // len(blocks[0]), 40)
    texts = np.vectorize(_cell, [object])(stated, claims, errors, doubtful, untested, width)
    size = np.log1p(np.abs(claims.values))
    size = np.clip(size / np.nanmax([np.log1p(_FULL_SHADE), *finite(size).ravel()]), 0, 1)
    reach = np.where(size > 0, _BAR_REACH * size * np.sign(claims.values), np.nan)
    shade = np.select([reach > 0, reach < 0], [GAIN, LOSS], marks.GREY)
    words = stated.map(lambda bet: bet.text)
    data = xr.Dataset({"claim": claims, "se": errors, "doubtful": doubtful, "bet": words})
    effects = np.array(labels(claims.columns, width))
    # The bars take the room of one more line.
    height = rows_height([f"{max(row, key=lambda x: x.count('\n'))}\n" for row in texts], 56) + 20
    height = max(height, rows_height(names))
    canvas = Canvas(data, backend, height, ("panel", range(len(blocks))), columns=1, title=_KEY)
    for panel, block in zip(canvas.panels, blocks, strict=True):
        marks.grid(panel, texts[:, block], shade[:, block], size[:, block])
        y, x = np.indices(texts[:, block].shape)
        ends, foot = np.sort([x, x + reach[:, block]], 0), y + 0.46
        panel.boxes((ends[0], ends[1]), (foot - _BAR_HEIGHT, foot), "#333333")
        panel.rows(names)
        panel.ticks("x", range(len(block)), effects[block].tolist())
    canvas.panels[-1].name_axes("effect, and the nats that each bet claimed over its opposite")
    return canvas.finish()


def _cell(bet: Bet, claim: float, se: float, doubtful: bool, untested: bool, width: int) -> str:
    text = "\n".join(label(line, width, _MOST_LINES) for line in bet.text.split("\n"))
    if not bet.is_scored:
        return noted(text, label(bet.elsewhere, width - 2))
    if untested:
        score = "untested"
    elif np.isfinite(claim):
        score = nats_text(claim, se, "+")
    else:
        score = "n/a" if np.isnan(claim) else "+∞" if claim > 0 else "−∞"
    return noted(f"{text}\n{score}", "doubtful" * bool(doubtful))
