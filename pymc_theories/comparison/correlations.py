"""An LKJ prior on a correlation matrix, with each correlation a variable of its own."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

_TINY = np.float64(1e-300)
"""Stands in for a pivot that is not positive, where the prior has no mass anyway."""


def _stretched_beta(eta: Variable, size: Variable) -> Variable:
    return 2 * pm.Beta.dist(eta, eta, size=size) - 1


def correlation_prior(eta: float) -> tuple[Variable, object]:
    """Make one correlation, with density proportional to (1 - r²)^(eta - 1), and its transform."""
    if eta == 1:
        return pm.Uniform.dist(-1, 1), None
    rv = pm.CustomDist.dist(np.float64(eta), dist=_stretched_beta, class_name="LKJ")
    return rv, pm.distributions.transforms.Interval(-1.0, 1.0)


def cholesky(
    pairs: Mapping[tuple[str, str], Variable], effects: Sequence[str]
) -> tuple[list[list[Variable]], list[Variable]]:
    """Give the rows of the correlation matrix's Cholesky factor, and its squared pivots."""
    rows, pivots = list[list[Variable]](), list[Variable]()
    for effect in effects:
        row: list[Variable] = []
        for other, earlier in zip(effects, rows, strict=False):
            known = sum(a * b for a, b in zip(row, earlier, strict=False))
            row.append((pairs[other, effect] - known) / earlier[-1])
        pivots.append(pt.as_tensor(np.float64(1)) - sum(x * x for x in row))
        rows.append([*row, pt.sqrt(pt.maximum(pivots[-1], _TINY))])
    return rows, pivots


def lkj_potential(
    pairs: Mapping[tuple[str, str], Variable], pivots: Sequence[Variable], eta: float
) -> Variable:
    """Turn independent `correlation_prior` variables into LKJ's det(R)^(eta - 1), up to its mass.

    See Lewandowski, Kurowicka & Joe (2009).
    """
    stacked = pt.stack(pivots)
    gain = pt.zeros((), "float64")
    if eta != 1:
        apart = sum(pt.log(pt.maximum(1 - r * r, _TINY)) for r in pairs.values())
        gain = (eta - 1) * (pt.log(pt.maximum(stacked, _TINY)).sum() - apart)
    return pt.switch(stacked.min() > 0, gain, -np.inf)
