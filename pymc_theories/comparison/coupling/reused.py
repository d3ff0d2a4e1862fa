"""Fit units that are tied by `Varying` effects, by reusing each unit's draws.

The units' searches and draws depend on their own models and the seed, and not on any theory's
priors for the group. So theories that differ only in those share them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from pymc_theories.comparison.coupling.conditioned import Given
from pymc_theories.comparison.coupling.coupled_model import CoupledModel
from pymc_theories.comparison.coupling.normal_effects import NormalEffects
from pymc_theories.comparison.run_fits import Unit, kept_names
from pymc_theories.density.audit import Prior, audit
from pymc_theories.density.draws import variables_at
from pymc_theories.density.expressions import shape_of
from pymc_theories.density.forward import Forward
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.errors import from_user
from pymc_theories.estimators.base import Effort, NoEstimateError, normalise, resample
from pymc_theories.estimators.tied.group_importance import (
    UNITS_SHARE,
    GroupEstimate,
    GroupImportance,
)
from pymc_theories.estimators.tied.reweighted_units import Bank, VaryingUnits
from pymc_theories.estimators.tied.unit_draws import Normals
from pymc_theories.estimators.tied.unit_proposals import UnitProposals
from pymc_theories.theory.predictions import Agnostic
from pymc_theories.theory.theory import key_text

type Streams = Callable[..., np.random.Generator]
"""Makes the random stream of some names."""

_PRIOR_DRAWS = 2048
_MOST_KEPT = 2**24
"""The draws that are kept for other theories. More are made again from their stream."""


@dataclass(frozen=True)
class Reused:
    """The joint evidence of some units, with what is needed to say more of it."""

    model: CoupledModel
    cuts: Sequence[NormalEffects]
    order: Sequence[Unit]
    group: GroupImportance
    total: GroupEstimate

    @classmethod
    def fit(
        cls,
        model: CoupledModel,
        order: Sequence[Unit],
        streams: Streams,
        rng: np.random.Generator,
        effort: Effort,
    ) -> Self | None:
        """Fit some of a run's units. None if their model does not allow it, or a check fails."""
        prior = model.shared.density.non_centred()
        if None in (cuts := model.normal_effects) or not prior.is_smooth:
            return None
        draws, places = prior.draw([rng], _PRIOR_DRAWS)[0], {x: i for i, x in enumerate(order)}
        functions = [partial(_normals, model, cut) for cut in cuts]
        found = (function(draws) for function in functions)
        if any(np.isnan(x.means).any() or (abs(np.triu(x.factors, 1)) > 0).any() for x in found):
            return None
        try:
            cohorts, variance = [], UNITS_SHARE * effort.tolerance**2 / len(model.order)
            for cut, problem, function in zip(cuts, model.problems, functions, strict=True):
                own = cut.tied.group
                bank, make = _draws(model, cut, problem.density.template, streams, variance)
                units = np.array([places.get((own.study, label), -1) for label in own.labels])
                cohorts.append(VaryingUnits(bank, function, units, variance, make))
            group = GroupImportance(prior, cohorts, rng)
            return cls(model, cuts, order, group, group.total(effort))
        except (NoEstimateError, np.linalg.LinAlgError) as error:
            if from_user(error):
                raise
            return None

    def in_order(self, order: Sequence[Unit], rng: np.random.Generator) -> GroupImportance:
        """Give the same units and draws in another order."""
        places = {unit: i for i, unit in enumerate(order)}
        return self.group.moved(np.array([places[unit] for unit in self.order]), rng)

    def posteriors(self, draws: int, rng: np.random.Generator) -> dict[Unit, Any]:
        """Draw from the joint posterior. A draw has the same shared values in every unit."""
        weights, found = normalise(self.total.sample.whole()), {}
        shuffle = rng.permutation(len(weights))
        points, picks = np.unique(
            shuffle[resample(weights[shuffle], draws, rng)], return_inverse=True
        )
        shared, sample = (
            self.total.sample.shared[points],
            self.total.diagnostics["effective_sample"],
        )
        for cut, cohort, problem in zip(
            self.cuts, self.group.cohorts, self.model.problems, strict=True
        ):
            group, units = cut.tied.group, cohort.present
            forward = Forward(problem.density.template, cut.tied.graph)
            values = dict(zip(cut.tied.keys, _values(self.model, cut, shared), strict=True))
            own = [name for name in cut.below.latent if name not in cut.effects]
            for i, x, z, likelihood in zip(units, *cohort.picked(shared, units, rng), strict=True):
                unit: Any = cohort.bank.proposals.units.take([i])
                effects, others = np.split(x[None], [z.shape[-1]], -1)
                whole = unit.density.completed(unit.whole(effects, others), rng)[0]
                given = values | variables_at(unit.density, whole, own, rng)
                for name, normal in cut.normals.items():
                    given[normal] = (x if normal == name else z)[:, cut.places[name]]
                kept = forward.draw(kept_names(group), i, len(shared), given, rng)
                found[group.study, group.labels[i]] = {
                    "accuracy": likelihood[picks].mean(),
                    "accuracy_se": likelihood[picks].std() * np.sqrt(1 / sample + 1 / draws),
                    "draws": {name: y[picks] for name, y in kept.items()},
                }
        return found


