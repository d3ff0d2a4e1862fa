"""Many units' densities over their hyperparameters, with Gaussian effects integrated out.

For Gaussian effects one Newton step reaches the mode, and Laplace's method is exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.estimators.base import Cost, Points, Streams, usable
from pymc_theories.estimators.hierarchy.conditional import Conditional
from pymc_theories.estimators.hierarchy.sparse import Factors
from pymc_theories.estimators.wrapped import Wrapped

_BLOCK = 2**17
"""The coordinates that are held at once, so that a block's arrays stay in the cache."""
_DIFFERENCE_STEP = 1e-6
"""A forward difference's step, in reaches. It balances rounding against curvature."""


@dataclass(frozen=True)
class Marginal(Wrapped):
    """What a Gaussian `Conditional` is for one unit, for all the units that share its pattern.

    Attributes
    ----------
    target
        The whole density of each unit.
    shared
        One unit's conditional, which supplies the split, the pattern and the steps.
    reach
        A step along each outer coordinate that its prior hardly feels.
    """

    shared: Conditional
    reach: np.ndarray

    @property
    def dim(self) -> int:
        """The number of outer coordinates."""
        return self.shared.dim

    @property
    def cost(self) -> Cost:
        """What one outer point takes."""
        return self.shared.cost

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from a distribution somewhat wider than the prior."""
        return self.shared.draw(rngs, size)

    def initial(self) -> np.ndarray:
        """Give the outer coordinates of the model's starting points."""
        return self.target.initial()[..., self.shared.outer]

    def evaluate(self, x: np.ndarray) -> Points:
        """Integrate the inner coordinates out at each point."""
        density = np.empty(x.shape[:2])
        for block in self._blocks(x):
            density[block] = self.take(block[0])._integrated(x[block])[0]
        base = self.shared.base.log_density(x)
        return Points(x, base, density, density - base)

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take forward differences, which cost half as much as the optimiser's central ones."""
        steps = _DIFFERENCE_STEP * self.reach
        moved = x[:, :, None] + np.vstack([0 * steps, np.diag(steps)])
        logps = self.evaluate(moved.reshape(len(x), -1, self.dim)).density
        logps = logps.reshape(moved.shape[:3])
        return logps[..., 0], (logps[..., 1:] - logps[..., :1]) / steps

    def completed(
        self, x: np.ndarray, rng: np.random.Generator
    ) -> tuple[Points, np.ndarray, np.ndarray]:
        """Draw the inner coordinates at each outer point.

        Returns
        -------
        points, unbiased, laplace
            The whole points, and the log of the marginal density by their importance weights and
            by Laplace's method. The two agree if the inner coordinates are Gaussian.
        """
        shape = x.shape[:2]
        points = Points(np.empty((*shape, self.target.dim)), *np.empty((3, *shape)))
        unbiased, laplace = np.empty((2, *shape))
        for block in self._blocks(x):
            some, outer = self.take(block[0]), x[block]
            laplace[block], peaks, factors = some._integrated(outer)
            noise = rng.standard_normal(peaks.shape)
            points[block] = drawn = some.target.evaluate(
                some._whole(outer, peaks + factors.colour(noise))
            )
            volume = np.square(noise).sum((1, 2)) / 2 + factors.log_volume
            unbiased[block] = usable(drawn.density + volume.reshape(outer.shape[:2]))
        return points, unbiased, laplace

    def _blocks(self, x: np.ndarray) -> list[tuple[np.ndarray, slice]]:
        """Split the units, and their points if need be."""
        pattern, (units, size, _) = self.shared.pattern, x.shape
        width = max(pattern.entries, (len(pattern.probes) + 1) * self.target.dim)
        room = max(int(_BLOCK + self.target.cost.call / self.target.cost.point * width) // width, 1)
        return [
            (some, slice(start, start + room))
            for some in np.array_split(np.arange(units), min(units * size // room + 1, units))
            for start in range(0, size, room)
        ]

    def _whole(self, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
        flat = outer.reshape(len(inner), self.dim)
        return self.shared.points(flat, inner).reshape(len(outer), -1, self.target.dim)

    def _integrated(self, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray, Factors]:
        """Make Newton's one step. Give the log integrals, the peaks and the precisions' factors."""
        shared, count = self.shared, outer.shape[0] * outer.shape[1]
        probes = shared.start + np.vstack([0 * shared.reach, shared.pattern.probes * shared.reach])
        x = np.empty((count, len(probes), self.target.dim))
        x[:] = shared.points(np.zeros((1, self.dim)), probes[None])
        x[..., shared.outer] = outer.reshape(count, 1, self.dim)
        found: Any = self.target.gradient(x.reshape(len(outer), -1, x.shape[-1]), value=False)
        slopes = found[1].reshape(x.shape).take(shared.inner, -1)
        entries = shared.pattern.entries_of(slopes[:, :1] - slopes[:, 1:], shared.reach[None])
        factors, sound = shared.pattern.factors(entries)
        peaks = shared.start + factors.colour(factors.whiten(slopes[:, :1]))
        # The density is evaluated, since one that was extrapolated from afar would lose digits.
        logps = self.target.evaluate(self._whole(outer, peaks)).density.ravel()
        mass = usable(np.where(sound, logps + factors.log_volume, -np.inf))
        return mass.reshape(outer.shape[:2]), peaks, factors
