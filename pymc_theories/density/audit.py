"""Decide how each free variable is integrated, and refuse a model that has no evidence."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from typing import Literal

import numpy as np
import pytensor.scalar as ps
from pymc.distributions import transforms
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import ChainedTransform, CircularTransform, Transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete, parts, without_atoms
from pymc_theories.density.batched import Batch, Program
from pymc_theories.density.expressions import (
    needs_generator,
    sample,
    shape_of,
    sources,
    substitute,
)
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.parameter_caps import with_limits
from pymc_theories.density.transforms import check_transform, tightened
from pymc_theories.errors import InvalidModelError, quoted, suggestion
from pymc_theories.estimators.base import usable

type Role = Literal["likelihood", "prior"]
type Potentials = Role | Mapping[str, Role] | None

MOST_PARAMETERS = 5000


class Prior(Enum):
    """How a free variable's log density relates to a normalised prior."""

    PROPER = auto()
    """It integrates to one, and the variable's forward sampler follows it."""
    RESTRICTED = auto()
    """Its support is cut down, so its mass must be estimated and divided out."""
    CUSTOM = auto()
    """Someone else wrote it, so its mass must be checked."""
    IMPROPER = auto()
    """Its mass is infinite."""
    GIVEN = auto()
    """It is shared with other units, and its prior is counted once, elsewhere."""
    COMPLETES = auto()
    """It fills the gaps in an observed vector, whose term holds the density of both."""


@dataclass(frozen=True)
class Site:
    """A free variable that has coordinates."""

    name: str
    rv: Variable
    prior: Prior
    transform: Transform | None
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Audit:
    """A model that has an evidence.

    Attributes
    ----------
    sites
        Parents first. A proper variable that nothing observed depends on integrates to one, and
        is left out.
    """

    graph: ModelGraph
    sites: tuple[Site, ...]
    prior_potentials: tuple[str, ...]
    expanded: tuple[str, ...]
    """The variables that had an atom, and are now expressions of others."""

    def named(self, *priors: Prior) -> list[str]:
        """Name the sites that have one of these kinds of prior."""
        return [site.name for site in self.sites if site.prior in priors]


def audit(
    model: ModelGraph,
    potentials: Potentials,
    *,
    keep: Collection[str] = (),
    given: Collection[str] = (),
    improper: bool = False,
    own_transforms: bool = False,
) -> Audit:
    """Audit a model's graph.

    Parameters
    ----------
    keep
        Variables to give coordinates even if nothing observed depends on them.
    given
        `Flat` variables that stand for values which the caller will supply.
    improper
        Whether to let `Flat` and `HalfFlat` variables pass.
    own_transforms
        Whether a bounded variable whose transform was switched off stays without one.
    """
    _check_likelihood(model)
    prior_potentials = _prior_potentials(model, potentials)
    graph = with_limits(without_atoms(model))
    priors = {name: _classify(name, rv, graph) for name, rv in graph.latent.items()}
    priors |= {
        name: Prior.CUSTOM
        for name, prior in priors.items()
        if prior is Prior.IMPROPER and _is_made_proper(name, graph, prior_potentials)
    }
    priors |= {name: Prior.GIVEN for name in given if name in priors}
    used = [*graph.observed.values(), *graph.potentials.values()]
    informed = set(sources(used))
    for name in (name for name, prior in priors.items() if prior is Prior.IMPROPER):
        if not improper or (graph.latent[name] not in informed and name not in keep):
            raise _improper(name)
    roots = [rv for n, rv in graph.latent.items() if priors[n] is not Prior.PROPER or n in keep]
    # Outputs of one node, such as the seen and missing parts of a vector, stay together.
    needed = {x.owner for x in ancestors([*used, *roots])}
    order = {node: i for i, node in enumerate(toposort(graph.latent.values()))}
    sites = []
    for name, rv in sorted(graph.latent.items(), key=lambda item: order[item[1].owner]):
        if rv.owner in needed:
            transform = graph.transforms.get(name)
            if transform is None and not (own_transforms and name in graph.transforms):
                transform = internals.default_transform(rv)
                transform = transform if own_transforms else tightened(transform, rv)
            site = Site(name, rv, priors[name], _unwound(transform), shape_of(rv))
            if graph.transforms.get(name) is not None:
                check_transform(name, rv, site.transform, site.shape)
            sites.append(site)
    if (count := sum(np.prod(site.shape, dtype=int) for site in sites)) > MOST_PARAMETERS:
        raise InvalidModelError(
            f"The model has {count} free parameters, and the limit is {MOST_PARAMETERS}. Split "
            "it into units with Study(by=...), or integrate some parameters out."
        )
    expanded = tuple(name for name in model.latent if name not in graph.latent)
    return Audit(graph, tuple(sites), prior_potentials, expanded)


def _improper(name: str) -> InvalidModelError:
    return InvalidModelError(
        f"{name!r} has an improper prior (Flat or HalfFlat), so the model has no evidence. Give "
        "it a proper prior. Only `compare` takes an improper one, on a nuisance variable that the "
        "data inform and that every theory shares."
    )


def _is_made_proper(name: str, graph: ModelGraph, prior_potentials: Collection[str]) -> bool:
    """Tell whether the Potentials of a flat variable alone give it a finite mass."""
    rv = graph.latent[name]
    own = [graph.potentials[n] for n in prior_potentials]
    own = [x.sum() for x in own if graph.parents(x.copy()) == [name]]
    if not own:
        return False
    shape, steps = shape_of(rv), np.geomspace(1e-30, 1e30, 121)
    value, signs = rv.type(), (1,) if isinstance(rv.owner.op, HalfFlatRV) else (1, -1)
    program = Program(substitute([sum(own)], {rv: value}), [value])
    for axis, sign in product(np.eye(int(np.prod(shape))), signs):
        x = (1 - axis + np.outer(sign * steps, axis)).reshape(-1, 1, *shape)
        with np.errstate(all="ignore"):
            [found] = program.run(Batch((len(x), 1)), program.bind(Batch()), x)
        mass = usable(found[:, 0] + np.log(steps))
        if max(mass[0], mass[-1]) > mass.max() - 5:
            return False
    return True


