"""Repeat the rows of a design so that its conditions stay balanced."""

import numpy as np
import pandas as pd

_MOST_LEVELS = 32
"""A column with more values than this is no factor."""
_COVARIATE_WEIGHT = 0.25
"""A number's mean and variance count this much beside a factor's level, so factors go first."""


def balanced_order(table: pd.DataFrame, count: int) -> np.ndarray:
    """Choose rows so that, at each length, those chosen resemble the whole table.

    Each is the row that brings the sums of the columns' features nearest to their targets: kernel
    herding (Chen, Welling & Smola 2010), without replacement.
    """
    features, chosen = _features(table), list[int]()
    costs = np.square(features).sum(1)
    for _ in range(count):
        chosen.append(row := int(costs.round(9).argmin()))
        costs += 2 * features @ features[row]
        costs[row] = np.inf
    return np.array(chosen, int)


def repeated_rows(table: pd.DataFrame, count: int) -> np.ndarray:
    """List `count` rows: the whole table as often as it fits, then a balanced part in order."""
    whole, rest = divmod(count, len(table))
    part = np.sort(balanced_order(table, rest)) if rest else np.empty(0, int)
    return np.r_[np.tile(np.arange(len(table)), whole), part]


def _features(table: pd.DataFrame) -> np.ndarray:
    """Give the centred indicators of each factor's levels, and each number with its square."""
    found = [np.zeros((len(table), 1))]
    for _, column in table.items():
        codes, levels = pd.factorize(column.astype(str), use_na_sentinel=False)
        if 1 < len(levels) <= min(_MOST_LEVELS, max(len(table) / 2, 2)):
            found.append(np.eye(len(levels))[codes])
        elif len(levels) > 1 and column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)
            ranks = pd.Series(values).rank().fillna(len(table) / 2).to_numpy()
            z = (ranks - ranks.mean()) / (ranks.std() or 1.0)
            found.append(_COVARIATE_WEIGHT * np.c_[z, z**2])
    features = np.hstack(found)
    return features - features.mean(0)
