"""Find predictors that were computed from the outcomes before the model was built.

Such a predictor is a plain array in the graph, so only its values can give it away. A relation
counts if it is exact, and too long to be chance. Mere correlation is what any real effect gives.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.stride_tricks import sliding_window_view
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from scipy.special import bdtrc, entr, gammaln

from pymc_theories.density.batched import is_dense
from pymc_theories.density.expressions import descendants, sample, sources, substitute
from pymc_theories.density.graph import ModelGraph

_CHANCE = 1e-3
"""The most that an honest design may risk of being taken for feedback, for each predictor."""
_LEAST_ROWS = 5
_MOST_ROWS = 2048
"""A relation that holds throughout shows in the first rows."""
_NEAR_LAGS = 4
"""Lags that are always tried. Of the longer ones, only that with the highest correlation is."""
_FILTERS = (1, 2, 4, 8, 16)
"""The numbers of earlier outcomes of which a predictor may be a weighted sum."""
_SPARE_ROWS = 5
"""The rows that a weighted sum must fit exactly, beyond those that fix its weights."""
_PADDED = 0.35
"""The share of rows that may hold a filler, as each subject's first trial does."""
_ROUNDING = 1e-6
_FEW_VALUES = 10
_MOST_COLUMNS = 256
_ORDERS: Any = "C", "F"
"""Trials may run along the last axis of a table of outcomes, or along the first."""


def copied_outcome(graph: ModelGraph, observed: Mapping[str, np.ndarray]) -> str | None:
    """Name an observed variable whose values also appear, transformed, among the predictors."""
    outcomes = {
        name: y.astype(float)
        for name, y in observed.items()
        if y.size >= _LEAST_ROWS and np.isfinite(y).all() and np.ptp(y.astype(float)) > 0
    }
    if not outcomes:
        return None
    fixed = _predictors(graph)
    arrays = dict(zip(fixed, (x[0] for x in sample(fixed)), strict=True)) if fixed else {}
    for name, y in outcomes.items():
        pairs = [
            (variable, places[:_MOST_ROWS], array.ravel()[places[:_MOST_ROWS]].astype(float), order)
            for variable, array in arrays.items()
            for places, order in _columns(array.shape, y.shape)
        ]
        pairs = [pair for pair in pairs if np.isfinite(pair[2]).all() and np.ptp(pair[2]) > 0]
        series = {order: y.ravel(order)[:_MOST_ROWS] for order in _ORDERS}
        twins = [pair for pair in pairs if _is_twin(pair[2], series[pair[3]])]
        # A predictor that is its own row's outcome means that the outcomes are placeholders.
        roles = [_role(graph, name, x, arrays[x], places, order) for x, places, _, order in twins]
        if "own row" in roles:
            continue
        if "other rows" in roles and _surprise_of_match(y.ravel(), y.size) > -np.log(_CHANCE):
            return name
        columns = [(x, series[order]) for _, _, x, order in pairs]
        stimuli = [x for x, _ in columns]
        if any(_is_derived(x, own, stimuli) for x, own in columns):
            return name
    return None


def _predictors(graph: ModelGraph) -> list[Variable]:
    """List the arrays that meet the random variables, as the graph has computed them."""
    variables = [*graph.latent.values(), *graph.observed.values()]
    generators = [x for x in ancestors(variables) if isinstance(x.type, RandomType)]
    random = descendants(generators, variables)
    inputs = (
        x for own in sources(variables) if own in random and own.owner for x in own.owner.inputs
    )
    return list(dict.fromkeys(x for x in inputs if x not in random and is_dense(x) and x.ndim))


def _columns(shape: tuple[int, ...], like: tuple[int, ...]) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the places of each series in an array, and the order to read the outcomes in."""
    places, size = np.arange(np.prod(shape, dtype=int)).reshape(shape).squeeze(), np.prod(like)
    if places.size < _LEAST_ROWS:
        return
    parts = [places] if places.size <= 2 * size or places.ndim == 1 else []
    for axis in range(places.ndim if places.ndim > 1 else 0):
        length = places.shape[axis]
        if length <= _MOST_COLUMNS and size / 2 <= places.size / length <= 2 * size:
            parts += list(np.moveaxis(places, axis, 0))
    for part in (part for part in parts if part.size >= _LEAST_ROWS):
        for order in _ORDERS[: 1 + (sum(n > 1 for n in like) > 1)]:
            yield part.ravel(order), order


def _is_twin(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether a series is the outcomes row for row, perhaps scaled and shifted."""
    size = min(len(x), len(y))
    return _fits_exactly(y[:size, None], x[:size])


