"""Confine a joint prior to the region that some linear relations between its variables allow.

Equalities are solved. Bounds that the region implies for single elements truncate their priors. A
sum that the prior would seldom put in its range becomes equal to a new variable with that range,
so a narrow window costs no more than a wide one. A barrier enforces whatever is left.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.compile import ViewOp
from pytensor.graph import Variable
from pytensor.scalar import Identity
from pytensor.tensor.basic import Join
from pytensor.tensor.random.basic import DirichletRV

from pymc_theories.density.atoms import has_atom, is_discrete
from pymc_theories.density.expressions import sample, scalar_op, shape_of
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.theory import collapse, equalities, probes, restrictions
from pymc_theories.theory.divergence import check_finite
from pymc_theories.theory.equalities import Reach, UnsolvableError
from pymc_theories.theory.polytopes import Kind, Polytope, cleaned
from pymc_theories.theory.probes import Linearised

type Blame = Callable[[str, int | None], Exception]
"""Makes the error for a problem, and for the row that has it, if one does."""

_VALUES = "values that a restriction reads"
_DRAWS = 2000
_MOST = 0.75
"""A smooth sum that is zero at this share of the points tried is zero everywhere."""
_RARE = 0.02
"""Below this share of the prior's draws, a region is too hard to find behind a barrier."""
_NARROWEST = 1e-4
"""Of the prior's width, the least window that the engine can search for behind one."""


@dataclass(frozen=True)
class Space:
    """Some elements of a model's variables, and what the model's own priors say of them.

    The graph carries their values as a Deterministic, which thereby follows every rewrite.
    """

    graph: ModelGraph
    known: Polytope
    """The supports, orders and fixed sums, over the given elements and then some more."""

    @classmethod
    def of(cls, graph: ModelGraph, given: Variable) -> Self:
        """Take a vector, and the constrained free variables that it is made of."""
        limits = {name: _own_rows(graph, name) for name in probes.direct_parents(graph, given)}
        limits = {name: rows for name, rows in limits.items() if len(rows)}
        edges = np.cumsum([*shape_of(given), *(x.matrix.shape[1] for x in limits.values())])
        known = Polytope.of(np.empty((0, edges[-1])), 0, Kind.ABOVE)
        for rows, start, stop in zip(limits.values(), edges, edges[1:], strict=False):
            known &= replace(rows, matrix=np.pad(rows.matrix, [(0, 0), (start, edges[-1] - stop)]))
        values = pt.concatenate([given, *(graph.latent[name].ravel() for name in limits)]).copy()
        return cls(replace(graph, deterministics={**graph.deterministics, _VALUES: values}), known)

    @cached_property
    def form(self) -> Linearised:
        """The elements in terms of the free variables."""
        return Linearised.of(self.graph, self.values)

    @property
    def values(self) -> Variable:
        """The vector of all the elements."""
        return self.graph.deterministics[_VALUES]

    @property
    def is_smooth(self) -> bool:
        """Whether nothing that the elements are made of puts mass on single values."""
        parents = (self.graph.latent[x] for x in probes.direct_parents(self.graph, self.values))
        has_mass = any(is_discrete(x) or has_atom(x, self.graph) for x in parents)
        return not (has_mass or probes.flattens(self.graph, self.values))

    def padded(self, rows: Polytope) -> Polytope:
        """Extend rows over the given elements to all of them."""
        more = self.known.matrix.shape[1] - rows.matrix.shape[1]
        return replace(rows, matrix=np.pad(rows.matrix, [(0, 0), (0, more)]))

    def solved(self, *regions: Polytope) -> list[Polytope]:
        """Restate `known` and some padded regions over the elements of free variables."""
        return [x.after(self.form.matrix, self.form.offsets) for x in (self.known, *regions)]

    def _tried(self, rows: Polytope) -> tuple[np.ndarray, np.ndarray]:
        """Give the sum of each padded row at many points, and the size of its terms."""
        names = probes.direct_parents(self.graph, self.values)
        points = probes.scattered(self.graph, names, probes.COUNT + 2 * len(rows))
        [values] = probes.evaluate([self.values], points)
        values = values[np.isfinite(values).all(1)]
        sizes = abs(values) @ abs(rows.matrix.T) + abs(rows.offsets)
        return values @ rows.matrix.T + rows.offsets, sizes

    def vanishes(self, rows: Polytope) -> np.ndarray:
        """Tell which padded rows are zero whatever the free variables are."""
        is_zero = cleaned(*self._tried(rows)) == 0
        # The inverse of a link loses digits where the link is all but flat.
        share = 1 if probes.flattens(self.graph, self.values) else _MOST
        return is_zero.sum(0) >= max(share * len(is_zero), 1)

    def binding(self, rows: Polytope) -> list[int]:
        """List the padded rows that are equalities, and do not follow from the earlier ones."""
        equal, found = np.flatnonzero(rows.kinds == Kind.EQUAL), list[int]()
        gaps, sizes = self._tried(rows[equal])
        for i in range(len(equal)):
            # Each point is scaled by itself, since exp() makes a few dwarf all the others.
            scale = sizes[:, [*found, i]].max(1, initial=np.finfo(float).tiny)
            earlier, own = gaps[:, found] / scale[:, None], gaps[:, i] / scale
            left = own - earlier @ np.linalg.lstsq(earlier, own)[0]
            if not len(gaps) or cleaned(left, (sizes[:, i] / scale).max()).any():
                found.append(i)
        return equal[found].tolist()


