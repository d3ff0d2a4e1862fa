"""Restrict a prior to where every distribution's parameters are valid.

A normal prior on a probability or on a scale, or ``Beta(mu, sigma)`` with random parents, leaves
the joint distribution short of one. Written as a restriction, that mass is divided out like any
other. Overflow and underflow are not invalidity, so only a clear breach between numbers counts.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.math import All, Sum
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_theories.density.atoms import FLATTENING, is_derived, is_discrete, without_atoms
from pymc_theories.density.audit import Potentials, audit
from pymc_theories.density.batched import SamplerError, is_foreign
from pymc_theories.density.expressions import (
    descendants,
    equals,
    is_random,
    lookups,
    scalar_op,
    sources,
    substitute,
    untraced,
)
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph, unnamed_draws
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.density.terms import log_densities
from pymc_theories.density.transforms import support
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import quartile_spread

type Back = dict[Variable, Variable]
"""From the stand-in for a variable's value to the variable."""

VALID_SUFFIX = f" has valid parameters{PRIOR_SUFFIX}"

_ROUNDING = 1e-9
"""A bound that is missed by less than this, relative to its size, is missed by rounding."""
_OVERFLOWING = 1e100
"""A number this large is on its way to overflow, as in an ODE that blows up."""
_RIDGE = 1e-6
"""More than rounding can take from the least eigenvalue of a correlation matrix."""
_PROBE_SECONDS, _FEWEST_PROBES, _MOST_PROBES = 0.01, 128, 2**13
"""The nominal seconds for draws from the prior, and the range of their number for a unit."""
_WIDEST = 1.5
"""Draws are spread up to this much wider than the prior, so that a rare breach shows in few."""
_DEEPEST = 8
"""How many steps back the sign of an expression is traced."""

_ORDERS = {ps.GT: (0, 1), ps.GE: (0, 1), ps.LT: (1, 0), ps.LE: (1, 0)}
_PARTIAL = (ps.Sqrt, ps.Log, ps.Log2, ps.Log10, ps.Log1p, ps.Pow, ps.ArcCos, ps.ArcSin)
_PARTIAL += (ps.ArcCosh, ps.ArcTanh, ps.Erfinv, ps.Erfcinv, ps.Log1mexp)  # type: ignore[assignment]
_KEEPING_ZERO = (ps.TrueDiv, ps.Cast, ps.Identity, ps.Abs, ps.Sqrt, DimShuffle, AdvancedSubtensor)
_RANGES = {ps.Exp: (0, np.inf), ps.Softplus: (0, np.inf), ps.Abs: (0, np.inf), ps.Sigmoid: (0, 1)}


def with_valid_parameters(template: Template, potentials: Potentials) -> Template:
    """Add a restriction for each variable whose parameters a draw from the prior can invalidate."""
    graph = without_atoms(template.graph)
    with untraced():
        tests = list(_tests(graph))
    if not tests:
        return template
    with np.errstate(all="ignore"):
        seen = _happen(replace(template, graph=graph), potentials, [x for *_, x in tests])
    constraints = {}
    for (name, is_tie, breach), happens in zip(tests, seen, strict=True):
        if happens and is_tie:
            raise InvalidModelError(
                f"A parameter of {name!r}, such as its scale, can be exactly zero, where it has no "
                "density. Keep it above zero, and so not Absent; or, for a point mass, multiply a "
                "standard variable by that scale."
            )
        if happens:
            constraints[f"{name}{VALID_SUFFIX}"] = pt.switch(breach, -np.inf, np.float64(0))
    if not constraints:
        return template
    constraints = dict(
        zip(constraints, substitute(list(constraints.values()), graph.observations()), strict=True)
    )
    return replace(template, graph=replace(graph, potentials={**graph.potentials, **constraints}))


