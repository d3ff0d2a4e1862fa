"""Cut a unit's model at its varying effects: the group lies above them, and the data below."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV

from pymc_theories.comparison.coupling.tying import Tied
from pymc_theories.comparison.pooling import Shared
from pymc_theories.density.expressions import sample, shape_of, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.runner import Runner
from pymc_theories.density.template import exact_form, traced_transform
from pymc_theories.estimators.base import quartile_spread
from pymc_theories.estimators.proposals.sinh_normal import SinhNormal
from pymc_theories.estimators.tied.unit_draws import Normals
from pymc_theories.theory.links import Link

_ANCHOR_DRAWS = 256
_VAGUE = 10.0
"""The scale of the anchor for an effect whose prior cannot be drawn from."""
_MOST_EFFECTS = 12
"""With more varying elements than this, no set of draws is dense enough to reuse."""


@dataclass(frozen=True, eq=False)
class NormalEffects:
    """A group of units that depend on the shared variables only through normal effects.

    Attributes
    ----------
    effects
        Each pooled effect, on its unconstrained scale. One that does not vary has a spread of zero.
    normals
        For each that varies, the free variable that makes it so: itself, or a standard normal.
    shared
        The scale of each `Shared` one.
    below
        The unit's model, in which the effects are values to be supplied.
    inside
        The conditions under which a bounded effect's median is not on a bound.
    """

    tied: Tied
    effects: Mapping[str, Variable]
    normals: Mapping[str, str]
    shared: Mapping[str, Link]
    below: ModelGraph
    inside: Sequence[Variable]

    @classmethod
    def of(cls, tied: Tied) -> Self | None:
        """Read a group's graph. None if anything else ties its units to the shared variables."""
        graph, effects, normals, links = tied.graph, {}, {}, {}
        named, shared = {**graph.latent, **graph.deterministics}, dict[str, Link]()
        # A study's value is no effect of its units, if those vary around it.
        inner = {level.tie.effect: level for level in tied.stack if level.value in named}
        levels = [x for x in inner.values() if graph.parents(named[x.value].copy())]
        # In the order of their Cholesky factor, the effects keep it triangular.
        levels.sort(key=lambda x: x.correlated.effects.index(x.tie.effect) if x.correlated else 0)
        for level in levels:
            name = level.unconstrained if level.unconstrained in named else level.value
            if isinstance(level.tie, Shared) and name not in graph.latent:
                return None
            if isinstance(level.tie, Shared):
                try:
                    name, shared[name] = level.value, Link.of(level.value, graph)
                except ValueError:  # It has no unconstrained scale.
                    return None
            elif name != level.value:
                links[named[level.value]] = named[level.value].owner
            effects[name] = shared[name].location(named[name]) if name in shared else named[name]
            normal = level.standard if level.correlated else name
            if normal in graph.latent and normal not in tied.keys:
                normals[name] = normal
        rvs = [graph.latent[name] for name in normals.values()]
        size = sum(int(np.prod(shape_of(x))) for x in effects.values())
        if (
            not rvs
            or size > _MOST_EFFECTS
            or not all(isinstance(x.owner.op, NormalRV) for x in rvs)
        ):
            return None
        parents = set(graph.parents(*(x if x in rvs else x.copy() for x in effects.values())))
        if not parents <= {*tied.keys, *(x for name, x in normals.items() if x != name)}:
            return None
        above = {*tied.keys, *normals.values()}
        given = {name: pm.Flat.dist(shape=shape_of(x)) for name, x in effects.items()}
        below = replace(
            graph,
            latent={name: rv for name, rv in graph.latent.items() if name not in above},
            potentials={n: x for n, x in graph.potentials.items() if n not in tied.potentials},
            deterministics={},
            transforms={name: x for name, x in graph.transforms.items() if name not in above},
            initvals={name: x for name, x in graph.initvals.items() if name not in above},
        ).substitute(
            {x: node.inputs[1] for x, node in links.items()}
            | {
                named[name]: shared[name].inverse(x) if name in shared else x
                for name, x in given.items()
            }
        )
        if not {graph.latent[name] for name in above}.isdisjoint(ancestors(below.variables())):
            return None
        below = replace(below, latent={**given, **below.latent})
        inside = [node.inputs[0] for node in links.values()]
        inside += [link.inside(named[name]) for name, link in shared.items()]
        return cls(tied, effects, normals, shared, below, inside)

    @cached_property
    def form(self) -> Hashable:
        """Describe the model `below`, so that theories which share it can be matched."""
        graph = self.below
        transforms = tuple(
            (name, x and traced_transform(x, graph.latent[name]))
            for name, x in graph.transforms.items()
        )
        names = (*graph.latent, *graph.observed, *graph.potentials)
        anchor = self.anchor.centre.tobytes(), self.anchor.scale.tobytes()
        return (
            names,
            exact_form(graph.variables()),
            transforms,
            anchor,
            *self.tied.group.template.inputs,
        )

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Where each effect's elements lie among those of all the effects."""
        shapes = {
            name: shape_of(x) for name, x in self.below.latent.items() if name in self.effects
        }
        edges = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes.values())])
        return {
            name: np.arange(*edges[i : i + 2]).reshape(shape)
            for i, (name, shape) in enumerate(shapes.items())
        }

    @property
    def pattern(self) -> np.ndarray:
        """Which pairs of the effects' elements may be correlated."""
        is_correlated = np.concatenate(
            [
                np.full(x.size, self.normals.get(name, name) != name)
                for name, x in self.places.items()
            ]
        )
        return np.outer(is_correlated, is_correlated) | np.eye(len(is_correlated), dtype=bool)

    @cached_property
    def anchor(self) -> SinhNormal:
        """A heavy-tailed distribution about where the model's own priors put the effects."""
        group, ends = self.tied.group, []
        for name, places in self.places.items():
            # No theory's prior for the group may enter, but a shared effect's scale is its prior's.
            graph = group.unpredicted.graph
            effect = (
                self.effects[name]
                if name in self.shared
                else {**graph.latent, **graph.deterministics}[name]
            )
            try:
                ends.append(
                    quartile_spread(sample([effect], _ANCHOR_DRAWS)[0].reshape(1, -1, places.size))
                )
            except NotImplementedError:
                ends.append((np.zeros((1, 1, places.size)), np.full((1, 1, places.size), _VAGUE)))
        centre, scale = np.concatenate(ends, -1)
        return SinhNormal(centre, scale, np.ones_like(scale))

    @cached_property
    def _runner(self) -> tuple[Runner, np.ndarray]:
        """Make the effects a function of the shared values and of standard normal ones."""
        graph, template = self.tied.graph, self.tied.group.template
        shared = [graph.latent[name] for name in self.tied.keys]
        inputs = [pt.tensor(dtype="float64", shape=shape_of(rv)) for rv in shared]
        z = pt.tensor(dtype="float64", shape=(sum(x.size for x in self.places.values()),))
        swaps = {rv: x.astype(rv.dtype) for rv, x in zip(shared, inputs, strict=True)}
        for name, normal in self.normals.items():
            rv = graph.latent[normal]
            mean, sd = rv.owner.op.dist_params(rv.owner)
            swaps[rv] = mean + sd * z[self.places[name]]
        outputs = substitute([*self.effects.values(), *self.inside], swaps)
        effects = pt.concatenate([x.ravel() for x in outputs[: len(self.effects)]])
        for condition in outputs[len(self.effects) :]:
            effects = pt.where(condition.all(), effects, np.nan)
        units = np.arange(len(template) if template.varies([effects]) else 1)
        return Runner([effects], [*inputs, z], template), units

    def normals_at(self, values: Sequence[np.ndarray]) -> Normals:
        """Give the effects' distribution at some values of each shared variable, in their order.

        It is NaN where a median lies on its bound.
        """
        (runner, units), size = self._runner, len(values[0])
        count = sum(x.size for x in self.places.values())
        steps = np.tile(np.eye(count + 1, count, -1), (size, 1))
        inputs = [*(x.repeat(count + 1, 0) for x in values), steps]
        spread = [np.broadcast_to(x, (len(units), *x.shape)) for x in inputs]
        found = runner(units, len(steps), spread)[0].reshape(len(units), size, count + 1, count)
        return Normals(found[:, :, 0], (found[:, :, 1:] - found[:, :, :1]).mT)
