"""The joint evidence of units whose effects are normal given a group's parameters.

The group's parameters are sampled by importance, and each unit's likelihood of them is estimated
without bias (Tran et al. 2013). A replicate has its own group points and its own draws of every
unit, so the replicates' scatter holds both errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import mixture, smc, sobol
from pymc_theories.estimators.base import (
    Effort,
    NoEstimateError,
    Points,
    Reason,
    Streams,
    Target,
    effective_size,
    flattened,
    log_mean_exp,
    normalise,
    pool_replicates,
    replicate_error,
    resample,
    usable,
)
from pymc_theories.estimators.mixture import Mixture
from pymc_theories.estimators.modes import Mode, Search, missed_modes
from pymc_theories.estimators.reuse import QUIET, VaryingUnits
from pymc_theories.estimators.weights import Judgement, judge, missed_mass, without_each

UNITS_SHARE = 0.6
"""The share of the allowed variance that the units' draws may take."""
_SEARCH = Search(starts=64, climbs=4)
_PROBES = 256
"""Draws from the group's prior, which look for mass that only some of the units allow."""
_TYPICAL = 16
"""The posterior points at which the units' draws are measured and refitted."""
_MOST_ROUNDS, _MOST_ROUGH_ROUNDS, _MOST_SPLITS = 10, 24, 8
_LARGEST_NET, _MOST_FRESH = 2**10, 16
_LEAST_SAMPLE = 400
"""The effective sample of the group's parameters, which also serves as their posterior draws."""
_UNIT_NOISE = 0.1
"""One unit whose halves differ by more than this variance has too few draws where it matters."""
_MODES_SHARE = 0.3


@dataclass(frozen=True)
class _Rough:
    """The rough joint density of the group's parameters, as a target."""

    group: Group
    dtype: type
    copies: int = 1

    def __getattr__(self, name: str) -> Any:
        return getattr(self.group.prior, name)

    def __len__(self) -> int:
        return self.copies

    def take(self, units: Any) -> Self:
        return replace(self, copies=len(units))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        return self.group.prior.draw(rngs, size)

    def gradient(self, x: np.ndarray, power: float = 1.0, value: bool = True) -> None:
        return None

    def evaluate(self, x: np.ndarray) -> Points:
        flat = x.reshape(-1, x.shape[-1])
        prior = self.group.prior.evaluate(flat[None])
        likelihood = self.group.rough(flat, len(self.group), self.dtype).sum(0)
        found = prior.base, usable(prior.density + likelihood), likelihood
        return Points(x, *(y.reshape(x.shape[:2]) for y in found))


@dataclass(frozen=True)
class Weighted:
    """Group points, in consecutive replicates, with each unit's log likelihood of them."""

    shared: np.ndarray  # (points, dim)
    log_ratio: np.ndarray  # (points,): the prior over the proposal
    likelihoods: np.ndarray  # (units, points)

    def whole(self) -> np.ndarray:
        """Weigh the points for the posterior given all the units."""
        return usable(self.log_ratio + self.likelihoods.sum(0))

    def after(self, counts: np.ndarray) -> np.ndarray:
        """Weigh the points for the posterior after each of several numbers of units."""
        return usable(self.log_ratio + self.likelihoods[: counts.max()].cumsum(0)[counts - 1])

    def without_each(self) -> np.ndarray:
        """Weigh the points for the posterior without each unit."""
        return usable(self.log_ratio + without_each(self.likelihoods))


@dataclass(frozen=True)
class Total:
    """The joint evidence, with the sample that gave it."""

    log_evidence: float
    se: float
    sample: Weighted
    proposal: Mixture
    diagnostics: dict[str, float]
    doubt: None = None


