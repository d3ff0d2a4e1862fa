"""The chance of a table of counts under the priors of Gunel and Dickey (1974).

With association the cells' probabilities are Dirichlet(a). Without it they are the product of a
row's and a column's, each Dirichlet too. All of them integrate out in closed form.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln, logsumexp, softmax

type Plan = Literal["poisson", "total", "rows", "columns", "both"]


@dataclass(frozen=True)
class GunelDickey:
    """A sampling plan and a prior, for tables of one shape. Arrays may have leading axes."""

    plan: Plan
    a: float
    shape: tuple[int, int]

    @property
    def _margins(self) -> tuple[float, float]:
        """The concentrations of the rows' and the columns' probabilities, under independence."""
        rows, columns = self.shape
        return columns * (self.a - 1) + 1, rows * (self.a - 1) + 1

    @property
    def _gamma_shapes(self) -> tuple[float, float]:
        """The shapes of the prior on a Poisson total's mean, without association and with it."""
        rows, columns = self.shape
        whole = rows * columns * self.a
        return whole - (rows - 1) * (columns - 1), whole

    def dist(self, associated: TensorVariable, counts: np.ndarray, total: float) -> TensorVariable:
        """Give the distribution of tables that share with `counts` what the plan fixes.

        For the Poisson plan, `total` is the expected total under association.
        """
        rows, columns = counts.sum(1), counts.sum(0)
        # A margin that is not fixed is an outcome, and must stay out of the model.
        given = (
            rows * (self.plan in ("rows", "both")),
            columns * (self.plan in ("columns", "both")),
            float(total),
            logsumexp(self._with_margins(rows, columns)[1]) if self.plan == "both" else 0.0,
        )
        return pm.CustomDist.dist(
            associated,
            *map(pt.as_tensor, given),
            logp=self.logp,
            random=self.random,
            signature="(),(i),(j),(),()->(i,j)",
            dtype="int64",
            class_name="GunelDickey",
        )

    def _with_margins(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List the 2 x 2 tables that have these margins, and their log weights if associated."""
        first = np.arange(max(0, rows[0] - columns[1]), min(rows[0], columns[0]) + 1)
        cells = np.stack([first, rows[0] - first, columns[0] - first, columns[1] - rows[0] + first])
        return cells.T.reshape(-1, 2, 2), (gammaln(cells + self.a) - gammaln(cells + 1)).sum(0)

    def logp(
        self, y: Any, associated: Any, rows: Any, columns: Any, total: Any, log_weight: Any
    ) -> TensorVariable:
        """Give the log probability of a table."""
        (height, width), (alpha, beta), a = self.shape, self._margins, self.a
        by_row, by_column, n = y.sum(-1), y.sum(-2), y.sum((-2, -1))
        factorials = pt.gammaln(y + 1).sum((-2, -1))
        is_possible = (y >= 0).all((-2, -1))
        if self.plan in ("rows", "both"):
            is_possible &= pt.eq(by_row, rows).all(-1)
        if self.plan in ("columns", "both"):
            is_possible &= pt.eq(by_column, columns).all(-1)
        match self.plan:
            case "rows":
                orders = pt.gammaln(by_row + 1).sum(-1)
                apart, joint = _sequence(by_column, beta, width), _sequence(y, a, width).sum(-1)
            case "columns":
                orders = pt.gammaln(by_column + 1).sum(-1)
                apart, joint = _sequence(by_row, alpha, height), _sequence(y.mT, a, height).sum(-1)
            case "both":
                orders = 0.0
                margins = pt.gammaln(by_row + 1) + pt.gammaln(by_column + 1)
                apart = margins.sum(-1) - pt.gammaln(n + 1)
                joint = pt.gammaln(y + np.float64(a)).sum((-2, -1)) - log_weight
            case _:
                orders = pt.gammaln(n + 1)
                apart = _sequence(by_row, alpha, height) + _sequence(by_column, beta, width)
                joint = _sequence(pt.join_dims(y, y.ndim - 2, 2), a, height * width)
        logp = orders - factorials + pt.switch(associated, joint, apart)
        if self.plan != "poisson":
            return pt.switch(is_possible & pt.eq(n, total), logp, -np.inf)
        shape = pt.switch(associated, *np.array(self._gamma_shapes[::-1]))
        rate = self._gamma_shapes[1] / total
        # The total is negative binomial.
        logp += pt.gammaln(n + shape) - pt.gammaln(shape) - pt.gammaln(n + 1)
        logp -= shape * pt.log1p(1 / rate) + n * pt.log1p(rate)
        return pt.switch(is_possible, logp, -np.inf)

    def random(
        self, associated: Any, rows: Any, columns: Any, total: Any, _: Any, rng: Any, size: Any
    ) -> np.ndarray:
        """Draw many tables."""
        each = np.vectorize(self.draw, signature="(),(i),(j),()->(i,j)", excluded={"rng"})
        associated = associated if size is None else np.broadcast_to(associated, size)
        return each(associated, rows, columns, total, rng=rng)

    def draw(
        self, associated: Any, rows: Any, columns: Any, total: Any, *, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw probabilities from the prior, and a table from them."""
        if self.plan == "both":
            tables, log_weights = self._with_margins(rows, columns)
            if not associated:
                log_weights = -gammaln(tables + 1).sum((1, 2))
            return rng.choice(tables, p=softmax(log_weights))
        height, width = self.shape
        alpha, beta = self._margins
        if self.plan == "rows":
            if associated:
                return rng.multinomial(rows, rng.dirichlet([self.a] * width, height))
            return rng.multinomial(rows, rng.dirichlet([beta] * width))
        if self.plan == "columns":
            transposed = GunelDickey("rows", self.a, (width, height))
            return transposed.draw(associated, columns, rows, total, rng=rng).T
        if self.plan == "poisson":
            shapes = self._gamma_shapes
            total = rng.poisson(rng.gamma(shapes[int(associated)], total / shapes[1]))
        if associated:
            chances = rng.dirichlet([self.a] * (height * width))
        else:
            chances = np.outer(rng.dirichlet([alpha] * height), rng.dirichlet([beta] * width))
        return rng.multinomial(int(total), chances.ravel()).reshape(self.shape)


def _sequence(counts: TensorVariable, concentration: float, kinds: int) -> TensorVariable:
    """Give the log chance of one sequence with these counts, under a symmetric Dirichlet."""
    each = pt.gammaln(counts + np.float64(concentration)) - gammaln(concentration)
    whole = np.float64(kinds * concentration)
    return each.sum(-1) - pt.gammaln(counts.sum(-1) + whole) + gammaln(whole)
