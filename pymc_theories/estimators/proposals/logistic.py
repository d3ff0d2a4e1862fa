"""A nearly Gaussian proposal that keeps the evenness of Sobol points along every axis.

Each coordinate is ``scale * sinh(b logit(u)) / b`` for a uniform u: a logistic variable with
heavier tails. A multivariate t would tie the axes together through its radius.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.estimators.proposals.mixture import moments

_SCALE = 0.7
"""A little wider than a standard normal, so that the weights fade towards the cube's faces."""
NORMAL_SCALE = 0.58
"""The scale that is closest to a standard normal, for nets too small to gain from fading."""
_BEND = 0.1
"""A sinh of this rate gives the tails a power law, as of a t with ten degrees of freedom."""


def standard(uniforms: np.ndarray, scale: float = _SCALE) -> np.ndarray:
    """Map uniform numbers to standard draws."""
    return np.sinh(_BEND * np.log(uniforms / (1 - uniforms))) * (scale / _BEND)


def log_density(gaps: np.ndarray, factors: np.ndarray, scale: float = _SCALE) -> np.ndarray:
    """Evaluate rows of standard draws that were multiplied by lower triangular `factors`."""
    z = abs(gaps @ np.linalg.inv(factors).mT) * (_BEND / scale)
    slopes = np.sqrt(1 + z * z)
    logits = np.log(z + slopes) / _BEND
    terms = logits + np.log(np.square(1 + np.exp(-logits)) * slopes * scale)
    return -terms.sum(-1) - np.log(factors.diagonal(0, -2, -1)).sum(-1, keepdims=True)


@dataclass(frozen=True)
class Logistic:
    """For each unit, a linear map of independent `standard` draws, which serves as a `Mixture`."""

    means: np.ndarray  # (units, 1, dim)
    factors: np.ndarray  # (units, dim, dim), lower triangular

    def __getitem__(self, units: Any) -> Logistic:
        return Logistic(self.means[units], self.factors[units])

    @classmethod
    def fit(cls, x: np.ndarray, weights: np.ndarray) -> Logistic:
        """Match the mean and the covariance of each unit's weighted points."""
        weights = weights / weights.sum(-1, keepdims=True)
        best = np.take_along_axis(x, weights.argmax(-1)[:, None, None], 1)
        x = np.where(weights[..., None] > 0, x - best, 0.0)
        _, means, factors = moments(x, weights[:, None], 0 * best)
        return cls(best + means, factors[:, 0])

    def sample(self, uniforms: np.ndarray) -> np.ndarray:
        """Map points of the unit cube to draws."""
        return self.means + standard(uniforms[..., : self.means.shape[-1]]) @ self.factors.mT

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the log density at points shaped ``(units, points, dim)``."""
        return log_density(x - self.means, self.factors)
