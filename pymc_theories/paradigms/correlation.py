"""Pearson's correlation, from pairs of measurements or from a published r."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import check_columns, check_positive
from pymc_theories.paradigms.distributions import sample_correlation
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values
from pymc_theories.paradigms.rivals import null_and_effect
from pymc_theories.paradigms.stretched_beta import StretchedBeta
from pymc_theories.paradigms.table import ROUNDING, Table
from pymc_theories.theory.theory import Theory

_FEWEST_PAIRS = 3
"""Two points always lie on a line."""


@dataclass(frozen=True, kw_only=True)
class _Pearson(Paradigm):
    """The exact likelihood of the correlation of a bivariate normal sample.

    Its Bayes factors equal those of the raw data under Jeffreys' priors on the means and variances,
    and it needs no improper prior.
    """

    kappa: float = 1 / 3

    def __post_init__(self) -> None:
        check_positive(kappa=self.kappa)

    def theories(self) -> list[Theory]:
        """List ``"null"`` and the two-sided ``"effect"``, with equal weights."""
        return null_and_effect("rho")

    @abstractmethod
    def _sizes(self, table: Table) -> np.ndarray:
        """Give the number of pairs behind each correlation."""

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        prior = StretchedBeta.dist(1 / self.kappa, 1 / self.kappa, -1, 1)
        return {"rho": Parameter(prior, limits=(-1, 1))}

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        return sample_correlation(self._sizes(table), values["rho"])


@dataclass(frozen=True)
class Correlation(_Pearson):
    """The default Bayesian test of Pearson's correlation ``rho``, on one pair of values to a row.

    The model observes the sample correlation. The simulator draws both columns, with an SD of 1.

    Parameters
    ----------
    x, y : str
        The two columns.
    kappa : float
        The prior's width: (``rho`` + 1) / 2 ~ Beta(1 / kappa, 1 / kappa). The default is
        BayesFactor's. JASP's is 1, which is uniform.
    priors : mapping, optional
        ``{"rho": pm.X.dist(...)}`` replaces the default prior.

    References
    ----------
    Ly, Verhagen & Wagenmakers (2016). Harold Jeffreys's default Bayes factor hypothesis tests.
    Journal of Mathematical Psychology 72.

    Examples
    --------
    >>> import pandas as pd
    >>> people = pd.DataFrame({"sleep": [6, 8, 7, 5], "recall": [11, 15, 12, 12]})
    >>> Correlation("sleep", "recall")(people).free_RVs
    [rho]
    """

    x: str = "x"
    y: str = "y"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_columns(x=self.x, y=self.y)

    @property
    def _outcome(self) -> str:
        return "r"

    def _sizes(self, table: Table) -> np.ndarray:
        if len(table) < _FEWEST_PAIRS:
            raise ValueError(
                f"A correlation of {self.x!r} and {self.y!r} needs {_FEWEST_PAIRS} or more rows, "
                f"and has {len(table)}. For a published r and n, use ReportedR."
            )
        return np.array([len(table)])

    def _observed(self, table: Table) -> np.ndarray:
        self._sizes(table)
        r = _direction(table, self.x) @ _direction(table, self.y)
        if 1 - abs(r) <= ROUNDING:
            raise ValueError(
                f"The columns {self.x!r} and {self.y!r} lie exactly on a line, which leaves no "
                "noise to test against. Check that one was not computed from the other."
            )
        return np.array([r])

    def _measurements(self, data: pd.DataFrame) -> np.ndarray:
        """Give values by which a ledger knows these rows again. Either column may be by design."""
        table = Table(data)
        return table.numbers(self.x) + table.numbers(self.y)

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        rho, (x, noise) = values["rho"], rng.standard_normal((len(table), 2)).T
        return {self.x: x, self.y: rho * x + np.sqrt(1 - rho**2) * noise}


def _direction(table: Table, name: str) -> np.ndarray:
    """Centre a column, and give it a length of one."""
    values = table.numbers(name)
    if np.ptp(values) <= ROUNDING * abs(values).max():
        raise ValueError(
            f"The column {name!r} is {values[0]:g} in every row, so it has no correlation. Check "
            "how the rows were selected."
        )
    centred = (values - values.mean()) / np.ptp(values)
    return centred / np.linalg.norm(centred)


@dataclass(frozen=True, kw_only=True)
class ReportedR(_Pearson):
    """Published correlations, one to a row, with the effect ``rho`` as in `Correlation`.

    The rows of a table share one ``rho``; for a meta-analysis, make each row a unit and choose the
    pooling.

    Parameters
    ----------
    r, n : str
        The columns of Pearson's r and of the number of pairs.
    kappa, priors
        As for `Correlation`.
    """

    r: str = "r"
    n: str = "n"

    @property
    def _outcome(self) -> str:
        return self.r

    def _sizes(self, table: Table) -> np.ndarray:
        return table.counts(self.n, _FEWEST_PAIRS)

    def _observed(self, table: Table) -> np.ndarray:
        r = table.numbers(self.r)
        remedy = "It must lie strictly between -1 and 1. If it was rounded, give more digits."
        table.require(self.r, abs(r) < 1, remedy)
        return r