def _own_rows(graph: ModelGraph, name: str) -> Polytope:
    """State what is linear in the support of a free variable."""
    rv = graph.latent[name]
    low, high, sign = restrictions.transform_limits(graph, name) or (*probes.fixed_bounds(rv), 0)
    is_simplex, shape = isinstance(rv.owner.op, DirichletRV), low.shape
    is_tied = is_simplex or isinstance(rv.owner.op, ZeroSumNormalRV)
    if not (is_tied or sign or np.isfinite([low, high]).any()):
        return Polytope.of(np.empty((0, low.size)), 0, Kind.ABOVE)
    low, high, each = (
        np.maximum(low.ravel(), 0 if is_simplex else -np.inf),
        high.ravel(),
        np.eye(low.size),
    )
    rows = Polytope.of(np.vstack([each, -each]), np.r_[-low, high], Kind.AT_LEAST)
    rows, grid = rows[np.isfinite(rows.offsets)], each.reshape(*shape, -1)
    if sign:
        rows &= Polytope.of(sign * np.diff(grid, axis=-2).reshape(-1, low.size), 0, Kind.AT_LEAST)
    for axis in range(rv.owner.op.ndim_supp if is_tied else 0):
        rows &= Polytope.of(grid.sum(-2 - axis).reshape(-1, low.size), -1 * is_simplex, Kind.EQUAL)
    return rows


def confine(space: Space, stated: Polytope, label: str, reach: Reach, blame: Blame) -> ModelGraph:
    """Condition the prior on some rows over a space's given elements."""
    stated, before = space.padded(stated), space.graph
    known, solved = space.solved(stated)
    if (row := solved.first_conflict(known)) is not None:
        raise blame("lies outside the support of the prior, given the rest of the theory", row)
    kept, is_solved = stated.kinds != Kind.EQUAL, False
    for row in space.binding(stated):
        if is_solved and space.vanishes(stated[[row]])[0]:
            continue
        gap = _sum(space, stated.matrix[row], stated.offsets[row])
        if not _is_smooth(space.graph, gap):
            kept[row] = True
            continue
        try:
            space, is_solved = (
                replace(space, graph=equalities.equate(space.graph, gap, reach)),
                True,
            )
        except UnsolvableError as error:
            problem = f"has an equality that cannot be imposed: {error}"
            raise blame(problem.removesuffix("."), row) from None
    if is_solved:
        space = replace(space, graph=collapse.without_zero_scales(space.graph))
        # Through a link no linear programme sees this, and rounding would decide the order.
        is_order = (stated.kinds == Kind.ABOVE) & (stated.offsets == 0)
        if is_order.any() and (is_tied := is_order & space.vanishes(stated)).any():
            raise blame("contradicts itself in this model", int(is_tied.argmax()))
    rows = stated[kept] & space.known[space.known.kinds != Kind.EQUAL]

    def finished(space: Space) -> ModelGraph:
        graph = space.graph
        if len(left := rows[_is_open(space, rows)]):
            graph = restrictions.require(graph, label, holds(space.values, left))
        graph = equalities.tidied(equalities.without(graph, _VALUES), before)
        return check_finite(graph, blame) if is_solved else graph

    # An infinite density shows best in the variables' own coordinates, so this is checked too.
    barred = finished(space := _truncated(space, rows))
    smoothed = space
    for i in np.flatnonzero(rows.kinds != Kind.EQUAL).tolist():
        try:
            if (changed := _reparameterised(smoothed, rows, i, label, reach)) is not None:
                smoothed = _truncated(changed, rows)
        except UnsolvableError as error:
            problem = f"has a window that is too narrow to find: {error}"
            raise blame(problem.removesuffix("."), None) from None
    return barred if smoothed is space else finished(smoothed)


