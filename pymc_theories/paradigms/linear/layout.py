"""Turn a formula and a table into the columns of each term, and refuse a design that is unsound."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.linalg import helmert

from pymc_theories.errors import quoted
from pymc_theories.estimators.linear.linear_model import Term
from pymc_theories.paradigms.linear.formula import Formula, Part, Product
from pymc_theories.paradigms.linear.predictors import (
    Factor,
    read_factor,
    read_predictor,
)
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.g_prior import VARIANCE

MOST_COLUMNS = 1000
"""The limit on the coefficients of the fixed terms, and of all groupings but the largest."""
_COLLINEAR, _PERFECT = 1e-5, 1e-7
"""The shares of a column's length, and of the response's, that the earlier columns must leave."""


@dataclass(frozen=True)
class Layout:
    """A formula's predictors and groupings, as one table has them."""

    formula: Formula
    predictors: Mapping[Part, Factor | np.ndarray]
    groupings: Mapping[tuple[Part, ...], Factor]
    rows: int

    @classmethod
    def of(cls, formula: Formula, table: Table) -> Layout:
        """Read all but the response."""
        parts = dict.fromkeys(x for term in (*formula.fixed, *formula.random) for x in term.parts)
        predictors = {part: read_predictor(table, part) for part in parts}
        groupings = {}
        for groups in dict.fromkeys(term.groups for term in formula.random):
            factors = [read_factor(table, part.columns[0]) for part in groups]
            cells, codes = np.unique(np.c_[*(x.codes for x in factors)], False, True, axis=0)
            labels = (
                ":".join(x.levels[i] for x, i in zip(factors, cell, strict=True)) for cell in cells
            )
            groupings[groups] = Factor(codes, tuple(labels), sum((x.merged for x in factors), ()))
        layout = cls(formula, predictors, groupings, len(table))
        for term in formula.fixed:
            layout._check_cells(term)
        for term in formula.random:
            layout._check_random(term)
        return layout

    def factors(self, term: Product) -> dict[Part, Factor]:
        """Pick out a term's factors."""
        return {x: own for x in term.parts if isinstance(own := self.predictors[x], Factor)}

    def has_covariate(self, term: Product) -> bool:
        """Tell whether a term multiplies a number."""
        return len(self.factors(term)) < len(term.parts)

    def weights(self, term: Product) -> np.ndarray:
        """Multiply a term's covariates, each centred."""
        numbers = (self.predictors[x] for x in term.parts if x not in self.factors(term))
        return reduce(np.multiply, (x - np.mean(x) for x in numbers), np.ones(self.rows))  # type: ignore[arg-type, operator]

    def contrasts(self, term: Product) -> np.ndarray:
        """Give orthonormal contrasts, along the first axis, over the cells of a term's factors."""
        sizes = [len(x.levels) for x in self.factors(term).values()]
        factors: list[np.ndarray] = [np.ones((1, 1)), *map(helmert, sizes)]
        return reduce(np.kron, factors).reshape(-1, *sizes)

    def products(self, term: Product) -> np.ndarray:
        """Multiply a term's contrasts and centred covariates, row by row."""
        cells = tuple(x.codes for x in self.factors(term).values())
        return np.moveaxis(self.contrasts(term), 0, -1)[cells] * self.weights(term)[:, None]

    def term(self, term: Product, scale: Callable[[Product, str], float]) -> Term:
        """Give a term's columns, with the `scale` of its kind."""
        name, columns, basis = term.name, self.products(term), self.contrasts(term)
        if term.groups:
            if self.has_covariate(term):
                columns = columns / np.sqrt(np.mean(self.weights(term) ** 2))
            codes = self.groupings[term.groups].codes
            return Term(name, f"g_{name}", scale(term, "random"), columns, basis, codes)
        if not self.has_covariate(term):
            return Term(name, f"g_{name}", scale(term, "fixed"), columns, basis)
        with np.errstate(invalid="ignore"):
            columns = np.nan_to_num((columns - columns.mean(0)) / columns.std(0))
        basis = np.eye(len(basis)) if len(basis) > 1 else np.ones(1)
        return Term(name, VARIANCE, scale(term, "covariate"), columns, basis, is_covariate=True)

    def _check_cells(self, term: Product) -> None:
        factors = self.factors(term)
        if np.prod([len(x.levels) - 1 for x in factors.values()], dtype=float) > MOST_COLUMNS:
            raise ValueError(
                f"{term.name!r} has over {MOST_COLUMNS:,} coefficients, which is the limit. If "
                "its levels are subjects or items, write (1 | column)."
            )
        seen = np.zeros([len(x.levels) for x in factors.values()], bool)
        seen[tuple(x.codes for x in factors.values())] = True
        for cell in np.argwhere(~seen)[:1]:
            pairs = zip(factors.items(), cell, strict=True)
            where = " and ".join(f"{part.name} = {x.levels[i]!r}" for (part, x), i in pairs)
            raise ValueError(
                f"The design has an empty cell: no row has {where}. So {term.name!r} cannot be "
                "estimated. Leave that interaction out, or merge or drop a level."
            )

    def _check_random(self, term: Product) -> None:
        group = ":".join(part.name for part in term.groups)
        if len(self.groupings[term.groups].levels) == self.rows:
            raise ValueError(
                f"Each level of {group!r} has one row, so its effects cannot be told from the "
                f"noise. Leave ({term.name}) out, or give the data in long form."
            )
        for part in (x for x in term.parts if not self.is_within(x, term.groups)):
            raise ValueError(
                f"{part.name!r} does not vary within {group!r}, so it can have no random slope. "
                f"Take it out of the brackets."
            )

    def is_within(self, part: Part, groups: tuple[Part, ...]) -> bool:
        """Tell whether a predictor varies within some level of a grouping."""
        own, grouping = self.predictors[part], self.groupings[groups]
        values = own.codes if isinstance(own, Factor) else own
        first = np.empty(len(grouping.levels), values.dtype)
        first[grouping.codes] = values
        return bool((first[grouping.codes] != values).any())

    def lacking_slopes(self, groups: tuple[Part, ...]) -> list[Product]:
        """List the fixed terms that vary within a grouping, and could have a slope but do not."""
        if not self.predictors.keys().isdisjoint(groups):
            return []
        # (1 | subject:a) is the classical way to write a slope for a.
        slopes = [
            {*x.parts, *x.groups} - {*groups}
            for x in self.formula.random
            if {*groups} <= {*x.groups}
        ]
        codes, found = self.groupings[groups].codes, []
        for term in self.formula.fixed:
            if {*term.parts} in slopes or not all(self.is_within(x, groups) for x in term.parts):
                continue
            cells = np.c_[codes, *(x.codes for x in self.factors(term).values())]
            # With one row in a cell of factors, the slope is the noise.
            if self.has_covariate(term) or len(np.unique(cells, axis=0)) < self.rows:
                found.append(term)
        return found


