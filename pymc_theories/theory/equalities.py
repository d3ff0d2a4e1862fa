"""Condition a joint prior on an expression being zero, as the limit of a narrowing band.

If the expression is ``slope * x + rest``, that limit sets x to ``-rest / slope``, and weighs all
the other variables by the density of x there, over ``|slope|``. The weight is a Potential, whose
mass the evidence divides out. Normal variables have their conditional in closed form.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.tensor.random.basic import DirichletRV, MvNormalRV, NormalRV

from pymc_theories.density import internals
from pymc_theories.density.atoms import has_atom, is_discrete
from pymc_theories.density.expressions import is_scalar_draw, sample, shape_of, sources, substitute
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.terms import log_densities
from pymc_theories.density.transforms import free_shape
from pymc_theories.errors import quoted
from pymc_theories.theory import priors, probes, restrictions
from pymc_theories.theory.inverses import Chain
from pymc_theories.theory.support import allows

DENSITY_SUFFIX = f" meets an equality{PRIOR_SUFFIX}"
"""After a variable's name, ends that of the Potential which stands for its density."""
_GAP = "gap of an equality"
_STEP = re.compile(r"_(free|rest)_*$")
"""Ends the name of what an equality leaves free of a variable."""
_DRAWS = 256
_NORMAL = NormalRV, MvNormalRV, ZeroSumNormalRV

type Reach = Mapping[str, int]
"""How widely each pooled variable is shared: 1 within a study, and 2 across studies."""


class UnsolvableError(ValueError):
    """An equality cannot be solved for any free variable. The message is the cause and the fix."""


def equate(
    graph: ModelGraph, gap: Variable, reach: Reach, kept: str = "", through_links: bool = True
) -> ModelGraph:
    """Condition on a scalar being zero, by solving for any free variable but one that is `kept`.

    That variable loses its transform, so the caller must impose its bounds and its order again.
    With `through_links`, a scalar that is linear in a function such as exp(x) is solved too.
    """
    gap = _bare(graph, gap)
    names = probes.direct_parents(graph, gap)
    for name in names:
        if isinstance(graph.latent[name].owner.op, FlatRV | HalfFlatRV):
            raise UnsolvableError(f"{name!r} has an improper prior. Give it a proper one.")
    shared = {name: _reach_of(graph, name, reach) for name in names if name != kept}
    # A variable cannot follow from its own child, nor from one that fewer units share.
    parents = graph.parents(*(graph.latent[name] for name in names))
    options = [
        x for x in reversed(shared) if x not in parents and shared[x] == min(shared.values())
    ]
    options.sort(key=lambda name: not isinstance(graph.latent[name].owner.op, _NORMAL))
    for name in (name for name in options if _is_solvable(graph, name)):
        rv = graph.latent[name]
        if (line := _Line.of(graph, gap, rv)) is None:
            continue
        if isinstance(rv.owner.op, DirichletRV):
            graph = replace(graph, deterministics={**graph.deterministics, _GAP: gap})
            graph = _as_gammas(graph, name, line.typical != 0)
            return equate(
                without(graph, _GAP), graph.deterministics[_GAP], reach, kept, through_links
            )
        if not isinstance(rv.owner.op, _NORMAL):
            return _solved(graph, name, line, _widest(rv, line.typical), Chain(rv))
        is_plain = line.is_constant and not graph.parents(rv) and _is_linear(graph, gap)
        together = [x for x in options if is_plain and _is_plain_normal(graph, x)] or [name]
        return _normal_given(graph, together, gap)
    for name in (name for name in options if _is_solvable(graph, name) and through_links):
        rv = graph.latent[name]
        if is_scalar_draw(rv) and (chain := Chain.of(graph, rv, gap)).steps:
            tried = np.random.default_rng(0).normal(size=(probes.COUNT, *shape_of(rv)))
            if (line := _Line.of(graph, gap, chain.end, tried)) is not None:
                return _solved(graph, name, line, _widest(chain.end, line.typical), chain)
    raise UnsolvableError(
        f"it cannot be solved for any of {quoted(names)}, since it is not linear in one that has a "
        "plain density. State it for the free variables, or fix a value with Exactly() or Absent()."
    )


def without(graph: ModelGraph, *names: str) -> ModelGraph:
    """Drop Deterministics that only carried an expression through some rewrites."""
    kept = {name: x for name, x in graph.deterministics.items() if name not in names}
    return replace(graph, deterministics=kept)


