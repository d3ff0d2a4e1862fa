"""Give a free variable, or some of its elements, another prior or a fixed value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import is_random, sample, shape_of, substitute
from pymc_theories.density.graph import ModelGraph, unnamed_draws
from pymc_theories.theory.predictions import describe, numbers_text
from pymc_theories.theory.support import allows


def twin(variable: Variable) -> Variable:
    """Copy a variable's own node, with a random generator of its own."""
    node = variable.owner
    inputs = [
        pt.random.shared_rng(seed=None) if isinstance(x.type, RandomType) else x
        for x in node.inputs
    ]
    copy = node.clone_with_new_inputs(inputs).outputs[variable.index]
    copy.name = None
    return copy


def broadcast(value: Any, shape: tuple[int, ...], label: str) -> np.ndarray:
    """Give numbers an effect's shape."""
    try:
        return np.broadcast_to(np.asarray(value, float), shape)
    except ValueError:
        raise _wrong_shape(label, shape, np.shape(value)) from None


def _wrong_shape(label: str, shape: tuple[int, ...], given: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{label!r} has shape {shape}, but its prediction has shape {given}. Give one of the same "
        "shape, or a scalar for every element."
    )


def fix(graph: ModelGraph, name: str, value: Any) -> ModelGraph:
    """Put all of a variable's prior mass on one value."""
    rv = graph.latent[name]
    value = broadcast(value, shape_of(rv), name)
    check_value(graph, name, value, np.ones(value.shape, bool), name)
    return graph.redefine(name, pt.constant(value.astype(rv.type.dtype)))


def check_value(
    graph: ModelGraph, name: str, value: np.ndarray, mask: np.ndarray, label: str
) -> None:
    """Refuse a value that the model's own prior could not come near."""
    if not allows(graph, name, value[None], mask)[0]:
        raise ValueError(
            f"{numbers_text(value[mask])} lies outside the support of the prior of {label!r}. "
            "Choose a value inside it; for Absent(), set the null value with Study(null=...)."
        )


class Hyperpriors:
    """Turns the distributions that one theory names into a model's variables.

    A distribution nested in several of its predictions becomes one variable that they share.
    """

    def __init__(self) -> None:
        self._names: dict[Variable, str] = {}

    def realise(
        self, graph: ModelGraph, prior: Any, label: str, shape: tuple[int, ...], dims: Any = ()
    ) -> tuple[Variable, ModelGraph]:
        """Make a prior's expression, with the given shape, and a graph of the variables it adds."""
        if isinstance(prior, Variable):
            expression, added = self._from_dist(graph, prior, label)
        else:
            expression, added = _from_factory(graph, prior, label, dims)
        latent, given = dict(added.latent), shape_of(expression)
        is_own = latent.get(label) is expression
        if given != shape:
            core = expression.owner.op.ndim_supp if is_own else len(shape)
            fits = len(given) <= len(shape) and all(
                a in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)
            )
            if (
                not fits
                or given[len(given) - core :] != shape[len(shape) - core :]
                or core > len(given)
            ):
                raise _wrong_shape(label, shape, given)
            expression = latent[label] = change_dist_size(expression, shape[: len(shape) - core])
        return expression, replace(added, latent=latent)

    def _from_dist(
        self, graph: ModelGraph, prior: Variable, label: str
    ) -> tuple[Variable, ModelGraph]:
        if hasattr(prior.type, "dims"):
            raise TypeError(f"Give the prediction for {label!r} as a plain pm.X.dist(...).")
        known = {**graph.latent, **graph.deterministics}
        swaps = {}
        for x in ancestors([prior]):
            name = self._names.get(x, x.name if is_random(x) else None)
            if name is not None and (name not in known or name == label):
                raise ValueError(
                    f"The prediction for {label!r} uses {name!r}, a variable of some model. Use an "
                    "unnamed distribution, such as pm.Normal.dist(0, 1)."
                )
            if name is not None:
                swaps[x] = known[name]
        prior = twin(prior) if is_random(prior) and prior not in swaps else prior
        draws = [
            x
            for x in unnamed_draws(prior, ModelGraph({str(i): x for i, x in enumerate(swaps)}))
            if x is not prior
        ]
        names = [graph.unused_name(f"{label}_hyper{i or ''}") for i in range(len(draws))]
        self._names.update(zip(draws, names, strict=True))
        # Replacing the model's own variables must not rebuild them, or they would lose their place.
        stand_ins = {x: x.type() for x in swaps}
        fresh = substitute(
            [prior, *draws], stand_ins, lambda node: any(map(is_random, node.outputs))
        )
        expression, *hyper = substitute(fresh, {stand_ins[x]: new for x, new in swaps.items()})
        own = {label: expression} if is_random(prior) and prior not in swaps else {}
        return expression, ModelGraph(dict(zip(names, hyper, strict=True)) | own)


def _from_factory(
    graph: ModelGraph, prior: Any, label: str, dims: Any
) -> tuple[Variable, ModelGraph]:
    """Build a pymc-extras `Prior`, or anything else with ``dims`` and ``create_variable``."""
    wanted = (prior.dims,) if isinstance(prior.dims, str) else tuple(prior.dims or ())
    if wanted and wanted != tuple(dims)[-len(wanted) :]:
        raise ValueError(f"{label!r} has dims {tuple(dims)}, but its prediction has dims {wanted}.")
    with pm.Model(model=None) as scratch:
        for dim in wanted:
            scratch.add_coord(dim, length=pt.constant(sample([graph.dim_lengths[dim]])[0][0]))
        prior.create_variable(label)
    added = ModelGraph.of(scratch)
    if taken := [
        n
        for n in {**added.latent, **added.deterministics}
        if n != label and graph.unused_name(n) != n
    ]:
        raise ValueError(
            f"The prediction for {label!r} adds {taken[0]!r}, which the model has. Rename it."
        )
    return {**added.latent, **added.deterministics}[label], added


