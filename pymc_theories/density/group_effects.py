"""Read from a model's graph which variables are the effects of subjects or other groups."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.multivariate import MvNormalRV, ZeroSumNormalRV
from pytensor.compile import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.tensor.type import DenseTensorType

from pymc_theories.density import internals
from pymc_theories.density.expressions import sample, scalar_op, shape_of, sources
from pymc_theories.density.frames import LOCATION_SCALE
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.spreads import Multiplier

FEWEST_LEVELS = 5
"""A gain times fewer values is likelier to be conditions' effects than a sample of subjects."""
FIXED_TERMS = "fixed_term"
"""A model's coordinate of this name lists its fixed effects, whatever their priors."""

_REARRANGING = Alloc, AdvancedSubtensor, CumOp, DimShuffle, Repeat, Reshape, SpecifyShape, Subtensor
"""These pass on their first input's values. A cumulative sum does too, for a random walk."""
_ADDING = ps.Add, ps.Sub, ps.Neg, ps.Switch, ps.Cast, ps.Identity
_JOINING = Join, MakeVector, IncSubtensor, AdvancedIncSubtensor

type _Levels = Mapping[Variable, int]
"""The offsets in which an expression is linear, each with the number of levels that it is among."""


@dataclass(frozen=True)
class EffectKinds:
    """What a graph says of its free variables.

    Attributes
    ----------
    random
        The effects of subjects or other groups.
    unclear
        Those that are taken for fixed effects, though random ones could be written so.
    """

    random: list[str]
    unclear: list[str]


@dataclass(frozen=True)
class _Product:
    """An expression that is linear in some offsets, times one of other free variables."""

    offsets: _Levels
    multiplier: Variable
    output: Variable


def group_effects(graph: ModelGraph) -> list[str]:
    """Name the free variables that are the effects of subjects or other groups."""
    return read_effects(graph).random


def read_effects(graph: ModelGraph) -> EffectKinds:
    """Tell random effects from fixed ones.

    Centred effects have a prior with random parameters. Non-centred ones are standard offsets that
    a Cholesky factor multiplies, or a spread if they have `FEWEST_LEVELS`. In both, some variable
    must act on the data through such effects alone. So coefficients whose prior is merely in
    units of the noise, as in a conjugate regression, are fixed effects.
    """
    levels = {
        rv: max(shape_of(rv), default=1)
        for rv in graph.latent.values()
        if not isinstance(rv.owner.op, internals.LKJCholeskyCovRV)
    }
    parents = {rv: frozenset(graph.parents(rv)) for rv in levels}
    # Scalars that a loop made have one family and the same parents.
    alike = Counter((type(rv.owner.op), parents[rv]) for rv in levels if levels[rv] == 1)
    candidates = [
        rv for rv in levels if levels[rv] > 1 or alike[type(rv.owner.op), parents[rv]] > 1
    ]
    centred = {
        rv
        for rv in candidates
        if parents[rv]
        and (levels[rv] > 1 or alike[type(rv.owner.op), parents[rv]] >= FEWEST_LEVELS)
    }
    scales = {rv: _scale_about_zero(rv) for rv in candidates if not parents[rv]}
    offsets = {rv: levels[rv] for rv, x in scales.items() if x is not None and (x == 1).all()}
    products = list(_products(graph, offsets)) if offsets else []
    direct = set(sources(graph.observed.values(), stop={*centred, *(x.output for x in products)}))
    hidden = {name for name, rv in graph.latent.items() if rv not in direct}
    random = {rv for rv in centred if parents[rv] & hidden} | _spread(graph, products, hidden)
    unclear = {rv for rv, x in scales.items() if x is not None and levels[rv] >= FEWEST_LEVELS}
    for product in products:
        if hidden.intersection(graph.parents(product.multiplier.copy())):
            unclear.update(rv for rv in product.offsets if levels[rv] > 1)
    fixed = graph.coords.get(FIXED_TERMS) or ()
    others = {name: rv for name, rv in graph.latent.items() if name not in fixed}
    return EffectKinds(
        [name for name, rv in others.items() if rv in random],
        [name for name, rv in others.items() if rv in unclear - random],
    )


def _spread(graph: ModelGraph, products: list[_Product], hidden: set[str]) -> set[Variable]:
    """Collect the offsets that have a spread, made of variables that act on nothing else."""
    owners = [frozenset(hidden.intersection(graph.parents(x.multiplier.copy()))) for x in products]
    scalars: dict[frozenset[str], set[Variable]] = {}
    for product, own in zip(products, owners, strict=True):
        scalars.setdefault(own, set()).update(rv for rv in product.offsets if not rv.ndim)
    # A formula's (1 | group) declares a random effect, however few its levels.
    declared = {rv for name, rv in graph.latent.items() if "|" in name}
    found: set[Variable] = set()
    for product, own in zip(products, owners, strict=True):
        many = {
            rv
            for rv, count in product.offsets.items()
            if rv in declared or max(count, 0 if rv.ndim else len(scalars[own])) >= FEWEST_LEVELS
        }
        is_matrix = _is_matrix_product(product.output.owner)
        if not own or not (many - found or is_matrix):
            continue
        multiplier = Multiplier(graph, product.multiplier)
        if is_matrix and multiplier.is_factor():
            found.update(product.offsets)
        elif many and multiplier.is_spread(own):
            found |= many
    return found


