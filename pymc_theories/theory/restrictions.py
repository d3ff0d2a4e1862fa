"""Restrict a prior to a region or an order.

With fixed parents a region is a truncated distribution. Otherwise the restriction cuts the joint
prior, by a transform where one fits and else by a Potential, and the evidence divides its mass out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Variable
from pytensor.tensor.random.basic import NormalRV

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_derived, is_discrete
from pymc_theories.density.expressions import is_scalar_draw, sample, shape_of
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.intervals import made_safe
from pymc_theories.density.transforms import support
from pymc_theories.errors import from_user
from pymc_theories.theory.priors import twin
from pymc_theories.theory.probes import fixed_bounds
from pymc_theories.theory.support import allows

# Below this, a difference of distribution functions has lost too many digits to normalise with.
_LEAST_MASS = 1e-7
_LEAST_REJECTION_MASS = 0.01
"""Without an inverse distribution function PyMC draws by rejection, which needs more room."""


def require(graph: ModelGraph, label: str, condition: Variable) -> ModelGraph:
    """Restrict the joint prior to where a condition holds in every element."""
    name = f"{label}{PRIOR_SUFFIX}"
    while name in graph.potentials:
        name = f"_{name}"
    barrier = pt.switch(condition, np.float64(0), -np.inf)
    return replace(graph, potentials={**graph.potentials, name: barrier})


def restrict(
    graph: ModelGraph,
    name: str,
    lower: np.ndarray,
    upper: np.ndarray,
    outside: np.ndarray,
    label: str,
) -> ModelGraph:
    """Keep each element between its bounds, or where `outside` beyond them."""
    rv = graph.latent[name]
    low, high = (np.broadcast_to(end, lower.shape) for end in support(rv))
    # A gap that covers one end of the support leaves a single interval.
    only_above, only_below = outside & (lower <= low), outside & (upper >= high)
    lower, upper = (
        np.where(only_above, upper + is_discrete(rv), np.where(only_below, -np.inf, lower)),
        np.where(only_below, lower - is_discrete(rv), np.where(only_above, np.inf, upper)),
    )
    outside = outside & ~only_above & ~only_below
    lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    _check_room(graph, name, lower, upper, outside, label)
    if not outside.any() and (lower <= low).all() and (upper >= high).all():
        return graph

    if is_plain(graph, name) and not graph.parents(rv):
        if outside.all():
            narrowed = _two_tails(rv, (low, lower), (upper, high))
        else:
            narrowed = None if outside.any() else _truncated(rv, lower, upper)
        if narrowed is not None:
            # PyMC would start a truncated variable on an edge, or two tails in their gap.
            start = _inside(upper, high) if outside.all() else _inside(lower, upper)
            return _starting(graph.redefine(name, narrowed, {name: narrowed}), name, start)
    if is_plain(graph, name) and not outside.any():
        ends = [
            None if np.isinf(end).all() else pt.constant(_compact(end)) for end in (lower, upper)
        ]
        interval = made_safe(IntervalTransform(lambda *inputs: tuple(ends)), rv)
        return _transformed(graph, name, interval, _inside(lower, upper))
    return require_region(graph, label, rv, lower, upper, outside)


def is_plain(graph: ModelGraph, name: str) -> bool:
    """Tell whether a truncation or a transform can bound each element of a free variable."""
    rv = graph.latent[name]
    is_free = graph.transforms.get(name) is None and is_scalar_draw(rv)
    return is_free and not is_discrete(rv) and not may_have_atom(rv)


def transform_limits(graph: ModelGraph, name: str) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Give a free variable's fixed bounds and the sign of its order, if they are all it has."""
    rv, transform = graph.latent[name], graph.transforms.get(name)
    (low, high), sign = fixed_bounds(rv), 0
    links = [x for x in getattr(transform, "transform_list", [transform]) if x is not None]
    if links and isinstance(last := links[-1], transforms.Ordered) and not last.positive:
        is_turned = bool(np.isinf(low).all() and np.isfinite(high).all())
        sign = 1 if links.pop().ascending ^ is_turned else -1
        if [*map(type, links)] == [type(internals.default_transform(rv))]:
            links = []
    if len(links) == 1 and not sign:
        if links[0] in (transforms.log, transforms.logodds):
            ends = (0, np.inf if links[0] is transforms.log else 1)
        elif isinstance(links[0], IntervalTransform):
            ends = links[0].args_fn(*rv.owner.inputs)
        else:
            return None
        given = [
            pt.as_tensor(y if x is None else x) for x, y in zip(ends, (low, high), strict=True)
        ]
        if graph.parents(*(x.copy() for x in given)):
            return None
        lower, upper = (x[0] for x in sample(given))
        return np.maximum(low, lower), np.minimum(high, upper), 0
    return None if links else (low, high, sign)


def require_region(
    graph: ModelGraph,
    label: str,
    x: Variable,
    lower: np.ndarray,
    upper: np.ndarray,
    outside: np.ndarray,
) -> ModelGraph:
    """Restrict the joint prior to where an expression lies between its bounds, or `outside`."""
    return require(graph, label, pt.neq((x >= lower) & (x <= upper), outside))


