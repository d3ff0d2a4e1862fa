"""Stop a random parameter where its distribution has reached a limiting form.

Further out, PyMC's formulas lose all their digits. A t density with 1e16 degrees of freedom can
come out a hundred nats too high, and a vague prior reaches that far.
"""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import HalfStudentTRV, TruncatedNormalRV
from pymc.distributions.multivariate import DirichletMultinomialRV, MvStudentTRV
from pytensor.graph import Op, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random import basic

from pymc_theories.density.expressions import equals, is_random, substitute
from pymc_theories.density.graph import ModelGraph

_FLAT_SCALE = 1e6
"""A normal this many times wider than an interval is flat on it to twelve digits."""
_MOST_DEGREES = np.float64(1e8)
"""A t with this many degrees of freedom is normal to seven digits."""
_MOST_CONCENTRATION = np.float64(1e9)
"""With this concentration, counts up to a million are Poisson, binomial or multinomial."""
_POINT_SHAPE = np.float64(1e10)
"""A gamma or a beta prior of this shape is a point to five digits."""


def with_limits(graph: ModelGraph) -> ModelGraph:
    """Cap those parameters in every distribution, the parts of a mixture included."""
    swaps = {}
    for rv in filter(is_random, ancestors([*graph.latent.values(), *graph.observed.values()])):
        node, op = rv.owner, getattr(rv.owner.op, "base_rv_op", rv.owner.op)
        # A truncated distribution's bounds follow the parameters of its base.
        place = slice(2, None if op is node.op else -2)
        inputs = list(node.inputs)
        if capped := _capped(op, inputs[place], graph, rv in graph.latent.values()):
            inputs[place] = capped
            swaps[rv] = node.clone_with_new_inputs(inputs, strict=False).outputs[rv.index]
    return graph.substitute(swaps) if swaps else graph


def _capped(
    op: Op, given: list[Variable], graph: ModelGraph, is_latent: bool
) -> list[Variable] | None:
    """List a distribution's parameters as capped, if it has any that need it."""

    def is_free(*some: Variable) -> bool:
        return bool(graph.parents(*(x.copy() for x in some)))

    if isinstance(op, TruncatedNormalRV):
        mu, sigma, lower, upper = given
        if is_free(sigma) and not (equals(lower, -np.inf) or equals(upper, np.inf)):
            widest = _FLAT_SCALE * (abs(mu - lower) + abs(mu - upper))
            return [mu, pt.minimum(sigma, widest), lower, upper]
    elif isinstance(op, basic.StudentTRV | HalfStudentTRV | MvStudentTRV):
        if given[0].dtype == "float64" and is_free(given[0]):
            return [pt.minimum(given[0], _MOST_DEGREES), *given[1:]]
    elif isinstance(op, basic.BetaBinomialRV) and is_free(*given[1:]):
        n, a, b = given
        excess = pt.maximum(pt.minimum(a, b) / _MOST_CONCENTRATION, 1)
        return [n, a / excess, b / excess]
    elif isinstance(op, DirichletMultinomialRV) and given[1].dtype == "float64":
        n, a = given
        if is_free(a):
            return [n, a / pt.maximum(a.min(-1, keepdims=True) / _MOST_CONCENTRATION, 1)]
    elif isinstance(op, basic.NegBinomialRV) and is_free(given[0]):
        n = given[0]
        while isinstance(n.owner.op, DimShuffle):
            n = n.owner.inputs[0]
        # Given a mean, PyMC computes the chance from n, and so it must follow the cap.
        if n.dtype == "float64" and n in ancestors(given[1:]):
            blank = n.type()
            capped = pt.minimum(n, _MOST_CONCENTRATION)
            return substitute(substitute(given, {n: blank}), {blank: capped})
    elif is_latent and isinstance(op, basic.GammaRV | basic.InvGammaRV) and is_free(given[0]):
        excess = pt.maximum(given[0] / _POINT_SHAPE, 1)
        return [
            given[0] / excess,
            given[1] * excess if isinstance(op, basic.GammaRV) else given[1] / excess,
        ]
    elif is_latent and isinstance(op, basic.BetaRV) and is_free(*given):
        return [x / pt.maximum(pt.minimum(*given) / _POINT_SHAPE, 1) for x in given]
    elif is_latent and isinstance(op, basic.DirichletRV) and is_free(*given):
        return [x / pt.maximum(x.min(-1, keepdims=True) / _POINT_SHAPE, 1) for x in given]
    return None
