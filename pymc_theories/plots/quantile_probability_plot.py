"""Quantiles of response time against the probability of the response."""

from dataclasses import replace

from pymc_theories.display import Backend
from pymc_theories.planning.quantile_probability import QUANTILES, QuantileProbabilities
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits
from pymc_theories.plots.style import CROSS, MOST_PANELS, expect, label, leading, noted, pens

_HEIGHT = 380
_SPANNED = ["observed", "mean"]


def plot_quantile_probabilities(
    result: QuantileProbabilities, *, backend: Backend = None
) -> PlotCollection:
    """Plot five quantiles of each response's times, above the probability of that response.

    There is a panel for each theory, up to 20, and a colour for each condition. Crosses are the
    data. Dots are the means of the simulations, and bars their central intervals.

    Parameters
    ----------
    result : QuantileProbabilities
    backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, QuantileProbabilities)
    table, statistics = leading(result.table, MOST_PANELS), result.statistics
    is_time = statistics.index.isin(list(QUANTILES), "statistic")
    times, chances = (statistics[x].droplevel("statistic") for x in (is_time, ~is_time))
    times = times.join(chances.add_prefix("chance_"))
    own, span = pens(statistics.index.unique("condition")), limits(times[_SPANNED])
    facets = "theory", list(table.index)
    data = statistics.to_xarray()
    canvas = Canvas(data, backend, _HEIGHT, facets, columns=2, caveat=result.caveat)
    for panel, (theory, found) in zip(canvas.panels, table.iterrows(), strict=True):
        for condition, rows in times[times.index.isin([theory], "theory")].groupby("condition"):
            pen, x, y = own[condition].plain, rows["chance_mean"], rows["mean"]
            panel.segments((x, x), (rows["lower"], rows["upper"]), pen, 1.5, 0.6)
            panel.segments((rows["chance_lower"], rows["chance_upper"]), (y, y), pen, 1.5, 0.6)
            panel.points(x, y, pen, 5)
            panel.points(rows["chance_observed"], rows["observed"], replace(pen, marker=CROSS), 7)
        state = "falsified" if found["falsified"] else "stands"
        panel.frame(
            (-0.03, 1.03), span, noted(label(theory, 40, 1), f"{state}, p = {found['p']:.2g}")
        )
        panel.name_axes("probability of the response" * panel.is_lowest, "response time (s)")
    canvas.legend(pen.plain for pen in own.values())
    return canvas.finish()
