"""Move a fitted theory to other priors by reweighting its draws, where the weights allow it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_theories.analysis.cross_validation.pointwise import worth_of
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.density import internals, sharing
from pymc_theories.density.atoms import has_atom
from pymc_theories.density.expressions import is_random, is_scalar_draw
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.runner import Runner
from pymc_theories.estimators.base import log_mean_exp, quartile_spread, usable
from pymc_theories.estimators.weights import judge
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.predictions import Prediction, describe
from pymc_theories.theory.theory import Key, Theory, resolve

_LEAST_SAMPLE = 50
"""Below the usual, since the units of a large study keep only 200 draws."""
_FAR = 30
"""How many of a prior's widths away its tails are compared with the anchor's."""
_PRIOR_DRAWS = 256
_ENDLESS = 1e3
"""A log or a logit this large gives the end of its variable's range."""
_BULK = (0.05, 0.95)
"""The quantiles between which a prior could raise a mode."""


class Priors:
    """One effect's distribution at each setting, evaluated for all the settings at once."""

    def __init__(self, dists: Sequence[Variable]) -> None:
        self._groups = sharing.group(ModelGraph({"x": dist}) for dist in dists)
        self._count, self._runners = len(dists), dict[object, Runner]()
        self._dtype = dists[0].type.dtype
        self.draws = np.empty((len(dists), _PRIOR_DRAWS, *dists[0].type.shape))
        for settings, found in self._groups:
            sampler = Runner([found.graph.latent["x"]], [], found)
            self.draws[settings] = sampler(
                np.arange(len(settings)), _PRIOR_DRAWS, [], np.random.default_rng(0)
            )[0]

    def log_density(self, settings: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Evaluate some settings, at values shaped ``(1 or settings, draws, ...)``."""
        values = np.broadcast_to(values, (len(settings), *values.shape[1:]))
        result, shape = np.empty(values.shape[:2]), values.shape[2:]
        for i, (members, found) in enumerate(self._groups):
            if (i, shape) not in self._runners:
                dist = found.graph.latent["x"]
                x = pt.tensor(shape=shape, dtype=dist.type.dtype)
                self._runners[i, shape] = Runner([pm.logp(dist, x).sum()], [x], found)
            if len(rows := np.flatnonzero(np.isin(settings, members))):
                units = np.searchsorted(members, settings[rows])
                some = values if len(rows) == len(values) else values[rows]
                result[rows] = self._runners[i, shape](units, values.shape[1], [some])[0]
        return usable(result)

    def log_reach(self, settings: np.ndarray, anchor: int) -> np.ndarray:
        """Find the most that each setting's density exceeds the anchor's, over its own draws."""
        own, anchors = self.draws[settings], np.full(len(settings), anchor)
        return (self.log_density(settings, own) - self.log_density(anchors, own)).max(-1)

    def tail_gains(self, settings: np.ndarray, anchor: int) -> np.ndarray:
        """Find by how much each setting's log density exceeds its reach, far out on either side."""
        centre, width = quartile_spread(self.draws[anchor].reshape(_PRIOR_DRAWS, -1))
        steps = np.array([-1, 1])[:, None] * np.geomspace(3, _FAR, 8)
        far = (centre + steps.reshape(-1, 1) * width).reshape(1, -1, *self.draws.shape[2:])
        density = self.log_density(np.r_[anchor, settings], far.astype(self._dtype))
        gains = np.nan_to_num(density[1:] - density[0], nan=-np.inf).reshape(-1, *steps.shape)
        return gains.max(-1) - self.log_reach(settings, anchor)[:, None]

    def within_support(self, settings: np.ndarray, anchor: int) -> np.ndarray:
        """Tell which settings have no mass where the anchor has none."""
        ends = np.tile([-np.inf, np.inf], (self._count, 1, 1))
        for members, found in self._groups:
            dist = found.graph.latent["x"]
            if (transform := internals.default_transform(dist)) is None:
                continue
            if not is_scalar_draw(dist):
                ends[members] = np.nan if len(self._groups) > 1 else ends[members]
                continue
            far = (pt.full(dist.type.shape, np.float64(x)) for x in (-_ENDLESS, _ENDLESS))
            outputs = [transform.backward(x, *dist.owner.inputs).ravel() for x in far]
            own = np.stack(Runner(outputs, [], found)(np.arange(len(members)), 1, []), -1)[:, 0]
            ends = np.broadcast_to(ends, (self._count, *own.shape[1:])).copy()
            ends[members] = np.sort(own, -1)
        (lower, upper), (least, most) = ends[settings].T, ends[[anchor]].T
        is_inside = ((lower >= least) & (upper <= most)).all(0)
        return is_inside & np.isfinite(self.log_reach(settings, anchor))

    def lie_between(self, settings: np.ndarray, first: int, second: int) -> np.ndarray:
        """Tell which settings' bulk reaches in between the medians of two others."""
        draws = self.draws.reshape(self._count, _PRIOR_DRAWS, -1)
        lower, upper = np.quantile(draws[settings], _BULK, axis=1)
        ends = np.median(draws[[first, second]], 1)
        return ((upper >= ends.min(0)) & (lower <= ends.max(0))).all(-1)

    @property
    def widths(self) -> np.ndarray:
        """The log of each setting's spread."""
        return np.log(quartile_spread(self.draws.reshape(self._count, _PRIOR_DRAWS, -1))[1]).sum(
            (1, 2)
        )


def varied_priors(theories: Sequence[Theory]) -> dict[Key, Priors] | None:
    """Find what differs between the settings of a theory, if it is only plain distributions."""
    first = theories[0]
    if any(
        t.where is not None
        or t.model is not first.model
        or t.predictions.keys() != first.predictions.keys()
        for t in theories
    ):
        return None
    found = {}
    for key in first.predictions:
        stated = [theory.predictions[key] for theory in theories]
        if all(x is stated[0] or (not isinstance(x, Variable) and x == stated[0]) for x in stated):
            continue
        if all(map(_is_plain, stated)) and len({(x.type.shape, x.type.dtype) for x in stated}) == 1:
            found[key] = Priors(stated)
        elif isinstance(stated[0], Prediction) or len(set(map(describe, stated))) > 1:
            return None
    return found


def _is_plain(x: object) -> bool:
    """Tell whether a prediction is one distribution with fixed parameters and no atom."""
    return (
        isinstance(x, Variable)
        and is_random(x)
        and None not in x.type.shape
        and sum(map(is_random, ancestors([x]))) == 1
        and not has_atom(x, ModelGraph({}))
    )


def varied_effects(
    fitter: RunFitter, run: Run, priors: Mapping[Key, Priors]
) -> dict[Group, dict[Effect, Key]] | None:
    """Find each group's effects whose priors vary, if a ratio of those priors moves the run."""
    prepared, found = fitter.prepared[run], {}
    for group in prepared.groups:
        written = fitter.plan.groups(run.theory, [group.study])
        graph = next(x for x in written if group.labels[0] in x.labels).template.graph
        keys = resolve(run.theory.keys_in(group.study.name), graph)
        found[group] = {effect: key for effect, key in keys.items() if key in priors}
        carved = {effect.name for effect in keys if effect.index is not None}
        if any(effect.index is None and effect.name in carved for effect in found[group]):
            return None
    problems = [*prepared.problems, *([prepared.shared] if isinstance(prepared, Coupled) else [])]
    is_approximate = any(
        x.kind not in ("exact", "estimate") for x in fitter.results[run].fits.values()
    )
    is_restricted = any(problem.prior is not None for problem in problems)
    return None if any(found.values()) and (is_approximate or is_restricted) else found


def shifts(
    fitter: RunFitter, run: Run, priors: Mapping[Key, Priors], anchor: int, settings: np.ndarray
) -> np.ndarray:
    """Give, for some settings, the change in a run's log evidence and that change's error.

    The error is infinite where the draws cannot be trusted.
    """
    prepared, scores = fitter.prepared[run], fitter.results[run]
    count = len(settings)
    reach = {key: prior.log_reach(settings, anchor) for key, prior in priors.items()}
    blocks: dict[object, tuple[np.ndarray, np.ndarray, float]] = {}
    counted, untrusted = set(), np.tile([0.0, np.inf], (count, 1))
    is_coupled = isinstance(prepared, Coupled)
    if (effects := varied_effects(fitter, run, priors)) is None:
        return untrusted
    for group, keys in effects.items():
        pooled = {
            x: None if level.across_studies else group.study
            for level in fitter.plan.levels[group.study][::-1]
            for x in level.common()
        }
        for effect, key in keys.items():
            for label in group.labels:
                fit = scores.fits[group.study, label]
                variable = effect, pooled.get(effect.name, (group.study, label))
                if variable in counted:
                    continue
                if effect.name not in fit.draws:
                    return untrusted
                counted.add(variable)
                place: Any = (slice(None), *(effect.index or ()))
                values = fit.draws[effect.name][place]
                density = priors[key].log_density(np.r_[anchor, settings], values[None])
                block = None if is_coupled else (group.study, label)
                ratio, most, _ = blocks.get(block, (0.0, 0.0, 0.0))  # type: ignore[assignment]
                repeats = values[0].size // priors[key].draws[0, 0].size
                sample = worth_of(fit, len(values))
                blocks[block] = (
                    ratio + density[1:] - density[0],
                    most + repeats * reach[key],
                    sample,
                )
    change, variance = np.zeros((2, count))
    for ratio, most, sample in blocks.values():
        # A region that no draw visited may hold one part in `sample`, at the greatest weight.
        unseen = np.expm1(np.maximum(most - log_mean_exp(ratio), 0)) / sample
        judged = judge(ratio, least_sample=_LEAST_SAMPLE, worth=sample, missed=unseen)
        change += judged.log_mean
        variance += np.where(judged.sound, judged.se**2, np.inf)
    return np.stack([change, np.sqrt(variance)], -1)
