"""Judge importance weights by their error, their effective sample and their tail.

The error is the spread of independent replicates, with an allowance for mass that no draw reached.
The tail is judged by its generalised Pareto shape k (Vehtari et al. 2024).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_theories.estimators.base import (
    effective_size,
    log_mean_exp,
    normalise,
    replicate_error,
    usable,
)
from pymc_theories.estimators.sobol import REPLICATES
from pymc_theories.estimators.tails import hill_k, pareto_k

LEAST_SAMPLE = 100
"""The effective sample that keeps the error near a tenth or less, where its log is still normal."""
NEARLY_EQUAL = 4
"""Weights within this multiple of their mean can show any Pareto k, and do no harm."""
_INFINITE_VARIANCE = 0.5
"""Above this Pareto k, the scatter of the weights understates their error."""
HEAVY_TAIL = 0.7
"""Above this Pareto k, no practical number of draws converges (Vehtari et al. 2024)."""
_HEAVY_BY_HILL = 0.6
"""What Hill's estimate gives for a true k of 0.7 in a Gaussian problem.

Pareto k alone passes one sample in five whose target is ten times as wide as the proposal.
"""
_HEAVIEST_COUNTED = 0.8
"""The mass beyond the largest weight diverges as k nears 1, so k is capped in that term."""
_MOST_MISSED = 0.05
"""The unvisited mass that may pass as error. Its own estimate is too rough to allow more."""
SPARSE = 8
"""A region is unvisited if one draw there would outweigh an eighth of the whole sample."""


@dataclass(frozen=True)
class Judgement:
    """What `judge` found. Each field has the shape of the weights' leading axes.

    Attributes
    ----------
    log_mean
        The log of the mean weight.
    replicates
        That of each replicate, along a last axis, for errors that several estimates share.
    scatter, unseen
        The error that the sample shows, and an allowance for mass that it has not drawn.
    pareto_k
        NaN where the tail has no bearing on the judgement.
    sound
        Whether the error can be trusted. If not, the estimate may be off by any amount.
    """

    log_mean: np.ndarray
    replicates: np.ndarray
    scatter: np.ndarray
    unseen: np.ndarray
    effective_sample: np.ndarray
    pareto_k: np.ndarray
    sound: np.ndarray

    @property
    def se(self) -> np.ndarray:
        """The standard error of `log_mean`."""
        return np.hypot(self.scatter, self.unseen)


def judge(
    log_weights: np.ndarray,
    *,
    replicates: int = REPLICATES,
    least_sample: float = LEAST_SAMPLE,
    worth: float | None = None,
    missed: ArrayLike = 0.0,
) -> Judgement:
    """Estimate the log of the mean weight along the last axis, and say whether that is sound.

    Parameters
    ----------
    replicates
        The number of consecutive blocks of the draws that are independent of each other.
    least_sample
        The effective sample that a sound estimate needs.
    worth
        For draws that were resampled or come from a chain, the independent draws they are worth.
    missed
        The mass that is known or feared to lie where no draw went, as a share of the estimate.
    """
    size = log_weights.shape[-1]
    with np.errstate(all="ignore"):
        log_weights = usable(log_weights)
        log_mean, weights = np.asarray(log_mean_exp(log_weights)), normalise(log_weights)
        edges = block_edges(size, replicates)
        blocks = np.add.reduceat(weights, edges[:-1], -1) * size / np.diff(edges)
        scatter, sample = replicate_error(blocks), effective_size(weights)
        if worth is not None:
            scatter = np.maximum(scatter, np.sqrt(np.maximum(size / sample - 1, 0) / worth))
            sample = sample * worth / size
        is_enough = np.isfinite(log_mean) & (sample >= least_sample)

        largest, tail = weights.max(-1), np.full(log_mean.shape, np.nan)
        is_uneven = is_enough & (largest > NEARLY_EQUAL / size)
        hill = np.zeros(log_mean.shape)
        if is_uneven.any():
            tail[is_uneven], hill[is_uneven] = (
                k(log_weights[is_uneven]) for k in (pareto_k, hill_k)
            )
        # A heavy tail holds mass beyond the largest weight, which no replicate has drawn.
        capped = np.minimum(np.fmax(tail, hill * HEAVY_TAIL / _HEAVY_BY_HILL), _HEAVIEST_COUNTED)
        beyond = np.where(capped > _INFINITE_VARIANCE, largest * capped / (1 - capped), 0.0)
        # The replicates may all have the same count on each side of a bound, or in a narrow region
        # of high weights, and be out by a point.
        excess = np.minimum(largest - 1 / size, 1 / size)
        one_point = np.where(np.isneginf(log_weights).any(-1), 1 / sample, excess)
        # A tail matters only if its largest weight is a fair part of the error.
        is_heavy = ((tail > HEAVY_TAIL) & (largest > scatter / 2)) | (hill > _HEAVY_BY_HILL)
        return Judgement(
            log_mean,
            np.log(blocks) + log_mean[..., None],
            scatter,
            np.hypot(np.hypot(beyond, one_point), missed),
            sample,
            tail,
            is_enough & ~is_heavy & (np.asarray(missed) <= _MOST_MISSED),
        )


def block_edges(size: int, replicates: int = REPLICATES) -> np.ndarray:
    """Give the edges that split some draws into consecutive replicates."""
    return np.arange(replicates + 1) * size // replicates


def missed_mass(
    log_mean: np.ndarray, size: int, log_probes: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Estimate the mass that a sample has not visited, from probes drawn more widely.

    Parameters
    ----------
    log_mean, size
        The sample's estimates, and its number of draws.
    log_probes
        The log of the same targets over the density of the probes, which lie along a last axis.
    reach
        For each probe, the log of that density over the sample's proposal.
    """
    with np.errstate(all="ignore"):
        relative = usable(log_probes - log_mean[..., None])
        is_sparse = relative + reach > np.log(size / SPARSE)
        return np.where(is_sparse, np.exp(relative), 0.0).mean(-1)


def without_each(log_terms: np.ndarray, axis: int = 0) -> np.ndarray:
    """Sum log terms with each left out in turn.

    Subtracting a term from the total would fail where it is minus infinity, or swamps the rest.
    """
    terms = np.moveaxis(log_terms, axis, 0)
    others = np.zeros_like(terms, float)
    others[1:] += np.cumsum(terms[:-1], 0)
    others[:-1] += np.cumsum(terms[:0:-1], 0)[::-1]
    return np.moveaxis(others, 0, axis)
