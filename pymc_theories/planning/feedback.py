"""Find out how a builder uses its outcomes, by rebuilding it on perturbed data."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.model.core import BaseModel
from pytensor.graph import Variable
from pytensor.tensor.random.basic import BetaBinomialRV, BinomialRV, MultinomialRV

from pymc_theories.comparison.study import Study, build_graph
from pymc_theories.comparison.units import with_parts
from pymc_theories.density.expressions import sample, shape_of, sources, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.planning.copies import copied_outcome
from pymc_theories.theory.theory import Mechanism

_PROBED_UNITS = 2
_MOST_LABELS = 50


@dataclass(frozen=True)
class Wiring:
    """How a mechanism reads the data."""

    fed_back: str | None
    """An observed variable whose values also shape the model, if there is one."""
    columns: Mapping[str, tuple[Hashable, Callable[[np.ndarray], Any]]]
    """For each observed variable that is plainly one column, that column, and how to write it."""
    refusal: Exception | None = None
    """What the builder raised, if that kept the probe from changing some observed variable."""


def parts_of(data: Any) -> dict[Hashable, np.ndarray]:
    """Split a unit's data into the columns or arrays that might hold outcomes."""
    if isinstance(data, pd.DataFrame | Mapping):
        return {key: np.asarray(data[key]) for key in data}
    if isinstance(data, tuple | list) and any(map(np.ndim, data)):
        return {i: np.asarray(part) for i, part in enumerate(data)}
    return {None: np.asarray(data)}


def probe(study: Study, mechanism: Mechanism) -> Wiring:
    """See whether each observed variable can be changed without changing the rest of the model."""
    if isinstance(mechanism, BaseModel) or study.data is None:
        graph = study.build(mechanism, next(iter(study.units)))
        used = set(sources([*graph.observed.values(), *graph.latent.values()]))
        leaves = {
            name: {x for x in sources([v]) if x.owner is None and x.ndim}
            for name, v in graph.values.items()
        }
        shared = next((name for name, found in leaves.items() if found & used), None)
        return Wiring(shared or copied_outcome(graph, _observed(graph)), {})
    found = [_probe_unit(mechanism, data) for data in _longest(study)]
    return next((wiring for wiring in found if wiring.fed_back or wiring.refusal), found[0])


def _longest(study: Study) -> list[Any]:
    units = sorted(study.units.values(), key=lambda x: -max(y.size for y in parts_of(x).values()))
    return units[:_PROBED_UNITS]


def pairing(study: Study, source: Mechanism, rival: Mechanism) -> dict[str, str] | None:
    """Name, for each of a rival's observed variables, the source's that always has its values."""
    is_fixed = study.data is None or isinstance(source, BaseModel) or isinstance(rival, BaseModel)
    seen = []
    for data in [next(iter(study.units.values()))] if is_fixed else _longest(study):
        seen.append([_observed(build_graph(mechanism, data)) for mechanism in (source, rival)])
        for key, values in () if is_fixed else parts_of(data).items():
            for changed in _perturbations(values):
                built = [rebuilt(mechanism, data, key, changed) for mechanism in (source, rival)]
                if len(graphs := [x for x in built if isinstance(x, ModelGraph)]) == len(built):
                    seen.append(list(map(_observed, graphs)))
    pairs = {}
    for name in seen[0][1]:
        same = [x for x in seen[0][0] if all(_alike([a.get(x)], [b.get(name)]) for a, b in seen)]
        # Placeholders that cannot be perturbed match anything, so only the names can tell.
        if not (name in same or len(same) == 1):
            return None
        pairs[name] = name if name in same else same[0]
    return pairs or None


def _probe_unit(mechanism: Mechanism, data: Any) -> Wiring:
    graph = build_graph(mechanism, data)
    observed, replay = _observed(graph), _replay(graph, graph)
    moved, clean, columns, refusal = set(), set(), dict[str, Any](), None
    for key, values in parts_of(data).items():
        for changed in _perturbations(values):
            if isinstance(other := rebuilt(mechanism, data, key, changed), Exception):
                refusal = other
                continue
            others = _observed(other)
            names = {name for name in observed if not _alike([observed[name]], [others.get(name)])}
            moved |= names
            is_comparable = {n: x.shape for n, x in observed.items()} == {
                n: x.shape for n, x in others.items()
            }
            if names and is_comparable and _alike(replay, _replay(other, graph)):
                clean |= names
                if _alike(replay, _replay(other, other)):
                    columns |= _writers(mechanism, data, key, changed, names)
            break
    # A column that was lagged before it reached the builder does not follow a perturbation.
    fed_back = min(moved - clean, default=None) or copied_outcome(graph, observed)
    return Wiring(fed_back, columns, refusal if observed.keys() - moved else None)


