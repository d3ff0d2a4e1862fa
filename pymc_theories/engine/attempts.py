"""What an estimator is to the engine, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import Estimate, Reason, resample


@dataclass(frozen=True)
class Attempt:
    """One of an estimator's estimates, with the unit's density in whose coordinates it lies."""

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


class Estimator(ABC):
    """A way to estimate one unit's evidence: a frozen dataclass that holds its settings.

    A subclass sets `name` and defines `attempts`. To run, it is listed in `methods`.
    """

    name: str
    """What the list of attempts calls it."""

    def declines(self, structure: Structure) -> Reason | None:
        """Say why it does not apply. By default it applies to any density."""
        return None

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Guess the nominal seconds that it needs. The least runs first, as by default it does."""
        return 0.0

    @abstractmethod
    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Yield ever better estimates. Work is done only as they are asked for."""


@dataclass(frozen=True)
class Once(Estimator):
    """An estimator that makes a single attempt, and is the only one to run."""

    name: str
    attempt: Callable[[Density, np.random.Generator], Attempt]

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Yield the one attempt, which ends the estimator."""
        yield self.attempt(structure.density, rng)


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
