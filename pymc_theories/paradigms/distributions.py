"""Likelihoods that PyMC lacks, each with its nuisance variables integrated out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

_STEP, _BELOW, _ABOVE = 0.4, 45, 18  # The integrand has a long left tail when freedom is small.
_NODES = np.arange(-_BELOW, _ABOVE + 1) * _STEP
_HALF_STEP, _HALF_NODES = 0.45, 36  # For an even integrand, in its SDs.


def noncentral_t(freedom: np.ndarray, shift: TensorVariable) -> TensorVariable:
    """Give the noncentral t distribution, with degrees of `freedom` and noncentrality `shift`."""
    return pm.CustomDist.dist(
        freedom, shift, logp=_t_logp, random=_t_random, shape=len(freedom), class_name="NoncentralT"
    )


def _t_logp(t: TensorVariable, freedom: TensorVariable, shift: TensorVariable) -> TensorVariable:
    """Integrate over log s, where t = (z + shift) / s, by the trapezoid rule around the peak."""
    a, b, c = freedom + t**2, t * shift, freedom + 1
    root = pt.sqrt(b**2 + 4 * a * c)
    peak = pt.switch(b > 0, (b + root) / (2 * a), 2 * c / (root + abs(b)))
    width = (c + a * peak**2) ** -0.5
    log_s = pt.log(peak)[..., None] + width[..., None] * _NODES
    s = pt.exp(log_s)
    misfit = (t[..., None] * s - shift[..., None]) ** 2 + freedom[..., None] * s**2
    heights = c[..., None] * log_s - misfit / 2
    top = heights[..., _BELOW]
    integral = top + pt.log(pt.exp(heights - top[..., None]).sum(-1) * width * _STEP)
    constant = freedom / 2 * pt.log(freedom / 2) - pt.gammaln(freedom / 2) + np.log(2 / np.pi) / 2
    return integral + constant


def _t_random(freedom: Any, shift: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    return rng.normal(shift, 1, size) / np.sqrt(rng.chisquare(freedom, size) / freedom)


def welch_statistics(
    sizes: np.ndarray, d: TensorVariable, log_sd_ratio: TensorVariable
) -> TensorVariable:
    """Give the distribution of Welch's t and of the log ratio of two samples' SDs.

    `sizes` is shaped ``(tests, 2)``, and so are the values.
    """
    return pm.CustomDist.dist(
        sizes.astype(float),
        d,
        log_sd_ratio,
        logp=_welch_logp,
        random=_welch_random,
        signature="(k),(),()->(k)",
        class_name="WelchStatistics",
    )


def variances_of_groups(first: Any, second: Any, log_sd_ratio: Any) -> tuple[Any, Any]:
    """Give the variances of groups of two sizes, such that their mean over the members is one."""
    ratio = np.exp(2 * log_sd_ratio)
    return (first + second) / (first + second / ratio), (first + second) / (first * ratio + second)


def _welch_logp(value: Any, sizes: Any, d: Any, log_sd_ratio: Any) -> TensorVariable:
    """Take the ratio under Fisher's z. Given the ratio, a multiple of t is noncentral t."""
    t, seen, n, m = value[..., 0], value[..., 1], sizes[..., 0], sizes[..., 1]
    first, second = variances_of_groups(n, m, log_sd_ratio)
    freedom, error = n + m - 2, first / n + second / m
    log_odds = 2 * (seen - log_sd_ratio) + pt.log((n - 1) / (m - 1))
    ratio = np.log(2) + pt.gammaln(freedom / 2) - pt.gammaln((n - 1) / 2) - pt.gammaln((m - 1) / 2)
    ratio -= ((n - 1) * pt.softplus(-log_odds) + (m - 1) * pt.softplus(log_odds)) / 2
    # The sigmoids are the groups' shares of the standardised sum of squares.
    estimate = first * pt.sigmoid(log_odds) / (n * (n - 1))
    estimate += second * pt.sigmoid(-log_odds) / (m * (m - 1))
    multiple = pt.sqrt(freedom * estimate / error)
    return ratio + pt.log(multiple) + _t_logp(multiple * t, freedom, d / pt.sqrt(error))


