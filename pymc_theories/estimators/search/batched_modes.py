"""The first round of the multistart mode search, made for many units at once."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_theories.estimators.base import Target
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search import multistart
from pymc_theories.estimators.search.modes import (
    CURVATURE_STEP,
    Ends,
    Mode,
    ModeSearch,
    modes_with_mass,
    other_peaks,
)

_WIDTH_ROUNDS = 8
"""How often the guess of an axis's width is refined at most, each time up to a hundredfold."""
_FLAT = 1e-10
"""A curvature this far below the greatest is lost in rounding."""
_NEAR_POINTS = 3
"""The draws around a peak that stand for its mass in the search."""


def sole_modes(target: Target, rng: np.random.Generator, search: ModeSearch) -> dict[int, Mode]:
    """Find each unit's highest mode, and search for others as `multistart.all_modes` does.

    A unit is left out if that would go on to a second round: if it has another mode with mass, or
    a lesser peak, which is a sign of others.
    """
    first = _highest(target, rng, search)
    if not first:
        return {}
    target, modes = target.take(list(first)), list(first.values())
    near = [np.vstack([x.x, x.sample(rng.random((_NEAR_POINTS, target.dim)))]) for x in modes]
    masses = np.array([mode.log_mass for mode in modes])
    ends = other_peaks(
        target,
        [rng] * len(modes),
        target.evaluate(np.stack(near)),
        masses,
        _stacked([Mixture.at(mode.x, mode.factor) for mode in modes]),
        search,
        multistart.prior_starts(target, rng, min(search.runs // 2, multistart.PRIOR_STARTS)),
    )
    is_sole = np.array(
        [
            all(mode.holds(x.x) for x in others)
            for mode, others in zip(
                modes, modes_with_mass(target, ends, masses, search), strict=True
            )
        ]
    )
    is_sole[_with_lesser_peak(target, ends, modes)] = False
    return {unit: mode for (unit, mode), lone in zip(first.items(), is_sole, strict=True) if lone}


def _highest(target: Target, rng: np.random.Generator, search: ModeSearch) -> dict[int, Mode]:
    """Optimise from the starts that `multistart.highest` would."""
    x, reach = multistart.first_starts(target.take([0]), rng, search)
    logps = target.evaluate(np.tile(x, (len(target), 1, 1))).density
    best = x[np.argsort(-logps)[:, : multistart.first_runs(search)]]
    modes = _best_of_runs(target, np.hstack([target.initial(), best]), reach, search)
    if stuck := [unit for unit, mode in modes.items() if not mode.is_maximum]:
        some, ends = target.take(stuck), np.array([[modes[unit].x] for unit in stuck])
        starts = np.hstack([ends, multistart.prior_starts(some, rng, multistart.PRIOR_STARTS)])
        modes |= {stuck[i]: mode for i, mode in _best_of_runs(some, starts, reach, search).items()}
    return modes


def _best_of_runs(
    target: Target, x: np.ndarray, scale: np.ndarray, search: ModeSearch
) -> dict[int, Mode]:
    """Optimise from starts shaped ``(units, starts, dim)``, and measure each unit's highest end."""
    ends, logps, widths = multistart.best_ends(target, x, scale, search)
    if not len(units := np.flatnonzero(np.isfinite(logps))):
        return {}
    found = _measured(target.take(units), ends[units], logps[units], widths[units])
    return dict(zip(units.tolist(), found, strict=True))


def _with_lesser_peak(target: Target, ends: Ends, modes: list[Mode]) -> np.ndarray:
    """List the units whose highest search that ended elsewhere reached a peak, and not a slope."""
    highest = {
        ends.owner[i]: i for i in np.argsort(ends.logp) if not modes[ends.owner[i]].holds(ends.x[i])
    }
    if not len(rows := np.array(list(highest.values()), int)):
        return rows
    found = _measured(
        target.take(ends.owner[rows]), ends.x[rows], ends.logp[rows], ends.widths[rows]
    )
    return ends.owner[rows][[mode.is_maximum for mode in found]]


def _measured(target: Target, x: np.ndarray, logps: np.ndarray, widths: np.ndarray) -> list[Mode]:
    """Fit a Gaussian at one point of each unit, by the differences of `modes.measured`."""
    dim, widths = target.dim, _axis_widths(target, x, logps, widths)
    rows, columns = np.tril_indices(dim)
    offsets = (np.eye(dim)[rows] + np.eye(dim)[columns]) / 2 * CURVATURE_STEP
    up, down = _either_side(target, x, offsets * widths[:, None])
    falls = np.zeros((len(x), dim, dim))
    falls[:, rows, columns] = falls[:, columns, rows] = 2 * logps[:, None] - up - down
    own = falls.diagonal(0, 1, 2)
    hessians = (4 * falls - own[:, None] - own[..., None]) / (2 * CURVATURE_STEP**2)
    slopes = (up - down)[:, rows == columns] / (2 * CURVATURE_STEP)
    modes = []
    for point, logp, width, hessian, slope in zip(x, logps, widths, hessians, slopes, strict=True):
        least, most = np.linalg.eigvalsh(hessian)[[0, -1]] if np.isfinite(hessian).all() else (0, 0)
        is_curved = bool(least > _FLAT * abs(most))
        factor = np.linalg.cholesky(np.linalg.inv(hessian)) if is_curved else np.eye(dim)
        is_maximum = is_curved and bool(np.square(slope @ factor).sum() < 1)
        modes.append(replace(Mode.at(point, logp, width[:, None] * factor), is_maximum=is_maximum))
    return modes


def _axis_widths(
    target: Target, x: np.ndarray, logps: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Refine a guess of how far each coordinate moves for the density to fall by half a nat."""
    widths, live = widths.copy(), np.arange(len(x))
    for _ in range(_WIDTH_ROUNDS):
        up, down = _either_side(target.take(live), x[live], widths[live, None] * np.eye(target.dim))
        falls = abs(np.nan_to_num(2 * logps[live, None] - up - down, nan=np.inf))
        is_off = (abs(np.log(falls)) >= 1).any(-1)
        if not len(live := live[is_off]):
            break
        widths[live] /= np.sqrt(falls[is_off].clip(1e-4, 1e4))
    return widths


def _either_side(target: Target, x: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    return np.split(target.evaluate(x[:, None] + np.hstack([offsets, -offsets])).density, 2, 1)


def _stacked(parts: list[Any]) -> Any:
    """Join single units' mixtures, or their fields, along the axis of units."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return type(parts[0])(*(_stacked([vars(x)[name] for x in parts]) for name in vars(parts[0])))