def check_columns(terms: list[Term], response: np.ndarray | None, name: str) -> None:
    """Refuse fixed terms that repeat one another, or that leave the response no noise."""
    fixed = [term for term in terms if term.groups is None]
    if not fixed:
        return
    columns = np.hstack([term.columns for term in fixed])
    owners = np.repeat([term.name for term in fixed], [term.size for term in fixed]).tolist()
    if len(owners) >= len(columns):
        raise ValueError(
            f"The fixed terms have {len(owners)} coefficients beside the intercept, and there are "
            f"only {len(columns)} rows. Leave some terms out."
        )
    x = np.c_[columns, *([] if response is None else [response])]
    x = x - x.mean(0)
    root = np.linalg.qr(x / (np.linalg.norm(x, axis=0) + np.finfo(float).tiny), "r")
    left = abs(root.diagonal())
    for i in np.flatnonzero(left[: len(owners)] < _COLLINEAR)[:1]:
        shares = abs(np.linalg.solve(root[:i, :i], root[:i, i]))
        others = [*dict.fromkeys(owners[j] for j in np.flatnonzero(shares > np.sqrt(_COLLINEAR)))]
        cause = f"is collinear with {quoted(others)}" if others else "is constant"
        raise ValueError(
            f"{owners[i]!r} {cause}, so its effect cannot be told apart. Leave one of them out."
        )
    if response is not None and len(owners) < len(x) - 1 and left[-1] < _PERFECT:
        raise ValueError(
            f"The fixed terms predict {name!r} exactly, which leaves no noise. Take out the "
            "column that it was computed from."
        )
