"""Find each unit's greatest likelihood within the support of its prior.

Multistart BFGS runs in coordinates that whiten the posterior. Where it ends on a hard constraint,
simulated annealing takes over: tempering to a high power of the likelihood.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import smc
from pymc_theories.estimators.base import Points, Streams, Target, quartile_spread, usable
from pymc_theories.estimators.search.optimiser import maximise_from_several
from pymc_theories.estimators.wrapped import Wrapped

_STARTS = 4
"""The searches from each source: the posterior, the prior, and far beyond the prior."""
_CLOUD = 256
_WIDEST = 1e4
"""How many times further than the prior's own draws the farthest starts lie."""
_FINEST = 1e-6
"""The shortest step that is tried around a maximum, in posterior standard deviations."""
_ROUNDS = 12
_PRECISION = 1e-4
_COLD = 1e5
"""The power of the likelihood at which annealing ends, a few in 100,000 nats below the top."""


@dataclass(frozen=True)
class _Whitened(Wrapped):
    """A target's likelihood alone, in coordinates that make its posterior round."""

    centre: np.ndarray
    factor: np.ndarray

    def take(self, units: Any) -> Self:
        return type(self)(self.target.take(units), self.centre[units], self.factor[units])

    def evaluate(self, z: np.ndarray) -> Points:
        points = self.target.evaluate(self.centre + z @ self.factor.mT)
        logp = np.where(np.isfinite(points.density), usable(points.likelihood), -np.inf)
        return replace(points, x=z, density=logp)


@dataclass(frozen=True)
class _Powered(Wrapped):
    """A target whose likelihood is raised to a power at which the prior hardly counts."""

    def evaluate(self, x: np.ndarray) -> Points:
        points = self.target.evaluate(x)
        return replace(points, density=usable(points.density + _COLD * points.likelihood))


def maximum(target: Target, rngs: Streams) -> np.ndarray:
    """Maximise from the posterior, from the prior and from beyond it. NaN if there is no maximum.

    A prior can hold the posterior far from the greatest likelihood, or on another of its peaks.
    """
    count, dim = len(target), target.dim
    if not dim:
        return target.evaluate(np.empty((count, 1, 0))).likelihood[:, 0]
    size = max(_CLOUD, 16 * dim)
    posterior, prior = smc.temper(target, rngs, size).points.x, target.draw(rngs, size)
    centre = posterior.mean(1, keepdims=True)
    spread = np.nan_to_num(posterior - centre) / np.sqrt(size)
    factor = np.linalg.qr(spread, mode="r").mT + 1e-100 * np.eye(dim)
    whitened = _Whitened(target, centre, factor)
    middle, width = quartile_spread(prior)
    beyond = middle + width * _scattered(rngs, size, dim, 1, _WIDEST)
    clouds = [
        np.linalg.solve(factor, np.nan_to_num(x - centre).mT).mT for x in (posterior, prior, beyond)
    ]
    z, logp = _best_of_runs(whitened, np.hstack([_best(whitened, x, _STARTS) for x in clouds]))

    # A search may stall on a ridge or a slope. It has ended only if no step of any length gains.
    live, (is_constrained, is_spike) = np.flatnonzero(np.isfinite(logp)), np.zeros((2, count), bool)
    for _ in range(_ROUNDS):
        if not len(live):
            break
        some, streams = whitened.take(live), [rngs[i] for i in live.tolist()]
        steps = _scattered(streams, size, dim, _FINEST, _WIDEST)
        near = some.evaluate(z[live, None] + steps[:, : size // 4])
        is_constrained[live] = np.isneginf(near.density).any(1)
        falls = np.where(np.isfinite(near.density), logp[live, None] - near.density, 0.0)
        is_spike[live] = np.median(falls[:, : size // 16], 1) > _PRECISION
        starts = np.hstack([z[live, None], _best(some, z[live, None] + steps, 1)])
        z[live], higher = _best_of_runs(some, starts)
        gain, logp[live] = higher - logp[live], higher
        live = live[gain > _PRECISION]
    if len(constrained := np.flatnonzero(is_constrained)):
        # A gradient cannot slide along a hard constraint, as annealing does.
        powered = _Powered(target.take(constrained))
        found = smc.temper(powered, [rngs[i] for i in constrained.tolist()], size).points
        top = np.where(np.isfinite(found.density), found.likelihood, -np.inf).max(1)
        live = np.setdiff1d(live, constrained[top > logp[constrained] - _COLD**-0.5])
        logp[constrained] = np.maximum(logp[constrained], top)
    logp[live] = np.nan
    # Where a scale shrinks to nothing around some observations, only rounding ends the search.
    return np.where(is_spike, np.nan, logp)


def _scattered(rngs: Streams, size: int, dim: int, least: float, most: float) -> np.ndarray:
    """Draw steps in all directions, whose lengths grow evenly on a log scale."""
    steps = np.stack([rng.standard_normal((size, dim)) for rng in rngs])
    return steps * np.geomspace(least, most, size)[:, None]


def _best(target: _Whitened, z: np.ndarray, count: int) -> np.ndarray:
    """Pick high points. They are spaced in rank, since the very best may be copies of one."""
    ranks = np.argsort(-target.evaluate(z).density)[:, : 8 * count : 8, None]
    return np.take_along_axis(z, ranks, 1)


def _best_of_runs(target: _Whitened, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Optimise from several starts for each unit, and give each unit's highest end."""
    scale = np.ones(starts.shape[-1])
    return maximise_from_several(target, starts, scale, iterations=400, precision=1e-7)[:2]
