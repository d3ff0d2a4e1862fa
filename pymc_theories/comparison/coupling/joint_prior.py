"""Draw from the joint prior of units that share variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_theories.comparison.coupling.coupled_model import CoupledModel, picks_from
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.density.draws import variables_at
from pymc_theories.density.forward import Forward, Values
from pymc_theories.engine.prior_draws import check_proper, restricted_draws
from pymc_theories.errors import InvalidModelError, UnreliableEvidenceError
from pymc_theories.estimators.base import (
    Effort,
)

_PRIOR_BATCH = 500


def prior_anchors(model: CoupledModel, size: int, rng: np.random.Generator) -> dict[Unit, Values]:
    """Draw the shared variables, and for each unit any others that cannot be drawn forwards."""
    for problem in model.problems:
        check_proper(problem.density.audit)
    own: dict[Unit, Values] = {unit: {} for unit in model.order}
    if not model.restricts_units:
        shared = _shared_values(model, restricted_draws(model.shared, 0, size, rng), size, rng)
    else:
        shared, own = _restricted_jointly(model, size, rng)
    return _handed_out(model, shared, own)


def next_anchors(
    model: CoupledModel, known: Values, size: int, rng: np.random.Generator
) -> dict[Unit, Values]:
    """Draw the shared variables of a further study, given draws of those that span studies."""
    known = {name: values for name, values in known.items() if name in model.places}
    is_cut = model.shared.prior is not None and known.keys() != model.places.keys()
    if is_cut or model.restricts_units:
        raise InvalidModelError(
            "A further study cannot be simulated under a restriction that involves its own "
            "parameters. Restrict only the effects that the studies share."
        )
    return _handed_out(
        model, _shared_values(model, known, size, rng), {unit: {} for unit in model.order}
    )


def _shared_values(
    model: CoupledModel, given: Values, size: int, rng: np.random.Generator
) -> Values:
    prior = model.shared.density
    return Forward(prior.template, prior.audit.graph).draw(list(model.places), 0, size, given, rng)


def _handed_out(
    model: CoupledModel, shared: Values, own: Mapping[Unit, Values]
) -> dict[Unit, Values]:
    return {
        unit: {**own[unit], **{name: shared[key] for name, key in part.keys.items()}}
        for part in model.tied
        for unit in ((part.group.study, label) for label in part.group.labels)
    }


def _restricted_jointly(
    model: CoupledModel, size: int, rng: np.random.Generator
) -> tuple[Values, dict[Unit, Values]]:
    """Draw from a prior in which each unit's restriction bears on the shared variables too."""
    check_proper(model.shared.density.audit)
    order, prior, batches = model.order, model.shared.density.non_centred(), []
    for start in range(0, size, _PRIOR_BATCH):
        with np.errstate(all="ignore"):
            joint = model.chain(order, rng, True).total(Effort(np.inf, 0))
            if joint.doubt is not None:
                raise UnreliableEvidenceError(
                    f"The restricted prior could not be sampled: {joint.doubt}."
                )
            picks = rng.permutation(picks_from(joint, min(_PRIOR_BATCH, size - start), rng))
            batch = {None: variables_at(prior, joint.shared[picks], list(model.places), rng)}
            for unit, density, x, _ in model.points(joint, order, picks, rng):
                batch[unit] = variables_at(density, x, list(density.audit.graph.latent), rng)  # type: ignore[index]
        batches.append(batch)
    found: dict[Any, Values] = {
        key: {name: np.concatenate([batch[key][name] for batch in batches]) for name in values}
        for key, values in batches[0].items()
    }
    return found.pop(None), found
