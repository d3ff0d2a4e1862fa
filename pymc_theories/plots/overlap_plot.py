"""The observations that each theory predicts, before any data."""

import numpy as np

from pymc_theories.display import Backend
from pymc_theories.planning.overlaps import Overlap
from pymc_theories.planning.predicted import SUMMARY
from pymc_theories.plots.canvas import PlotCollection
from pymc_theories.plots.ridges import prior_ridges
from pymc_theories.plots.style import Colors, expect

_MOST_PANELS, _MOST_SUMMARIES = 8, 4


def plot_overlap(
    result: Overlap, *, colors: Colors = None, backend: Backend = None
) -> PlotCollection:
    """Plot what each theory predicts of the study's summaries, and of its single parts.

    The parts are observations, or conditions. If they are too many, those in which the theories
    differ most are shown. Where two rows of a panel look alike, that part alone cannot tell their
    theories apart.

    Parameters
    ----------
    result : Overlap
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Overlap)
    predicted = result.predicted
    names, is_summary = predicted["observation"].values, predicted["kind"].values == SUMMARY
    if not len(names):
        raise ValueError("The simulated outcomes are not numbers, so there is nothing to draw.")
    means = (
        result.observations["overlap"].groupby("observation").mean().reindex(names).to_numpy(float)
    )
    summaries, parts = np.flatnonzero(is_summary)[:_MOST_SUMMARIES], np.flatnonzero(~is_summary)
    chosen = np.sort(
        parts[np.argsort(means[parts], kind="stable")][: _MOST_PANELS - len(summaries)]
    )
    title = "What each theory predicts"
    if len(chosen) < len(parts):
        title += f", with {len(chosen)} of {len(parts)} parts"
        title += ": those where they differ most" * bool(len(result.table))
    shown = predicted.isel(observation=np.r_[summaries, chosen])
    return prior_ridges(shown, title, colors, backend, result.caveat)
