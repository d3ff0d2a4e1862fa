"""Each theory's evidence against Kass and Raftery's bands."""

import numpy as np

from pymc_theories.analysis.ranking import BANDS
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import Backend
from pymc_theories.plots import marks
from pymc_theories.plots.canvas import Canvas, Panel, PlotCollection, finite, rows_height
from pymc_theories.plots.style import Colors, expect, leading, nats_text, row_names, table_pens

_KNEE = max(BANDS.values())
_LONGEST_LINEAR = 25


def plot_evidence(
    result: ComparisonSummary, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot each theory's log Bayes factor against the best, over Kass and Raftery's bands.

    Error bars reach two standard errors either way. If a gap exceeds 25 nats, the axis is
    logarithmic beyond 5 nats, so that the bands stay visible.

    Parameters
    ----------
    result : Comparison
    colors : mapping, optional
        From theory to ``"#rrggbb"``, in place of `theory_colors`.
    backend : {"matplotlib", "plotly"}, optional
        By default ArviZ's ``rcParams["plot.backend"]``.

    Returns
    -------
    arviz_plots.PlotCollection
        Its ``data`` holds the numbers shown.
    """
    expect(result, ComparisonSummary)
    table = leading(result.table)
    own = table_pens(table, colors)
    names = row_names(own)
    canvas = Canvas(table[["log_bf", "log_bf_se"]].to_xarray(), backend, rows_height(names) + 30)
    [panel] = canvas.panels

    gaps, errors = table["log_bf"].to_numpy(), table["log_bf_se"].to_numpy()
    leader = "best of those known" if table["log_evidence"].isna().any() else "best"
    texts = [
        leader if grade == "best" and gap == 0 else nats_text(gap, se)
        for gap, se, grade in zip(gaps, errors, table["evidence_against"], strict=True)
    ]
    texts = np.where(table["log_evidence"] == -np.inf, nats_text(-np.inf), texts).tolist()
    widest = np.nanmax([_KNEE + 1, *-finite(gaps)])
    if is_squeezed := widest > _LONGEST_LINEAR:
        gaps, errors = _squeeze(panel, gaps, errors, widest)
        widest = 3 * _KNEE
    reach = marks.error_reach(errors)
    left = -1.06 * np.nanmax([widest, *finite(reach - gaps)])
    span = left, np.nanmax([-0.04 * left, *finite(reach + gaps)])
    marks.shade_bands(panel, panel.rows(names), -left, upright=True)
    marks.dots(panel, gaps, errors, own.values(), texts, span)
    panel.frame(span)
    panel.name_axes(
        "log Bayes factor against the best, nats"
        + f" (log scale beyond −{_KNEE:g})" * int(is_squeezed)
    )
    canvas.legend(marks.band_keys(), "Evidence against", 12)
    return canvas.finish()


def _squeeze(
    panel: Panel, gaps: np.ndarray, errors: np.ndarray, widest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Tick an axis that is logarithmic beyond the bands, and place gaps and errors on it."""
    # The logarithmic part is twice as long as the linear one, however many decades it spans.
    decades, stretch = np.log10(widest / _KNEE), 2 * _KNEE / np.log(widest / _KNEE)

    def place(gap: np.ndarray) -> np.ndarray:
        return np.where(gap < -_KNEE, -_KNEE - stretch * np.log(np.maximum(-gap / _KNEE, 1)), gap)

    powers = 10.0 ** np.arange(1, np.log10(widest) + 1e-9, np.ceil(decades / 5))
    if decades < 2.5:
        powers = np.outer(powers, [1, 3]).ravel()
    has_room = (place(-powers) < -_KNEE - 0.8) & (powers <= widest)
    ticks = -np.r_[list(BANDS.values()), powers[has_room]]
    panel.ticks("x", place(ticks), [f"{x + 0:g}".replace("-", "−") for x in ticks])
    return place(gaps), errors * np.where(gaps < -_KNEE, stretch / np.maximum(-gaps, _KNEE), 1)