def tidied(graph: ModelGraph, before: ModelGraph) -> ModelGraph:
    """Drop the variables that lay between one equality and the next, and name what is left free."""
    known = {*before.latent, *before.deterministics}

    def origin(name: str) -> str:
        while name not in known and (step := _STEP.search(name)):
            name = name[: step.start()]
        return name

    between = [x for x in graph.deterministics if x not in known and origin(x) in known]
    potentials = dict[str, Variable]()
    for key, x in graph.potentials.items():
        if (name := key.removesuffix(DENSITY_SUFFIX)) != key and name in between:
            key = origin(name) + DENSITY_SUFFIX
        potentials[key] = potentials[key] + x if key in potentials else x
    graph = replace(without(graph, *between), potentials=potentials)
    for old in [x for x in graph.latent if x not in known and origin(x) in known]:
        if old != (new := f"{origin(old)}_free"):
            names = {old: graph.unused_name(new)}
            sections: Any = {
                section: {names.get(key, key): x for key, x in getattr(graph, section).items()}
                for section in ("latent", "transforms", "initvals", "dims")
            }
            graph = replace(graph, **sections)
    return graph


def _is_linear(graph: ModelGraph, gap: Variable) -> bool:
    form = probes.Linearised.of(graph, gap[None])
    return form.matrix.shape[1] == form.width


def _is_plain_normal(graph: ModelGraph, name: str) -> bool:
    rv = graph.latent[name]
    return isinstance(rv.owner.op, _NORMAL) and not graph.parents(rv) and _is_solvable(graph, name)


def _reach_of(graph: ModelGraph, name: str, reach: Reach) -> int:
    named, rv = {**graph.latent, **graph.deterministics}, graph.latent[name]
    return max((x for k, x in reach.items() if k in named and rv in sources([named[k]])), default=0)


def _is_solvable(graph: ModelGraph, name: str) -> bool:
    rv = graph.latent[name]
    is_tied = getattr(internals.default_transform(rv), "ndim_supp", 0)
    return (
        not (is_discrete(rv) or has_atom(rv, graph))
        and (not is_tied or isinstance(rv.owner.op, ZeroSumNormalRV | DirichletRV))
        and restrictions.transform_limits(graph, name) is not None
    )


def _bare(graph: ModelGraph, gap: Variable) -> Variable:
    """Take out of an expression the variables that cancel in it."""
    points = probes.scattered(graph, probes.direct_parents(graph, gap))
    [values], idle = probes.evaluate([gap], points), {}
    for rv, x in points.items():
        [moved] = probes.evaluate([gap], {**points, rv: x[::-1]})
        with np.errstate(invalid="ignore"):
            # Each point has its own tolerance, since exp() makes a few dwarf all the others.
            if (abs(moved - values) < 1e-11 * (abs(values) + np.median(abs(values)))).all():
                idle[rv] = pt.constant(x[0].astype(rv.dtype))
    return substitute([gap], idle)[0]


@dataclass(frozen=True)
class _Line:
    """An expression as ``(slopes * x).sum() + rest``, where neither part depends on x."""

    slopes: Variable
    rest: Variable
    typical: np.ndarray
    """The least size of each slope, or zero for one that can vanish."""
    used: np.ndarray
    """The elements whose slope is not always zero."""
    is_constant: bool

    @classmethod
    def of(
        cls, graph: ModelGraph, gap: Variable, x: Variable, values: np.ndarray | None = None
    ) -> _Line | None:
        """Split an expression, if it is linear in x and some slope keeps away from zero."""
        points = dict(probes.scattered(graph, probes.direct_parents(graph, gap)))
        points[x] = points[x] if values is None else values
        blank = pt.tensor(dtype=x.dtype, shape=points[x].shape[1:])
        [whole] = substitute([gap], {x: blank})
        try:
            gradient = pytensor.grad(whole, blank, disconnected_inputs="ignore")
        except NotImplementedError, NullTypeGradError:
            return None
        zero = pt.constant(np.zeros(blank.type.shape, x.dtype))
        parts = substitute([gradient.ravel(), whole], {blank: zero})
        slopes, rest, seen = probes.evaluate([*parts, gap], points)
        with np.errstate(all="ignore"):
            terms = np.column_stack([slopes * points[x].reshape(len(seen), -1), rest])
            errors, sizes = abs(terms.sum(1) - seen), abs(terms).sum(1)
            # Two effects that lie far from zero leave their rounding errors in their difference.
            largest = np.max([abs(y).reshape(len(seen), -1).max(1) for y in points.values()], 0)
            allowed = probes.TOLERANCE * sizes + probes.ROUNDING * largest
            is_linear = np.isfinite(sizes).all() and (errors <= allowed).all()
        least = abs(slopes).min(0) * (np.ptp(np.sign(slopes), axis=0) == 0)
        typical = np.where(least > 1e-12 * abs(slopes).max(1).min(), least * np.sign(slopes[0]), 0)
        if not (is_linear and typical.any()):
            return None
        is_constant = (slopes == slopes[0]).all() and not probes.reads_data(graph, parts[0])
        used = np.flatnonzero(slopes.any(0) | probes.reads_data(graph, parts[0]))
        own = pt.constant(typical) if is_constant else parts[0]
        return cls(own, parts[1], typical, used, is_constant)


