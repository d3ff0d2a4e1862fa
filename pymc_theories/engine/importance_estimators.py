"""The estimators that find a posterior's mass, and then sample it by importance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_theories.density.reshaping import adapted
from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.structure import Split, Structure
from pymc_theories.engine.tempering import explored, moves
from pymc_theories.estimators import importance, smc
from pymc_theories.estimators.adaptive import Adaptive, first_samples
from pymc_theories.estimators.base import (
    GRADIENT_BUILD,
    GRADIENT_COST,
    Cost,
    Estimate,
    NoEstimateError,
    NowhereError,
    Reason,
    Streams,
)
from pymc_theories.estimators.hierarchy.conditional import Conditional
from pymc_theories.estimators.hierarchy.hierarchical import Hierarchical
from pymc_theories.estimators.proposals import mixture, warp
from pymc_theories.estimators.proposals.piecewise import KNOTS
from pymc_theories.estimators.search.modes import ModeSearch
from pymc_theories.estimators.search.multistart import all_modes, best_mode, highest
from pymc_theories.estimators.search.shared_search import shared_search

_EASY, _HYPER, _FUNNEL = 16, 8, 3
"""The dimensions that multiply the weights' variance by e: in general, of spreads, of funnels."""
_LEAST_VARIANCE = 0.05
"""What the weights of a Student's t on a Gaussian leave, at Sobol points."""
_COMPONENTS = (1, 4, 8), (12, 24, 48)
"""The mixture's size in each round, after quick and after thorough tempering."""
_THOROUGH = 8
"""Thorough tempering has this many times the search and the first draws."""
_QUICK_STAGES = 120
"""A unit that needs more stages would hold up its batch, and is left to the thorough kind."""
_MOST_LOST = 2
"""Quick tempering that lost more modes than this is no guide to how many there are."""
_TEMPERING_NOISE, _NOISE_PER_ENTRY = 3.0, 4.0
"""Tempering's estimate strays by some nats, and more for each covariance entry per particle."""
_COLD = 4
"""Newton's method takes this many times longer far from any point that it has solved."""
_MANY, _SPARE = 6, 0.1
"""Each of so many theories or more may spend these nominal seconds on a smaller error."""
_SEARCH_CALLS = 80
"""The batches that the local searches of one round typically take."""


def _sampling(cost: Cost, dim: int, tolerance: float, easy: float = _EASY) -> float:
    """Forecast importance sampling, whose variance grows by a factor e in `easy` dimensions."""
    variance = np.expm1(min(dim / easy, 100)) + _LEAST_VARIANCE
    return cost.of(max(2 * importance.least_sample(cost), variance / tolerance**2), 2)


def _spare(structure: Structure) -> float:
    """Give the nominal seconds that may go on more precision than was asked for.

    The worst of many theories would be out by several times the tolerance.
    """
    return _SPARE if structure.total_units == 1 and structure.theories >= _MANY else 0.0


def _searching(cost: Cost, dim: int, seconds: float) -> float:
    """Forecast `all_modes`: a few local searches, and the curvature."""
    search = ModeSearch.within(seconds, cost, dim)
    slope = GRADIENT_COST if search.exact else 2 * dim
    return seconds + cost.of(slope * (_SEARCH_CALLS + 2 * dim), _SEARCH_CALLS)


