"""Refuse an equality at which the prior's density is infinite.

A narrowing band then sends all the mass to an edge of the support. Two effects with a half-normal
spread are equal only in the limit where that spread is zero, and no conditional density exists.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import audit
from pymc_theories.density.expressions import sources, untraced
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.errors import quoted
from pymc_theories.theory.equalities import DENSITY_SUFFIX

_NEAR, _FAR = 14.0, 28.0
"""Distances in unconstrained coordinates. Further out, a probability would round to one."""
_LEAST_FALL = 0.1
"""Nats between those distances. A density that falls less has its mass beyond any float."""
_DRAWS = 256


def check_finite(graph: ModelGraph, blame: Callable[[str, None], Exception]) -> ModelGraph:
    """Check the weights that equalities added, or drop them if they bear on nothing in use."""
    weights = {k: x.copy() for k, x in graph.potentials.items() if k.endswith(DENSITY_SUFFIX)}
    parents, others = (
        graph.parents(*weights.values()),
        {k: x for k, x in graph.potentials.items() if k not in weights},
    )
    children = [rv for name, rv in graph.latent.items() if name not in parents]
    used = [*graph.observed.values(), *others.values(), *graph.deterministics.values(), *children]
    if {graph.latent[name] for name in parents}.isdisjoint(sources(used)):
        return replace(graph, potentials=others)
    own = {k: x for k, x in others.items() if k.endswith(PRIOR_SUFFIX)} | weights
    needed = {name: graph.latent[name] for name in graph.parents(*(x.copy() for x in own.values()))}
    transforms = {name: x for name, x in graph.transforms.items() if name in needed}
    prior = ModelGraph(needed, potentials=own, transforms=transforms).substitute(
        graph.observations()
    )
    with np.errstate(all="ignore"), untraced():
        density = Density(Template(prior), audit(prior, "prior", improper=True)).non_centred()
        names = [x for x in parents if x in density.layout and not is_discrete(needed[x])]
        for chosen, direction in _directions(density, names):
            if _diverges(density, direction, list(weights)):
                raise blame(
                    "has an equality at which the prior's density is infinite, since a narrowing "
                    f"band drives {quoted(chosen)} to the edge of its support. Fix that there with "
                    "Absent() or Exactly(), give it a prior that vanishes at the edge, such as a "
                    "log-normal, or allow a range",
                    None,
                )
    return graph


def _directions(density: Density, names: list[str]) -> list[tuple[list[str], np.ndarray]]:
    """List each coordinate's axis, and the one along which all the bounded variables shrink."""
    axes = np.eye(density.width)
    found = [([name], axes[density.layout[name]]) for name in names]
    bounded = [x.name for x in density.audit.sites if x.name in names and x.transform is not None]
    if bounded:
        together = sum(axes[density.layout[name]].sum(0) for name in bounded)
        found.append((bounded, together[None]))  # type: ignore[index]
    return [(chosen, np.vstack([x, -x])) for chosen, x in found]


def _diverges(density: Density, directions: np.ndarray, weights: list[str]) -> bool:
    """Tell whether, far along some direction, the weights rise as fast as the prior falls."""
    draws = density.evaluate(density.draw([np.random.default_rng(0)], _DRAWS))[0]
    start = draws.x[draws.density.argmax()]
    # Normal variables also start from their centres, where a shrinking scale does not bar them.
    starts = np.array([start, np.where(directions.any(0), start, 0.0)])[:, None]
    near, far = ((starts + x * directions).reshape(1, -1, density.width) for x in (_NEAR, _FAR))
    fall = density.evaluate(near).density - density.evaluate(far).density
    before, after = (
        density.run("weights", lambda: [density.terms.total(weights)], x)[0] for x in (near, far)
    )
    return bool((np.isfinite(fall) & (fall < _LEAST_FALL) & (after > before + _LEAST_FALL)).any())