def _weighed(graph: ModelGraph, name: str, log_density: Variable) -> ModelGraph:
    """Add the density that stands for a variable, unless it is a constant, which divides out."""
    if not graph.parents(log_density.copy()):
        return graph
    key = name + DENSITY_SUFFIX
    total = log_density + graph.potentials[key] if key in graph.potentials else log_density
    return replace(graph, potentials={**graph.potentials, key: total})


def _standard_form(rv: Variable) -> tuple[int, Variable, Callable[[Variable], Variable]]:
    """Write a normal variable as a map of so many independent normals of one scale."""
    op, shape, one = rv.owner.op, shape_of(rv), pt.ones((), "float64")
    first, second = op.dist_params(rv.owner)[:2]
    if isinstance(op, MvNormalRV):
        root = pt.linalg.cholesky(second)
        return (
            int(np.prod(shape)),
            one,
            lambda u: first + (root * u.reshape(shape)[..., None, :]).sum(-1),
        )
    transform = internals.default_transform(rv)
    free = free_shape(rv, transform, shape)
    location, spread = first, second
    if transform is not None:
        location, spread = 0, pt.shape_padright(first, rv.ndim - first.ndim)
    # A scale that all elements share stays in the prior, where the engine can undo its funnel.
    scale, factor = (spread.sum(), one) if all(spread.type.broadcastable) else (one, spread)

    def value(u: Variable) -> Variable:
        u = u.reshape(free)
        return location + factor * (u if transform is None else transform.backward(u))

    return int(np.prod(free)), scale, value


def _normal_given(graph: ModelGraph, names: Sequence[str], gap: Variable) -> ModelGraph:
    """Condition normal variables, by a reflection that turns the gap into one coordinate."""
    variables = [graph.latent[name] for name in names]
    sizes, scales, maps = zip(*map(_standard_form, variables), strict=True)
    edges, is_alone = np.cumsum([0, *sizes]), len(names) == 1
    scale, size = scales[0] if is_alone else pt.ones((), "float64"), int(edges[-1])

    def values(u: Variable) -> list[Variable]:
        parts = [u[edges[i] : edges[i + 1]] * (1 if is_alone else x) for i, x in enumerate(scales)]
        return [
            pt.specify_shape(to_value(part), shape_of(rv)).astype(rv.dtype)
            for to_value, part, rv in zip(maps, parts, variables, strict=True)
        ]

    blank = pt.tensor(shape=(size,))
    [gap] = substitute([gap], dict(zip(variables, values(blank), strict=True)))
    tried = np.random.default_rng(0).normal(0, probes.STEP, (probes.COUNT, size))
    if (line := _Line.of(graph, gap, blank, tried)) is None:
        raise UnsolvableError(f"the prior of {quoted(names)} leaves it no room to vary.")
    pivot, length = abs(line.typical).argmax(), pt.sqrt((line.slopes**2).sum())
    sign, is_pivot = np.sign(line.typical[pivot]), np.arange(size) == pivot
    point, added = is_pivot * sign * line.rest / length, {}
    if size > 1:
        free = pm.Normal.dist(0, scale, shape=size - 1)
        added = {graph.unused_name(f"{names[-1]}_free"): free}
        point += pt.concatenate([free[:pivot], pt.zeros(1), free[pivot:]])
    mirror = line.slopes / length + sign * is_pivot
    point -= mirror * (2 * (mirror * point).sum() / (mirror**2).sum())
    graph = _weighed(graph, names[0], pm.logp(pm.Normal.dist(0, scale * length), line.rest))
    for name, value in zip(names, values(point), strict=True):
        graph, added = graph.redefine(name, value, added), {}
    return graph


def _widest(rv: Variable, slopes: np.ndarray) -> int:
    """Choose the element that moves the gap most, since its density is then the flattest weight."""
    try:
        spreads = np.subtract(*np.quantile(sample([rv], _DRAWS)[0], [0.75, 0.25], 0)).ravel()
    except NotImplementedError:
        spreads = np.ones(len(slopes))
    return int(np.lexsort([abs(slopes), abs(slopes) * np.nan_to_num(spreads)])[-1])


def _log_density(graph: ModelGraph, rv: Variable, value: Variable) -> Variable:
    stand_ins = {x: x.type() for x in graph.latent.values()}
    density = log_densities(stand_ins, [rv])[stand_ins[rv]]
    back = {x: value if other is rv else other for other, x in stand_ins.items()}
    return substitute([density], back)[0]


