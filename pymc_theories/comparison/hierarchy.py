"""Write the hierarchy of each varying effect into one unit's model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_theories.comparison import correlations
from pymc_theories.comparison.pooling import Level, Varying, check_spread
from pymc_theories.density import sharing
from pymc_theories.density.audit import Potentials, likelihood_potentials
from pymc_theories.density.expressions import is_random, sample, shape_of, sources, substitute
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.template import Template, copied_leaves
from pymc_theories.errors import quoted
from pymc_theories.theory import priors
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.links import Link, is_pinned

type Coded = tuple[Any, tuple[str, ...]]
"""A unit's code of a covariate, and the covariate's levels if it is a factor."""


def pooled(
    template: Template,
    stack: Sequence[Level],
    covariates: Sequence[Callable[[Level, str], Coded]],
    potentials: Potentials,
) -> list[tuple[list[int], Template]]:
    """Write the hierarchy into some units' template, given a reader of each one's covariates."""
    graph, inputs, columns = template.graph, list(template.inputs), list[list[np.ndarray]]()
    if template.varies(graph.latent[x.tie.effect] for x in stack if x.tie.effect in graph.latent):
        # An effect's shape or bounds may then differ between the units.
        return sharing.group(
            _add_levels(template.alone(unit), stack, own, potentials)
            for unit, own in enumerate(covariates)
        )

    def covariate(level: Level, name: str) -> Coded:
        codes, (first, *_) = zip(*(own(level, name) for own in covariates), strict=True)
        if all(np.array_equal(code, codes[0]) for code in codes):
            return codes[0], first
        columns.append([np.asarray(code) for code in codes])
        inputs.append(pytensor.shared(columns[-1][0], shape=codes[0].shape))
        return inputs[-1], first

    graph = _add_levels(graph, stack, covariate, potentials)
    data = [[*row, *more] for row, *more in zip(template.data, *columns, strict=True)]
    # The priors of the spreads and the coefficients are the user's own arrays.
    new = set(ancestors(graph.variables())) - set(ancestors(template.graph.variables())) - {*inputs}
    graph = (
        graph.substitute({x: copy for x, copy in copied_leaves(graph).items() if x in new})
        if new
        else graph
    )
    return [(list(range(len(data))), Template(graph, inputs, data))]


def _add_levels(
    graph: ModelGraph,
    stack: Sequence[Level],
    covariate: Callable[[Level, str], Coded],
    potentials: Potentials,
) -> ModelGraph:
    """Put the hierarchy of each varying effect into one unit's model."""
    stack = [x for x in stack if isinstance(x.tie, Varying) and x.tie.effect in graph.latent]
    links = {x.tie.effect: Link.of(x.tie.effect, graph) for x in stack}
    plain, seen, deviations = graph, set[str](), dict[str, Variable]()
    for level in stack:
        tie: Any = level.tie
        added = {*level.common()[1:], level.value}
        added |= {level.unconstrained} if links[tie.effect].is_bounded else set()
        added |= {level.standard} if level.correlated else set()
        if taken := [x for x in added if plain.unused_name(x) != x or x in seen]:
            raise ValueError(
                f"Varying({tie.effect!r}) adds {quoted(sorted(taken))}, which the model has. "
                "Rename it."
            )
        seen |= added
        if level.correlated and level.value not in deviations:
            graph, found = _correlate(graph, level, stack)
            deviations |= found
        codes = [covariate(level, name) for name in tie.covariates]
        own = links[tie.effect], codes, deviations.get(level.value)
        graph = _add_level(graph, level, *own, potentials)
    return graph


def _correlate(
    graph: ModelGraph, level: Level, stack: Sequence[Level]
) -> tuple[ModelGraph, dict[str, Variable]]:
    """Add the correlations and the standard normals of the effects that vary with one."""
    together: Any = level.correlated
    own = {
        x.tie.effect: x
        for x in stack
        if x.correlated is together and x.across_studies == level.across_studies
    }
    effects = [name for name in together.effects if name in own]
    named = {**graph.latent, **graph.deterministics}
    if vectors := [name for name in effects if shape_of(named[name])]:
        raise ValueError(
            f"Correlated takes scalar effects, and {quoted(vectors)} has several elements. Write "
            "each as a variable of its own."
        )
    pairs, latent, transforms = {}, dict[str, Variable](), dict[str, Any]()
    for pair in combinations(effects, 2):
        name = own[pair[1]].correlation(*pair)
        pairs[pair], transform = correlations.correlation_prior(together.eta)
        latent[name] = pairs[pair]
        transforms |= {name: transform} if transform else {}
    standards = [pm.Normal.dist() for _ in effects]
    latent |= {own[name].standard: z for name, z in zip(effects, standards, strict=True)}
    rows, pivots = correlations.cholesky(pairs, effects)
    potentials = dict(graph.potentials)
    if len(effects) > 2:
        name = level.correlation(effects[0], effects[1]) + "_matrix" + PRIOR_SUFFIX
        potentials[name] = correlations.lkj_potential(pairs, pivots, together.eta)
    graph = replace(
        graph,
        latent={**latent, **graph.latent},
        potentials=potentials,
        transforms={**graph.transforms, **transforms},
    )
    return graph, {
        own[name].value: sum(a * z for a, z in zip(row, standards, strict=False))
        for name, row in zip(effects, rows, strict=True)
    }


