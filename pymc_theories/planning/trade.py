"""The trade between more subjects and more trials for each."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
import pandas as pd

from pymc_theories.planning.rates import Outcomes

_CLEAR = 4.0
"""A ratio's error is near normal once its denominator is this many errors above zero."""
COLUMNS = [
    f"{name}{end}"
    for name in ("doubling_subjects", "doubling_trials", "worth")
    for end in ("", "_se")
]


def smallest_designs(table: pd.DataFrame, goal: float) -> pd.DataFrame:
    """List the designs that reach the goal under every truth, and have no smaller one that does.

    Each has its chances under the truth that is hardest to show. The fewest observations go first.
    """
    hardest = table.sort_values("strong", kind="stable").reset_index("truth")
    hardest = hardest[~hardest.index.duplicated()].rename(columns={"truth": "hardest"})
    enough = hardest[hardest["strong"] >= goal].sort_index()
    sizes = enough.index.to_frame().to_numpy()
    is_least = (sizes[:, None] >= sizes).all(-1).sum(1) == 1
    found = enough[is_least].assign(observations=sizes[is_least].prod(1))
    columns = ["observations", "hardest", "strong", "strong_se", "misleading", "misleading_se"]
    return found.sort_values("observations", kind="stable")[columns]


def trade(outcomes: Outcomes, subjects: Sequence[int], trials: Sequence[int]) -> pd.DataFrame:
    """Compare the two ways to grow, between each four neighbouring designs.

    With slopes ``a`` and ``b`` of the chance of strong evidence in the logs of the numbers of
    subjects S and of trials T, one more subject adds ``a / S``. So do ``T a / b`` more trials in
    all, shared among the subjects there are.
    """
    rows = {}
    for (i, (few, many)), (j, (short, long)) in product(
        enumerate(pairwise(subjects)), enumerate(pairwise(trials))
    ):
        hits = outcomes.strong[:, j : j + 2, i : i + 2].astype(float)
        steps = np.log2(many / few), np.log2(long / short)
        slopes = [np.diff(hits, axis=2 - k).mean((1, 2)) / steps[k] for k in (0, 1)]
        (a, a_se), (b, b_se) = (outcomes.mean(slopes[k], 1 / steps[k]) for k in (0, 1))
        worth = np.full(2, np.nan)
        if b > _CLEAR * b_se:
            se = outcomes.mean(slopes[0] - a / b * slopes[1], 1 / steps[0])[1]
            worth = np.sqrt(short * long) * np.array([a, se]) / b
        rows[many, long] = a, a_se, b, b_se, *worth
    index = pd.MultiIndex.from_tuples(list(rows), names=["subjects", "trials"])
    return pd.DataFrame(list(rows.values()), index, COLUMNS)
