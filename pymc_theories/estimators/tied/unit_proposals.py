"""Proposals for units whose varying effects are normal given the group's parameters.

A unit's coordinates are its varying effects, and then its other parameters. Its density here is the
likelihood times the prior of those others. Most draws come from a *focus* on its posterior within
the group. The rest come from a *broad* mixture over all that any search found, which bounds the
weights (Hesterberg 1995).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import (
    Points,
    Streams,
    effective_size,
    log_mean_exp,
    normalise,
    tempered_weights,
    usable,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.logistic import Logistic
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.proposals.sinh_normal import SinhNormal
from pymc_theories.estimators.search.modes import ModeSearch
from pymc_theories.estimators.tied.unit_draws import Normals, UnitDraws
from pymc_theories.estimators.tied.unit_integrals import Units, UnitsTarget, particles

POINTS = 2**16
"""The points that are evaluated at once."""
_COHORT = 128
"""The units that are searched at once."""
_SEARCH = ModeSearch(starts=64, runs=2)
_NORMAL_REACH = 1e-3
"""A `SinhNormal` distribution of this reach is normal as far out as matters."""
_PILOT, _HARD_PILOT = 128, 1024
"""The focused draws from which a unit's focus is refitted."""
_BROAD_SHARE = 8
"""There are this many focused draws for each broad one."""
_COMPONENTS = 4
_EASY = 0.4
"""A unit whose draws are less efficient than this gets a mixture for its focus."""
_APART = 25.0
"""The squared distance from a group beyond which a unit's search says nothing of what is there."""
_FEWEST_UNITS = 6
"""Fewer units say too little about their group to focus on it."""
_MANY_HARD = 0.1
"""With this share of units that are far from Gaussian, the group may have a second mode."""
_START_QUANTILES = (0.1, 0.5, 0.9)
_HIGHER = 3.0
"""The nats by which two estimates of a group's likelihood may differ by chance."""
_EM_STEPS = 8
_ROUNDS, _EM_ROUNDS = 3, 5
"""The refits of a focus, for a group that is given and for one that is being estimated."""
_REACH = 3.0
"""The draws serve groups up to this many times as wide as the anchor or the focus's group."""
_VALLEY = 4.0
"""A dip of so many nats between two particles puts them in different modes."""
INFLATION = 1.5
"""The focus is for a group whose variance is this many times the estimate."""
_MAD_TO_SD = 1.48
"""A normal's standard deviation over its median absolute deviation."""


@dataclass(frozen=True)
class _Anchored(UnitsTarget):
    """Units as a target, with a fixed distribution of their effects in place of the group's."""

    anchor: SinhNormal

    @property
    def dim(self) -> int:
        return self.anchor.centre.shape[-1] + self.units.dim

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        effects = self.anchor.draw(rngs, size)
        return np.concatenate([effects, self.units.draw(rngs, effects)], -1)

    def evaluate(self, x: np.ndarray) -> Points:
        points = evaluated(self.units, x)
        prior = self.anchor.log_density(x[..., : self.dim - self.units.dim])
        return Points(
            x, usable(points.base + prior), usable(points.density + prior), points.likelihood
        )


@dataclass(frozen=True)
class _Consensus(UnitsTarget):
    """The units' joint density of one value of the effects. Their other coordinates follow it."""

    anchor: SinhNormal
    """Holds the value where the likelihood rises along a ridge for ever."""
    means: np.ndarray  # (units, 1, dim)
    slopes: np.ndarray  # (units, other coordinates, effects)

    def take(self, units: Any) -> Self:
        return self

    def whole(self, effects: np.ndarray) -> np.ndarray:
        gaps = effects - self.means[..., : effects.shape[-1]]
        return self.means + np.concatenate([gaps, gaps @ self.slopes.mT], -1)

    def evaluate(self, x: np.ndarray) -> Points:
        found = evaluated(self.units, self.whole(x.reshape(1, -1, x.shape[-1])))
        base, density, likelihood = (y.sum(0).reshape(x.shape[:2]) for y in found.arrays()[1:])
        return Points(x, base, density + self.anchor.log_density(x), likelihood)


