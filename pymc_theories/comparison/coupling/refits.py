"""Fit some of a run's units afresh, where reweighting could not give their joint evidence."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_theories.comparison.run_fits import Unit
from pymc_theories.engine.fit import Fit

type Evidence = Callable[[Sequence[Unit]], Fit]
"""Fits some of a run's units jointly."""

MOST_AT_ONCE = 8
"""The refits of each kind that a comparison waits for. Each costs as much as its total did."""


def left_out(
    evidence: Evidence,
    order: Sequence[Unit],
    total: Sequence[float],
    known: np.ndarray,
    most: int | None = None,
) -> np.ndarray:
    """Complete a table of log p(unit | all the others) and its error, in which NaN is unknown."""
    found = known.copy()
    for i in np.flatnonzero(np.isnan(known).any(-1))[:most]:
        if (fit := evidence([*order[:i], *order[i + 1 :]])).doubt is None:
            found[i] = total[0] - fit.log_evidence, np.hypot(total[1], fit.se)
    return found


def running(evidence: Evidence, order: Sequence[Unit], known: np.ndarray) -> np.ndarray:
    """Refit the running totals whose error is infinite, which marks them as unsound.

    One that stays so keeps its value, since the steps must still add up to the total.
    """
    found = known.copy()
    for i in np.flatnonzero(np.isinf(known[:, 1]))[:MOST_AT_ONCE]:
        if (fit := evidence(order[: i + 1])).doubt is None:
            found[i] = fit.log_evidence, fit.se
    return found