def _welch_random(sizes: Any, d: Any, log_sd_ratio: Any, rng: Any, size: Any) -> np.ndarray:
    n, m = sizes[..., 0], sizes[..., 1]
    size = np.broadcast(n, d, log_sd_ratio).shape if size is None else size
    first, second = variances_of_groups(n, m, log_sd_ratio)
    difference = rng.normal(d, np.sqrt(first / n + second / m), size)
    first = first * rng.chisquare(n - 1, size) / (n - 1)
    second = second * rng.chisquare(m - 1, size) / (m - 1)
    return np.stack([difference / np.sqrt(first / n + second / m), np.log(first / second) / 2], -1)


def sample_correlation(n: np.ndarray, rho: TensorVariable) -> TensorVariable:
    """Give the distribution of Pearson's r in `n` bivariate normal pairs."""
    return pm.CustomDist.dist(
        n.astype(float), rho, logp=_r_logp, random=_r_random, shape=len(n), class_name="PearsonR"
    )


def _r_logp(r: TensorVariable, n: TensorVariable, rho: TensorVariable) -> TensorVariable:
    """Take Fisher's integral of (cosh w - rho r)^(1 - n) by the trapezoid rule.

    With sinh(w / 2) = sqrt(gap / 2) sinh(v), it is smooth in v however small the gap 1 - rho r is.
    """
    gap = ((1 - rho) * (1 + r) + (1 + rho) * (1 - r)) / 2  # This form loses no digits.
    step = _HALF_STEP / pt.sqrt(2 * n - 3)
    squares = pt.sinh(step[..., None] * (np.arange(_HALF_NODES) + 0.5)) ** 2
    heights = pt.exp((1.5 - n[..., None]) * pt.log1p(squares))
    integral = step * (heights / pt.sqrt(1 + gap[..., None] / 2 * squares)).sum(-1)
    logp = pt.log((n - 2) * np.sqrt(2) / np.pi * integral) + (1.5 - n) * pt.log(gap)
    logp += (n - 1) / 2 * pt.log((1 - rho) * (1 + rho)) + (n - 4) / 2 * pt.log((1 - r) * (1 + r))
    return pt.switch((abs(r) < 1) & (abs(rho) < 1), logp, -np.inf)


def _r_random(n: Any, rho: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    """Draw the parts of the second column along the first and across it."""
    noise = np.sqrt((1 - rho) * (1 + rho))
    along = rho * np.sqrt(rng.chisquare(n - 1, size)) + noise * rng.standard_normal(size)
    return along / np.hypot(along, noise * np.sqrt(rng.chisquare(n - 2, size)))


def residual_normal(
    mean: TensorVariable, variance: TensorVariable, basis: np.ndarray
) -> TensorVariable:
    """Give the distribution of what is left of rows ``mean + noise`` after regressing out `basis`.

    The columns of `basis` are orthonormal, and each row has its own `variance`. As for PyMC's
    ZeroSumNormal, the density is that on the subspace in which the residuals lie.
    """
    return pm.CustomDist.dist(
        mean,
        variance,
        basis,
        logp=_residual_logp,
        random=_residual_random,
        signature="(n),(),(n,k)->(n)",
        class_name="ResidualNormal",
    )


def residuals(rows: Any, basis: Any) -> Any:
    """Regress the orthonormal columns of `basis` out of each row."""
    return rows - (rows @ basis) @ basis.T


def _residual_logp(
    value: TensorVariable, mean: TensorVariable, variance: TensorVariable, basis: TensorVariable
) -> TensorVariable:
    basis = basis.reshape(basis.shape[-2:])  # PyMC gives it an axis for the rows.
    squares, freedom = (
        (residuals(value - mean, basis) ** 2).sum(-1),
        basis.shape[0] - basis.shape[1],
    )
    return -(squares / variance + freedom * pt.log(2 * np.pi * variance)) / 2


def _residual_random(
    mean: Any, variance: Any, basis: Any, rng: np.random.Generator, size: Any
) -> np.ndarray:
    rows = np.broadcast_shapes(mean.shape[:-1], np.shape(variance)) if size is None else tuple(size)
    noisy = mean + np.sqrt(variance)[..., None] * rng.standard_normal((*rows, mean.shape[-1]))
    return noisy - (basis @ (basis.mT @ noisy[..., None]))[..., 0]
