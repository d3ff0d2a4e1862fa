"""Restate a model written with ``pymc.dims`` in plain tensors."""

from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pymc.dims.distributions import transforms as named
from pymc.distributions import transforms as plain
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.basic import TensorFromXTensor

from pymc_theories.density import internals
from pymc_theories.density.expressions import is_random, sample, shape_of, simplify, substitute
from pymc_theories.errors import InvalidModelError


def lowered(graph: Any) -> Any:
    """Lower every variable and transform of a `ModelGraph`. The dims stay as labels."""
    variables = [x.values if hasattr(x.type, "dims") else x for x in graph.variables()]
    variables = simplify(variables, "lower_xtensor")
    swaps: dict[Variable, Variable] = {}
    leaves: dict[Variable, Variable] = {}
    for x in ancestors(variables):
        if x.owner is not None and isinstance(x.owner.op, TensorFromXTensor):
            [leaf] = x.owner.inputs
            if leaf not in leaves:
                leaves[leaf] = _plain_leaf(leaf)
            swaps[x] = leaves[leaf]
        elif is_random(x):
            for rng in x.owner.inputs:
                if isinstance(rng.type, RandomType):
                    swaps[rng] = pt.random.shared_rng(seed=None)
    graph = graph.with_variables(substitute(variables, swaps))
    transforms = dict(graph.transforms)
    for name, rv in list(graph.latent.items()):
        if isinstance(rv.owner.op, DimShuffle):
            graph = graph.substitute({graph.latent[name]: _transposed(graph.latent[name], name)})
        transforms[name] = _plain_transform(transforms[name], graph.latent[name], name)
    return replace(graph, transforms=transforms)


def _plain_leaf(leaf: Variable) -> Variable:
    if hasattr(leaf, "get_value"):
        return pt.sharedvar.tensor_constructor(leaf.get_value(), name=leaf.name)
    return pt.constant(leaf.data, name=leaf.name)


def _transposed(variable: Variable, name: str) -> Variable:
    """Move a transposition from a variable to its parameters."""
    [rv], shuffle = variable.owner.inputs, variable.owner.op.new_order
    op = rv.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp or any(op.ndims_params):
        raise InvalidModelError(f"Give {name!r} its dims in the order of its parameters' dims.")
    params = pt.broadcast_arrays(pt.zeros(shape_of(rv)), *op.dist_params(rv.owner))
    rng = pt.random.shared_rng(seed=None)
    return op.make_node(rng, None, *(p.dimshuffle(shuffle) for p in params[1:])).outputs[1]


def _plain_transform(transform: Transform | None, rv: Variable, name: str) -> Transform | None:
    match transform:
        case named.LogTransform():
            return plain.log
        case named.LogOddsTransform():
            return plain.logodds
        case named.CircularTransform():
            return plain.circular
        case named.SimplexTransform() | named.ZeroSumTransform():
            return internals.default_transform(rv)
        case named.IntervalTransform():
            default = internals.default_transform(rv)
            bounds = transform.lower.data, transform.upper.data
            if isinstance(default, plain.Interval):
                ends = zip(default.args_fn(*rv.owner.inputs), bounds, strict=True)
                if all(own is None or (sample([own])[0] == end).all() for own, end in ends):
                    return default
            return plain.Interval(*bounds)
        case named.DimTransform():
            raise InvalidModelError(f"The transform of {name!r} is unknown. Remove it.")
    return transform
