"""Draw from a normalised prior, with the restrictions that forward sampling cannot see."""

import numpy as np

from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.draws import variables_at
from pymc_theories.engine import normaliser
from pymc_theories.engine.attempts import posterior_points
from pymc_theories.engine.counting import allowed_draws
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError, UnreliableEvidenceError, quoted
from pymc_theories.estimators.base import Effort, effective_size

_EFFORT = Effort(0.01)


def check_proper(checked: Audit) -> None:
    """Refuse a prior that nothing can be drawn from."""
    if names := checked.named(Prior.IMPROPER):
        raise InvalidModelError(
            f"{quoted(names)} has an improper prior, which cannot be simulated. Give it a proper "
            "one."
        )


def check_visible(checked: Audit) -> None:
    """Refuse a model whose data are not those of its observed variables alone."""
    if hidden := [x for x in checked.graph.potentials if x not in checked.prior_potentials]:
        raise InvalidModelError(
            f"The likelihood is in the Potential {quoted(hidden)}, which hides its observations. "
            "Write it as an observed variable; pm.CustomDist takes logp= and random=."
        )


def restricted_draws(
    problem: EvidenceProblem, unit: int, size: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw a unit's free variables if its prior is restricted. Else leave them to `Forward`."""
    check_proper(problem.density.audit)
    if problem.prior is None:
        return {}
    prior = problem.prior.take([unit])
    with np.errstate(all="ignore"):
        if (exact := allowed_draws(prior, size, rng)) is not None:
            return exact
    names, parts, count = list(problem.prior.audit.graph.latent), [], 0
    while count < size:
        with np.errstate(all="ignore"):
            [attempt] = normaliser.masses(prior.unspent(), [rng], _EFFORT, counting=False)
            if attempt.estimate.doubt is not None:
                raise UnreliableEvidenceError(
                    f"The restricted prior could not be sampled: {attempt.estimate.doubt}. Widen "
                    "the restriction, or state a prior that lies inside it."
                )
            # Taking a small part of the effective sample leaves the draws all but independent.
            some = (
                int(effective_size(attempt.estimate.weights) / 4) if attempt.density.dim else size
            )
            some = int(np.clip(some, 1, size - count))
            parts.append(
                variables_at(attempt.density, posterior_points(attempt, rng, some), names, rng)
            )
        count += some
    order = rng.permutation(size)
    return {name: np.concatenate([part[name] for part in parts])[order] for name in names}
