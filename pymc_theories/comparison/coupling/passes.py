"""The joint evidence of coupled units by nested importance sampling, from two passes.

The total comes from a pass in a shuffled order that depends on the labels alone. The pass in the
user's order is independent of it, so where the two end is a check.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from pymc_theories.comparison.coupling import refits
from pymc_theories.comparison.coupling.coupled_model import CoupledModel
from pymc_theories.comparison.coupling.reused import Reused
from pymc_theories.comparison.run_fits import Settings, Unit, stream
from pymc_theories.comparison.workers import Advance
from pymc_theories.density.forward import Values
from pymc_theories.engine import normaliser
from pymc_theories.engine.fit import Fit
from pymc_theories.errors import from_user
from pymc_theories.estimators.base import Effort, NoEstimateError, divided
from pymc_theories.estimators.search.modes import Mode
from pymc_theories.estimators.tied.group_subsets import Subsets
from pymc_theories.estimators.tied.nested_importance import Joint
from pymc_theories.estimators.tied.shared_modes import lost_modes

type Outcome = tuple[dict[Unit, Fit], np.ndarray, np.ndarray]
"""Each unit's fit given the earlier ones, the running error, and each unit given the rest."""

_ATTEMPTS = 3
_FEW_DRAWS = 100
_REFIT_TOLERANCE = 0.02
"""A refit enters no total, so it need not meet its share of a tighter tolerance."""
_RUNNING_TOLERANCE = 0.05
"""Nor need a running total be more precise than those beside it."""


def one_pass(
    model: CoupledModel, rng: np.random.Generator, effort: Effort
) -> tuple[Fit, dict[Unit, Values]]:
    """Estimate the joint evidence alone, from one pass, with a few draws for each unit."""
    order, seed = model.order, int(rng.integers(2**63))

    def streams(*names: Any) -> np.random.Generator:
        return stream(seed, names)

    try:
        with np.errstate(all="ignore"):
            reused = Reused.fit(model, order, streams, rng, effort)

            def total(of_prior: bool) -> Any:
                if reused is not None and not of_prior:
                    return reused.total
                return model.chain(order, rng, of_prior).total(effort)

            joint, fit = _normalised(model, total, rng, effort)
            posteriors = (
                reused.posteriors(_FEW_DRAWS, rng)
                if reused
                else model.posteriors(joint, order, _FEW_DRAWS, rng)
            )
    except NoEstimateError as error:
        return Fit("nested", "estimate", doubt=str(error)), {}
    return fit, {unit: x["draws"] for unit, x in posteriors.items()}


def evidence_of(
    model: CoupledModel,
    settings: Settings,
    units: Sequence[Unit],
    tolerance: float = _REFIT_TOLERANCE,
) -> Fit:
    """Estimate the joint evidence of some of the units, with the checks that the total gets."""
    shuffled = _shuffled(units, settings)
    rng = settings.stream(model.run.stream(), [(study.name, label) for study, label in shuffled])
    effort = Effort(max(settings.share(len(model.order)), tolerance), settings.budget)

    def total(of_prior: bool) -> Any:
        if not of_prior and (reused := Reused.fit(model, shuffled, settings.stream, rng, effort)):
            return reused.total
        for _ in range(_ATTEMPTS):
            if (joint := _searched(model, shuffled, rng, effort, of_prior, [])).doubt is None:
                break
        return joint

    try:
        return _normalised(model, total, rng, effort)[1]
    except NoEstimateError as error:
        return Fit("nested", "estimate", doubt=str(error))


def _normalised(
    model: CoupledModel, total: Callable[[bool], Joint], rng: np.random.Generator, effort: Effort
) -> tuple[Joint, Fit]:
    """Integrate the joint density, and divide by the prior's mass where that is not one."""
    found: list[Any] = [total(False)]
    if model.restricts_units:
        found.append(total(True))
    elif model.shared.prior is not None:
        found.append(normaliser.masses(model.shared.prior.unspent(), [rng], effort)[0].estimate)
    value, se = reduce(divided, [np.array([x.log_evidence, x.se]) for x in found])
    doubt = next((x.doubt for x in found if x.doubt), None)
    return found[0], Fit("nested", "estimate", value, se, doubt=doubt)


def _shuffled(units: Sequence[Unit], settings: Settings) -> list[Unit]:
    return sorted(units, key=lambda unit: settings.stream(unit[0].name, unit[1]).random())


def _searched(
    model: CoupledModel,
    units: Sequence[Unit],
    rng: np.random.Generator,
    effort: Effort,
    of_prior: bool,
    known_modes: list[Mode],
    leave_out: bool = False,
) -> Joint:
    """Make a pass, and again if a search finds modes that it lost. Those join `known_modes`."""
    for _ in range(_ATTEMPTS):
        chain = replace(model.chain(units, rng, of_prior), known_modes=known_modes)
        joint = chain.total(effort, leave_out)
        lost = lost_modes(chain.common, chain.groups, joint, rng)
        if not lost:
            return joint
        known_modes.extend([*lost, *([] if known_modes else [_summary(joint)])])
    return replace(joint, doubt="the shared effects have modes that the weights keep losing")


def _summary(joint: Joint) -> Mode:
    """Fit one Gaussian to the posterior of the shared parameters."""
    return Mode.of_sample(joint.shared, joint.weights, joint.log_evidence)


