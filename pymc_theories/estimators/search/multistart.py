"""Find one unit's modes by multistart optimisation, where tempering would take too many points.

BFGS runs from the model's initial point and from the best of many others. Further rounds start on
the far side of valleys, until one finds no new mode with mass.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_theories.estimators.base import (
    NoEstimateError,
    NowhereError,
    Reason,
    Target,
    quartile_spread,
)
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import (
    NEGLIGIBLE,
    Ends,
    Mode,
    ModeSearch,
    measured,
    modes_with_mass,
    other_peaks,
)
from pymc_theories.estimators.search.optimiser import maximise_from_several

_ITERATIONS = 400
"""The first searches may be long, since they start far from any mass."""
PRIOR_STARTS = 6
"""The most searches that start from plain draws of the prior, with no valley in sight."""
_SHIFTS = np.array([-10.0, -7.0, -4.0, -2.0, 3.0, 6.0])
"""Added to every coordinate of a start, these try other orders of magnitude for all the scales."""
_MULTIMODAL_RUNS, _MULTIMODAL_SECONDS = 12, 1.5
"""The searches that a density with lesser peaks gets, unless they take longer than this."""
_MOST_ROUNDS = 8
"""The rounds in which new modes must run out."""
_DISTANCES = 4 * 1.7 ** np.arange(12)
"""Where each axis is probed for a shoulder, in standard deviations."""
_SHOULDER = 3.0
"""A Student's tails cover a density that lies up to this many nats above its Gaussian."""


