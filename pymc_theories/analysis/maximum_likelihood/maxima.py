"""A run's greatest likelihood and its number of parameters, for AIC and BIC.

Random effects are integrated out and not counted, as lme4 has it (Bates et al. 2015).
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_theories.analysis.maximum_likelihood.integrated import Integrated
from pymc_theories.analysis.missing import imputed
from pymc_theories.analysis.unit_effects import UnitEffects, restricted
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.pooling import Varying
from pymc_theories.comparison.run_draws import RunDraws, posterior_coordinates
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Prior
from pymc_theories.density.draws import variables_at
from pymc_theories.density.expressions import sources
from pymc_theories.density.forward import Values
from pymc_theories.density.target import Density
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import quoted
from pymc_theories.estimators.base import NoEstimateError
from pymc_theories.estimators.search import likelihood
from pymc_theories.estimators.search.separable import Separable

_DRAWS = 128
"""The posterior draws that start a search, and that explore a hard constraint."""
_MOST_PARAMETERS = 64
"""Each step of a search integrates the effects out about the square of this many times."""
_NO_TOP = "its likelihood has no maximum that could be found"


class NoMaximumError(Exception):
    """A run has no AIC or BIC. The message says why, as a clause about the theory."""


@dataclass(frozen=True)
class Maximum:
    """Sums over some separate fits.

    Attributes
    ----------
    height, count, penalty
        The greatest log likelihood, the number of parameters k, and k log n.
    error
        By about how much Laplace's method leaves the height too low.
    integrated
        The effects that were integrated out.
    """

    height: float = 0.0
    count: int = 0
    penalty: float = 0.0
    error: float = 0.0
    integrated: tuple[str, ...] = ()

    def __add__(self, other: Maximum) -> Maximum:
        return Maximum(*(x + getattr(other, name) for name, x in vars(self).items()))


def maximum(run_draws: RunDraws, random: UnitEffects) -> Maximum:
    """Maximise a fitted run's likelihood."""
    prepared, run, plan = run_draws.prepared, run_draws.run, random.plan
    problems = [*prepared.problems, *([prepared.shared] if isinstance(prepared, Coupled) else [])]
    if any(is_discrete(site.rv) for x in problems for site in x.density.audit.sites):
        raise NoMaximumError("it has a discrete parameter")
    effects = [random.of(run, group, of_studies=True) for group in prepared.groups]
    is_varying = any(isinstance(x.tie, Varying) for s in run.studies for x in plan.levels[s])
    has_draws = all(np.isfinite(fit.log_evidence) for fit in run_draws.fits.values())
    if any(effects) and not has_draws:
        raise NoMaximumError("it has no fit")
    try:
        with np.errstate(all="ignore"):
            if not isinstance(prepared, Coupled):
                found = _of_independent(run_draws, effects)
            elif is_varying and has_draws and _are_own(prepared, effects):
                found = _of_coupled(run_draws, prepared, effects)
            else:
                found = _of_joint(run_draws, prepared, effects)
    except NoEstimateError:
        raise NoMaximumError("its many random effects have no gradient to integrate by") from None
    if np.isnan(found.height):
        raise NoMaximumError(_NO_TOP)
    gaps = {name for group in prepared.groups for name in imputed(group.template.graph)}
    return found + Maximum(integrated=tuple(x for own in effects for x in own if x not in gaps))


def _are_own(prepared: Coupled, effects: Sequence[Sequence[str]]) -> bool:
    pairs = zip(prepared.tied, effects, strict=True)
    return all(part.keys.keys().isdisjoint(own) for part, own in pairs)


def _counted(density: Density, effects: Collection[str]) -> list[str]:
    """Name the sites that enter the likelihood, directly or through the random effects' priors."""
    graph = density.audit.graph
    if shaped := restricted(density.audit) & {*effects}:
        raise NoMaximumError(
            f"the prior of its random effects {quoted(sorted(shaped))} is restricted, so they "
            "cannot be integrated out by Laplace's method"
        )
    fixed = {rv for name, rv in graph.latent.items() if name not in effects}
    direct = fixed & set(sources(graph.observed.values(), stop=fixed))
    return [site.name for site in density.audit.sites if site.rv in direct]