def _values(model: CoupledModel, cut: NormalEffects, shared: np.ndarray) -> list[np.ndarray]:
    """Turn the shared coordinates into each variable that a group shares."""
    common = model.common(model.shared.density.non_centred())
    values, latent = common.values(shared[None])[0], cut.tied.graph.latent
    return [
        values[:, model.places[key]].reshape(len(shared), *shape_of(latent[name]))
        for name, key in cut.tied.keys.items()
    ]


def _normals(model: CoupledModel, cut: NormalEffects, shared: np.ndarray) -> Normals:
    return cut.normals_at(_values(model, cut, shared))


def _draws(
    model: CoupledModel, cut: NormalEffects, template: Template, streams: Streams, variance: float
) -> tuple[Bank, Any]:
    """Search and draw a group's units, unless another theory has done so."""
    group, theory = cut.tied.group, model.run.theory

    def kept[T](key: Hashable, make: Callable[[], T], is_kept: bool = True) -> T:
        if not is_kept:
            return make()
        if (key, cut.form) not in group.memo:
            group.memo[key, cut.form] = make()
        return group.memo[key, cut.form]

    def density() -> Density:
        typical = {name: cut.anchor.centre[0, 0, places] for name, places in cut.places.items()}
        checked = audit(cut.below, group.study.potentials, given=typical, improper=True)
        return Density(replace(group.template, graph=cut.below), checked, typical)

    def search() -> UnitProposals:
        whole = kept(("density", *group.labels), density)
        rows = replace(whole.template, data=template.data)
        first, *others = summed(whole.with_data(rows, range(len(rows))) if is_new else whole)
        if others or not first.is_smooth:
            raise NoEstimateError("The units have discrete variables that are not summed alike.")
        columns = [cut.places[name].ravel() for name in first.audit.named(Prior.GIVEN)]
        units = Given(first.non_centred().unspent(), np.concatenate(columns))
        return UnitProposals.of(units, cut.anchor, cut.pattern, streams(*name))

    def bank() -> Bank:
        proposals = kept((name, tuple(group.labels), streams().random()), search, not is_new)
        return Bank.of(proposals, np.arange(len(proposals.units)), variance, streams(*name, "bank"))

    # Simulated data are seen once, so nothing that was found for them is kept.
    is_new = template.data is not group.template.data
    name = "units", group.study.name, group.labels[0], *cut.below.latent
    key = name, tuple(group.labels), variance, streams().random()
    found = kept(key, bank, not is_new)
    # The branches of a hedge are added up, so their errors must be independent.
    hedges = sorted(
        (key_text(x), on)
        for x, on in model.run.settled
        if isinstance(theory.predictions.get(x), Agnostic)
    )
    is_small = not is_new and not hedges and found.nets.sum() * 20 <= _MOST_KEPT
    draws = partial(found.draws, streams(*name, hedges))
    return found, cache(lambda: kept((key, "draws"), draws, is_small))
