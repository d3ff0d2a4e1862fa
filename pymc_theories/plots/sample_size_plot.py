"""The chance of each outcome at each size of a study."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from pymc_theories.analysis.running_probabilities import cumulative_stopping
from pymc_theories.display import Backend
from pymc_theories.planning.sample_size import SampleSize
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection
from pymc_theories.plots.style import DASHED, DOTTED, FAINT, INK, Colors, Pen, expect, pens

_FIXED = ("strong", "inconclusive", "misleading")
_SEQUENTIAL = ("right", "continuing", "wrong")
_MOST_COLUMNS = 3
"""More panels than this in a row leave no room for their ticks."""


def plot_sample_size(
    result: SampleSize, *, sequential: bool = False, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot the chances of strong, inconclusive and misleading evidence, under each truth.

    Where both subjects and trials vary, each number of trials has a panel of its own.

    Parameters
    ----------
    result : SampleSize
    sequential : bool
        Whether to plot the stopping distribution instead: the chances that a study which looks at
        each size has stopped by then and is right, has stopped and is wrong, or is continuing.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, SampleSize)
    along, facets = _facets(result)
    table, chances, outcomes = result.table, result.table, _FIXED
    if sequential:
        if result.stopping is None:
            raise ValueError("These sizes give no stopping distribution. Give sample_size a Study.")
        table, outcomes = result.stopping[list(_SEQUENTIAL)].copy(), _SEQUENTIAL
        chances = cumulative_stopping(table, along)
    own, sizes = (
        pens(table.index.unique("truth"), colors),
        table.index.unique(along).to_numpy(float),
    )
    title = (
        f"{'Stopping at' if sequential else 'The chance of'} a Bayes factor of {result.threshold:g}"
    )
    title += ", with each theory as the truth"
    columns = 2 if len(facets) in (2, 4) else 3
    if len(own) < len(facets) <= _MOST_COLUMNS * len(own):
        columns = len(facets) // len(own)
    names = [f"{truth}{note}" for truth, note, _ in facets]
    canvas = Canvas(
        table.to_xarray(),
        backend,
        270,
        ("truth", names),
        columns=columns,
        title=title,
        caveat=result.caveat,
    )
    (across, is_log), span = marks.setting_limits(sizes), marks.PROBABILITY
    for panel, (truth, note, chosen) in zip(canvas.panels, facets, strict=True):
        rows, pen = chances[chosen], own[truth]
        for outcome, line in zip(outcomes, _pens(outcomes, pen.color), strict=True):
            chance = rows[outcome].to_numpy()
            if not sequential:
                reach = marks.error_reach(rows[f"{outcome}_se"])
                panel.band(sizes, chance - reach, chance + reach, line, 0.2)
            panel.line(sizes, chance, line)
            panel.points(sizes, chance, line, 6 if len(sizes) <= 15 else 2)
        if not sequential:
            panel.rule(across, result.goal)
            if (smallest := _smallest(result, rows.index[0], along)) is not None:
                panel.line([smallest] * 2, span, Pen(FAINT, "smallest"), 1)
        panel.frame(across, span, pen.label + note, is_log)
        if len(sizes) <= 6:
            panel.ticks("x", sizes, [f"{size:,.0f}" for size in sizes])
        panel.name_axes(along * panel.is_lowest, "chance")
    keys = _pens(outcomes, INK)
    canvas.legend([replace(keys[0], label=f"{outcomes[0]}\n(in colour)"), *keys[1:]], width=2)
    return canvas.finish()


def _facets(result: SampleSize) -> tuple[str, list[tuple[str, str, Any]]]:
    """Choose the x axis, and give each panel's truth, the end of its title and its rows."""
    index = result.table.index
    truths, along = index.get_level_values("truth"), str(index.names[1])
    if along == "subjects" and len(index.unique("subjects")) == 1 < len(index.unique("trials")):
        along = "trials"
    if along != "subjects" or len(index.unique("trials")) == 1:
        return along, [(truth, "", truths == truth) for truth in truths.unique()]
    trials = index.get_level_values("trials")
    return along, [
        (truth, f", {count} trials", (truths == truth) & (trials == count))
        for truth, count in product(truths.unique(), trials.unique())
    ]


def _smallest(result: SampleSize, key: Any, along: str) -> int | None:
    """Find the least size that reaches the goal among the designs of the row `key`'s panel."""
    if along != "subjects" or result.designs is None:
        return result.smallest
    return min(
        (subjects for subjects, trials in result.designs.index if trials <= key[2]), default=None
    )


def _pens(outcomes: Sequence[str], color: str) -> list[Pen]:
    return [
        Pen(color, outcomes[0]),
        Pen(marks.GREY, outcomes[1], dash=DASHED),
        Pen(INK, outcomes[2], dash=DOTTED),
    ]
