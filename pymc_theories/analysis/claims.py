"""What each commitment earned, and how probable each effect is."""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from pymc_theories.analysis.probabilities import probability_se
from pymc_theories.analysis.ranking import strength
from pymc_theories.comparison.totals import Total, Totals
from pymc_theories.theory.theory import HOLDS

STATISTICS = ("claim", "se", "doubtful")
COMMITTED = ("present", "absent", HOLDS)


def claims(totals: Totals) -> dict[str, pd.DataFrame]:
    """Score each theory as stated against itself with one effect flipped. Key by `STATISTICS`."""
    value, se = np.zeros((2, len(totals.theories), len(totals.effects)))
    doubtful = np.zeros(value.shape, bool)
    for theory, effect in np.argwhere(np.isin(totals.stated["stance"], COMMITTED)):
        stated, flipped = totals.branches_of(theory), totals.branches_of(theory, effect)
        if len(flipped):
            gap = totals.total(stated) - totals.total(flipped)
            value[theory, effect], se[theory, effect] = gap.value, gap.se
            doubtful[theory, effect] = len(totals.doubts(np.r_[stated, flipped]))
        else:
            value[theory, effect] = se[theory, effect] = np.nan
    tables = (pd.DataFrame(x, totals.theories, totals.effects) for x in (value, se, doubtful))
    return dict(zip(STATISTICS, tables, strict=True))


def inclusion(totals: Totals, log_prior: np.ndarray) -> pd.DataFrame:
    """Weigh, for each effect, the branches that have it against those that lack it."""
    branches = np.concatenate([totals.branches_of(i) for i in range(len(totals.theories))])
    weights = log_prior[totals.branches["theory"][branches]]
    before = weights + totals.branches["log_prior"][branches]
    rows = []
    for has in totals.branches["present"][branches].T.astype(bool):
        if has.all() or not has.any():
            rows.append((float(has[0]), float(has[0]), 0.0, np.nan, np.nan, "not in dispute"))
            continue
        odds = totals.total(branches[has], weights[has]) - totals.total(
            branches[~has], weights[~has]
        )
        prior_odds = logsumexp(before[has]) - logsumexp(before[~has])
        factor = Total(odds.value - prior_odds, odds.errors)
        error = float(probability_se(odds.value, odds.se))
        rows.append(
            (expit(prior_odds), expit(odds.value), error, factor.value, factor.se, strength(factor))
        )
    columns = ["prior", "probability", "probability_se", "log_bf", "se", "strength"]
    is_effect = (totals.stated["stance"] != HOLDS).all(0)
    return pd.DataFrame(rows, totals.effects, columns)[is_effect].assign(
        kind=totals.kind(branches), doubtful=bool(len(totals.doubts(branches)))
    )
