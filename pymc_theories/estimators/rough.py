"""Estimates for many easy units at once, to a loose tolerance, with no loop over the units."""

import numpy as np
from numpy.typing import ArrayLike

from pymc_theories.estimators import proposal, smc, sobol
from pymc_theories.estimators.base import (
    Estimate,
    Points,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    replicate_error,
    usable,
)
from pymc_theories.estimators.modes import missed_modes
from pymc_theories.estimators.proposal import Proposal

_REPLICATES = 8
_SCOUTS = 32
_NETS = (32, 64, 256)


def rough(target: Target, rng: np.random.Generator, tolerance: float) -> list[Estimate | None]:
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
    fitted: Proposal,
    rng: np.random.Generator,
) -> np.ndarray:
    """Search from a few starts over each unit's prior, for mass that its proposal misses."""
    found = (
        missed_modes(target, [rng] * len(target), points, log_evidence, fitted, _SCOUTS)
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
        fitted = proposal.fit(x, weights, 3 if count == 2 else 1, [rng] * len(left), target.levels)
        uniforms = sobol.shifted(rng, len(left) * _REPLICATES, net, target.dim + 2)
        points = target.take(left).evaluate(
            fitted.sample(uniforms.reshape(len(left), -1, target.dim + 2))
        )
        log_weights = usable(points.density - fitted.log_density(points.x))
        values, weights = log_mean_exp(log_weights), normalise(log_weights)
        errors = replicate_error(_REPLICATES * weights.reshape(len(left), _REPLICATES, -1).sum(-1))
        sample = effective_size(weights)
        sound = values > floor[left]
        done = sound & (errors <= tolerance) & (sample > np.clip(weights.shape[1] / 3, 0, 300))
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
