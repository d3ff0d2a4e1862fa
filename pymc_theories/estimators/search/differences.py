"""Newton's method and Laplace's for many small problems at once, by finite differences.

Central differences give the gradient g and the negative Hessian H. The step is ``H^-1 g``, with the
eigenvalues of H made positive and large enough to keep it within a trust region.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MOST_DIMENSIONS = 8
"""A Hessian takes about the square of this many evaluations."""
_DIFFERENCE_STEP = 3e-3
"""The difference step, in deviations. It balances rounding against the fourth derivative."""
_TRUST_RADIUS = 4.0
"""The longest first step, in deviations."""
_RESCALING = 30.0
"""The most that one Hessian may change a width, since a straight tail would make it infinite."""
_ROUNDING = 1e-7
"""A step that loses less than this many nats has lost nothing."""

type LogDensities = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some rows, and points shaped ``(rows, problems, points, dim)``, to their log densities."""


def stencil(dim: int) -> np.ndarray:
    """List the offsets that give a slope and a Hessian. The first is zero."""
    axes, (rows, columns) = np.eye(dim), np.tril_indices(dim, -1)
    forward = np.vstack([axes, axes[rows] + axes[columns]])
    return np.vstack([np.zeros((1, dim)), forward, -forward])


def derivatives(logps: np.ndarray, dim: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Read slopes and negative Hessians from log densities on a `stencil`, along a last axis."""
    up, down = np.split(logps[..., 1:], 2, -1)
    falls, (rows, columns) = (2 * logps[..., :1] - up - down) / step**2, np.tril_indices(dim, -1)
    hessian = np.empty((*logps.shape[:-1], dim, dim))
    hessian[..., range(dim), range(dim)] = falls[..., :dim]
    mixed = (falls[..., dim:] - falls[..., rows] - falls[..., columns]) / 2
    hessian[..., rows, columns] = hessian[..., columns, rows] = mixed
    return (up - down)[..., :dim] / (2 * step), hessian


def damped_inverse(hessian: np.ndarray, slope: np.ndarray, trust: np.ndarray | float) -> np.ndarray:
    """Invert negative Hessians, made positive enough to keep Newton's step within `trust`."""
    values, axes = np.linalg.eigh(hessian)
    least = abs(slope[..., None, :] @ axes)[..., 0, :] / np.asarray(trust)[..., None]
    return (axes / np.maximum(np.maximum(abs(values), least), _ROUNDING)[..., None, :]) @ axes.mT


@dataclass(frozen=True)
class LaplaceFits:
    """Where each search ended, and the Gaussian there.

    Attributes
    ----------
    widths
        Each coordinate's deviation given the others.
    factor
        Times a standard normal vector, it gives that Gaussian's deviation from `x`.
    log_volume
        The log determinant of the factor.
    """

    x: np.ndarray
    logp: np.ndarray
    widths: np.ndarray
    factor: np.ndarray
    log_volume: np.ndarray
    converged: np.ndarray

    @property
    def log_integral(self) -> np.ndarray:
        """Laplace's approximation, or minus infinity where no peak was found."""
        value = self.logp + self.log_volume + self.x.shape[-1] * np.log(2 * np.pi) / 2
        return np.where(self.converged, value, -np.inf)


def peaks(
    logps: LogDensities, x: np.ndarray, widths: np.ndarray, iterations: int, precision: float
) -> LaplaceFits:
    """Maximise from points shaped ``(rows, problems, dim)``. A row ends when all its problems have.

    A problem ends when the squared length of its step, in deviations, is below `precision`.
    """
    shape, dim = x.shape[:-1], x.shape[-1]
    x, widths, offsets = (
        x.copy(),
        np.broadcast_to(widths, x.shape).copy(),
        _DIFFERENCE_STEP * stencil(dim),
    )
    value, trust, converged = (
        np.full(shape, -np.inf),
        np.full(shape, _TRUST_RADIUS),
        np.zeros(shape, bool),
    )
    slope, step, hessian = np.zeros_like(x), np.zeros_like(x), np.tile(np.eye(dim), (*shape, 1, 1))
    live = np.arange(len(x))
    for _ in range(iterations):
        trial = x[live] + step[live] * widths[live]
        found = logps(live, trial[..., None, :] + offsets * widths[live, :, None])
        is_up = np.isfinite(found).all(-1) & (found[..., 0] > value[live] - _ROUNDING)
        new_slope, new_hessian = derivatives(found[is_up], dim, _DIFFERENCE_STEP)
        scale = abs(new_hessian.diagonal(0, 1, 2)).clip(_RESCALING**-2, _RESCALING**2) ** -0.5
        rows, problems = np.nonzero(is_up)
        moved = live[rows], problems
        x[moved], value[moved], widths[moved] = trial[is_up], found[is_up, 0], widths[moved] * scale
        slope[moved], hessian[moved] = new_slope * scale, new_hessian * _outer(scale)
        taken = abs(step[live]).max(-1, initial=0)
        trust[live] = np.where(is_up, np.maximum(trust[live], 2 * taken), taken / 4 + _ROUNDING)
        inverse = damped_inverse(hessian[live], slope[live], trust[live])
        step[live] = np.matvec(inverse, slope[live])
        converged[live] = is_up & (np.square(slope[live]).sum(-1) < precision)
        if not len(live := live[(~converged[live] & np.isfinite(value[live])).any(-1)]):
            break
    values, axes = np.linalg.eigh(hessian)
    deviations = np.maximum(abs(values), _ROUNDING) ** -0.5
    factor = widths[..., None] * axes * deviations[..., None, :]
    log_volume = np.log(widths * deviations).sum(-1)
    return LaplaceFits(x, value, widths, factor, log_volume, converged & (values > 0).all(-1))


def _outer(x: np.ndarray) -> np.ndarray:
    return x[..., :, None] * x[..., None, :]
