"""The joint evidence of coupled units by a method of the user's choice, from their joint model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_theories.comparison.coupling.coupled_model import CoupledModel
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.coupling.passes import Outcome, stepwise
from pymc_theories.comparison.run_fits import Settings, Unit, kept_names
from pymc_theories.comparison.workers import Advance
from pymc_theories.density.forward import Forward
from pymc_theories.engine.fit import Fit, recorder
from pymc_theories.estimators.base import Effort

MOST_UNITS = 64


def evidence_of(model: CoupledModel, method: str, settings: Settings, units: Sequence[Unit]) -> Fit:
    """Fit the joint model of some of the units."""
    rng = settings.stream(model.run.stream(), sorted(repr((s.name, x)) for s, x in units))
    effort = Effort(settings.share(len(model.order)), settings.budget)
    problem = JointModel.of(model.tied, set(units)).problem()
    return problem.fit([0], [rng], method, effort, recorder([]), settings.draws)[0]


def by_prefixes(model: CoupledModel, method: str, settings: Settings, advance: Advance) -> Outcome:
    """Fit the first unit, the first two, and so on. Only the last is known given all the rest."""
    order, fits = model.order, []
    effort = Effort(settings.share(len(order)), settings.budget)
    for count in range(1, len(order) + 1):
        joint = JointModel.of(model.tied, set(order[:count]))
        names = list(joint.template.graph.latent) if count == len(order) else []
        rng = settings.stream(model.run.stream(), sorted(x.name for x in model.run.studies), count)
        fits += joint.problem().fit([0], [rng], method, effort, recorder(names), settings.draws)
        advance(1)
    whole, own = fits[-1], dict[Unit, Any]()
    for part in model.tied:
        forward = Forward(part.group.template, part.graph)
        for i, label in enumerate(part.group.labels):
            called = joint.names[part.group.study, label]
            given = {name: whole.draws[x] for name, x in called.items() if x in whole.draws}
            draws = given and forward.draw(kept_names(part.group), i, settings.draws, given, rng)
            share = {
                name: getattr(whole, name) / len(order) for name in ("accuracy", "accuracy_se")
            }
            own[part.group.study, label] = {"draws": draws, **share}
    running = np.array([(fit.log_evidence, fit.se) for fit in fits])
    doubt = next((fit.doubt for fit in fits[::-1] if fit.doubt), None)
    found = stepwise(
        replace(whole, doubt=doubt).held_to(effort.tolerance),
        running,
        {unit: own[unit] for unit in order},
    )
    left_out = np.full((len(order), 2), np.nan)
    left_out[-1] = found[order[-1]].log_evidence, found[order[-1]].se
    return found, running[:, 1], left_out
