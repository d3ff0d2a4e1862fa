"""The Gaussian algebra behind model reduction and parametric empirical Bayes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpstrf

from pymc_theories.analysis.tables import arrange

type Moments = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normal distribution, singular or not, with ``cov = root @ root.T``.

    The parameters in `free` vary independently of one another, and determine the rest.
    """

    mean: np.ndarray
    cov: np.ndarray
    root: np.ndarray
    free: np.ndarray

    @classmethod
    def read(cls, moments: Moments, name: str, like: pd.Index | None = None) -> Self:
        """Check a user's (mean, covariance), against the parameters `like` if they are known."""
        if not isinstance(moments, tuple | list) or len(moments) != 2:
            raise ValueError(f"{name} must be a pair (mean, covariance).")
        like = parameter_names(moments) if like is None else like
        mean, cov = (_in_order(moment, like, name) for moment in moments)
        if cov.ndim == 1:
            cov = np.diag(cov)
        if mean.shape != (len(like),) or cov.shape != 2 * mean.shape or not mean.size:
            raise ValueError(
                f"{name} needs a mean of shape {(len(like),)} and a covariance of shape "
                f"{2 * (len(like),)}, but has {mean.shape} and {cov.shape}."
            )
        if not (np.isfinite(mean).all() and np.isfinite(cov).all()):
            raise ValueError(f"{name} holds NaN or infinity. Give a finite mean and covariance.")
        # Judge rank on the correlations, so that a parameter's unit does not decide it.
        sd = np.sqrt(np.abs(np.diag(cov)))
        scale = np.where(sd > 0, sd, 1.0)
        correlation = cov / np.outer(scale, scale)
        if np.abs(correlation - correlation.T).max() > 1e-5:
            raise ValueError(f"The covariance of {name} is not symmetric. Is it a Cholesky factor?")
        correlation = (correlation + correlation.T) / 2
        factor, pivots, rank, _ = dpstrf(correlation, tol=1e-14 * len(sd), lower=True)
        root = np.tril(factor)[np.argsort(pivots), :rank]
        if (np.diag(cov) < 0).any() or np.abs(root @ root.T - correlation).max() > 1e-7:
            raise ValueError(
                f"The covariance of {name} is not positive semi-definite. Look for a negative "
                "variance, or for correlations that were rounded or are too strong."
            )
        return cls(mean, (cov + cov.T) / 2, sd[:, None] * root, np.sort(pivots[:rank] - 1))

    def marginal(self, keep: np.ndarray) -> Self:
        """Return the distribution of some of the parameters."""
        return self.read((self.mean[keep], self.cov[np.ix_(keep, keep)]), "A marginal")

    def require_within(self, mean: np.ndarray, root: np.ndarray, name: str) -> None:
        """Refuse normals (batched or not) that reach where this prior has no mass."""
        tied = np.setdiff1d(np.arange(len(self.mean)), self.free)
        if not tied.size:
            return
        slopes = np.linalg.solve(self.root[self.free].T, self.root[tied].T).T
        moves = np.concatenate([(mean - self.mean)[..., None], root], axis=-1)
        excess = np.abs(moves[..., tied, :] - slopes @ moves[..., self.free, :])
        allowed = 1e-6 * np.sqrt(np.diag(self.cov)) + 1e-12 * np.abs(self.mean)
        for where in np.argwhere(excess > allowed[tied, None])[:1]:
            raise ValueError(
                f"{name} moves parameter {tied[where[-2]]}, which the full prior fixes or ties to "
                "others, so the fit says nothing of those values. Refit with it free."
            )


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Posterior over prior: ``exp(height + slope @ d - d @ precision @ d / 2)``, maybe batched.

    Here d is the distance from `centre`, the posterior mean. Expanding about zero instead
    would subtract huge numbers whenever the data are precise.
    """

    centre: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    precision: np.ndarray

    @classmethod
    def divide(cls, mean: np.ndarray, cov: np.ndarray, prior: Gaussian) -> Self:
        """Recover the likelihood, relative to the evidence, from a posterior and its prior."""
        block = (..., prior.free[:, None], prior.free)
        prior_precision, prior_log_det = invert(prior.cov[block])
        posterior_precision, log_det = invert(cov[block])
        shift = mean - prior.mean
        slope, precision = np.zeros(mean.shape), np.zeros(cov.shape)
        slope[..., prior.free] = shift[..., prior.free] @ prior_precision
        precision[block] = posterior_precision - prior_precision
        height = (prior_log_det - log_det + np.vecdot(shift, slope)) / 2
        return cls(mean, height, slope, precision)

    def update(self, mean: np.ndarray, root: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return the log Bayes factor, posterior mean and covariance under another prior.

        Raises `LinAlgError` if that posterior is improper.
        """
        inner, log_det = invert(np.eye(root.shape[-1]) + root.mT @ self.precision @ root)
        start = mean - self.centre
        whitened = times(inner, times(root.mT, self.slope - times(self.precision, start)))
        step = times(root, whitened)
        end = start + step
        fit = self.height + np.vecdot(end, self.slope - times(self.precision, end) / 2)
        log_bf = fit - (np.vecdot(whitened, whitened) + log_det) / 2
        return log_bf, mean + step, root @ inner @ root.mT


def read_posterior(moments: Moments, prior: Gaussian, name: str, like: pd.Index) -> Gaussian:
    """Check a posterior, which must vary in just the directions that its prior does."""
    posterior = Gaussian.read(moments, name, like)
    if len(posterior.free) < len(prior.free):
        raise ValueError(
            f"The covariance of {name} is singular where the prior's is not. If it was estimated "
            "from draws, use many more draws than parameters."
        )
    prior.require_within(posterior.mean, posterior.root, name)
    return posterior


def parameter_names(moments: Any) -> pd.Index:
    """Return the labels of a (mean, covariance), or positions if it has none."""
    if not isinstance(moments, tuple | list) or len(moments) != 2:
        raise ValueError("`prior` must be a pair (mean, covariance).")
    labelled = [m.index for m in moments if isinstance(m, pd.Series | pd.DataFrame)]
    return labelled[0] if labelled else pd.RangeIndex(np.size(moments[0]))


def invert(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse and log determinant of positive definite matrices of any scaling."""
    factor = np.linalg.cholesky(matrix)
    diagonal = np.diagonal(factor, axis1=-2, axis2=-1)
    inverse = np.linalg.inv(factor / diagonal[..., None]) / diagonal[..., None, :]
    return inverse.mT @ inverse, 2 * np.log(diagonal).sum(axis=-1)


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Multiply batches of matrices and vectors."""
    return (matrix @ vector[..., None])[..., 0]


def _in_order(moment: Any, like: pd.Index, name: str) -> np.ndarray:
    if isinstance(moment, pd.Series | pd.DataFrame) and not isinstance(like, pd.RangeIndex):
        for axis, labels in enumerate(moment.axes):
            if not isinstance(labels, pd.RangeIndex):
                moment = moment.take(arrange(labels, like, f"parameter in {name}"), axis=axis)
    try:
        return np.array(moment, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold arrays of numbers: {error}") from None
