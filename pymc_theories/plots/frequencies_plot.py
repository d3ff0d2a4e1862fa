"""How frequent each theory is among the units."""

from pymc_theories.analysis.random_effects import RandomEffects
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Colors, expect, noted, pens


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
    own = list(pens(table.index, colors).values())
    names = [pen.label for pen in own]
    parts = {
        "frequency": "expected frequency",
        "protected_exceedance": "protected exceedance probability",
    }
    title = f"{len(result.attribution)} units, omnibus risk {result.omnibus_risk:.2g}"
    title += " (variational, so approximate)" * (result.method != "exact")
    title = noted(title, result.caveat)
    canvas = Canvas(table.to_xarray(), backend, rows_height(names), ("part", list(parts)), 2, title)
    for i, (panel, (part, name)) in enumerate(zip(canvas.panels, parts.items(), strict=True)):
        panel.rule(1 / len(table), panel.rows(names, canvas.is_left(i)), dash=1)
        marks.shares(panel, table[part], table[f"{part}_se"], own)
        panel.name_axes(name)
    return canvas.finish()
