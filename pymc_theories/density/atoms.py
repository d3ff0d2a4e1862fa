"""Restate a free variable whose prior has an atom in terms of variables that have none.

A censored variable becomes a clip of its base, and a spike-and-slab one a discrete choice between
its parts. No integral over a density could find the atom's mass.
"""

from collections.abc import Iterator

import pytensor.scalar as ps
from pymc import SymbolicRandomVariable
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_theories.density import internals
from pymc_theories.density.expressions import is_random, sources
from pymc_theories.density.graph import ModelGraph, unnamed_draws
from pymc_theories.errors import InvalidModelError

# Each can send a whole range of values to one.
FLATTENING = (
    ps.Clip,
    ps.Maximum,
    ps.Minimum,
    ps.Switch,
    ps.Floor,
    ps.Ceil,
    ps.RoundHalfToEven,
    ps.RoundHalfAwayFromZero,
)


def is_discrete(rv: Variable) -> bool:
    """Tell whether a variable takes whole numbers."""
    # PyMC gives the dtype float64 to some truncated distributions of whole numbers.
    base = getattr(rv.owner and rv.owner.op, "base_rv_op", None)
    return rv.type.numpy_dtype.kind in "iub" or "int" in str(getattr(base, "dtype", ""))


def without_atoms(graph: ModelGraph) -> ModelGraph:
    """Expand every free variable that has an atom, or lies on a surface that PyMC does not see."""
    while name := next((n for n, rv in graph.latent.items() if _is_singular(rv, graph)), None):
        rv = graph.latent[name]
        expandable = not is_random(rv) or is_derived(rv) or _is_piecewise(rv)
        if graph.transforms.get(name) is not None or not expandable:
            raise _refusal(name)
        [expression] = _inlined(rv) if is_random(rv) else [rv.owner.clone().outputs[rv.index]]
        draws = unnamed_draws(expression, graph)
        if any(
            _holds_draws(x) for x in sources([expression], stop=[*graph.latent.values(), *draws])
        ):
            raise _refusal(name)
        names = (graph.unused_name(f"{name}_part{i}") for i in range(len(draws)))
        graph = graph.redefine(name, expression, dict(zip(names, draws, strict=True)))
    return graph


def _is_singular(rv: Variable, graph: ModelGraph) -> bool:
    """Tell whether a variable has no density on the coordinates that PyMC gives it."""
    if has_atom(rv, graph):
        return True
    constrained = (getattr(internals.default_transform(x), "ndim_supp", 0) for x in parts(rv))
    is_whole = not isinstance(rv.owner.op, PartialObservedRV)
    return is_whole and any(constrained) and internals.default_transform(rv) is None


def parts(rv: Variable) -> Iterator[Variable]:
    """Yield the distributions that a variable's density is built from, at any depth."""
    inner = rv.owner.op.inner_outputs if is_derived(rv) else []
    for part in [*internals.components(rv), *filter(is_random, sources(inner))]:
        yield part
        yield from parts(part)


def _refusal(name: str) -> InvalidModelError:
    return InvalidModelError(
        f"The prior of {name!r} puts mass on single values or on a surface, in a way that cannot "
        "be integrated here. Write it as a Deterministic of variables that are each discrete or "
        "continuous."
    )


def is_derived(rv: Variable) -> bool:
    """Tell whether PyMC derives a variable's density from the steps that draw it."""
    return getattr(rv.owner.op, "inline_logprob", False)


def _is_piecewise(rv: Variable) -> bool:
    return isinstance(rv.owner.op, internals.MixtureRV | DiracDeltaRV | CensoredRV)


def _holds_draws(variable: Variable) -> bool:
    """Tell whether a variable comes from a loop that draws inside itself."""
    inner = getattr(variable.owner and variable.owner.op, "inner_outputs", ())
    return not is_random(variable) and any(map(is_random, ancestors(inner)))


def _inlined(rv: Variable) -> list[Variable]:
    return [rv.owner.op.fgraph.bind(rv.owner.inputs)[rv.index]]


def has_atom(rv: Variable, graph: ModelGraph) -> bool:
    """Tell whether a continuous distribution puts mass on a single value."""
    op = rv.owner.op
    if isinstance(op, DiracDeltaRV):
        return True
    if is_discrete(rv) or isinstance(op, PartialObservedRV):
        return False
    if isinstance(op, CensoredRV):
        return True
    if is_random(rv) and not is_derived(rv):
        base = getattr(op, "base_rv_op", None)
        return isinstance(base, CensoredRV) or any(
            is_discrete(part) or has_atom(part, graph) for part in internals.components(rv)
        )
    if isinstance(op, SymbolicRandomVariable):
        return _flattens(_inlined(rv), graph)
    return _flattens([rv.owner.clone().outputs[rv.index]], graph)


def _flattens(outputs: list[Variable], graph: ModelGraph) -> bool:
    """Tell whether an expression of its own draws can land on one value with positive chance."""
    named = {*graph.latent.values(), *graph.observed.values()}
    for x in sources(outputs, stop=named):
        if x in named or x.owner is None:
            continue
        if is_random(x) and (is_discrete(x) or has_atom(x, graph)):
            return True
        if _holds_draws(x) and _flattens(list(x.owner.op.inner_outputs), graph):
            return True
        if isinstance(getattr(x.owner.op, "scalar_op", None), FLATTENING) and any(
            is_random(y) and y not in named for y in sources([x], stop=named)
        ):
            return True
    return False
