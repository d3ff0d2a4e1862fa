"""Importance sampling for many easy units at once, to a loose tolerance.

Each unit's Student t is fitted to a few tempered particles, and refitted to its own weighted draws.
No step loops over the units. One whose weights fail their checks, or that has another mode, gets no
estimate here and is left to a full fit.
"""

import numpy as np
from numpy.typing import ArrayLike

from pymc_theories.estimators import smc, sobol
from pymc_theories.estimators.adaptive import weighed
from pymc_theories.estimators.base import (
    Estimate,
    Points,
    Target,
    normalise,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import ModeSearch, missed_modes
from pymc_theories.estimators.weights import judge

_REPLICATES, _LEAST_SAMPLE = 8, 300
_SEARCH = ModeSearch(starts=32)
_NETS = (32, 64, 256)


def quick_estimates(
    target: Target, rng: np.random.Generator, tolerance: float
) -> list[Estimate | None]:
    """Temper a few particles, then importance sample. A unit that is not easy gets None."""
    population = smc.temper(target, [rng] * len(target), max(64, 24 * target.dim), mixing=0.5)
    points, tempered = population.points, population.log_evidence
    weights = np.isfinite(points.density) * np.isfinite(tempered)[:, None] * 1.0
    # Tempering's own estimate is noisy, but one far above ours has seen mass that we have not.
    return refined(target, points.x, weights, rng, tolerance, tempered - 2 - target.dim / 4)


def has_other_modes(
    target: Target,
    points: Points,
    log_evidence: np.ndarray,
    fitted: Mixture,
    rng: np.random.Generator,
) -> np.ndarray:
    """Search from a few starts over each unit's prior, for mass that its proposal misses."""
    found = (
        missed_modes(target, [rng] * len(target), points, log_evidence, fitted, _SEARCH)
        if len(target)
        else []
    )
    return np.array([bool(modes) for modes in found], bool)


def refined(
    target: Target,
    x: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    tolerance: float,
    floor: ArrayLike = -np.inf,
) -> list[Estimate | None]:
    """Estimate from weighted points near each posterior. A value below `floor` is unsound."""
    found: list[Estimate | None] = [None] * len(target)
    left, floor = np.flatnonzero(weights.any(1)), np.broadcast_to(floor, len(target))
    x, weights = x[left], weights[left]
    for count, net in enumerate(_NETS):
        if not len(left):
            break
        net *= 1 if target.dim <= 5 else 2 if target.dim <= 10 else 4
        fitted = mixture.fit(x, weights, 3 if count == 2 else 1, [rng] * len(left), target.levels)
        uniforms = sobol.shifted(rng, len(left) * _REPLICATES, net, target.dim + 2)
        points, log_weights = weighed(target.take(left), fitted, uniforms)
        least = min(log_weights.shape[1] / 3, _LEAST_SAMPLE)
        judged = judge(log_weights, replicates=_REPLICATES, least_sample=least)
        values, errors, weights = judged.log_mean, judged.se, normalise(log_weights)
        sound, sample = values > floor[left], judged.effective_sample
        done = sound & judged.sound & (errors <= tolerance)
        lone = np.flatnonzero(done)
        lone = lone[
            ~has_other_modes(target.take(left[lone]), points[lone], values[lone], fitted[lone], rng)
        ]
        for i in lone:
            found[left[i]] = Estimate(
                "importance", "estimate", values[i], errors[i], points[i], weights[i]
            )
        again = sound & ~done & (sample > 4 * target.dim)
        left, x, weights = left[again], points.x[again], weights[again]
    return found
