"""How units, or studies, are tied together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.comparison.links import Link, is_pinned
from pymc_theories.density.audit import Potentials, likelihood_potentials
from pymc_theories.density.expressions import is_random, sample, shape_of, sources, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import check_name, composed, quoted
from pymc_theories.theory import priors
from pymc_theories.theory.predictions import Prediction, check_prediction, describe
from pymc_theories.theory.theory import detach

CHOICES = (
    "pooling='independent' if each draws its own parameters from the prior, pmt.Shared('effect') "
    "if one value of an effect holds for all, or pmt.Varying('effect', sd=prior) if its values "
    "scatter around a mean. This is a scientific claim, and can change a Bayes factor a "
    "hundredfold"
)


@dataclass(frozen=True)
class Shared:
    """One value of an effect holds for all units.

    Parameters
    ----------
    effect : str
        A free variable of the model.
    """

    effect: str

    def __post_init__(self) -> None:
        check_name("pooled effect", self.effect)
        object.__setattr__(self, "effect", composed(self.effect))

    def __str__(self) -> str:
        return f"{self.effect} shared"


@dataclass(frozen=True, eq=False)
class Varying:
    """The units' values of an effect are normal around a group mean.

    A prediction on the effect bears on that mean alone. The spread is an effect too, named
    ``"<effect>_sd"``, so ``Agnostic()`` on it averages over a common and a varying effect.

    An effect whose prior is bounded is normal on its unconstrained scale: the log of its distance
    from one bound, or the logit of its place between two. The spread and the coefficients lie on
    that scale, and the effect itself is the group's median.

    Parameters
    ----------
    effect : str
        A free variable of the model. Its prior becomes that of the group mean.
    sd : distribution
        The prior of the spread, such as ``pm.HalfNormal.dist(0.2)``.
    covariates : mapping, optional
        From a numeric column that is constant within each unit to the prior of its coefficient.
        The mean shifts by the column times that effect, which is named ``"<effect>_<column>"``.
    """

    effect: str
    sd: Any
    covariates: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        check_name("pooled effect", self.effect)
        if not isinstance(self.covariates, Mapping):
            raise TypeError(
                "covariates maps each column to a prior: {'age': pm.Normal.dist(0, 1)}."
            )
        object.__setattr__(self, "effect", composed(self.effect))
        object.__setattr__(self, "covariates", composed(dict(self.covariates)))
        detach(self.sd, *self.covariates.values())
        for about, prior in [("sd", self.sd), *self.covariates.items()]:
            if isinstance(prior, Prediction | int | float):
                raise TypeError(
                    f"{about!r} of Varying({self.effect!r}) takes a distribution, such as "
                    f"pm.HalfNormal.dist(0.2), not {prior!r}. A theory can fix it, with Exactly."
                )
            check_prediction(prior, f"{about!r} of Varying({self.effect!r})")
        if isinstance(self.sd, Variable):
            _check_spread(self.sd, self.effect)

    def __str__(self) -> str:
        shifts = "".join(
            f", {name} coefficient {describe(x)}" for name, x in self.covariates.items()
        )
        return f"{self.effect} varying (sd {describe(self.sd)}{shifts})"


def _check_spread(sd: Variable, effect: str) -> None:
    if (sample([sd], 2000)[0] < 0).any():
        raise ValueError(f"The sd of Varying({effect!r}) needs a prior on positive values.")


type Tie = Shared | Varying
type Pooling = Literal["independent"] | Tie | Sequence[Literal["independent"] | Tie] | None


def ties_of(pooling: Pooling) -> dict[str, Tie]:
    """Key a pooling argument's ties by effect."""
    ties: dict[str, Tie] = {}
    for tie in (
        [] if pooling is None else pooling if isinstance(pooling, list | tuple) else [pooling]
    ):
        if isinstance(tie, Shared | Varying):
            if ties.setdefault(tie.effect, tie) is not tie:
                raise ValueError(f"pooling names {tie.effect!r} twice. Give each effect one tie.")
        elif not (isinstance(tie, str) and tie == "independent"):
            raise ValueError(f"There is no pooling {tie!r}. Use {CHOICES}.")
    return ties


def pooling_text(pooling: Pooling) -> str:
    """Name the pooling that was chosen."""
    return (
        ""
        if pooling is None
        else ", ".join(sorted(map(str, ties_of(pooling).values()))) or "independent"
    )