@dataclass
class Group:
    """The prior of the group's parameters, and the units of each structure."""

    prior: Target
    cohorts: Sequence[VaryingUnits]
    rng: np.random.Generator
    _noise: tuple[np.ndarray, np.ndarray] = field(init=False)
    """For the latest sample, each estimate's variance, and whether its point had fresh draws."""

    def __len__(self) -> int:
        return sum(int((x.places >= 0).sum()) for x in self.cohorts)

    def rough(self, shared: np.ndarray, count: int, dtype: type = np.float32) -> np.ndarray:
        """Give the rough log likelihoods of the first `count` units."""
        found = np.empty((count, len(shared)))
        for cohort in self.cohorts:
            if len(units := cohort.before(count)):
                found[cohort.places[units]] = cohort.rough(shared, units, dtype)
        return found

    def _points(self, proposal: Mixture, net: int) -> tuple[np.ndarray, np.ndarray]:
        uniforms = sobol.uniforms(self.rng, net, self.prior.dim + 2)
        x = proposal.sample(uniforms.reshape(1, -1, self.prior.dim + 2))
        return x[0], usable(self.prior.evaluate(x).density - proposal.log_density(x))[0]

    def _sample(self, proposal: Mixture, net: int, count: int) -> Weighted:
        shared, log_ratio = self._points(proposal, net)
        (values, noise), is_fresh = np.empty((2, count, len(shared))), np.zeros(len(shared), bool)
        for cohort in self.cohorts:
            if len(units := cohort.before(count)):
                found = cohort.likelihoods(shared, units, self.rng)
                values[cohort.places[units]], noise[cohort.places[units]] = (
                    found.values,
                    found.noise,
                )
                is_fresh |= found.is_fresh
        self._noise = noise, is_fresh
        return Weighted(shared, log_ratio, values)

    def _fitted(
        self, x: np.ndarray, log_weights: np.ndarray, components: int, modes: Sequence[Mode]
    ) -> Mixture:
        if not np.isfinite(log_weights).any():
            raise NoEstimateError("No value of the shared effects was found that all units allow.")
        weights = flattened(log_weights, len(x) / 8)[None]
        fitted = mixture.fit(x[None], weights, components, [self.rng], skewed=True)
        if not modes:
            return fitted
        peaks, factors = np.array([m.x for m in modes]), np.array([m.factor for m in modes])
        return fitted.with_modes(peaks, factors, np.full(len(modes), _MODES_SHARE / len(modes)))

    @property
    def _net(self) -> int:
        """Enough points in a replicate for all of them to fit a covariance."""
        return 32 if self.prior.dim < 4 else 64 if self.prior.dim < 12 else 256

    def _adapted(self, proposal: Mixture, counts: np.ndarray, modes: Sequence[Mode]) -> Mixture:
        """Refit a proposal until it covers the rough posterior after each of `counts` units."""
        for attempt in range(_MOST_ROUGH_ROUNDS):
            shared, log_ratio = self._points(proposal, self._net)
            log_weights = Weighted(shared, log_ratio, self.rough(shared, counts.max())).after(
                counts
            )
            least = effective_size(normalise(log_weights)).min() / len(shared)
            mixed = log_mean_exp(log_weights - log_mean_exp(log_weights)[:, None], 0)
            components = 1 if least > 0.5 or not attempt else 3
            proposal = self._fitted(shared, usable(mixed), components, modes)
            if least > (0.3 if len(counts) == 1 else 0.12) / (1 + attempt / 2):
                break
        return proposal

    def _searched(self) -> tuple[Mixture, list[Mode]]:
        """Find the mass of the rough posterior, by tempering and by local searches."""
        quick: Any = _Rough(self, np.float32)
        population = smc.temper(quick, [self.rng], max(128, 32 * self.prior.dim), mixing=0.5)
        if not np.isfinite(population.log_evidence).all():
            raise NoEstimateError("Tempering did not reach the posterior.", Reason.NOT_CONVERGED)
        x = population.points.x
        fitted = mixture.fit(x, np.ones(x.shape[:2]), 1, [self.rng])
        smooth = replace(quick, dtype=np.float64)  # The optimiser takes small differences.
        [modes] = missed_modes(
            smooth, [self.rng], population.points, population.log_evidence, fitted, _SEARCH
        )
        proposal = self._fitted(x[0], np.zeros(x.shape[1]), 1, modes)
        return self._adapted(proposal, np.array([len(self)]), modes), modes

    def total(self, effort: Effort) -> Total:
        """Estimate the evidence of all the units.

        Raises
        ------
        NoEstimateError
            If the weights of the group or of a unit stay unsound.
        """
        shared = self.prior.draw([self.rng], _PROBES)[0]
        self.cohorts = [x.reaching(shared, self.rng) for x in self.cohorts]
        (proposal, modes), net, runs = self._searched(), 2 * self._net, np.empty(0)
        for attempt in range(_MOST_ROUNDS):
            sample = self._sample(proposal, net, len(self))
            log_weights = sample.whole()
            judged, weights = judge(log_weights, least_sample=_LEAST_SAMPLE), normalise(log_weights)
            noise = self._noise[0]
            is_quiet = (noise @ weights).max() < _UNIT_NOISE and noise.sum(0) @ weights < 3 * QUIET
            runs = np.r_[runs, judged.replicates] if judged.sound and is_quiet else np.empty(0)
            if len(runs):
                log_evidence, se = pool_replicates(runs)
                se = float(np.hypot(se, judged.unseen))
                if se <= effort.tolerance or self._spent > (effort.budget or np.inf):
                    diagnostics = {
                        "effective_sample": float(judged.effective_sample),
                        "pareto_k": float(judged.pareto_k),
                        "evaluations": self._spent,
                    }
                    return Total(log_evidence, se, sample, proposal, diagnostics)
            # A near miss is kept, and pooled with a sample that shares no draw with it.
            is_kept = len(runs) and judged.se < 1.4 * effort.tolerance
            runs = runs if is_kept else np.empty(0)
            proposal = self._fitted(sample.shared, log_weights, 3, modes)
            typical = sample.shared[resample(flattened(log_weights, _TYPICAL), _TYPICAL, self.rng)]
            is_settled = judged.effective_sample > len(weights) / 8
            variance = self._improve(typical, weights, effort.tolerance, bool(is_kept), attempt)
            if (
                (is_settled or attempt > 1)
                and not is_kept
                and (judged.se**2 > 2 * variance or not judged.sound)
            ):
                net = min(2 * net, _LARGEST_NET)
        raise NoEstimateError("The units' draws did not serve the group's posterior.")

    def _improve(
        self, typical: np.ndarray, weights: np.ndarray, tolerance: float, redraw: bool, attempt: int
    ) -> float:
        """Draw the units again where they add too much error. Give the variance that they added."""
        (noise, is_fresh), wanted = self._noise, UNITS_SHARE * tolerance**2 / len(self)
        fresh, reused = (noise[:, x] @ weights[x] for x in (is_fresh, ~is_fresh))
        cohorts, total = [], 0.0
        for cohort in self.cohorts:
            if not len(units := cohort.before(len(self))):
                continue
            variances, places = cohort.variances(typical), cohort.places[units]
            added = variances[units].sum() / sobol.REPLICATES
            total += added
            if fresh.sum() > QUIET / 2 or fresh[places].max() > _UNIT_NOISE / 2:
                cohort = replace(cohort, fresh=min(2 * cohort.fresh, _MOST_FRESH))
            is_poor = max(fresh[places].max(), reused[places].max()) > _UNIT_NOISE / 2
            if is_poor or (added > 2 * wanted * len(units) and not attempt):
                cohort = cohort.refocused(typical, wanted / 2**attempt, self.rng)
            elif redraw or added > wanted * len(units):
                cohort = cohort.resized(variances, wanted, self.rng)
            cohorts.append(cohort)
        self.cohorts = cohorts
        return total

    @property
    def _spent(self) -> float:
        """The evaluations that an average unit has had."""
        return float(np.mean(np.concatenate([x.bank.proposals.units.spent for x in self.cohorts])))

    @cached_property
    def _probes(self) -> tuple[Weighted, np.ndarray]:
        points = self.prior.evaluate(self.prior.draw([self.rng], _PROBES))[0]
        log_ratio = usable(points.density - points.base)
        return Weighted(points.x, log_ratio, self.rough(points.x, len(self))), points.base

    def _judged(
        self, sample: Weighted, proposal: Mixture, weigh: Callable[[Weighted], np.ndarray]
    ) -> Judgement:
        """Judge the weights for other sets of units, whose posteriors may have other modes."""
        log_weights, (probes, base) = weigh(sample), self._probes
        reach = base - proposal.log_density(probes.shared[None])[0]
        missed = missed_mass(log_mean_exp(log_weights), len(sample.shared), weigh(probes), reach)
        return judge(log_weights, missed=missed)

    def left_out(self, total: Total) -> np.ndarray:
        """Give log p(unit | all the others) and its error, or NaN where the weights fail."""
        judged = self._judged(total.sample, total.proposal, Weighted.without_each)
        whole = judge(total.sample.whole())
        shares = [np.exp(x.replicates - x.log_mean[..., None]) for x in (whole, judged)]
        errors = np.hypot(replicate_error(shares[0] - shares[1]), judged.unseen)
        is_sound = judged.sound & self._is_served(total.sample.without_each())
        return np.where(is_sound[:, None], np.c_[whole.log_mean - judged.log_mean, errors], np.nan)

    def _is_served(self, log_weights: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Tell, for several posteriors, whether every unit in them has enough draws there."""
        noise = self._noise[0]
        worst = noise.max(0) if counts is None else np.maximum.accumulate(noise)[counts - 1]
        return (normalise(log_weights) * worst).sum(-1) < QUIET

    def running(self, total: Total) -> np.ndarray:
        """Estimate the evidence of the first one, two, ... units.

        Rows are value and error. The error is infinite where the weights are unsound.
        """
        rows, probes, start = np.empty((len(self), 2)), self._probes[0], 0
        proposal = self._fitted(probes.shared, probes.log_ratio, 1, [])
        # The early units may lead away from where all of them end.
        weights = normalise(total.sample.whole())
        spread = np.atleast_2d(np.cov(total.sample.shared.T, aweights=weights + 1e-300, ddof=0))
        end = Mode(
            weights @ total.sample.shared,
            np.linalg.cholesky(spread + 1e-18 * np.eye(len(spread))),
            0,
        )
        while start < len(self):
            stop = min(max(start * (4 if self.prior.dim < 4 else 2), 2), len(self))
            waiting, own = [np.arange(start + 1, stop + 1)], proposal
            for i, counts in enumerate(islice(waiting, _MOST_SPLITS)):
                own = self._adapted(proposal, counts, [end] * (i > 0 or stop == len(self)))
                proposal = own if not i else proposal
                sample = self._sample(own, 2 * self._net, counts.max())
                judged = self._judged(sample, own, lambda x, counts=counts: x.after(counts))
                is_sound = judged.sound & self._is_served(sample.after(counts), counts)
                rows[counts - 1] = np.c_[judged.log_mean, np.where(is_sound, judged.se, np.inf)]
                # The posterior may move too far within a block for one proposal to cover it.
                if len(counts) > 1:
                    waiting += [x for x in np.array_split(counts[~is_sound], 2) if len(x)]
            start = stop
        return rows