def _is_custom(op: object) -> bool:
    if isinstance(op, CustomSymbolicDistRV):
        return not op.inline_logprob
    is_library = type(op).__module__.partition(".")[0] in ("pymc", "pytensor", "pymc_theories")
    return isinstance(op, CustomDistRV) or not (is_library or internals.is_markov_chain(op))


def _classify(name: str, rv: Variable, graph: ModelGraph) -> Prior:
    op, pieces = rv.owner.op, list(parts(rv))
    inner = [part.owner.op for part in pieces]
    inner += [x.base_rv_op for x in (op, *inner) if isinstance(x, TruncatedRV)]
    if any(isinstance(x, FlatRV | HalfFlatRV) for x in inner):
        raise _improper(name)
    if isinstance(op, FlatRV | HalfFlatRV):
        return Prior.IMPROPER
    if isinstance(op, PartialObservedRV):
        return Prior.COMPLETES if op.ndim_supp or any(map(_is_custom, inner)) else Prior.PROPER
    if any(map(_is_custom, [op, *inner])):
        return Prior.CUSTOM
    if graph.transforms.get(name) is not None:
        if is_discrete(rv):
            raise InvalidModelError(f"{name!r} is discrete, so remove its transform.")
        return Prior.RESTRICTED
    if isinstance(op, internals.LKJCholeskyCovRV):
        spreads = internals.default_transform(pieces[0])
        return Prior.PROPER if spreads is transforms.log else Prior.RESTRICTED
    return Prior.PROPER


def _unwound(transform: Transform | None) -> Transform | None:
    """Replace the circular transform, which repeats the density in every period, by one period."""
    if isinstance(transform, ChainedTransform):
        return ChainedTransform([_unwound(link) for link in transform.transform_list])
    is_circular = isinstance(transform, CircularTransform)
    return transforms.Interval(-np.pi, np.pi) if is_circular else transform


def _check_likelihood(graph: ModelGraph) -> None:
    for name, rv in {**graph.latent, **graph.observed}.items():
        op, inner = rv.owner.op, [part.owner.op for part in parts(rv)]
        if isinstance(op, MinibatchRandomVariable):
            raise InvalidModelError(
                f"{name!r} has a total_size, which rescales its likelihood. Observe all the data, "
                "without total_size or Minibatch."
            )
        if isinstance(op, SimulatorRV):
            raise InvalidModelError(f"{name!r} is a Simulator. Evidence needs a likelihood.")
        if any(isinstance(x, ICARRV) for x in [op, *inner]):
            raise InvalidModelError(
                f"{name!r} is an ICAR, whose density PyMC leaves unnormalised by an amount that "
                "depends on sigma. Use CAR, or an MvNormal with the precision matrix written out."
            )
        if any(isinstance(x, CARRV) for x in inner):
            raise InvalidModelError(f"{name!r} holds an unnormalised CAR. Write it as an MvNormal.")
    for name, value in graph.values.items():
        if needs_generator(value):
            raise InvalidModelError(
                f"The observed values of {name!r} are random, as in a Minibatch. Observe all "
                "the data."
            )
        if isinstance(graph.observed[name].owner.op, FlatRV | HalfFlatRV):
            raise InvalidModelError(f"{name!r} is observed, so it needs a proper distribution.")
        if is_discrete(value) and isinstance(
            getattr(value.owner and value.owner.op, "scalar_op", None), ps.Cast
        ):
            [given] = sample(value.owner.inputs)
            if (given != np.round(given)).any():
                raise InvalidModelError(
                    f"{name!r} is discrete, but its data are not whole numbers. Round them, or use "
                    "a continuous distribution."
                )


def likelihood_potentials(graph: ModelGraph, potentials: Potentials) -> list[str]:
    """Name the Potentials that are declared as likelihood."""
    prior = _prior_potentials(graph, potentials)
    return [name for name in graph.potentials if name not in prior]


def _prior_potentials(graph: ModelGraph, potentials: Potentials) -> tuple[str, ...]:
    names = [name for name in graph.potentials if not name.endswith(PRIOR_SUFFIX)]
    roles = (
        dict(potentials) if isinstance(potentials, Mapping) else dict.fromkeys(names, potentials)
    )
    if unknown := [name for name in names if roles.get(name) is None]:
        stray = [name for name in roles if name not in names]
        hint = (
            f" There is no Potential {stray[0]!r}. {suggestion(stray[0], unknown)}" if stray else ""
        )
        raise InvalidModelError(
            f"PyMC does not record whether the Potential {quoted(unknown)} is part of the prior or "
            "of the likelihood, and the evidence depends on it. Pass potentials='likelihood', "
            f"potentials='prior', or a mapping from each name to either.{hint}"
        )
    for role in roles.values() if isinstance(potentials, Mapping) else [potentials or "prior"]:
        if role not in ("likelihood", "prior"):
            raise ValueError(f"potentials takes 'likelihood' or 'prior', not {role!r}.")
    chosen = tuple(name for name in graph.potentials if roles.get(name, "prior") == "prior")
    for name in chosen:
        if not set(graph.observed.values()).isdisjoint(sources([graph.potentials[name]])):
            raise InvalidModelError(
                f"The Potential {name!r} depends on observed data, so it is not part of the "
                "prior. Declare it as 'likelihood'."
            )
    return chosen