def _columns(density: Density, names: Collection[str]) -> np.ndarray:
    return density.columns(lambda block: block.site.name in names)


def _of_independent(run_draws: RunDraws, effects: Sequence[Sequence[str]]) -> Maximum:
    prepared, total = run_draws.prepared, Maximum()
    for group, problem, own in zip(prepared.groups, prepared.problems, effects, strict=True):
        units = [(group.study, label) for label in group.labels]
        draws = [run_draws.parameters(unit) if own else {} for unit in units]
        total += _of_problem(run_draws, problem, own, draws, list(map(run_draws.rows, units)))
    return total


def _of_joint(run_draws: RunDraws, prepared: Coupled, effects: Sequence[Sequence[str]]) -> Maximum:
    joint, draws, names = JointModel.of(prepared.tied), dict[str, np.ndarray](), set[str]()
    for group, own in zip(prepared.groups, effects, strict=True):
        for unit in ((group.study, label) for label in group.labels):
            called = joint.names[unit]
            names |= {called[name] for name in own}
            draws |= {called[x]: y for x, y in run_draws.fits[unit].draws.items() if x in called}
    rows = sum(map(run_draws.rows, run_draws.fits))
    return _of_problem(run_draws, joint.problem(), names, [draws], [rows])


def _of_problem(
    run_draws: RunDraws,
    problem: EvidenceProblem,
    effects: Collection[str],
    draws: Sequence[Values],
    rows: Sequence[int],
) -> Maximum:
    """Maximise each of a problem's units by itself."""
    density, height, error = problem.density, 0.0, 0.0
    columns = _columns(density, _counted(density, effects))
    for batch in problem.batches(range(len(density))):
        rngs = [run_draws.settings.stream(run_draws.run.stream(), "maximum", i) for i in batch]
        if not effects:
            height += likelihood.maximum(density.take(batch), rngs).sum()
            continue
        for i, rng in zip(batch, rngs, strict=True):
            unit = density.take([i]).non_centred()
            x = posterior_coordinates(unit, draws[i], _DRAWS)
            part = _Part(Integrated(unit, effects, x, rng), x[:, :1], columns[:0], None)
            found = _maximised([part], [x], unit, x[0], columns, rng)
            height, error = height + found[0], error + found[1]
    return Maximum(height, len(columns) * len(rows), len(columns) * np.log(rows).sum(), error)


@dataclass(frozen=True)
class _Part:
    """Units of one structure, within a search over shared coordinates and their own.

    Attributes
    ----------
    base
        A point of each unit, for the coordinates that the search does not move.
    own
        Where the unit's own parameters lie in that.
    given
        For each shared variable, where its value lies in that. None if there is one unit, whose
        points are the shared ones.
    """

    integrated: Integrated
    base: np.ndarray
    own: np.ndarray
    given: Mapping[str, slice] | None
    is_inside: Callable[[np.ndarray], np.ndarray] | None = None

    def points(self, shared: np.ndarray, values: Values, own: np.ndarray) -> np.ndarray:
        if self.given is None:
            return shared[None]
        x = np.repeat(self.base, len(shared), 1)
        x[..., self.own] = own[..., : len(self.own)]
        for key, place in self.given.items():
            x[..., place] = values[key].reshape(len(shared), -1)
        return x


def _is_inside(density: Density, x: np.ndarray) -> np.ndarray:
    """Tell which points meet the prior's hard constraints."""
    if not (names := density.audit.prior_potentials):
        return np.ones(x.shape[:2], bool)
    return np.isfinite(density.run("constraints", lambda: [density.terms.total(names)], x)[0])


