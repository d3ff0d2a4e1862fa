"""Standardised effects and t tests, from raw data or from published summaries."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import check_columns, check_finite, check_labelled_column
from pymc_theories.paradigms.distributions import (
    noncentral_t,
    variances_of_groups,
    welch_statistics,
)
from pymc_theories.paradigms.paradigm import Option, Paradigm, Parameter, Values
from pymc_theories.paradigms.rivals import keeping, null_and_effect
from pymc_theories.paradigms.table import ROUNDING, Table
from pymc_theories.theory.theory import Theory

_RATIO = "log_sd_ratio"


@dataclass(frozen=True, kw_only=True)
class _OneEffect(Paradigm):
    def theories(self) -> list[Theory]:
        """List ``"null"`` and the two-sided ``"effect"``, with equal weights."""
        return null_and_effect("d")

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


@dataclass(frozen=True, kw_only=True)
class _Samples(_Student):
    """A t test that knows each sample's mean and variance, so that the variances may differ.

    The model then observes Welch's t and the ratio of the SDs, which hold all that does not depend
    on the unit and the origin of the measurements.
    """

    equal_variances: Option[bool] = Option(True)

    def theories(self) -> list[Theory]:
        """List ``"null"`` and the two-sided ``"effect"``, with equal weights.

        If the variances may differ, ``"null, equal variances"`` and ``"effect, equal variances"``
        join them, so that the inclusion Bayes factor of ``d`` averages over that question.
        """
        if self.equal_variances:
            return super().theories()
        return [
            keeping(name + variances, [*effect, *ratio], ["d", _RATIO])
            for variances, ratio in (("", [_RATIO]), (", equal variances", []))
            for name, effect in (("null", []), ("effect", ["d"]))
        ]

    @abstractmethod
    def _moments(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Give the groups' means and variances, each shaped as the sizes."""

    def _check_variances(self, groups: int) -> None:
        if self.equal_variances not in (True, False):
            raise ValueError(f"equal_variances is True or False, not {self.equal_variances!r}.")
        if not self.equal_variances and groups < 2:
            raise ValueError("equal_variances=False needs two independent groups. Leave it out.")

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        # Under this prior, a group's share of the two precisions is uniform.
        ratio = {} if self.equal_variances else {_RATIO: Parameter(pm.Logistic.dist(0, 0.5))}
        return super()._parameters(table) | ratio

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        if self.equal_variances:
            return super()._distribution(table, values)
        return welch_statistics(self._sizes(table).T, values["d"], values[_RATIO])

    def _observed(self, table: Table) -> np.ndarray:
        sizes, (means, variances) = self._sizes(table), self._moments(table)
        difference = means[0] - means[1:].sum(0)
        if self.equal_variances:
            effective = _freedom_and_size(sizes)[1]
            return difference * np.sqrt(effective / _pooled_variance(variances, sizes))
        t = difference / np.sqrt((variances / sizes).sum(0))
        return np.column_stack([t, np.log(variances[0] / variances[1]) / 2])

    def _sds(self, sizes: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Give the groups' true SDs, in the unit of ``d``."""
        if self.equal_variances:
            return np.ones(sizes.shape)
        return np.sqrt(variances_of_groups(sizes[0], sizes[1], values[_RATIO]))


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
class ReportedMeans(_Samples):
    """Published means and SDs, one study to a row, with the effect ``d`` ~ Cauchy(0, 0.707).

    ``d`` is positive when the first group's mean is the higher. The simulator keeps the second
    mean and the pooled SD of the table as the truth, so it needs them.

    Parameters
    ----------
    mean, sd, n : str or (str, str)
        The columns of one sample, or of the differences within pairs; or for two samples, the
        columns of the first group and of the second.
    baseline : float
        For one sample, its mean under the null.
    equal_variances : bool
        As for `TTest`.
    priors : mapping, optional
        ``{"d": pm.X.dist(...)}`` replaces the default prior.
    """

    mean: str | Sequence[str] = ("mean1", "mean2")
    sd: str | Sequence[str] = ("sd1", "sd2")
    n: str | Sequence[str] = ("n1", "n2")
    baseline: Option[float] = Option(0.0)

    def __post_init__(self) -> None:
        columns = {argument: getattr(self, argument) for argument in ("mean", "sd", "n")}
        if {len(_names(x)) for x in columns.values()} not in ({1}, {2}):
            raise ValueError(
                "mean, sd and n each take one column, or a column for each of two groups, not "
                f"{columns}."
            )
        check_finite(baseline=self.baseline)
        self._check_variances(groups := len(_names(self.n)))
        if groups > 1 and self.baseline != 0:
            raise ValueError("baseline serves one sample. Leave it out for two groups.")

    def _sizes(self, table: Table) -> np.ndarray:
        return np.array([table.counts(name, 2) for name in _names(self.n)])

    def _variances(self, table: Table) -> np.ndarray:
        return np.square([table.positive(name) for name in _names(self.sd)])

    def _moments(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        means = np.array([table.numbers(name) for name in _names(self.mean)])
        return means - self.baseline, self._variances(table)

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        sizes, names = self._sizes(table), _names(self.mean)
        unit = np.sqrt(_pooled_variance(self._variances(table), sizes))
        origin = table.numbers(names[1]) if names[1:] else self.baseline
        centres = origin + np.outer([values["d"], 0], unit)[: len(names)]
        sd = unit * self._sds(sizes, values)
        means = rng.normal(centres, sd / np.sqrt(sizes))
        sds = sd * np.sqrt(rng.chisquare(sizes - 1) / (sizes - 1))
        return dict(zip([*names, *_names(self.sd)], [*means, *sds], strict=True))


@dataclass(frozen=True, kw_only=True)
class TTest(_Samples):
    """The default Bayesian t test on raw data, with the effect ``d`` ~ Cauchy(0, 0.707).

    The model observes the t statistic. Its Bayes factors equal those of Rouder et al. (2009). The
    simulator draws values, or differences within pairs, with an SD of 1.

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
    pair : str, optional
        For a paired test with one row for each measurement, the column that matches each row of
        the first group with one of the second, such as the subject.
    equal_variances : bool
        If False, two groups' SDs may differ, as in the normal models of RoBTT. The log of the first
        over the second is ``log_sd_ratio`` ~ Logistic(0, 0.5), and the unit of ``d`` is the root of
        the variances' mean, weighted by the groups' sizes.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.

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
    pair: Option[str | None] = Option(None)

    def __post_init__(self) -> None:
        check_labelled_column("group", self.group, self.groups, 2, 2)
        if self.group is not None and self.baseline != 0:
            raise ValueError("Give baseline for one sample or pairs, or group for two samples.")
        if self.pair is not None:
            if self.group is None:
                raise ValueError("pair matches the rows of two groups, so give group and groups.")
            check_columns(value=self.value, group=self.group, pair=self.pair)
        if isinstance(self.baseline, str):
            check_columns(value=self.value, baseline=self.baseline)
        else:
            check_finite(baseline=self.baseline)
        self._check_variances(1 + (self.group is not None and self.pair is None))

    def _members(self, table: Table) -> np.ndarray:
        """Mark the rows of each group, shaped ``(groups, rows)``."""
        if self.group is None:
            return np.ones((1, len(table)), bool)
        return table.codes(self.group, self.groups, "groups") == np.arange(2)[:, None]

    def _measurements(self, data: pd.DataFrame) -> np.ndarray:
        """Give the values by which a ledger knows these rows again."""
        return Table(data).numbers(self.value)

    def _matched(self, table: Table) -> list[np.ndarray]:
        """Find the rows of each group, in the order of their pairs."""
        pairs, found = table.groups(self.pair), []
        for label, members in zip(self.groups, self._members(table), strict=True):
            counts = np.bincount(pairs[members], minlength=pairs.max() + 1)[pairs]
            where = f"in which {self.group!r} is {label!r}"
            remedy = f"That pair has no row {where}. Add it, or drop the pair."
            table.require(self.pair, counts > 0, remedy)
            remedy = f"That pair has several rows {where}. Average them, or use Linear."
            table.require(self.pair, counts < 2, remedy)
            found.append(np.flatnonzero(members)[np.argsort(pairs[members])])
        return found

    def _baseline(self, table: Table) -> np.ndarray | float:
        return table.numbers(self.baseline) if isinstance(self.baseline, str) else self.baseline

    def _sizes(self, table: Table) -> np.ndarray:
        if self.pair is None:
            sizes = self._members(table).sum(1, keepdims=True)
        else:
            sizes = np.array([[len(self._matched(table)[0])]])
        if sizes.min() < 2:
            which = f" in the group {self.groups[int(sizes.argmin())]!r}" if self.group else ""
            column = f" of {self.group!r}" if self.group else ""
            raise ValueError(
                f"A t test needs 2 or more rows{which}{column}, and has {sizes.min()}."
            )
        return sizes

    def _moments(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        values = table.numbers(self.value)
        if self.pair is None:
            shifted = values - self._baseline(table)
            samples = [shifted[rows] for rows in self._members(table)]
        else:
            samples = [np.subtract(*values[self._matched(table)])]
        # A difference carries the rounding of the numbers that it came from.
        size = max(abs(values).max(), np.abs(self._baseline(table)).max())
        is_flat = [np.ptp(x) <= ROUNDING * size for x in samples]
        if all(is_flat):
            is_paired = self.pair is not None or isinstance(self.baseline, str)
            what = "paired differences" if is_paired else "values"
            raise ValueError(f"The {what} of {self.value!r} do not vary, so t is not defined.")
        if any(is_flat) and not self.equal_variances:
            raise ValueError(
                f"The values of {self.value!r} do not vary in the group "
                f"{self.groups[is_flat.index(True)]!r}, so it can have no variance of its own."
            )
        means, variances = np.array([[x.mean(), x.var(ddof=1)] for x in samples]).T[..., None]
        return means, variances

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        members, sd = self._members(table), np.sqrt(0.5) if self.pair is not None else 1.0
        if not self.equal_variances:
            sd = self._sds(self._sizes(table), values)[:, 0] @ members
        return {self.value: self._baseline(table) + rng.normal(values["d"] * members[0], sd)}
