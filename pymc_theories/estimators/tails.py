"""How heavy the tail of some importance weights is."""

from typing import Any

import numpy as np

from pymc_theories.estimators.base import normalise

_ROWS = 256
"""Rows fitted at once. Each takes a grid of rates by the size of its tail in memory."""


def pareto_k(log_weights: np.ndarray) -> Any:
    """Estimate the shape of the weights' upper tail along the last axis (Vehtari et al. 2024).

    This is ArviZ's ``pareto_khat``, whose import takes longer than most fits do. The estimate is
    the posterior mean of Zhang and Stephens (2009), drawn a little towards 0.5.
    """
    rows = log_weights.reshape(-1, log_weights.shape[-1])
    shapes = np.empty(len(rows))
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), _ROWS):
            shapes[start : start + _ROWS] = _shapes(rows[start : start + _ROWS])
    return shapes.reshape(log_weights.shape[:-1]) if log_weights.ndim > 1 else float(shapes[0])


def hill_k(log_weights: np.ndarray) -> np.ndarray:
    """Estimate the same shape as Hill (1975) does, by the mean excess of the largest log weights.

    It scatters far less than `pareto_k`, but overstates a tail that is lighter than a power law.
    """
    count = _tail_size(log_weights.shape[-1])
    largest = np.partition(log_weights, -count - 1)[..., -count - 1 :]
    return (largest[..., 1:] - largest[..., :1]).mean(-1)


def _tail_size(size: int) -> int:
    return int(min(3 * size**0.5, size / 5))


def _shapes(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max(-1, keepdims=True))
    count = _tail_size(weights.shape[-1])
    largest = np.sort(np.partition(weights, -count - 1)[:, -count - 1 :])
    excess = largest[:, 1:] - largest[:, :1]
    quartile = excess[:, [int(count / 4 - 0.5)]]
    knots = 30 + int(count**0.5)
    rates = (np.sqrt(knots / (np.arange(knots) + 0.5)) - 1) / (3 * quartile) - 1 / excess[:, -1:]
    shapes = np.log1p(rates[..., None] * excess[:, None]).mean(-1)
    rate = np.vecdot(rates, normalise(count * (np.log(rates / shapes) - shapes)))
    shape = np.nan_to_num((np.log1p(rate[:, None] * excess).sum(-1) + 5) / (count + 10), nan=np.inf)
    shape[quartile[:, 0] <= excess[:, 0]] = -np.inf  # The largest weights are nearly all equal.
    return np.where(np.isfinite(weights).all(-1), shape, np.inf)