def holds(values: Variable, rows: Polytope) -> Variable:
    """Build the condition of each row. An equality may miss by a rounding error."""
    found = []
    for kind in np.unique(rows.kinds):
        own = rows[rows.kinds == kind]
        # A product with zero would spread an infinite value to the rows that do not read it.
        used, gaps = own.matrix != 0, []
        for row, is_used, offset in zip(own.matrix, used, own.offsets, strict=True):
            gaps.append(pt.add(offset, *(row[i] * values[i] for i in np.flatnonzero(is_used))))
        sums = pt.stack(gaps)
        if kind == Kind.EQUAL:
            found.append(abs(sums) <= probes.TOLERANCE * (abs(own.matrix) @ abs(values)))
        else:
            found.append(sums > 0 if kind == Kind.ABOVE else sums >= 0)
    return pt.concatenate(found)


def _is_smooth(graph: ModelGraph, gap: Variable) -> bool:
    """Tell whether a sum reads more than whole numbers, so that it may have no mass at zero."""
    return not all(is_discrete(graph.latent[x]) for x in probes.direct_parents(graph, gap))


def _sum(space: Space, row: np.ndarray, offset: float) -> Variable:
    """Write a sum of the elements, straight from the free variables if it is linear in them."""
    form = space.form
    solved = Polytope.of([row], offset, Kind.EQUAL).after(form.matrix, form.offsets)
    if (slopes := solved.matrix[0])[form.width :].any():
        used = np.flatnonzero(row).tolist()
        return pt.add(offset, *(row[i] * _element(space.values, i) for i in used))
    terms = [
        (slopes[place] * space.graph.latent[name].ravel()).sum()
        for name, place in form.columns.items()
        if slopes[place].any()
    ]
    return sum(terms, pt.constant(solved.offsets[0]))


def _element(vector: Variable, index: int) -> Variable:
    """Take an entry from the part of a joined vector that holds it, so as to read no other."""
    op, parts = (vector.owner.op, vector.owner.inputs) if vector.owner else (None, [])
    if isinstance(op, Join | ViewOp) or isinstance(scalar_op(vector), Identity):
        for part in (x for x in parts if x.ndim == 1):
            if index < (length := shape_of(part)[0]):
                return _element(part, index)
            index -= length
    return vector[index]


def _box(graph: ModelGraph, form: Linearised) -> tuple[np.ndarray, np.ndarray]:
    """Give the bounds that the priors and transforms already put on each column."""
    low, high = np.full((2, form.matrix.shape[1]), [[-np.inf], [np.inf]])
    for name, place in form.columns.items():
        ends = restrictions.transform_limits(graph, name) or probes.fixed_bounds(graph.latent[name])
        low[place], high[place] = ends[0].ravel(), ends[1].ravel()
    return low, high


def _is_open(space: Space, rows: Polytope) -> np.ndarray:
    """Tell which rows the bounds and orders of the free variables do not yet enforce."""
    form = space.form
    solved, (low, high) = rows.after(form.matrix, form.offsets), _box(space.graph, form)
    worst = np.where(solved.matrix > 0, low, np.where(solved.matrix < 0, high, 0)) * solved.matrix
    least = cleaned(worst.sum(1) + solved.offsets, abs(solved.offsets) * 1e-3)
    is_open = (rows.kinds == Kind.EQUAL) | (least < 0)
    # A free variable keeps to its own support, so only a row on one that was solved can fail.
    for name, place in form.columns.items():
        if len(own := _own_rows(space.graph, name)):
            for row in own.matrix[(own.kinds == Kind.AT_LEAST) & (own.offsets == 0)]:
                whole = np.zeros(len(low))
                whole[place] = row
                is_open &= ~((solved.matrix == whole).all(1) & (solved.offsets == 0)) | (
                    rows.kinds == Kind.EQUAL
                )
    return is_open


