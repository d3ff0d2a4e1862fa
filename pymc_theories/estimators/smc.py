"""Sequential Monte Carlo from the base distribution to the posterior.

Particles follow ``base^(1 - beta) density^beta`` as beta goes from 0 to 1 (Del Moral, Doucet &
Jasra 2006). Each stage reweights them by ``(density / base)^increment``, resamples them, and moves
them by Metropolis steps. The product of the stages' mean weights estimates the evidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_theories.estimators.base import (
    Estimate,
    NoEstimateError,
    NowhereError,
    Points,
    Reason,
    Streams,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    pool_replicates,
    resample,
)
from pymc_theories.estimators.moves import Mover
from pymc_theories.estimators.proposals import mixture

_TARGET_EFFICIENCY = 0.5
"""The share of the effective sample that each increment of beta keeps."""
_MOST_STAGES = 1000
_MOST_TRIES = 2**18
_REPLICATES = 16
_MOST_SCATTER = 0.5
"""Runs that scatter more are skewed, and their spread understates the error."""
_BRACKET, _BISECTIONS = 8, 7
"""The range of the log increment that is searched, and how often that range is halved."""
_BETTER = 1.3
"""The better particles are the best so many times the wanted effective sample."""
_LEAST_INDEPENDENCE, _MOST_INDEPENDENCE = 0.1, 0.9
"""The bounds on the chance of an independence move, which follows its acceptance rate."""
_MOST_COORDINATES = 2**15
"""The particles of a run stop growing for precision once they hold so many coordinates."""


@dataclass(frozen=True)
class Population:
    """Each unit's particles at the end of tempering."""

    points: Points
    log_evidence: np.ndarray
    """NaN where the posterior was not reached, and -inf where no draw had any density."""
    plan: list[tuple[Mover, int]]
    """For a single unit, each stage's kernel and its number of steps."""


def temper(
    target: Target,
    rngs: Streams,
    size: int,
    components: int = 1,
    mixing: float = 0.6,
    stages: int = _MOST_STAGES,
) -> Population:
    """Carry `size` particles to each unit's posterior, choosing temperatures and moves on the way.

    Each stage moves the particles until their correlation with where they began falls to
    ``1 - mixing``. Units advance by themselves, and leave the batch when they finish.
    """
    points, log_evidence = _start(target, rngs, size)
    beta, independence_chance = np.zeros(len(target)), np.full(len(target), _MOST_INDEPENDENCE)
    plan = []
    for _ in range(stages):
        units = np.flatnonzero((beta < 1) & np.isfinite(log_evidence))
        if not len(units):
            break
        streams, current = [rngs[int(unit)] for unit in units], points[units]
        log_ratio = _log_ratio(current)
        increment = _next_increment(log_ratio, 1 - beta[units])
        beta[units] = np.where(increment < 1 - beta[units], beta[units] + increment, 1.0)
        log_evidence[units] += log_mean_exp(increment[:, None] * log_ratio)
        weights = normalise(increment[:, None] * log_ratio)
        fitted = mixture.fit(current.x, weights, components, streams, target.levels)
        current = _resampled(current, weights, streams)
        mover = Mover(beta[units], fitted, current.x.copy(), independence_chance[units])
        steps, accepted = _mix(mover, target.take(units), current, streams, mixing)
        points[units], independence_chance[units] = (
            current,
            np.clip(4 * accepted, _LEAST_INDEPENDENCE, _MOST_INDEPENDENCE),
        )
        if len(target) == 1:
            plan.append((mover, steps))
    log_evidence[(beta < 1) & np.isfinite(log_evidence)] = np.nan
    return Population(points, log_evidence, plan)


def _start(target: Target, rngs: Streams, size: int) -> tuple[Points, np.ndarray]:
    """Draw from the base where the density is not zero, and find the log share of such draws."""
    points = target.evaluate(target.draw(rngs, size))
    log_share = np.zeros(len(target))
    for unit in np.flatnonzero(np.isfinite(_log_ratio(points)).mean(-1) < 0.5).tolist():
        alone, found, tried = target.take([unit]), list[Points](), 0
        while sum(len(part.x) for part in found) < size and tried < _MOST_TRIES:
            more = alone.evaluate(alone.draw([rngs[unit]], 8 * size))
            found.append(more[np.isfinite(_log_ratio(more))])
            tried += 8 * size
        alive = Points.join(found)
        log_share[unit] = np.log(len(alive.x) / tried)
        if len(alive.x):
            points[unit] = alive[np.arange(size) % len(alive.x)]
    return points, log_share


def _log_ratio(points: Points) -> np.ndarray:
    return np.where(np.isfinite(points.base), points.density - points.base, -np.inf)


def _next_increment(log_ratio: np.ndarray, remaining: np.ndarray) -> np.ndarray:
    """Find the increment of beta that leaves the target efficiency, by bisection on a log scale.

    Only the particles that have a density count. The rule is that of Jasra et al. (2011).
    """
    log_ratio = log_ratio - log_ratio.max(-1, keepdims=True)
    wanted = _TARGET_EFFICIENCY * np.isfinite(log_ratio).sum(-1)
    fits = effective_size(np.exp(remaining[:, None] * log_ratio)) >= wanted
    if fits.all():
        return remaining
    # An increment of 1 / (the spread of the better particles) barely changes their weights.
    spread = -np.take_along_axis(
        np.sort(log_ratio), -np.ceil(_BETTER * wanted).astype(int)[:, None], -1
    )
    high = np.log(remaining)
    low = np.minimum(-np.log(2 * spread[:, 0]), high)
    high = np.minimum(high, low + _BRACKET)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        enough = effective_size(np.exp(np.exp(middle)[:, None] * log_ratio)) >= wanted
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return np.where(fits, remaining, np.exp(low))


