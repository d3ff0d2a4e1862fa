"""Read from a model's graph which variables are the effects of subjects or other groups."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.multivariate import MvNormalRV, ZeroSumNormalRV
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.compile import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pymc_theories.density import internals
from pymc_theories.density.expressions import sample, scalar_op, shape_of, sources
from pymc_theories.density.frames import LOCATION_SCALE
from pymc_theories.density.graph import ModelGraph

_REARRANGING = Alloc, AdvancedSubtensor, CumOp, DimShuffle, Reshape, SpecifyShape, Subtensor, ViewOp
"""These pass on their first input's values. A cumulative sum does too, for a random walk."""


class _Kind(Enum):
    """What an expression is made of."""

    NUMBER = auto()
    DATA = auto()
    PARAMETER = auto()
    """A function of free variables and numbers, which may have either sign."""
    SCALE = auto()
    """The same, but bounded or positive, or a Cholesky factor."""
    SCALED_DATA = auto()
    OTHER = auto()


def group_effects(graph: ModelGraph) -> list[str]:
    """Name the free variables that are the effects of subjects or other groups.

    A centred one is a vector whose prior has random parameters. A non-centred one is a vector of
    standard offsets that a random scale or Cholesky factor multiplies. In both, some variable
    must act on the data through such effects alone. So coefficients whose prior is merely in
    units of the noise, as in a conjugate regression, are fixed effects.
    """
    vectors = {
        name: rv
        for name, rv in graph.latent.items()
        if rv.ndim
        and not isinstance(rv.owner.op, internals.LKJCholeskyCovRV)
        and np.prod(shape_of(rv)) > 1
    }
    parents = {name: set(graph.parents(rv)) for name, rv in vectors.items()}
    effects = {vectors[name] for name in vectors if parents[name]}
    offsets = {rv: name for name, rv in vectors.items() if not parents[name] and _is_standard(rv)}
    for offset, scale, product in _scaled(graph, set(offsets)):
        parents[offsets[offset]].update(graph.parents(scale.copy()))
        effects.add(product)
    direct = set(sources(graph.observed.values(), stop=effects))
    return [name for name in vectors if any(graph.latent[x] not in direct for x in parents[name])]


def _is_standard(rv: Variable) -> bool:
    """Tell whether a fixed prior has a location of zero and a scale of one."""
    op = rv.owner.op
    if isinstance(op, ZeroSumNormalRV):
        return bool((sample(op.dist_params(rv.owner)[:1])[0] == 1).all())
    if not isinstance(op, (*LOCATION_SCALE, MvNormalRV)) or internals.default_transform(rv):
        return False
    location, scale = sample(op.dist_params(rv.owner)[-2:])
    if isinstance(op, MvNormalRV):
        scale = np.diagonal(scale, axis1=-2, axis2=-1)
    return bool((location == 0).all() and (scale == 1).all())


def _scaled(graph: ModelGraph, offsets: set[Variable]) -> Iterator[tuple[Variable, ...]]:
    """Yield each offset that a random scale multiplies, with that scale and their product."""
    kinds = {rv: _kind_of_latent(rv) for rv in graph.latent.values()}
    kinds |= dict.fromkeys(graph.observed.values(), _Kind.DATA)
    carried = {rv: rv for rv in offsets}

    def kind(x: Variable) -> _Kind:
        is_array = not all(getattr(x.type, "broadcastable", ()))
        return kinds.get(x, _Kind.DATA if is_array else _Kind.NUMBER)

    for node in toposort(graph.variables()):
        inputs, output = _operands(node), node.outputs[0]
        for x in node.outputs:
            kinds.setdefault(x, _kind_of_result(node, {kind(x) for x in inputs}))
        is_elementwise = isinstance(scalar_op(output), ps.Mul | ps.TrueDiv)
        for x in (x for x in inputs if x in carried):
            others = [other for other in inputs if other is not x]
            scales = [y for y in others if kind(y) in (_Kind.SCALE, _Kind.SCALED_DATA)]
            if _is_product(node):
                yield from ((carried[x], scale, output) for scale in scales)
            is_weighted = is_elementwise and {*map(kind, others)} <= {_Kind.NUMBER, _Kind.DATA}
            # One element taken out of a vector is a coefficient, and stands for no group.
            if (is_weighted or isinstance(node.op, _REARRANGING)) and output.ndim:
                carried[output] = carried[x]


def _operands(node: Apply) -> list[Variable]:
    """List the inputs that give a node its values, without indices and shapes."""
    if isinstance(node.op, Shape | Shape_i):
        return []
    if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor):
        return node.inputs[:2]
    return node.inputs[:1] if isinstance(node.op, _REARRANGING) else node.inputs


def _is_product(node: Apply) -> bool:
    is_elementwise = isinstance(scalar_op(node.outputs[0]), ps.Mul | ps.TrueDiv)
    core = getattr(node.op, "core_op", node.op)
    return is_elementwise or isinstance(core, Dot) or type(core).__name__ == "Einsum"


def _kind_of_latent(rv: Variable) -> _Kind:
    is_unbounded = isinstance(internals.default_transform(rv), ZeroSumTransform | None)
    return _Kind.PARAMETER if is_unbounded else _Kind.SCALE


def _kind_of_result(node: Apply, kinds: set[_Kind]) -> _Kind:
    kinds = kinds - {_Kind.NUMBER}
    if kinds <= {_Kind.DATA}:
        return _Kind.DATA if kinds else _Kind.NUMBER
    if type(getattr(node.op, "core_op", node.op)).__name__ == "Cholesky":
        return _Kind.SCALE
    if kinds <= {_Kind.PARAMETER, _Kind.SCALE} and not isinstance(node.op, Scan):
        is_positive = isinstance(scalar_op(node.outputs[0]), ps.Exp | ps.Softplus | ps.Abs)
        return _Kind.SCALE if is_positive or kinds == {_Kind.SCALE} else _Kind.PARAMETER
    is_linear = _is_product(node) or isinstance(node.op, (*_REARRANGING, Sum))
    if is_linear and kinds <= {_Kind.SCALE, _Kind.DATA, _Kind.SCALED_DATA}:
        return _Kind.SCALED_DATA
    return _Kind.OTHER
