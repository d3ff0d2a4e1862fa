"""A meta-analysis that allows for publication bias, with the models and priors of RoBMA-PSMA."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import stats

from pymc_theories.comparison.literature import STEPS, Literature, as_reported, fitted_unit
from pymc_theories.density.expressions import is_constant, sample
from pymc_theories.errors import check_choice, quoted
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values, constants, draw
from pymc_theories.paradigms.selection import TAILS, selected_normal, step_depths
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.predictions import Absent, Agnostic, Exactly, Present
from pymc_theories.theory.theory import Theory

_SELECTIONS = {
    "two-sided .05": ((0.05,), 2),
    "two-sided .05 .10": ((0.05, 0.1), 2),
    "one-sided .05": ((0.05,), 1),
    "one-sided .025 .05": ((0.025, 0.05), 1),
    "one-sided .05 .5": ((0.05, 0.5), 1),
    "one-sided .025 .05 .5": ((0.025, 0.05, 0.5), 1),
}
_KINDS = {"no bias": 1 / 2, **dict.fromkeys(_SELECTIONS, 1 / 24), "PET": 1 / 8, "PEESE": 1 / 8}
"""The values of ``bias``, in order from 0, with their prior probabilities."""
_DEPTHS = np.array([step_depths(*_SELECTIONS.get(kind, ((), 1))) for kind in _KINDS])
_IS_STEP = np.diff(_DEPTHS, axis=1).any(-1)
_ZERO = np.float64(0)
_FEWEST = 3
"""Fisher's z has a variance only for more observations than this."""


