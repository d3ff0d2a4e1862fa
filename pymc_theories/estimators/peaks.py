"""Find one unit's modes by local searches alone, where tempering would take too many points."""

from dataclasses import replace

import numpy as np

from pymc_theories.estimators.base import (
    NoEstimateError,
    NowhereError,
    Reason,
    Target,
    quartile_spread,
)
from pymc_theories.estimators.mixture import Mixture
from pymc_theories.estimators.modes import (
    NEGLIGIBLE,
    Ends,
    Mode,
    Search,
    measured,
    other_peaks,
    weighty,
)

_ITERATIONS = 400
"""The first searches may be long, since they start far from any mass."""
_SCATTERED = 6
"""The most searches that start from plain draws of the prior, with no valley in sight."""
_SHIFTS = np.array([-10.0, -7.0, -4.0, -2.0, 3.0, 6.0])
"""Added to every coordinate of a start, these try other orders of magnitude for all the scales."""
_RUGGED_CLIMBS, _RUGGED_SECONDS = 12, 1.5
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


def highest(target: Target, rng: np.random.Generator, search: Search) -> Mode:
    """Climb from the model's initial point and from the best of some others."""
    x, reach = moderate_points(target, rng, min(search.starts, 256))
    x = np.vstack([x, x[0] + _SHIFTS[:, None] * reach])
    heights = target.evaluate(x[None]).density[0]
    best = np.argsort(-heights)[: min(search.climbs // 2, 8)]
    mode = climbed(target, np.vstack([target.initial()[0], x[best]]), reach, search)
    if mode.is_summit:
        return mode
    # The likeliest starts lie near the prior's centre, which may be a saddle between mirror modes.
    return climbed(target, np.vstack([mode.x, _scattered(target, rng, _SCATTERED)]), reach, search)


def _scattered(target: Target, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw some starts from the prior: the better quarter of four times as many."""
    x = target.draw([rng], 4 * count)
    return x[0, np.argsort(-target.evaluate(x).density[0])[:count]]


def climbed(target: Target, x: np.ndarray, scale: np.ndarray, search: Search) -> Mode:
    """Climb from some starts, and measure the highest end."""
    ends, values, widths = search.climb(
        target.take([0] * len(x)),
        x,
        np.tile(scale, (len(x), 1)),
        iterations=_ITERATIONS,
        floor=lambda heights: heights.max(),
    )
    if not np.isfinite(values[best := values.argmax()]):
        raise NowhereError
    return measured(target, ends[best], values[best], widths[best], search)


def all_modes(target: Target, rng: np.random.Generator, search: Search, first: Mode) -> list[Mode]:
    """List the modes that have mass, largest first.

    Lesser peaks are a sign of others, so the search is repeated, twice as wide, if it meets any.
    """
    modes, climbs, start = [first], 0, target.seconds[0]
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
            _scattered(target, rng, min(search.climbs // 2, _SCATTERED))[None],
        )
        [found] = weighty(target, ends, np.array([main.log_mass]), search)
        new = [x for x in found if not any(mode.holds(x.x) for mode in modes)]
        modes = sorted(modes + new, key=lambda mode: -mode.log_mass)
        modes = [x for x in modes if x.log_mass > modes[0].log_mass + NEGLIGIBLE]
        quiet = not any(x.is_summit or x is modes[0] for x in new)
        climbs += search.climbs
        is_long = climbs >= _RUGGED_CLIMBS or target.seconds[0] > start + _RUGGED_SECONDS
        if quiet and (is_long or not _has_other_peak(target, ends, modes, search)):
            return modes
        if quiet:
            search = replace(
                search, starts=2 * search.starts, climbs=2 * search.climbs, flattens=False
            )
    raise NoEstimateError("Each further search found another mode.", Reason.SEVERAL_PEAKS)


def _has_other_peak(target: Target, ends: Ends, modes: list[Mode], search: Search) -> bool:
    """Tell whether the highest search that ended elsewhere reached a peak, and not a slope."""
    for i in np.argsort(-ends.height):
        if not any(mode.holds(ends.x[i]) for mode in modes):
            return measured(target, ends.x[i], ends.height[i], ends.widths[i], search).is_summit
    return False


def shoulders(target: Target, mode: Mode) -> list[Mode]:
    """Find the stretches along each axis that hold far more mass than the mode's Gaussian says.

    The log of a spread that may be zero has one: a long, level way down to its funnel's neck.
    """
    covariance, widths = mode.factor @ mode.factor.T, mode.widths
    directions = np.vstack([covariance / widths[:, None], -covariance / widths[:, None]])
    peak = target.evaluate(mode.x[None, None]).density[0, 0]
    found, live = [], np.arange(len(directions))
    for distance in _DISTANCES:
        # The other coordinates follow this one at first, but not all the way.
        own = np.tile(np.eye(target.dim, dtype=bool), (2, 1))[live]
        x = mode.x + directions[live] * np.where(own, distance, np.array([0.0, 1.5])[:, None, None])
        x = np.concatenate([x, mode.x + directions[None, live] * distance])
        heights = target.evaluate(x.reshape(1, -1, target.dim)).density.reshape(len(x), -1)
        falls, x = peak - heights.max(0), x[heights.argmax(0), np.arange(len(live))]
        stretch = distance / 4
        shares = np.log(stretch) - falls
        for i in np.flatnonzero((shares > NEGLIGIBLE) & (falls < distance**2 / 2 - _SHOULDER)):
            spread = covariance + np.diag(own[i] * (stretch * widths) ** 2)
            found.append(Mode(x[i], np.linalg.cholesky(spread), mode.log_mass + shares[i], False))
        if not len(live := live[shares > NEGLIGIBLE - _SHOULDER]):
            break
    return found
