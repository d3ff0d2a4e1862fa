"""What each theory bets on the effects, before any data."""

from collections.abc import Sequence

import numpy as np

from pymc_theories.display import Backend
from pymc_theories.errors import suggestion
from pymc_theories.planning.overlaps import Overlap
from pymc_theories.plots.canvas import PlotCollection
from pymc_theories.plots.ridges import prior_ridges
from pymc_theories.plots.style import Colors, expect

MOST_PANELS = 6


def plot_bets(
    result: Overlap,
    effects: str | Sequence[str] | None = None,
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot each theory's prior on the effects that any of them predicts.

    A point mass is a stem, and each row has a vertical scale of its own.
    An effect that the units do not share is that of the first unit.

    Parameters
    ----------
    result : Overlap
    effects : str or list of str, optional
        Variables, or elements such as ``"gain[left]"``. By default the first six.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, Overlap)
    known = result.effects["effect"].values.tolist()
    if not known:
        raise ValueError("No theory predicts an effect in this study. Use plot_overlap.")
    shown, title = known[:MOST_PANELS], "What each theory bets"
    if effects is None:
        title += f", on the first {len(shown)} of {len(known)} effects" * (shown != known)
    else:
        shown = []
        for name in np.atleast_1d(effects).tolist():
            if not (own := [x for x in known if x == name or x.startswith(f"{name}[")]):
                raise ValueError(f"No theory predicts {name!r}. {suggestion(name, known)}")
            shown += [x for x in own if x not in shown]
    return prior_ridges(result.effects.sel(effect=shown), title, colors, backend)
