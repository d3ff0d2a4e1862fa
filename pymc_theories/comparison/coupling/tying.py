"""Separate the variables that units share from their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm
from pytensor.graph import Variable

from pymc_theories.comparison import fingerprints
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.pooling import Level
from pymc_theories.density.atoms import without_atoms
from pymc_theories.density.audit import likelihood_potentials
from pymc_theories.density.expressions import shape_of, sources, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import traced_transform
from pymc_theories.density.validity import VALID_SUFFIX
from pymc_theories.errors import quoted
from pymc_theories.theory.equalities import DENSITY_SUFFIX
from pymc_theories.theory.predictions import describe_draw

_AUTOMATIC = " Bambi scales its automatic priors to each unit's data, so set this one with priors=."


@dataclass(frozen=True)
class Tied:
    """A group of units, and which of its variables it shares."""

    group: Group
    graph: ModelGraph
    keys: Mapping[str, str]
    """For each shared free variable, its name in the shared prior."""
    potentials: Mapping[str, str]
    """Likewise, for each prior Potential that involves shared variables alone."""
    pooled: Mapping[str, str | None]
    """Each pooled variable that the group has, and the study that it belongs to, if only one."""
    stack: Sequence[Level]

    @classmethod
    def of(cls, group: Group, stack: Sequence[Level], units: int) -> Tied:
        """Find what a group shares. `units` counts those of all the studies fitted with it."""
        study, graph = group.study, without_atoms(group.template.graph)
        named = {**graph.latent, **graph.deterministics}
        pooled: dict[str, str | None] = {}
        owners: dict[str, str | None] = {}
        for level in sorted(stack, key=lambda level: level.across_studies):
            if (units if level.across_studies else len(study.units)) > 1:
                for name in (name for name in level.common() if name in named):
                    pooled[name] = None if level.across_studies else study.name
                    owners |= dict.fromkeys(graph.parents(named[name].copy()), pooled[name])

        likelihood = likelihood_potentials(graph, study.potentials)
        own = [*graph.observed.values(), *(graph.potentials[name] for name in likelihood)]
        own += [rv for name, rv in graph.latent.items() if name not in owners]
        reached = set(sources(own, stop={named[name] for name in pooled}))
        if strays := [
            name for name in owners if name not in pooled and graph.latent[name] in reached
        ]:
            raise ValueError(
                f"the prior of a pooled effect depends on {quoted(strays)}, of which each unit "
                f"has its own. Pool that too, with Shared({strays[0]!r}), or standardise the "
                "effect."
            )
        potentials = {}
        for name in (name for name in graph.potentials if name not in likelihood):
            parents = graph.parents(graph.potentials[name].copy())
            # Whether a unit's own variable is valid can depend on that unit's data.
            is_own = name.endswith(VALID_SUFFIX) and name.removesuffix(VALID_SUFFIX) not in owners
            if name.endswith(DENSITY_SUFFIX):
                # It is the density of a variable that was solved for, so it counts once for each.
                solved = named[name.removesuffix(DENSITY_SUFFIX)]
                found = [x for key, x in pooled.items() if solved in sources([named[key]])]
                if found and set(parents) <= owners.keys():
                    is_local = all(found) or any(owners[x] for x in parents)
                    potentials[name] = _key(name, study.name if is_local else None)
            elif parents and set(parents) <= owners.keys() and not is_own:
                potentials[name] = _key(
                    name, study.name if any(owners[x] for x in parents) else None
                )
        return cls(
            group,
            graph,
            {name: _key(name, owner) for name, owner in owners.items()},
            potentials,
            pooled,
            stack,
        )

    def given(self) -> ModelGraph:
        """Make the graph in which each shared variable is a value to be supplied."""
        graph = replace(
            self.graph,
            potentials={n: x for n, x in self.graph.potentials.items() if n not in self.potentials},
        )
        for name in self.keys:
            rv = graph.latent[name]
            value = pm.Flat.dist(shape=shape_of(rv))
            graph = graph.redefine(name, value.astype(rv.type.dtype), {name: value})
        return graph

    def priors(self) -> dict[str, object]:
        """Describe the prior of each pooled variable, and of all that it depends on."""
        graph, found = self.graph, dict[str, object]()
        named = {**graph.latent, **graph.deterministics, **graph.potentials}
        names = {rv: name for name, rv in graph.latent.items()}
        keys = {name: _key(name, owner) for name, owner in self.pooled.items()} | {
            **self.keys,
            **self.potentials,
        }
        for name, key in keys.items():
            transform = graph.transforms.get(name)
            labels = [graph.coords.get(dim) for dim in graph.dims.get(name, ())]
            labels += [x.references for x in [graph.formula.term(name)] if x and x.references]
            varies = self.group.template.varies([named[name]]) and self.group
            trace = transform and traced_transform(transform, named[name])
            found[key] = (
                describe_draw(named[name], names),
                shape_of(named[name]),
                labels,
                trace,
                fingerprints.beyond_words(named[name])
                if name in graph.latent and not varies
                else [],
                varies,
            )
        return found


def _key(name: str, study: str | None) -> str:
    return name if study is None else f"{name} in {study}"


def check_alike(tied: Sequence[Tied]) -> None:
    """Refuse to tie variables whose priors differ."""
    first: dict[str, tuple[Group, tuple[object, ...]]] = {}
    automatic = {name for part in tied for name in part.graph.formula.automatic}
    for part in tied:
        for key, prior in part.priors().items():
            group, expected = first.setdefault(key, (part.group, prior))  # type: ignore[arg-type]
            if prior != expected or expected[-1]:
                is_labels = prior[2] != expected[2]  # type: ignore[index]
                ours, theirs = (x[2 * is_labels] for x in (expected, prior))  # type: ignore[index]
                found = f"{ours} for {group.place}, and {theirs} for {part.group.place}"
                detail = f"{'its labels are' if is_labels else 'it is'} {found}"
                detail = "it depends on each unit's data" if expected[-1] else detail
                raise ValueError(
                    f"{key!r} is pooled, so it needs one prior, shape and set of labels, but "
                    f"{detail}. Give it the same in every model, or let each theory predict its "
                    f"distribution.{_AUTOMATIC * (key.partition(' in ')[0] in automatic)}"
                )


def shared_prior(tied: Sequence[Tied]) -> ModelGraph:
    """Gather the shared variables of all the groups into one model of their prior."""
    latent: dict[str, Variable] = {}
    potentials, transforms = {}, dict[str, Any]()
    for part in tied:
        graph = part.graph
        known = {
            graph.latent[n]: latent[key]
            for n, key in part.keys.items()
            if key in latent and latent[key] is not graph.latent[n]
        }
        names = [*part.keys, *part.potentials]
        variables = substitute(
            [{**graph.latent, **graph.potentials}[name] for name in names], known
        )
        for name, variable in zip(names, variables, strict=True):
            if name in part.potentials:
                potentials[part.potentials[name]] = variable
            else:
                latent[part.keys[name]] = variable
        transforms |= {
            key: graph.transforms[n] for n, key in part.keys.items() if n in graph.transforms
        }
    return ModelGraph(latent, potentials=potentials, transforms=transforms)
