"""Move a fitted run to other priors by fresh draws from its own density, with no new model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Any, Self

import numpy as np

from pymc_theories.analysis.sweep.reweighting import Priors, varied_effects
from pymc_theories.analysis.unit_effects import behind
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.reused import Reused
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.pooling import Varying
from pymc_theories.comparison.run_draws import posterior_coordinates
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.density.audit import Prior
from pymc_theories.density.draws import variables_at
from pymc_theories.density.target import Density
from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import (
    Effort,
    Points,
    log_mean_exp,
    normalise,
    quartile_spread,
    usable,
)
from pymc_theories.estimators.prior_path import PathDraws, walk
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.tied.group_importance import GroupImportance
from pymc_theories.theory.theory import Key

_MOST_DIMENSIONS = 12
"""A Student proposal of more coordinates is too inefficient to beat a fit."""
_BATCH = 100
"""The independent units that walk together."""
_FIRST_DRAWS = 400
"""The posterior draws to which the first proposal is fitted."""
_PER_PRIOR_DRAW = 8
"""For so many draws the prior adds one, which finds the plateaus of a likelihood that saturates."""
_MOST_PRIOR_DRAWS = 128
"""Those are no Sobol points, so more of them would come to rule the error."""
_SHARED_PILOT = 128
"""Fewer draws than an independent unit's, since each takes every unit many times."""
_MOST_DRAWS = 2**15
_MOST_REUSING = 8
"""In pilots. The units' own draws stay as they are, so more points would not lower their noise."""
_HELD = 2**18
"""The points that are evaluated at once."""

type Varied = Sequence[tuple[str, tuple[int, ...], Priors]]
"""The name, the element and the priors of each effect that the settings change."""


@dataclass(frozen=True)
class Redrawn:
    """A run's log evidence at some settings.

    Attributes
    ----------
    values, errors
        By block and setting. The errors are infinite where the draws cannot be trusted.
    blocks
        The units whose evidences each row adds up.
    exposure
        For each setting, the log of the most by which it could raise the share of a lost mode.
    """

    values: np.ndarray
    errors: np.ndarray
    blocks: Sequence[Sequence[Unit]]
    exposure: np.ndarray


