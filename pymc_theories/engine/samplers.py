"""The fallbacks: bridge sampling from Markov chains, and sequential Monte Carlo."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine import nuts
from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.structure import Structure
from pymc_theories.engine.tempering import framed, moves, reachable
from pymc_theories.estimators import hmc, smc
from pymc_theories.estimators.base import (
    GRADIENT_BUILD,
    GRADIENT_COST,
    Estimate,
    NoEstimateError,
    NowhereError,
    Reason,
)
from pymc_theories.estimators.bridge import bridge
from pymc_theories.estimators.hierarchy.standardised import Standardised
from pymc_theories.estimators.search.multistart import moderate_points

_MOST_DIVERGENCES = 0.005
_MULTIMODAL_RHAT = 1.3
"""Chains this far apart are in different modes, and longer ones would stay there."""
_CANDIDATES = 8
"""Each chain starts from the best of this many points."""
_LARGEST_LOG_DENSITY = 1e15
"""Beyond this a log density has no digits left for a trajectory to follow."""
_TRANSITIONS, _STEPS = 300, 6
"""About how many transitions each Hamiltonian chain makes, and how many steps each takes."""
_USUAL_ERROR = 0.02
"""The standard error that chains of the usual length reach."""
_PILOT, _FIRST, _FURTHER = 30, 150, 60
"""Each chain's draws: to fit the spreads to, for a first estimate, and at least for a later one."""
_MARGIN, _MOST_GROWTH = 1.15, 8
"""A bridge is costly, so chains grow a little more than its error asks, lest another be needed."""
_CAREFUL = 0.97
"""The acceptance rate at which chains are tuned again if they diverge."""

type GrowingChains = Iterator[tuple[Density, np.ndarray, float]]
"""A density, ever longer chains in its coordinates, and the share of draws that diverged."""


def with_divergences(estimate: Estimate, share: float) -> Estimate:
    """Record how often the sampler diverged, and doubt the estimate if it was often."""
    estimate = replace(estimate, diagnostics={**estimate.diagnostics, "divergences": share})
    if share > _MOST_DIVERGENCES:
        return estimate.doubted(Reason.DIVERGENCES, f"{share:.1%} of the sampler's draws diverged")
    return estimate


def _bridged(
    chains: GrowingChains, structure: Structure, rng: np.random.Generator, tolerance: float
) -> Attempts:
    """Bridge from ever longer chains, until they stay unsound."""
    start = structure.density.seconds[0]
    doubts, wanted, earlier = 0, 0.0, (start, 0)
    for density, draws, diverged in chains:
        if (length := draws.shape[1]) < wanted:
            yield (wanted - length) * (density.seconds[0] - earlier[0]) / (length - earlier[1])
            continue
        estimate = bridge(density, rng, draws, tolerance, structure.drivers)
        estimate, seconds = with_divergences(estimate, diverged), density.seconds[0]
        shortfall = max((estimate.se / tolerance) ** 2, 2.0 if estimate.doubt else 1.25)
        wanted, earlier = length * min(_MARGIN * shortfall, _MOST_GROWTH), (seconds, length)
        yield Attempt(density, replace(estimate, needs=(seconds - start) * (shortfall - 1) / 2))
        doubts += estimate.doubt is not None
        if doubts > 2 or (estimate.diagnostics["rhat"] > _MULTIMODAL_RHAT and doubts > 1):
            return


def _starts(density: Density, rng: np.random.Generator, count: int) -> np.ndarray:
    """Spread the chains over the prior, so that those in different modes go on to disagree."""
    x = moderate_points(density, rng, count * _CANDIDATES)[0]
    x = rng.permutation(np.vstack([density.initial()[0], x])[: len(x)])
    logps = density.evaluate(x[None]).density[0]
    safe = x[logps.argmax()]
    x = x[logps.reshape(count, -1).argmax(-1) + _CANDIDATES * np.arange(count)]
    for _ in range(_CANDIDATES):
        if (found := density.gradient(x[None])) is None:
            raise NoEstimateError("The density has no gradient.", Reason.NO_GRADIENT)
        [value], [slope] = found
        is_fair = np.isfinite(slope).all(-1) & (abs(value) < _LARGEST_LOG_DENSITY)
        if is_fair.all():
            return x
        x[~is_fair] = safe + (x[~is_fair] - safe) / 8
    raise NowhereError