def is_outcome(
    mechanism: Mechanism,
    data: Any,
    key: Hashable,
    changed: np.ndarray,
    graphs: tuple[ModelGraph, ModelGraph],
) -> bool:
    """Tell from the models before and after a change to a column whether it is observed."""
    before, after = map(_observed, graphs)
    if not before or [x.shape for x in before.values()] != [x.shape for x in after.values()]:
        return False
    # A condition that sorts or splits the rows moves the observed values, but changes none.
    pooled = [np.sort(np.concatenate([x.ravel() for x in y.values()])) for y in (before, after)]
    if _alike(pooled[:1], pooled[1:]):
        return False
    column = parts_of(data)[key]
    pairs = zip(before.values(), after.values(), strict=True)
    if any(_writer(np.stack(x), np.stack([column, changed])) for x in pairs):
        return True
    shuffled = [rebuilt(mechanism, data, key, x) for x in islice(_perturbations(column), 1)]
    try:
        return any(
            isinstance(x, ModelGraph) and _alike(_replay(graphs[0], graphs[0]), _replay(x, x))
            for x in (graphs[1], *shuffled)
        )
    except NotImplementedError:
        return False


def rebuilt(mechanism: Mechanism, data: Any, key: Hashable, values: Any) -> ModelGraph | Exception:
    """Build a model with one column changed, or give what the builder raised.

    It has taken the real data, and is free to refuse invented ones with an error of any type.
    """
    changed = with_parts(data, {key: values})
    try:
        return build_graph(mechanism, changed)
    except Exception as error:
        return error


def _perturbations(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield changed values. A shuffle comes first, as it keeps priors that are scaled to data."""
    rng, flat = np.random.default_rng(0), values.ravel()
    known = np.flatnonzero(pd.notna(flat))
    for order in (rng.permutation(known), np.roll(known, 1)):
        if (flat[order] != flat[known]).any():
            shuffled = flat.copy()
            shuffled[known] = flat[order]
            yield shuffled.reshape(values.shape)
    some = (rng.permutation(values.size) % 2 == 0).reshape(values.shape)
    if values.dtype.kind == "b":
        yield values ^ some
    elif values.dtype.kind in "iuf":
        yield from (values - some, values + some) if (flat[known] >= 1).all() else (values + some,)


def _observed(graph: ModelGraph) -> dict[str, np.ndarray]:
    return {
        name: x[0]
        for name, x in zip(graph.values, sample(list(graph.values.values())), strict=True)
    }


def _replay(graph: ModelGraph, counted: ModelGraph) -> list[np.ndarray]:
    """Simulate from a fixed seed. The numbers of trials are design, so they are `counted`'s."""
    swaps: dict[Variable, Variable] = {
        rv: pt.full(shape_of(rv), 0.7)
        for rv in graph.latent.values()
        if isinstance(rv.owner.op, FlatRV | HalfFlatRV)
    }
    for name, rv in graph.observed.items() if counted is not graph else ():
        if isinstance(rv.owner.op, BinomialRV | BetaBinomialRV | MultinomialRV):
            own, theirs = (x.owner.op.dist_params(x.owner)[0] for x in (rv, counted.observed[name]))
            if not graph.parents(own.copy()) and own is not theirs:
                swaps[own] = theirs
    size = sum(np.prod(shape_of(rv), dtype=int) for rv in graph.observed.values())
    return sample(
        substitute(list(graph.observed.values()), swaps), int(np.clip(2**16 // (size + 1), 4, 256))
    )


def _alike(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        a is not None
        and b is not None
        and a.shape == b.shape
        and np.allclose(a, b, 1e-7, 1e-12, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _writers(
    mechanism: Mechanism, data: Any, key: Hashable, column: np.ndarray, names: Iterable[str]
) -> dict[str, Any]:
    """Find the variables that are a column row for row, in whatever order its values stand."""
    tried = [parts_of(data)[key], column, *islice(_perturbations(column), 2)]
    built = [(x, rebuilt(mechanism, data, key, x)) for x in tried]
    columns = [x for x, graph in built if isinstance(graph, ModelGraph)]
    seen = [_observed(graph) for _, graph in built if isinstance(graph, ModelGraph)]
    found = {x: _writer(np.stack([own[x] for own in seen]), np.stack(columns)) for x in names}
    return {name: (key, write) for name, write in found.items() if write is not None}


def _writer(observed: np.ndarray, column: np.ndarray) -> Callable[[np.ndarray], Any] | None:
    """Find how to turn simulated values back into a column's, if they are it or code its labels."""
    if observed.shape != column.shape:
        return None
    if column.dtype.kind in "biuf" and np.array_equal(observed, column):
        return (lambda values: values.astype(bool)) if column.dtype.kind == "b" else np.asarray
    pairs = set(zip(observed.ravel().tolist(), column.ravel().tolist(), strict=True))
    labels = dict(pairs)
    is_code = (
        observed.dtype.kind in "iub"
        and len(pairs) == len(labels) == len(set(labels.values())) <= _MOST_LABELS
    )
    if not is_code:
        return None

    def write(values: np.ndarray) -> np.ndarray:
        if unknown := set(np.unique(values).tolist()) - labels.keys():
            raise ValueError(
                f"The data have no label for the simulated value {min(unknown)}. Pass simulate=."
            )
        return np.array([labels[x] for x in values.ravel().tolist()]).reshape(values.shape)

    return write
