"""Find how expressions depend on a model's free variables, by trying values of those.

The values are not draws from the prior, which may be improper or have no sampler. Where it has
one, some of them lie around its middle, since an expression may have a kink only there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import SortOp

from pymc_theories.density import internals
from pymc_theories.density.atoms import FLATTENING, is_discrete
from pymc_theories.density.batched import Batch, Program
from pymc_theories.density.expressions import descendants, sample, shape_of, sources, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.transforms import free_shape, support, untruncated

type Points = Mapping[Variable, np.ndarray]
"""Values of some variables, each with the points along its first axis."""

_FLAT = (*FLATTENING, ps.Sign, ps.Trunc, ps.IntDiv, SortOp)
COUNT = 128
TOLERANCE, ROUNDING = 1e-9, 1e-14
_FURTHEST = 2
"""In widths of the prior's middle half, the largest spread of the values around it."""
STEP = 2.0**20
"""A long step keeps the digits of a slope beside a large offset, and reaches any distant kink."""


def direct_parents(graph: ModelGraph, expression: Variable) -> list[str]:
    """Name the free variables that an expression reads, without their own parents."""
    found = set(sources([expression], stop={*graph.latent.values()}))
    return [name for name, rv in graph.latent.items() if rv in found]


def reads_data(graph: ModelGraph, expression: Variable) -> bool:
    """Tell whether an expression reads a `pm.Data`, whose value may change later."""
    found = sources([expression], stop={*graph.latent.values()})
    return any(isinstance(x, SharedVariable) for x in found)


def flattens(graph: ModelGraph, expression: Variable) -> bool:
    """Tell whether some step of an expression can send a range of values to one."""
    free = [*graph.latent.values()]
    varying = descendants(free, [expression])
    for node in toposort([expression], blockers=free):
        if any(x in varying and x.type.numpy_dtype.kind == "f" for x in node.inputs):
            is_whole = node.outputs[0].type.numpy_dtype.kind != "f"
            step = getattr(node.op, "scalar_op", node.op)
            if isinstance(step, _FLAT) or (is_whole and not isinstance(step, Shape | Shape_i)):
                return True
    return False


def fixed_bounds(rv: Variable) -> tuple[np.ndarray, np.ndarray]:
    """Give the bounds of each element that hold whatever the parents are."""
    lows, highs = zip(*map(support, (rv, *untruncated(rv))), strict=True)
    full = np.zeros(shape_of(rv))
    return np.max([x + full for x in lows], 0), np.min([x + full for x in highs], 0)


def scattered(graph: ModelGraph, names: Sequence[str], count: int = COUNT) -> Points:
    """Make values of many sizes, all over the supports of some free variables."""
    rng, found = np.random.default_rng(0), {}
    for rv in (graph.latent[name] for name in names):
        transform, shape = internals.default_transform(rv), shape_of(rv)
        if transform is not None and transform.ndim_supp:
            free = pt.tensor(shape=free_shape(rv, transform, shape))
            x = rng.normal(size=(count, *free.type.shape))
            [found[rv]] = evaluate([transform.backward(free, *rv.owner.inputs)], {free: x})
            continue
        low, high = fixed_bounds(rv)
        x = rng.normal(size=(count, *shape)) * np.geomspace(0.1, 30, count).reshape(
            -1, *[1] * len(shape)
        )
        with np.errstate(invalid="ignore"):
            between = low + (high - low) * rng.uniform(size=x.shape)
        beyond = np.where(np.isfinite(low), low + abs(x), high - abs(x))
        x = np.where(np.isfinite(between), between, np.where(np.isfinite(beyond), beyond, x))
        near = _around_prior(rv, rng.normal(size=x[::2].shape))
        x[::2] = np.where((near > low) & (near < high), near, x[::2])
        found[rv] = np.round(x) if is_discrete(rv) else x
    return found


def _around_prior(rv: Variable, normals: np.ndarray) -> np.ndarray:
    """Move some normal draws to where a prior lies. They are NaN if that is unknown."""
    try:
        [draws] = sample([rv], COUNT)
    except NotImplementedError, ValueError:
        return normals * np.nan
    spreads = np.geomspace(0.5, _FURTHEST, len(normals)).reshape(-1, *[1] * rv.ndim)
    with np.errstate(all="ignore"):
        lower, middle, upper = np.quantile(draws.astype(float), [0.25, 0.5, 0.75], 0)
        return np.where(upper > lower, middle + (upper - lower) * spreads * normals, np.nan)


def evaluate(outputs: Sequence[Variable], points: Points) -> list[np.ndarray]:
    """Evaluate expressions at each point."""
    inputs = {x: pt.tensor(dtype=x.dtype, shape=value.shape[1:]) for x, value in points.items()}
    program = Program(substitute(outputs, inputs), list(inputs.values()))
    count = max(map(len, points.values()), default=1)
    values = [value[:, None].astype(x.dtype) for x, value in points.items()]
    with np.errstate(all="ignore"):
        batch = Batch((count, 1), rng=np.random.default_rng(0))
        results = program.run(batch, program.bind(Batch()), *values)
    return [np.broadcast_to(x[:, 0], (count, *x.shape[2:])) for x in results]


@dataclass(frozen=True)
class Linearised:
    """A vector as ``matrix @ x + offsets``.

    x holds the elements of some free variables, then one for each entry that is not linear in them.
    """

    columns: Mapping[str, slice]
    matrix: np.ndarray
    offsets: np.ndarray

    @property
    def width(self) -> int:
        """The number of columns that are elements of free variables."""
        return max((x.stop for x in self.columns.values()), default=0)

    @classmethod
    def of(cls, graph: ModelGraph, vector: Variable) -> Linearised:
        """Read the coefficients of a vector's entries, and test them at scattered points."""
        names = direct_parents(graph, vector)
        points = scattered(graph, names)
        edges = np.cumsum([0, *(x[0].size for x in points.values())])
        columns = {name: slice(*edges[i : i + 2]) for i, name in enumerate(names)}
        flat = np.hstack([np.empty((COUNT, 0)), *(x.reshape(COUNT, -1) for x in points.values())])
        steps = np.eye(edges[-1] + 1, edges[-1], -1) * STEP
        tried = {}
        for (rv, x), place in zip(points.items(), columns.values(), strict=True):
            # A whole number may be an index, so it is held at zero, and counts as not linear.
            moves = steps[:, place] * (not is_discrete(rv))
            tried[rv] = np.concatenate([moves.reshape(-1, *x.shape[1:]), x])
        [values] = evaluate([vector], tried)
        offsets, seen = values[0], values[-COUNT:]
        with np.errstate(all="ignore"):
            matrix = (values[1 : len(steps)] - offsets).T / STEP
            sizes = abs(flat) @ abs(matrix).T + abs(offsets)
            # An entry that an equality has fixed keeps the rounding errors of its neighbours.
            noise = (
                ROUNDING * np.nanmax(abs(np.where(np.isinf(seen), 0, seen)), 1, initial=0)[:, None]
            )
            errors = abs(flat @ matrix.T + offsets - seen)
            is_linear = (errors <= TOLERANCE * sizes + noise).all(0)
        is_linear &= np.isfinite(sizes).all(0) & (not reads_data(graph, vector))
        both = np.where(is_linear[:, None], np.column_stack([matrix, offsets]), 0)
        both[abs(both) <= ROUNDING * abs(both).max(0)] = 0
        own = np.eye(len(offsets))[:, ~is_linear]
        return cls(columns, np.hstack([both[:, :-1], own]), both[:, -1])
