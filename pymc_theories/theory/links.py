"""The unconstrained scale of an effect, on which its values can be normal around a mean."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.logprob.transforms import (
    ChainedTransform,
    CircularTransform,
    IntervalTransform,
    Transform,
)
from pytensor.graph import Variable

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import is_random, sample, shape_of, sources
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.transforms import untruncated
from pymc_theories.theory.restrictions import may_have_atom

_PROBES = 200
_INSTEAD = "Use Shared, or vary an unconstrained variable behind it."


@dataclass(frozen=True, eq=False)
class Link:
    """A rising map from an interval to the real line: the identity, a log or a logit.

    With bounds a and b it is log(x - a) - log(b - x), less the term of any infinite bound.
    """

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, name: str, graph: ModelGraph, instead: str = _INSTEAD) -> Link:
        """Read the bounds of a free variable's prior, and refuse one that has no such scale."""
        rv = graph.latent[name]
        if is_discrete(rv):
            raise ValueError(
                f"{name!r} is discrete, so it cannot be normal around a mean. {instead}"
            )
        transform = graph.transforms.get(name) or internals.default_transform(rv)
        if transform is None:
            if _has_hidden_bound(rv):
                raise ValueError(
                    f"The prior of {name!r} is bounded, but does not say where, so it has no "
                    "unconstrained scale. Give it a transform=, such as "
                    "pm.distributions.transforms.Interval(lower, upper)."
                )
            return cls(np.array(-np.inf), np.array(np.inf))
        chain = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
        if any(isinstance(x, CircularTransform) for x in chain):
            raise ValueError(
                f"{name!r} is circular, so it cannot be normal around a mean. {instead}"
            )
        if any(x.ndim_supp for x in chain):
            raise ValueError(
                f"The elements of {name!r} are tied by a constraint, such as a sum or an order, "
                f"which values that are normal around a mean would break. {instead}"
            )
        bounds = [_bounds(name, rv, transform, instead)]
        for base in untruncated(rv):
            if (transform := internals.default_transform(base)) is not None:
                bounds.append(_bounds(name, base, transform, instead))
        lower, upper = zip(*bounds, strict=True)
        return cls(reduce(np.maximum, lower), reduce(np.minimum, upper))

    @property
    def is_bounded(self) -> bool:
        """Whether the map differs from the identity."""
        return bool(np.isfinite([self.lower, self.upper]).any())

    def location(self, median: Variable) -> Variable:
        """Map a group's median to the real line. One on a bound has no place there, and gets 0."""
        if not self.is_bounded:
            return median
        (has_lower, lower), (has_upper, upper) = self._ends()
        inside = self.inside(median)
        above = pt.log(pt.where(inside & has_lower, median - lower, 1.0))
        below = pt.log(pt.where(inside & has_upper, upper - median, 1.0))
        return _chosen(has_lower | has_upper, above - below, median)

    def value(self, free: Variable, median: Variable) -> Variable:
        """Map a unit's value back. If the median lies on a bound, so does every unit."""
        if not self.is_bounded:
            return free
        return pt.where(self.inside(median), self.inverse(free), median)

    def inverse(self, free: Variable) -> Variable:
        """Map the real line to the interval."""
        (has_lower, lower), (has_upper, upper) = self._ends()
        # Elements of another kind must not overflow in the branch that they do not take.
        distance = pt.exp(_chosen(has_lower ^ has_upper, _chosen(has_lower, free, -free), 0.0))
        between = lower + (upper - lower) * pt.sigmoid(free)
        return _chosen(
            has_lower,
            _chosen(has_upper, between, lower + distance),
            _chosen(has_upper, upper - distance, free),
        )

    def _ends(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.isfinite(x), np.where(np.isfinite(x), x, 0)) for x in (self.lower, self.upper)]

    def inside(self, x: Variable) -> Variable:
        """Test whether a value lies strictly between the bounds."""
        return (x > self.lower) & (x < self.upper)


def is_pinned(value: Variable) -> bool:
    """Tell whether a result of `Link.value` has a median that a theory has fixed on a bound."""
    inside = value.owner.inputs[0]
    return not any(map(is_random, sources([inside]))) and not sample([inside])[0].any()


def _bounds(
    name: str, rv: Variable, transform: Transform, instead: str
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(transform, IntervalTransform):
        given = zip(transform.args_fn(*rv.owner.inputs), (-np.inf, np.inf), strict=True)
        ends = [pt.as_tensor(default if end is None else end) for end, default in given]
    else:
        far = (pt.constant(np.full(shape_of(rv), x)) for x in (-np.inf, np.inf))
        ends = [transform.backward(x, *rv.owner.inputs) for x in far]
    if any(map(is_random, sources(ends))):
        raise ValueError(
            f"The bounds of {name!r} depend on other variables, so it has no one "
            f"scale on which to be normal. {instead}"
        )
    first, second = (x[0].astype(float) for x in sample(ends))
    return np.minimum(first, second), np.maximum(first, second)


def _chosen(mask: np.ndarray, where_true: Variable, otherwise: Variable | float) -> Variable:
    """Choose by a fixed mask, leaving out of the graph a branch that no element takes."""
    if mask.all() or not mask.any():
        return pt.as_tensor(where_true if mask.all() else otherwise)
    return pt.where(mask, where_true, otherwise)


def _has_hidden_bound(rv: Variable) -> bool:
    """Tell whether a custom or compound prior has no density a little beyond its own draws."""
    if not (may_have_atom(rv) or isinstance(rv.owner.op, CustomDistRV)):
        return False
    try:
        [draws] = sample([rv], _PROBES)
        beyond = draws.min(0) - np.ptp(draws, axis=0), draws.max(0) + np.ptp(draws, axis=0)
    except NotImplementedError:  # It has no sampler.
        beyond = np.full(shape_of(rv), -10.0), np.full(shape_of(rv), 10.0)
    densities = sample([pm.logp(rv, x, warn_rvs=False) for x in beyond])
    return not np.isfinite(densities).all()
