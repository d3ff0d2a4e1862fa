"""The joint evidence of units that share some parameters, by nested importance sampling.

Given the shared parameters t the units are independent, so the evidence is
``integral of p(t) prod_i L_i(t) dt``, and each L_i is a small integral. Unbiased estimates of these
give an unbiased joint evidence (Tran et al. 2013), at a cost that is linear in the units. Units
enter in blocks of growing size, and the posterior after one block is where the search begins for
the next (Chopin 2002). This is not Skilling's nested sampling.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import (
    DEFAULT_SECONDS,
    Effort,
    NoEstimateError,
    Points,
    effective_size,
    log_mean_exp,
    normalise,
    pool_replicates,
    replicate_error,
    tempered_weights,
    usable,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import Mode, with_modes
from pymc_theories.estimators.tails import pareto_k
from pymc_theories.estimators.tied.unit_integrals import (
    MOST_NOISE,
    Cohort,
    Common,
    SharedSample,
    Units,
    cohorts_of,
)
from pymc_theories.estimators.weights import HEAVY_TAIL, LEAST_SAMPLE, Judgement, judge, missed_mass

_UNITS_A_BUDGET = 16
"""By default, every so many tied units get the time that one fit alone would."""
_MOST_ROUNDS = 40
_MOST_INNER = 512

_PROBES = 512
"""Draws from the shared prior, which look for mass that only some of the units allow."""
_PROBING_INNER = 8
"""A probe only has to tell orders of magnitude, so it takes few draws for each unit."""
_MOST_SPLITS = 16
"""How often a block's running totals are divided among narrower proposals."""
_MODES_SHARE = 0.3
"""The share of the draws that the known modes take."""
_NET = 128
"""The shared points in each replicate of an estimate."""
_LEAST_WEIGHT = 0.02
"""A heavy tail does no harm while the largest weight is under this share."""


@dataclass(frozen=True)
class _NestedSample(SharedSample):
    """Adds each cohort's draws of its own parameters. The `noise` is summed over the units."""

    own: Sequence[Points] = ()


@dataclass(frozen=True)
class Joint:
    """The joint evidence, with each unit's part in it and a weighted sample of the posterior."""

    log_evidence: float
    se: float
    left_out: np.ndarray
    """For each unit, log p(unit | all the others) and its error. NaN if it is not known."""
    weights: np.ndarray
    own: list[tuple[Cohort, Points]]
    common: Common
    shared: np.ndarray
    likelihood: np.ndarray
    diagnostics: dict[str, float]
    doubt: str | None


