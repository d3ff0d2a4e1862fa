"""Estimate the mass of a prior that is restricted or custom, so as to divide it out.

The evidence is ``integral of likelihood * prior`` over ``integral of prior``. The same estimators
find both.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_theories.density.audit import Audit, Prior, audit
from pymc_theories.density.draws import variables_at
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.engine import methods, schedule
from pymc_theories.engine.attempts import Attempt, Estimator, exact
from pymc_theories.engine.counting import Counting, Exchangeable, beyond_floats
from pymc_theories.engine.structure import Structure
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.estimators.base import Effort, Streams, quartile_spread

_CHECK = Effort(tolerance=0.005, budget=1e7)
_NEGLIGIBLE = 1e-3
"""A share of the prior that is too small to move an evidence."""
_ERRORS = 4
"""The standard errors by which a mass may differ by chance."""


def prior_graph(checked: Audit) -> ModelGraph:
    """Strip a model down to its prior."""
    graph, gaps = checked.graph, checked.named(Prior.COMPLETES)
    prior = ModelGraph(
        latent={name: rv for name, rv in graph.latent.items() if name not in gaps},
        potentials={name: graph.potentials[name] for name in checked.prior_potentials},
        transforms=graph.transforms,
    )
    return prior.substitute(graph.observations())


def improper_potentials(checked: Audit) -> list[str]:
    """Name the prior Potentials that only shape an improper prior, such as Jeffreys' 1 / sigma."""
    graph, improper = checked.graph, set(checked.named(Prior.IMPROPER))
    parents = {
        name: set(graph.parents(graph.potentials[name].copy())) for name in checked.prior_potentials
    }
    return [name for name, found in parents.items() if found and found <= improper]


def prior_density(density: Density) -> Density | None:
    """Build the density whose integral is the prior's mass, or None if that is known to be one.

    Raises
    ------
    InvalidModelError
        If the mass is infinite, or depends on a variable in a way that leaves it without meaning.
    """
    checked = density.audit
    graph, shaping = prior_graph(checked), improper_potentials(checked)
    graph = replace(
        graph, potentials={n: x for n, x in graph.potentials.items() if n not in shaping}
    )
    cut = checked.named(Prior.RESTRICTED, Prior.CUSTOM)
    if not cut and not graph.potentials:
        return None
    for name in checked.named(Prior.CUSTOM):
        if parents := graph.parents(graph.latent[name]):
            _check_conditional(density, graph, name, parents)
    if improper := checked.named(Prior.IMPROPER):
        graphs = [_given(graph, values) for values in _settings(density, improper)]
        users = [
            *(graph.latent[name] for name in cut),
            *(x.copy() for x in graph.potentials.values()),
        ]
        if set(improper) & set(graph.parents(*users)):
            masses = [_mass(density, option) for option in graphs]
            if any(
                abs(a - masses[0][0]) > _ERRORS * np.hypot(se, masses[0][1]) + _NEGLIGIBLE
                for a, se in masses
            ):
                raise InvalidModelError(
                    f"The prior mass of {quoted([*cut, *graph.potentials])} depends on "
                    f"{quoted(improper)}, whose prior is improper. Give that a proper prior."
                )
        graph = graphs[0]
    prior = _density(density, graph)
    check_tails(prior, "prior")
    _check_underflow(prior)
    return prior


def _check_underflow(prior: Density) -> None:
    """Refuse a restriction that asks more than their order of values too small for a float."""
    x, excess = beyond_floats(prior)
    if not excess.any():
        return
    # Moving the values further out keeps their order, and changes their ratios.
    weights = (prior.parts(y, elementwise=False)[1] for y in (x, x + excess * abs(excess)))
    if np.not_equal(*map(np.isfinite, weights)).mean() > _NEGLIGIBLE:
        names = [
            b.site.name for b in prior.terms.blocks if excess[..., prior.layout[b.site.name]].any()
        ]
        raise InvalidModelError(
            f"The prior of {quoted(names)} has much of its mass below the smallest float, where "
            "its restriction cannot be tested. Use a less vague prior, or restrict only the order."
        )


