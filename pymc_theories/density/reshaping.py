"""Make a density easier to integrate: take its funnels out, and sum its discrete variables."""

import numpy as np

from pymc_theories.density import discrete
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import quartile_spread

_PROBES = 9
_MOST_HYPERPARAMETERS = 12


def non_centred(density: Density) -> Density:
    """Measure each variable that has a random scale in units of that scale."""
    return density.non_centred()


def adapted(density: Density, x: np.ndarray) -> tuple[Density, np.ndarray]:
    """Fit the frames to the likelihood around posterior points, and map the points into them."""
    if not density.framed:
        return density, x
    loose = non_centred(density)
    z = loose.adopt(density, x)
    step = np.clip(quartile_spread(z)[1], 1e-4, 1.0) / 4
    z = z[:, np.linspace(0, z.shape[1] - 1, _PROBES).astype(int)]
    value, _, scale = loose.geometry(z)
    middle = loose.evaluate(z).likelihood[..., None]
    settings = np.zeros((len(z), 2, density.width))
    framed = density.columns(lambda block: block.frame is not None)
    for axes in np.array_split(framed, -(-len(framed) // 64)):
        offsets = np.zeros((len(z), len(axes), 1, density.dim))
        offsets[:, range(len(axes)), 0, axes] = step[:, 0, axes]
        shifted = (
            (z[:, None] + sign * offsets).reshape(len(z), -1, density.dim) for sign in (1, -1)
        )
        up, down = (loose.evaluate(y).likelihood.reshape(len(z), len(axes), -1).mT for y in shifted)
        moved = step[..., axes] * scale[..., axes]
        precision = np.median((2 * middle - up - down) / moved**2, 1, keepdims=True)
        centre = np.median(
            value[..., axes] + (up - down) / (2 * moved * precision), 1, keepdims=True
        )
        informed = np.isfinite(centre) & np.isfinite(precision) & (precision > 0)
        settings[..., axes] = np.where(informed, np.hstack([precision, centre]), 0.0)
    result = density.changed(settings=settings)
    return result, result.adopt(density, x)


def hyperparameters(density: Density) -> np.ndarray:
    """List the coordinates of the few smallest variables, or else the first coordinate.

    A model whose small variables outweigh its vectors is no hierarchy, and has none.
    """
    blocks = sorted(density.terms.blocks, key=lambda block: block.size)
    in_small = sum(block.size for block in blocks if 2 * block.size <= blocks[-1].size)
    if 2 * in_small > density.dim:
        return np.arange(0)
    totals = np.cumsum([block.size for block in blocks])
    small = {
        block.site.name
        for block, total in zip(blocks, totals, strict=True)
        if total <= _MOST_HYPERPARAMETERS and 2 * block.size <= blocks[-1].size
    }
    return density.columns(lambda block: block.site.name in small) if small else np.arange(1)


def summed(density: Density) -> list[Density]:
    """Sum out what can be. The units come apart if their data decide what that is."""
    count = len(density.ranges)
    if not count:
        return [density]

    def summing(part: Density, summation: discrete.Summation | None) -> Density:
        return (
            part if summation is None else part.changed(summation=summation, dim=part.width - count)
        )

    if np.log(np.ptp(density.ranges, axis=1) + 1).sum() <= np.log(discrete.FEW_STATES):
        return [summing(density, discrete.Summation.of(density.ranges, np.zeros(count, int), None))]
    units = [density.take([i]) for i in range(len(density))]
    return [
        summing(
            unit,
            discrete.plan(unit.ranges, unit.draw([np.random.default_rng(0)], 24)[0], unit.parts),
        )
        for unit in units
    ]
