"""Score many reduced models from one fit of the full one, check each, and refit where needed.

A reduced model puts ``shift + scale * effect`` in each effect's place. So all of them share one
graph, in which a model is one more row of data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor

from pymc_theories.analysis.effect_maps import normal_moments
from pymc_theories.analysis.moments import Gaussian, Likelihood
from pymc_theories.comparison.models import Group
from pymc_theories.density.audit import audit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.validity import with_valid_parameters
from pymc_theories.engine.batched_fits import fit_many
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.estimators import gaussian
from pymc_theories.estimators.base import Effort, NoEstimateError
from pymc_theories.estimators.batched_importance import has_other_modes, refined
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.weights import judge
from pymc_theories.theory import priors

type Maps = Mapping[str, np.ndarray]
"""For each variable, the shift and the scale under each model, shaped ``(models, 2, ...)``."""

COLUMNS = ("log_evidence", "se", "unchecked", "refitted", "doubtful")
_PROBES = 16
_FAR_PROBES, _FAR = 8, 4.0
"""Further draws, so many standard deviations out, look for a hard constraint or a heavy tail."""
_FLAT, _FAR_FLAT = 0.02, 0.5
"""How far log weights may stray, near and far, in a posterior that passes for Gaussian."""
_MODE_SEARCHES = 32
_CHUNK = 2**18


@dataclass(frozen=True)
class ReducedModels:
    """One group's reduced models. The first is the full model."""

    problem: EvidenceProblem
    rows: Sequence[Sequence[np.ndarray]]
    maps: Maps
    inner: Mapping[str, str]
    moments: Mapping[str, np.ndarray | None]

    @classmethod
    def of(cls, group: Group, maps: Maps) -> ReducedModels:
        """Build the one graph."""
        template, inputs, inner = group.template, [], {}
        graph: ModelGraph = template.graph
        for name, values in maps.items():
            pair = pytensor.shared(values[0], shape=values[0].shape)
            inner[name] = graph.unused_name(f"{name}_full")
            graph = priors.wrap(
                graph, name, inner[name], lambda x, pair=pair: pair[0] + pair[1] * x
            )
            inputs.append(pair)
        data = [[*row, *(values[0] for values in maps.values())] for row in template.data]
        mapped = replace(template, graph=graph, inputs=[*template.inputs, *inputs], data=data)
        mapped = with_valid_parameters(mapped, group.study.potentials)
        problem = EvidenceProblem(mapped, audit(mapped.graph, group.study.potentials))
        moments = {name: normal_moments(template.graph.latent[name]) for name in maps}
        return cls(problem, template.data, maps, inner, moments)

    def _models(self, unit: int, models: np.ndarray) -> EvidenceProblem:
        columns = zip(*(values[models] for values in self.maps.values()), strict=True)
        return self.problem.with_data(
            [[*self.rows[unit], *own] for own in columns], [unit] * len(models)
        )

    def score(self, unit: int, effort: Effort, check: bool, rng: np.random.Generator) -> np.ndarray:
        """Give one unit's results, shaped models by `COLUMNS`."""
        count = len(next(iter(self.maps.values())))
        found = np.tile([np.nan, 0, np.nan, 0, 0], (count, 1))
        peak = self._peak(unit, rng)
        step = max(_CHUNK // (self.problem.density.dim + 4) ** 2, 1)
        for start in range(0, count if peak is not None else 0, step):
            models = np.arange(start, min(start + step, count))
            found[models, 2], mean, factor = self._reduced(peak, models)
            found[models, :2] = (
                self._checked(unit, models, mean, factor, effort, rng)
                if check
                else found[models][:, [2, 1]]
            )
        if check and np.isfinite(found[0, 0]):
            # The checks are local, so a global search must find no other mode in the full model.
            [full] = fit_many(self._models(unit, np.arange(1)), [0], rng, effort)
            if (
                full.doubt
                or abs(full.log_evidence - found[0, 0]) > 4 * np.hypot(full.se, found[0, 1]) + 0.02
            ):
                found[:, 0] = np.nan
        left = np.flatnonzero(np.isnan(found[:, 0]))
        for models in np.array_split(left, -(-len(left) // 4096)) if len(left) else ():
            fits = fit_many(self._models(unit, models), range(len(models)), rng, effort)
            found[models[:, None], [0, 1, 3, 4]] = [
                (x.log_evidence, x.se, 1, x.doubt is not None) for x in fits
            ]
        return found

    def _peak(
        self, unit: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Make Laplace's approximation to the full model, if reduction can use one."""
        problem = self.problem
        has_all = all(x is not None for x in self.moments.values()) and {*self.inner.values()} <= {
            *problem.density.layout
        }
        if not has_all or problem.prior is not None or not problem.density.is_smooth:
            return None
        try:
            return gaussian.laplace_peak(problem.density.take([unit]), rng)
        except NoEstimateError:
            return None

    def _reduced(self, peak: Any, models: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each model's reduced log evidence, and its posterior in the graph's coordinates."""
        mode, factor, log_evidence = peak
        cov, dim = factor @ factor.T, len(mode)
        # Any normal serves for a prior that no model changes, since it cancels.
        mean, sd = mode.copy(), 10 * np.sqrt(np.diag(cov))
        shift, scale = np.zeros((len(models), dim)), np.ones((len(models), dim))
        for name, values in self.maps.items():
            at = self.problem.density.layout[self.inner[name]]
            mean[at], sd[at] = np.reshape(self.moments[name], (2, -1))  # type: ignore[arg-type]
            shift[:, at], scale[:, at] = values[models].reshape(len(models), 2, -1).swapaxes(0, 1)
        likelihood = Likelihood.divide(mode, cov, Gaussian.read((mean, sd**2), "The prior"))
        try:
            log_bf, centre, spread = likelihood.update(
                shift + scale * mean, (scale * sd)[..., None] * np.eye(dim)
            )
            # A pinned effect's coordinate no longer matters, and keeps its prior.
            off, safe = scale == 0, np.where(scale == 0, 1, scale)
            spread = spread / safe[..., None] / safe[:, None] + (off * sd**2)[..., None] * np.eye(
                dim
            )
            return (
                log_evidence + log_bf,
                np.where(off, mean, (centre - shift) / safe),
                np.linalg.cholesky(spread),
            )
        except (
            np.linalg.LinAlgError
        ):  # Some reduced posterior is improper, so these are all refitted.
            return (
                np.full(len(models), np.nan),
                np.full(shift.shape, np.nan),
                np.tile(factor, (len(models), 1, 1)),
            )

    def _checked(
        self,
        unit: int,
        models: np.ndarray,
        mean: np.ndarray,
        factor: np.ndarray,
        effort: Effort,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Weigh draws from each model's reduced posterior. NaN marks one that fails."""
        density, dim = self._models(unit, models).density, mean.shape[1]
        z = rng.standard_normal((len(models), _PROBES + _FAR_PROBES, dim))
        # Opposite pairs, so that a hard constraint on either side is met.
        far = (
            z[:, _PROBES::2]
            * _FAR
            * np.sqrt(dim)
            / np.linalg.norm(z[:, _PROBES::2], axis=-1)[..., None]
        )
        z[:, _PROBES:] = np.hstack([far, -far])
        log_proposal = (
            -np.square(z).sum(-1) / 2
            - np.log(np.sqrt(2 * np.pi) * factor.diagonal(0, 1, 2)).sum(-1)[:, None]
        )
        log_weights = density.evaluate(mean[:, None] + z @ factor.mT).density - log_proposal
        near, far = log_weights[:, :_PROBES], log_weights[:, _PROBES:]
        # So few points prove only a posterior that is all but Gaussian.
        judged = judge(near, replicates=_PROBES, least_sample=_PROBES - 1)
        values = judged.log_mean
        found = np.stack([values, judged.se], -1)
        unproven = ~(
            judged.sound
            & (near.std(-1) < min(effort.tolerance, _FLAT))
            & (abs(far - values[:, None]) < _FAR_FLAT).all(-1)
        )
        proven = np.flatnonzero(~unproven)
        proven = proven[:: len(proven) // _MODE_SEARCHES + 1]
        if len(proven):
            x = (
                mean[proven, None]
                + rng.standard_normal((len(proven), 16 * dim, dim)) @ factor[proven].mT
            )
            some, fitted = (
                density.take(proven),
                mixture.fit(x, np.ones(x.shape[:2]), 1, [rng] * len(x)),
            )
            unproven |= has_other_modes(
                some, some.evaluate(mean[proven, None]), values[proven], fitted, rng
            ).any()
        found[unproven] = np.nan
        left = np.flatnonzero(unproven & np.isfinite(mean).all(1))
        for part in np.array_split(left, -(-len(left) * dim // 1024)) if len(left) else ():
            start = (
                mean[part, None] + rng.standard_normal((len(part), 64 * dim, dim)) @ factor[part].mT
            )
            estimates = refined(
                density.take(part), start, np.ones(start.shape[:2]), rng, effort.tolerance
            )
            found[part] = [(x.log_evidence, x.se) if x else (np.nan, np.nan) for x in estimates]
        return found
