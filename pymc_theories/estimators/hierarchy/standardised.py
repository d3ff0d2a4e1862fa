"""A reparameterisation, learnt from draws, that takes a hierarchy's funnels out.

Each coordinate's mean and log spread are regressed on the hyperparameters, here called the
*drivers*, and it is replaced by its standardised residual. That is the non-centred form
(Papaspiliopoulos, Roberts & Sköld 2007), with the posterior's moments in place of the prior's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.base import Points, Target
from pymc_theories.estimators.wrapped import Wrapped

_REACH = 3.0
"""The regressions level off this many deviations out, where no draws inform them."""
_SCORING_STEPS = 5
_NOISE = 2.0
"""Draws of a chain are taken to be worth one in so many, when noisy slopes are shrunk."""


@dataclass(frozen=True)
class Standardised(Wrapped):
    """One unit's density of ``z = (x - mean) / spread``, which are quadratic in some `drivers`."""

    drivers: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray  # (features, dim), with zeros for the drivers
    log_spreads: np.ndarray

    @classmethod
    def fit(cls, target: Target, x: np.ndarray, drivers: np.ndarray) -> Self:
        """Regress the other coordinates' means on the drivers, and their log spreads by scoring."""
        x = x.reshape(-1, target.dim)
        zeros = np.zeros((2 * len(drivers) + 1, target.dim))
        self = cls(
            target, drivers, x[:, drivers].mean(0), x[:, drivers].std(0) + 1e-150, zeros, zeros
        )
        features = self._features(x)[0]
        solver = np.linalg.pinv(features)

        def shrunk(slopes: np.ndarray, variance: Any) -> np.ndarray:
            """Shrink each coordinate's fit towards a constant, as James and Stein do."""
            explained = (features @ slopes).var(0) * len(x)
            kept = np.nan_to_num(1 - _NOISE * len(slopes) * variance / explained).clip(0, 1)
            slopes = slopes * kept
            slopes[0], slopes[:, drivers] = 0.0, 0.0
            return slopes

        means = solver @ x
        squares = np.square(x - features @ means) + 1e-300
        logs = zeros.copy()
        logs[0] = np.log(squares.mean(0)) / 2
        for _ in range(_SCORING_STEPS):
            logs += solver @ np.minimum(squares * np.exp(-2 * features @ logs) - 1, 10) / 2
        means = shrunk(means, squares.mean(0))
        # A spread stretches a coordinate about its own mean.
        means[0] = (x - features @ means).mean(0)
        means[0, drivers] = 0.0
        return replace(self, means=means, log_spreads=shrunk(logs, 0.5))

    def _features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the regressors, and the slope of the linear ones."""
        t = np.tanh((x[..., self.drivers] - self.centre) / self.scale / _REACH)
        features = np.concatenate([np.ones((*x.shape[:-1], 1)), t, t * t], -1)
        return features, (1 - t * t) / self.scale / _REACH

    def inward(self, x: np.ndarray) -> np.ndarray:
        """Map the target's points to these coordinates."""
        features = self._features(x)[0]
        return (x - features @ self.means) * np.exp(-features @ self.log_spreads)

    def outward(self, z: np.ndarray) -> np.ndarray:
        """Map points to the target's coordinates."""
        features = self._features(z)[0]
        return features @ self.means + z * np.exp(features @ self.log_spreads)

    def evaluate(self, z: np.ndarray) -> Points:
        """Evaluate the target, with the Jacobian."""
        points, volume = self.target.evaluate(self.outward(z)), self._log_volume(z)
        return Points(z, points.base + volume, points.density + volume, points.likelihood)

    def _log_volume(self, z: np.ndarray) -> np.ndarray:
        return self._features(z)[0] @ self.log_spreads.sum(-1)

    def gradient(
        self, z: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Apply the chain rule to the target's gradient."""
        (features, rate), count = self._features(z), len(self.drivers)
        spreads = np.exp(features @ self.log_spreads)
        found = self.target.gradient(features @ self.means + z * spreads, power, value)
        if found is None:
            return None
        slopes = found[1] * spreads
        pull = found[1] @ self.means.T + (slopes * z + 1) @ self.log_spreads.T
        linear, square = pull[..., 1 : count + 1], pull[..., count + 1 :]
        slopes[..., self.drivers] += rate * (linear + 2 * features[..., 1 : count + 1] * square)
        return found[0] + self._log_volume(z), slopes