@dataclass(frozen=True, kw_only=True)
class PublicationBias(Paradigm):
    """A table of published studies, one to a row, which may have been selected for their results.

    The effect ``d`` is Normal(0, 1), and the spread ``tau`` of the studies' true effects is
    InverseGamma(1, 0.15). ``bias`` is 0 for none, 1 to 6 for a step function of the p value, 7 for
    PET and 8 for PEESE. Cohen's d and correlations are fitted as Fisher's z, but ``d`` and ``tau``
    stay on the scale of Cohen's d.

    Parameters
    ----------
    estimate : str
        The column of estimates.
    se, n : str, optional
        The column of standard errors, or of total sample sizes. A correlation needs `n`, and a
        generic estimate `se`. Cohen's d takes `se` if both are named. By default the column is
        ``"n"`` for a correlation, and else ``"se"``.
    scale : {"d", "r", None}
        What the estimates are. None is any normal estimate, to whose scale the priors then refer.
    direction : {"positive", "negative"}
        The sign that publication favours.
    study : str
        The column that names the studies, if the table has it.
    priors : mapping, optional
        In place of those of ``d``, ``tau``, ``bias``, ``pet`` or ``peese``. That of ``bias`` is a
        Categorical over its nine values, and also sets the weights of `theories`.

    References
    ----------
    Bartoš, Maier, Wagenmakers, Doucouliagos & Stanley (2023). Robust Bayesian meta-analysis:
    model-averaging across complementary publication bias adjustment methods. Research Synthesis
    Methods 14.

    Examples
    --------
    >>> PublicationBias().theories()[-1].name
    'effect, heterogeneity, PEESE'
    """

    estimate: str = "estimate"
    se: str | None = None
    n: str | None = None
    scale: Literal["d", "r"] | None = "d"
    direction: Literal["positive", "negative"] = "positive"
    study: str = "study"

    def __post_init__(self) -> None:
        if self.scale not in ("d", "r", None):
            raise ValueError(f"scale takes 'd', 'r' or None, not {self.scale!r}.")
        check_choice("direction", self.direction, ("positive", "negative"))
        if self.scale == "r" and self.se and not self.n:
            raise ValueError("A correlation needs its sample size, so name that column: n=.")
        if self.scale is None and self.n and not self.se:
            raise ValueError("A generic estimate needs its standard error, so name that: se=.")
        self._chances()

    def _chances(self) -> np.ndarray:
        """Give the prior probability of each kind of bias."""
        if (prior := self.priors.get("bias")) is None:
            return np.array([*_KINDS.values()])
        node = getattr(prior, "owner", None)
        if node is not None and isinstance(node.op, pm.Categorical):
            [chances] = node.op.dist_params(node)
            if chances.type.shape == (len(_KINDS),) and is_constant(chances):
                return sample([chances])[0][0]
        raise ValueError(
            f"priors['bias'] must be a pm.Categorical.dist(p), where p holds {len(_KINDS)} "
            f"numbers: the probabilities of {quoted(_KINDS, len(_KINDS))}."
        )

    def theories(self) -> list[Theory]:
        """List the 36 models of RoBMA-PSMA, whose weights are their prior probabilities."""
        bets = (("no ", Absent()), ("", Present()))
        return [
            Theory(
                f"{a}effect, {b}heterogeneity, {kind}",
                {"d": d, "tau": tau, "bias": Exactly(i) if i else Absent()},
                weight=float(chance) / 4,
            )
            for (a, d), (b, tau), (i, (kind, chance)) in product(
                bets, bets, enumerate(zip(_KINDS, self._chances(), strict=True))
            )
            if chance
        ]

    def theory(self, name: str, d: Any) -> Theory:
        """State a prediction about ``d``, with heterogeneity and bias averaged over."""
        return Theory(name, {"d": d, "tau": Agnostic()})

    def literature(self, data: pd.DataFrame) -> Literature:
        """Describe a table as plain data, which a result keeps for `meta_analysis`."""
        table = Table(data)
        names = table.cells(self.study) if self._is_named(table) else table.frame.index
        return Literature(
            [str(x).strip().removesuffix(".0" * isinstance(x, float)) for x in names],
            (self._sign * self._observed(table)).tolist(),
            self._errors_and_cuts(table)[0].tolist(),
            self.scale,
            self.direction,
            TAILS.tolist(),
            _DEPTHS.tolist(),
        )

    def numbered(self, data: pd.DataFrame) -> pd.DataFrame:
        """Name each row as a study of its own, so that a plan can repeat a table's designs."""
        table = Table(data)
        return table.replaced({self.study: np.arange(len(table))})

    @property
    def _outcome(self) -> str:
        return self.estimate

    @property
    def _sign(self) -> int:
        return 1 if self.direction == "positive" else -1

    @property
    def _has_sizes(self) -> bool:
        return self.scale == "r" or (self.scale == "d" and bool(self.n) and not self.se)

    def _is_named(self, table: Table) -> bool:
        """Tell whether the studies have names. A column that the user chose must be there."""
        return self.study != PublicationBias.study or table.heading(self.study) is not None

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        positive = (0, np.inf)
        return {
            "d": Parameter(pm.Normal.dist(0, 1)),
            "tau": Parameter(pm.InverseGamma.dist(1, 0.15), limits=positive),
            "bias": Parameter(pm.Categorical.dist([*_KINDS.values()])),
            "pet": Parameter(pm.HalfCauchy.dist(1)),
            "peese": Parameter(pm.HalfCauchy.dist(5)),
            **{name: Parameter(pm.Exponential.dist(1), limits=positive) for name in STEPS},
        }

    def _sizes(self, table: Table) -> np.ndarray:
        """Read the sample sizes, or find those at which two groups give the standard errors."""
        if self._has_sizes:
            sizes = table.numbers(column := self.n or "n")
        else:
            errors = table.positive(column := self.se or "se")
            sizes = (8 + table.numbers(self.estimate) ** 2) / (2 * errors**2)
        remedy = f"That is a sample of {_FEWEST} or fewer, too small for Fisher's z. Check the row."
        table.require(column, sizes > _FEWEST, remedy)
        return sizes

    def _errors_and_cuts(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        if self.scale is None:
            errors = table.positive(self.se or "se")
            return errors, errors[:, None] * stats.norm.isf(TAILS)
        sizes = self._sizes(table)[:, None]
        ratios = stats.t.isf(TAILS, sizes - 2) / np.sqrt(sizes - 2 * (self.scale == "r"))
        return (sizes[:, 0] - 3) ** -0.5, np.arcsinh(ratios) * (TAILS != 0.5)

    def _observed(self, table: Table) -> np.ndarray:
        if not self._is_named(table):
            # A saved index would make every row differ.
            is_new = ~table.frame.filter(regex="^(?!Unnamed: )").duplicated().to_numpy()
            remedy = f"That row repeats another. Drop it, or name the studies in {self.study!r}."
            table.require(self.estimate, is_new, remedy)
        else:
            is_new = ~pd.Series(table.groups(self.study)).duplicated().to_numpy()
            remedy = "An earlier row is of that study. Keep one, or name independent samples apart."
            table.require(self.study, is_new, remedy)
        values = self._sign * table.numbers(self.estimate)
        if self.scale == "r":
            table.require(self.estimate, abs(values) < 1, "It must lie strictly between -1 and 1.")
            return np.arctanh(values)
        return np.arcsinh(values / 2) if self.scale == "d" else values

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        errors, cuts = self._errors_and_cuts(table)
        unit, kind = fitted_unit(self.scale), values["bias"].astype("int64")
        # With `bias` fixed, these switches leave the other kinds' variables out of the likelihood.
        pet, peese = (
            pt.switch(pt.eq(kind, [*_KINDS].index(x.upper())), values[x], _ZERO)
            for x in ("pet", "peese")
        )
        counts = pt.constant(_DEPTHS.any(1).sum(1))[kind]
        steps = pt.stack([pt.switch(counts > i, values[x], _ZERO) for i, x in enumerate(STEPS)])
        mean = self._sign * unit * values["d"] + pet * errors + peese * errors**2 / unit
        sd = pt.sqrt(errors**2 + (unit * values["tau"]) ** 2)
        log_weights = -(pt.constant(_DEPTHS)[kind] * steps).sum(-1)
        return selected_normal(mean, sd, cuts, log_weights, pt.constant(_IS_STEP)[kind])

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        drawn = self._sign * draw(self._distribution(table, constants(values)), rng)
        columns = {self.estimate: (d := as_reported(drawn, self.scale))}
        if self.scale == "d" and not self._has_sizes:  # The samples keep their sizes.
            columns[self.se or "se"] = np.sqrt((8 + d**2) / (2 * self._sizes(table)))
        return columns