def _tests(graph: ModelGraph) -> Iterator[tuple[str, bool, Variable]]:
    """Yield a name, whether the test is for a tie with a strict bound, and the test."""
    named = {n: rv for n, rv in graph.latent.items() if graph.parents(rv)} | dict(graph.observed)
    stand_ins = {rv: rv.type() for rv in (*graph.latent.values(), *named.values())}
    back = {x: rv for rv, x in stand_ins.items()}
    logps = log_densities(stand_ins, named.values())
    terms = {name: logps[stand_ins[rv]] for name, rv in named.items()} | dict(graph.potentials)
    latent = {*graph.latent.values(), *back}
    random = descendants(latent, [*terms.values(), *named.values()])
    for name, term in terms.items():
        rv = named.get(name)
        used = [x for x in sources([term], stop=latent | {*named.values()}) if x.owner is not None]
        own = descendants([stand_ins[rv]], [term]) if rv is not None else set()
        used = [x for x in used if not is_random(x)]
        breaches, ties = list[Variable](), list[Variable]()
        for check in (x for x in used if isinstance(x.owner.op, CheckParameterValue)):
            for condition in _conjuncts(check.owner.inputs[1:]):
                if condition not in own:
                    _compare(condition, back, breaches, ties)
        # PyMC's own formulas take logs only of what its checks cover. It may have copied the
        # user's steps into its term, so those are read from the variable itself.
        given = rv.owner.inputs if rv is not None else []
        is_custom = rv is not None and (is_foreign(rv.owner.op) or is_derived(rv))
        steps = dict.fromkeys(used, is_custom) | {
            x: True
            for x in sources(given, stop=latent | {*named.values()})
            if x.owner is not None and not is_random(x)
        }
        undefined = [
            test
            for x, is_users in steps.items()
            if x in random and x not in own
            if (test := _undefined(x, is_users, back)) is not None and not unnamed_draws(x, graph)
        ]
        if undefined:
            breaches.append(reduce(or_, undefined) & ~pt.isfinite(term).all())
        for index, length in lookups(given, random):
            breaches.append(((index >= length) | (index < -length)).any())
        for is_tie, found in enumerate((breaches, ties)):
            if found:
                yield name, bool(is_tie), substitute([reduce(or_, found)], back)[0]


def _conjuncts(conditions: list[Variable]) -> Iterator[Variable]:
    """Take a condition apart into those that must all hold."""
    for x in conditions:
        op = x.owner and x.owner.op
        is_joint = isinstance(op, All | MakeVector | ScalarFromTensor | DimShuffle)
        if is_joint or isinstance(scalar_op(x), ps.AND):
            yield from _conjuncts(x.owner.inputs)
        elif op is not None:
            yield x


def _compare(
    condition: Variable, back: Back, breaches: list[Variable], ties: list[Variable]
) -> None:
    """List the ways in which one condition can fail, other than by overflow or underflow."""
    op = scalar_op(condition)
    if type(op) not in _ORDERS:
        finite = [pt.isfinite(x).all() for x in _operands(condition)]
        breaches.append(pt.all([~condition.all(), *finite]))
        return
    larger, smaller = (condition.owner.inputs[i] for i in _ORDERS[type(op)])
    is_above_zero = isinstance(op, ps.GT | ps.LT) and _range(smaller, back) == (0, 0)
    if is_above_zero and _is_zero(larger):
        ties.append(pt.eq(larger, 0).any())
    if _range(larger, back)[0] >= _range(smaller, back)[1]:
        return
    gap = smaller - larger
    is_clear = (gap > _ROUNDING * pt.minimum(abs(larger), abs(smaller))) & (gap < _OVERFLOWING)
    breaches.append(is_clear.any())
    if is_above_zero:
        steps = sources([larger], stop={*back, *filter(is_random, sources([larger]))})
        if flat := [x for x in steps if _can_vanish(back.get(x, x))]:
            ties.append(pt.eq(larger, 0).any() & reduce(or_, (pt.eq(x, 0).any() for x in flat)))


def _operands(condition: Variable) -> Iterator[Variable]:
    """Yield the numbers that a condition compares."""
    for x in condition.owner.inputs if condition.owner else ():
        yield from _operands(x) if x.dtype == "bool" else [x] * (x.owner is not None)


def _is_zero(x: Variable, depth: int = _DEEPEST) -> bool:
    """Tell whether an expression is zero whatever is drawn, as where a scale is `Absent`."""
    if x.owner is None or not depth:
        return isinstance(x, Constant) and x.data.size > 0 and not x.data.any()
    op, inputs = scalar_op(x) or x.owner.op, x.owner.inputs
    if isinstance(op, ps.Mul):
        return any(_is_zero(y, depth - 1) for y in inputs)
    return isinstance(op, _KEEPING_ZERO) and _is_zero(inputs[0], depth - 1)


def _can_vanish(x: Variable) -> bool:
    """Tell whether an expression can be exactly zero without any underflow."""
    return is_discrete(x) if is_random(x) else isinstance(scalar_op(x), FLATTENING)


