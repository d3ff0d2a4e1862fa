"""The batched density of a template's units, as the estimators see it."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density import discrete, frames
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.relabelling import Folding
from pymc_theories.density.runner import BOOKKEEPING, Runner
from pymc_theories.density.template import Template
from pymc_theories.density.terms import Block, Terms
from pymc_theories.estimators.base import (
    GRADIENT_COST,
    Cost,
    NoEstimateError,
    Points,
    Reason,
    Streams,
    quartile_spread,
    usable,
)
from pymc_theories.estimators.proposals.sinh_normal import SinhNormal

_ROUND, _CELL = 1e-4, 2e-8
"""The nominal seconds that variable elimination takes for a round, and for a table's entry."""


@dataclass
class _Limits:
    seconds: float = np.inf
    clock: float = np.inf
    turn: float = np.inf


class Density:
    """The log density of each of a template's units, on unconstrained coordinates.

    The base distribution is the prior, except that a variable which cannot be drawn from its own
    (it is restricted, custom or improper) is drawn from a wide stand-in. The density's integral
    is the evidence times the prior's mass.

    Parameters
    ----------
    typical
        A plausible value of each given variable, for draws that are not told one.
    ceiling
        The greatest value that counts without an upper bound may take, if they are cut off.

    Attributes
    ----------
    layout
        Where each site's coordinates lie in a point. Those that can be summed out come last.
    dim, width
        The number of coordinates, without and with those that are summed out.
    settings
        The precision and the centre that place each unit's frames, or None for no frames or
        for non-centred ones.
    held
        The sites that have one value for all of a unit's points. No gradient is taken along them.
    folding
        The exchangeable labels, if the density is confined to one order of them.
    """

    def __init__(
        self,
        template: Template,
        audit: Audit,
        typical: Mapping[str, np.ndarray] | None = None,
        ceiling: int | None = None,
    ) -> None:
        self.template, self.audit, self._terms = template, audit, Terms(audit)
        self.is_non_centred = False
        self.typical, self.ceiling = typical or {}, ceiling
        self.units = np.arange(len(template))
        self.settings: np.ndarray | None = None
        self.summation: discrete.Summation | None = None
        self.held: tuple[str, ...] = ()
        self.folding: Folding | None = None
        self._spent, self._seconds = np.zeros((2, len(template)))
        self._limits = _Limits()
        self._runners: dict[Any, Runner] = {}

        ranges = {b.site.name: discrete.finite_range(b.site, ceiling) for b in self.terms.blocks}
        blocks = sorted(self.terms.blocks, key=lambda b: discrete.rank(ranges[b.site.name]))
        edges = np.cumsum([0, *(block.size for block in blocks)])
        self.layout = {b.site.name: slice(*edges[i : i + 2]) for i, b in enumerate(blocks)}
        self.dim = self.width = int(edges[-1])
        self.ranges = np.vstack([np.empty((0, 2), int), *(ranges[name] for name in self.layout)])
        self.framed = [block for block in self.terms.blocks if block.frame is not None]
        self.given = self.columns(lambda block: block.site.prior is Prior.GIVEN)
        self.rounded = self.columns(lambda block: is_discrete(block.site.rv))
        self._stood_in = self.columns(lambda b: b.site.prior not in (Prior.PROPER, Prior.GIVEN))
        self._place_stand_in()

    @property
    def terms(self) -> Terms:
        """The expressions of the density."""
        return self._terms.non_centred if self.is_non_centred else self._terms

    @property
    def sampled_blocks(self) -> list[Block]:
        """The blocks that are not summed out."""
        return [b for b in self.terms.blocks if self.layout[b.site.name].start < self.dim]

    def columns(self, test: Callable[[Block], bool]) -> np.ndarray:
        """List the coordinates of the blocks that pass a test."""
        chosen = [np.r_[self.layout[b.site.name]] for b in self.terms.blocks if test(b)]
        return np.concatenate([np.empty(0, int), *chosen])

    def __len__(self) -> int:
        return len(self.units)

    def changed(self, **attributes: Any) -> Self:
        """Copy the density with some attributes changed. What is compiled stays shared."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def unreduced(self) -> Self:
        """Give the density over all the coordinates: none summed out, and labels in any order."""
        return self.changed(summation=None, dim=self.width, folding=None)

    def take(self, units: Any) -> Self:
        """Select units by position. They may repeat."""
        settings = None if self.settings is None else self.settings[units]
        return self.changed(units=self.units[units], settings=settings)

    def with_data(self, template: Template, like: Sequence[int]) -> Self:
        """Take other rows of data for the same graph. Each has the prior of a `like` unit."""
        return self.changed(
            template=template,
            units=np.arange(len(template)),
            _stand_in=self._stand_in[list(like)],
            _runners={},
        ).unspent()

    @property
    def spent(self) -> np.ndarray:
        """How many evaluations each unit has had so far."""
        return self._spent[self.units]

    @property
    def seconds(self) -> np.ndarray:
        """The nominal seconds that each unit has had so far."""
        return self._seconds[self.units]

    def charge(self, evaluations: float, seconds: float) -> None:
        """Count some work against each unit's budget."""
        np.add.at(self._spent, self.units, evaluations)
        np.add.at(self._seconds, self.units, seconds)
        limits = self._limits
        # The cost of a user's own Op cannot be read from the graph, so only the clock can tell.
        is_late = self.terms.has_foreign_op and time.monotonic() > limits.clock
        if is_late or self._seconds[self.units[0]] > min(limits.seconds, limits.turn):
            raise NoEstimateError("The limit on work was reached.", Reason.OUT_OF_BUDGET)

    def unspent(self, limit: float = np.inf) -> Self:
        """Start a new count of the work, which raises once it passes `limit` seconds."""
        spent, seconds = np.zeros((2, len(self.template)))
        limits = _Limits(limit, time.monotonic() + limit)
        return self.changed(_spent=spent, _seconds=seconds, _limits=limits)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[None]:
        """Within this context, raise once so many more nominal seconds have been charged."""
        self._limits.turn = self.seconds[0] + seconds
        try:
            yield
        finally:
            self._limits.turn = np.inf

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        key = "parts", self.summation is not None and self.summation.by_term
        if (cost := self.cost_of(key)) is BOOKKEEPING:
            unit = self.take([0]).unreduced()
            with np.errstate(all="ignore"):
                unit.parts(unit.draw([np.random.default_rng(0)], 2), key[1])
            cost = self.cost_of(key)
        if self.summation is None:
            return cost
        count, sums = len(self.summation.states), self.summation.elimination
        point = count * (cost.point - BOOKKEEPING.point) + _CELL * (sums.cells + sums.slots)
        return Cost(BOOKKEEPING.point + point, cost.call + len(sums.rounds) * _ROUND)

    def cost_of(self, key: Any) -> Cost:
        """Give the cost of expressions that `run` has evaluated."""
        runner = self._runners.get((key, self.held, self.is_non_centred))
        return (runner and runner.cost(self.units[0])) or BOOKKEEPING

    def _charge(self, x: np.ndarray, cost: Cost, weight: float = 1.0) -> None:
        self.charge(x.shape[1] * weight, cost.of(x.shape[1], 1 / len(x)) + self.held_seconds)

    @property
    def held_seconds(self) -> float:
        """What the part that follows from the held sites alone takes, once for all the points."""
        if not self.held:
            return 0.0
        whole = self.changed(held=(), is_non_centred=False, settings=None)
        return max(whole.cost.point - self.cost.point, 0.0)

    @property
    def is_smooth(self) -> bool:
        """Whether no coordinate stands for a discrete variable."""
        return not (self.rounded < self.dim).any()

    @property
    def levels(self) -> np.ndarray:
        """The least and greatest values of the last coordinates, which have few whole values."""
        few = self.ranges[np.ptp(self.ranges, axis=1) < discrete.FEW_STATES]
        return few[:0] if self.summation is not None else few[len(few) == self.dim :]

    def run(
        self,
        key: Any,
        build: Callable[[], Sequence[Variable]],
        x: np.ndarray,
        rng: np.random.Generator | None = None,
        extra: Mapping[Variable, np.ndarray] | None = None,
    ) -> list[np.ndarray]:
        """Evaluate expressions of the coordinates, which `build` makes once for each `key`."""
        key, extra = (key, self.held, self.is_non_centred), extra or {}
        if key not in self._runners:
            inputs = [*self.terms.inputs, *self.terms.settings, *extra]
            held = [block.x for block in self.terms.blocks if block.site.name in self.held]
            self._runners[key] = Runner(
                build(), inputs, self.template, [*held, *self.terms.settings]
            )
        values = [self._block(x, block) for block in self.terms.blocks] + self.frame_inputs()
        return self._runners[key](self.units, x.shape[1], [*values, *extra.values()], rng)

    def _block(self, x: np.ndarray, block: Block) -> np.ndarray:
        return x[..., self.layout[block.site.name]].reshape(x.shape[:2] + block.shape)

    def _flat(
        self, values: Sequence[np.ndarray], blocks: Sequence[Block], like: np.ndarray
    ) -> np.ndarray:
        flat = like.copy()
        for block, value in zip(blocks, values, strict=True):
            flat[..., self.layout[block.site.name]] = value.reshape(*value.shape[:2], -1)
        return flat

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the base, the whole density, and the likelihood within it."""
        if self.summation is None:
            base, rest, likelihood = (part[..., 0] for part in self.parts(x, elementwise=False))
            density = usable(base + rest + likelihood)
        else:
            base, density, likelihood = self.summation.marginals(self.parts, x)
        if len(self._stood_in):
            base = base + self._stand_in[self.units].log_density(x[..., self._stood_in])
        self._charge(x, self.cost)
        folded = self._folded(x)
        return Points(x, usable(base) + folded, density + folded, likelihood)

    def parts(self, x: np.ndarray, elementwise: bool) -> list[np.ndarray]:
        """Evaluate the proper priors, the rest of the prior, and the likelihood, at full points."""

        def build() -> list[Variable]:
            if elementwise:
                return self.terms.elements
            return [self.terms.total(names, self.template)[None] for names in self.terms.parts]

        if not self.terms.has_foreign_op or elementwise:
            return self.run(("parts", elementwise), build, x)
        # A user's own Op is never handed a point that the prior rules out.
        proper, rest, _ = self.terms.parts
        allowed = np.isfinite(self.run("prior", lambda: [self.terms.total(proper + rest)], x)[0])
        stand_by = x[np.arange(len(x)), allowed.argmax(1)][:, None]
        found = self.run(("parts", elementwise), build, np.where(allowed[..., None], x, stand_by))
        return [np.where(allowed[..., None], part, -np.inf) for part in found]

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Evaluate the log density and its gradient, with the prior raised to a `power`.

        Without `value` the log density may be left at zero, which can halve the work.
        """
        blocks = [block for block in self.sampled_blocks if block.site.name not in self.held]
        if not self.is_smooth or (self.summation is not None and power != 1):
            return None
        if self.summation is not None:
            return self._summed_gradient(self.summation, blocks, x)
        if (expressions := self.terms.gradient(blocks, power)) is None:
            return None
        found = self.run(key := ("gradient", power, value), lambda: expressions[not value :], x)
        self._charge(x, self.cost_of(key), GRADIENT_COST)
        logp = usable(found.pop(0)) + self._folded(x) if value else np.zeros(x.shape[:2])
        return logp, self._flat(found, blocks, np.zeros(x.shape))

    def _summed_gradient(
        self, summation: discrete.Summation, blocks: Sequence[Block], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        weights, expressions = self.terms.weighted_gradient(blocks, summation.by_term)
        if expressions is None:
            return None

        def slopes(full: np.ndarray, values: np.ndarray) -> np.ndarray:
            key = "weighted gradient", summation.by_term
            found = self.run(key, lambda: expressions[1:], full, extra={weights: values})
            return self._flat(found, blocks, np.zeros((*full.shape[:2], self.dim)))

        self._charge(x, self.cost * GRADIENT_COST, GRADIENT_COST)
        logp, slope = summation.gradient(self.parts, slopes, x)
        return logp + self._folded(x), slope

    def _folded(self, x: np.ndarray) -> Any:
        """Give the log of the number of orders where the labels are in order, and else -inf."""
        if self.folding is None:
            return 0.0
        return self.folding.log_multiplicity(self.geometry(x)[0] if self.framed else x)

    def draw(self, rngs: Streams, size: int, given: np.ndarray | None = None) -> np.ndarray:
        """Draw from the base distribution, with the given coordinates set to `given`."""
        loose = self.non_centred().changed(held=())
        draws = [
            loose.take([i])._draw(rng, size, None if given is None else given[i])[0]
            for i, rng in enumerate(rngs)
        ]
        x = np.concatenate(draws)[..., : self.dim]
        if self.folding is not None:
            x = self.folding.ordered(x, loose.geometry(x)[0] if self.framed else x)
        return self.adopt(loose, x)

    def initial(self) -> np.ndarray:
        """Give the point that the model's initvals state, completed by the prior's centre."""
        graph, own = self.audit.graph, self.changed(settings=None, is_non_centred=False, held=())
        stated = {
            block.site.name: np.broadcast_to(value, (1, *block.site.shape))
            for block in self.terms.blocks
            if not isinstance(value := graph.initvals.get(block.site.name, ""), str)
        }
        if not stated:
            return np.empty((len(self), 0, self.dim))
        first = own.take([0]).unreduced()
        centre = quartile_spread(first.draw([np.random.default_rng(0)], 64))[0]
        rvs = [block.site.rv for block in self.terms.blocks]
        usual = first.run("sites", lambda: self.terms.resolve(rvs), centre)
        values = {b.site.name: x[0] for b, x in zip(self.terms.blocks, usual, strict=True)}
        x = first.unconstrain(values | stated)
        x = np.where(np.isfinite(x), x, centre)[..., : self.dim]
        return self.adopt(own, np.repeat(x, len(self), 0))

    def _draw(
        self, rng: np.random.Generator, size: int, given: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw for one unit. Also return draws that ignore the restrictions."""
        x = np.zeros((1, size, self.width))
        if not self.width:
            return x, x
        for name in self.audit.named(Prior.GIVEN):
            x[..., self.layout[name]] = self.typical[name].ravel()
        if given is not None:
            x[..., self.given] = given
        x[..., self._stood_in] = self._stand_in[self.units].draw([rng], size)
        unrestricted = self._flat(
            self.run("sampler", lambda: self.terms.sampler, x, rng), self.terms.blocks, x
        )
        unrestricted[..., self.rounded] += rng.uniform(-0.5, 0.5, (size, len(self.rounded)))
        result, supplied = unrestricted.copy(), np.r_[self._stood_in, self.given]
        result[..., supplied] = x[..., supplied]
        return result, unrestricted

    def _place_stand_in(self) -> None:
        """Centre and scale each unit's stand-in on the unrestricted draws that are in range."""
        count = len(self._stood_in)
        self._stand_in = SinhNormal(*(np.full((len(self), 1, count), x) for x in (0.0, 1.0, 1.0)))
        for unit in range(len(self) if count else 0):
            # The second pass draws children from parents that the first has placed.
            for _ in range(2):
                pilot = self.take([unit])._draw(np.random.default_rng(0), 512)[1][0][
                    :, self._stood_in
                ]
                is_known = np.isfinite(pilot).sum(0) >= 16
                centre, scale = quartile_spread(pilot)
                self._stand_in.centre[unit], self._stand_in.scale[unit] = (
                    centre,
                    np.where(is_known, scale, 1),
                )
                self._stand_in.reach[unit] = np.where(
                    is_known, 1, 1 + 2 / np.sqrt(max((~is_known).sum(), 1))
                )

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Map one unit's draws of each site, shaped ``(draws, ...)``, to full points."""
        blocks = self.terms.blocks
        if "unconstrain" not in self._runners:
            inputs = [pt.tensor(dtype=b.site.rv.type.dtype, shape=b.site.shape) for b in blocks]
            self._runners["unconstrain"] = Runner(
                self.terms.unconstrain(inputs), inputs, self.template
            )
        given = [values[block.site.name][None] for block in blocks]
        size = given[0].shape[1]
        own = self._flat(
            self._runners["unconstrain"](self.units, size, given),
            blocks,
            np.empty((1, size, self.width)),
        )
        own[..., self.rounded] += np.random.default_rng(0).uniform(
            -0.5, 0.5, (size, len(self.rounded))
        )
        return own

    def completed(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give points a random order of their labels, and a draw of the summed variables."""
        if self.folding is not None:
            loose = self.non_centred()
            x = self.adopt(loose, self.folding.shuffled(loose.adopt(self, x), rng))
        return x if self.summation is None else self.summation.complete(self.parts, x, rng)

    def frame_inputs(self) -> list[np.ndarray]:
        """Give the values of the inputs that place the frames."""
        settings, blocks = self._settings(), [] if self.is_non_centred else self.framed
        return [self._block(settings[:, i : i + 1], block) for block in blocks for i in (0, 1)]

    def geometry(self, x: np.ndarray) -> list[np.ndarray]:
        """Find, for each coordinate, the model's own value, and its prior's location and scale."""

        def build() -> list[Variable]:
            parts = [self.terms.geometry(block) for block in self.framed]
            return self.terms.resolve([x for column in zip(*parts, strict=True) for x in column])

        padded = np.pad(x, [(0, 0), (0, 0), (0, self.width - self.dim)])
        values, count = self.run("geometry", build, padded), len(self.framed)
        likes = x, np.zeros_like(x), np.ones_like(x)
        return [
            self._flat(values[i * count :][:count], self.framed, like)
            for i, like in enumerate(likes)
        ]

    def non_centred(self) -> Self:
        """Measure each variable that has a random scale in units of that scale."""
        return self.changed(settings=None, is_non_centred=True) if self.framed else self

    def adopt(self, other: Self, x: np.ndarray) -> np.ndarray:
        """Map points from the coordinates of the same units in other frames."""
        if not self.framed or np.array_equal(self._settings(), other._settings()):
            return x
        geometry = other.geometry(x)[1:]
        origin, slope, offset = other._standardisation(*geometry)
        z = (x - origin) * slope + offset
        origin, slope, offset = self._standardisation(*geometry)
        moved = (z - offset) / slope + origin
        return self._flat([self._block(moved, block) for block in self.framed], self.framed, x)

    def _standardisation(self, location: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
        precision, centre = np.moveaxis(self._settings()[:, :, None, : self.dim], 1, 0)
        return frames.standardisation(location, scale, precision, centre)

    def _settings(self) -> np.ndarray:
        off = np.broadcast_to(
            0.0 if self.is_non_centred else frames.OFF, (len(self), 2, self.width)
        )
        return off if self.settings is None else self.settings
