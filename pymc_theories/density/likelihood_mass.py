"""Measure what a custom likelihood integrates to over the data, where that is cheap."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors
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
_ATOMS = ((0,), (1,), (0, 1), (2,))
"""Censoring and hurdles put mass at the lower end, the upper end, both ends, or zero."""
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
            settings = list(_likelihoods(density, name, x))
            masses = np.array([likelihood.log_mass() for likelihood in settings])
            if len(masses) and masses.all() and not _is_explained(settings):
                found[name] = masses
    return found


def _is_explained(settings: list[_CustomLikelihood]) -> bool:
    """Tell whether the likelihood may be sound after all, on a closer reading of its numbers.

    That offers so many supports that one could fit by chance, so it must fit at every setting.
    """
    if all(x.reads_an_indicator() for x in settings):
        return True
    return bool(set.intersection(*(replace(x, closely=True).supports() for x in settings)))


def _likelihoods(density: Density, name: str, x: np.ndarray) -> Iterator[_CustomLikelihood]:
    """Yield the likelihood at each point where the data have a density."""
    graph = density.audit.graph
    rv = graph.observed[name]
    arguments = [graph.values[name], *filter(is_dense, rv.owner.inputs)]
    values = density.run(name, lambda: density.terms.resolve(arguments), x)
    value, blank = rv.type(), [y.type() if is_dense(y) else y for y in rv.owner.inputs]
    logp = pt.as_tensor(internals.op_logp(rv.owner.op, value, *blank))
    program = Program([logp], [value], list(filter(is_dense, blank)))
    written = [y.data for y in ancestors([logp]) if isinstance(y, Constant) and is_dense(y)]
    for data, *parameters in zip(*(y[0] for y in values), strict=True):
        bound = program.bind(Batch(), *map(unbatched, parameters))
        likelihood = _CustomLikelihood(
            program, bound, np.asarray(data), parameters, written, is_discrete(rv)
        )
        if np.isfinite(likelihood.terms).all():
            yield likelihood


@dataclass(frozen=True)
class _CustomLikelihood:
    """A custom log density at fixed parameters, as a function of the data."""

    program: Program
    bound: list[Any]
    data: np.ndarray
    parameters: list[np.ndarray]
    written: list[np.ndarray]
    """The constants in its formula."""
    is_discrete: bool
    closely: bool = False
    """Whether a support may also end at a number in the formula, and have atoms at its ends."""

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

    def reads_an_indicator(self) -> bool:
        """Tell whether it reads a second outcome, such as a choice or whether a time is censored.

        Its mass over the first outcome alone then need not be one.
        """
        arrays = (np.squeeze(x) for x in (*self.parameters, *self.written))
        return any(
            x.size > 1 and x.shape == self.data.shape and np.isin(x, (-1, 0, 1)).all() and x.any()
            for x in arrays
        )

    @cached_property
    def _totals(self) -> dict[Hashable, tuple[float, float, bool]]:
        """For each support, the log mass, its error, and whether the mass may be one."""
        count = self.data.size
        is_apart = len(self.terms) == count
        chosen = np.unique(np.linspace(0, count - 1, _ELEMENTS if is_apart else count).astype(int))
        cells = len(chosen) * count * len(_EDGES) * len(_KNOTS)
        if cells > _MOST_CELLS or not (is_apart or self._is_a_sum()):
            return {}
        each = [self._integrals(i) for i in chosen]
        own = self.terms[chosen].sum() if is_apart else self.terms.sum()
        found = {}
        for key in (key for key in each[0] if all(key in x for x in each)):
            mass, error = (np.sum([x[key] for x in each], 0) + np.array([own, 0])) / len(chosen)
            found[key] = mass * count, error, not abs(mass) > error + _SLACK
        return found

    def supports(self) -> set[Hashable]:
        """Name the supports over which the mass is found to be one."""
        return {
            key for key, (_, error, is_one) in self._totals.items() if is_one and error < _SLACK
        }

    def log_mass(self) -> float:
        """Give the log mass over all the data; 0 if it may be one, or is too costly to find."""
        log_masses, errors, is_one = np.reshape(list(self._totals.values()), (-1, 3)).T
        if not len(is_one) or is_one.any():
            return 0.0
        # The widest support over which the integral converges is the likeliest to be meant.
        settled = log_masses[errors < _SLACK]
        return settled.max() if len(settled) else log_masses.min()

    def _is_a_sum(self) -> bool:
        """Tell whether one total is a sum over the observations, so that it factorises."""
        flat = self.data.ravel()
        if len(self.terms) > 1:
            return False
        rolled = np.roll(flat, 1)
        singly = np.where(np.eye(len(flat), dtype=bool), rolled, flat)
        changes = self.at(np.vstack([rolled, singly]))[:, 0] - self.terms
        return bool(np.isclose(changes[0], changes[1:].sum(), atol=1e-6))

    def _ends(self, element: int) -> dict[Hashable, float]:
        """Name the places where one observation's support may end."""
        ends: dict[Hashable, float] = {x: x for x in (-np.inf, *_EDGES, np.inf)}
        for i, x in enumerate([*self.parameters, *(self.written if self.closely else ())]):
            if np.size(x) == 1 or np.shape(x) == self.data.shape:
                end = float(np.ravel(x)[element % np.size(x)])
                if i < len(self.parameters) or np.size(x) > 1:
                    ends[f"array {i}"] = end
                else:  # NumPy may have negated a bound, or taken its log.
                    ends |= {y: y for y in (end, -end, np.exp(end)) if not np.isnan(y)}
            if self.closely and np.ndim(x):  # A table has an entry for each outcome.
                ends |= {n: n for n in (x.shape[-1] - 1.0, x.shape[-1] * 1.0)}
        return ends

    def _integrals(self, element: int) -> dict[Hashable, tuple[float, float]]:
        """Integrate `varied` over each support that may be meant. Give the log, and its error."""
        seen, ends = float(self.data.flat[element]), self._ends(element)
        supports = {
            (a, b): (ends[a], ends[b])
            for a, b in product(ends, ends)
            if ends[a] <= seen <= ends[b] and ends[a] < ends[b]
        }
        found: dict[Hashable, tuple[float, float]] = {}
        if (self.data % 1 == 0).all():
            grid = seen + _COUNTS
            logps = self.varied(element, grid)
            for key, (low, high) in supports.items():
                inside = np.where((grid >= low) & (grid <= high), logps, -np.inf)
                # What lies in the outer half of the grid bounds what lies beyond it.
                total, near = logsumexp(inside), logsumexp(inside[abs(_COUNTS) < _COUNTS[-1] / 2])
                found["mass", key] = total, 0.0 if total - near > 0.5 else 10 * (total - near)
        if not self.is_discrete:
            cuts = np.unique([x for x in (*ends.values(), seen) if not np.isnan(x)])
            pieces = np.array([self._stretch(element, *x) for x in pairwise(cuts)])
            atoms = dict(zip(cuts, self.varied(element, cuts), strict=True))
            for key, (low, high) in supports.items():
                inside = np.logaddexp.reduce(pieces[(cuts[:-1] >= low) & (cuts[1:] <= high)])
                found["density", key] = inside[0], 10 * abs(inside[0] - inside[1])
                for places in _ATOMS if self.closely else ():
                    mass = np.logaddexp.reduce([atoms[(low, high, 0.0)[i]] for i in places])
                    fine, coarse = np.logaddexp(inside, mass)
                    found[places, key] = fine, 10 * abs(fine - coarse)
        return found

    def _stretch(self, element: int, low: float, high: float) -> tuple[float, float]:
        """Integrate between two cuts by the trapezoidal rule, with all knots and with half."""
        if np.isinf(high - low):
            grid = low + np.exp(_KNOTS) if np.isfinite(low) else high - np.exp(_KNOTS)
            log_steps = _KNOTS
        else:
            grid = low + (high - low) * expit(_KNOTS)
            log_steps = np.log(high - low) + log_expit(_KNOTS) + log_expit(-_KNOTS)
        logps = self.varied(element, grid) + log_steps + np.log(_KNOTS[1] - _KNOTS[0])
        return logsumexp(logps), logsumexp(logps[::2]) + np.log(2)
