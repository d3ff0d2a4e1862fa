"""How frequent each theory is among the units."""

from pymc_theories.analysis.random_effects import RandomEffects
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import DASHED, Colors, expect, pens, row_names

_SPAN = 0, 1.2
_TICKS = 0, 0.25, 0.5, 0.75, 1


def plot_frequencies(
    result: RandomEffects, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each theory's expected frequency, and the probability that it is the most frequent.

    The dashed line is chance. Error bars are numerical errors, and not the posterior's spread.

    Parameters
    ----------
    result : RandomEffects
        Or its ``families``.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, RandomEffects)
    table = result.table
    own = pens(table.index, colors)
    names = row_names(own)
    parts = {
        "frequency": "expected frequency",
        "protected_exceedance": "protected exceedance probability",
    }
    title = f"{len(result.attribution)} units, omnibus risk {result.omnibus_risk:.2g}"
    title += " (variational, so approximate)" * (result.method != "exact")
    canvas = Canvas(
        table.to_xarray(),
        backend,
        rows_height(names),
        ("part", list(parts)),
        title=title,
        caveat=result.caveat,
    )
    for panel, (part, name) in zip(canvas.panels, parts.items(), strict=True):
        panel.rule(1 / len(table), panel.rows(names), dash=DASHED)
        texts = [f"{x:.2f}" for x in table[part]]
        marks.bars(panel, table[part], table[f"{part}_se"], own.values(), texts, _SPAN)
        panel.frame(_SPAN)
        panel.ticks("x", _TICKS, [f"{x:g}" for x in _TICKS])
        panel.name_axes(name)
    return canvas.finish()