def _range(x: Variable, back: Back) -> tuple[float, float]:
    """Bound an expression where its last step makes that plain, as it does in most models."""
    x = back.get(x, x)
    if isinstance(x, Constant):
        return np.min(x.data * 1.0, initial=np.inf), np.max(x.data * 1.0, initial=-np.inf)
    if is_random(x) and not is_discrete(x):
        low, high = support(x)
        is_fixed = not any(isinstance(y, SharedVariable) for y in sources([x]))
        return (low.min(), high.max()) if is_fixed else (-np.inf, np.inf)
    if x.owner is not None and isinstance(x.owner.op, DimShuffle):
        return _range(x.owner.inputs[0], back)
    return _RANGES.get(type(scalar_op(x)), (-np.inf, np.inf))


def _is_never_negative(x: Variable, back: Back, depth: int = _DEEPEST) -> bool:
    """Tell whether an expression only adds, multiplies or selects what cannot be negative."""
    op = scalar_op(x)
    if _range(x, back)[0] >= 0 or isinstance(op, ps.Sqr | ps.Sqrt | ps.Erfc):
        return True
    if x.owner is None or not depth:
        return False
    inputs = x.owner.inputs
    if isinstance(op, ps.Pow):
        return equals(inputs[1], 2)
    if isinstance(x.owner.op, DimShuffle | Subtensor | AdvancedSubtensor | Sum):
        inputs = inputs[:1]
    elif not isinstance(op, ps.Add | ps.Mul | ps.TrueDiv):
        return False
    return all(_is_never_negative(y, back, depth - 1) for y in inputs)


def _undefined(x: Variable, is_users: bool, back: Back) -> Variable | None:
    """Test whether a step gives NaN for ordinary numbers, as the root of a negative one does."""
    inputs = x.owner.inputs
    if isinstance(getattr(x.owner.op, "core_op", x.owner.op), Cholesky):
        [matrix] = inputs
        # A kernel's matrix that fails only by rounding passes once its diagonal is raised.
        raised = matrix * (1 + _RIDGE * pt.eye(matrix.shape[-1]))
        largest = abs(matrix).max()
        is_ordinary = (largest < _OVERFLOWING) & (abs(pt.diagonal(matrix, 0, -2, -1)) > 0).all()
        return pt.isnan(x.owner.op(raised)).any() & is_ordinary
    op = scalar_op(x)
    if not is_users or not isinstance(op, _PARTIAL):
        return None
    if isinstance(op, ps.Pow) and equals(inputs[1], 2):
        return None
    if isinstance(op, ps.Sqrt | ps.Log | ps.Pow) and _is_never_negative(inputs[0], back):
        return None
    size = abs(inputs[0])
    return (pt.isnan(x) & (size > _ROUNDING) & (size < _OVERFLOWING)).any()


def _happen(template: Template, potentials: Potentials, tests: list[Variable]) -> np.ndarray:
    """Tell which tests hold at some draw from some unit's prior."""
    data = template.graph.observations()
    probed = {f"test {i}{PRIOR_SUFFIX}": x for i, x in enumerate(substitute(tests, data))}
    graph = replace(template.graph, potentials={**template.graph.potentials, **probed})
    checked = audit(graph, potentials, improper=True)
    units = template if template.varies(probed.values()) else template.take([0])
    density, rng = Density(units, checked).non_centred(), np.random.default_rng(0)
    seen = np.zeros(len(tests), bool)

    def outputs() -> list[Variable]:
        return density.terms.resolve([checked.graph.potentials[name] for name in probed])

    def probe(units: np.ndarray, size: int) -> np.ndarray:
        x = density.take(units).draw([rng] * len(units), size)
        centre = quartile_spread(x[:, :_FEWEST_PROBES])[0]
        wide = centre + (x - centre) * np.linspace(1, _WIDEST, size)[:, None]
        wide[..., density.rounded] = x[..., density.rounded]
        return np.array([y.any() for y in density.take(units).run("tests", outputs, wide)])

    with suppress(SamplerError):  # Preparing the fit names that prior.
        seen |= probe(np.arange(1), 2)
        work = density.cost_of("tests").point * len(density)
        size = int(np.clip(_PROBE_SECONDS / work, _FEWEST_PROBES, _MOST_PROBES))
        for some in np.array_split(
            np.arange(len(density)), min(int(work * size / _PROBE_SECONDS) + 1, len(density))
        ):
            seen |= probe(some, size)
    return seen
