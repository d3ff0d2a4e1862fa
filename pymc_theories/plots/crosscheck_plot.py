"""Every method's value for the same evidence."""

from pymc_theories.analysis.crosscheck import CrossCheck
from pymc_theories.analysis.gaps import method_offsets
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits, rows_height
from pymc_theories.plots.style import DASHED, Colors, Pen, expect, labels, nats_text, noted, pens

_LEAST_SPAN = 0.1


def plot_crosscheck(
    result: CrossCheck, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot how far each method lies from the sampling estimates, with a panel for each theory.

    The number beside a dot is the method's log evidence. A lower bound belongs left of the line.

    Parameters
    ----------
    result : CrossCheck
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, CrossCheck)
    table, tables, own = result.table, {"": result.table}, {"": Pen()}
    if table.index.nlevels > 1:
        own = pens(table.index.unique("theory"), colors)
        tables = {theory: table.loc[theory] for theory in own}
    names = {
        theory: [
            noted(text, "doubtful" if doubt else kind * (kind not in ("exact", "estimate")))
            for text, kind, doubt in zip(
                labels(rows.index, 18), rows["kind"].fillna(""), rows["doubt"], strict=True
            )
        ]
        for theory, rows in tables.items()
    }
    data = table[["log_evidence", "se", "gap"]].to_xarray()
    height = max(map(rows_height, names.values()))
    # Each panel names its own rows, since doubts differ between theories.
    canvas = Canvas(data, backend, height, ("theory", list(tables)), columns=1)
    for panel, (theory, rows) in zip(canvas.panels, tables.items(), strict=True):
        values, errors = rows["log_evidence"].to_numpy(float), rows["se"].to_numpy(float)
        is_judged = rows["gap"].notna().any()
        offsets = method_offsets(rows).to_numpy()
        reach = marks.error_reach(errors)
        span = limits(offsets - reach, offsets + reach, -_LEAST_SPAN, _LEAST_SPAN / 4)
        across = panel.rows(names[theory])
        if is_judged:
            panel.rule(0, across, dash=DASHED)
        texts = [nats_text(x, se, digits=3) for x, se in zip(values, errors, strict=True)]
        marks.dots(panel, offsets, errors, [own[theory]] * len(rows), texts, span)
        panel.frame(span, title=own[theory].label)
        panel.name_axes(
            "nats from the sampling estimates" if is_judged else "nats from the highest"
        )
    return canvas.finish()
