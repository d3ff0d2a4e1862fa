"""The base of the targets that are made from another target."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.base import Cost, Streams, Target


@dataclass(frozen=True)
class Wrapped(Target):
    """Passes on all to `target` but `evaluate`, which a subclass defines, and the gradient."""

    target: Target

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.target.dim

    @property
    def levels(self) -> np.ndarray:
        """The ranges of the discrete coordinates."""
        return self.target.levels

    @property
    def spent(self) -> np.ndarray:
        """How many evaluations each unit has had."""
        return self.target.spent

    @property
    def seconds(self) -> np.ndarray:
        """The nominal seconds that those took."""
        return self.target.seconds

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        return self.target.cost

    def __len__(self) -> int:
        return len(self.target)

    def take(self, units: Any) -> Self:
        """Select units by position. They may repeat."""
        return replace(self, target=self.target.take(units))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from the base distribution."""
        return self.target.draw(rngs, size)

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return None, so that callers take finite differences of `evaluate`."""
        return None

    def initial(self) -> np.ndarray:
        """Give the starting points that the model states."""
        return self.target.initial()
