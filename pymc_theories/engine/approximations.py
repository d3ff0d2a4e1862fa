"""The estimators that fit one Gaussian: Laplace's approximation, and ADVI's lower bound."""

from dataclasses import dataclass

import numpy as np

from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators import gaussian
from pymc_theories.estimators.base import Effort


@dataclass(frozen=True)
class Laplace(Estimator):
    """Laplace's approximation at the highest mode."""

    name: str = "laplace"

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Make the one attempt."""
        yield Attempt(structure.density, gaussian.laplace(structure.density, rng))


@dataclass(frozen=True)
class Advi(Estimator):
    """The ELBO of a mean-field Gaussian, or by the name "fullrank_advi" of a full-rank one."""

    effort: Effort
    name: str = "advi"

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Make the one attempt."""
        density = structure.density
        yield Attempt(density, gaussian.advi(density, rng, self.name, self.effort))
