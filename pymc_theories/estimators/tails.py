"""How heavy the tail of some importance weights is."""

from typing import Any

import numpy as np
from arviz_stats.base import array_stats


def pareto_k(log_weights: np.ndarray) -> Any:
    """Estimate the shape of the weights' upper tail along the last axis (Vehtari et al. 2024)."""
    with np.errstate(all="ignore"):
        weights = np.exp(log_weights - log_weights.max(-1, keepdims=True))
        is_finite, largest = np.isfinite(weights).all(-1), _largest(weights)
        # Ties are the lightest of tails, unless they are at a weight of zero.
        shapes = np.where(is_finite & (largest[..., 0] > 0), -np.inf, np.inf)
        # ArviZ scales its grid by the tail's first quartile, so that must not be a tie.
        has_tail = is_finite & (np.quantile(largest, 0.2, -1) > largest[..., 0])
        if has_tail.any():
            found = array_stats.pareto_khat(weights[has_tail][:, None], r_eff=1.0, tail="right")
            shapes[has_tail] = np.nan_to_num(found, nan=np.inf)
    return shapes[()]


def hill_k(log_weights: np.ndarray) -> np.ndarray:
    """Estimate the same shape as Hill (1975) does, by the mean excess of the largest log weights.

    It scatters far less than `pareto_k`, but overstates a tail that is lighter than a power law.
    """
    largest = _largest(log_weights)
    return (largest[..., 1:] - largest[..., :1]).mean(-1)


def _largest(values: np.ndarray) -> np.ndarray:
    """Give the value at which ArviZ's tail begins, and then that tail."""
    count = int(min(3 * values.shape[-1] ** 0.5, values.shape[-1] / 5))
    return np.partition(values, -count - 1)[..., -count - 1 :]