def _check_conditional(density: Density, graph: ModelGraph, name: str, parents: list[str]) -> None:
    """Refuse a custom prior unless its mass is one whatever its parents' values."""
    alone = replace(graph, latent={n: graph.latent[n] for n in (*parents, name)}, potentials={})
    for values in _settings(density, parents):
        log_mass, se = _mass(density, _given(alone, values))
        if abs(log_mass) > _ERRORS * se + _NEGLIGIBLE:
            raise InvalidModelError(
                f"The custom density of {name!r} integrates to {np.exp(log_mass):.3g}, not 1, at "
                f"some values of {quoted(parents)}. Add its normalising constant to its logp."
            )


def _settings(density: Density, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """Yield three moderate but different settings of some free variables."""
    unit, rng = density.take([0]), np.random.default_rng(0)
    centre, scale = quartile_spread(unit.draw([rng], 256))
    x = centre + np.minimum(scale, 1) * np.array([[0.4], [-0.7], [1.1]])
    values = variables_at(unit, x[0], names, rng)
    for i in range(3):
        yield {name: value[i] for name, value in values.items()}


def _given(graph: ModelGraph, values: Mapping[str, np.ndarray]) -> ModelGraph:
    for name, value in values.items():
        graph = graph.redefine(name, pt.constant(value))
    return graph


def unit_mass(like: Density) -> Density:
    """Build a density for the same units whose integral is one."""
    return _density(like, ModelGraph({}))


def _density(like: Density, graph: ModelGraph) -> Density:
    return Density(like.template, audit(graph, "prior", given=like.typical), like.typical)


def _mass(like: Density, graph: ModelGraph) -> tuple[float, float]:
    prior = _density(like, graph).take([0])
    check_tails(prior, "prior")
    estimate = masses(prior, [np.random.default_rng(0)], _CHECK)[0].estimate
    return estimate.log_evidence, estimate.se


def masses(
    prior: Density, rngs: Streams, effort: Effort, counting: bool = True, total_units: int = 1
) -> list[Attempt]:
    """Estimate each unit's prior mass, from its own stream so that the errors are independent.

    Only without `counting` is each estimate sure to hold a sample of the prior.
    """
    found: list[Any] = []
    counts: list[Estimator] = [Exchangeable(), Counting()] if counting else []
    estimators = [*counts, *methods.REGISTRY["auto"].estimators(effort)]
    for part in summed(prior.unspent(effort.limit)):
        if part.dim == 0:
            found += exact(part)
            continue
        structure, streams = Structure.of(part, total_units), rngs[len(found) :][: len(part)]
        found += [x.attempt for x in schedule.outcomes(estimators, structure, streams, effort)]
    if all(attempt and np.isfinite(attempt.estimate.log_evidence) for attempt in found):
        return found
    names = [*prior.audit.named(Prior.RESTRICTED, Prior.CUSTOM), *prior.audit.prior_potentials]
    raise InvalidModelError(
        f"{quoted(names)} leaves the prior no mass, or too little to find. Widen the restriction, "
        "or state a prior that lies inside it."
    )


def check_tails(density: Density, what: str) -> None:
    """Refuse a density that does not fall away along a custom or improper coordinate."""
    distances = np.geomspace(1, 1e18, 400)
    for name in density.audit.named(Prior.CUSTOM, Prior.IMPROPER):
        unit = density.take([0])
        starts = unit.evaluate(unit.draw([np.random.default_rng(0)], 256))[0]
        columns = np.r_[density.layout[name]]
        for column in columns[:: -(-len(columns) // 16)]:
            for sign in (1, -1):
                x = np.tile(starts.x[starts.density.argmax()], (len(distances), 1))
                x[:, column] += sign * distances
                mass = unit.evaluate(x[None]).density[0] + np.log(distances)
                last = np.flatnonzero(np.isfinite(mass))[-1:]
                # A density that ends near 355 or 710 has met the overflow of exp, not an edge.
                endless = len(last) and (
                    last[0] == len(x) - 1 or 300 < abs(x[last[0], column]) < 760
                )
                if endless and mass[last[0]] > mass.max() - 2:
                    raise InvalidModelError(
                        f"The {what} of {name!r} has infinite mass, so the model has no evidence. "
                        "Give it a proper prior."
                    )
