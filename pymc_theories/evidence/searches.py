"""The routes that search for a posterior's mass, and then sample it by importance."""

from dataclasses import replace

import numpy as np

from pymc_theories.density.reshaping import adapted, hyperparameters, non_centred
from pymc_theories.density.target import Density
from pymc_theories.estimators import importance, smc
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    Streams,
    resample,
)
from pymc_theories.estimators.collapsed import Collapsed
from pymc_theories.estimators.modes import all_peaks, missed_modes, sketch, unaccounted
from pymc_theories.estimators.proposal import fit
from pymc_theories.evidence.routes import Attempt, Route, explored, has_gradient

_MOST_AROUND_PEAK = 400
_QUICK_STAGES = 120
_MOST_SPARSE_PROBES, _MOST_PROBES = 9, 32
"""The gradients that a sparse Hessian, and any Hessian, may cost."""
_MOST_UNEXPLORED = 0.02
_PARTICLES, _CHECKING_STARTS = 2048, 256
"""The draws that stand for an estimate's mass, and the starts of the search that checks it."""


def quick_search(density: Density, rngs: Streams, effort: Effort, search: int) -> list[Route]:
    """Temper a few particles for all units at once, and sample around what they find."""
    size = max(256 * min(search, 2), 32 * density.dim)
    population = smc.temper(density, rngs, size, stages=_QUICK_STAGES)
    return _importance(density, rngs, population, 256 * search, (1, 4, 8), effort, most_missed=2)


def quick_alone(density: Density, rng: np.random.Generator, effort: Effort, search: int) -> Route:
    """Search one unit as `quick_search` does, but only once the route is followed."""
    yield from quick_search(density, [rng], effort, search)[0]


def _importance(
    density: Density,
    rngs: Streams,
    population: smc.Population,
    starts: int,
    components: tuple[int, ...],
    effort: Effort,
    most_missed: float = np.inf,
) -> list[Route]:
    """Search around each unit's tempered particles, and start importance sampling from them."""
    routes: list[Route] = [iter(())] * len(density)
    reached = np.flatnonzero(np.isfinite(population.log_evidence))
    if not len(reached):
        return routes
    streams, tempered = [rngs[int(i)] for i in reached], population.log_evidence[reached]
    particles, own = population.points[reached], density.take(reached)
    framed, x = adapted(own, particles.x)
    particles = particles if framed is own else framed.evaluate(x)
    overall = fit(x, np.isfinite(particles.density).astype(float), 1, streams)
    modes = missed_modes(framed, streams, particles, tempered, overall, starts)

    def route(i: int) -> Route:
        unit, alive = framed.take([i]), particles[i, np.isfinite(particles.density[i])]
        for estimate in importance.rounds(
            unit, streams[i], alive, modes[i], tempered[i], components, effort
        ):
            if sum(mode.is_summit for mode in modes[i]) > most_missed:
                doubt = "tempering lost several modes, and may have lost others"
                yield Attempt(unit, replace(estimate, doubt=doubt))
                return
            checked = _checked_against(estimate, tempered[i], len(alive.x), unit.dim)
            yield Attempt(unit, checked, searched=True)

    for i, unit in enumerate(reached):
        routes[unit] = route(i)
    return routes


def _checked_against(estimate: Estimate, tempered: float, particles: int, dim: int) -> Estimate:
    """Doubt an estimate that lies further below the tempering's than that one's noise allows."""
    gap = tempered - estimate.log_evidence
    diagnostics = {**estimate.diagnostics, "smc_gap": gap}
    doubt = f"tempering found {gap:.2g} nats more" if gap > 3 + 4 * dim**2 / particles else None
    return replace(estimate, diagnostics=diagnostics, doubt=estimate.doubt or doubt)


def thorough_search(density: Density, rng: np.random.Generator, effort: Effort) -> Route:
    """Temper many particles, from beyond the prior if need be, and sample around them."""
    population = explored(density, rng, max(4096, 48 * density.dim))
    yield from _importance(density, [rng], population, 4096, (12, 24, 48), effort)[0]


