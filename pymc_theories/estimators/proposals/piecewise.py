"""Piecewise exponential densities in one dimension, built from their slopes at a few knots.

The slopes are integrated to a log density that is linear between the knots, so that its mass and
its quantiles have closed forms.
"""

from dataclasses import dataclass

import numpy as np

KNOTS = 2 * np.sinh(np.linspace(-3.4, 3.4, 41))
"""In units of the width of each density's peak, which lies at zero."""
_STEEPEST, _FLATTEST_TAIL = 200.0, 0.02
"""Bounds that keep the slope at a hard constraint a number, and a tail's mass finite."""


@dataclass(frozen=True)
class Piecewise:
    """Log densities that are straight between the knots, which lie along each array's first axis.

    Two exponential tails join the pieces.
    """

    rates: np.ndarray
    levels: np.ndarray
    edges: np.ndarray
    log_mass: np.ndarray
    """Each density's integral, were it one at zero."""

    @classmethod
    def of(cls, slopes: np.ndarray) -> Piecewise:
        """Integrate the slopes."""
        knots = KNOTS.reshape(-1, *[1] * (slopes.ndim - 1))
        slopes = np.where(np.isnan(slopes), -knots, slopes).clip(-_STEEPEST, _STEEPEST)
        rates = (slopes[1:] + slopes[:-1]) / 2
        rates[np.abs(rates) < 1e-6] = 1e-6
        logps = np.zeros_like(slopes)
        np.cumsum(rates * np.diff(knots, axis=0), 0, out=logps[1:])
        logps -= logps.max(0)
        levels = np.exp(logps)
        left, right = (
            np.maximum(slopes[:1], _FLATTEST_TAIL),
            np.minimum(slopes[-1:], -_FLATTEST_TAIL),
        )
        masses = [levels[:1] / left, np.diff(levels, axis=0) / rates, -levels[-1:] / right]
        edges = np.cumsum(np.concatenate(masses), 0)
        log_mass = np.log(edges[-1]) - logps[len(KNOTS) // 2]
        return cls(np.concatenate([left, rates, right]), levels, edges, log_mass)

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Invert the distribution functions, for any first axis. Also give the log densities."""
        wanted = uniforms * self.edges[-1]
        piece = np.stack([(self.edges[:-1] < row).sum(0) for row in wanted])
        knot = np.maximum(piece - 1, 0)
        rate, level = (
            np.take_along_axis(self.rates, piece, 0),
            np.take_along_axis(self.levels, knot, 0),
        )
        # An exponential's value changes by its rate times the mass that is passed.
        reached = level + rate * (wanted - np.take_along_axis(self.edges, knot, 0))
        # At a hard constraint the knot's density underflows, so measure from the piece's other end.
        knot += (level < 1e-200) & (piece > 0) & (piece < len(KNOTS))
        x = KNOTS[knot] + np.log(reached / np.take_along_axis(self.levels, knot, 0)) / rate
        return x, np.log(reached / self.edges[-1])
