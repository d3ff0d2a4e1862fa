"""Standardised effects and t tests, from raw data or from published summaries."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import check_labelled_column
from pymc_theories.paradigms.distributions import noncentral_t
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values
from pymc_theories.paradigms.table import Table


@dataclass(frozen=True, kw_only=True)
class _OneEffect(Paradigm):
    def _parameters(self, table: Table) -> dict[str, Parameter]:
        return {"d": Parameter(pm.Cauchy.dist(0, np.sqrt(0.5)))}


@dataclass(frozen=True, kw_only=True)
class EffectSize(_OneEffect):
    """Published estimates, each normal around the effect ``d`` with a known standard error.

    The prior on ``d`` is Cauchy(0, 0.707), which suits a standardised mean difference. The rows of
    a table share one ``d``; for a meta-analysis, make each row a unit and choose the pooling.

    Parameters
    ----------
    estimate, se : str
        The columns of estimates and of their standard errors.
    priors : mapping, optional
        ``{"d": pm.X.dist(...)}`` replaces the default prior.
    """

    estimate: str = "estimate"
    se: str = "se"

    @property
    def _outcome(self) -> str:
        return self.estimate

    def _observed(self, table: Table) -> np.ndarray:
        return table.numbers(self.estimate)

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        return pm.Normal.dist(values["d"], table.positive(self.se))


@dataclass(frozen=True, kw_only=True)
class _Student(_OneEffect):
    """The noncentral t likelihood of a t statistic.

    Its Bayes factors equal those of the raw data under Jeffreys' prior on the mean and variance
    (Rouder et al. 2009), and it needs no improper prior.
    """

    @property
    def _outcome(self) -> str:
        return "t"

    @abstractmethod
    def _sizes(self, table: Table) -> np.ndarray:
        """Give the size of each group, shaped ``(groups, tests)``."""

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        freedom, effective = _freedom_and_size(self._sizes(table))
        return noncentral_t(freedom, values["d"] * np.sqrt(effective))


def _freedom_and_size(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (sizes - 1.0).sum(0), 1 / (1 / sizes).sum(0)


def _pooled_variance(variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return ((sizes - 1) * variances).sum(0) / (sizes - 1).sum(0)


def _t_statistic(means: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    difference = means[0] - means[1:].sum(0)
    return difference * np.sqrt(_freedom_and_size(sizes)[1] / _pooled_variance(variances, sizes))


def _names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


@dataclass(frozen=True, kw_only=True)
class ReportedT(_Student):
    """Published t statistics, one to a row, with the effect ``d`` ~ Cauchy(0, 0.707).

    Parameters
    ----------
    t : str
        The column of t statistics. For two groups they must use the pooled variance.
    n : str or (str, str)
        The column of sample sizes (of pairs, in a paired test), or one column for each group.
    priors : mapping, optional
        ``{"d": pm.X.dist(...)}`` replaces the default prior.
    """

    t: str = "t"
    n: str | Sequence[str] = "n"

    def __post_init__(self) -> None:
        if len(_names(self.n)) not in (1, 2):
            raise ValueError(f"n takes one column, or one for each of two groups, not {self.n!r}.")

    @property
    def _outcome(self) -> str:
        return self.t

    def _sizes(self, table: Table) -> np.ndarray:
        return np.array([table.counts(name, 2) for name in _names(self.n)])

    def _observed(self, table: Table) -> np.ndarray:
        return table.numbers(self.t)


@dataclass(frozen=True, kw_only=True)
class ReportedMeans(_Student):
    """Published means and SDs of two groups, one study to a row, with ``d`` ~ Cauchy(0, 0.707).

    ``d`` is positive when the first group's mean is the higher. The simulator keeps the second
    mean and the pooled SD of the table as the truth, so it needs them.

    Parameters
    ----------
    mean, sd, n : (str, str)
        The columns for the first group and for the second.
    priors : mapping, optional
        ``{"d": pm.X.dist(...)}`` replaces the default prior.
    """

    mean: Sequence[str] = ("mean1", "mean2")
    sd: Sequence[str] = ("sd1", "sd2")
    n: Sequence[str] = ("n1", "n2")

    def __post_init__(self) -> None:
        for argument in ("mean", "sd", "n"):
            if len(_names(columns := getattr(self, argument))) != 2:
                raise ValueError(
                    f"{argument} takes a column for each of two groups, not {columns!r}."
                )

    def _sizes(self, table: Table) -> np.ndarray:
        return np.array([table.counts(name, 2) for name in self.n])

    def _variances(self, table: Table) -> np.ndarray:
        return np.square([table.positive(name) for name in self.sd])

    def _observed(self, table: Table) -> np.ndarray:
        means = np.array([table.numbers(name) for name in self.mean])
        return _t_statistic(means, self._variances(table), self._sizes(table))

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        sizes = self._sizes(table)
        sd = np.sqrt(_pooled_variance(self._variances(table), sizes))
        centres = table.numbers(self.mean[1]) + np.outer([values["d"], 0], sd)
        means = rng.normal(centres, sd / np.sqrt(sizes))
        sds = sd * np.sqrt(rng.chisquare(sizes - 1) / (sizes - 1))
        return dict(zip([*self.mean, *self.sd], [*means, *sds], strict=True))


@dataclass(frozen=True, kw_only=True)
class TTest(_Student):
    """The default Bayesian t test on raw data, with the effect ``d`` ~ Cauchy(0, 0.707).

    The model observes the t statistic. Its Bayes factors equal those of Rouder et al. (2009). The
    simulator draws values with an SD of 1.

    Parameters
    ----------
    value : str
        The column of measurements.
    baseline : float or str
        For one sample, its mean under the null; for a paired test, the column to subtract.
    group : str, optional
        For two samples, the column that tells them apart.
    groups : pair of labels, optional
        Its labels. ``d`` is positive when the first group's mean is the higher.
    priors : mapping, optional
        ``{"d": pm.X.dist(...)}`` replaces the default prior.

    Examples
    --------
    >>> import pandas as pd
    >>> scores = pd.DataFrame({"before": [3, 5, 4, 6], "after": [5, 6, 4, 9]})
    >>> TTest(value="after", baseline="before")(scores).free_RVs
    [d]
    """

    value: str = "value"
    baseline: float | str = 0.0
    group: str | None = None
    groups: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        check_labelled_column("group", self.group, self.groups, 2, 2)
        if self.group is not None and self.baseline != 0:
            raise ValueError("Give baseline for one sample or pairs, or group for two samples.")

    def _members(self, table: Table) -> np.ndarray:
        """Mark the rows of each group, shaped ``(groups, rows)``."""
        if self.group is None:
            return np.ones((1, len(table)), bool)
        return table.codes(self.group, self.groups, "groups") == np.arange(2)[:, None]

    def _baseline(self, table: Table) -> np.ndarray | float:
        return table.numbers(self.baseline) if isinstance(self.baseline, str) else self.baseline

    def _sizes(self, table: Table) -> np.ndarray:
        sizes = self._members(table).sum(1, keepdims=True)
        if sizes.min() < 2:
            which = f" in the group {self.groups[int(sizes.argmin())]!r}" if self.group else ""
            raise ValueError(f"A t test needs 2 or more rows{which}, and has {sizes.min()}.")
        return sizes

    def _observed(self, table: Table) -> np.ndarray:
        sizes, values = self._sizes(table), table.numbers(self.value) - self._baseline(table)
        samples = [values[rows] for rows in self._members(table)]
        if max(map(np.ptp, samples)) <= 1e-12 * np.abs(values).max():
            raise ValueError(f"The values of {self.value!r} do not vary, so t is not defined.")
        means, variances = np.array([[x.mean(), x.var(ddof=1)] for x in samples]).T[..., None]
        return _t_statistic(means, variances, sizes)

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        return {
            self.value: self._baseline(table) + rng.normal(values["d"] * self._members(table)[0])
        }
