"""What the solvers of random-effects selection take and return."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammainccinv, gammaincinv, gammaln


@dataclass(frozen=True, eq=False)
class Problem:
    """Units that each follow one theory, drawn with unknown frequencies.

    Attributes
    ----------
    log_evidence : ndarray
        Units by theories, with a maximum of 0 in each row.
    prior_counts : ndarray
        The parameters of the Dirichlet prior on the frequencies.
    groups : ndarray
        Theories by groups, of zeros and ones. Results are about the groups' total frequencies.
    null : bool
        Whether the groups are held equally frequent, leaving only the shares within each unknown.
        Only the evidence and attribution of such a problem are of use.
    with_gradient : bool
        Whether the gradient is wanted.
    """

    log_evidence: np.ndarray
    prior_counts: np.ndarray
    groups: np.ndarray
    null: bool = False
    with_gradient: bool = False

    @property
    def blocks(self) -> np.ndarray:
        """Theories by blocks. Each block has an equal share, split by a Dirichlet of its own."""
        return self.groups if self.null else np.ones((len(self.groups), 1))


class Solution(NamedTuple):
    """One solver's answer, or one random replicate of it.

    `values` holds each group's mean frequency and then each one's exceedance. `attribution`, units
    by theories, is also the gradient of `log_evidence` in the units' log evidences. `gradient` is
    that of `values`, on a last axis, which is empty if it was not asked for. `resolution` is
    the smallest exceedance that the draws could have seen.
    """

    log_evidence: float
    values: np.ndarray
    attribution: np.ndarray
    gradient: np.ndarray
    resolution: float = 0.0


def dirichlet_summary(counts: np.ndarray) -> np.ndarray:
    """Return the means, then the exceedance probabilities, of a Dirichlet in each row.

    Exceedance k is the integral of Gamma(x; a_k) times the other gammas' distribution functions.
    It is smooth and dies quickly in log x, so the trapezoid rule converges geometrically.
    """
    top = counts.max(axis=1)
    low = max(gammaincinv(top.min(), 1e-14), gammaincinv(counts[0].sum(), 1e-14) / counts.shape[1])
    high = gammainccinv(top.max(), 1e-14)
    log_x = np.arange(np.log(max(low, 1e-300)), np.log(high), 0.6 / np.sqrt(high))
    shapes, which = np.unique(counts, return_inverse=True)
    cdf = np.maximum(gammainc(shapes[:, None], np.exp(log_x)), 1e-300)
    hazard = np.exp(shapes[:, None] * log_x - np.exp(log_x) - gammaln(shapes)[:, None]) / cdf
    pieces = min(len(counts), 1 + counts.size * len(log_x) // 2**20)
    exceedance = np.concatenate(
        [
            np.einsum("skx,sx->sk", hazard[rows], cdf[rows].prod(axis=1))
            for rows in np.array_split(which.reshape(counts.shape), pieces)
        ]
    )
    return np.hstack([part / part.sum(axis=1, keepdims=True) for part in (counts, exceedance)])
