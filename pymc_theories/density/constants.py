"""Measure what a custom likelihood integrates to over the data, where that is cheap."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit, log_expit, logsumexp

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Potentials, audit
from pymc_theories.density.batched import Batch, Program, is_dense, unbatched
from pymc_theories.density.expressions import is_scalar_draw
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.estimators.base import quartile_spread, usable

_SETTINGS = 3
"""At how many values of the parameters the integral is taken."""
_ELEMENTS = 4
"""How many observations stand for all, where each has a term of its own."""
_MOST_CELLS = 2**26
"""No more values than this are computed for one integral."""
_KNOTS = np.linspace(-32, 32, 1025)
"""The logs, or logits, of the distances at which a stretch of the line is sampled."""
_COUNTS = np.arange(-(2**12), 2**12 + 1)
_BLOCK = 2**20
_EDGES = (-np.pi, -1.0, 0.0, 1.0, np.pi, 2 * np.pi)
"""Where a support may end that the density does not check, besides at one of its parameters."""
_SLACK = 1e-3


def log_masses(template: Template, potentials: Potentials) -> dict[str, np.ndarray]:
    """Give the log of the total mass of each custom likelihood that is shown not to have mass one.

    The values are for the first unit, at a few moderate settings of the parameters.
    """
    graph = template.graph
    names = [
        n for n, rv in graph.observed.items() if internals.has_own_logp(rv) and is_scalar_draw(rv)
    ]
    if not names:
        return {}
    density = Density(template.take([0]), audit(graph, potentials, improper=True)).non_centred()
    found = {}
    with np.errstate(all="ignore"):
        x = density.draw([np.random.default_rng(0)], 256)
        centre, scale = quartile_spread(x)
        x = centre + (x[:, :_SETTINGS] - centre).clip(-1, 1) * np.minimum(scale, 1) / 2
        for name in names:
            masses = np.array(list(_log_masses(density, name, x)))
            if len(masses) and masses.all():
                found[name] = masses
    return found


def _log_masses(density: Density, name: str, x: np.ndarray) -> Iterator[float]:
    """Yield the log mass at each point where the data have a density."""
    graph = density.audit.graph
    rv = graph.observed[name]
    arguments = [graph.values[name], *filter(is_dense, rv.owner.inputs)]
    values = density.run(name, lambda: density.terms.resolve(arguments), x)
    value, blank = rv.type(), [y.type() if is_dense(y) else y for y in rv.owner.inputs]
    logp = pt.as_tensor(internals.op_logp(rv.owner.op, value, *blank))
    program = Program([logp], [value], list(filter(is_dense, blank)))
    for data, *parameters in zip(*(y[0] for y in values), strict=True):
        bound = program.bind(Batch(), *map(unbatched, parameters))
        likelihood = _Likelihood(program, bound, np.asarray(data), parameters, is_discrete(rv))
        if np.isfinite(likelihood.terms).all():
            yield likelihood.log_mass()


@dataclass(frozen=True)
class _Likelihood:
    """A custom log density at fixed parameters, as a function of the data."""

    program: Program
    bound: list[Any]
    data: np.ndarray
    parameters: list[np.ndarray]
    is_discrete: bool

    def at(self, rows: np.ndarray) -> np.ndarray:
        """Evaluate its terms for some flattened data sets."""
        shaped = rows.reshape(len(rows), 1, *self.data.shape).astype(self.data.dtype)
        [found] = self.program.run(Batch((len(rows), 1), "C"), self.bound, shaped)
        return np.broadcast_to(found, (len(rows), *found.shape[1:])).reshape(len(rows), -1)

    @cached_property
    def terms(self) -> np.ndarray:
        return self.at(self.data.reshape(1, -1))[0]

    def varied(self, element: int, grid: np.ndarray) -> np.ndarray:
        """Find how much the log density changes as one observation runs over a grid."""
        blocks = []
        for part in np.array_split(grid, -(-len(grid) * self.data.size // _BLOCK)):
            rows = np.tile(self.data.ravel(), (len(part), 1)).astype(float)
            rows[:, element] = part
            change = self.at(rows) - self.terms
            blocks.append(change[:, element] if change.shape[1] > 1 else change[:, 0])
        return usable(np.concatenate(blocks))

    def log_mass(self) -> float:
        """Give the log mass over all the data; 0 if it may be one, or is too dear to find."""
        count = self.data.size
        is_apart = len(self.terms) == count
        chosen = np.unique(np.linspace(0, count - 1, _ELEMENTS if is_apart else count).astype(int))
        cells = len(chosen) * count * len(_EDGES) * len(_KNOTS)
        if cells > _MOST_CELLS or not (is_apart or self._is_a_sum()):
            return 0.0
        each = [self._integrals(i) for i in chosen]
        own = self.terms[chosen].sum() if is_apart else self.terms.sum()
        totals = np.array(
            [np.sum([x[key] for x in each], 0) for key in each[0] if all(key in x for x in each)]
        )
        log_masses, errors = totals[:, 0] + own, totals[:, 1]
        if (~(abs(log_masses) > errors + _SLACK * len(chosen))).any():
            return 0.0
        # The widest support over which the integral converges is the likeliest to be meant.
        settled = log_masses[errors < _SLACK * len(chosen)]
        return (settled.max() if len(settled) else log_masses.min()) * count / len(chosen)

    def _is_a_sum(self) -> bool:
        """Tell whether one total is a sum over the observations, so that it factorises."""
        flat = self.data.ravel()
        if len(self.terms) > 1:
            return False
        rolled = np.roll(flat, 1)
        singly = np.where(np.eye(len(flat), dtype=bool), rolled, flat)
        changes = self.at(np.vstack([rolled, singly]))[:, 0] - self.terms
        return bool(np.isclose(changes[0], changes[1:].sum(), atol=1e-6))

    def _integrals(self, element: int) -> dict[Hashable, tuple[float, float]]:
        """Integrate `varied` over each support that may be meant. Give the log, and its error."""
        seen = float(self.data.flat[element])
        ends: dict[Hashable, float] = {x: x for x in (-np.inf, *_EDGES, np.inf)}
        for i, x in enumerate(self.parameters):
            if np.size(x) == 1 or np.shape(x) == self.data.shape:
                ends[f"parameter {i}"] = float(np.ravel(x)[element % np.size(x)])
        supports = {
            (a, b): (ends[a], ends[b])
            for a, b in product(ends, ends)
            if ends[a] <= seen <= ends[b] and ends[a] < ends[b]
        }
        found: dict[Hashable, tuple[float, float]] = {}
        if (self.data % 1 == 0).all():
            grid = seen + _COUNTS
            heights = self.varied(element, grid)
            for key, (low, high) in supports.items():
                inside = np.where((grid >= low) & (grid <= high), heights, -np.inf)
                # What lies in the outer half of the grid bounds what lies beyond it.
                total, near = logsumexp(inside), logsumexp(inside[abs(_COUNTS) < _COUNTS[-1] / 2])
                found["mass", key] = total, 0.0 if total - near > 0.5 else 10 * (total - near)
        if not self.is_discrete:
            cuts = np.unique([x for x in (*ends.values(), seen) if not np.isnan(x)])
            pieces = np.array([self._stretch(element, *x) for x in pairwise(cuts)])
            for key, (low, high) in supports.items():
                fine, coarse = logsumexp(pieces[(cuts[:-1] >= low) & (cuts[1:] <= high)], 0)
                found["density", key] = fine, 10 * abs(fine - coarse)
        return found

    def _stretch(self, element: int, low: float, high: float) -> tuple[float, float]:
        """Integrate between two cuts by the trapezoidal rule, with all knots and with half."""
        if np.isinf(high - low):
            grid = low + np.exp(_KNOTS) if np.isfinite(low) else high - np.exp(_KNOTS)
            log_steps = _KNOTS
        else:
            grid = low + (high - low) * expit(_KNOTS)
            log_steps = np.log(high - low) + log_expit(_KNOTS) + log_expit(-_KNOTS)
        heights = self.varied(element, grid) + log_steps + np.log(_KNOTS[1] - _KNOTS[0])
        return logsumexp(heights), logsumexp(heights[::2]) + np.log(2)
