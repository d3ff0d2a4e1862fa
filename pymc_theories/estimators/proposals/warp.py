"""Monotone maps that give standard normal coordinates the skew and tails of a density.

Each is the quantile transform ``F^-1(Phi(z))``, as a table. F is the coordinate's mean-field
marginal, whose log density has the slope ``E[d log p / dx]`` over the other coordinates.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

_KNOTS = np.linspace(-4.5, 4.5, 61)
"""The normal values at which each map is tabulated. It is straight between and beyond them."""
_SPACING = _KNOTS[1] - _KNOTS[0]
DRAWS = 512
_LEVELS = np.r_[-4.2, -3.4, ndtri((np.arange(2, DRAWS - 2) + 0.5) / DRAWS), 3.4, 4.2]
"""The normal values at which slopes are measured: quantiles, with the outermost moved out."""
_STEEPEST, _FLATTEST = 1e3, 0.02
"""Bounds that keep the slope at a hard constraint a number, and a tail's mass finite."""
_FREEDOM = 6.0
"""The degrees of freedom of the added tails, over the root of the dimension."""
_GUARDED, _WIDE = 0.12, 4.0
"""The share of draws with a value from the guarding Cauchy, and that one's scale."""
_TAIL = np.array([1.0, 3.0, 8.0, 16.0])
"""Where an exponential tail is tabulated, in nats below its start."""


@dataclass(frozen=True)
class Warp:
    """For each coordinate, its value at each of the knots."""

    table: np.ndarray

    @classmethod
    def identity(cls, size: int) -> Warp:
        """Leave so many coordinates as they are."""
        return cls(np.tile(_KNOTS, (size, 1)))

    @staticmethod
    def design(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Lay out a Latin hypercube of standard normal draws. Also give each value's rank."""
        ranks = rng.permuted(np.tile(np.arange(DRAWS), (size, 1)), axis=1).T
        return _LEVELS[ranks], ranks

    @classmethod
    def fit(cls, z: np.ndarray, slopes: np.ndarray, ranks: np.ndarray) -> Warp:
        """Match the mean-field density, whose log has the mean slope of the target's at each value.

        Integrating the slopes of the draws, in the order of their values, averages them.
        """
        pair = np.empty((2, *z.shape))
        pair[:, ranks, np.arange(z.shape[1])] = z, np.where(np.isnan(slopes), -z, slopes)
        z, slopes = pair[0], pair[1].clip(-_STEEPEST, _STEEPEST)
        widths, logps = np.diff(z, axis=0), np.zeros_like(z)
        np.cumsum(widths * (slopes[1:] + slopes[:-1]) / 2, 0, out=logps[1:])
        levels = np.exp(logps - logps.max(0))
        left, right = np.maximum(slopes[0], _FLATTEST), np.maximum(-slopes[-1], _FLATTEST)
        rises = np.diff(logps, axis=0)
        masses = widths * np.where(abs(rises) > 1e-6, np.diff(levels, axis=0) / rises, levels[1:])
        below = np.cumsum(np.vstack([levels[0] / left, masses]), 0)
        above, decay = levels[-1] / right, np.exp(-_TAIL)[:, None]
        total = below[-1] + above
        shares = np.vstack([below[0] * decay[::-1], below, total - above * decay]) / total
        z = np.vstack([z[0] - _TAIL[::-1, None] / left, z, z[-1] + _TAIL[:, None] / right])
        normal = ndtri(shares.clip(ndtr(-7), ndtr(7)))
        # Tails as of a Student's t allow for a shape that changes with the hyperparameters.
        wanted = _KNOTS + (_KNOTS**3 - _KNOTS) / (4 * _FREEDOM * np.sqrt(z.shape[1] + 8))
        table = np.array([np.interp(wanted, *pair) for pair in zip(normal.T, z.T, strict=True)])
        return cls(table + 1e-6 * _KNOTS)

    def guarded(self) -> Warp:
        """Mix a little of a wide Cauchy into each coordinate, which bounds the weights far out."""
        share, values = _GUARDED / (len(self.table) + 8), np.sinh(np.linspace(-6, 6, 2001))
        below = (1 - share) * ndtr(values) + share * (0.5 + np.arctan(values / _WIDE) / np.pi)
        wanted = np.interp(_KNOTS, ndtri(below), values) + 1e-3 * _KNOTS
        return Warp(self(np.tile(wanted[:, None], len(self.table)))[0].T.copy())

    def __call__(self, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map points, and give the log of each one's Jacobian."""
        knot, fraction = self._located(normal)
        z = self.table[:, :-1].take(knot) + fraction * self._rises.take(knot)
        return z, self._log_slopes.take(knot).sum(-1)

    def pull_back(self, normal: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn the gradient of a log density into that of the normal coordinates, roughly."""
        knot, bends = self._located(normal)[0], np.gradient(self._log_slopes, _SPACING, axis=1)
        return gradient * self._rises.take(knot) / _SPACING + bends.take(knot) * (
            abs(normal) < _KNOTS[-1]
        )

    @cached_property
    def _rises(self) -> np.ndarray:
        return np.diff(self.table)

    @cached_property
    def _log_slopes(self) -> np.ndarray:
        return np.log(self._rises / _SPACING)

    def _located(self, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find each value's piece among those of all the coordinates, and its place within it."""
        place = (normal - _KNOTS[0]) / _SPACING
        knot = place.astype(np.intp).clip(0, len(_KNOTS) - 2)
        return knot + np.arange(len(self.table)) * (len(_KNOTS) - 1), place - knot