def _of_coupled(
    run_draws: RunDraws, prepared: Coupled, effects: Sequence[Sequence[str]]
) -> Maximum:
    """Maximise over the shared parameters and each unit's own, in time linear in the units."""
    rng, prior = (
        run_draws.settings.stream(run_draws.run.stream(), "maximum"),
        prepared.shared.density,
    )
    parts, clouds, keys, shared = [], [], set(), dict[str, np.ndarray]()
    for tied, problem, own in zip(prepared.tied, prepared.problems, effects, strict=True):
        density, group = problem.density.non_centred(), tied.group
        draws = [run_draws.parameters((group.study, label)) for label in group.labels]
        x = np.vstack(
            [posterior_coordinates(density.take([i]), y, _DRAWS) for i, y in enumerate(draws)]
        )
        counted = set(_counted(density, own))
        keys |= {tied.keys[name] for name in counted & tied.keys.keys()}
        shared |= {key: draws[0][name] for name, key in tied.keys.items()}
        given = {tied.keys[x]: density.layout[x] for x in density.audit.named(Prior.GIVEN)}
        columns = _columns(density, counted - tied.keys.keys())
        inside = partial(_is_inside, density)
        parts.append(_Part(Integrated(density, own, x, rng), x[:, :1], columns, given, inside))
        clouds.append(x)
    columns, cloud = _columns(prior, keys), posterior_coordinates(prior, shared, _DRAWS)[0]
    height, error = _maximised(parts, clouds, prior, cloud, columns, rng)
    count = len(columns) + sum(len(part.own) * len(part.base) for part in parts)
    return Maximum(height, count, count * np.log(sum(map(run_draws.rows, run_draws.fits))), error)


def _maximised(
    parts: Sequence[_Part],
    clouds: Sequence[np.ndarray],
    prior: Density,
    cloud: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Give the greatest integrated likelihood, and the error of Laplace's method there.

    The search moves these `columns` of the `prior`'s points, of which `cloud` holds posterior
    draws, and the units' own parameters, whose draws are in `clouds`.
    """
    split, width = len(columns), max(len(part.own) for part in parts)
    if split + width > _MOST_PARAMETERS:
        raise NoMaximumError(
            f"it has more than {_MOST_PARAMETERS} parameters beside its random effects"
        )
    edges = np.cumsum([len(part.base) for part in parts])[:-1]
    keys = list({key: None for part in parts for key in part.given or ()})

    def whole(z: np.ndarray) -> np.ndarray:
        x = np.tile(cloud[0], (len(z), 1))
        x[:, columns] = z
        return x

    def points(z: np.ndarray) -> list[tuple[_Part, np.ndarray, np.ndarray]]:
        shared = whole(z[0, :, :split])
        values = variables_at(prior, shared, keys, rng)
        pairs = zip(parts, np.split(z[..., split:], edges), strict=True)
        return [(part, part.points(shared, values, own), own) for part, own in pairs]

    def heights(z: np.ndarray) -> np.ndarray:
        found = []
        for part, x, own in points(z):
            # A unit with fewer parameters than the others is padded by some that peak at zero.
            values = part.integrated.heights(x) - np.square(own[..., len(part.own) :]).sum(-1)
            found.append(np.where(part.is_inside(x), values, -np.inf) if part.is_inside else values)
        return np.vstack(found)

    own = np.vstack(
        [
            np.pad(x[..., part.own], [(0, 0), (0, 0), (0, width - len(part.own))])
            for part, x in zip(parts, clouds, strict=True)
        ]
    )
    z = np.concatenate([np.tile(cloud[:, columns], (len(own), 1, 1)), own], -1)
    search = Separable(heights, lambda z: _is_inside(prior, whole(z)[None])[0], split)
    top = search.maximum(z, rng) if split + width else z[:, 0]
    if top is None or not np.isfinite(height := heights(top[:, None]).sum()):
        raise NoMaximumError(_NO_TOP)
    errors = (part.integrated.errors(x[:, 0], rng).sum() for part, x, _ in points(top[:, None]))
    return float(height), float(sum(errors))
