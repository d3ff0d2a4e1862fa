"""What an estimator is to the engine, and what it hands back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import Estimate, Reason, resample


@dataclass(frozen=True)
class Attempt:
    """An estimate, and the single unit's density in whose coordinates its points lie."""

    density: Density
    estimate: Estimate
    searched: bool = False
    """Whether the estimator has itself looked for other modes."""

    @property
    def rank(self) -> tuple[bool, float]:
        """Sound estimates come first, and then precise ones."""
        return self.estimate.doubt is not None, self.estimate.se


type Attempts = Iterator[Attempt | float]
"""Ever better estimates. A number among them is a new forecast of the seconds still needed."""


class Estimator(Protocol):
    """A way to estimate one unit's evidence, with its settings."""

    @property
    def name(self) -> str:
        """What the list of attempts calls it."""

    def declines(self, structure: Structure) -> Reason | None:
        """Say why it does not apply, if it does not."""

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Guess the nominal seconds that it needs."""

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Start estimating. Work is done only as the attempts are asked for."""


def exact(density: Density) -> list[Attempt]:
    """Evaluate a density that has no coordinates left."""
    points = density.evaluate(np.empty((len(density), 1, 0)))
    return [
        Attempt(
            density.take([i]), Estimate("exact", "exact", float(value), 0.0, points[i], np.ones(1))
        )
        for i, [value] in enumerate(points.density)
    ]


def posterior_points(attempt: Attempt, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Choose equally weighted points, with every coordinate filled in."""
    estimate = attempt.estimate
    order = np.arange(len(estimate.weights))
    if estimate.method != "bridge":  # Chains keep their order, and with it their autocorrelation.
        rng.shuffle(order)
    # Repeats stay side by side, so that ArviZ's effective sample size counts them.
    x = estimate.points.x[order[resample(estimate.weights[order], draws, rng)]]
    return attempt.density.completed(x[None], rng)[0]