def accounted(route: Route, rng: np.random.Generator, effort: Effort, recover: bool) -> Route:
    """Doubt each estimate that leaves out the mass around some mode, or around a point seen before.

    With `recover`, importance sampling then goes on from its draws and from those modes.
    """
    earlier: dict[int, tuple[Density, np.ndarray]] = {}
    for attempt in route:
        density, estimate = attempt.density, attempt.estimate
        points, modes = estimate.points[estimate.weights > 0], []
        seen = [density.adopt(*x) for key, x in earlier.items() if key != id(density)]
        earlier[id(density)] = density, points.x[None, [points.density.argmax()]]
        is_final = estimate.doubt is None and estimate.se <= effort.tolerance
        if is_final and (seen or not attempt.searched):
            particles = estimate.points[resample(estimate.weights, _PARTICLES, rng)]
            overall = fit(particles.x[None], np.ones((1, _PARTICLES)), 1, [rng], density.levels)
            [modes] = missed_modes(
                density,
                [rng],
                particles[None],
                np.array([estimate.log_evidence]),
                overall,
                _CHECKING_STARTS,
                np.concatenate(seen, 1) if seen else None,
            )
        lost = unaccounted(density, rng, estimate, modes) - estimate.log_evidence
        if not lost > np.log(max(estimate.se, 1e-3)):
            yield attempt
            continue
        doubt = f"it leaves out a mode that adds at least {np.logaddexp(0, lost):.3g} nats"
        yield replace(attempt, estimate=replace(estimate, doubt=doubt))
        if not recover:
            return
        found = importance.rounds(
            density, rng, particles, modes, estimate.log_evidence, (1, 4, 8), effort
        )
        yield from (Attempt(density, x, searched=True) for x in found)


def around_peaks(density: Density, rng: np.random.Generator, effort: Effort) -> Route:
    """Sample by importance from Laplace's Gaussians onwards, if searches agree on a few peaks."""
    if density.dim > _MOST_AROUND_PEAK:
        return
    # A centred scale has its peak at the bottom of a funnel.
    density = non_centred(density)
    if not (modes := all_peaks(density, rng)) or (found := sketch(density, modes[0], rng)) is None:
        return
    if len(modes) == 1 and density.framed:
        density, x = adapted(density, found.x[None])
        found, modes = density.evaluate(x)[0], []
    # The peaks' own Gaussians take most of the first draws.
    log_mass = modes[0].log_mass - 2 if modes else 0.0
    for estimate in importance.rounds(density, rng, found, modes, log_mass, (1, 4, 8), effort):
        yield Attempt(density, estimate)


def collapsing(density: Density, rng: np.random.Generator, effort: Effort, sparse: bool) -> Route:
    """Sample the hyperparameters, and the rest given those, if their Hessian is `sparse` or not."""
    outer, density = hyperparameters(density), non_centred(density)
    if not len(outer) or not has_gradient(density):
        return
    search = Collapsed.of(density, outer, rng)
    # A nearly full Hessian is no sign of a hierarchy, however small it is.
    is_sparse = search.probes <= min(_MOST_SPARSE_PROBES, len(search.inner) / 2)
    if is_sparse != sparse or search.probes > _MOST_PROBES:
        return
    population = smc.temper(search, [rng], max(128, 32 * search.dim))
    particles, [tempered] = population.points, population.log_evidence
    if not np.isfinite(tempered):
        return
    some = particles.x[0, rng.permutation(particles.x.shape[1])[:32]]
    search = replace(search, start=np.median(search.peaks(some).x[:, search.inner], 0))
    if not search.has_one_peak(some, rng):
        return
    overall = fit(particles.x, np.ones(particles.density.shape), 1, [rng])
    [modes] = missed_modes(search, [rng], particles, population.log_evidence, overall, 128)
    weighted = search.weighted(some, rng)
    start = replace(weighted.evaluate(particles.x), x=particles.x)[0]
    for estimate in importance.rounds(weighted, rng, start, modes, tempered, (1, 3), effort):
        # Where Newton's method fails the weights show no mass, so look at the posterior's fringe.
        x = estimate.points.x[resample(estimate.weights, 256, rng), : search.dim]
        if search.unexplored(x.mean(0) + 1.5 * (x - x.mean(0))) > _MOST_UNEXPLORED:
            return
        points = replace(estimate.points, x=estimate.points.x[:, search.dim :])
        yield Attempt(density, replace(estimate, points=points), searched=True)
