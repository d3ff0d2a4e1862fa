"""The joint evidence of units whose effects are normal given a group's parameters.

The evidence is ``integral of p(t) prod_i L_i(t) dt``. The group's parameters t are sampled by
importance, and each unit's likelihood L_i is estimated without bias (Tran et al. 2013). A replicate
has its own group points and its own draws of every unit, so the replicates' scatter holds both
errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import smc, sobol
from pymc_theories.estimators.base import (
    Effort,
    NoEstimateError,
    Points,
    Reason,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    pool_replicates,
    resample,
    tempered_weights,
    usable,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.search.modes import Mode, ModeSearch, missed_modes
from pymc_theories.estimators.tied.funnels import Funnelled
from pymc_theories.estimators.tied.reweighted_units import VaryingUnits
from pymc_theories.estimators.tied.unit_integrals import MOST_NOISE, SharedSample
from pymc_theories.estimators.weights import judge
from pymc_theories.estimators.wrapped import Wrapped

UNITS_SHARE = 0.6
"""The share of the allowed variance that the units' draws may take."""
_SEARCH = ModeSearch(starts=64, runs=4)
_PRIOR_DRAWS = 256
_TYPICAL = 64
"""The posterior points at which the units' draws are measured and refitted."""
_MOST_ROUNDS, _MOST_SURROGATE_ROUNDS, _MOST_TURNS = 12, 24, 12
_MOST_POOR = 0.25
"""If a greater share of the units is poor, it is the group of their focus that is wrong."""
_LARGEST_NET, _MOST_FRESH = 2**10, 16
_LEAST_SAMPLE = 400
"""The effective sample of the group's parameters, which also serves as their posterior draws."""
_UNTRUSTED_NOISE = 1.0
"""Beyond this variance of a point's log weight, the weights are too skewed to trust."""
UNIT_NOISE = 0.1
"""One unit whose halves differ by more than this variance has too few draws where it matters."""
_MODES_SHARE = 0.3
_NEGLIGIBLE_GAP, _SURROGATE_ERROR = 7.0, 0.05
"""A point has no weight this many nats below the best, and so many more for each surrogate unit."""
_CHEAP_UNITS = 8
"""With so few units every negligible point gets its fresh draws."""
_NEAR_MISS = 1.4
"""A sample within this multiple of the tolerance needs only one more like it."""


@dataclass(frozen=True)
class _Surrogate(Wrapped):
    """The surrogate joint density of the group's parameters, as a target."""

    group: GroupImportance
    dtype: type

    def take(self, units: Any) -> Self:
        return self

    def evaluate(self, x: np.ndarray) -> Points:
        flat = x.reshape(-1, x.shape[-1])
        prior = self.target.evaluate(flat[None])
        likelihood = self.group.surrogate(flat, len(self.group), self.dtype).sum(0)
        found = prior.base, usable(prior.density + likelihood), likelihood
        return Points(x, *(y.reshape(x.shape[:2]) for y in found))


type Weigh = Callable[[SharedSample], np.ndarray]
"""Gives a row of log weights for each of several posteriors."""


@dataclass(frozen=True)
class GroupEstimate:
    """The joint evidence, with the sample that gave it."""

    log_evidence: float
    se: float
    sample: SharedSample
    proposal: Funnelled
    diagnostics: dict[str, float]
    doubt: None = None


