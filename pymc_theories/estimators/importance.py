"""Importance sampling at scrambled Sobol points, from a proposal that adapts between rounds."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pymc_theories.estimators import proposal, sobol
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    Points,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    pool_replicates,
)
from pymc_theories.estimators.modes import Mode
from pymc_theories.estimators.proposal import Proposal
from pymc_theories.estimators.tails import pareto_k

_LEAST_SAMPLE = 1000
"""The effective sample that an estimate needs, which also serves as posterior draws."""
_KEPT_POINTS, _KEPT_VALUES = 2**17, 2**23
_ARITHMETIC_ERROR = 1e-6


def rounds(
    target: Target,
    rng: np.random.Generator,
    particles: Points,
    modes: Sequence[Mode],
    log_evidence: float,
    components: Sequence[int],
    effort: Effort,
) -> Iterator[Estimate]:
    """Yield ever better estimates for one unit, for as long as this route holds promise.

    Each round fits a proposal, with the next number of `components`, to the particles and the
    last two rounds. Its estimate uses fresh points alone. When the numbers run out, rounds go on
    only while more points would reach the tolerance within the budget.
    """
    history = [(particles, np.full(len(particles.x), 0.5))]
    size = 2**12 * min(components[0], 4) * (1 if target.dim <= 8 else 2)
    for count in itertools.count():
        known = Points.join([points for points, _ in history])
        weights = np.concatenate([weights for _, weights in history])
        mixed = components[min(count, len(components) - 1)]
        fitted = proposal.fit(known.x[None], weights[None], mixed, [rng], target.levels)
        if modes:
            masses = normalise(np.array([log_evidence, *(mode.log_mass for mode in modes)]))
            shares = 0.7 * masses[1:] + 0.1 / len(modes)
            peaks, factors = np.array([m.x for m in modes]), np.array([m.factor for m in modes])
            fitted = fitted.with_modes(peaks, factors, shares / (2 if count else 1))
        estimate = _estimate(
            target, rng, fitted, size, known, weights / weights.sum(), len(particles.x)
        )
        yield estimate
        if not np.isfinite(estimate.log_evidence):
            return
        history = [history[0], *history[1:][-1:], _thinned(estimate, target.dim, rng)]
        sample = estimate.diagnostics["effective_sample"]
        shortfall = max((estimate.se / effort.tolerance) ** 2, _LEAST_SAMPLE / sample)
        room = (effort.budget - target.spent[0]) / size
        if room < 2:
            return
        if count + 1 < len(components):
            size *= 2
        elif sample > size / 400 and shortfall < room / 2 and (shortfall > 1 or size < 2**19):
            size *= 2 if shortfall < 2 or room < 4 else 4
        else:
            return


def _thinned(estimate: Estimate, dim: int, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
    """Keep the points that carry weight, scaled so that the weights sum to their effective size."""
    weights = np.minimum(estimate.weights, len(estimate.weights) ** -0.5)
    least = weights.sum() / 2**13
    kept = rng.random(len(weights)) * least < weights
    weights = np.maximum(weights[kept], least)
    points = replace(estimate.points, x=estimate.points.x[:, :dim])
    return points[kept], weights * effective_size(weights) / weights.sum()


def _estimate(
    target: Target,
    rng: np.random.Generator,
    fitted: Proposal,
    size: int,
    known: Points,
    known_weights: np.ndarray,
    particles: int,
) -> Estimate:
    net = min(size // sobol.REPLICATES, sobol.LARGEST_NET)
    kept, blocks = [], []
    for start in range(0, size, net * sobol.REPLICATES):
        uniforms = sobol.uniforms(rng, net, target.dim + 2).reshape(1, -1, target.dim + 2)
        x = fitted.sample(uniforms)
        points = target.evaluate(x)
        blocks.append(_log_ratio(replace(points, x=x), fitted)[0])
        if start < min(_KEPT_POINTS, _KEPT_VALUES / points.x.shape[-1]):
            kept.append(points[0])
    log_weights, points = np.concatenate(blocks), Points.join(kept)
    log_evidence, scatter = pool_replicates(log_mean_exp(log_weights.reshape(-1, net)))

    # Earlier points stand for the posterior. Where their weight under this proposal is large,
    # the fresh points are too sparse for the replicates to have shown that variance.
    ratios = np.exp(_log_ratio(known[None], fitted)[0] - log_evidence)
    unseen = known_weights @ np.where(ratios > size / 128, np.minimum(ratios, size), 0.0) / size
    # The replicates may all have the same count on each side of a cliff, and be out by a point.
    weights = normalise(log_weights)
    cliff = 1 / effective_size(weights) if np.isneginf(log_weights).any() else 0.0
    # The first known points owe nothing to any proposal, so they alone show mass that all miss.
    missed = np.mean(ratios[:particles] > size / 8)
    # A heavy tail holds mass beyond the largest weight, which no replicate has drawn.
    tail = pareto_k(log_weights)
    beyond = weights.max() * min(tail, 0.8) / (1 - min(tail, 0.8)) if tail > 0.5 else 0.0
    se = float(np.hypot.reduce([scatter, unseen**0.5, cliff, missed, beyond, _ARITHMETIC_ERROR]))

    sample = float(effective_size(weights))
    doubt = None
    if sample < _LEAST_SAMPLE:
        doubt = f"the importance weights leave an effective sample of {sample:.0f}"
    # Nearly equal weights can have any k, and do no harm.
    elif tail > 0.7 and weights.max() > max(np.hypot(scatter, unseen**0.5) / 2, 4 / size):
        doubt = f"the importance weights have a heavy tail (Pareto k {tail:.2f})"
    diagnostics = {"effective_sample": sample, "efficiency": sample / size, "pareto_k": tail}
    kept_weights = normalise(log_weights[: len(points.x)])
    return Estimate(
        "importance", "estimate", log_evidence, se, points, kept_weights, diagnostics, doubt
    )


def _log_ratio(points: Points, fitted: Proposal) -> np.ndarray:
    ratio = points.density - fitted.log_density(points.x)
    return np.where(np.isfinite(points.density), ratio, -np.inf)
