"""Summarise a quantity over the posteriors of many branches, with its Monte Carlo error."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.totals import Totals, mix

COLUMNS = ["mean", "se", "lower", "lower_se", "upper", "upper_se"]


@dataclass(frozen=True)
class Average:
    """Every draw of every branch for one unit, each with its share of the posterior.

    `Comparison.idata` keeps only as many draws as one branch has, so it loses an unlikely branch.

    Attributes
    ----------
    draws, log_weights
        By branch and draw.
    variances
        For each branch, the variance of a mean of its draws over the variance of one draw.
    errors
        By branch and run, the error that the run gives to the branch's log evidence.
    """

    draws: dict[str, np.ndarray]
    log_weights: np.ndarray
    variances: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, result: ComparisonSummary, study: int, unit: int, names: list[str]) -> Self:
        """Gather some scalar variables, under the theories' own weights."""
        totals, fitted = result._totals, result._fitted
        branches = np.concatenate([totals.branches_of(i) for i in range(len(totals.theories))])
        priors = np.log(totals.weights)[totals.branches["theory"][branches]]
        fitted.weigh(branches, priors, "posterior")  # It refuses a result that has no posterior.
        scores = totals.scores(branches) + priors
        branches, scores = branches[scores > -np.inf], scores[scores > -np.inf]
        parts = [
            fitted.tree(x[None], 0.0, study, [unit], ["posterior"]).posterior for x in branches
        ]
        size = min(part[names[0]].size for part in parts)
        draws = {x: np.array([part[x].to_numpy().ravel()[:size] for part in parts]) for x in names}
        found = cls.weighing(totals, branches, scores, [totals.edges[study] + unit], size)
        return replace(found, draws=draws)

    @classmethod
    def weighing(
        cls,
        totals: Totals,
        branches: np.ndarray,
        scores: np.ndarray,
        positions: list[int],
        size: int,
    ) -> Self:
        """Weigh `size` draws of each branch for some units, without gathering any variable."""
        # The draws were resampled from weighted points, and both steps add error.
        samples = totals.fits["effective_sample"][totals.rows(branches)[:, positions]]
        variances = np.nan_to_num(1 / samples).max(1) + 1 / size
        return cls({}, np.repeat(scores[:, None], size, 1), variances, totals.errors(branches))

    def weights(self, given: np.ndarray | bool = True) -> np.ndarray:
        """Give each draw's share of the posterior, among those where `given` holds."""
        log_weights = np.where(given, self.log_weights, -np.inf)
        return mix(log_weights.ravel())[1].reshape(log_weights.shape)

    def summary(
        self, values: np.ndarray, ci_prob: float, given: np.ndarray | bool = True
    ) -> list[float]:
        """Give the `COLUMNS`: the mean and the ends of an equal-tailed interval, with errors."""
        weights = self.weights(given)
        if np.unique(used := values[weights > 0]).size == 1:  # Sums would add rounding errors.
            return [float(used[0]), 0.0] * 3

        def quantile(level: float) -> float:
            levels = np.clip(level, 0, 1)
            return float(np.quantile(values, levels, weights=weights, method="inverted_cdf"))

        found = [float((weights * values).sum()), self._error(values, weights)]
        for level in (1 - ci_prob) / 2, (1 + ci_prob) / 2:
            end = quantile(level)
            # The error of a tail's probability moves its end (Woodruff 1952).
            shift = max(self._error(values < end, weights), self._error(values > end, weights))
            found += [end, (quantile(level + 2 * shift) - quantile(level - 2 * shift)) / 4]
        return found

    def _error(self, values: np.ndarray, weights: np.ndarray) -> float:
        """Carry the errors of the draws and of the evidences to a weighted mean, to first order."""
        terms = weights * (values - (weights * values).sum())
        within = self.variances @ terms.var(1) * terms.shape[1] ** 2
        is_used = terms.any(1)
        between = np.square(terms[is_used].sum(1) @ self.errors[is_used]).sum()
        return float(np.sqrt(within + between))
