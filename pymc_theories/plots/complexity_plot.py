"""The split of each theory's evidence into accuracy and complexity."""

from pymc_theories.analysis.gaps import evidence_parts
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, rows_height
from pymc_theories.plots.style import Colors, expect, leading, nats_text, row_names, table_pens


def plot_complexity(
    result: ComparisonSummary, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot Occam's razor: how well each theory fits, what it pays for that, and what is left.

    Accuracy and log evidence are both measured from the best log evidence, so that in each row the
    first bar minus the second is the third.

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
    table = leading(result.table)
    own = table_pens(table, colors)
    names = row_names(own)
    shown = evidence_parts(table)
    parts = {
        "accuracy": ("Accuracy", "nats from the best evidence"),
        "complexity": ("minus complexity", "nats from prior to posterior"),
        "log_bf": ("gives the evidence", "nats from the best evidence"),
    }
    canvas = Canvas(shown.to_xarray(), backend, rows_height(names) + 20, ("part", list(parts)))
    for panel, (part, (title, unit)) in zip(canvas.panels, parts.items(), strict=True):
        values, errors = shown[part].to_numpy(), shown[f"{part}_se"].to_numpy()
        span = marks.bar_limits(values, errors)
        panel.rule(0, panel.rows(names))
        marks.bars(panel, values, errors, own.values(), map(nats_text, values), span)
        panel.frame(span, title=title)
        panel.name_axes(unit)
    return canvas.finish()
