"""Densities and samplers written on the unconstrained scale, for priors that outrun the floats.

Gamma(0.001, 0.001) has 47% of its mass below the smallest float, and Beta(0.01, 0.01) has 35% at
values that round to one. Their logs and logits are ordinary numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import HalfCauchyRV
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random import basic

from pymc_theories.density.expressions import equals, fresh_draw
from pymc_theories.density.intervals import FixedInterval

type Shape = tuple[int, ...]

LARGEST_LOG = 300.0
"""Other variables see a positive one only up to this log, where its square is still a float.

A likelihood has reached its limit long before. `engine.float_limits` checks that it has.
"""


@dataclass(frozen=True)
class UnconstrainedForm:
    """The log density of a distribution's coordinates, and a draw of them."""

    log_density: Callable[..., Variable]
    """Takes the coordinates and the parameters."""
    draw: Callable[..., Variable]
    """Takes the variable's shape and the parameters."""


def _log_gamma(shape: Shape, alpha: Variable) -> Variable:
    """Draw the log of a Gamma(alpha), as Gamma(alpha + 1) U^(1 / alpha) (Stuart 1962)."""
    larger = fresh_draw(basic.GammaRV(), shape, alpha + 1.0, 1.0)
    return pt.log(larger) - fresh_draw(basic.exponential, shape, 1.0) / alpha


def _gamma(x: Variable, alpha: Variable, scale: Variable) -> Variable:
    y = x - pt.log(scale)
    return pt.switch(alpha > 0, alpha * y - pt.exp(y) - pt.gammaln(alpha), -np.inf)


def _normal(x: Variable, mu: Variable, sigma: Variable) -> Variable:
    return -pt.sqr((x - mu) / sigma) / 2 - pt.log(sigma) - np.log(2 * np.pi) / 2


def _beta(x: Variable, a: Variable, b: Variable) -> Variable:
    constant = pt.gammaln(a + b) - pt.gammaln(a) - pt.gammaln(b)
    return pt.switch(
        (a > 0) & (b > 0), constant - a * pt.softplus(-x) - b * pt.softplus(x), -np.inf
    )


def _dirichlet(x: Variable, a: Variable) -> Variable:
    centred = pt.concatenate([x, -x.sum(-1, keepdims=True)], -1)
    shifted = centred - centred.max(-1, keepdims=True)
    logs = shifted - pt.log(pt.exp(shifted).sum(-1, keepdims=True))
    constant = pt.gammaln(a.sum(-1)) - pt.gammaln(a).sum(-1) + np.log(x.type.shape[-1] + 1)
    return pt.switch((a > 0).all(-1), constant + (a * logs).sum(-1), -np.inf)


def _centred_logs(shape: Shape, a: Variable) -> Variable:
    logs = _log_gamma(shape, a)
    return (logs - logs.mean(-1, keepdims=True))[..., :-1]


def _scaled(
    log_density: Callable[[Variable], Variable], draw: Callable[[Shape], Variable]
) -> UnconstrainedForm:
    """Make the family of the log of a positive variable, whose last parameter is its scale."""
    return UnconstrainedForm(
        lambda x, *given: log_density(x - pt.log(given[-1])),
        lambda shape, *given: pt.log(abs(draw(shape))) + pt.log(given[-1]),
    )


_UNIFORM = UnconstrainedForm(
    lambda x, *ends: -pt.softplus(x) - pt.softplus(-x),
    lambda shape, *ends: fresh_draw(basic.logistic, shape, 0.0, 1.0),
)
_HALVES = {
    basic.HalfNormalRV: _scaled(
        lambda y: y - pt.exp(2 * y) / 2 + np.log(2 / np.pi) / 2,
        lambda shape: fresh_draw(basic.normal, shape, 0.0, 1.0),
    ),
    HalfCauchyRV: _scaled(
        lambda y: y - pt.softplus(2 * y) + np.log(2 / np.pi),
        lambda shape: fresh_draw(basic.cauchy, shape, 0.0, 1.0),
    ),
    basic.ExponentialRV: _scaled(
        lambda y: y - pt.exp(y), lambda shape: fresh_draw(basic.exponential, shape, 1.0)
    ),
}
_NORMAL = UnconstrainedForm(_normal, partial(fresh_draw, basic.normal))
_FAMILIES = {
    basic.GammaRV: UnconstrainedForm(
        _gamma, lambda shape, a, scale: _log_gamma(shape, a) + pt.log(scale)
    ),
    basic.InvGammaRV: UnconstrainedForm(
        lambda x, a, scale: _gamma(-x, a, 1 / scale),
        lambda shape, a, scale: pt.log(scale) - _log_gamma(shape, a),
    ),
    basic.NormalRV: _NORMAL,
    basic.LogNormalRV: _NORMAL,
    basic.BetaRV: UnconstrainedForm(
        _beta, lambda shape, a, b: _log_gamma(shape, a) - _log_gamma(shape, b)
    ),
    basic.DirichletRV: UnconstrainedForm(_dirichlet, _centred_logs),
}


def _is_zero(x: Variable) -> bool:
    """Tell whether an expression is built from no number but zero."""
    return all(equals(leaf, 0) for leaf in graph_inputs([x]))


def family_of(rv: Variable, transform: Transform | None) -> UnconstrainedForm | None:
    """Find the formulas for a variable that has PyMC's default transform, if there are any."""
    if isinstance(transform, FixedInterval):
        return _UNIFORM
    if isinstance(rv.owner.op, basic.HalfNormalRV) and not _is_zero(rv.owner.inputs[2]):
        return None
    return next(
        (x for kind, x in (_FAMILIES | _HALVES).items() if isinstance(rv.owner.op, kind)), None
    )


def parameters(rv: Variable) -> list[Variable]:
    """List a distribution's parameters, in double precision."""
    return [
        x if x.dtype == "float64" else x.astype("float64")
        for x in rv.owner.op.dist_params(rv.owner)
    ]
