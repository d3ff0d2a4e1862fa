"""A sinh-normal distribution, wide enough to start from where the prior cannot serve."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.base import Points, Streams, Target, quartile_spread
from pymc_theories.estimators.wrapped import Wrapped


@dataclass(frozen=True)
class SinhNormal:
    """Independent coordinates ``centre + scale * sinh(reach * z)``, for standard normal z.

    Each field is shaped ``(units, 1, dim)``.
    """

    centre: np.ndarray
    scale: np.ndarray
    reach: np.ndarray

    def __getitem__(self, units: Any) -> SinhNormal:
        return SinhNormal(self.centre[units], self.scale[units], self.reach[units])

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw `size` points for each unit."""
        z = np.stack([rng.standard_normal((size, self.centre.shape[-1])) for rng in rngs])
        return self.centre + self.scale * np.sinh(self.reach * z)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the log density."""
        standard = (x - self.centre) / self.scale
        log_jacobian = np.log(np.hypot(1, standard) * self.scale * self.reach * np.sqrt(2 * np.pi))
        return -(np.square(np.arcsinh(standard) / self.reach) / 2 + log_jacobian).sum(-1)


@dataclass(frozen=True)
class Widened(Wrapped):
    """A target with a base far wider than its prior, for data that only the prior's tail allows."""

    base: SinhNormal

    @classmethod
    def of(cls, target: Target, rngs: Streams) -> Self:
        """Widen a target's own base."""
        centre, scale = quartile_spread(target.draw(rngs, 256))
        return cls(
            target, SinhNormal(centre, scale, np.full_like(scale, 1 + 2 / np.sqrt(target.dim)))
        )

    def take(self, units: Any) -> Self:
        """Select units by position."""
        return replace(self, target=self.target.take(units), base=self.base[units])

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from the wide base."""
        return self.base.draw(rngs, size)

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the target, with the wide base in place of its own."""
        return replace(self.target.evaluate(x), base=self.base.log_density(x))
