"""Hard constraints as steep penalties, so that tempering can find the way in from outside."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any
from pytensor.tensor.reshape import JoinDims
from pytensor.tensor.shape import Reshape

from pymc_theories.density.expressions import equals, scalar_op
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import Points, usable

_PENALTY = 1e9
"""What each impossible element costs, in nats, and each unit of distance from being possible."""


class Softened(Density):
    """The same density where that is above zero. Elsewhere it tells how far a point is outside.

    It serves to search. Its value at a point outside is never part of an evidence.
    """

    @classmethod
    def of(cls, density: Density) -> Softened:
        """View a density that has nothing summed out in this way."""
        softened = cls.__new__(cls)
        vars(softened).update(vars(density))
        return softened

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the density, less a penalty for each element that has none."""
        points = super().evaluate(x)
        if np.isfinite(points.density).all():
            return points
        terms = usable(np.concatenate(self.parts(x, elementwise=True), -1))
        [distance] = self.run("distance", lambda: [_distance(self.terms.factors.values())], x)
        soft = np.maximum(terms, -_PENALTY).sum(-1) - _PENALTY * np.log1p(distance)
        soft = np.where(np.isfinite(points.density), points.density, usable(soft))
        return replace(points, density=soft)


def _distance(factors: Iterable[Variable]) -> Variable:
    """Add up by how much a point misses each condition that guards a log density of -inf."""
    total = pt.zeros((), "float64")
    for x in ancestors(factors):
        if isinstance(scalar_op(x), ps.Switch):
            condition, *branches = x.owner.inputs
            for wanted, branch in zip((False, True), branches, strict=True):
                if condition.dtype == "bool" and equals(branch, -np.inf):
                    total += _shortfall(condition, wanted).sum()
    return total


def _shortfall(condition: Variable, wanted: bool) -> Variable:
    """Measure, element by element, how far a condition is from having the wanted value."""
    node, op = condition.owner, scalar_op(condition)
    is_logical = node is not None and all(x.dtype == "bool" for x in node.inputs)
    if isinstance(op, ps.GT | ps.GE | ps.LT | ps.LE):
        gap = node.inputs[1].astype("float64") - node.inputs[0]
        gap = gap if isinstance(op, ps.GT | ps.GE) == wanted else -gap
        return pt.switch(gap > 0, gap, 0.0)
    if is_logical and isinstance(op, ps.Invert):
        return _shortfall(node.inputs[0], not wanted)
    if is_logical and isinstance(op, ps.AND | ps.OR):
        each = [_shortfall(x, wanted) for x in node.inputs]
        return reduce(pt.add if isinstance(op, ps.AND) == wanted else pt.minimum, each)
    if is_logical and isinstance(op, ps.NEQ | ps.XOR):
        first, second = node.inputs
        return pt.switch(second, _shortfall(first, not wanted), _shortfall(first, wanted))
    if is_logical and isinstance(node.op, All | Any):
        gather = pt.sum if isinstance(node.op, All) == wanted else pt.min
        return gather(_shortfall(node.inputs[0], wanted), axis=node.op.axis)
    if node is not None and isinstance(node.op, DimShuffle | Reshape | JoinDims | Join):
        return node.op(*(_shortfall(x, wanted) if x.dtype == "bool" else x for x in node.inputs))
    return pt.neq(condition, np.array(wanted)).astype("float64")