def _inside(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Choose a point in each interval, away from its ends."""
    with np.errstate(invalid="ignore"):
        middle = (lower + upper) / 2
    return np.where(np.isfinite(middle), middle, np.clip(0, lower + 1, upper - 1))


def may_have_atom(rv: Variable) -> bool:
    """Tell whether a continuous variable is of a kind that can put mass on one value."""
    return bool(internals.components(rv)) or is_derived(rv)


def _check_room(
    graph: ModelGraph,
    name: str,
    lower: np.ndarray,
    upper: np.ndarray,
    outside: np.ndarray,
    label: str,
) -> None:
    rv = graph.latent[name]
    has_room = bool(np.all(lower <= upper if is_discrete(rv) else lower < upper))
    bounded = ~outside & (np.isfinite(lower) | np.isfinite(upper))
    if has_room and bounded.any() and (is_discrete(rv) or is_scalar_draw(rv)):
        middle = _inside(lower, upper)
        tries = [np.where(np.isfinite(x), x, middle) for x in (middle, lower, upper)]
        tries = [np.round(x) for x in tries] if is_discrete(rv) else tries
        has_room = any(allows(graph, name, x[None], bounded)[0] for x in tries)
    if not has_room:
        raise ValueError(
            f"The region predicted for {label!r} lies outside the support of its prior. Change the "
            "region, or give the model a prior that covers it."
        )


def _compact(bound: np.ndarray) -> np.ndarray:
    return np.asarray(bound.flat[0] if (bound == bound.flat[0]).all() else bound)


def _mass(rv: Variable, lower: np.ndarray, upper: np.ndarray) -> Variable:
    """Build the prior probability of an interval, for each element."""

    def below(end: np.ndarray, at_infinity: float) -> Variable:
        finite = pt.exp(pm.logcdf(rv, np.where(np.isinf(end), 0.0, end)))
        return pt.where(np.isinf(end), at_infinity, finite)

    return below(upper, 1.0) - below(lower, 0.0)


def _truncated(rv: Variable, lower: np.ndarray, upper: np.ndarray) -> Variable | None:
    """Truncate a distribution, unless PyMC cannot do so accurately."""
    if isinstance(rv.owner.op, FlatRV | HalfFlatRV):
        return pm.Uniform.dist(lower, upper) if np.isfinite(upper - lower).all() else None
    ends: list[Any] = [None if np.isinf(end).all() else _compact(end) for end in (lower, upper)]
    try:
        least = _LEAST_MASS if internals.has_quantiles(rv) else _LEAST_REJECTION_MASS
        if (
            not isinstance(rv.owner.op, NormalRV)
            and not (sample([_mass(rv, lower, upper)])[0] > least).all()
        ):
            return None
        narrowed = pm.Truncated.dist(twin(rv), *ends, shape=shape_of(rv))
    except (NotImplementedError, TypeError) as error:
        if isinstance(error, TypeError) and from_user(error):
            raise
        return None
    if (
        np.isinf(lower).any() != np.isinf(lower).all()
        or np.isinf(upper).any() != np.isinf(upper).all()
    ):
        # Not every distribution function can be evaluated at infinity.
        [density] = sample([pm.logp(narrowed, _inside(lower, upper))])
        return narrowed if np.isfinite(density).all() else None
    return narrowed


def _two_tails(rv: Variable, *sides: tuple[np.ndarray, np.ndarray]) -> Variable | None:
    tails = [_truncated(rv, *side) for side in sides]
    if any(tail is None for tail in tails) or isinstance(rv.owner.op, FlatRV | HalfFlatRV):
        return None
    masses = pt.stack([_mass(rv, *side) for side in sides], -1)
    if not (sample([masses])[0] > _LEAST_MASS).all():
        return None
    return pm.Mixture.dist(masses / masses.sum(-1, keepdims=True), tails)


def _transformed(graph: ModelGraph, name: str, transform: Any, start: np.ndarray) -> ModelGraph:
    return _starting(replace(graph, transforms={**graph.transforms, name: transform}), name, start)


def _starting(graph: ModelGraph, name: str, start: np.ndarray) -> ModelGraph:
    return replace(graph, initvals={**graph.initvals, name: start})


def order(graph: ModelGraph, name: str, ascending: bool) -> ModelGraph:
    """Restrict a vector to one order along its last axis."""
    variable = {**graph.latent, **graph.deterministics}[name]
    shape = shape_of(variable)
    if not shape or shape[-1] < 2:
        raise ValueError(f"An order needs a vector of two or more, but {name!r} has shape {shape}.")
    if name in graph.latent and graph.transforms.get(name) is None:
        default = internals.default_transform(variable)
        low, high = support(variable)
        # The transform orders unconstrained values, so the map from them must be one curve for all.
        keeps_order = default in (None, transforms.log, transforms.logodds) or (
            isinstance(default, IntervalTransform)
            and np.unique(low).size == 1 == np.unique(high).size
            and not graph.parents(variable)
        )
        if keeps_order and not is_discrete(variable) and not may_have_atom(variable):
            # With only an upper bound, that curve falls.
            ascending ^= bool(np.isinf(low).all() and np.isfinite(high).all())
            link = transforms.Ordered(ascending=ascending)
            transform = link if default is None else transforms.Chain([default, link])
            rising = np.broadcast_to(
                np.linspace(-0.5, 0.5, shape[-1])[:: 1 if ascending else -1], shape
            )
            start = (
                rising
                if default is None
                else sample([default.backward(pt.constant(rising), *variable.owner.inputs)])[0][0]
            )
            return _transformed(graph, name, transform, start.copy())
    steps = pt.diff(variable, axis=-1)
    return require(graph, name, steps > 0 if ascending else steps < 0)
