"""Sum discrete variables out, where each term of the density depends on few of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from pymc.distributions import discrete

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Prior, Site
from pymc_theories.density.elimination import Elimination, LogFactor
from pymc_theories.density.expressions import is_random, sample, shape_of, sources
from pymc_theories.density.internals import is_markov_chain
from pymc_theories.estimators.base import usable

FEW_STATES = 16
"""So few joint states are all evaluated, without a look at which terms depend on what."""
_MOST_STATES, _MOST_CELLS = 256, 2**17
"""Beyond these, for each point of the other coordinates, sampling the elements costs less."""
_ALONE = 512
"""How many times more is affordable where there is no other coordinate, and so one point."""
_BLOCK = 2**18

type Parts = Callable[[np.ndarray, bool], list[np.ndarray]]
"""Evaluates the three parts of the log density at full points, term by term or summed."""


def is_open_count(site: Site) -> bool:
    """Tell whether a variable takes whole values from zero up, with no fixed upper bound."""
    counts = discrete.Poisson | discrete.NegativeBinomial | discrete.Geometric | discrete.Binomial
    is_count = site.prior is Prior.PROPER and isinstance(site.rv.owner.op, counts)
    return is_count and not len(finite_range(site))


def finite_range(site: Site, ceiling: int | None = None) -> np.ndarray:
    """List the least and greatest value of each element, if these are finite and fixed."""
    op, ends = site.rv.owner.op, []
    if ceiling is not None and is_open_count(site):
        ends = [0, ceiling]
    elif is_discrete(site.rv) and site.prior is Prior.PROPER:
        if isinstance(op, discrete.Bernoulli):
            ends = [0, 1]
        elif isinstance(op, discrete.Categorical) or is_markov_chain(op):
            ends = [0, shape_of(op.dist_params(site.rv.owner)[0])[-1] - 1]
        elif isinstance(op, discrete.DiscreteUniform | discrete.Binomial | discrete.BetaBinomial):
            first, second, *_ = op.dist_params(site.rv.owner)
            bounds = (
                [first, second] if isinstance(op, discrete.DiscreteUniform) else [0 * first, first]
            )
            ends = [] if any(map(is_random, sources(bounds))) else [x[0] for x in sample(bounds)]
    if not ends:
        return np.empty((0, 2), int)
    return np.stack([np.broadcast_to(end, site.shape).ravel() for end in ends], -1).astype(int)


def rank(ranges: np.ndarray) -> tuple[bool, int]:
    """Put the sites with a finite range last, and the smallest ranges last of all."""
    return len(ranges) > 0, -int(np.ptp(ranges, axis=1).max(initial=0))


@dataclass(frozen=True)
class Summation:
    """A few joint states that show each term of the density every state of its own elements.

    Elements that share no term change together. So a chain of any length needs as many
    evaluations as two neighbours have states.
    """

    states: np.ndarray  # (states, elements)
    lowest: np.ndarray
    elimination: Elimination
    by_term: bool
    """False if the terms are the three parts of the density, whole."""
    base_terms: np.ndarray | None = None
    """The terms of the base that hold no element, if the others sum to one over the states."""

    @classmethod
    def of(
        cls, ranges: np.ndarray, scopes: Sequence[tuple[int, ...]] | None = None, room: int = 1
    ) -> Summation | None:
        """Plan the sum, given the elements that each term depends on. None if it is too large."""
        low, sizes = ranges[:, 0], (np.ptp(ranges, axis=1) + 1).tolist()
        terms: dict[tuple[int, ...], list[int]] = {}
        for term, scope in enumerate(scopes or [tuple(range(len(low)))] * 3):
            terms.setdefault(scope, []).append(term)
        colours = _colours(len(low), list(terms))
        if scopes is not None and colours.max() == len(low) - 1:
            return cls.of(ranges, None, room)  # Every joint state is evaluated anyway.
        digits = [int(np.max(sizes, where=colours == c, initial=1)) for c in np.unique(colours)]
        if prod(digits) > _MOST_STATES * room:
            return None
        strides, count = np.cumprod([1, *digits[:-1]])[colours], sum(map(len, terms.values()))
        states = np.arange(prod(digits))[:, None] // strides % np.take(digits, colours) % sizes
        tables = []
        for scope, own in terms.items():
            rows = sum(np.ix_(*(np.arange(sizes[x]) * strides[x] for x in scope)), np.array(0))
            tables.append(LogFactor(scope, rows[..., None] * count + own))
        found = Elimination.of(sizes, tables, len(states) * count, _MOST_CELLS * room)
        return None if found is None else cls(low + states, low, found, scopes is not None)

    def marginals(self, parts: Parts, x: np.ndarray) -> list[np.ndarray]:
        """Sum the base and the density over the states, and average the log likelihood."""
        blocks = []
        for _, terms, (proper, prior) in self._terms(parts, x):
            density, chances = self.elimination.forward(_slots(terms))
            weights = self._weights(chances, terms)[:, prior:]
            likelihood = np.where(weights > 0, weights * terms[:, prior:], 0.0).sum((0, 1))
            if self.base_terms is None:
                terms[:, proper:] = 0.0
                base = self.elimination.forward(_slots(terms))[0]
            else:
                base = terms[0, self.base_terms].sum(0)
            blocks.append(np.reshape([base, density, likelihood], (3, len(x), -1)))
        return list(np.concatenate(blocks, -1))

    def gradient(
        self, parts: Parts, slopes: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the log of the sum and its gradient, which is the terms' mean gradient.

        `slopes` differentiates a weighted sum of the terms, at full points.
        """
        values, gradients = [], []
        for full, terms, _ in self._terms(parts, x):
            density, chances = self.elimination.forward(_slots(terms))
            weights = np.moveaxis(self._weights(chances, terms), -1, 0).reshape(*full.shape[:2], -1)
            each = np.where(weights.any(-1, keepdims=True), slopes(full, weights), 0.0)
            values.append(density.reshape(len(x), -1))
            gradients.append(each.reshape(*values[-1].shape, len(self.states), -1).sum(2))
        return np.hstack(values), np.hstack(gradients)

    def complete(self, parts: Parts, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Extend points by a draw of the discrete elements."""
        drawn = []
        # Without other coordinates every point is the same, so one table serves all the draws.
        for _, terms, _ in self._terms(parts, x if x.shape[-1] else x[:, :1]):
            size = terms.shape[-1] if x.shape[-1] else x.shape[1]
            states = self.elimination.sample(self.elimination.forward(_slots(terms))[1], size, rng)
            drawn.append(self.lowest + states.T.reshape(len(x), -1, len(states)))
        return np.concatenate([x, np.hstack(drawn)], -1)

    def _weights(self, chances: Sequence[np.ndarray], terms: np.ndarray) -> np.ndarray:
        return self.elimination.marginals(chances)[: prod(terms.shape[:2])].reshape(terms.shape)

    def _terms(
        self, parts: Parts, x: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield blocks of full points, their (states, terms, points), and where the parts end."""
        units, size, dim = x.shape
        count, width = len(self.states), dim + self.states.shape[1]
        step = max(_BLOCK // (units * max(count * width, self.elimination.slots)), 16)
        for start in range(0, size, step):
            some = x[:, start : start + step, None]
            full = np.empty((*some.shape[:2], count, width))
            full[..., :dim], full[..., dim:] = some, self.states
            full = full.reshape(units, -1, width)
            found = parts(full, self.by_term)
            terms = usable(np.concatenate(found, -1))
            terms = np.moveaxis(terms.reshape(-1, count, terms.shape[-1]), 0, -1).copy()
            yield full, terms, np.cumsum([y.shape[-1] for y in found[:2]])


def _slots(terms: np.ndarray) -> np.ndarray:
    return terms.reshape(-1, terms.shape[-1])


def _colours(count: int, scopes: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Give each element the least colour that none which shares a term with it has."""
    neighbours: list[set[int]] = [set() for _ in range(count)]
    for scope in scopes:
        for element in scope:
            neighbours[element].update(scope)
    colours = np.full(count, -1)
    for element, others in enumerate(neighbours):
        taken = set(colours[list(others)].tolist())
        colours[element] = min(set(range(len(taken) + 1)) - taken)
    return colours


def plan(
    ranges: np.ndarray,
    scopes: Sequence[tuple[int, ...]],
    points: np.ndarray,
    parts: Parts,
    is_cut: bool,
) -> Summation | None:
    """Find how to sum out one unit's discrete elements, or None if they must be sampled.

    The elements are the last coordinates of the `points`, which are a few draws from the prior.
    If their ranges are cut short, the base is still the whole prior of the other coordinates.
    """
    others = points.shape[1] - len(ranges)
    found = Summation.of(ranges, scopes, 1 if others else _ALONE)
    if found is None or not (found.by_term and others):
        return found
    x, proper = points[None, :, :others], parts(points[None, :1], True)[0].shape[-1]
    short = replace(found, base_terms=np.flatnonzero([not scope for scope in scopes[:proper]]))
    is_same = np.allclose(short.marginals(parts, x)[0], found.marginals(parts, x)[0], 1e-9, 1e-9)
    return short if is_same or is_cut else found
