"""A density whose given values are kept apart from its own coordinates."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.density.reshaping import adapted
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import Cost, Points, Streams


@dataclass(frozen=True)
class Given:
    """Units' densities as the estimators for tied units see them."""

    density: Density
    columns: np.ndarray
    """Where each given coordinate lies among the values that are supplied."""

    @property
    def dim(self) -> int:
        """The number of a unit's own coordinates."""
        return self.density.dim - len(self.columns)

    @property
    def levels(self) -> np.ndarray:
        """The ranges of the last own coordinates, if they have few whole values."""
        levels = self.density.levels
        return levels[len(levels) == self.dim :]

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        return self.density.cost

    @property
    def _own(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.density.dim), self.density.given)

    def __len__(self) -> int:
        return len(self.density)

    def take(self, units: Any) -> Self:
        """Select units by position."""
        return replace(self, density=self.density.take(units))

    def whole(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Join given values and own coordinates into the density's points."""
        points = np.empty((self.density.dim, *x.shape[:2])).transpose(1, 2, 0)
        points[..., self.density.given], points[..., self._own] = values[..., self.columns], x
        return points

    def draw(self, rngs: Streams, values: np.ndarray) -> np.ndarray:
        """Draw own coordinates from their base."""
        return self.density.draw(rngs, values.shape[1], values[..., self.columns])[..., self._own]

    def evaluate(self, values: np.ndarray, x: np.ndarray) -> Points:
        """Evaluate at own coordinates."""
        return replace(self.density.evaluate(self.whole(values, x)), x=x)

    def adapted(self, values: np.ndarray, x: np.ndarray) -> tuple[Self, np.ndarray]:
        """Take the funnels out around these points, and map them to the new coordinates."""
        density, points = adapted(self.density, self.whole(values, x))
        return replace(self, density=density), points[..., self._own]
