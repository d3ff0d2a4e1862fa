"""The estimators that each `method` stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.blocks import IndependentBlocks
from pymc_theories.engine.cut_counts import CutCounts
from pymc_theories.engine.importance_estimators import Hyperparameters, Peaks, Tempering
from pymc_theories.engine.samplers import Hamiltonian, Metropolis, Nuts, Smc
from pymc_theories.engine.structure import Split, Structure
from pymc_theories.estimators import gaussian
from pymc_theories.estimators.base import Effort, Estimate

AUTOMATIC: Sequence[Estimator] = (
    Tempering(),
    Peaks(),
    *map(Hyperparameters, Split),
    Tempering(is_thorough=True),
    Hamiltonian(),
    Nuts(),
    Smc(),
)


@dataclass(frozen=True)
class Once:
    """An estimator that makes a single attempt, and is the only one to run."""

    name: str
    attempt: Callable[[Density, np.random.Generator], Attempt]

    def declines(self, structure: Structure) -> None:
        """Take any density."""

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Go first."""
        return 0.0

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Make the attempt."""
        yield self.attempt(structure.density, rng)


def estimators(method: str, effort: Effort) -> Sequence[Estimator]:
    """List the estimators of a method."""

    def approximate(unit: Density, rng: np.random.Generator) -> Estimate:
        if method == "laplace":
            return gaussian.laplace(unit, rng)
        return gaussian.advi(unit, rng, method, effort)

    match method:
        case "auto":
            whole = [CutCounts(AUTOMATIC, effort.budget), *AUTOMATIC]
            return [IndependentBlocks(AUTOMATIC, effort.budget), *whole]
        case "smc":
            return [Smc()]
        case "bridge":
            return [Metropolis(), Hamiltonian(), Nuts()]
    return [Once(method, lambda unit, rng: Attempt(unit, approximate(unit, rng)))]
