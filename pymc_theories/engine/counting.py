"""Find a restricted prior's mass by counting: the orders, or the draws that it allows."""

from dataclasses import dataclass
from math import lgamma, prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered
from pytensor.graph import Constant, Variable

from pymc_theories.density import internals
from pymc_theories.density.audit import Audit, Prior, Site
from pymc_theories.density.expressions import is_scalar_draw
from pymc_theories.density.families import LARGEST_LOG
from pymc_theories.density.target import Density
from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import Estimate, NoEstimateError, Reason

_BLOCK, _LEAST_HITS = 2**12, 20
"""The draws that are made at once, and the hits from which a share is known to within a quarter."""
_DRAW = 2e-8
"""The nominal seconds to draw and test one value."""


@dataclass(frozen=True)
class Exchangeable(Estimator):
    """The exact mass of one order of n exchangeable values, which is ``1 / n!``."""

    name: str = "exchangeable order"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a prior whose only restrictions are such orders."""
        checked = structure.density.audit
        cut = [site for site in checked.sites if site.prior is not Prior.PROPER]
        is_known = not checked.graph.potentials and all(map(_is_exchangeable_order, cut))
        return None if is_known else Reason.NO_CLOSED_FORM

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Give one unit's mass."""
        prior = structure.density
        shapes = [site.shape for site in prior.audit.sites if site.prior is Prior.RESTRICTED]
        mass = -sum(prod(shape[:-1]) * lgamma(shape[-1] + 1) for shape in shapes)
        points = prior.evaluate(np.zeros((1, 1, prior.dim)))[0]
        yield Attempt(prior, Estimate("exact", "exact", mass, 0.0, points, np.ones(1)))


def _is_exchangeable_order(site: Site) -> bool:
    transform, node = site.transform, site.rv.owner
    *others, last = getattr(transform, "transform_list", [transform])
    usual = internals.default_transform(site.rv)
    if site.prior is not Prior.RESTRICTED or not isinstance(last, Ordered) or last.positive:
        return False
    if others != [usual] * (usual is not None):
        return False
    return is_scalar_draw(site.rv) and all(
        x.type.broadcastable[-1:] != (False,)
        or (isinstance(x, Constant) and (x.data == x.data[..., :1]).all())
        for x in node.op.dist_params(node)
    )


@dataclass(frozen=True)
class Counting(Estimator):
    """The mass as the share of the prior's draws that are allowed (Klugkist, Kato & Hoijtink 2005).

    The estimate holds no sample of the prior. `allowed_draws` gives one.
    """

    name: str = "counting"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a prior that can be drawn from but for its restrictions."""
        return None if _is_drawable(structure.density) else Reason.NO_SAMPLER

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate one unit's mass."""
        prior = structure.density
        x, seconds = np.broadcast_to(0.0, (1, _BLOCK, prior.width)), _BLOCK * prior.width * _DRAW

        def count(blocks: int) -> int:
            hits = 0
            for _ in range(blocks):
                [weights] = prior.run("allowed", lambda: [_log_weight(prior.audit)], x, rng)
                if not ((weights == 0) | ~np.isfinite(weights)).all():
                    raise NoEstimateError("A Potential does more than allow and forbid.")
                hits += int((weights == 0).sum())
                prior.charge(_BLOCK, seconds)
            return hits

        # The pilot only sets the length, so that stopping cannot bias the share.
        pilot = 1
        while (hits := count(pilot)) < _LEAST_HITS:
            yield pilot * seconds / (hits + 1) / tolerance**2
            pilot *= 8
        odds = (pilot * _BLOCK + 1) / (hits - 2 * np.sqrt(hits)) - 1
        blocks = int(np.ceil(odds / tolerance**2 / _BLOCK))
        yield blocks * seconds
        if hits := count(blocks):
            size, points = blocks * _BLOCK, prior.evaluate(np.zeros((1, 1, prior.dim)))[0]
            share, se = np.log(hits / size), float(np.sqrt((size - hits + 1) / (hits * size)))
            yield Attempt(prior, Estimate("count", "estimate", share, se, points, np.ones(1)))


def allowed_draws(
    prior: Density, size: int, rng: np.random.Generator
) -> dict[str, np.ndarray] | None:
    """Draw one unit's prior exactly, by rejection, unless too few draws are allowed."""
    checked, names = prior.audit, list(prior.audit.graph.latent)
    if not _is_drawable(prior):
        return None
    x, kept, count = np.broadcast_to(0.0, (1, _BLOCK, prior.width)), list[list[np.ndarray]](), 0
    while count < size:
        [weights], *draws = prior.run(
            "rejection", lambda: [_log_weight(checked), *checked.graph.latent.values()], x, rng
        )
        allowed = weights == 0
        if (
            not (allowed | ~np.isfinite(weights)).all()
            or count + allowed.sum() <= len(kept) * _LEAST_HITS
        ):
            return None
        kept.append([values[0, allowed] for values in draws])
        count += allowed.sum()
    return {name: np.concatenate(column)[:size] for name, *column in zip(names, *kept, strict=True)}


def _is_drawable(prior: Density) -> bool:
    """Tell whether every variable has a sampler, whose draws do not underflow and so tie."""
    has_samplers = not prior.audit.named(Prior.CUSTOM, Prior.IMPROPER, Prior.GIVEN)
    return has_samplers and not beyond_floats(prior)[1].any()


def beyond_floats(prior: Density) -> tuple[np.ndarray, np.ndarray]:
    """Draw the first unit's coordinates, and say how far each lies beyond the range of floats."""
    columns = prior.columns(lambda block: block.keeps_order)
    whole = prior.take([0]).unreduced()
    x = whole.draw([np.random.default_rng(0)], _BLOCK) if len(columns) else np.empty((1, 0, 0))
    excess = np.zeros_like(x)
    excess[..., columns] = x[..., columns] - x[..., columns].clip(-LARGEST_LOG, LARGEST_LOG)
    return x, excess


def _log_weight(checked: Audit) -> Variable:
    """Add up the Potentials of a draw, and forbid it if a transform cannot reach it."""
    total = sum((x.sum() for x in checked.graph.potentials.values()), pt.zeros((), "float64"))
    for site in checked.sites:
        if site.prior is Prior.RESTRICTED and site.transform is not None:
            inputs = site.rv.owner.inputs
            back = site.transform.backward(site.transform.forward(site.rv, *inputs), *inputs)
            total += pt.switch(pt.isclose(back, site.rv).all(), 0.0, -np.inf)
    return total
