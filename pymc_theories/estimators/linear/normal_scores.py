"""Coordinates in which the posterior of a linear model's variances is nearly standard normal.

The variances are nearly independent, and the likelihood is smooth in each log g. So a spline
through a few points along each axis gives that margin, whose normal scores are the coordinate.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import interpolate, special

from pymc_theories.estimators.base import Cost, Points, normalise
from pymc_theories.estimators.linear.collapsed import Collapsed

_SCORES = np.linspace(-5, 5, 101)
_PROBED = slice(10, None, 20)
"""The scores at which a further sweep looks again."""
_SWEEPS, _COARSE, _CELLS = 3, 8, 2048
_NEAREST = 0.01
"""A spline through points that are nearer than this would follow their rounding."""
_NEGLIGIBLE = 10.0
"""A point that is so many nats below the centre stands for no mass."""
_DEPENDENT = 3.0
"""Two moves together may gain so many nats over their sum, and the proposal's tails still reach."""


@dataclass(frozen=True)
class NormalScores:
    """One outcome's density, over the normal scores of each log g. `knots` are log g at some."""

    inner: Collapsed
    knots: np.ndarray

    levels = Collapsed.levels

    @classmethod
    def of(cls, inner: Collapsed) -> Self:
        """Sweep over the axes, with the other variances at their medians so far."""
        knots = 2 * np.log(inner.scales)[:, None] + _SCORES
        for axis in np.tile(np.arange(inner.dim), _SWEEPS):
            grid = np.linspace(inner.least[axis], inner.most[axis], _CELLS + 1)
            along = np.sort(np.r_[knots[axis, _PROBED], grid[:: _CELLS // _COARSE]])
            along = along[np.diff(along, prepend=-np.inf) > _NEAREST]
            x = np.tile(knots[:, len(_SCORES) // 2], (len(along), 1))
            x[:, axis] = along
            likelihood = inner.evaluate(x[None]).likelihood[0]
            if (known := np.isfinite(likelihood)).sum() > 1:
                curve = interpolate.CubicSpline(along[known], likelihood[known])
                prior = inner.log_priors(grid[:, None])[:, axis]
                masses = normalise(prior + curve(grid.clip(max=along[known][-1])))
                knots[axis] = np.interp(special.ndtr(_SCORES), masses.cumsum() - masses / 2, grid)
        return cls(inner, knots)

    @property
    def dim(self) -> int:
        """The number of variances."""
        return self.inner.dim

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        return self.inner.cost

    def log_g(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map scores by straight lines through the knots. Also give the log Jacobian."""
        place = (z - _SCORES[0]) / (step := _SCORES[1] - _SCORES[0])
        piece, axes = place.clip(0, len(_SCORES) - 2).astype(int), np.arange(self.dim)
        rise = np.diff(self.knots)[axes, piece]
        return self.knots[axes, piece] + rise * (place - piece), np.log(rise / step).sum(-1)

    def evaluate(self, z: np.ndarray) -> Points:
        """Evaluate the density of the scores."""
        x, volume = self.log_g(z)
        found = self.inner.evaluate(x)
        return replace(found, x=z, base=found.base + volume, density=found.density + volume)

    def has_other_arm(self) -> bool:
        """Tell whether another term could carry a large variance, as if the two were one.

        The posterior is then shaped like an L, and a sweep sees only one of its arms.
        """
        centre, typical = self.knots[:, len(_SCORES) // 2], 2 * np.log(self.inner.scales)
        is_large = self.knots[:, _PROBED][:, 0] > typical
        givers, takers = np.nonzero(is_large[:, None] & ~np.eye(self.dim, dtype=bool))
        if not len(givers):
            return False
        x, pairs = np.tile(centre, (2, 2, len(givers), 1)), np.arange(len(givers))
        x[1][:, pairs, givers] = typical[givers]
        x[:, 1][:, pairs, takers] = np.logaddexp(centre[givers], centre[takers])
        found = self.inner.evaluate(x.reshape(1, -1, self.dim)).density.reshape(4, -1)
        taken, given, both = found[1:] - found[0]
        return bool(((both > -_NEGLIGIBLE) & (both - taken - given > _DEPENDENT)).any())