def _resampled(points: Points, weights: np.ndarray, rngs: Streams) -> Points:
    picks = [resample(row, len(row), rng) for row, rng in zip(weights, rngs, strict=True)]
    return points[np.arange(len(picks))[:, None], np.array(picks)]


def _mix(
    mover: Mover, target: Target, points: Points, rngs: Streams, mixing: float
) -> tuple[int, np.ndarray]:
    """Move points in place. Return the steps taken, and the independence moves' acceptance."""
    origin = mover.proposal.whiten(points.x)
    spread = origin.var(1).sum(-1)
    accepted = mover.step(target, points, rngs)
    units, steps = np.arange(len(target)), 1
    # An independence move forgets where a point was, even if isolated modes keep it near.
    stays = 1 - accepted * mover.independence_chance
    while steps < (8 + 4 * target.dim) * mixing / (1 - mixing):
        travel = mover.proposal[units].whiten(points.x[units]) - origin[units]
        is_near = np.square(travel).mean(1).sum(-1) < 2 * mixing * spread[units]
        units = units[is_near & (stays[units] ** steps > (1 - mixing) ** 2)]
        if not len(units):
            break
        slow = points[units]
        mover[units].step(target.take(units), slow, [rngs[unit] for unit in units])
        points[units] = slow
        steps += 1
    return steps, accepted


def explore(target: Target, rng: np.random.Generator, size: int) -> Population:
    """Temper a single unit thoroughly, with kernels that can hold several modes."""
    population = temper(
        target, [rng], size, components=int(np.clip(size // 256, 4, 16)), mixing=0.8
    )
    if population.log_evidence[0] == -np.inf:
        raise NowhereError
    if np.isnan(population.log_evidence[0]):
        raise NoEstimateError(
            f"Tempering did not reach the posterior in {_MOST_STAGES} stages. Check that the "
            "posterior is proper, and that the prior is on the scale of the data."
        )
    return population


def _pilot_size(target: Target) -> int:
    """Give enough particles to fit mixtures of several components."""
    return max(2048, 48 * target.dim)


def runs(target: Target, rng: np.random.Generator, tolerance: float) -> Iterator[Estimate]:
    """Yield ever better estimates of one unit's evidence, from independent runs of a fixed plan.

    A pilot run chooses the temperatures and kernels. The runs that count follow them unchanged,
    so that each is unbiased for the evidence, and their spread is its error.
    """
    least, size, found = _pilot_size(target), 256, np.empty(0)
    pilot = explore(target, rng, least)
    while True:
        more, points = _replay(target, rng, pilot.plan, size)
        found = np.append(found, more)
        log_evidence, se = pool_replicates(found)
        steady = bool(np.std(found) < _MOST_SCATTER)
        grow = not steady or (se > 2 * tolerance and size * target.dim < _MOST_COORDINATES)
        moves = 1 + sum(steps for _, steps in pilot.plan)
        needs = target.cost.of(moves * size * _REPLICATES * (6 if grow else 1), moves)
        diagnostics = {"stages": len(pilot.plan), "particles": size, "runs": len(found)}
        weights = normalise(np.repeat(more, size))
        estimate = Estimate(
            "smc", "estimate", log_evidence, se, points, weights, diagnostics, needs=needs
        )
        doubt = f"independent SMC runs scatter by {np.std(found):.2g} nats"
        yield estimate if steady else estimate.doubted(Reason.CHAINS_DISAGREE, doubt)
        if grow:
            # A small pilot can lose a mode, and then none of its kernels leads there.
            size, found = 4 * size, found[:0]
            pilot = explore(target, rng, max(least, 8 * size))


def _replay(
    target: Target, rng: np.random.Generator, plan: list[tuple[Mover, int]], size: int
) -> tuple[np.ndarray, Points]:
    """Run the plan several times side by side. Return each run's log evidence, and all points."""
    points = target.evaluate(target.draw([rng], _REPLICATES * size))
    log_evidence, beta = np.zeros(_REPLICATES), 0.0
    for mover, steps in plan:
        log_weights = (mover.beta[0] - beta) * _log_ratio(points).reshape(_REPLICATES, size)
        log_evidence += log_mean_exp(log_weights)
        picks = [
            resample(row, size, rng) + i * size for i, row in enumerate(normalise(log_weights))
        ]
        points, beta = points[:, np.concatenate(picks)], mover.beta[0]
        for _ in range(steps):
            mover.step(target, points, [rng])
    return log_evidence, points[0]


def chains(target: Target, rng: np.random.Generator, count: int) -> Iterator[np.ndarray]:
    """Yield Markov chains on one unit's posterior, each time four times as long.

    They start from tempered particles and use the last stage's kernel, thinned by half the steps
    that it needed to mix.
    """
    population = explore(target, rng, _pilot_size(target))
    mover, steps = population.plan[-1]
    points = population.points[:, rng.choice(population.points.x.shape[1], count, replace=False)]
    draws: list[np.ndarray] = []
    while True:
        for _ in range(3 * len(draws) or 192):
            for _ in range(-(-steps // 2)):
                mover.step(target, points, [rng])
            draws.append(points.x[0].copy())
        yield np.stack(draws, 1)
