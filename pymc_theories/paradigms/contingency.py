"""Association in a two-way table of counts."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_theories.errors import SUMMARIES, check_choice, fold
from pymc_theories.paradigms.arguments import check_columns, check_labels, check_positive
from pymc_theories.paradigms.gunel_dickey import GunelDickey, Plan
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values
from pymc_theories.paradigms.rivals import keeping
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory

_EFFECT = "associated"
_FEW_LEVELS = 12
"""So few levels are taken for a factor's, however few the rows."""
_MARGINS = {*SUMMARIES, "all", "totals", "grand total", "n"}


@dataclass(frozen=True)
class _Crossed:
    """A table's counts, and for a long table the labels and each row's cell."""

    counts: np.ndarray
    labels: tuple[Sequence[Hashable], ...] = ()
    codes: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class Contingency(Paradigm):
    """The default Bayesian test of association in a two-way table, in closed form.

    The cells' probabilities are integrated out, so the one effect is a switch: ``associated`` is
    1 when ``Present()``, and 0 when ``Absent()``. It has no size and no direction. The simulator
    draws the probabilities from their prior, and keeps what the plan fixes.

    Parameters
    ----------
    rows : str or None
        The column of the first factor. A table as it is printed may do without one.
    columns : str or list of str
        The column of the second factor; or, for a table as it is printed, its columns of counts.
    plan : {"poisson", "total", "rows", "columns", "both"}
        What was fixed before the data were collected: nothing, the total, the totals of the rows,
        those of the columns, or in a 2 x 2 table both margins. It has no default.
    count : str, optional
        The column of counts, if each row is a cell and not one observation.
    concentration : float
        Of the Dirichlet prior on the cells.
    row_levels, column_levels : sequence, optional
        The labels of each factor, which may include some that were never seen. By default they are
        those in the data. Give them for units or simulations that may lack one.
    expected_total : float, optional
        For the Poisson plan, the prior mean of the total under association. By default it is the
        observed total, as in BayesFactor.

    References
    ----------
    Jamil, Ly, Morey, Love, Marsman & Wagenmakers (2017). Default "Gunel and Dickey" Bayes factors
    for contingency tables. Behavior Research Methods 49.

    Examples
    --------
    >>> printed = pd.DataFrame({"arm": ["drug", "placebo"], "well": [7, 2], "ill": [0, 5]})
    >>> Contingency("arm", ["well", "ill"], plan="rows")(printed).free_RVs
    [associated]
    """

    rows: str | None
    columns: str | Sequence[Hashable]
    _: KW_ONLY
    plan: Plan
    count: str | None = None
    concentration: float = 1.0
    row_levels: Sequence[Hashable] | None = None
    column_levels: Sequence[Hashable] | None = None
    expected_total: float | None = None

    def __post_init__(self) -> None:
        check_choice("plan", self.plan, get_args(Plan.__value__))
        check_positive(concentration=self.concentration)
        if self.priors:
            raise ValueError("Contingency takes no priors. Set concentration instead.")
        if self.expected_total is not None:
            check_positive(expected_total=self.expected_total)
            if self.plan != "poisson":
                raise ValueError("expected_total serves only plan='poisson'. Leave it out.")
        if isinstance(self.columns, pd.Index):
            object.__setattr__(self, "columns", self.columns.tolist())
        for name in ("row_levels", "column_levels"):
            if (labels := getattr(self, name)) is not None:
                check_labels(name, labels, 2)
        if isinstance(self.columns, str):
            counted = {} if self.count is None else {"count": self.count}
            check_columns(rows=self.rows, columns=self.columns, **counted)
            return
        check_labels("columns", self.columns, 2)
        if (self.count, self.row_levels, self.column_levels) != (None, None, None):
            raise ValueError(
                "A list of columns holds the counts and gives the levels, so leave out count, "
                "row_levels and column_levels."
            )

    def theories(self) -> list[Theory]:
        """List ``"independence"`` and ``"association"``, with equal weights."""
        return [
            keeping("independence", [], [_EFFECT]),
            keeping("association", [_EFFECT], [_EFFECT]),
        ]

    @property
    def _outcome(self) -> str:
        return "counts"

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        return {_EFFECT: Parameter(pm.Bernoulli.dist(1.0))}

    def _crossed(self, table: Table) -> _Crossed:
        if not isinstance(self.columns, str):
            return _Crossed(self._printed(table))
        labels = (
            self._levels(table, self.rows, "row_levels"),
            self._levels(table, self.columns, "column_levels"),
        )
        codes = (
            table.codes(self.rows, labels[0], "row_levels"),
            table.codes(self.columns, labels[1], "column_levels"),
        )
        counts = np.zeros([len(x) for x in labels], np.int64)
        np.add.at(counts, codes, 1 if self.count is None else table.counts(self.count))
        return _Crossed(counts, labels, codes)

    def _levels(self, table: Table, name: Hashable, argument: str) -> Sequence[Hashable]:
        if (stated := getattr(self, argument)) is not None:
            return stated
        labels = table.labels(name)
        if len(labels) < 2:
            raise ValueError(
                f"The factor {name!r} has only the level {labels[0]!r}, so there is no association "
                f"to find. Check how the rows were selected, or list its levels in {argument}=."
            )
        if len(labels) > max(_FEW_LEVELS, len(table) / 2):
            raise ValueError(
                f"The column {name!r} has {len(labels)} different values in {len(table)} rows, "
                f"like a measurement or an ID. If it is a factor, list its levels in {argument}=."
            )
        return labels

    def _printed(self, table: Table) -> np.ndarray:
        if len(table) < 2:
            raise ValueError("A table of counts needs 2 or more rows, and has 1.")
        if self.rows is not None:
            is_first = ~pd.Series(table.groups(self.rows)).duplicated().to_numpy()
            remedy = "That level has a row already. Add them up, or split with Study(by=...)."
            table.require(self.rows, is_first, remedy)
        return np.column_stack([table.counts(name) for name in self.columns])

    def _observed(self, table: Table) -> np.ndarray:
        crossed = self._crossed(table)
        counts, labels = crossed.counts, crossed.labels
        if not labels:
            names = table.frame.index if self.rows is None else table.cells(self.rows)
            labels = list(names), self.columns
        _check_no_margins(counts, labels)
        is_stated = self.row_levels is not None and self.column_levels is not None
        if crossed.codes and self.count is None and not is_stated:
            # A table of counts may omit its empty cells, or be split by a third factor.
            is_even = not np.ptp(counts[counts > 0])
            if counts.max() == 1 or (is_even and table.frequencies(self.rows, self.columns)):
                raise ValueError(
                    f"Each combination of {self.rows!r} and {self.columns!r} that occurs has "
                    "equally many rows, as in a table of counts. Name its column with count=; if "
                    "the rows are observations, give row_levels and column_levels."
                )
        return counts

    def _design(self, counts: np.ndarray) -> tuple[GunelDickey, float]:
        """Check that the plan and the prior suit a table. Also give its total."""
        height, width = counts.shape
        if self.plan == "both" and counts.shape != (2, 2):
            raise ValueError(
                f"plan='both' needs a 2 x 2 table, and this one is {height} x {width}. Choose "
                "another plan."
            )
        if self.concentration <= (least := 1 - 1 / max(counts.shape)):
            raise ValueError(
                f"For a {height} x {width} table, concentration must be above {least:.4g}, or "
                "independence has no proper prior."
            )
        if not (total := self.expected_total or counts.sum()):
            named = self.count or self.columns
            raise ValueError(f"Every count in {named!r} is 0. Check how the rows were selected.")
        return GunelDickey(self.plan, self.concentration, (height, width)), total

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        design, total = self._design(counts := self._crossed(table).counts)
        return design.dist(values[_EFFECT], counts, total)

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        if values[_EFFECT] not in (0, 1):
            raise ValueError(f"{_EFFECT!r} must be 0 or 1, not {values[_EFFECT]}.")
        crossed = self._crossed(table)
        design, total = self._design(old := crossed.counts)
        is_raw = bool(crossed.codes) and self.count is None
        if is_raw and self.plan in ("poisson", "both"):
            raise ValueError(
                f"plan={self.plan!r} draws a whole table, and not one observation after another. "
                "To simulate it, give a table of counts."
            )
        new = design.draw(values[_EFFECT], old.sum(1), old.sum(0), total, rng=rng)
        if not crossed.codes:
            return dict(zip(self.columns, new.T, strict=True))
        if not is_raw:
            cells = np.ravel_multi_index(crossed.codes, old.shape)
            if not np.array_equal(np.sort(cells), np.arange(old.size)):
                raise ValueError(
                    f"To simulate, give one row for each combination of {self.rows!r} and "
                    f"{self.columns!r}, with a count of 0 if need be."
                )
            return {self.count: new.ravel()[cells]}
        drawn = np.array(
            np.unravel_index(rng.permutation(np.arange(new.size).repeat(new.ravel())), new.shape)
        )
        if self.plan != "total":
            # Each row keeps its level of a factor that the design fixes.
            fixed = int(self.plan == "columns")
            places = np.argsort(crossed.codes[fixed], kind="stable")
            drawn[:, places] = drawn[:, np.argsort(drawn[fixed], kind="stable")]
        factors = zip((self.rows, self.columns), crossed.labels, drawn, strict=True)
        return {name: [labels[i] for i in codes] for name, labels, codes in factors}


def _check_no_margins(counts: np.ndarray, labels: Sequence[Sequence[Hashable]]) -> None:
    """Refuse a row or a column that is named as a total and adds up the others."""
    for lines, names in zip((counts, counts.T), labels, strict=True):
        for line, name in zip(lines, names, strict=True):
            if len(lines) > 2 and fold(name) in _MARGINS and (2 * line == lines.sum(0)).all():
                raise ValueError(f"{name!r} holds the sums of the other counts. Leave it out.")
