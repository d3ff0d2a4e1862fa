"""Prove, by interval arithmetic, that no value of the parameters could have given the data.

A search that finds no density proves nothing, since the data may merely be hard to reach.
"""

from collections.abc import Container
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Max, Min, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Site
from pymc_theories.density.discrete import finite_range
from pymc_theories.density.expressions import sample, scalar_op, substitute
from pymc_theories.density.target import Density
from pymc_theories.density.transforms import support

type Interval = tuple[Variable, Variable]

# Each element of the result rises with every input that is not a shape or an index.
_RISING = (
    *(DimShuffle, Alloc, Join, Reshape, SpecifyShape, Sum, Max, Min, ps.Second, ps.Identity),
    *(ps.Add, ps.Exp, ps.Sigmoid, ps.Softplus, ps.Tanh, ps.Erf, ps.Maximum, ps.Minimum, ps.Clip),
)
_LOGICAL = (ps.AND, ps.OR, All, Any)


def is_impossible(unit: Density) -> bool:
    """Tell whether one unit's likelihood is certain to be zero throughout the prior's support."""
    graph = unit.audit.graph
    own = zip(unit.template.inputs, unit.template.data[unit.units[0]], strict=True)
    data = {x: pt.constant(value) for x, value in own}
    data |= graph.observations()
    free = {site.rv: site.rv.type() for site in unit.audit.sites}
    known = {free[site.rv]: _support(site, data) for site in unit.audit.sites}
    terms = substitute(unit.terms.likelihood_terms(), data | free)
    for node in toposort(terms):
        if not known.keys().isdisjoint(node.inputs) and not isinstance(node.op, Shape | Shape_i):
            found = _propagated(node, [known.get(x, (x, x)) for x in node.inputs], known)
            known |= dict(zip(node.outputs, found, strict=True))
    # Nodes of unknown effect keep their inputs only for their shapes, so any value serves.
    blank = {
        x: pt.zeros(site.shape, x.dtype)
        for site, x in zip(unit.audit.sites, free.values(), strict=True)
    }
    highest = substitute([known.get(x, (x, x))[1] for x in terms], blank)
    return any(np.isneginf(x).any() for x in sample(highest))


def _support(site: Site, data: dict[Variable, Variable]) -> Interval:
    [rv] = substitute([site.rv], data)
    ends = finite_range(site).T.reshape(-1, *site.shape) if is_discrete(rv) else support(rv)
    low, high = ends if len(ends) else (-np.inf, np.inf)
    return pt.full(site.shape, low, "float64"), pt.full(site.shape, high, "float64")


def _propagated(node: Apply, inputs: list[Interval], known: Container[Variable]) -> list[Interval]:
    """Bound a node's outputs, given bounds on its inputs."""
    op, (lows, highs) = scalar_op(node.outputs[0]) or node.op, zip(*inputs, strict=True)
    is_fixed = [x not in known for x in node.inputs]
    is_logical = all(x.dtype == "bool" for x in node.inputs if x in known)
    if isinstance(op, CheckAndRaise) or (isinstance(op, ps.Cast) and "float" in str(op)):
        return inputs[:1]
    is_lookup = isinstance(op, Subtensor | AdvancedSubtensor) and all(is_fixed[1:])
    if isinstance(op, _RISING) or is_lookup or (is_logical and isinstance(op, _LOGICAL)):
        return [(node.op(*lows), node.op(*highs))]
    if isinstance(op, ps.Log | ps.Sqrt | ps.Log1p):
        edge = -1.0 if isinstance(op, ps.Log1p) else 0.0
        return [(node.op(pt.maximum(lows[0], edge)), node.op(pt.maximum(highs[0], edge)))]
    if isinstance(op, ps.Neg) or (isinstance(op, ps.Invert) and is_logical):
        return [(node.op(highs[0]), node.op(lows[0]))]
    if isinstance(op, ps.Sub | ps.GT | ps.GE):
        return [(node.op(lows[0], highs[1]), node.op(highs[0], lows[1]))]
    if isinstance(op, ps.LT | ps.LE):
        return [(node.op(highs[0], lows[1]), node.op(lows[0], highs[1]))]
    if isinstance(op, ps.EQ):
        is_point = pt.eq(lows[0], highs[1]) & pt.eq(highs[0], lows[1])
        return [(is_point, (lows[0] <= highs[1]) & (lows[1] <= highs[0]))]
    if isinstance(op, ps.Mul):
        return [reduce(_product, inputs)]
    if isinstance(op, ps.TrueDiv) and is_fixed[1]:
        return [_product(inputs[0], (1 / lows[1],) * 2)]
    if isinstance(op, ps.Switch) and (is_fixed[0] or node.inputs[0].dtype == "bool"):
        surely, maybe = inputs[0]
        return [
            tuple(
                pt.switch(surely, yes, pt.switch(maybe, either(yes, no), no))
                for either, (_, yes, no) in ((pt.minimum, lows), (pt.maximum, highs))
            )
        ]
    return [_anything(x) for x in node.outputs]


def _product(a: Interval, b: Interval) -> Interval:
    corners = [pt.switch(pt.eq(x, 0) | pt.eq(y, 0), 0.0, x * y) for x in a for y in b]
    return reduce(pt.minimum, corners), reduce(pt.maximum, corners)


def _anything(x: Variable) -> Interval:
    if not isinstance(x.type, pt.TensorType):
        return x, x
    ends = np.array([False, True]) if x.dtype == "bool" else (-np.inf, np.inf)
    return pt.full(x.shape, ends[0]), pt.full(x.shape, ends[1])
