"""Repeat the rows of a design so that its conditions stay balanced."""

from functools import reduce

import numpy as np
import pandas as pd

_MOST_LEVELS = 32
"""A column with more values than this is no factor."""
_MOST_CELLS = 256
_COVARIATE_WEIGHT = 0.25
"""A number's mean and variance count this much beside a factor's level, so factors go first."""
_BLOCK = 256
"""The rows of the kernel that are in memory at once."""


def balanced_order(table: pd.DataFrame, count: int) -> np.ndarray:
    """Choose rows so that, at each length, those chosen resemble the whole table.

    Each is the row that brings the mean of their features nearest to the table's: kernel herding
    (Chen, Welling & Smola 2010), without replacement. The kernel is a product over the columns, so
    it balances the cells of every crossing of factors, and their margins most.
    """
    features, chosen = _features(table), list[int]()
    if not features:
        return np.arange(count)

    def kernel(rows: np.ndarray) -> np.ndarray:
        return reduce(np.multiply, (1 + x[rows] @ x.T for x in features))

    _, firsts, cells = np.unique(np.hstack(features), True, True, axis=0)
    blocks = np.split(firsts, range(_BLOCK, len(firsts), _BLOCK))
    target = np.concatenate([kernel(rows).mean(1) for rows in blocks])[cells]
    costs = np.prod([1 + np.square(x).sum(1) for x in features], 0)
    for _ in range(count):
        costs -= 2 * target
        chosen.append(row := int(costs.round(9).argmin()))
        costs += 2 * kernel(np.array(row))
        costs[row] = np.inf
    return np.array(chosen, int)


def repeated_rows(table: pd.DataFrame, count: int) -> np.ndarray:
    """List `count` rows: the whole table as often as it fits, then a balanced part in order."""
    whole, rest = divmod(count, len(table))
    part = np.sort(balanced_order(table, rest)) if rest else np.empty(0, int)
    return np.r_[np.tile(np.arange(len(table)), whole), part]


def _features(table: pd.DataFrame) -> list[np.ndarray]:
    """Give each factor's centred indicators, each number with its square, and the joint cells."""
    found, factors = [], []
    for _, column in table.items():
        codes, levels = pd.factorize(column.astype(str), use_na_sentinel=False)
        is_number = column.dtype.kind in "iuf"
        if (
            1
            < len(levels)
            <= min(_MOST_LEVELS, max(len(table) / 2 if is_number else len(table) - 1, 2))
        ):
            found.append(np.eye(len(levels))[codes])
            factors.append(codes)
        elif len(levels) > 1 and is_number:
            values = column.to_numpy(float, na_value=np.nan)
            ranks = pd.Series(values).rank().fillna(len(table) / 2).to_numpy()
            z = (ranks - ranks.mean()) / (ranks.std() or 1.0)
            found.append(_COVARIATE_WEIGHT * np.c_[z, z**2])
    # Among many columns, the high interactions would otherwise outweigh the margins.
    weight = np.sqrt(2 / max(len(found), 2))
    found = [weight * (x - x.mean(0)) for x in found]
    if len(factors) > 1:
        cells, codes = np.unique(factors, return_inverse=True, axis=1)
        # The whole crossing counts once more, so that no cell repeats while another is empty.
        if cells.shape[1] <= min(_MOST_CELLS, len(table) / 2):
            found.append(2 * np.eye(cells.shape[1])[codes])
    return found