def _add_level(
    graph: ModelGraph,
    level: Level,
    link: Link,
    codes: Sequence[Coded],
    deviation: Variable | None,
    potentials: Potentials,
) -> ModelGraph:
    tie: Any = level.tie
    free = level.unconstrained if link.is_bounded else level.value
    old = {**graph.latent, **graph.deterministics}[level.mean]
    shape, dims = shape_of(old), graph.dims.get(level.mean, ())
    mean, hyperpriors, latent = priors.twin(old), priors.Hyperpriors(), dict[str, Variable]()

    def realised(name: str, prior: Any, shape: tuple[int, ...]) -> Variable:
        if isinstance(prior, Likely):
            prior = prior.within(name, shape, 0 if name == level.sd else -np.inf, np.inf)
        part, added = hyperpriors.realise(graph, prior, name, shape, dims)
        if name not in added.latent:
            raise ValueError(f"Give the prior of {name!r} as one distribution, not an expression.")
        latent.update(added.latent)
        return part

    is_vector = any(getattr(tie.sd, x, None) for x in ("ndim", "dims"))
    sd, centre = realised(level.sd, tie.sd, shape if is_vector else ()), link.location(mean)
    if not isinstance(tie.sd, Variable):
        check_spread(sd, tie.effect)
    for name, prior, (code, levels) in zip(
        level.coefficients(), tie.covariates.values(), codes, strict=True
    ):
        slope = realised(name, prior, (len(levels) - 1,) * bool(levels) + shape)
        if levels:
            graph = _labelled(graph, name, levels[1:], dims if len(dims) == len(shape) else None)
            centre += (slope * pt.shape_padright(code, len(shape))).sum(0)
        else:
            centre += slope * code
    if deviation is None:
        normal = latent[free] = pm.Normal.dist(centre, sd, shape=shape)
    else:
        normal = centre + sd * deviation
    value = link.value(normal, mean)
    named = {free: normal, level.value: value}
    # A Potential that shapes the effect's prior goes with that prior to the mean.
    shaping = [x for x in graph.potentials if x not in likelihood_potentials(graph, potentials)]
    moved = substitute([graph.potentials[name] for name in shaping], {old: mean})
    graph = replace(
        graph,
        potentials={**graph.potentials, **dict(zip(shaping, moved, strict=True))},
        deterministics=dict(graph.deterministics) | {x: named[x] for x in named if x not in latent},
        dims={**graph.dims, **dict.fromkeys(named if dims else [], dims)},
    )
    if level.mean in graph.latent:
        kept = graph.redefine(level.mean, value, {level.mean: mean} | latent)
        return replace(kept, transforms=graph.transforms)
    # The mean is a study's value, which is an expression already.
    return replace(
        graph,
        latent={**graph.latent, **latent},
        deterministics={**graph.deterministics, level.mean: mean},
    ).substitute({old: value})


def _labelled(
    graph: ModelGraph, name: str, levels: tuple[str, ...], dims: tuple[str, ...] | None
) -> ModelGraph:
    """Label the first axis of a factor's coefficients, so that a theory can name a level."""
    dim = f"{name}_level"
    return replace(
        graph,
        coords={**graph.coords, dim: levels},
        dim_lengths={**graph.dim_lengths, dim: pt.constant(np.int64(len(levels)))},
        dims={**graph.dims, **({} if dims is None else {name: (dim, *dims)})},
    )


def effect_names(graph: ModelGraph, stack: Sequence[Level]) -> list[str]:
    """Name a model's free variables, with each varying one as it is on its own scale."""
    own = {
        name: x.value
        for x in stack
        if x.value in graph.deterministics
        for name in (x.unconstrained, x.standard)
    }
    return [own.get(name, name) for name in graph.latent]


def without_zero_spread(graph: ModelGraph, stack: Sequence[Level]) -> ModelGraph:
    """Where a theory fixes a spread at zero, or a median on a bound, give each unit the mean."""
    for level in stack:
        if level.unconstrained in graph.latent and is_pinned(graph.deterministics[level.value]):
            graph = _pinned(graph, level)
        name = level.value if level.value in graph.latent else level.unconstrained
        if isinstance(level.tie, Varying) and name in graph.latent:
            rv = graph.latent[name]
            centre, sd = rv.owner.op.dist_params(rv.owner)[-2:]
            if not any(map(is_random, sources([sd]))) and not sample([sd])[0].any():
                graph = graph.redefine(name, pt.broadcast_to(centre, shape_of(rv)))
    return graph


def _pinned(graph: ModelGraph, level: Level) -> ModelGraph:
    """Drop a level whose median lies on a bound, since its spread and slopes then move nothing."""
    free, named = graph.latent[level.unconstrained], graph.deterministics
    graph = graph.substitute({named[level.value]: named[level.mean].copy()})
    idle = {level.unconstrained, *graph.parents(free)}
    others = [x for name, x in graph.latent.items() if name not in idle]
    used = set(sources([*others, *graph.observed.values(), *graph.potentials.values()]))
    latent = {name: x for name, x in graph.latent.items() if name not in idle or x in used}
    transforms = {name: x for name, x in graph.transforms.items() if name in latent}
    return replace(graph, latent=latent, transforms=transforms)
