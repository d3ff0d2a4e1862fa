"""What each commitment earned, and how probable each effect is."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from pymc_theories.analysis.probabilities import probability_se
from pymc_theories.analysis.ranking import BANDS, strength
from pymc_theories.comparison.totals import Total, Totals
from pymc_theories.theory.predictions import Present
from pymc_theories.theory.theory import HOLDS

STATISTICS = ("claim", "se", "doubtful")
COMMITTED = ("present", "absent", HOLDS)
CONDITION, _OWN_MECHANISM = re.compile(r"\n  where .*"), "\n  a mechanism of its own"
"""How a theory's stored statement shows these."""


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


def inclusion(totals: Totals, log_prior: np.ndarray, matched: bool) -> pd.DataFrame:
    """Weigh, for each effect, the branches that have it against those that lack it."""
    every = np.concatenate([totals.branches_of(i) for i in range(len(totals.theories))])
    present, rows = totals.branches["present"].astype(bool), []
    bets = _bets(totals, every) if matched else None
    for effect, is_present in enumerate(present.T):
        branches = every
        if bets is not None and len({*is_present[every]}) > 1:
            twins = np.unique(
                np.delete(bets, _with_elements(totals, effect), 1), return_inverse=True, axis=0
            )[1]
            both = np.intersect1d(twins[is_present[every]], twins[~is_present[every]])
            branches = every[np.isin(twins, both)]
        weights = log_prior[totals.branches["theory"][branches]]
        rows.append(_weighed(totals, branches, weights, is_present[branches]))
    columns = ["prior", "probability", "probability_se", "log_bf", "se", "strength"]
    is_effect = (totals.stated["stance"] != HOLDS).all(0)
    return pd.DataFrame(rows, totals.effects, columns)[is_effect].assign(
        kind=totals.kind(every), doubtful=bool(len(totals.doubts(every)))
    )


def _with_elements(totals: Totals, effect: int) -> np.ndarray:
    """List an effect and its elements, which are absent along with it."""
    name = totals.effects[effect]
    is_element = totals.effects.str.startswith(f"{name}[") & (totals.stated["stance"] != HOLDS).all(
        0
    )
    return np.flatnonzero(is_element | (totals.effects == name))


def _bets(totals: Totals, branches: np.ndarray) -> np.ndarray:
    """Encode what each branch says of each effect, and in a last column whatever else it says."""
    owners, stated = totals.branches["theory"][branches], totals.stated
    is_plain = np.isin(stated["prediction"], ("", str(Present()))) | (stated["stance"] != "present")
    said = np.where(is_plain, "present", stated["prediction"])[owners]
    # The record cannot tell whether two mechanisms are one, so they count as different.
    others = [
        text if _OWN_MECHANISM in text else "".join(CONDITION.findall(text))
        for text in stated["statement"]
    ]
    said = np.where(totals.branches["present"][branches], said, "absent")
    texts = np.c_[said, np.array(others, object)[owners]]
    return pd.factorize(texts.ravel())[0].reshape(texts.shape)


def _weighed(
    totals: Totals, branches: np.ndarray, weights: np.ndarray, has: np.ndarray
) -> tuple[Any, ...]:
    if not len(branches):
        return *[np.nan] * 5, "no matched theories"
    if has.all() or not has.any():
        return float(has[0]), float(has[0]), 0.0, np.nan, np.nan, "not in dispute"
    before = weights + totals.branches["log_prior"][branches]
    odds = totals.total(branches[has], weights[has]) - totals.total(branches[~has], weights[~has])
    prior_odds = logsumexp(before[has]) - logsumexp(before[~has])
    factor = Total(odds.value - prior_odds, odds.errors)
    if (grade := strength(factor)) in BANDS:
        grade += ", for" if factor.value > 0 else ", against"
    error = float(probability_se(odds.value, odds.se))
    return expit(prior_odds), expit(odds.value), error, factor.value, factor.se, grade