def moderate_points(target: Target, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
    """Spread points from the origin to the prior's bulk. Also give a modest step for each axis.

    Under a vague prior such as Gamma(0.001, 0.001), the density of almost every draw underflows.
    """
    x = target.draw([rng], max(count, 64))[0]
    [centre], [scale] = quartile_spread(x)
    reach, pull = np.minimum(scale, 1.0), np.array([2.0, 0.0, 1.0, 0.5])[np.arange(count) % 4, None]
    anchors = np.clip(0.0, centre - pull * scale, centre + pull * scale)
    offsets, fraction = np.nan_to_num(x[:count] - centre), np.linspace(0, 1, count)[:, None]
    offsets *= np.where(pull > 0, reach / scale, 1.0)
    return anchors + fraction * offsets, reach


def first_starts(
    target: Target, rng: np.random.Generator, search: ModeSearch
) -> tuple[np.ndarray, ...]:
    """Give the points from whose best a search begins, and a modest step for each axis."""
    x, reach = moderate_points(target, rng, min(search.starts, 256))
    return np.vstack([x, x[0] + _SHIFTS[:, None] * reach]), reach


def first_runs(search: ModeSearch) -> int:
    """Count those of the first starts that are optimised."""
    return min(search.runs // 2, 8)


def highest(target: Target, rng: np.random.Generator, search: ModeSearch) -> Mode:
    """Optimise from the model's initial point and from the best of some others."""
    x, reach = first_starts(target, rng, search)
    logps = target.evaluate(x[None]).density[0]
    best = np.argsort(-logps)[: first_runs(search)]
    mode = best_mode(target, np.vstack([target.initial()[0], x[best]]), reach, search)
    if mode.is_maximum:
        return mode
    # The likeliest starts lie near the prior's centre, which may be a saddle between mirror modes.
    return best_mode(
        target, np.vstack([mode.x, prior_starts(target, rng, PRIOR_STARTS)[0]]), reach, search
    )


def prior_starts(target: Target, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw some starts from the prior for each unit: the better quarter of four times as many."""
    x = target.draw([rng] * len(target), 4 * count)
    return np.take_along_axis(x, np.argsort(-target.evaluate(x).density)[:, :count, None], 1)


def best_ends(
    target: Target, starts: np.ndarray, scale: np.ndarray, search: ModeSearch
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the first, long optimisations from starts shaped ``(units, starts, dim)``."""
    exact = search.uses_gradient(target.dim)
    return maximise_from_several(
        target, starts, scale, prunes=True, exact=exact, iterations=_ITERATIONS
    )


def best_mode(target: Target, x: np.ndarray, scale: np.ndarray, search: ModeSearch) -> Mode:
    """Optimise from some starts, and measure the highest end."""
    [end], [logp], [widths] = best_ends(target, x[None], scale, search)
    if not np.isfinite(logp):
        raise NowhereError
    return measured(target, end, logp, widths, search)


def all_modes(
    target: Target, rng: np.random.Generator, search: ModeSearch, first: Mode
) -> list[Mode]:
    """List the modes that have mass, largest first.

    Lesser peaks are a sign of others, so the search is repeated, twice as wide, if it meets any.
    """
    modes, runs, start = [first], 0, target.seconds[0]
    for _ in range(_MOST_ROUNDS):
        main = modes[0]
        near = target.evaluate(np.vstack([main.x, main.sample(rng.random((3, target.dim)))])[None])
        ends = other_peaks(
            target,
            [rng],
            near,
            np.array([main.log_mass]),
            Mixture.at(main.x, main.factor, target.levels),
            search,
            prior_starts(target, rng, min(search.runs // 2, PRIOR_STARTS)),
        )
        [found] = modes_with_mass(target, ends, np.array([main.log_mass]), search)
        new = [x for x in found if not any(mode.holds(x.x) for mode in modes)]
        modes = sorted(modes + new, key=lambda mode: -mode.log_mass)
        modes = [x for x in modes if x.log_mass > modes[0].log_mass + NEGLIGIBLE]
        quiet = not any(x.is_maximum or x is modes[0] for x in new)
        runs += search.runs
        is_long = runs >= _MULTIMODAL_RUNS or target.seconds[0] > start + _MULTIMODAL_SECONDS
        if quiet and (is_long or not _has_other_peak(target, ends, modes, search)):
            return modes
        if quiet:
            search = replace(
                search, starts=2 * search.starts, runs=2 * search.runs, from_likelihood=False
            )
    raise NoEstimateError("Each further search found another mode.", Reason.SEVERAL_PEAKS)


def _has_other_peak(target: Target, ends: Ends, modes: list[Mode], search: ModeSearch) -> bool:
    """Tell whether the highest search that ended elsewhere reached a peak, and not a slope."""
    for i in np.argsort(-ends.logp):
        if not any(mode.holds(ends.x[i]) for mode in modes):
            return measured(target, ends.x[i], ends.logp[i], ends.widths[i], search).is_maximum
    return False


def shoulders_of(target: Target, modes: Sequence[Mode]) -> list[list[Mode]]:
    """Find the stretches along each axis that hold far more mass than each unit's mode says.

    The log of a spread that may be zero has one: a long, level way down to its funnel's neck.
    """
    centres, widths = np.array([[x.x] for x in modes]), np.array([x.widths for x in modes])
    covariances = np.array([mode.factor @ mode.factor.T for mode in modes])
    directions = np.hstack([covariances / widths[..., None], -covariances / widths[..., None]])
    logps, axes = (
        target.evaluate(centres).density,
        np.tile(np.eye(target.dim, dtype=bool), (2, 1)),
    )
    found, is_live = [list[Mode]() for _ in modes], np.ones(directions.shape[:2], bool)
    for distance in _DISTANCES:
        if not len(units := np.flatnonzero(is_live.any(1))):
            break
        # Each unit probes as many directions, its live ones first.
        live = np.argsort(~is_live[units], stable=True)[:, : is_live.sum(1).max()]
        cells, own = (units[:, None], live), axes[live][:, None]
        # The other coordinates follow this one at first, but not all the way.
        steps = np.where(own, distance, np.array([0.0, 1.5, distance])[:, None, None])
        x = centres[units, None] + directions[cells][:, None] * steps
        probed = target.take(units).evaluate(x.reshape(len(x), -1, target.dim)).density
        probed = probed.reshape(x.shape[:3])
        falls, stretch = logps[units] - probed.max(1), distance / 4
        shares = np.where(is_live[cells], np.log(stretch) - falls, -np.inf)
        for i, j in np.argwhere((shares > NEGLIGIBLE) & (falls < distance**2 / 2 - _SHOULDER)):
            unit, point = units[i], x[i, probed[i, :, j].argmax(), j]
            spread = covariances[unit] + np.diag(own[i, 0, j] * (stretch * widths[unit]) ** 2)
            mass = modes[unit].log_mass + shares[i, j]
            found[unit].append(Mode(point, np.linalg.cholesky(spread), mass, False))
        is_live[cells] = shares > NEGLIGIBLE - _SHOULDER
    return found
