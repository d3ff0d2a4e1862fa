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
from pymc_theories.comparison.pooling import Varying
from pymc_theories.density.expressions import shape_of, substitute
from pymc_theories.density.forward import Forward
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.runner import Runner
from pymc_theories.density.template import exact_form, traced_transform
from pymc_theories.estimators.base import quartile_spread
from pymc_theories.estimators.unit_draws import Normals
from pymc_theories.estimators.wide import Wide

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
        Each varying effect, on the scale where it is normal.
    normals
        For each effect, the free variable that makes it vary: itself, or a standard normal.
    below
        The unit's model, in which the effects are values to be supplied.
    inside
        The conditions under which a bounded effect's median is not on a bound.
    """

    tied: Tied
    effects: Mapping[str, Variable]
    normals: Mapping[str, str]
    below: ModelGraph
    inside: Sequence[Variable]

    @classmethod
    def of(cls, tied: Tied) -> Self | None:
        """Read a group's graph. None if anything else ties its units to the shared variables."""
        graph, effects, normals, links = tied.graph, {}, {}, {}
        named = {**graph.latent, **graph.deterministics}
        for level in (x for x in tied.stack if isinstance(x.tie, Varying)):
            name = level.unconstrained if level.unconstrained in named else level.value
            normal = level.standard if level.correlated else name
            if name in named and normal in graph.latent and normal not in tied.keys:
                effects[name], normals[name] = named[name], normal
                links |= (
                    {named[level.value]: named[level.value].owner} if name != level.value else {}
                )
        rvs = [graph.latent[name] for name in normals.values()]
        size = sum(int(np.prod(shape_of(rv))) for rv in rvs)
        if not 0 < size <= _MOST_EFFECTS or not all(isinstance(x.owner.op, NormalRV) for x in rvs):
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
            | {x: given[name] for name, x in effects.items()}
        )
        if not {graph.latent[name] for name in above}.isdisjoint(ancestors(below.variables())):
            return None
        below = replace(below, latent={**given, **below.latent})
        return cls(tied, effects, normals, below, [node.inputs[0] for node in links.values()])

    @cached_property
    def form(self) -> Hashable:
        """Describe the model `below`, so that theories which share it can be matched."""
        graph = self.below
        transforms = tuple(
            (name, x and traced_transform(x, graph.latent[name]))
            for name, x in graph.transforms.items()
        )
        names = (*graph.latent, *graph.observed, *graph.potentials)
        return names, exact_form(graph.variables()), transforms, *self.tied.group.template.inputs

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

    def anchor(self) -> Wide:
        """Give a heavy-tailed distribution about where the model's own priors put the effects."""
        template, count = self.tied.group.unpredicted, sum(x.size for x in self.places.values())
        try:
            draws = Forward(template, template.graph).draw(
                list(self.effects), 0, _ANCHOR_DRAWS, {}, np.random.default_rng(0)
            )
            x = np.hstack([y.reshape(_ANCHOR_DRAWS, -1) for y in draws.values()])
            centre, scale = quartile_spread(x[None])
        except NotImplementedError:
            centre, scale = np.zeros((1, 1, count)), np.full((1, 1, count), _VAGUE)
        return Wide(centre, scale, np.ones((1, 1, count)))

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