def replace_prior(graph: ModelGraph, name: str, prior: Any, hyperpriors: Hyperpriors) -> ModelGraph:
    """Give a variable another distribution."""
    rv = graph.latent[name]
    shape = shape_of(rv)
    expression, added = hyperpriors.realise(graph, prior, name, shape, graph.dims.get(name, ()))
    check_prior(graph, name, expression, np.ones(shape, bool), name, prior)
    latent = dict(added.latent)
    if is_discrete(expression) != is_discrete(rv):
        if name in latent:
            latent[graph.unused_name(f"{name}_count")] = latent.pop(name)
        expression = expression.astype(rv.type.dtype)
    return with_added(graph.redefine(name, expression, latent), added, name)


def with_added(graph: ModelGraph, added: ModelGraph, label: str) -> ModelGraph:
    """Carry over the labels and settings of the variables that a prediction added."""
    dims = {name: value for name, value in added.dims.items() if name != label}
    return replace(
        graph, dims={**graph.dims, **dims}, transforms={**graph.transforms, **added.transforms}
    )


def check_prior(
    graph: ModelGraph, name: str, expression: Variable, mask: np.ndarray, label: str, prior: Any
) -> None:
    """Refuse a distribution that reaches outside the support of the model's own prior."""
    try:
        [draws] = sample([expression], max(20_000 // mask.size, 200))
    except NotImplementedError:
        return  # It has no sampler, so the audit will treat it as a custom or improper prior.
    values = draws if mask.all() else np.where(mask, draws.reshape(-1, *[1] * mask.ndim), 0.0)
    finite = np.isfinite(values).reshape(len(values), -1).all(-1)
    outside = 1 - allows(graph, name, values[finite].reshape(-1, *mask.shape), mask).mean()
    if outside > 0:
        raise ValueError(
            f"{describe(prior)} puts {outside:.2%} of its mass outside the support of the prior of "
            f"{label!r}. Choose a distribution inside it, for example with pm.Truncated.dist."
        )


def carve(
    graph: ModelGraph, name: str, pieces: Mapping[tuple[int, ...], Variable]
) -> tuple[ModelGraph, str | None, np.ndarray]:
    """Put expressions in the place of some elements. The others keep their joint prior.

    Returns
    -------
    graph, rest, kept
        The name of the variable that holds the other elements, and the flat positions of all
        that it holds.
    """
    rv = graph.latent[name]
    op, shape = rv.owner.op, shape_of(rv)
    own_transform = graph.transforms.get(name)
    transform = own_transform or internals.default_transform(rv)
    if len(pieces) < np.prod(shape) and transform is not None and transform.ndim_supp:
        raise ValueError(
            f"The elements of {name!r} are tied by a constraint, so one cannot be set by itself. "
            "Predict the whole vector, or restrict the element to a region."
        )
    free = np.ones(shape, bool)
    for index in pieces:
        free[index] = False
    rest_name, kept = graph.unused_name(f"{name}_rest"), np.flatnonzero(free)
    base = pt.zeros(shape, dtype=rv.type.dtype)
    if not free.any():
        return graph.redefine(name, _overwrite(base, pieces)), None, kept
    if own_transform is not None or not _is_elementwise(rv):
        # The unused elements integrate out by themselves.
        return (
            wrap(graph, name, rest_name, lambda x: _overwrite(x, pieces)),
            rest_name,
            np.arange(free.size),
        )
    params = [
        p.reshape((1,)) if all(p.type.broadcastable) else pt.broadcast_to(p, shape).ravel()[kept]
        for p in map(pt.as_tensor, op.dist_params(rv.owner))
    ]
    rest = op.make_node(
        pt.random.shared_rng(seed=None), pt.constant([len(kept)], dtype="int64"), *params
    )
    base = base.ravel()[kept].set(rest.default_output()).reshape(shape)
    return (
        graph.redefine(name, _overwrite(base, pieces), {rest_name: rest.default_output()}),
        rest_name,
        kept,
    )


def _is_elementwise(rv: Variable) -> bool:
    op = rv.owner.op
    has_size = "[rng],[size]" in (getattr(op, "extended_signature", "[rng],[size]") or "")
    return is_random(rv) and has_size and op.ndim_supp == 0 and not any(op.ndims_params)


def _overwrite(base: Variable, pieces: Mapping[tuple[int, ...], Variable]) -> Variable:
    for index, piece in pieces.items():
        base = base[index].set(piece.astype(base.type.dtype))
    return base


def wrap(graph: ModelGraph, name: str, inner_name: str, outer: Any) -> ModelGraph:
    """Move a variable to `inner_name`, and let its own name stand for ``outer(variable)``."""
    if name not in graph.latent:
        old = graph.deterministics[name]
        return graph.substitute({old: outer(twin(old))})
    inner = twin(graph.latent[name])
    moved: dict[str, Any] = {
        section: {**values, inner_name: values[name]}
        for section in ("transforms", "initvals", "dims")
        if name in (values := getattr(graph, section))
    }
    return replace(graph, **moved).redefine(name, outer(inner), {inner_name: inner})
