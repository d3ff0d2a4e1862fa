"""Integrate over the frequencies by adaptive importance sampling on scrambled Sobol points.

Frequencies are written as the logits of stick-breaking fractions, which are independent under any
Dirichlet. The proposal joins their estimated marginals by a Gaussian copula, and an eighth of it
has Student tails, which bound the weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaln, gammaincinv, gammaln, log_expit, logsumexp, ndtr, ndtri, softmax

from pymc_theories.analysis.frequencies.solver import Problem, Solution

_KNOTS = np.linspace(-2.5, 2.5, 11)
_FAR = 1e9
_HEAVY, _DEGREES = 1 / 8, 4


class Sampler:
    """An importance sampler, adapted to a problem when it is made."""

    def __init__(self, problem: Problem, rng: np.random.Generator, draws: int) -> None:
        self.problem, self.rng = problem, rng
        self.evidence = np.exp(problem.log_evidence)
        counts = problem.prior_counts
        for _ in range(50):
            counts = problem.prior_counts + counts * (1 / (self.evidence @ counts) @ self.evidence)
        # Rare theories break off first, so that what remains of the stick is well determined.
        self.sticks = [np.flatnonzero(b)[np.argsort(counts[b > 0])] for b in problem.blocks.T]
        self.shapes = self._beta_shapes(problem.prior_counts)

        # Start too wide, from a few units' worth of the data, and narrow as the weights allow.
        start = problem.prior_counts + (counts - problem.prior_counts) / len(self.evidence)
        shapes = np.array(self._beta_shapes(start))[:, None, :].repeat(draws, axis=1)
        gammas = np.log(rng.gamma(shapes + 1)) - rng.exponential(size=shapes.shape) / shapes
        self.proposal = _Copula.fit(gammas[0] - gammas[1], np.full(draws, 1 / draws))
        settled = 0
        for _ in range(25):
            logits, _, log_weight, _ = self._weigh(draws)
            power = 1.0
            while effective_size(power * log_weight) < draws / 8:
                power *= 0.8
            self.proposal = _Copula.fit(logits, softmax(power * log_weight))
            if (settled := settled + (power == 1)) == 3:
                break

    def replicate(self, draws: int) -> tuple[Solution, np.ndarray]:
        """Return an independent estimate, and the log weights behind it."""
        _, frequencies, log_weight, attribution = self._weigh(draws, attribute=True)
        summary = frequencies @ self.problem.groups
        summary = np.hstack([summary, np.eye(summary.shape[1])[summary.argmax(axis=1)]])
        values = softmax(log_weight) @ summary
        gradient = np.zeros((*self.evidence.shape, 0))
        if self.problem.with_gradient and not self.problem.null:
            # It only feeds an error bar, so the first few points will do.
            few = slice(min(draws, 512))
            weight, r = softmax(log_weight[few]), frequencies[few]
            centred = weight[:, None] * (summary[few] - weight @ summary[few])
            inverse = 1 / np.maximum(self.evidence @ r.T, 1e-300)
            gradient = np.stack([inverse @ (centred * column[:, None]) for column in r.T], axis=1)
            gradient *= self.evidence[..., None]
        log_evidence = float(logsumexp(log_weight) - np.log(draws))
        resolution = 1 / effective_size(log_weight)
        return Solution(log_evidence, values, attribution, gradient, resolution), log_weight

    def _beta_shapes(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = [counts[stick[:-1]] for stick in self.sticks]
        rest = [np.cumsum(counts[stick[:0:-1]])[::-1] for stick in self.sticks]
        return np.concatenate(own), np.concatenate(rest)

    def _weigh(self, draws: int, attribute: bool = False) -> tuple[np.ndarray, ...]:
        logits, log_proposal = self.proposal.draw(draws, self.rng)
        taken, left = log_expit(logits), log_expit(-logits)
        own, rest = self.shapes
        log_weight = taken @ own + left @ rest - betaln(own, rest).sum() - log_proposal
        frequencies, start = np.empty((draws, self.evidence.shape[1])), 0
        for stick in self.sticks:
            part = slice(start, start := start + len(stick) - 1)
            before = np.pad(left[:, part].cumsum(axis=1), ((0, 0), (1, 0)))
            frequencies[:, stick] = np.exp(before + np.pad(taken[:, part], ((0, 0), (0, 1))))
        frequencies = np.maximum(frequencies / len(self.sticks), 1e-250)

        # Batches that fit the cache, with a running sum that is rescaled as the weights grow.
        attribution, peak = np.zeros(self.evidence.shape), -np.inf
        size = max(16, 2**16 // len(self.evidence))
        for batch in (slice(i, i + size) for i in range(0, draws, size)):
            likelihood = self.evidence @ frequencies[batch].T
            log_weight[batch] += np.log(likelihood).sum(axis=0)
            if attribute:
                previous, peak = peak, max(peak, log_weight[batch].max())
                weighted = np.exp(log_weight[batch] - peak)[:, None] * frequencies[batch]
                attribution = attribution * np.exp(previous - peak) + 1 / likelihood @ weighted
        if attribute:
            attribution *= self.evidence / np.exp(log_weight - peak).sum()
        return logits, frequencies, log_weight, attribution


def effective_size(log_weight: np.ndarray) -> float:
    """Return the number of equally weighted draws that these weights are worth."""
    return float(1 / np.sum(softmax(log_weight) ** 2))


@dataclass(frozen=True, eq=False)
class _Copula:
    """Correlated scores, sent through a piecewise linear map to each logit's quantiles."""

    scores: np.ndarray
    quantiles: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, logits: np.ndarray, weight: np.ndarray) -> Self:
        knots = np.concatenate([[-_FAR], _KNOTS, [_FAR]])
        quantiles, scores = [], []
        for column in logits.T:
            order = np.argsort(column)
            inner = np.interp(
                ndtr(_KNOTS), weight[order].cumsum() - weight[order] / 2, column[order]
            )
            # Past the last knots, go on at the slope of the outer two intervals.
            reach = _FAR / (_KNOTS[2] - _KNOTS[0])
            ends = inner[[0, -1]] + reach * (inner[[0, -1]] - inner[[2, -3]])
            quantiles.append(np.concatenate([ends[:1], inner, ends[1:]]))
            scores.append(np.interp(column, quantiles[-1], knots))
        z = np.clip(scores, -4, 4)
        cov = z * weight @ z.T
        # Shrink correlations by the share of them that is sampling noise.
        off = cov - np.diag(np.diag(cov))
        noise = len(cov) * (len(cov) - 1) * np.sum(weight**2)
        cov -= off * min(1.0, noise / max(np.sum(off**2), 1e-300))
        return cls(knots, np.array(quantiles), 1.03 * np.linalg.cholesky(cov))

    def draw(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        from scipy.stats.qmc import Sobol  # slow to import

        size = len(self.factor)
        uniform = Sobol(size + 1, rng=rng).random(draws) + 2.0**-31
        normal, heavy = ndtri(uniform[:, :-1]), uniform[:, -1] < _HEAVY
        chi_square = 2 * gammaincinv(_DEGREES / 2, uniform[heavy, -1:] / _HEAVY)
        normal[heavy] /= np.sqrt(chi_square / _DEGREES)
        radius, half = (normal**2).sum(axis=1), (_DEGREES + size) / 2
        log_student = gammaln(half) - gammaln(_DEGREES / 2) - half * np.log1p(radius / _DEGREES)
        log_density = np.logaddexp(
            np.log(1 - _HEAVY) - radius / 2 - size / 2 * np.log(2 * np.pi),
            np.log(_HEAVY) + log_student - size / 2 * np.log(_DEGREES * np.pi),
        )
        z, columns = normal @ self.factor.T, np.arange(size)
        piece = np.searchsorted(_KNOTS, z)
        slope = (np.diff(self.quantiles) / np.diff(self.scores))[columns, piece]
        anchor = np.maximum(piece, 1)
        logits = self.quantiles[columns, anchor] + slope * (z - self.scores[anchor])
        return logits, log_density - np.log(np.diag(self.factor)).sum() - np.log(slope).sum(axis=1)