def _scale_about_zero(rv: Variable) -> np.ndarray | None:
    """Give the scale of a fixed prior, if it is centred on zero."""
    op = rv.owner.op
    if isinstance(op, ZeroSumNormalRV):
        return sample(op.dist_params(rv.owner)[:1])[0]
    if not isinstance(op, (*LOCATION_SCALE, MvNormalRV)) or internals.default_transform(rv):
        return None
    location, scale = sample(op.dist_params(rv.owner)[-2:])
    if isinstance(op, MvNormalRV):
        scale = np.diagonal(scale, axis1=-2, axis2=-1)
    return None if location.any() else scale


def _products(graph: ModelGraph, offsets: _Levels) -> Iterator[_Product]:
    """Follow the offsets through linear operations, and yield their products with parameters."""
    linear: dict[Variable, _Levels] = {rv: {rv: count} for rv, count in offsets.items()}
    free, observed = set(graph.latent.values()), set(graph.observed.values())
    for node in toposort(graph.variables()):
        inputs, output = _operands(node), node.outputs[0]
        if not isinstance(node.op, Shape | Shape_i):
            for known in (free, observed):
                known.update(() if known.isdisjoint(node.inputs) else node.outputs)
        carriers, others = (
            [x for x in inputs if x in linear],
            [x for x in inputs if x not in linear],
        )
        if not carriers or observed.intersection(inputs):
            continue
        if isinstance(scalar_op(output), ps.Mul | ps.TrueDiv) or _is_matrix_product(node):
            is_divisor = isinstance(scalar_op(output), ps.TrueDiv) and inputs[1] in linear
            if len(carriers) > 1 or is_divisor or _is_regression(node, carriers[0], linear, free):
                continue
            linear[output] = linear[carriers[0]]
            yield from (_Product(linear[output], x, output) for x in others if x in free)
        elif _passes_on(node, linear) and all(x not in free and _is_zero(x) for x in others):
            linear[output] = _merged(node, [linear[x] for x in carriers])


def _operands(node: Apply) -> list[Variable]:
    """List the inputs that give a node its values, without indices, axes and conditions."""
    if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor):
        return node.inputs[:2]
    if isinstance(node.op, Join):
        return [x for x in node.inputs if x.ndim]
    if isinstance(scalar_op(node.outputs[0]), ps.Switch):
        return node.inputs[1:]
    return node.inputs[:1] if isinstance(node.op, _REARRANGING) else node.inputs


def _is_matrix_product(node: Apply) -> bool:
    return type(getattr(node.op, "core_op", node.op)).__name__.endswith(("Dot", "Einsum"))


def _is_regression(
    node: Apply, carrier: Variable, linear: Mapping[Variable, _Levels], free: Collection[Variable]
) -> bool:
    """Tell whether offsets are the weights of predictors, which are not the marks of groups."""
    data = [x for x in node.inputs if x not in free and isinstance(x.type, DenseTensorType)]
    if not _is_matrix_product(node):
        is_scalar = max(linear[carrier].values()) == 1
        return is_scalar and not all(all(x.type.broadcastable) for x in data)
    return any(
        x.ndim > 2 and max(x.shape) > 2 * min(x.shape[-2:]) and (x != 0).mean() > 0.5
        for x in (sample(data) if data else ())
    )


def _passes_on(node: Apply, linear: Mapping[Variable, _Levels]) -> bool:
    if isinstance(node.op, Sum):
        # The mean of the offsets belongs with them, and a weighted sum for each row does not.
        return _size(node.inputs[0]) <= sum(map(_size, linear[node.inputs[0]]))
    if isinstance(node.op, _REARRANGING):
        # One element taken out of a vector is a coefficient, and stands for no group.
        return bool(node.outputs[0].ndim)
    is_adding = isinstance(scalar_op(node.outputs[0]), _ADDING)
    return is_adding or isinstance(node.op, (*_JOINING, ViewOp))


def _merged(node: Apply, parts: list[_Levels]) -> _Levels:
    found = {rv: count for part in parts for rv, count in part.items()}
    if not isinstance(node.op, _JOINING):
        return found
    together = min(sum(map(_size, found)), max(shape_of(node.outputs[0]), default=1))
    return {rv: max(count, together) for rv, count in found.items()}


def _size(x: Variable) -> int:
    return int(np.prod(shape_of(x)))


def _is_zero(x: Variable) -> bool:
    return not sample([x])[0].any()
