"""Ease a density's integral: reparameterise its funnels, and sum out its discrete variables."""

import numpy as np
from pytensor.graph import Variable

from pymc_theories.density import discrete
from pymc_theories.density.expressions import descendants
from pymc_theories.density.scopes import scopes
from pymc_theories.density.summands import is_ragged
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import quartile_spread

_PROBES, _CHECKED_POINTS = 9, 4


def adapted(density: Density, x: np.ndarray) -> tuple[Density, np.ndarray]:
    """Fit the frames to the likelihood around posterior points, and map the points into them."""
    if not density.framed:
        return density, x
    loose = density.non_centred()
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
    result = density.changed(settings=settings, is_non_centred=False)
    return result, result.adopt(density, x)


def regressed(
    prior: Density, x: np.ndarray, likelihood: np.ndarray, weights: np.ndarray
) -> Density:
    """Fit the frames of one prior to a log likelihood that is known only at weighted points."""
    is_used = (weights > 0) & np.isfinite(likelihood)
    values, weights = prior.geometry(x[None, is_used])[0][0], weights[is_used]
    middle = np.average(values, 0, weights)
    gaps, roots = values - middle, np.sqrt(weights)
    terms = np.c_[gaps, -np.square(gaps) / 2, np.ones(len(gaps))] * roots[:, None]
    slopes, precisions = np.split(np.linalg.lstsq(terms, likelihood[is_used] * roots)[0][:-1], 2)
    settings, axes = np.zeros((1, 2, prior.width)), prior.columns(lambda x: x.frame is not None)
    axes = axes[precisions[axes] > 0]
    settings[0][:, axes] = precisions[axes], middle[axes] + slopes[axes] / precisions[axes]
    return prior.changed(settings=settings, is_non_centred=False)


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
        return [summing(density, discrete.Summation.of(density.ranges))]
    return [summing(unit, _plan(unit)) for unit in (density.take([i]) for i in range(len(density)))]


def _plan(unit: Density) -> discrete.Summation | None:
    terms, x = unit.terms, unit.draw([np.random.default_rng(0)], _CHECKED_POINTS)
    inputs = [*terms.inputs, *terms.settings]
    if unit.dim > len(unit.ranges) and is_ragged(
        terms.elements, descendants(inputs, terms.elements)
    ):
        return None  # Such a graph runs one point at a time, and so would every state.
    if unit.ceiling is not None:
        x[..., unit.rounded] = 1.0  # Under a vague prior, a drawn count may be beyond any table.
    blocks = {block.site.name: block for block in terms.blocks}
    marked = [
        blocks[name].x
        for name, columns in unit.layout.items()
        if columns.start >= unit.width - len(unit.ranges)
    ]

    def evaluate(variables: list[Variable]) -> list[np.ndarray]:
        return [np.asarray(y[0, 0]) for y in unit.run("scopes", lambda: variables, x[:, :1])]

    found = scopes(terms.elements, marked, inputs, evaluate)
    return discrete.plan(unit.ranges, found, x[0], unit.parts, unit.ceiling is not None)
