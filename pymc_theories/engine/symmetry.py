"""Undo label switching: find exchangeable labels, and keep one order if they part the modes.

A density that is symmetric in K labels has K! times the mass of any one order of them (Berkhof, van
Mechelen & Gelman 2003). The symmetry is tested numerically, before the fit and after it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from pymc.distributions import transforms

from pymc_theories.density.relabelling import Folding, Labelled, relabelled
from pymc_theories.density.target import Density
from pymc_theories.engine.schedule import Outcome
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import NoEstimateError, resample
from pymc_theories.estimators.search.multistart import highest, moderate_points

_MOST_LABELS, _MOST_AXES = 12, 6
"""More labels than this are groups, not components. Axes are tried in every combination."""
_PROBES, _TESTS = 8, 256
"""The points that suggest a symmetry, and the draws of the prior and the posterior that test it."""
_ROUNDING: dict[str, Any] = {"rtol": 1e-11, "atol": 1e-7}
"""How far two log densities may differ only because their terms were added in another order."""
_VALLEY = 3.0
"""Labels are apart if the density falls this many nats between a mode and its mirror image."""


def with_symmetry(
    structure: Structure, rng: np.random.Generator, fit: Callable[[Structure], Outcome]
) -> Outcome:
    """Fit one unit, on one order of its labels if the posterior bears their symmetry out."""
    if (folding := _folding(structure, rng)) is None:
        return fit(structure)
    outcome = fit(replace(structure, density=structure.density.changed(folding=folding)))
    if (attempt := outcome.attempt) is None or attempt.density.folding is None:
        return outcome
    estimate, loose = attempt.estimate, structure.density.non_centred()
    x = estimate.points.x[resample(estimate.weights, _TESTS, rng)]
    x = loose.adopt(attempt.density, x[None])[0]
    return outcome if _is_symmetric(loose, folding, x, rng) else fit(structure)


def _is_symmetric(
    loose: Density, folding: Folding, x: np.ndarray, rng: np.random.Generator
) -> bool:
    """Compare the density at some points with that at random orders of their labels."""
    logps = loose.evaluate(np.vstack([x, folding.shuffled(x, rng)])[None]).density[0]
    return np.allclose(*logps.reshape(2, -1), **_ROUNDING)


def _folding(structure: Structure, rng: np.random.Generator) -> Folding | None:
    """Find labels that part the modes, and the coordinate that parts them best."""
    loose = structure.density.non_centred()
    own = loose.changed(is_non_centred=False)
    for count, parts in _symmetries(loose, rng):
        keys = [
            key
            for part in parts
            if len(part.axes) == 1
            and not (part.is_simplex and part.columns.shape[part.axes[0]] < count)
            for key in np.moveaxis(part.columns, part.axes[0], -1).reshape(-1, count)
        ]
        if not keys:
            continue
        try:
            mode = highest(loose, rng, structure.search).x[None]
        except NoEstimateError:
            break
        x = own.adopt(loose, mode[None])[0]
        folding = Folding(parts, max(keys, key=lambda key: _parting(own, x[0], key)))
        # Uneven weights may show only at the mode, and a restriction only far out in the prior.
        tests = np.vstack([mode.repeat(count * _PROBES, 0), loose.draw([rng], _TESTS)[0]])
        if _is_symmetric(loose, folding, tests, rng):
            x = folding.ordered(x, x)
            swaps = np.array([_swap(count, i) for i in range(count - 1)])
            between = (x + relabelled(parts, np.repeat(x, count - 1, 0), swaps)) / 2
            logps = own.evaluate(np.vstack([x, between])[None]).density[0]
            if np.median(logps[1:]) < logps[0] - _VALLEY:
                return folding
    return None


def _parting(own: Density, mode: np.ndarray, key: np.ndarray) -> float:
    """Score a coordinate by how far the density falls where neighbouring labels meet in it."""
    key, x = key[np.argsort(mode[key])], np.tile(mode, (len(key), 1))
    for row, pair in zip(x[1:], np.c_[key[:-1], key[1:]], strict=True):
        row[pair] = row[pair].mean()
    logps = own.evaluate(x[None]).density[0]
    return float(np.log1p(np.maximum(logps[0] - logps[1:], 0)).sum())


def _swap(count: int, first: int) -> np.ndarray:
    return np.r_[:first, first + 1, first, first + 2 : count]


def _symmetries(density: Density, rng: np.random.Generator) -> Iterator[tuple[int, list[Labelled]]]:
    """Yield a number of labels, and the axes along which any order of them has the same density.

    A swap and a rotation generate every order, so those two are tried, at several points.
    """
    axes: dict[int, list[tuple[str, int]]] = {}
    blocks = {block.site.name: block for block in density.sampled_blocks}
    for name, block in blocks.items():
        if block.shape == block.site.shape or block.site.transform is transforms.simplex:
            for axis, length in enumerate(block.site.shape):
                axes.setdefault(length, []).append((name, axis))
    axes = {n: x for n, x in axes.items() if 1 < n <= _MOST_LABELS}
    if not axes or not density.is_smooth:
        return
    x = moderate_points(density, rng, 2 * _PROBES)[0][_PROBES:]
    logps = density.evaluate(x[None]).density[0]
    x, logps = x[np.isfinite(logps)], logps[np.isfinite(logps)]
    for count, found in axes.items() if len(x) >= _PROBES // 2 else ():
        sizes = range(len(found), 0, -1) if len(found) <= _MOST_AXES else [len(found)]
        choices = [
            [
                Labelled(
                    np.r_[density.layout[name]].reshape(blocks[name].shape),
                    tuple(axis for own, axis in chosen if own == name),
                    blocks[name].site.transform is transforms.simplex,
                )
                for name in dict(chosen)
            ]
            for size in sizes
            for chosen in combinations(found, size)
        ]
        # One swap at one point rules most choices out.
        swapped = np.stack([relabelled(parts, x[0], _swap(count, 0)) for parts in choices])
        is_same = np.isclose(density.evaluate(swapped[None]).density[0], logps[0], **_ROUNDING)
        for parts in (parts for parts, same in zip(choices, is_same, strict=True) if same):
            orders = _swap(count, 0), np.roll(np.arange(count), 1)
            images = np.vstack([relabelled(parts, x, order) for order in orders])
            if np.allclose(
                density.evaluate(images[None]).density.reshape(2, -1), logps, **_ROUNDING
            ):
                yield count, parts
                break
