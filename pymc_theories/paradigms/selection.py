"""The distribution of a normal estimate that is published with a chance set by its p value."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special, stats

from pymc_theories.density.expressions import is_constant, sample
from pymc_theories.paradigms.table import ROUNDING

TAILS = np.array([0.975, 0.95, 0.5, 0.05, 0.025])
"""The one-sided p values that cut the estimates into six ranges, from the lowest upwards."""
_LEAST_PUBLISHED = 2
"""The range just below zero. The weights never fall with the distance from it."""


def step_depths(cutoffs: tuple[float, ...], sides: int) -> np.ndarray:
    """Give the matrix from three standard exponentials to minus each range's log weight.

    The cumulative sums of a flat Dirichlet are sorted uniforms, whose logs are sums of exponentials
    over their ranks (Rényi 1953).
    """
    middles = np.convolve(np.r_[1, TAILS, 0], [0.5, 0.5], "valid")
    p = middles if sides == 1 else 2 * np.minimum(middles, 1 - middles)
    depths = np.zeros((len(p), 3))
    depths[:, : len(cutoffs)] = np.greater.outer(p, cutoffs) / np.arange(len(cutoffs), 0, -1)
    return depths


def selected_normal(
    mean: TensorVariable,
    sd: TensorVariable,
    cuts: np.ndarray,
    log_weights: TensorVariable,
    is_step: TensorVariable,
) -> TensorVariable:
    """Give the weighted normal of Vevea & Hedges (1995).

    Each study has `cuts` at the `TAILS`. The weights may differ only across those that `is_step`.
    """
    return pm.CustomDist.dist(
        mean,
        sd,
        cuts,
        log_weights,
        is_step,
        logp=_logp,
        random=_random,
        signature="(),(),(c),(w),(c)->()",
        class_name="SelectedNormal",
    )


def _logp(
    value: Any, mean: Any, sd: Any, cuts: Any, log_weights: Any, is_step: Any
) -> TensorVariable:
    normal = -(pt.sqr((value - mean) / sd) + np.log(2 * np.pi)) / 2 - pt.log(sd)
    steps = np.arange(len(TAILS))
    if is_constant(is_step):  # The tails take nearly all the time, so leave out those not needed.
        steps = steps[sample([is_step])[0].reshape(-1, len(TAILS)).any(0)]
    if not len(steps):
        return normal
    # The chance of publication is the least weight plus each step's rise times the tail beyond it.
    weights, precision = pt.exp(log_weights), np.sqrt(0.5) / sd
    own, chance = log_weights[..., _LEAST_PUBLISHED], weights[..., _LEAST_PUBLISHED]
    for i in steps.tolist():  # NumPy is several times slower along so short an axis.
        cut, is_upper = cuts[..., i], i >= _LEAST_PUBLISHED
        inner, outer = (i, i + 1) if is_upper else (i + 1, i)
        tail = pt.erfc((cut - mean if is_upper else mean - cut) * precision)
        chance += abs(weights[..., outer] - weights[..., inner]) / 2 * tail
        # As in RoBMA, a p value on a cut-off has reached it, so an estimate of zero is favoured.
        is_beyond = (pt.ge if is_upper else pt.le)(value, cut * (1 - ROUNDING))
        own += is_beyond * (log_weights[..., outer] - log_weights[..., inner])
    return normal + own - pt.log(chance)


def _random(
    mean: Any, sd: Any, cuts: Any, log_weights: Any, _: Any, rng: Any, size: Any
) -> np.ndarray:
    """Draw the range, and then the estimate within it."""
    scores = (cuts - mean[..., None]) / sd[..., None]
    if size is None:
        size = np.broadcast_shapes(scores.shape[:-1], log_weights.shape[:-1])
    edges = np.full((*size, len(TAILS) + 2), np.inf)
    edges[..., 0], edges[..., 1:-1] = -np.inf, scores
    lower, upper = edges[..., :-1], edges[..., 1:]
    side = np.where(lower > 0, -1, 1)  # The far tail keeps its digits.
    masses = np.exp(log_weights) * abs(special.ndtr(side * upper) - special.ndtr(side * lower))
    own = (masses / rng.exponential(size=masses.shape)).argmax(-1)[..., None]
    ends = (np.take_along_axis(x, own, -1)[..., 0] for x in (lower, upper))
    return mean + sd * stats.truncnorm.ppf(rng.random(size), *ends)
