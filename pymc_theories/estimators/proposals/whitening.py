"""A Gaussian with a diagonal plus low-rank covariance, fitted to draws and their gradients.

The covariance is ``S (I + U (D^2 - I) U') S``, for a diagonal `scale` S, a few orthonormal `axes` U
and their `stretch` D. It serves as the metric of HMC, and as the partner in bridge sampling.
"""

from dataclasses import dataclass

import numpy as np

from pymc_theories.estimators.base import gaussian_log_volume

_THRESHOLDS = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6, np.inf)
"""The log variances, in scaled coordinates, within which a direction may be taken for noise."""


@dataclass(frozen=True)
class LowRankGaussian:
    """Standard noise, stretched along some orthonormal `axes` and then by `scale`."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    stretch: np.ndarray

    @classmethod
    def diagonal(cls, mean: np.ndarray, scale: np.ndarray) -> LowRankGaussian:
        """Make one whose coordinates are independent."""
        return cls(mean, scale, np.empty((len(mean), 0)), np.empty(0))

    def _stretched(self, z: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return z + (z @ self.axes * (factors - 1)) @ self.axes.T if len(factors) else z

    def coloured(self, z: np.ndarray) -> np.ndarray:
        """Map standard noise to offsets from the mean."""
        return self._stretched(z, self.stretch) * self.scale

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        """Map a gradient to the coordinates of the noise."""
        return self._stretched(slopes * self.scale, self.stretch)

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Map points to standard noise."""
        return self._stretched((x - self.mean) / self.scale, 1 / self.stretch)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the log density."""
        volume = gaussian_log_volume(self.scale) + np.log(self.stretch).sum()
        return -np.square(self.whiten(x)).sum(-1) / 2 - volume


def fit_gaussian(x: np.ndarray, slopes: np.ndarray | None) -> LowRankGaussian:
    """Fit draws shaped ``(chains, draws, dim)``, with the rank that best predicts the last few.

    With gradients, the covariance may be the geometric mean of that of the draws and the inverse
    of that of the gradients, whose sampling errors cancel for a Gaussian.
    """
    dim, cut = x.shape[-1], len(x) * 3 // 4
    if len(x) < 4:  # Too few chains to hold one back.
        x, cut = x.reshape(-1, 1, dim), x[..., 0].size * 3 // 4
    used, held = x[:cut].reshape(-1, dim), x[cut:].reshape(-1, dim)
    candidates = _candidates(used, None)
    if slopes is not None and np.isfinite(slopes).all():
        candidates += _candidates(used, slopes.reshape(-1, dim)[: len(used)])
    return max(candidates, key=lambda gaussian: gaussian.log_density(held).mean())


def _candidates(x: np.ndarray, slopes: np.ndarray | None) -> list[LowRankGaussian]:
    dim, spread = x.shape[1], x.std(0) + 1e-150
    scale = spread if slopes is None else np.sqrt(spread / (slopes.std(0) + 1e-150))
    ridge = 1e-12 * np.eye(dim)
    cov = np.cov(x / scale, rowvar=False).reshape(dim, dim) + ridge
    if slopes is not None:
        values, vectors = np.linalg.eigh(np.cov(slopes * scale, rowvar=False) + ridge)
        half = vectors * np.sqrt(values.clip(1e-12))
        inner_values, inner = np.linalg.eigh(half.T @ cov @ half)
        outer = (vectors / np.sqrt(values.clip(1e-12))) @ inner
        cov = (outer * np.sqrt(inner_values.clip(1e-24))) @ outer.T
    values, vectors = np.linalg.eigh(cov)
    values, found = values.clip(1e-12), []
    for least in _THRESHOLDS:
        kept = abs(np.log(values)) >= least
        rest = np.sqrt(values[~kept].mean()) if not kept.all() else 1.0
        one = LowRankGaussian(
            x.mean(0), scale * rest, vectors[:, kept], np.sqrt(values[kept]) / rest
        )
        if slopes is not None:
            # The gradient's mean is zero, which makes it a control variate for the draws' mean.
            one.mean[...] += one.coloured(one.pull_back(slopes.mean(0)))
        found.append(one)
    return found
