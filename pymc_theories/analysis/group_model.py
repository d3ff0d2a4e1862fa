"""The joint mode and Laplace free energy of a linear Gaussian model over units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pymc_theories.analysis.moments import Likelihood, invert

# The share of the between-unit precision that no scaling can remove, as in SPM.
_FLOOR = np.exp(-8)


class GroupFit(NamedTuple):
    """The mode. Each covariance is conditional on the other block, as SPM reports it."""

    effects: np.ndarray
    effects_cov: np.ndarray
    log_precision: np.ndarray
    log_precision_cov: np.ndarray
    between_cov: np.ndarray
    free_energy: float


@dataclass(frozen=True, eq=False)
class GroupModel:
    """Units whose parameters are N(design @ β, Π⁻¹), with Π = floor + Σ exp(γ_j) Q_j."""

    units: Likelihood
    design: np.ndarray
    effects_mean: np.ndarray
    effects_cov: np.ndarray
    precision: np.ndarray
    components: str
    log_precision_mean: float
    log_precision_variance: float

    def fit(self) -> GroupFit:
        """Find the mode of (β, γ) by Newton's method."""
        point, _, prior_log_det = self._prior
        split = len(self.effects_mean)
        try:
            point, value, curvature = self._newton_step(point)
            log_det = invert(curvature)[1]
        except np.linalg.LinAlgError:
            raise ValueError(
                "The group model has no mode, as happens when posteriors are wider than their "
                "prior. Check that `prior` is the one under which the units were fitted, or lower "
                "`log_precision_variance`."
            ) from None
        return GroupFit(
            point[:split].reshape(self.design.shape[1], -1),
            invert(curvature[:split, :split])[0],
            point[split:],
            invert(curvature[split:, split:])[0],
            invert(self._between(point[split:])[0])[0],
            float(value - (prior_log_det + log_det) / 2),
        )

    def _newton_step(self, point: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        value, gradient, curvature = self._expand(point)
        for _ in range(500):
            # Flipping negative eigenvalues keeps the step uphill where γ is not concave.
            scale = np.sqrt(np.abs(np.diag(curvature)))
            values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
            step = vectors @ (gradient / scale @ vectors / np.abs(values)) / scale
            if step @ gradient < 1e-14 * (1 + abs(value)):
                return point + step, value, curvature
            step /= np.abs(step[len(self.effects_mean) :]).max(initial=1.0)
            for length in 0.5 ** np.arange(40):
                try:
                    trial = self._expand(point + length * step)
                except np.linalg.LinAlgError:
                    continue
                if trial[0] >= value - 1e-12 * (1 + abs(value)):
                    point, (value, gradient, curvature) = point + length * step, trial
                    break
            else:
                break
        raise np.linalg.LinAlgError

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        """Return U and the rows a_j of Q_j = U diag(a_j) U', a form that makes traces cheap."""
        size = len(self.precision)
        if self.components == "all":
            return np.diag(np.sqrt(np.diag(self.precision))), np.eye(size)
        return np.linalg.cholesky(self.precision), np.ones((int(self.components == "single"), size))

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean, precision and log determinant of the covariance of (β, γ)."""
        count = len(self._basis[1])
        mean = np.append(self.effects_mean, np.full(count, self.log_precision_mean))
        cov = block_diag(self.effects_cov, self.log_precision_variance * np.eye(count))
        return mean, *invert(cov)

    def _between(self, log_precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        basis, rows = self._basis
        rows = np.exp(log_precision)[:, None] * rows
        floor = _FLOOR if len(rows) else 1.0
        return floor * self.precision + basis * rows.sum(axis=0) @ basis.T, rows

    def _expand(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log joint density, its gradient and minus its Hessian."""
        x, split, basis = self.design, len(self.effects_mean), self._basis[0]
        precision, rows = self._between(point[split:])
        between = invert(precision)[0]
        predicted = x @ point[:split].reshape(x.shape[1], -1)
        log_bf, means, covs = self.units.update(predicted, np.linalg.cholesky(between))
        residuals = means - predicted
        pull = self.units.precision @ covs

        # In the basis U every Q_j is diagonal.
        errors, outer, inner = residuals @ basis, basis.T @ between @ basis, basis.T @ covs @ basis
        by_effect = (x.T @ residuals @ precision).ravel()
        by_scaling = (
            rows @ (len(x) * np.diag(outer) - np.diag(inner.sum(0)) - (errors**2).sum(0)) / 2
        )
        effects = np.tensordot(x[:, :, None] * x[:, None, :], pull @ precision, (0, 0))
        effects = effects.transpose(0, 2, 1, 3).reshape(split, split)
        cross = -np.tensordot(x, pull @ basis * errors[:, None, :], (0, 0)).reshape(split, -1)
        cross = cross @ rows.T
        traces = (len(x) * outer**2 - (inner**2).sum(0)) / 2
        traces -= np.einsum("ni,nij,nj->ij", errors, inner, errors)
        scalings = rows @ traces @ rows.T - np.diag(by_scaling)

        prior_mean, prior_precision, _ = self._prior
        penalty = prior_precision @ (point - prior_mean)
        return (
            log_bf.sum() - penalty @ (point - prior_mean) / 2,
            np.append(by_effect, by_scaling) - penalty,
            np.block([[effects, cross], [cross.T, scalings]]) + prior_precision,
        )
