"""Sum discrete variables out, where they are few or fall into small independent groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from pymc.distributions import discrete

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Prior, Site
from pymc_theories.density.expressions import is_random, sample, shape_of, sources
from pymc_theories.density.internals import is_markov_chain
from pymc_theories.estimators.base import log_mean_exp, normalise, usable

FEW_STATES = 16
_MOST_STATES = 128
_MOST_STATES_ALONE = 2**17
_BLOCK = 2**20

type Parts = Callable[[np.ndarray, bool], list[np.ndarray]]
"""Evaluates the three parts of the log density at full points, element by element or summed."""


def finite_range(site: Site) -> np.ndarray:
    """List the least and greatest value of each element, if these are finite and fixed."""
    op, ends = site.rv.owner.op, []
    if is_discrete(site.rv) and site.prior is Prior.PROPER:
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
    """A table of states that covers every group of discrete elements at once.

    No term of the log density depends on two groups, so the sum over all joint states is a
    product of small sums, and needs only as many evaluations as the largest group has states.
    """

    states: np.ndarray  # (states, elements)
    valid: np.ndarray  # (states, groups): False once a small group has run out of states
    element_group: np.ndarray
    term_group: np.ndarray | None
    """Each term's group, or None where there is a single one. Group 0 takes the unattached."""

    @classmethod
    def of(cls, ranges: np.ndarray, elements: np.ndarray, terms: np.ndarray | None) -> Summation:
        """Lay out the states, given each element's range and group."""
        low, high = ranges.T
        counts, strides = np.ones(elements.max() + 1, int), np.empty(len(low), int)
        for i, group in enumerate(elements):
            strides[i] = counts[group]
            counts[group] *= high[i] - low[i] + 1
        index = np.arange(counts.max())[:, None]
        return cls(low + index // strides % (high - low + 1), index < counts, elements, terms)

    def marginals(self, parts: Parts, x: np.ndarray) -> list[np.ndarray]:
        """Sum the base and the density over the states, and average the log likelihood."""
        blocks = []
        for base, density, likelihood in self._tables(parts, x):
            chances = normalise(density.mT).mT
            sums = [(log_mean_exp(y, 2) + np.log(y.shape[2])).sum(-1) for y in (base, density)]
            blocks.append([*sums, np.where(chances > 0, chances * likelihood, 0.0).sum((2, 3))])
        return [np.hstack(column) for column in zip(*blocks, strict=True)]

    def complete(self, parts: Parts, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Extend points by a draw of the discrete elements."""
        if x.shape[-1]:
            tables = self._tables(parts, x)
            chosen = np.hstack([(y + rng.gumbel(size=y.shape)).argmax(2) for _, y, _ in tables])
        else:
            # Every point is the same, so one table serves all the draws.
            [(_, density, _)] = self._tables(parts, x[:, :1])
            chances = normalise(density[0, 0].T)
            chosen = np.stack([rng.choice(len(p), x.shape[:2], p=p) for p in chances], -1)
        elements = np.arange(len(self.element_group))
        return np.concatenate([x, self.states[chosen[..., self.element_group], elements]], -1)

    def _tables(self, parts: Parts, x: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield base, density and likelihood in blocks, as (units, points, states, groups)."""
        units, size, dim = x.shape
        count, width = len(self.states), dim + self.states.shape[1]
        step = max(_BLOCK // (units * count * width), 1)
        for start in range(0, size, step):
            some = x[:, start : start + step, None]
            full = np.empty((*some.shape[:2], count, width))
            full[..., :dim], full[..., dim:] = some, self.states
            terms = parts(full.reshape(units, -1, width), self.term_group is not None)
            if self.term_group is not None:
                groups = np.split(self.term_group, np.cumsum([y.shape[-1] for y in terms[:2]]))
                terms = [self._by_group(y, group) for y, group in zip(terms, groups, strict=True)]
            base, rest, likelihood = (y.reshape(*full.shape[:3], -1) for y in terms)
            base = np.where(self.valid, usable(base), -np.inf)
            yield base, usable(base + rest + likelihood), likelihood

    def _by_group(self, terms: np.ndarray, groups: np.ndarray) -> np.ndarray:
        order = np.argsort(groups, kind="stable")
        present, starts = np.unique(groups[order], return_index=True)
        sums = np.zeros((*terms.shape[:-1], self.valid.shape[1]))
        if len(order):
            sums[..., present] = np.add.reduceat(terms[..., order], starts, axis=-1)
        return sums


def plan(ranges: np.ndarray, backgrounds: np.ndarray, parts: Parts) -> Summation | None:
    """Find how to sum out one unit's discrete elements, or None if they must be sampled.

    The elements are the last coordinates of the `backgrounds`, which are points from the prior.
    Each element is changed at each of them, to see which terms of the log density answer.
    """
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    (low, high), rng = ranges.T, np.random.default_rng(0)
    count, others = len(low), backgrounds.shape[1] - len(low)
    backgrounds[:, others:] = np.round(backgrounds[:, others:])
    backgrounds[0, others:], backgrounds[1, others:] = low, high
    answers: np.ndarray = np.zeros((1, 1), bool)
    for point in backgrounds:
        changed = np.tile(point, (count + 1, 1))
        shifted = point[others:] - low + rng.integers(1, np.maximum(high - low + 1, 2))
        changed[range(count), range(others, others + count)] = low + shifted % (high - low + 1)
        values = usable(np.concatenate(parts(changed[None], True), -1)[0])
        answers = answers | ~np.isclose(values[:-1], values[-1], rtol=1e-13, atol=0)
    element, term = np.nonzero(answers)
    size = count + answers.shape[1]
    links = coo_array((np.ones(len(term)), (element, count + term)), shape=(size, size))
    # Components are numbered in order of their first node, so those with an element come first.
    labels = csgraph.connected_components(links, directed=False)[1]
    elements, term_group = labels[:count], np.where(answers.any(0), labels[count:], 0)
    largest = np.bincount(elements, np.log(high - low + 1)).max()
    if largest > np.log(_MOST_STATES if others else _MOST_STATES_ALONE) + 1e-9:
        return None
    return Summation.of(ranges, elements, term_group if elements.any() else None)