@dataclass
class NestedImportance:
    """Units in a fixed order, and the proposals that fit those that have entered so far.

    Parameters
    ----------
    groups
        Units of each structure, with their places in the order.
    known_modes
        Peaks of the final posterior, which every proposal keeps in view.
    """

    common: Common
    groups: Sequence[tuple[Units, np.ndarray]]
    rng: np.random.Generator
    advance: Callable[[int], None] = lambda units: None
    known_modes: Sequence[Mode] = ()
    count: int = 0
    _cohorts: list[Cohort] = field(default_factory=list)
    _outer: Mixture | None = None
    _belief: Mixture | None = None
    """The outer proposal without the known modes."""
    _inner_size: int = 8
    _spent: float = 0.0

    def __len__(self) -> int:
        return sum(len(positions) for _, positions in self.groups)

    def total(self, effort: Effort, leave_out: bool = False) -> Joint:
        """Estimate the evidence of all the units to the tolerance, and perhaps without each."""
        for _ in self._blocks(growth=4):
            settled = self._settle([self.count])
        blocks, first = [], None
        while True:
            sample = self._sample(_NET)
            first = first or sample
            [log_weights] = sample.after([self.count])
            # Each replicate's sum of weights, for all the units and then for all but each one.
            rows = np.vstack([log_weights, *([sample.without_each()] if leave_out else [])])
            blocks.append(log_mean_exp(rows.reshape(len(rows), sobol.REPLICATES, -1)))
            runs = np.hstack(blocks)
            log_evidence, se = pool_replicates(runs[0])
            if se <= effort.tolerance or not settled or self._is_spent(effort):
                break
        left_out = self._left_out(first, runs) if leave_out else np.full((self.count, 2), np.nan)
        [log_weights] = first.after([self.count])
        weights, tail = normalise(log_weights), pareto_k(log_weights)
        sample_size = float(effective_size(weights))
        doubt = None
        if not settled or sample_size < LEAST_SAMPLE:
            doubt = (
                f"the weights of the shared effects leave an effective sample of {sample_size:.0f}"
            )
        elif tail > HEAVY_TAIL and weights.max() > _LEAST_WEIGHT:
            doubt = f"the weights of the shared effects have a heavy tail (Pareto k {tail:.2f})"
        diagnostics = {
            "effective_sample": sample_size,
            "pareto_k": tail,
            "evaluations": self._spent,
        }
        own = list(zip(self._cohorts, first.own, strict=True))
        points = self.common, first.shared, first.likelihoods.sum(0)
        return Joint(log_evidence, se, left_out, weights, own, *points, diagnostics, doubt)

    def _is_spent(self, effort: Effort) -> bool:
        if effort.budget is not None:
            return self._spent > effort.budget
        point = sum(len(units) * units.cost.point for units, _ in self.groups)
        return self._spent * point > DEFAULT_SECONDS * max(len(self) / _UNITS_A_BUDGET, 1)

    def _left_out(self, sample: _NestedSample, runs: np.ndarray) -> np.ndarray:
        """Divide the evidence by that without each unit, where the weights allow it."""
        judged, means = self._judged(sample, _NestedSample.without_each), log_mean_exp(runs)
        shares = np.exp(runs - means[:, None])
        errors = np.hypot(replicate_error(shares[0] - shares[1:]), judged.unseen)
        return np.where(judged.sound[:, None], np.c_[means[0] - means[1:], errors], np.nan)

    def running(self) -> np.ndarray:
        """Estimate the evidence of the first one, two, ... units.

        Rows are value and error. The error is infinite where the weights are unsound.
        """
        rows = np.empty((len(self), 2))
        for counts in self._blocks(growth=2):
            waiting, widest = [np.array(counts)], None
            for some in islice(waiting, _MOST_SPLITS):
                self._settle(some.tolist())
                widest = widest or self._outer
                judged = self._judged(
                    self._sample(_NET), partial(_NestedSample.after, counts=some.tolist())
                )
                rows[some - 1] = np.c_[judged.log_mean, np.where(judged.sound, judged.se, np.inf)]
                # The posterior may move too far within a block for one proposal to cover it.
                if len(some) > 1:
                    waiting += [x for x in np.array_split(some[~judged.sound], 2) if len(x)]
            self._outer = widest
        return rows

    def _judged(
        self, sample: _NestedSample, weigh: Callable[[_NestedSample], np.ndarray]
    ) -> Judgement:
        """Judge the weights for other sets of units, whose posteriors may have other modes."""
        assert self._outer is not None
        shared = self.common.prior.draw([self.rng], _PROBES)
        base = self.common.prior.evaluate(shared).base
        log_weights, reach = weigh(sample), (base - self._outer.log_density(shared))[0]
        probes = weigh(self._weighed(shared, base, _PROBING_INNER))
        missed = missed_mass(log_mean_exp(log_weights), log_weights.shape[-1], probes, reach)
        return judge(log_weights, missed=missed)

    def _blocks(self, growth: int) -> Iterator[list[int]]:
        """Let the units enter. Yield, for each block, the numbers of units that it completes."""
        while self.count < len(self):
            start, stop = self.count, min(max(self.count * growth, 1), len(self))
            for units, positions in self.groups:
                new = np.flatnonzero((positions >= start) & (positions < stop))
                some, places = units.take(new), positions[new]
                for cohort, draws in cohorts_of(
                    some, places, self.common, self._belief, self.rng, self.known_modes
                ):
                    self._cohorts.append(cohort)
                    shared = draws
            if self._outer is None:
                self._outer = self._proposal(shared, np.ones(shared.shape[:2]), 4)
            self.count = stop
            yield list(range(start + 1, stop + 1))
            self.advance(stop - start)

    def _settle(self, counts: Sequence[int]) -> bool:
        """Adapt the proposals until they cover the posterior after each of `counts` units."""
        dim = self.common.prior.dim
        net = int(2 ** np.ceil(np.log2(max(32, dim * (dim + 3) / 2))))
        for attempt in range(_MOST_ROUNDS):
            sample = self._sample(net)
            log_weights = sample.after(counts)
            if not np.isfinite(log_weights).any(-1).all():
                raise NoEstimateError(
                    "No value of the shared effects was found that all units allow."
                )
            least = effective_size(normalise(log_weights)).min() / log_weights.shape[1]
            mixed = log_mean_exp(log_weights - log_mean_exp(log_weights)[:, None], 0)
            weights = tempered_weights(mixed, np.isfinite(mixed).sum() / 8)
            noise = weights @ sample.noise / weights.sum()
            self._outer = self._proposal(sample.shared[None], weights[None], 1 + min(attempt, 3))
            for cohort, own in zip(self._cohorts, sample.own, strict=True):
                if noise > MOST_NOISE and self._inner_size >= 64 and attempt > 3:
                    cohort.components = 4
                cohort.refit(
                    sample.shared[None], own.x, weights * np.isfinite(own.density), self.rng
                )
            is_noisy = noise > MOST_NOISE and self._inner_size < _MOST_INNER
            if is_noisy and (attempt or least > 0.1):
                self._inner_size *= 2
            elif not is_noisy and least > (0.4 if len(counts) == 1 else 0.15) / (1 + attempt / 2):
                return True
        return False

    def _proposal(self, shared: np.ndarray, weights: np.ndarray, components: int) -> Mixture:
        fitted = self._belief = mixture.fit(shared, weights, components, [self.rng])
        return with_modes(fitted, self.known_modes, _MODES_SHARE / max(len(self.known_modes), 1))

    def _sample(self, net: int) -> _NestedSample:
        assert self._outer is not None
        shared = self._outer.sobol_sample(self.rng, net)
        return self._weighed(shared, self._outer.log_density(shared), self._inner_size)

    def _weighed(
        self, shared: np.ndarray, log_proposal: np.ndarray, inner_size: int
    ) -> _NestedSample:
        log_ratio = usable(self.common.prior.evaluate(shared).density - log_proposal)[0]
        values = self.common.values(shared)[0]
        log_likelihood, noise, own = np.empty((self.count, len(values))), np.zeros(len(values)), []
        for cohort in self._cohorts:
            inner = cohort.integrate(shared[0], values, inner_size, self.rng)
            log_likelihood[cohort.positions] = inner.log_likelihood
            noise += inner.noise.sum(0)
            own.append(inner.points)
        self._spent += len(values) * inner_size
        return _NestedSample(shared[0], log_ratio, log_likelihood, noise, own=own)