@dataclass
class GroupImportance:
    """The importance sampler of a group's parameters, from their prior and the group's units."""

    prior: Target
    cohorts: Sequence[VaryingUnits]
    rng: np.random.Generator
    _fresh_draws: int = 0

    def __len__(self) -> int:
        return sum(len(x.present) for x in self.cohorts)

    def moved(self, places: np.ndarray, rng: np.random.Generator) -> GroupImportance:
        """Reorder the same draws: the unit at i goes to ``places[i]``, or is left out at -1."""
        cohorts = [
            replace(x, places=np.where(x.places < 0, -1, places[x.places]), fresh=1)
            for x in self.cohorts
        ]
        return GroupImportance(self.prior, [x for x in cohorts if len(x.present)], rng)

    def surrogate(self, shared: np.ndarray, count: int, dtype: type = np.float32) -> np.ndarray:
        """Give the surrogate log likelihoods of the first `count` units."""
        found = np.empty((count, len(shared)))
        for cohort in self.cohorts:
            if len(units := cohort.before(count)):
                found[cohort.places[units]] = cohort.surrogate(shared, units, dtype)
        return found

    def _points(self, proposal: Funnelled, net: int) -> tuple[np.ndarray, np.ndarray]:
        x = proposal.sobol_sample(self.rng, net)
        return x[0], usable(self.prior.evaluate(x).density - proposal.log_density(x))[0]

    def sample(self, proposal: Funnelled, net: int, count: int, weigh: Weigh) -> SharedSample:
        """Estimate the first `count` units' likelihoods, for the posteriors that `weigh` gives."""
        return self.at(*self._points(proposal, net), count, weigh)

    def at(
        self, shared: np.ndarray, log_ratio: np.ndarray, count: int, weigh: Weigh | None = None
    ) -> SharedSample:
        """Estimate the units' likelihoods at given points. Without `weigh`, all may matter."""
        found, parts = np.empty((2, count, len(shared))), []
        for cohort in self.cohorts:
            if len(units := cohort.before(count)):
                normals = cohort.normals(shared)
                if not (is_unserved := cohort.needs_fresh(normals, units)).all():
                    own = found[:, cohort.places[units]] = cohort.reweighted(normals, units)
                    # Which groups are beyond the arithmetic depends on no draw.
                    is_unserved |= np.isnan(own[1]).any(0)
                parts.append((cohort, units, normals, is_unserved))
        is_fresh = np.any([part[-1] for part in parts], 0)
        if weigh and is_fresh.any() and not is_fresh.all():
            # Fresh draws are costly, so points that seem to have no weight play Russian roulette.
            top = weigh(SharedSample(shared, log_ratio, found[0]))[:, ~is_fresh].max(
                1, keepdims=True
            )
            x = shared[is_fresh]
            gaps = top - weigh(SharedSample(x, log_ratio[is_fresh], self.surrogate(x, count)))
            negligible = np.flatnonzero(is_fresh)[
                (gaps > _NEGLIGIBLE_GAP + _SURROGATE_ERROR * count).all(0)
            ]
            work = sum(len(units) * cohort.expense for cohort, units, *_ in parts)
            chance, log_ratio = min(np.sqrt(_CHEAP_UNITS / work), 1.0), log_ratio.copy()
            is_fresh[negligible] = self.rng.random(len(negligible)) < chance
            log_ratio[negligible] = np.where(
                is_fresh[negligible], log_ratio[negligible] - np.log(chance), -np.inf
            )
        for cohort, units, normals, is_unserved in parts:
            if len(points := np.flatnonzero(is_unserved & is_fresh)):
                cells = np.ix_(range(2), cohort.places[units], points)
                found[cells] = cohort.afresh(normals.at(points), units, self.rng)
                self._fresh_draws += len(points) * len(units) * cohort.fresh_size(len(units))
        return SharedSample(shared, log_ratio, found[0], np.nan_to_num(found[1], nan=1.0), is_fresh)

    def fitted(
        self, x: np.ndarray, log_weights: np.ndarray, components: int, modes: Sequence[Mode]
    ) -> Funnelled:
        """Fit a proposal to weighted points, and to some modes."""
        if not np.isfinite(log_weights).any():
            raise NoEstimateError("No value of the shared effects was found that all units allow.")
        fitted = Funnelled.fit(x, tempered_weights(log_weights, len(x) / 8), components, self.rng)
        return fitted.with_modes(modes, _MODES_SHARE / max(len(modes), 1))

    @property
    def net(self) -> int:
        """Enough points in a replicate for all of them to fit a covariance."""
        return 32 * 2 ** int(np.digitize(self.prior.dim, (4, 12, 24)))

    def adapted(self, proposal: Funnelled, counts: np.ndarray, modes: Sequence[Mode]) -> Funnelled:
        """Refit a proposal until it covers the surrogate posterior after each of `counts` units."""
        for attempt in range(_MOST_SURROGATE_ROUNDS):
            shared, log_ratio = self._points(proposal, self.net)
            log_weights = SharedSample(
                shared, log_ratio, self.surrogate(shared, counts.max())
            ).after(counts)
            least = effective_size(normalise(log_weights)).min() / len(shared)
            mixed = log_mean_exp(log_weights - log_mean_exp(log_weights)[:, None], 0)
            components = 1 if least > 0.5 or not attempt else 3
            proposal = self.fitted(shared, usable(mixed), components, modes)
            if least > (0.3 if len(counts) == 1 else 0.12) / (1 + attempt / 2):
                break
        return proposal

    def searched(self) -> tuple[Funnelled, list[Mode]]:
        """Find the mass of the surrogate posterior, by tempering and by local searches."""
        quick = _Surrogate(self.prior, self, np.float32)
        population = smc.temper(quick, [self.rng], max(128, 32 * self.prior.dim), mixing=0.5)
        if not np.isfinite(population.log_evidence).all():
            raise NoEstimateError("Tempering did not reach the posterior.", Reason.NOT_CONVERGED)
        x = population.points.x
        fitted = mixture.fit(x, np.ones(x.shape[:2]), 1, [self.rng])
        smooth = replace(quick, dtype=np.float64)  # The optimiser takes small differences.
        [modes] = missed_modes(
            smooth, [self.rng], population.points, population.log_evidence, fitted, _SEARCH
        )
        proposal = self.fitted(x[0], np.zeros(x.shape[1]), 1, modes)
        return self.adapted(proposal, np.array([len(self)]), modes), modes

    def typical(self, proposal: Funnelled) -> np.ndarray:
        """Draw a few points of the surrogate posterior."""
        shared, log_ratio = self._points(proposal, self.net // 2)
        return self._some(
            shared, SharedSample(shared, log_ratio, self.surrogate(shared, len(self))).whole()
        )

    def _some(self, shared: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        return shared[resample(tempered_weights(log_weights, _TYPICAL / 4), _TYPICAL, self.rng)]

    def settled(
        self, proposal: Funnelled, modes: Sequence[Mode], typical: np.ndarray, is_off: list[bool]
    ) -> Funnelled:
        """Refit some units to the group, and the group to the units, until neither moves.

        It takes several turns where the units lie on ridges, along which the group can slide.
        """
        for _ in range(_MOST_TURNS):
            if not any(is_off):
                break
            pairs = zip(self.cohorts, is_off, strict=True)
            self.cohorts = [x.refocused(typical, self.rng) if off else x for x, off in pairs]
            proposal = self.adapted(proposal, np.array([len(self)]), modes)
            typical = self.typical(proposal)
            is_off = [
                off and x.has_moved(typical) for x, off in zip(self.cohorts, is_off, strict=True)
            ]
        return proposal

    def total(self, effort: Effort) -> GroupEstimate:
        """Estimate the evidence of all the units.

        Raises
        ------
        NoEstimateError
            If the weights of the group or of a unit stay unsound.
        """
        shared = self.prior.draw([self.rng], _PRIOR_DRAWS)[0]
        self.cohorts = [x.reaching(shared, self.rng) for x in self.cohorts if len(x.present)]
        (proposal, modes), net, runs = self.searched(), 2 * self.net, np.empty(0)
        typical = self.typical(proposal)
        proposal = self.settled(
            proposal, modes, typical, [not x.suits(typical) for x in self.cohorts]
        )
        for attempt in range(_MOST_ROUNDS):
            sample = self.sample(
                proposal, net, len(self), lambda x: np.vstack([x.whole(), x.without_each()])
            )
            if not np.isfinite(log_weights := sample.whole()).any():
                break
            judged, weights = judge(log_weights, least_sample=_LEAST_SAMPLE), normalise(log_weights)
            # Draws that are too sparse somewhere also give it too little weight to show that.
            surrogate = usable(sample.log_ratio + self.surrogate(sample.shared, len(self)).sum(0))
            either = np.logaddexp(*(x - log_mean_exp(x) for x in (log_weights, surrogate)))
            typical = self._some(sample.shared, either)
            is_poor, unseen = self._poor_units(sample.noise @ normalise(either), typical)
            is_sound = (
                judged.sound
                and not is_poor.any()
                and sample.noise.sum(0) @ weights < _UNTRUSTED_NOISE
            )
            runs = np.r_[runs, judged.replicates] if is_sound else np.empty(0)
            if is_sound:
                log_evidence, se = pool_replicates(runs)
                se = float(np.hypot(np.hypot(se, judged.unseen), unseen))
                if se <= effort.tolerance or self.spent > (effort.budget or np.inf):
                    diagnostics = {
                        "effective_sample": float(judged.effective_sample),
                        "pareto_k": float(judged.pareto_k),
                        "evaluations": self.spent,
                    }
                    return GroupEstimate(log_evidence, se, sample, proposal, diagnostics)
            proposal = self.fitted(sample.shared, log_weights, 3, modes)
            is_near = is_sound and np.hypot(judged.se, unseen) < _NEAR_MISS * effort.tolerance
            is_lost = (
                is_poor.mean() > _MOST_POOR or sample.noise.sum(0) @ weights > _UNTRUSTED_NOISE
            )
            is_off = [is_lost and x.has_moved(typical) for x in self.cohorts]
            if any(is_off) and attempt < _MOST_ROUNDS // 3:
                proposal, runs = self.settled(proposal, modes, typical, is_off), np.empty(0)
            elif self._improved(sample, typical, is_poor, effort.tolerance, not is_near):
                runs = np.empty(0)
            elif is_near:  # It is pooled with a sample that shares no draw with it.
                self.cohorts = [x.redrawn(x.bank.nets, x.present, self.rng) for x in self.cohorts]
            else:
                runs, net = np.empty(0), min(2 * net, _LARGEST_NET)
        raise NoEstimateError("The units' draws did not serve the group's posterior.")

    def _poor_units(self, noise: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, float]:
        """Find the units whose weights are unsound, and the error for mass that none has drawn."""
        is_poor, unseen = noise > UNIT_NOISE, []
        for cohort in self.cohorts:
            (is_sound, own), units = cohort.tails(typical), cohort.present
            is_poor[cohort.places[units]] |= ~is_sound[units]
            unseen.append(own)
        return is_poor, float(np.linalg.norm(np.concatenate(unseen)))

    def _improved(
        self,
        sample: SharedSample,
        typical: np.ndarray,
        is_poor: np.ndarray,
        tolerance: float,
        may_enlarge: bool,
    ) -> bool:
        """Draw the units again where they add too much error. Say whether any were."""
        weights = normalise(sample.whole())
        # Fresh draws are independent from point to point, so their noise averages out.
        noise = sample.noise @ (weights * sample.is_fresh)
        allowed = min(MOST_NOISE / 2, (1 - UNITS_SHARE) * tolerance**2 * effective_size(weights))
        is_noisy = noise.sum() > allowed or noise.max() > UNIT_NOISE / 2
        cohorts = []
        for cohort in self.cohorts:
            if is_noisy and cohort.fresh < _MOST_FRESH:
                cohort = replace(cohort, fresh=2 * cohort.fresh)
            own = is_poor[cohort.places] & (cohort.places >= 0)
            cohort = cohort.reshaped(typical, own, self.rng)
            cohorts.append(cohort.enlarged(typical, self.rng) if may_enlarge else cohort)
        is_changed = any(a is not b for a, b in zip(cohorts, self.cohorts, strict=True))
        self.cohorts = cohorts
        return is_changed

    @property
    def spent(self) -> float:
        """The evaluations of an average unit in its present draws, and in all the fresh ones."""
        nets = sum(x.bank.nets[x.present].sum() for x in self.cohorts)
        return float(sobol.REPLICATES * nets + self._fresh_draws) / len(self)