@dataclass(frozen=True)
class Level:
    """One tie, and the names of the variables that it brings into a unit's model."""

    tie: Tie
    across_studies: bool
    mean: str
    value: str
    """The variable that takes the mean's place in the model; for `Shared`, the mean itself."""
    sd: str = ""

    @property
    def unconstrained(self) -> str:
        """The name of `value` on the scale where it is normal, if that is not its own."""
        return f"{self.value}_unconstrained"

    def common(self) -> list[str]:
        """Name the variables that have one value for all that the level ties."""
        if isinstance(self.tie, Shared):
            return [self.mean]
        return [self.mean, self.sd, *(f"{self.tie.effect}_{name}" for name in self.tie.covariates)]


def levels(within: Mapping[str, Tie], across: Mapping[str, Tie], nested: set[str]) -> list[Level]:
    """Stack a study's ties under those across studies. `nested` effects vary at both levels."""
    found, means = [], {}
    for name, tie in across.items():
        means[name] = f"{name}_study" if isinstance(tie, Varying) else name
        found.append(
            Level(
                tie, True, name, means[name], f"{name}_study_sd" if name in nested else f"{name}_sd"
            )
        )
    for name, tie in within.items():
        mean = means.get(name, name)
        found.append(
            Level(
                tie, False, mean, f"{name}_unit" if isinstance(tie, Varying) else mean, f"{name}_sd"
            )
        )
    return found


def add_levels(
    graph: ModelGraph,
    stack: Sequence[Level],
    covariate: Callable[[Level, str], float],
    potentials: Potentials,
) -> ModelGraph:
    """Put the hierarchy of each varying effect into one unit's model."""
    links = {
        x.tie.effect: Link.of(x.tie.effect, graph)
        for x in stack
        if isinstance(x.tie, Varying) and x.tie.effect in graph.latent
    }
    for level in stack:
        if isinstance(level.tie, Varying) and level.tie.effect in links:
            shifts = [covariate(level, name) for name in level.tie.covariates]
            graph = _add_level(graph, level, links[level.tie.effect], shifts, potentials)
    return graph


def _add_level(
    graph: ModelGraph, level: Level, link: Link, shifts: Sequence[float], potentials: Potentials
) -> ModelGraph:
    tie: Any = level.tie
    free = level.unconstrained if link.is_bounded else level.value
    if taken := [
        name for name in {*level.common()[1:], level.value, free} if graph.unused_name(name) != name
    ]:
        raise ValueError(
            f"Varying({tie.effect!r}) adds {quoted(sorted(taken))}, which the model has. Rename it."
        )
    old = {**graph.latent, **graph.deterministics}[level.mean]
    shape, dims = shape_of(old), graph.dims.get(level.mean, ())
    mean, hyperpriors = priors.twin(old), priors.Hyperpriors()
    latent, parts = dict[str, Variable](), list[Variable]()
    for name, prior in zip(level.common()[1:], [tie.sd, *tie.covariates.values()], strict=True):
        is_vector = any(getattr(prior, x, None) for x in ("ndim", "dims"))
        own = shape if parts or is_vector else ()
        part, added = hyperpriors.realise(graph, prior, name, own, dims)
        if name not in added.latent:
            raise ValueError(f"Give the prior of {name!r} as one distribution, not an expression.")
        latent |= added.latent
        parts.append(part)
    if not isinstance(tie.sd, Variable):
        _check_spread(parts[0], tie.effect)
    centre = sum(
        (slope * np.float64(x) for x, slope in zip(shifts, parts[1:], strict=True)),
        link.location(mean),
    )
    latent[free] = pm.Normal.dist(centre, parts[0], shape=shape)
    value = link.value(latent[free], mean)
    # A Potential that shapes the effect's prior goes with that prior to the mean.
    shaping = [x for x in graph.potentials if x not in likelihood_potentials(graph, potentials)]
    moved = substitute([graph.potentials[name] for name in shaping], {old: mean})
    graph = replace(
        graph,
        potentials={**graph.potentials, **dict(zip(shaping, moved, strict=True))},
        deterministics={
            **graph.deterministics,
            **({level.value: value} if link.is_bounded else {}),
        },
        dims={**graph.dims, **dict.fromkeys([level.value, free] if dims else [], dims)},
    )
    if level.mean in graph.latent:
        kept = graph.redefine(level.mean, value, {level.mean: mean} | latent)
        return replace(kept, transforms=graph.transforms)
    # The mean is a study's value of a bounded effect, which is an expression already.
    return replace(
        graph,
        latent={**graph.latent, **latent},
        deterministics={**graph.deterministics, level.mean: mean},
    ).substitute({old: value})


def effect_names(graph: ModelGraph, stack: Sequence[Level]) -> list[str]:
    """Name a model's free variables, with each varying one as it is on its own scale."""
    own = {x.unconstrained: x.value for x in stack if x.value in graph.deterministics}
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