def _checked_passes(
    model: CoupledModel,
    shuffled: Sequence[Unit],
    streams: Callable[..., np.random.Generator],
    effort: Effort,
    of_prior: bool,
    advance: Advance,
) -> tuple[Joint, np.ndarray, str | None]:
    known_modes: list[Mode] = []

    def total(attempt: int) -> Joint:
        rng = streams(of_prior, attempt)
        return _searched(model, shuffled, rng, effort, of_prior, known_modes, leave_out=True)

    def in_order(attempt: int, advance: Advance = lambda units: None) -> np.ndarray:
        chain = model.chain(model.order, streams(of_prior, attempt, "in order"), of_prior, advance)
        if attempt:
            # The early units may lead away from where all of them end.
            known_modes.append(_summary(joint))
        return replace(chain, known_modes=known_modes).running()

    joint = total(0)
    running = in_order(0, advance)
    for attempt in range(1, _ATTEMPTS + 1):
        gap, doubt = running[-1, 0] - joint.log_evidence, joint.doubt
        doubt = doubt or _disagreement(running, joint)
        if doubt is None or attempt == _ATTEMPTS:
            break
        # Missed mass only lowers an estimate, so it is the lower one that starts afresh.
        if joint.doubt or gap > 0:
            joint = total(attempt)
        else:
            running = in_order(attempt)
    running[-1] = joint.log_evidence, joint.se
    return joint, running, doubt


def _reused(
    model: CoupledModel,
    shuffled: Sequence[Unit],
    settings: Settings,
    streams: Callable[..., np.random.Generator],
    effort: Effort,
) -> tuple[Reused, np.ndarray, np.ndarray] | None:
    """Make both passes on the same draws of the units, if those serve and the passes agree."""
    if (reused := Reused.fit(model, shuffled, settings.stream, streams("reused"), effort)) is None:
        return None
    total = reused.total
    try:
        left_out = Subsets(reused.group).left_out(total)
        running = Subsets(reused.in_order(model.order, streams("reused", "in order"))).running(
            total
        )
    except (NoEstimateError, np.linalg.LinAlgError) as error:
        if from_user(error):
            raise
        return None
    is_lost = np.isinf(running[-1, 1]) and running[-1, 0] < total.log_evidence
    if _disagreement(running, total) and not is_lost:  # A pass that knows it failed is no witness.
        return None
    running[-1] = total.log_evidence, total.se
    return reused, left_out, running


def _disagreement(running: np.ndarray, total: Any) -> str | None:
    """Say so if the pass in order does not end at the total."""
    gap = abs(running[-1, 0] - total.log_evidence)
    # An end that is unsound has no error to excuse a gap.
    error = np.hypot(np.nan_to_num(running[-1, 1], posinf=0.0), total.se)
    if gap <= 5 * error + 0.02:
        return None
    return f"two orders of adding the units differ by {gap:.2g} nats"


def two_passes(model: CoupledModel, settings: Settings, advance: Advance) -> Outcome:
    """Estimate the joint evidence, and how it builds up in the user's order."""
    order = model.order
    streams = partial(
        settings.stream, (model.run.stream(), sorted(x.name for x in model.run.studies))
    )
    shuffled, tolerance = _shuffled(order, settings), settings.share(len(order))
    has_mass = model.restricts_units or model.shared.prior is not None
    effort = Effort(tolerance / np.sqrt(1 + has_mass), settings.budget)

    joint: Any
    if found := _reused(model, shuffled, settings, streams, effort):
        (reused, left_out, running), doubt = found, None
        joint, posteriors = reused.total, reused.posteriors(settings.draws, streams("draws"))
        advance(len(order))
    else:
        joint, running, doubt = _checked_passes(model, shuffled, streams, effort, False, advance)
        left_out = joint.left_out
        posteriors = model.posteriors(joint, shuffled, settings.draws, streams("draws"))
    if model.restricts_units:
        mass, masses, mass_doubt = _checked_passes(
            model, shuffled, streams, effort, True, lambda units: None
        )
        running, left_out = divided(running, masses), divided(left_out, mass.left_out)
        doubt = doubt or mass_doubt
    elif model.shared.prior is not None:
        estimate = normaliser.masses(model.shared.prior, [streams("mass")], effort)[0].estimate
        running = divided(running, np.array([[estimate.log_evidence, estimate.se]]))
        doubt = doubt or estimate.doubt
    if doubt is None:
        running = refits.running(
            partial(evidence_of, model, settings, tolerance=_RUNNING_TOLERANCE), order, running
        )
    whole = Fit("nested", "estimate", se=running[-1, 1], diagnostics=joint.diagnostics, doubt=doubt)
    position = {unit: i for i, unit in enumerate(shuffled)}
    fits = stepwise(whole.held_to(tolerance), running, {unit: posteriors[unit] for unit in order})
    return fits, running[:, 1], left_out[[position[unit] for unit in order]]


def stepwise(whole: Fit, running: np.ndarray, own: Mapping[Unit, Any]) -> dict[Unit, Fit]:
    """Give each unit the step that it adds to a running total, with its `own` fields."""
    steps = np.diff(running[:, 0], prepend=0), np.hypot(running[:, 1], np.r_[0, running[:-1, 1]])
    return {
        unit: replace(whole, log_evidence=step, se=se, **own[unit])
        for unit, step, se in zip(own, *steps, strict=True)
    }