def _truncated(space: Space, rows: Polytope) -> Space:
    """Give each free variable the bounds that some rows imply, where a truncation can hold them."""
    graph, form = space.graph, space.form
    region, (low, high) = rows.after(form.matrix, form.offsets), _box(graph, form)
    is_used = region.matrix != 0
    is_lone = (is_used.sum(1) == 1) & (region.kinds != Kind.EQUAL)
    has_bound = is_lone.any() or region.offsets.any() or (region.matrix.sum(1) != 0).any()
    for name, place in form.columns.items() if has_bound else ():
        if not restrictions.is_plain(graph, name):
            continue
        lower, upper = low.copy(), high.copy()
        for i in range(place.start, place.stop):
            own = region[is_lone & is_used[:, i]]
            ends, rises = -own.offsets / own.matrix[:, i], own.matrix[:, i] > 0
            lower[i], upper[i] = ends[rises].max(initial=low[i]), ends[~rises].min(initial=high[i])
            if is_used[~is_lone, i].any():
                least, most = region.extent(np.eye(1, len(low), i)[0])
                margin = 1e-9 * region.unit
                lower[i] = least if least > lower[i] + margin else lower[i]
                upper[i] = most if most < upper[i] - margin else upper[i]
        if ((lower > low) | (upper < high)).any() and (lower < upper).all():
            shape = shape_of(graph.latent[name])
            lower, upper = lower[place].reshape(shape), upper[place].reshape(shape)
            graph = restrictions.restrict(graph, name, lower, upper, np.zeros(shape, bool), name)
    return space if graph is space.graph else replace(space, graph=graph)


def _reparameterised(
    space: Space, rows: Polytope, row: int, label: str, reach: Reach
) -> Space | None:
    """Make a row's sum equal to a new variable, unless a barrier serves as well."""
    if not (is_open := _is_open(space, rows))[row]:
        return None
    graph, gap = space.graph, _sum(space, rows.matrix[row], rows.offsets[row])
    try:
        gaps, allowed = sample([gap, holds(space.values, rows[is_open]).all()], _DRAWS)
    except NotImplementedError:
        gaps, allowed = np.array([-1.0, 1.0]), np.zeros(1)
    _, region = space.solved(rows)
    # Draws that have weights cannot just be counted, and importance sampling does badly at walls.
    is_weighed = any(name.endswith(equalities.DENSITY_SUFFIX) for name in graph.potentials)
    if (allowed.mean() >= _RARE and not is_weighed) or not (
        region.matrix[row].any() and _is_smooth(graph, gap)
    ):
        return None
    least, most = np.add(region.extent(region.matrix[row]), region.offsets[row])
    if ((gaps > least) & (gaps < most)).mean() > 1 - _RARE:
        return None
    name, potentials = graph.unused_name(f"{label}_gap"), dict(graph.potentials)
    if most < np.inf:
        slack = pm.Uniform.dist(max(least, 0.0), most)
    else:
        # Any proper prior serves, since the Potential takes it out again.
        sizes = abs(gaps[np.isfinite(gaps) & (gaps != 0)])
        scale = np.float64(np.median(sizes) if len(sizes) else 1)
        slack = pm.HalfCauchy.dist(scale)
        potentials[name + PRIOR_SUFFIX] = pt.log1p((slack / scale) ** 2)
    graph = replace(graph, latent={name: slack, **graph.latent}, potentials=potentials)
    try:
        return replace(
            space, graph=equalities.equate(graph, gap - slack, reach, name, most < np.inf)
        )
    except UnsolvableError:
        if len(gaps) == _DRAWS and most - least < _NARROWEST * np.median(abs(gaps - gaps[0])):
            raise
        return None


def intervals(
    graph: ModelGraph, name: str, lower: np.ndarray, upper: np.ndarray, reach: Reach
) -> ModelGraph | None:
    """Keep each element of a variable between its bounds, unless it can lie on one of them."""
    chosen = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
    each, offsets = np.eye(len(chosen)), np.r_[-lower.ravel()[chosen], upper.ravel()[chosen]]
    rows = Polytope.of(np.vstack([each, -each]), offsets, Kind.ABOVE)

    def blame(problem: str, row: int | None) -> Exception:
        return ValueError(f"The region predicted for {name!r} {problem}.")

    space = Space.of(graph, {**graph.latent, **graph.deterministics}[name].ravel()[chosen])
    return (
        confine(space, rows[np.isfinite(offsets)], name, reach, blame) if space.is_smooth else None
    )