def _role(
    graph: ModelGraph,
    name: str,
    variable: Variable,
    array: np.ndarray,
    places: np.ndarray,
    order: Any,
) -> str:
    """Change one value of a twin of the outcomes, and see which observations it bears on."""
    at, changed = len(places) // 2, array.copy()
    values = array.ravel()[places]
    changed.flat[places[at]] = values[values != values[at]][0]
    parameters = [
        (own, x) for own, rv in graph.observed.items() for x in rv.owner.inputs if is_dense(x)
    ]
    before, after = (
        sample(substitute([x for _, x in parameters], {variable: pt.constant(x)}), _LEAST_ROWS)
        for x in (array, changed)
    )
    role = "none"
    for (own, _), a, b in zip(parameters, before, after, strict=True):
        if (moved := ~np.isclose(a, b, equal_nan=True).all(0)).any():
            shape = graph.values[own].type.shape
            rows = moved.reshape(*moved.shape[: len(shape)], -1).any(-1).ravel(order)
            if own == name and (rows.size <= at or rows[at]):
                return "own row"
            role = "other rows"
    return role


def _is_derived(x: np.ndarray, y: np.ndarray, stimuli: Sequence[np.ndarray]) -> bool:
    """Tell whether a series follows from other rows' outcomes, and not from their stimuli."""
    depth = min(len(x) // 4, _FILTERS[-1])
    # A cycle, a wave or a polynomial follows from its own past, and needs no outcomes.
    if _fits_exactly(sliding_window_view(x[:-1], depth), x[depth:]):
        return False
    for lag, guesses in _lags(x, y):
        if (spare := _surprise(x, y, lag) - np.log(guesses / _CHANCE)) > 0:
            # Where an effect swamps the noise, a lagged stimulus follows the lagged outcomes too.
            # A table allows some misses, so there the closer account wins.
            rival = max(_surprise(x, y, 0), *(_surprise(x, s, lag) * (s is not x) for s in stimuli))
            if rival < (spare if len(np.unique(y)) <= _FEW_VALUES else -np.log(_CHANCE)):
                return True
    return _is_filtered(x, y) or _shares_values(x, y)


def _lags(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[int, float]]:
    """Yield the lags to try, each with the number of guesses that it counts as."""
    for lag in range(1, _NEAR_LAGS + 1):
        yield from ((lag, lag**2), (-lag, 4 * lag**2))
    scores = abs(np.correlate(x - x.mean(), y - y.mean(), "full"))
    if abs(best := int(scores.argmax()) - len(y) + 1) > _NEAR_LAGS:
        yield best, len(scores)


def _surprise(x: np.ndarray, y: np.ndarray, lag: int) -> float:
    """Give minus the log chance that `x` is so exactly a function of a lag of `y`, or else 0."""
    x, y = (x[lag:], y) if lag > 0 else (x, y[-lag:])
    if (size := min(len(x), len(y))) < _LEAST_ROWS:
        return 0.0
    x, y = x[:size], y[:size]
    values, counts = np.unique(x, return_counts=True)
    best = 0.0
    # The rows that have no earlier outcome hold a filler, which is the commonest value or zero.
    for filler in (np.nan, values[counts.argmax()], values[counts.argmin()], 0.0):
        if len(np.unique(y)) <= _FEW_VALUES:
            best = max(best, _surprise_of_table(x, y, filler))
        elif (x == filler).mean() <= _PADDED:
            best = max(best, _surprise_of_curve(x[x != filler], y[x != filler]))
    return best


def _surprise_of_table(x: np.ndarray, y: np.ndarray, filler: float) -> float:
    matches, images = 0, set[float]()
    for level in np.unique(y):
        own = x[y == level]
        found = np.unique(own[own != filler])
        if len(found) > 1:
            return 0.0
        image = found[0] if len(found) else filler
        matches, images = matches + (own == image).sum(), images | {image}
    if len(images) < 2 or matches < (1 - _PADDED) * len(y):
        return 0.0
    commonest = np.unique(x, return_counts=True)[1].max() / len(x)
    fillers = gammaln(len(y) + 1) - gammaln(matches + 1) - gammaln(len(y) - matches + 1)
    return max(
        _surprise_of_match(y, matches - len(images), commonest),
        min(_information(x), _information(y)) - fillers - len(np.unique(y)) * np.log(len(images)),
    )


def _information(x: np.ndarray) -> float:
    """Give the nats of a series of few values, given the best one of its own lags."""
    codes, nats = np.unique(x, return_inverse=True)[1], []
    for lag in range(1, min(len(x) // 3, _FILTERS[-1]) + 1):
        pairs = np.bincount(codes[lag:] * (codes.max() + 1) + codes[:-lag])
        nats.append((entr(pairs).sum() - entr(np.bincount(codes[:-lag])).sum()) / (len(x) - lag))
    return min(nats) * len(x)


def _surprise_of_match(y: np.ndarray, matches: int, least_rate: float = 0.0) -> float:
    """Weigh some matches against the best guess that needs no copy: a run, a cycle or a trend."""
    steps = np.diff(y)
    rates = [
        np.isclose(x[lag:], x[:-lag]).mean()
        for x in (y, steps)
        for lag in range(1, min(len(y) // 3, _FILTERS[-1]) + 1)
    ]
    rate = max(*rates, least_rate, np.unique(y, return_counts=True)[1].max() / len(y))
    return float(-np.log(max(bdtrc(max(matches, 1) - 1, len(y), rate), np.finfo(float).tiny)))


def _surprise_of_curve(x: np.ndarray, y: np.ndarray) -> float:
    """Score a relation that is monotone, or turns once as a square does."""
    rises = np.diff(x[np.lexsort((x, y))])
    signs = np.sign(rises[abs(rises) > _ROUNDING * np.ptp(x)]) if len(x) > 1 else []
    turns = np.count_nonzero(np.diff(signs))
    # Outcomes that only rise or fall are a monotone function of any trend.
    if not len(signs) or turns > 1 or np.count_nonzero(np.diff(np.sign(np.diff(y)))) < len(y) / 8:
        return 0.0
    if np.count_nonzero(np.diff(x)) < len(x) / 8:  # So are a few blocks, under a large effect.
        return 0.0
    ties = [gammaln(np.unique(own, return_counts=True)[1] + 1).sum() for own in (x, y)]
    return float(gammaln(len(x) + 1) - max(ties) - np.log(2) * (1 + turns * len(x)))


def _is_filtered(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether a series is a weighted sum of earlier outcomes and of its own last value."""
    size = min(len(x), len(y))
    for depth in _FILTERS:
        width = depth + 2 + _SPARE_ROWS
        for start in range(depth, min(size - width + 1, 8 * width), width // 2):
            rows = np.arange(start, start + width)
            own = x[rows - 1, None]
            past = sliding_window_view(y, depth)[rows - depth]
            if (
                len(np.unique(x[rows])) == width
                and _fits_exactly(np.c_[own, past], x[rows])
                and not _fits_exactly(own, x[rows])
                and not _fits_exactly(past, y[rows])
            ):
                return True
    return False


def _shares_values(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether most of a series' values are those of other rows' outcomes, to every digit."""
    size = min(len(x), len(y))
    moved = np.unique(x[:size][x[:size] != y[:size]])
    moved = moved[~np.isclose(moved, moved.round(4), rtol=0, atol=1e-9)]
    ordered = np.unique(y)
    is_grid = _fits_exactly(np.arange(len(ordered))[:, None], ordered)
    return not is_grid and int(np.isin(moved, y).sum()) >= max(size / 2, _LEAST_ROWS)


def _fits_exactly(design: np.ndarray, x: np.ndarray) -> bool:
    """Tell whether a series is a constant plus a weighted sum of some columns."""
    centred, x = design - design.mean(0), x - x.mean()
    residuals = x - centred @ np.linalg.lstsq(centred, x)[0]
    return bool(abs(residuals).max() <= _ROUNDING * np.ptp(x) and np.ptp(x) > 0)