@dataclass(frozen=True)
class Hamiltonian(Estimator):
    """Bridge sampling from many Hamiltonian chains that move as one batch."""

    name: str = "HMC"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a smooth density."""
        return None if structure.density.is_smooth else Reason.NO_GRADIENT

    def _count(self, structure: Structure) -> int:
        """Run as many chains as make a batch worth its overhead."""
        return int(np.clip(2 * structure.cost.call / structure.cost.point, 32, 128))

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the steps."""
        calls = (
            _TRANSITIONS
            * _STEPS
            * max((_USUAL_ERROR / tolerance) ** 2, 1)
            * (1 + structure.dim / 200)
        )
        points = calls * self._count(structure)
        return GRADIENT_BUILD + GRADIENT_COST * structure.cost.of(points, calls)

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        return _bridged(self._chains(structure, rng), structure, rng, tolerance)

    def _chains(self, structure: Structure, rng: np.random.Generator) -> GrowingChains:
        density = structure.density.non_centred()
        chains = hmc.Chains.start(density, _starts(density, rng, self._count(structure)))
        chains, outward = chains.approached(rng, 2).tuned(rng, 1), lambda x: x
        for _ in range(2 if len(structure.drivers) else 0):
            chains, draws, _ = chains.sample(rng, _PILOT)
            x = outward(draws)
            target = Standardised.fit(density, x, structure.drivers)
            chains, outward = (
                hmc.Chains.among(target, target.inward(x)).tuned(rng, 0),
                target.outward,
            )
        chains, kept, diverged = (
            chains.tuned(rng, 1),
            np.empty((len(chains.x), 0, density.dim)),
            0.0,
        )
        while kept.size < nuts.MOST_STORED:
            length = max(kept.shape[1] // 4, _FURTHER) if kept.size else _FIRST
            chains, draws, share = chains.sample(rng, length)
            if share > _MOST_DIVERGENCES / 2 and not kept.size and chains.accept < _CAREFUL:
                chains = replace(chains, accept=_CAREFUL).tuned(rng, 1)
                continue
            diverged = (diverged * kept.shape[1] + share * length) / (kept.shape[1] + length)
            kept = np.concatenate([kept, outward(draws)], 1)
            yield density, kept, diverged


@dataclass(frozen=True)
class Nuts(Estimator):
    """Bridge sampling from nutpie's chains, on a density that Numba compiles."""

    name: str = "NUTS"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a smooth density that is one expression."""
        density = structure.density
        if density.summation is not None or density.folding is not None:
            return Reason.NOT_COMPILABLE
        return None if density.is_smooth else Reason.NO_GRADIENT

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the compiling and the steps."""
        steps = nuts.CHAINS * 1000 * 32 * max((_USUAL_ERROR / tolerance) ** 2, 1)
        return nuts.COMPILE_SECONDS + steps * nuts.step_seconds(structure.cost)

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        density = structure.density.non_centred()
        starts = _starts(density, rng, nuts.CHAINS)
        yield from _bridged(nuts.chains(density, rng, starts), structure, rng, tolerance)


@dataclass(frozen=True)
class Metropolis(Estimator):
    """Bridge sampling from chains that start at tempered particles, and need no gradient."""

    name: str = "Metropolis"

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the moves, of which each draw needs more in more dimensions."""
        return structure.cost.of(2048 * moves(structure.dim, True) * (structure.dim / 16) ** 2)

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        density = framed(structure.density, rng)
        chains = smc.chains(reachable(density, rng), rng, 64)
        yield from _bridged(((density, x, 0.0) for x in chains), structure, rng, tolerance)


@dataclass(frozen=True)
class Smc(Estimator):
    """Independent runs of sequential Monte Carlo."""

    name: str = "SMC"

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Add up the moves. Each stage adds to the variance, and stages grow with the dimension."""
        count = moves(structure.dim, True)
        particles = 2048 + max(4096, 4 * structure.dim / tolerance**2)
        return structure.cost.of(count * particles, 2 * count)

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        density = framed(structure.density, rng)
        for estimate in smc.runs(reachable(density, rng), rng, tolerance):
            x = estimate.points.x[estimate.weights > 0]
            if not np.isfinite(density.evaluate(x[None]).density).all():
                raise NowhereError  # The runs ended outside a constraint, at its penalty.
            yield Attempt(density, estimate)