def _normal(centre: np.ndarray, scale: np.ndarray) -> SinhNormal:
    return SinhNormal(centre, scale / _NORMAL_REACH, np.full(centre.shape, _NORMAL_REACH))


def evaluated(units: Units, x: np.ndarray) -> Points:
    """Evaluate points that hold the effects and then the other coordinates."""
    return replace(units.evaluate(*np.split(x, [x.shape[-1] - units.dim], -1)), x=x)


def _searched(
    units: Units, anchor: SinhNormal, rng: np.random.Generator, most: int | None = None
) -> tuple[np.ndarray, ...]:
    target: Any = _Anchored(units, anchor)
    found = [
        particles(target.take(slice(i, i + _COHORT)), rng, max(64, 32 * target.dim), _SEARCH, most)
        for i in range(0, len(units), _COHORT)
    ]
    x, has_modes = map(np.concatenate, zip(*found, strict=True))
    # The search reports only the modes that tempering had missed.
    ends = target.evaluate(x).density
    partners = rng.permutation(x.shape[1])
    middles = target.evaluate((x + x[:, partners]) / 2).density
    return x, has_modes | (middles < np.minimum(ends, ends[:, partners]) - _VALLEY).any(1)


def _mixture(x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    return mixture.fit(x[None], weights[None], _COMPONENTS, [rng])


@dataclass(frozen=True)
class UnitProposals:
    """Each unit's proposals.

    Attributes
    ----------
    found
        For each unit that has several modes or had several searches, all their particles.
    mixtures
        The broad and the focused mixture of each unit that one component does not suit.
    group
        The normal distribution of the effects that the focus was fitted for, at one point.
    pattern
        Which pairs of the effects may be correlated.
    """

    units: Units
    anchor: SinhNormal
    first: np.ndarray  # (units, particles, dim)
    broad: Mixture
    focus: Logistic
    group: Normals
    pattern: np.ndarray
    found: dict[int, np.ndarray]
    mixtures: dict[int, tuple[Mixture, Mixture | Logistic]]

    @classmethod
    def of(
        cls, units: Units, anchor: SinhNormal, pattern: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Search each unit under a wide anchor, and focus on the group that the units suggest."""
        x, has_modes = _searched(units, anchor, rng, most=1)
        even = np.ones(x.shape[:2])
        group = Normals(anchor.centre, np.diag(anchor.scale[0, 0] * INFLATION)[None, None])
        broad, focus = mixture.fit(x, even, 1, [rng] * len(x)), Logistic.fit(x, even)
        self = cls(units, anchor, x, broad, focus, group, pattern, {}, {})
        self = self._with_particles({i: x[i] for i in np.flatnonzero(has_modes).tolist()}, rng)
        is_group = len(units) >= _FEWEST_UNITS
        self = self.focused(None if is_group else group, rng)
        if is_group and len(self.mixtures) >= _MANY_HARD * len(units):
            self = self._or_consensus(anchor, rng)
        # An outlier may have a poor second mode among the others, which spares them a wide spread.
        means, widths = self.focus.means[:, 0, : self.effects], self.widths
        centre = np.median(means, 0)
        scale = np.hypot(_MAD_TO_SD * np.median(abs(means - centre), 0), np.median(widths, 0))
        return self.reaching(centre, scale, rng, everyone=bool(has_modes.any()))

    def _or_consensus(self, anchor: SinhNormal, rng: np.random.Generator) -> Self:
        """Start again from one value of the effects for all, and keep that if it ends higher.

        Units that lie on curved ridges may agree closely at a place that none of them favours.
        """
        count, factors, means = self.effects, self.focus.factors.copy(), self.focus.means
        slopes = factors[:, count:, :count] @ np.linalg.inv(factors[:, :count, :count])
        target: Any = _Consensus(self.units, _normal(anchor.centre, anchor.scale), means, slopes)
        starts, scale = (
            np.quantile(means[:, 0, :count], _START_QUANTILES, 0),
            np.sqrt(self._least(1)),
        )
        ends, logps, _ = _SEARCH.maximise(target, starts, np.tile(scale, (len(starts), 1)))
        group = Normals(ends[None, [logps.argmax()]], np.diag(scale)[None, None])
        factors[:, :count, :count], factors[:, count:, :count] = np.diag(scale), slopes * scale
        focus = Logistic(target.whole(group.means), factors)
        narrow = replace(self, group=group, focus=focus, mixtures={}).focused(None, rng)
        if not narrow._group_log_likelihood(rng) > self._group_log_likelihood(rng) + _HIGHER:
            return self
        mixtures = {i: (self.mixtures[i][0], narrow.focus[[i]]) for i in self.found}
        return replace(narrow, mixtures=mixtures | narrow.mixtures)

    def _group_log_likelihood(self, rng: np.random.Generator) -> float:
        """Estimate the log likelihood of the group that the units are focused on."""
        volume = np.log(self.group.factors[0, 0].diagonal()).sum()
        return sum(
            (
                log_mean_exp(usable(log_weights[:, 0] + log_normal(points.x[:, 0], self.group)))
                - volume
            ).sum()
            for _, points, log_weights in self._weighed(
                np.full(len(self.units), 2 * _PILOT), 1, rng
            )
        )

    def _least(self, count: int) -> np.ndarray:
        """Give the least variance of each effect that so many units can tell from zero."""
        factors = Logistic.fit(self.first, np.ones(self.first.shape[:2])).factors
        given_the_rest = 1 / np.square(
            np.linalg.inv(factors[:, : self.effects, : self.effects])
        ).sum(1)
        return np.quantile(given_the_rest, 0.25, 0) / np.sqrt(count) + 1e-200

    @property
    def effects(self) -> int:
        """The number of varying effects."""
        return self.group.means.shape[-1]

    @property
    def widths(self) -> np.ndarray:
        """The standard deviation of each unit's effects, under its focus."""
        return np.linalg.norm(self.focus.factors[:, : self.effects], axis=-1)

    def reaching(
        self,
        centre: np.ndarray,
        scale: np.ndarray,
        rng: np.random.Generator,
        everyone: bool = False,
    ) -> Self:
        """Search again, under a normal group, the units that lie far from it, or `everyone`.

        A mode that the first search lost or found negligible may be the one that the group favours.
        """
        gaps = (self.focus.means[:, 0, : self.effects] - centre) / np.hypot(scale, self.widths)
        is_far = np.square(gaps).sum(-1) > _APART + 2 * self.effects
        if not len(chosen := np.flatnonzero(is_far | everyone)):
            return self
        x, has_modes = _searched(self.units.take(chosen), _normal(centre[None, None], scale), rng)
        # A lone mode is news only if it is not the one that the unit is focused on.
        focus = self.focus[chosen]
        known = focus.log_density(focus.means) - np.median(focus.log_density(x), 1, keepdims=True)
        is_news = is_far[chosen] | has_modes | (known[:, 0] > _VALLEY + x.shape[-1])
        pairs = zip(chosen[is_news].tolist(), x[is_news], strict=True)
        return self._with_particles(
            {i: np.vstack([self.found.get(i, self.first[i]), more]) for i, more in pairs}, rng
        )

    def remembering(self, rng: np.random.Generator) -> Self:
        """Widen the broad mixtures over any focus that lies outside them, before that moves."""
        found, size = {}, self.first.shape[1]
        for i in range(len(self.units)):
            broad, focus = self.mixtures.get(i) or (self.broad[[i]], self.focus[[i]])
            known, x = self.found.get(i, self.first[i]), self.focus.means[[i]]
            if i in self.mixtures:
                x = focus.sample(rng.random((1, size, broad.dim + 2)))
            if np.median(broad.log_density(x)) < broad.log_density(known[None]).min():
                more = focus.sample(rng.random((1, size, broad.dim + 2)))
                found[i] = np.vstack([known, more[0]])
        return self._with_particles(found, rng)

    def _with_particles(self, found: dict[int, np.ndarray], rng: np.random.Generator) -> Self:
        """Fit some units' broad mixtures to these particles. Each keeps its focus."""
        mixtures = {
            i: (
                _mixture(x, np.ones(len(x)), rng),
                self.mixtures[i][1] if i in self.mixtures else self.focus[[i]],
            )
            for i, x in found.items()
        }
        return replace(self, found=self.found | found, mixtures=self.mixtures | mixtures)

    def focused(
        self,
        group: Normals | None,
        rng: np.random.Generator,
        chosen: np.ndarray | None = None,
        is_hard: bool = False,
    ) -> Self:
        """Refit the focus of some units to their posterior in a group, by default the likeliest.

        A unit gets a mixture if one component is inefficient, or if it `is_hard` by other signs.
        """
        chosen = np.arange(len(self.units)) if chosen is None else chosen
        for left in range(_ROUNDS if group else _EM_ROUNDS, 0, -1):
            nets = np.zeros(len(self.units), int)
            nets[chosen] = np.where(
                np.isin(chosen, list(self.mixtures)) | is_hard, _HARD_PILOT, _PILOT
            )
            parts = [
                (rows, points.x[:, 0], log_weights[:, 0])
                for rows, points, log_weights in self._weighed(nets, 1, rng)
            ]
            self = self._within(group or self._likeliest(parts), chosen)
            means, factors = self.focus.means.copy(), self.focus.factors.copy()
            mixtures, dim = self.mixtures.copy(), means.shape[-1]
            for rows, x, log_weights in parts:
                log_weights = usable(log_weights + log_normal(x, self.group.of_units(rows)))
                weights, least = normalise(log_weights), dim * (dim + 8) / 2 + 8
                sample = effective_size(weights)
                for i in np.flatnonzero(
                    (sample < least) & np.isfinite(log_weights).any(1)
                ).tolist():
                    weights[i] = tempered_weights(log_weights[i], least)
                fitted = Logistic.fit(x, weights)
                means[rows], factors[rows] = fitted.means, fitted.factors
                # By now a focus has had the chance to follow its group.
                is_poor = (sample < _EASY * x.shape[1]) & (left == 2)
                for i, unit in enumerate(rows.tolist()):
                    if unit in mixtures or is_poor[i] or is_hard:
                        broad = mixtures[unit][0] if unit in mixtures else self.broad[[unit]]
                        mixtures[unit] = broad, _mixture(x[i], weights[i], rng)
            self = replace(self, focus=Logistic(means, factors), mixtures=mixtures)
        return self

    def _within(self, group: Normals, chosen: np.ndarray) -> Self:
        if len(chosen) < len(self.units):
            is_new = np.isin(np.arange(len(self.units)), chosen)[:, None, None]
            means = np.where(is_new, group.means, self.group.means)
            group = Normals(means, np.where(is_new[..., None], group.factors, self.group.factors))
        return replace(self, group=group)

    def _likeliest(self, parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Normals:
        """Move towards the group's maximum likelihood by EM, and widen it a little."""
        group, count = self.group, len(self.units)
        least = self._least(count)
        for _ in range(_EM_STEPS):
            first, second = np.zeros(self.effects), np.zeros((self.effects, self.effects))
            for _, x, log_weights in parts:
                weights = normalise(usable(log_weights + log_normal(x, group)))[..., None]
                gaps = np.where(weights > 0, x[..., : self.effects] - group.means, 0.0)
                first += (weights * gaps).sum((0, 1)) / count
                second += ((weights * gaps).mT @ gaps).sum(0) / count
            spread = (second - np.outer(first, first)) * self.pattern
            spread += np.diag(np.maximum(least - spread.diagonal(), spread.diagonal() / count))
            group = Normals(group.means + first, np.linalg.cholesky(spread)[None, None])
        return replace(group, factors=group.factors * np.sqrt(INFLATION))

    def _weighed(
        self, nets: np.ndarray, replicates: int, rng: np.random.Generator, share: int = _BROAD_SHARE
    ) -> Iterator[tuple[np.ndarray, Points, np.ndarray]]:
        """Yield units, with points and log weights shaped ``(units, replicates, draws)``."""
        is_plain = ~np.isin(np.arange(len(nets)), list(self.mixtures))
        for net in np.unique(nets[nets > 0]).tolist():
            step = max(POINTS // (net * replicates), 1)
            own = np.flatnonzero(nets == net)
            for rows in (own[i : i + step] for i in range(0, len(own), step)):
                plain = rows[is_plain[rows]]
                kinds: list[Any] = [(self.broad[plain], self.focus[plain], len(plain))] * bool(
                    len(plain)
                )
                kinds += [(*self.mixtures[i], 1) for i in rows[~is_plain[rows]].tolist()]
                drawn = [
                    _stratified(a, b, n, net, net // share, replicates, rng) for a, b, n in kinds
                ]
                x, log_chances = map(np.concatenate, zip(*drawn, strict=True))
                rows = np.r_[plain, rows[~is_plain[rows]]]
                points, shape = evaluated(self.units.take(rows), x), (len(rows), replicates, -1)
                log_weights = usable(points.density - log_chances).reshape(shape)
                yield rows, points.reshaped(*shape), log_weights

    def draws(
        self, nets: np.ndarray, replicates: int, rng: np.random.Generator, share: int = _BROAD_SHARE
    ) -> list[UnitDraws]:
        """Make replicates of `nets` focused draws for each unit, and `share` times fewer broad."""
        scales = np.linalg.norm(self.focus.factors, axis=-1)[:, None]
        return [
            UnitDraws.of(
                rows, points, log_weights, self.focus.means[rows], scales[rows], self.effects
            )
            for rows, points, log_weights in self._weighed(nets, replicates, rng, share)
        ]

    @cached_property
    def _others(self) -> tuple[Mixture, dict[int, Mixture]]:
        x, rng = self.first[..., self.effects :], np.random.default_rng(0)
        return mixture.fit(x, np.ones(x.shape[:2]), 1, []), {
            i: _mixture(y[:, self.effects :], np.ones(len(y)), rng) for i, y in self.found.items()
        }

    def broad_others(self, units: np.ndarray) -> Iterator[tuple[np.ndarray, Mixture]]:
        """Yield positions among some units, with a broad proposal for their other coordinates."""
        if not self.units.dim:
            return
        (plain, special), is_plain = self._others, ~np.isin(units, list(self.found))
        if is_plain.any():
            yield np.flatnonzero(is_plain), plain[units[is_plain]]
        yield from ((np.array([i]), special[units[i]]) for i in np.flatnonzero(~is_plain))

    def is_beyond(self, normals: Normals) -> np.ndarray:
        """Find the group points so wide that no draw reaches the far parts of a plateau."""
        spreads, focused = (np.linalg.norm(x.factors, axis=-1) for x in (normals, self.group))
        return (spreads > _REACH * np.maximum(focused, self.anchor.scale)).any((0, 2))


def _stratified(
    broad: Mixture,
    focus: Mixture | Logistic,
    units: int,
    focused: int,
    wide: int,
    replicates: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a net from each proposal, and weigh each point as a draw from their mixture.

    These are deterministic mixture weights (Owen & Zhou 2000).
    """
    parts = []
    for proposal, size in ((focus, focused), (broad, wide)):
        uniforms = sobol.shifted(rng, units * replicates, size, broad.dim + 2)
        x = proposal.sample(uniforms.reshape(units, -1, broad.dim + 2))
        parts.append(x.reshape(units, replicates, 2, size // 2, -1))
    x = np.concatenate(parts, 3).reshape(units, -1, broad.dim)
    terms = [focus.log_density(x) + np.log(2 * focused), broad.log_density(x) + np.log(2 * wide)]
    return x, log_mean_exp(np.stack(terms), 0) - np.log(focused + wide)


def log_normal(x: np.ndarray, group: Normals) -> np.ndarray:
    """Evaluate a group's log density of some points' effects, up to a constant."""
    gaps = x[..., : group.means.shape[-1]] - group.means
    return -np.square(gaps @ group.inverses()[:, 0].mT).sum(-1) / 2