@dataclass(frozen=True)
class _Apart:
    """A Student proposal for each unit of a density."""

    density: Density
    varied: Varied
    anchor: int
    fitted: Mixture | None = None
    most: int = _MOST_DRAWS

    @property
    def pilot(self) -> int:
        return 256 << self.density.dim // 5

    def take(self, units: np.ndarray) -> Self:
        fitted = self.fitted and self.fitted[units]
        return replace(self, density=self.density.take(units), fitted=fitted)

    def refitted(
        self, x: np.ndarray, weights: np.ndarray, components: int, rng: np.random.Generator
    ) -> Self:
        fitted = mixture.fit(x, weights, components, [rng] * len(x))
        return replace(self, fitted=fitted)

    def weigh(self, rng: np.random.Generator, size: int) -> PathDraws:
        assert self.fitted is not None
        units, dim = len(self.density), self.density.dim
        uniforms = sobol.shifted(rng, units * sobol.REPLICATES, size // sobol.REPLICATES, dim + 2)
        x = self.fitted.sample(uniforms.reshape(units, -1, dim + 2))
        if self.density.template.varies(self.density.audit.graph.latent.values()):
            wide = self.density.draw([rng] * units, _prior_draws(size))
        else:
            wide = self.density.take([0]).draw([rng], units * _prior_draws(size))
        x = np.concatenate([y.reshape(units, sobol.REPLICATES, -1, dim) for y in (x, wide)], 2)
        points = self.density.evaluate(x.reshape(units, -1, dim))
        return self.draws(points, usable(points.density - self.log_chance(points, size)))

    def log_chance(self, points: Points, size: int) -> np.ndarray:
        assert self.fitted is not None
        odds = size / _prior_draws(size)
        own = self.fitted.log_density(points.x) + np.log(odds)
        return np.logaddexp(own, points.base) - np.log1p(odds)

    def draws(self, points: Points, log_weights: np.ndarray) -> PathDraws:
        """Attach to some points the means of weighing them under other priors."""
        density, graph = self.density, self.density.audit.graph
        names, named = [name for name, *_ in self.varied], {**graph.latent, **graph.deterministics}
        values = density.run(
            ("varied", *names), lambda: density.terms.resolve([named[n] for n in names]), points.x
        )

        def log_ratios(units: np.ndarray, settings: np.ndarray) -> np.ndarray:
            total: Any = 0.0
            for value, (_, index, priors) in zip(values, self.varied, strict=True):
                place: Any = units, slice(None), *index
                own = value[place]
                flat = own.reshape(1, -1, *own.shape[2:])
                total += priors.log_density(np.r_[self.anchor, settings], flat)
            return (total[1:] - total[0]).reshape(len(settings), len(units), -1).swapaxes(0, 1)

        return PathDraws(points, log_weights, log_ratios)


@dataclass
class _Given:
    """A proposal for some units' own coordinates, whose centre is linear in the shared ones."""

    density: Density
    keys: Mapping[str, str]
    slopes: np.ndarray = field(init=False)
    residual: Mixture = field(init=False)

    @property
    def own(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.density.dim), self.density.given)

    def refit(self, shared: np.ndarray, x: np.ndarray, weights: np.ndarray) -> None:
        """Adapt to points shaped ``(units, shared points, draws, dim)``, weighted for each."""
        if not len(self.own):
            return
        x = np.where(weights[..., None] > 0, x, 0.0)
        means = (weights[..., None] * x).sum(2)
        self.slopes = np.linalg.pinv(shared - shared.mean(0)) @ means
        left = (x - (shared @ self.slopes)[:, :, None]).reshape(len(x), -1, x.shape[-1])
        self.residual = mixture.fit(left, weights.reshape(len(x), -1), 1, [])

    def log_likelihood(
        self, shared: np.ndarray, values: Mapping[str, np.ndarray], size: int, rng: Any
    ) -> np.ndarray:
        """Estimate the units' likelihood at each shared point, without bias, and then adapt."""
        density, own = self.density, self.own
        shape = len(density), len(shared), size if len(own) else 1
        x, log_weights = np.empty((*shape, density.dim)), np.zeros(shape)
        for name in density.audit.named(Prior.GIVEN):
            x[..., density.layout[name]] = values[self.keys[name]].reshape(len(shared), 1, -1)
        if len(own):
            uniforms = sobol.shifted(rng, shape[0] * shape[1], size, len(own) + 2)
            left = self.residual.sample(uniforms.reshape(shape[0], -1, len(own) + 2))
            log_weights -= self.residual.log_density(left).reshape(shape)
            x[..., own] = left.reshape(*shape, -1) + (shared @ self.slopes)[:, :, None]
        found = density.evaluate(x.reshape(shape[0], -1, density.dim)).density
        log_weights = usable(log_weights + found.reshape(shape))
        centre, spread = quartile_spread(shared)
        # Each shared point adds little to the fit of a proposal, so a few of them will do.
        # The prior's own draws lie too far out for a line to fit them.
        some = np.argsort(np.square((shared - centre) / spread).sum(-1))[: len(shared) * 3 // 4]
        some = some[:: max(len(some) // (_SHARED_PILOT // 2), 1)]
        self.refit(shared[some], x[:, some][..., own], normalise(log_weights[:, some]))
        return log_mean_exp(log_weights).sum(0)


@dataclass(frozen=True)
class _Together(_Apart):
    """A proposal for the shared coordinates, with the units integrated at each of its draws."""

    log_likelihood: Callable[[np.ndarray, np.random.Generator], np.ndarray] = field(kw_only=True)

    @property
    def pilot(self) -> int:
        return _SHARED_PILOT << self.density.dim // 3

    def weigh(self, rng: np.random.Generator, size: int) -> PathDraws:
        draws = super().weigh(rng, size)
        total = self.log_likelihood(draws.x[0], rng)
        points = replace(draws.points, density=usable(draws.points.density + total))
        return PathDraws(points, usable(draws.log_weights + total), draws.log_ratios)


def _afresh(
    prior: Density, parts: Sequence[_Given], shared: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    values = variables_at(prior, shared, list(prior.layout), rng)
    inner = _inner_draws(sum(len(part.density) for part in parts))
    return np.sum([part.log_likelihood(shared, values, inner, rng) for part in parts], 0)


def _reusing(group: GroupImportance, shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return group.at(shared, np.zeros(len(shared)), len(group)).whole()


def _prior_draws(size: int) -> int:
    return min(size // _PER_PRIOR_DRAW, _MOST_PRIOR_DRAWS)


def _inner_draws(units: int) -> int:
    """Count the draws at which the noise of so many units' estimates stays well under a nat."""
    return max(16, 2 ** round(np.log2(2 * np.sqrt(units))))


def redrawn(
    fitter: RunFitter,
    run: Run,
    priors: Mapping[Key, Priors],
    settings: np.ndarray,
    tolerance: float,
) -> Redrawn | None:
    """Estimate a run's evidence at some settings, its own first, if fresh draws can do that."""
    prepared, effects = fitter.prepared[run], varied_effects(fitter, run, priors)
    scores = fitter.results[run]
    if effects is None or not np.isfinite(scores.total).all():
        return None
    if not any(effects.values()):  # The settings bear on other studies.
        value, error = (np.full((1, len(settings)), x) for x in scores.total)
        return Redrawn(value, error, [list(scores.fits)], np.zeros(len(settings)))
    for problem in prepared.problems:
        density = problem.density
        if not _is_plain(density) or density.dim - len(density.given) > _MOST_DIMENSIONS:
            return None
    rng = fitter.settings.stream(run.stream(), "redrawing")
    tolerance *= np.sqrt(len(scores.fits) / fitter.settings.units)
    starts = (_together if isinstance(prepared, Coupled) else _apart)(
        fitter, run, effects, priors, settings[0]
    )
    if not starts:
        return None
    count, found, exposure = sum(len(x) for _, x, _ in starts), [], np.zeros(len(settings))
    live = np.arange(len(settings))
    for sampler, x, _ in starts:
        even, share = np.zeros(x.shape[:2]), np.sqrt(len(x) / count)
        posterior = sampler.draws(Points(x, even, even, even), even)
        found.append(np.stack([np.full((len(x), len(settings)), y) for y in (np.nan, np.inf)]))
        found[-1][..., live] = walk(sampler, posterior, settings[live], tolerance * share, rng)
        live = np.flatnonzero(np.isfinite(found[-1][1, 0]))
        if 0 not in live:
            return None
        reach = sum(_reach(sampler, x, settings))
        exposure = np.fmax(exposure, reach - (found[-1][0] - found[-1][0, :, :1]).min(0))
    values, errors = np.hstack(found)
    return Redrawn(values, errors, [block for *_, own in starts for block in own], exposure)


def _reach(sampler: _Apart, x: np.ndarray, settings: np.ndarray) -> list[np.ndarray]:
    """For each varied effect, give the most that each setting's prior exceeds the anchor's."""
    names = [name for name, *_ in sampler.varied]
    values = variables_at(sampler.density.take([0]), x[0, :1], names, np.random.default_rng(0))
    return [
        values[name][(0, *index)].size
        // priors.draws[0, 0].size
        * priors.log_reach(settings, settings[0])
        for name, index, priors in sampler.varied
    ]


def _is_plain(density: Density) -> bool:
    return not len(density.rounded) and not density.audit.expanded


def _has_coordinates(density: Density, varied: Varied) -> bool:
    needed = behind(density.audit.graph, (name for name, *_ in varied))
    return bool(needed) and needed <= density.layout.keys()


type _Start = tuple[_Apart, np.ndarray, list[list[Unit]]]
"""A sampler, posterior points of each of its blocks, and the units in each."""


def _apart(
    fitter: RunFitter,
    run: Run,
    effects: Mapping[Any, Any],
    priors: Mapping[Key, Priors],
    anchor: int,
) -> list[_Start]:
    prepared, fits, starts = fitter.prepared[run], fitter.results[run].fits, []
    size = min(_FIRST_DRAWS, fitter.settings.draws)
    for group, problem in zip(prepared.groups, prepared.problems, strict=True):
        varied = [(x.name, x.index or (), priors[key]) for x, key in effects[group].items()]
        density = problem.density.non_centred().unspent()
        if not _has_coordinates(density, varied):
            return []
        units = [(group.study, label) for label in group.labels]
        for some in np.array_split(np.arange(len(units)), -(-len(units) // _BATCH)):
            x = [posterior_coordinates(density.take([i]), fits[units[i]].draws, size) for i in some]
            sampler = _Apart(density.take(some), varied, anchor)
            starts.append((sampler, np.vstack(x), [[units[i]] for i in some]))
    return starts


def _together(
    fitter: RunFitter,
    run: Run,
    effects: Mapping[Any, Any],
    priors: Mapping[Key, Priors],
    anchor: int,
) -> list[_Start]:
    prepared, fits = fitter.prepared[run], fitter.results[run].fits
    assert isinstance(prepared, Coupled)
    prior = prepared.shared.density.non_centred().unspent()
    values, varied = dict[str, np.ndarray](), dict[tuple[str, tuple[int, ...]], Key]()
    for part in prepared.tied:
        if any(x.name not in part.keys for x in effects[part.group]):
            return []
        draws = fits[part.group.study, part.group.labels[0]].draws
        values |= {key: draws[name] for name, key in part.keys.items()}
        varied |= {(part.keys[x.name], x.index or ()): k for x, k in effects[part.group].items()}
    chosen = [(name, index, priors[key]) for (name, index), key in varied.items()]
    if not (_is_plain(prior) and _has_coordinates(prior, chosen)) or prior.dim > _MOST_DIMENSIONS:
        return []
    size, parts = min(_FIRST_DRAWS, fitter.settings.draws), []
    shared, step = posterior_coordinates(prior, values, size), _inner_draws(len(fits))
    # Given a spread, the units' own coordinates are far from linear in the shared ones.
    if any(isinstance(x.tie, Varying) for s in run.studies for x in fitter.plan.levels[s]):
        settings, order = fitter.settings, prepared.order
        effort = Effort(settings.share(len(order)), settings.budget)
        rng = settings.stream(run.stream(), "reusing")
        if (reused := Reused.fit(prepared, order, settings.stream, rng, effort)) is None:
            return []
        sampler = _Together(prior, chosen, anchor, log_likelihood=partial(_reusing, reused.group))
        return [(replace(sampler, most=_MOST_REUSING * sampler.pilot), shared, [list(fits)])]
    for part, problem in zip(prepared.tied, prepared.problems, strict=True):
        density, group = problem.density.non_centred().unspent(), part.group
        for some in batched(
            range(len(density)), max(_HELD // _SHARED_PILOT // step, 1), strict=False
        ):
            own = [fits[group.study, group.labels[i]].draws for i in some]
            x = [
                posterior_coordinates(density.take([i]), y, size)
                for i, y in zip(some, own, strict=True)
            ]
            parts.append(given := _Given(density.take(list(some)), part.keys))
            points = np.vstack(x)[:, :, None][..., given.own]
            given.refit(shared[0], points, np.ones(points.shape[:-1]))
    sampler = _Together(prior, chosen, anchor, log_likelihood=partial(_afresh, prior, parts))
    return [(sampler, shared, [list(fits)])]
