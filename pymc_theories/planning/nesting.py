"""Test whether a smaller study's data are distributed as a part of a larger one's."""

from collections.abc import Hashable, Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pytensor.graph import Variable

from pymc_theories.density.expressions import sample, shape_of, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.planning.experiment import Experiment
from pymc_theories.planning.growth import Rows
from pymc_theories.theory.theory import Theory

_DRAWS = 16
_PROBED_UNITS = 6
_PRIOR_SLACK = 0.2
"""The mean change in log density that passes for a top-level prior which is scaled to the data."""

type Places = list[np.ndarray]
"""For each axis of a variable, where its elements lie in the larger model's."""


def is_marginal(small: Experiment, large: Experiment, rows: Rows) -> bool:
    """Tell whether both models give the shared rows and effects the same log densities.

    They do not if a builder centres or scales a predictor, or computes it from the number of rows.
    """
    labels = list(small.study.units)
    probed = np.unique(np.linspace(0, len(labels) - 1, _PROBED_UNITS).astype(int))
    for theory in {id(x): t for t, x in small.loops.mechanisms.items()}.values():
        for label in (labels[i] for i in probed):
            part, whole = (_graph(x, theory, label) for x in (small, large))
            own = rows.get(label)
            length = None if own is None else len(large.study.units[label])
            try:
                if not _agree(part, whole, own, length, large.is_closed):
                    return False
            except NotImplementedError:
                return False  # Without a sampler or a density, nothing shows that they agree.
    return True


def _graph(experiment: Experiment, theory: Theory, label: Hashable) -> ModelGraph:
    """Give a unit's model with its pooling, before a theory hides any effect by fixing it."""
    [group] = (x for x in experiment.plan.groups(theory, [experiment.study]) if label in x.labels)
    return group.template.alone(list(group.labels).index(label))


def _agree(
    part: ModelGraph,
    whole: ModelGraph,
    rows: np.ndarray | None,
    length: int | None,
    is_closed: bool,
) -> bool:
    ours, theirs = ({**x.latent, **x.observed} for x in (part, whole))
    # A model that learns was built on the real outcomes, so only those can be put to it.
    values = {**theirs, **(whole.values if is_closed else {})}
    if is_closed:
        ours = {
            name: rv
            for name, rv in ours.items()
            if name in part.latent or (name in theirs and shape_of(theirs[name])[:1] == (length,))
        }
    places, swaps, terms = dict[str, Places](), dict[Variable, Variable](), list[Variable]()
    for name, rv in ours.items():
        if name not in theirs or rv.ndim != theirs[name].ndim:
            return False
        places[name] = list(_places(name, part, whole, rows, length))
        if len(places[name]) < rv.ndim:
            return False
        value = values[name][np.ix_(*places[name])] if rv.ndim else values[name]
        swaps |= {rv: value} if rv is not value else {}
        terms += [_logp(rv, value, part), _logp(theirs[name], values[name], whole)]
    for rv in whole.latent.values():
        if isinstance(rv.owner.op, FlatRV | HalfFlatRV):
            swaps[rv] = pt.constant(np.random.default_rng(0).uniform(0.5, 1, shape_of(rv)))
    found = sample(substitute(terms, swaps), _DRAWS)
    for (name, own), a, b in zip(places.items(), found[::2], found[1::2], strict=True):
        axes, shape = b.ndim - 1, shape_of(theirs[name])
        # A joint density over an axis that was cut has no terms to compare.
        if tuple(map(len, own[axes:])) != shape[axes:]:
            return False
        b = b[np.ix_(np.arange(len(b)), *own[:axes])]
        with np.errstate(invalid="ignore"):
            gaps = np.where(np.isclose(a, b, 1e-7, 1e-9, equal_nan=True), 0, abs(a - b))
        is_top = name in whole.latent and not whole.parents(theirs[name])
        if not gaps.sum() <= _PRIOR_SLACK * is_top * gaps.size:
            return False
    return True


def _logp(rv: Variable, value: Variable, graph: ModelGraph) -> Variable:
    """Write a log density behind blanks, since PyMC copies the parents of one that it derives."""
    blanks = {
        x: x.type() for x in (*graph.latent.values(), *graph.observed.values()) if x is not rv
    }
    [alone], point = substitute([rv], blanks), value.type()
    back = {blank: x for x, blank in blanks.items()} | {point: value}
    return substitute([pm.logp(alone, point, warn_rvs=False)], back)[0]


def _places(
    name: str, part: ModelGraph, whole: ModelGraph, rows: np.ndarray | None, length: int | None
) -> Iterator[np.ndarray]:
    """Match elements by their rows, their labels or their order. Stop at an axis that cannot be."""
    shapes = (shape_of({**x.latent, **x.observed}[name]) for x in (part, whole))
    for axis, (few, many) in enumerate(zip(*shapes, strict=True)):
        ours, theirs = (
            x.coords.get(dims[axis]) or () if axis < len(dims := x.dims.get(name, ())) else ()
            for x in (part, whole)
        )
        positions = {label: i for i, label in enumerate(theirs)}
        is_labelled = len({*ours}) == few and {*ours} <= positions.keys()
        if is_labelled and name in part.latent:
            yield np.array([positions[label] for label in ours], int)
        elif rows is not None and (few, many) == (len(rows), length) and not axis:
            yield rows
        elif few <= many:
            yield np.arange(few)
        else:
            return
