"""What a route from a density to an estimate is, and those by SMC and bridge sampling."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pymc_theories.density.reshaping import adapted
from pymc_theories.density.softened import Softened
from pymc_theories.density.target import Density
from pymc_theories.estimators import smc
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    NoEstimateError,
    NowhereError,
)
from pymc_theories.estimators.bridge import bridge
from pymc_theories.estimators.wide import Widened
from pymc_theories.evidence import nuts

FEW_DIMENSIONS = 32
"""Up to here importance sampling comes first. Beyond, gradients repay their compile time."""
_MOST_DIVERGENCES = 0.005

type Route = Iterator[Attempt]


@dataclass(frozen=True)
class Attempt:
    """An estimate, and the single unit's density in whose coordinates its points lie."""

    density: Density
    estimate: Estimate
    searched: bool = False
    """Whether the estimator has itself looked for other modes."""


def exact(density: Density) -> list[Attempt]:
    """Evaluate a density that has no coordinates left."""
    points = density.evaluate(np.empty((len(density), 1, 0)))
    return [
        Attempt(
            density.take([i]), Estimate("exact", "exact", float(value), 0.0, points[i], np.ones(1))
        )
        for i, [value] in enumerate(points.density)
    ]


def settle(route: Route, effort: Effort) -> Attempt:
    """Follow a route to its first sound estimate within the tolerance, or else return its best.

    Missed mass only ever lowers an estimate. So one that lies well below an earlier one is unsound.
    """
    best, floor, failure = None, -np.inf, None
    try:
        for attempt in route:
            estimate = attempt.estimate
            if estimate.doubt is None and estimate.log_evidence + 4 * estimate.se < floor:
                gap = floor - estimate.log_evidence
                estimate = replace(
                    estimate, doubt=f"an independent estimate was {gap:.2g} nats higher"
                )
            if estimate.doubt is None and estimate.se <= effort.tolerance:
                return attempt
            if estimate.se < 0.25 and estimate.method != "bridge":
                floor = max(floor, estimate.log_evidence - 5 * estimate.se - 0.01)
            if best is None or _rank(estimate) < _rank(best.estimate):
                best = replace(attempt, estimate=estimate)
            if attempt.density.spent[0] > effort.budget:
                break
    except NoEstimateError as error:
        failure = error
    if best is None:
        raise failure or NoEstimateError("No estimator could start.")
    return best


def _rank(estimate: Estimate) -> tuple[bool, float]:
    return estimate.doubt is not None, estimate.se


def has_gradient(density: Density) -> bool:
    """Tell whether a density can be differentiated."""
    return density.has_gradient


def reachable(density: Density, rng: np.random.Generator) -> Density:
    """Soften the hard constraints if hardly any draw from the prior meets them."""
    inside = np.isfinite(density.evaluate(density.draw([rng], 1024)).density).mean()
    return density if inside > 0.01 or density.summation is not None else Softened.of(density)


def explored(density: Density, rng: np.random.Generator, size: int) -> smc.Population:
    """Temper one unit thoroughly, through its hard constraints and from beyond the prior."""
    for widen in (False, True):
        softened = reachable(density, rng)
        with suppress(NowhereError):
            population = smc.explore(Widened.of(softened, [rng]) if widen else softened, rng, size)
            if np.isfinite(density.evaluate(population.points.x).density).all():
                return population
    raise NowhereError


def _framed(density: Density, rng: np.random.Generator) -> Density:
    if not density.framed:
        return density
    return adapted(density, explored(density, rng, max(512, 32 * density.dim)).points.x)[0]


def by_smc(density: Density, rng: np.random.Generator, effort: Effort) -> Route:
    """Estimate by SMC alone."""
    density = _framed(density, rng)
    estimate = smc.smc(reachable(density, rng), rng, effort)
    x = estimate.points.x[estimate.weights > 0]
    if not np.isfinite(density.evaluate(x[None]).density).all():
        raise NowhereError  # The runs ended outside a constraint, at its penalty.
    yield Attempt(density, estimate)


def by_nuts(density: Density, rng: np.random.Generator, effort: Effort) -> Route:
    """Estimate by bridge sampling from NUTS's draws."""

    def attempts() -> Route:
        if not has_gradient(density):
            return
        for framed, draws, diverged in nuts.chains(density, rng):
            yield Attempt(
                framed, with_divergences(bridge(framed, rng, draws, effort.tolerance), diverged)
            )

    return _while_promising(attempts(), effort)


def by_bridge(density: Density, rng: np.random.Generator, effort: Effort) -> Route:
    """Estimate by bridge sampling from draws of our own."""
    if density.dim > FEW_DIMENSIONS and has_gradient(density):
        return by_nuts(density, rng, effort)
    density = _framed(density, rng)
    chains = smc.chains(reachable(density, rng), rng, 64)
    return _while_promising(
        (Attempt(density, bridge(density, rng, x, effort.tolerance)) for x in chains), effort
    )


def _while_promising(attempts: Iterable[Attempt], effort: Effort) -> Route:
    """Stop lengthening chains once they stay unsound, or the budget cannot cover what is needed."""
    for count, attempt in enumerate(attempts):
        yield attempt
        estimate, spent = attempt.estimate, attempt.density.spent[0]
        hopeless = spent * (estimate.se / effort.tolerance) ** 2 > 16 * effort.budget
        if hopeless or estimate.diagnostics["rhat"] > 1.3 or (estimate.doubt and count):
            return


def with_divergences(estimate: Estimate, share: float) -> Estimate:
    """Record how often NUTS diverged, and doubt the estimate if it was often."""
    doubt = f"{share:.1%} of NUTS's draws diverged" if share > _MOST_DIVERGENCES else None
    diagnostics = {**estimate.diagnostics, "divergences": share}
    return replace(estimate, diagnostics=diagnostics, doubt=estimate.doubt or doubt)
