"""Make the prior of an effect some factor as wide. docs/sensitivity.md gives the rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_theories.density import internals
from pymc_theories.density.expressions import folded, sample, shape_of, sources
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.transforms import untruncated
from pymc_theories.errors import from_user
from pymc_theories.theory import priors
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.linked_normal import LinkedNormal
from pymc_theories.theory.links import Link

_SCALES: dict[Any, tuple[int, int]] = {
    pm.Normal: (1, 1),
    pm.TruncatedNormal: (1, 1),
    pm.HalfNormal: (1, 1),
    pm.LogNormal: (1, 1),
    LinkedNormal: (1, 1),
    pm.Cauchy: (1, 1),
    pm.HalfCauchy: (0, 1),
    pm.StudentT: (2, 1),
    pm.HalfStudentT: (1, 1),
    pm.Laplace: (1, 1),
    pm.Logistic: (1, 1),
    pm.ZeroSumNormal: (0, 1),
    pm.MvNormal: (1, 2),
    pm.MvStudentT: (2, 2),
}
"""Which parameter of each family is its scale, and the power of the width that it holds."""
_DRAWS = 2**14
_DRAWS_WITHOUT_CDF = 2**20
"""The median of so many lies within about a thousandth of a standard deviation of the true one."""
_NEAR_MEDIAN = np.linspace(0.45, 0.55, 101)
_MOST_ON_BOUND = 1e-3


def free_sources(expression: Variable, graph: ModelGraph) -> list[str]:
    """Name the free variables that an expression is made of, without their own parents."""
    found = set(sources([expression], stop=set(graph.latent.values())))
    return [name for name, rv in graph.latent.items() if rv in found]


def widened(
    graph: ModelGraph,
    original: ModelGraph,
    names: Sequence[str],
    stated: Iterable[Effect],
    factor: float,
) -> ModelGraph:
    """Widen some of the `original` variables, in a graph that has a theory's distributions."""
    elements = Counter(effect.name for effect in stated if effect.index is not None)
    parts = {
        name: free_sources({**graph.latent, **graph.deterministics}[name], graph)
        for name in names
        if name in original.latent
    }
    for name in (name for name, own in parts.items() if len(own) > 1 + elements[name]):
        raise ValueError(f"the prior of {name!r} is made of several distributions")
    replaced = [x for x in parts if parts[x] and graph.latent.get(x) is not original.latent[x]]
    for part, name in {part: name for name, own in parts.items() for part in own}.items():
        rv = graph.latent[part]
        scaled = _scaled(rv, factor)
        graph = (
            _stretched(graph, part, name, factor)
            if scaled is None
            else graph.substitute({rv: scaled})
        )
    for name in replaced:
        if original.transforms.get(name) or internals.default_transform(original.latent[name]):
            _check_support(original, name, {**graph.latent, **graph.deterministics}[name])
    return graph


def _check_support(original: ModelGraph, name: str, wider: Variable) -> None:
    try:
        priors.check_prior(original, name, wider, np.ones(shape_of(wider), bool), name, "It")
    except ValueError as error:
        if from_user(error):
            raise
        raise ValueError(f"the prior of {name!r} would reach beyond its bounds") from error


def _scaled(rv: Variable, factor: float) -> Variable | None:
    """Multiply the scale of a distribution, or of the one that it was cut from, if it has one."""
    node, op = rv.owner, rv.owner.op
    if (base := next(untruncated(rv), None)) is not None:
        wider = _scaled(base, factor)
        return None if wider is None else pm.Truncated.dist(wider, *node.inputs[-2:])
    if internals.print_name(op) == "LogitNormal":  # PyMC gives it no class of its own.
        mu, sigma = op.dist_params(node)
        return pm.LogitNormal.dist(mu, *folded([sigma * np.float64(factor)]), shape=shape_of(rv))
    for family, (position, power) in _SCALES.items():
        if isinstance(op, family):
            params = list(op.dist_params(node))
            [params[position]] = folded([params[position] * np.float64(factor**power)])
            if isinstance(op, RandomVariable):
                return op.make_node(*node.inputs[:2], *params).default_output()
            return op.rv_op(*params, size=op.size_param(node))
    return None


def _stretched(graph: ModelGraph, part: str, name: str, factor: float) -> ModelGraph:
    """Stretch a variable about its median, on its unconstrained scale."""
    rv = graph.latent[part]
    has_data = any(
        isinstance(x, SharedVariable) and not isinstance(x.type, RandomType)
        for x in graph_inputs([rv])
    )
    if has_data or graph.parents(rv):
        raise ValueError(f"the prior of {name!r} has neither a scale nor one median")
    link, draws = unconstrained_draws(graph, part, name)
    centre = _median(rv, link, draws)
    return priors.wrap(
        graph,
        part,
        graph.unused_name(f"{part}_as_stated"),
        lambda x: link.inverse(centre + np.float64(factor) * (link.location(x) - centre)),
    )


def _median(rv: Variable, link: Link, draws: np.ndarray) -> np.ndarray:
    """Find each element's median on the unconstrained scale."""
    shape, grid = draws.shape[1:], np.quantile(draws, _NEAR_MEDIAN, axis=0)
    try:
        [log_cdf] = sample([pm.logcdf(rv, link.inverse(pt.constant(grid)), warn_rvs=False)])
    except NotImplementedError:
        count = max(_DRAWS_WITHOUT_CDF // draws[0].size, _DRAWS)
        return np.median(sample([link.location(rv)], count)[0], axis=0)
    columns = (x.reshape(len(grid), -1).T for x in (np.exp(log_cdf[0]), grid))
    return np.reshape([np.interp(0.5, p, x) for p, x in zip(*columns, strict=True)], shape)


def unconstrained_draws(graph: ModelGraph, part: str, name: str) -> tuple[Link, np.ndarray]:
    """Give the unconstrained scale of a free variable, a `part` of an effect, and draws on it."""
    rv = graph.latent[part]
    try:
        link = Link.of(part, graph)
        draws, inside = sample([link.location(rv), link.inside(rv)], _DRAWS)
    except (ValueError, NotImplementedError) as error:
        if from_user(error):
            raise
        raise ValueError(
            f"the prior of {name!r} is discrete, constrained or improper, and has no plain width"
        ) from error
    if 1 - inside.mean() > _MOST_ON_BOUND:
        raise ValueError(f"the prior of {name!r} has mass on a bound, and no plain width")
    return link, draws
