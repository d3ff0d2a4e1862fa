"""Every use of PyMC's or Bambi's private interface. Check this file first when one is upgraded."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.mixture import MixtureTransformWarning, _BaseMixtureRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.shape_utils import _change_dist_size
from pymc.distributions.timeseries import (
    GARCH11RV,
    AutoRegressiveRV,
    EulerMaruyamaRV,
    RandomWalkRV,
)
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _icdf, _logcdf, _logprob
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph import Op, Variable

from pymc_theories.density.intervals import made_safe

_DISPATCHERS = {"logp": _logprob, "logcdf": _logcdf, "size": _change_dist_size}
MixtureRV = _BaseMixtureRV
LKJCholeskyCovRV = _LKJCholeskyCovRV

# Which inputs of a compound distribution are distributions themselves, rather than parameters.
_COMPONENTS = {
    MixtureRV: slice(2, None),
    CensoredRV: slice(0, 1),
    RandomWalkRV: slice(0, 2),
    AutoRegressiveRV: slice(2, 3),
    GARCH11RV: slice(4, 5),
    EulerMaruyamaRV: slice(0, 1),
    LKJCholeskyCovRV: slice(3, 4),
    PartialObservedRV: slice(0, 1),
}


def is_markov_chain(op: object) -> bool:
    """Recognise pymc-extras' DiscreteMarkovChain without importing that package."""
    kind = type(op)
    return kind.__name__ == "DiscreteMarkovChainRV" and kind.__module__.startswith("pymc_extras.")


def has_own_logp(rv: Variable) -> bool:
    """Tell whether a variable is a CustomDist whose log density its author wrote out."""
    op = rv.owner.op
    is_derived = getattr(op, "inline_logprob", False)
    return isinstance(op, CustomDistRV | CustomSymbolicDistRV) and not is_derived


def custom_densities(op: Op) -> list[tuple[Any, type, Any]]:
    """List what a CustomDist has registered with PyMC in this process, and no other knows."""
    return [
        (name, type(op), dispatcher.registry[type(op)])
        for name, dispatcher in _DISPATCHERS.items()
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV) and type(op) in dispatcher.registry
    ]


def register_densities(found: Iterable[tuple[Any, type, Any]]) -> None:
    """Register what `custom_densities` listed in another process."""
    for name, kind, function in found:
        _DISPATCHERS[name].register(kind, function)


def components(rv: Variable) -> list[Variable]:
    """List the distributions that a compound distribution is built from."""
    if is_markov_chain(rv.owner.op):
        return [rv.owner.inputs[2]]
    places = (place for kind, place in _COMPONENTS.items() if isinstance(rv.owner.op, kind))
    return list(rv.owner.inputs[next(places, slice(0))])


def default_transform(rv: Variable) -> Transform | None:
    """Find the transform that PyMC gives a variable unless told otherwise."""
    if "int" in str(getattr(getattr(rv.owner.op, "base_rv_op", None), "dtype", "")):
        return None  # PyMC takes some truncated distributions of whole numbers for continuous.
    with warnings.catch_warnings(action="ignore", category=MixtureTransformWarning):
        transform = _default_transform(rv.owner.op, rv)
    return made_safe(transform, rv) if isinstance(transform, IntervalTransform) else transform


def register_bounds(kind: type, lower: int, upper: int) -> None:
    """Give a distribution's Op the interval transform between two of its inputs."""
    transform = pm.distributions.transforms.Interval(bounds_fn=lambda *x: (x[lower], x[upper]))
    _default_transform.register(kind, lambda op, rv: transform)


def has_quantiles(rv: Variable) -> bool:
    """Tell whether PyMC knows a distribution's inverse distribution function."""
    return _icdf.dispatch(type(rv.owner.op)) is not _icdf.dispatch(object)


def print_name(op: Op) -> str:
    """Name a distribution as PyMC prints it."""
    return getattr(op, "_print_name", [op.name])[0]


def op_logp(op: Op, value: Variable, *inputs: Variable) -> Variable:
    """Build an Op's log density from its inputs, without any rewriting."""
    return _logprob(op, (value,), *inputs)


def add_observed(model: pm.Model, rv: Variable, value: Variable, dims: Any) -> None:
    """Register a variable whose observed value is already a graph, as `register_rv` cannot."""
    rv.tag.observations = value
    model.create_value_var(rv, transform=None, default_transform=None, value_var=value)
    model.add_named_variable(rv, dims)
    model.observed_RVs.append(rv)


def bambi_copy(model: Any) -> Any:
    """Copy all of a Bambi model that building it, or choosing its priors, would change.

    A deep copy fails on the modules that a formula's environment holds.
    """

    def copied(prior: Any) -> Any:
        if isinstance(prior, dict):
            return {name: copied(x) for name, x in prior.items()}
        if isinstance(getattr(prior, "args", None), dict):
            prior = copy.copy(prior)
            prior.args = copied(prior.args)
        return prior

    own = copy.copy(model)
    own._added_priors = copied(model._added_priors)
    own._components = {name: copy.copy(x) for name, x in model.parameters.items()}
    holders = list(own.marginal_parameters.values())
    for part in own.conditional_parameters.values():
        part.terms = {name: copy.copy(x) for name, x in part.terms.items()}
        holders += [x for name, x in part.terms.items() if name not in part.offset_terms]
    for holder in holders:
        holder.prior = copied(holder.prior)
    return own


def with_bambi_defaults(model: Any, later: bool = False) -> Any:
    """Copy a Bambi model, and let Bambi choose every prior, or all but those set `later`."""
    own = bambi_copy(model)
    for part in own.conditional_parameters.values():
        for name in part.terms.keys() - part.offset_terms.keys() - part.hsgp_terms.keys():
            part.terms[name].prior = None
    own.family = copy.copy(own.family)
    own.family.default_priors = copy.deepcopy(own.family.default_priors)
    for name, default in own.family.default_priors.items():
        if name in own.marginal_parameters and hasattr(default, "auto_scale"):
            own.parameters[name].prior, default.auto_scale = None, True
    own._added_priors = own._added_priors if later else {}
    with np.errstate(all="ignore"):
        own._build_priors()
    return own


def has_later_priors(model: Any) -> bool:
    """Tell whether a Bambi model's ``set_priors`` has been called."""
    return bool(model._added_priors)


def is_own_custom(op: Op, name: str) -> bool:
    """Tell whether an Op is the CustomDist of this name that one of the paradigms makes."""
    maker = getattr(type(op), "_random_fn", None)
    return op.name == name and getattr(maker, "__module__", "").startswith("pymc_theories.")