@dataclass(frozen=True)
class Tempering(Estimator):
    """Importance sampling from a Student mixture, fitted to SMC particles and the modes they lost.

    The quick kind runs for many units at once. The thorough kind has many particles, moves that can
    hold several modes, and a way through hard constraints.
    """

    is_thorough: bool = False

    @property
    def name(self) -> str:  # type: ignore[override]
        """What the list of attempts calls it."""
        return "thorough tempering" if self.is_thorough else "tempering"

    def _particles(self, structure: Structure) -> int:
        if self.is_thorough:
            return max(4096, 48 * structure.dim)
        return max(512 // min(structure.total_units, 4), 32 * structure.dim)

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the tempering, the search and the sampling."""
        cost = structure.cost if self.is_thorough else structure.shared_cost
        dim, count = structure.dim, moves(structure.dim, self.is_thorough)
        sampling = _sampling(cost, dim, tolerance, _FUNNEL if structure.has_funnel else _EASY)
        return (
            cost.of(count * self._particles(structure), count + _SEARCH_CALLS)
            + structure.search_seconds
            + sampling
        )

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        yield from self.together(structure, [rng], tolerance)[0]

    def together(self, structure: Structure, rngs: Streams, tolerance: float) -> list[Attempts]:
        """Temper, search and make the first round for all the units at once."""
        density, size, search = structure.density, self._particles(structure), structure.search
        if self.is_thorough:
            population = explored(density, rngs[0], size)
            search = ModeSearch.within(
                _THOROUGH * structure.search_seconds, density.cost, density.dim
            )
        else:
            population = smc.temper(density, rngs, size, stages=_QUICK_STAGES)
        found = [_failed(x) for x in population.log_evidence]
        if not len(reached := np.flatnonzero(np.isfinite(population.log_evidence))):
            return found
        rngs, tempered = [rngs[int(i)] for i in reached], population.log_evidence[reached]
        particles, own = population.points[reached], density.take(reached)
        density, x = adapted(own, particles.x)
        particles = particles if density is own else density.evaluate(x)
        components: Sequence[int] = _COMPONENTS[self.is_thorough]
        alive, levels = np.isfinite(particles.density), density.levels
        overall = mixture.fit(x, alive.astype(float), 1, rngs)
        most = None if structure.total_units > 1 and not self.is_thorough else 0
        modes = shared_search(density, rngs, particles, tempered, overall, search, most)
        if components[0] > 1 or len(levels):
            overall = mixture.fit(x, alive.astype(float), components[0], rngs, levels)
        size = importance.first_size(density.cost, density.dim) * min(components[0], _THOROUGH)
        first = {}
        if plain := [i for i, own in enumerate(modes) if not own and not structure.has_funnel]:
            some = density.take(plain), [rngs[i] for i in plain], overall[plain], particles[plain]
            first = dict(zip(plain, first_samples(*some, size), strict=True))

        def rounds(i: int) -> Attempts:
            unit, known = density.take([i]), particles[i, alive[i]]
            if not self.is_thorough and sum(mode.is_maximum for mode in modes[i]) > _MOST_LOST:
                raise NoEstimateError(
                    "Tempering lost several modes, and may have lost others.", Reason.SEVERAL_PEAKS
                )
            proposal = Adaptive.start(
                unit, overall[[i]], tempered[i], modes[i], components[1:], known
            )
            proposal = replace(proposal, is_defensive=structure.has_funnel)
            own = rngs[i], tolerance, size, first.get(i), _spare(structure)
            for estimate in importance.rounds(proposal, *own):
                yield Attempt(unit, _against(estimate, tempered[i], known.x.shape), searched=True)

        for i, unit in enumerate(reached):
            found[unit] = rounds(i)
        return found


def _failed(log_evidence: float) -> Attempts:
    yield from ()
    if log_evidence == -np.inf:
        raise NowhereError
    raise NoEstimateError("Tempering did not reach the posterior.", Reason.NOT_CONVERGED)


def _against(estimate: Estimate, tempered: float, shape: tuple[int, ...]) -> Estimate:
    """Doubt an estimate that lies further below the tempering's than that one's noise allows."""
    (particles, dim), gap = shape, tempered - estimate.log_evidence
    estimate = replace(estimate, diagnostics={**estimate.diagnostics, "smc_gap": gap})
    if gap > _TEMPERING_NOISE + _NOISE_PER_ENTRY * dim**2 / particles:
        return estimate.doubted(Reason.MISSED_MASS, f"tempering found {gap:.2g} nats more")
    return estimate


@dataclass(frozen=True)
class LaplaceMixture(Estimator):
    """Importance sampling from a Student mixture that starts as Laplace's Gaussian at each mode."""

    name: str = "peaks"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a density that has no discrete coordinate."""
        return None if structure.density.is_smooth else Reason.NO_GRADIENT

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the search and the sampling. Where tempering costs as little, it goes first."""
        cost, dim, seconds = structure.cost, structure.dim, structure.search_seconds
        sampling = _sampling(cost, dim, tolerance, _FUNNEL if structure.has_funnel else _EASY)
        return _searching(cost, dim, seconds) + sampling + 2 * seconds

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        # A centred scale has its peak at the bottom of a funnel.
        density, search = structure.density.non_centred(), structure.search
        proposal = Adaptive.around(
            density, all_modes(density, rng, search, highest(density, rng, search))
        )
        proposal = replace(proposal, is_defensive=structure.has_funnel, is_moved=True)
        size = importance.first_size(density.cost, density.dim)
        for estimate in importance.rounds(proposal, rng, tolerance, size, spare=_spare(structure)):
            yield Attempt(density, estimate, searched=True)


def hyperparameter_search(structure: Structure, conditional: Conditional) -> ModeSearch:
    """Plan the mode search over a hierarchy's hyperparameters."""
    cold = Cost(conditional.cost.point * _COLD, conditional.cost.call)
    search = ModeSearch.within(structure.search_seconds, cold, conditional.dim)
    return replace(search, exact=False, from_likelihood=False)


@dataclass(frozen=True)
class Hyperparameters(Estimator):
    """Importance sampling of the hyperparameters, and of the rest from its conditional Gaussian."""

    split: Split

    @property
    def name(self) -> str:  # type: ignore[override]
        """What the list of attempts calls it."""
        return str(self.split)

    def declines(self, structure: Structure) -> Reason | None:
        """Take a smooth density that has something left, given its hyperparameters."""
        if not structure.density.is_smooth:
            return Reason.NO_GRADIENT
        names = structure.hyperparameters[self.split]
        is_repeat = (
            self.split is Split.SCALARS and names == structure.hyperparameters[Split.GAUSSIAN]
        )
        if self.split is not Split.SEPARABLE and not structure.heavy_tailed <= {*names}:
            return Reason.HEAVY_TAIL
        is_left = structure.dim - len(structure.columns(names)) > 1
        return None if is_left and not is_repeat else Reason.NO_HIERARCHY

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Suppose that the Hessian is diagonal. The attempts begin with a better forecast."""
        newton = structure.cost * (3 * GRADIENT_COST)
        if self.split is Split.SEPARABLE:
            newton = Cost(newton.point * len(KNOTS) / 2, newton.call * 2)
        return GRADIENT_BUILD + self._forecast(structure, newton, tolerance)

    def _forecast(self, structure: Structure, newton: Cost, tolerance: float) -> float:
        names, cost = structure.hyperparameters[self.split], structure.cost
        if not (count := len(structure.columns(names))):
            tuning = cost.of(warp.DRAWS * GRADIENT_COST) + newton.of(64, 16)
            search = _searching(cost, structure.dim, 3 * structure.search_seconds)
            return search + tuning + _sampling(cost * 2, 0, tolerance)
        # Newton's method takes more steps where vectors multiply each other.
        newton *= 3 if self.split is Split.SCALARS else 1
        easy = _FUNNEL if any({*pair} <= {*names} for pair in structure.funnels) else _HYPER
        sampling = _sampling(newton, count, tolerance, easy)
        return _searching(newton, count, structure.search_seconds) + sampling

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        names, density = structure.hyperparameters[self.split], structure.density.non_centred()
        conditional = Conditional.of(
            density, density.changed(held=names), structure.columns(names), rng
        )
        if self.split is Split.SEPARABLE:
            if len(conditional.pattern.probes) > 1:
                raise NoEstimateError("", Reason.NO_HIERARCHY)
            conditional = replace(conditional, is_traced=not conditional.is_gaussian)
        cost, dim, outer = conditional.cost, conditional.dim, None
        yield self._forecast(structure, cost, tolerance)
        if dim:
            search = hyperparameter_search(structure, conditional)
            first = highest(conditional, rng, search)
            if conditional.reference is not None:
                conditional = conditional.frozen(first.x, rng)
                first = best_mode(conditional, first.x[None], first.widths, search)
            outer = Adaptive.around(conditional, all_modes(conditional, rng, search, first))
        proposal = Hierarchical.of(conditional, outer, rng)
        size = importance.first_size(proposal.cost, dim)
        yield proposal.cost.of(size)
        for estimate in importance.rounds(proposal, rng, tolerance, size):
            x = estimate.points.x
            is_final = estimate.doubt is None and estimate.se <= tolerance
            if is_final and not conditional.is_gaussian:
                estimate = proposal.checked(estimate, rng)
            points = replace(estimate.points, x=x[:, dim:])
            yield Attempt(density, replace(estimate, points=points), searched=dim > 0)
            if is_final and estimate.doubt is not None:
                return