def _solved(graph: ModelGraph, name: str, line: _Line, pivot: int, chain: Chain) -> ModelGraph:
    """Make one element of a variable follow from the others, given a line in a chain's end."""
    graph = replace(graph, transforms={k: x for k, x in graph.transforms.items() if k != name})
    rv, slope, hole = graph.latent[name], line.slopes[pivot], pt.dscalar()
    index = tuple(map(int, np.unravel_index(pivot, shape := shape_of(rv))))
    if shape:
        carved, rest, _ = priors.carve(graph, name, {index: hole})
    else:
        carved, rest = graph.redefine(name, hole.astype(rv.dtype).copy()), None
    whole, total = carved.deterministics[name], line.rest
    if len(others := np.setdiff1d(line.used, pivot)):
        [blanked] = substitute([whole], {hole: pt.zeros((), "float64")})
        total += (line.slopes[others] * chain.forward(blanked).ravel()[others]).sum()
    # Every entry of this has the pivot's value, so it does not depend on the idle elements.
    filled = chain.backward(pt.full(shape, -total / slope)).astype(rv.dtype)
    if (weight := _log_density(graph, rv, filled)).ndim == len(shape):
        weight = weight[index]
    else:
        idle = _idle_weight(graph, name, carved.latent[str(rest)], index)
        weight = _log_density(graph, rv, whole).sum() + idle
    if chain.steps:
        points = probes.scattered(carved, probes.direct_parents(carved, filled))
        if not np.isfinite(probes.evaluate([filled[index]], points)[0]).any():
            raise UnsolvableError(f"no value of {name!r} meets it. Check its numbers.")
        weight -= chain.log_slopes(filled)[index]
        weight = pt.switch(pt.isnan(filled[index]), -np.inf, weight)
    if not carved.parents(filled.copy()):
        # A constant weight divides out, so nothing later would notice that it is zero.
        [value], is_pivot = sample([filled]), np.arange(int(np.prod(shape))) == pivot
        if not allows(graph, name, value, is_pivot.reshape(shape))[0]:
            raise UnsolvableError(f"no value of {name!r} that its prior allows meets it.")
    graph = replace(carved, initvals={k: x for k, x in carved.initvals.items() if k != rest})
    return _weighed(graph, name, weight - pt.log(abs(slope))).substitute({hole: filled[index]})


def _idle_weight(graph: ModelGraph, name: str, inner: Variable, index: tuple[int, ...]) -> Variable:
    """Cancel the joint density of a vector's stand-in, and give its unused element a proper one."""
    rv = graph.latent[name]
    try:
        lower, middle, upper = np.quantile(sample([rv[index]], _DRAWS)[0], [0.25, 0.5, 0.75])
        moved = [rv[index].inc(x * (upper - lower)) for x in (-30, 30)]
        blank = rv.type()
        density = _log_density(graph, rv, blank)
        seen = sample([substitute([density], {blank: x})[0] for x in moved], _DRAWS)
    except NotImplementedError:
        seen = [np.array(np.nan)]
    if not np.isfinite(seen).all():
        raise UnsolvableError(
            f"the joint prior of the elements of {name!r} is bounded, or has no sampler. Write "
            "them as a Deterministic of independent variables."
        )
    idle = pm.logp(pm.Normal.dist(middle, upper - lower), inner[index])
    return idle - _log_density(graph, rv, inner).sum()


def _as_gammas(graph: ModelGraph, name: str, is_named: np.ndarray) -> ModelGraph:
    """Write a Dirichlet as independent gamma variables, given that they sum to one."""
    rv = graph.latent[name]
    shape = shape_of(rv)
    alpha = pt.broadcast_to(rv.owner.op.dist_params(rv.owner)[0], shape)
    total, sizes = alpha.sum(-1), sample([alpha])[0].reshape(-1, shape[-1])
    gammas = pm.Gamma.dist(alpha, total[..., None], shape=shape)
    graph = _weighed(graph, name, -pm.logp(pm.Gamma.dist(total, total), 1.0).sum())
    graph = graph.redefine(name, gammas, {name: gammas})
    for row, (own, named) in enumerate(zip(sizes, is_named.reshape(sizes.shape), strict=True)):
        # The remainder meets its bound at a barrier, so take one whose density is tame there.
        last = np.lexsort([own, ~named])[-1]
        shares = {**graph.latent, **graph.deterministics}[name].reshape(sizes.shape)[row]
        [free] = probes.direct_parents(graph, shares)
        line, lone = (
            _Line.of(graph, x, graph.latent[free]) for x in (shares.sum() - 1, shares[last])
        )
        graph = _solved(graph, free, line, int(lone.typical.argmax()), Chain(graph.latent[free]))  # type: ignore[arg-type, union-attr]
    return graph
