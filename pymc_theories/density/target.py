"""The batched density of a template's units, as the estimators see it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density import discrete, frames
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.runner import Runner
from pymc_theories.density.template import Template
from pymc_theories.density.terms import Block, Terms
from pymc_theories.estimators.base import Points, Streams, quartile_spread, usable
from pymc_theories.estimators.wide import Wide


class Density:
    """The log density of each of a template's units, on unconstrained coordinates.

    The base distribution is the prior, except that a variable which cannot be drawn from its own
    (it is restricted, custom or improper) is drawn from a wide stand-in. The density's integral
    is the evidence times the prior's mass.

    Parameters
    ----------
    typical
        A plausible value of each given variable, for draws that are not told one.

    Attributes
    ----------
    layout
        Where each site's coordinates lie in a point. Those that can be summed out come last.
    dim, width
        The number of coordinates, without and with those that are summed out.
    settings
        The precision and the centre that place each unit's frames, or None for no frames.
    """

    def __init__(
        self, template: Template, audit: Audit, typical: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.template, self.audit, self.terms = template, audit, Terms(audit)
        self.typical = typical or {}
        self.units = np.arange(len(template))
        self.settings: np.ndarray | None = None
        self.summation: discrete.Summation | None = None
        self._spent = np.zeros(len(template))
        self._runners: dict[Any, Runner] = {}

        ranges = {block.site.name: discrete.finite_range(block.site) for block in self.terms.blocks}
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

    def take(self, units: Any) -> Self:
        """Select units by position. They may repeat."""
        settings = None if self.settings is None else self.settings[units]
        return self.changed(units=self.units[units], settings=settings)

    def with_data(self, template: Template, like: Sequence[int]) -> Self:
        """Take other rows of data for the same graph. Each has the prior of a `like` unit."""
        return self.changed(
            template=template,
            units=np.arange(len(template)),
            _spent=np.zeros(len(template)),
            _stand_in=self._stand_in[list(like)],
            _runners={},
        )

    @property
    def spent(self) -> np.ndarray:
        """How many evaluations each unit has had so far."""
        return self._spent[self.units]

    def charge(self, evaluations: float) -> None:
        """Count evaluations against each unit's budget."""
        np.add.at(self._spent, self.units, evaluations)

    def unspent(self) -> Self:
        """Start a new count of evaluations."""
        return self.changed(_spent=np.zeros_like(self._spent))

    @property
    def work(self) -> int:
        """Roughly how many elementary operations an evaluation takes."""
        if ("parts", False) not in self._runners:
            unit = self.take([0]).changed(summation=None, dim=self.width)
            with np.errstate(all="ignore"):
                unit.parts(unit.draw([np.random.default_rng(0)], 2), elementwise=False)
        states = 1 if self.summation is None else len(self.summation.states)
        return states * self.work_of(("parts", False))

    def work_of(self, key: Any) -> int:
        """Count the operations for one point of expressions that `run` has evaluated."""
        return self._runners[key].work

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
    ) -> list[np.ndarray]:
        """Evaluate expressions of the coordinates, which `build` makes once for each `key`."""
        if key not in self._runners:
            inputs = [*self.terms.inputs, *self.terms.settings]
            self._runners[key] = Runner(build(), inputs, self.template)
        values = [self._block(x, block) for block in self.terms.blocks] + self.frame_inputs()
        return self._runners[key](self.units, x.shape[1], values, rng)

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
        self.charge(x.shape[1] * (1 if self.summation is None else len(self.summation.states)))
        if self.summation is None:
            base, rest, likelihood = (part[..., 0] for part in self.parts(x, elementwise=False))
            density = usable(base + rest + likelihood)
        else:
            base, density, likelihood = self.summation.marginals(self.parts, x)
        if len(self._stood_in):
            base = base + self._stand_in[self.units].log_density(x[..., self._stood_in])
        return Points(x, usable(base), density, likelihood)

    def parts(self, x: np.ndarray, elementwise: bool) -> list[np.ndarray]:
        """Evaluate the proper priors, the rest of the prior, and the likelihood, at full points."""

        def build() -> list[Variable]:
            if not elementwise:
                return [self.terms.total(names)[None] for names in self.terms.parts]
            flat = [
                [self.terms.factors[name].ravel() for name in part] for part in self.terms.parts
            ]
            return [pt.concatenate([pt.zeros(0), *part]) for part in flat]

        if not self.terms.has_foreign_op or elementwise:
            return self.run(("parts", elementwise), build, x)
        # A user's own Op is never handed a point that the prior rules out.
        proper, rest, _ = self.terms.parts
        allowed = np.isfinite(self.run("prior", lambda: [self.terms.total(proper + rest)], x)[0])
        stand_by = x[np.arange(len(x)), allowed.argmax(1)][:, None]
        found = self.run(("parts", elementwise), build, np.where(allowed[..., None], x, stand_by))
        return [np.where(allowed[..., None], part, -np.inf) for part in found]

    def gradient(self, x: np.ndarray, power: float = 1.0) -> tuple[np.ndarray, np.ndarray] | None:
        """Evaluate the log density and its gradient, with the prior raised to a `power`."""
        if (expressions := self.terms.gradient(power)) is None:
            return None
        self.charge(x.shape[1])
        value, *slopes = self.run(("gradient", power), lambda: expressions, x)
        return usable(value), self._flat(slopes, self.terms.blocks, x)

    @property
    def has_gradient(self) -> bool:
        """Whether there is a gradient, and it is a number where the density is.

        An infinite predictor, such as the log of a blank stimulus, can make it NaN everywhere.
        """
        if self.terms.gradient() is None:
            return False
        x = self.draw([np.random.default_rng(0)] * len(self), 9)
        value, slope = self.gradient(np.concatenate([x, quartile_spread(x)[0]], 1))  # type: ignore[misc]
        return bool((np.isfinite(slope).all(-1).any(1) | np.isneginf(value).all(1)).all())

    def draw(self, rngs: Streams, size: int, given: np.ndarray | None = None) -> np.ndarray:
        """Draw from the base distribution, with the given coordinates set to `given`."""
        loose = self.non_centred()
        draws = [
            loose.take([i])._draw(rng, size, None if given is None else given[i])[0]
            for i, rng in enumerate(rngs)
        ]
        return self.adopt(loose, np.concatenate(draws)[..., : self.dim])

    def initial(self) -> np.ndarray:
        """Give the point that the model's initvals state, completed by the prior's centre."""
        graph, own = self.audit.graph, self.changed(settings=None)
        stated = {
            block.site.name: np.broadcast_to(value, (1, *block.site.shape))
            for block in self.terms.blocks
            if not isinstance(value := graph.initvals.get(block.site.name, ""), str)
        }
        if not stated:
            return np.empty((len(self), 0, self.dim))
        first = own.take([0]).changed(summation=None, dim=self.width)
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
        self._stand_in = Wide(*(np.full((len(self), 1, count), x) for x in (0.0, 1.0, 1.0)))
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
        """Extend points by a draw of the summed variables, given the other coordinates."""
        return x if self.summation is None else self.summation.complete(self.parts, x, rng)

    def frame_inputs(self) -> list[np.ndarray]:
        """Give the values of the inputs that place the frames."""
        settings = self._settings()
        return [self._block(settings[:, i : i + 1], block) for block in self.framed for i in (0, 1)]

    def geometry(self, x: np.ndarray) -> list[np.ndarray]:
        """Find, for each coordinate, the model's own value, and its prior's location and scale."""

        def build() -> list[Variable]:
            parts = [b.frame.geometry(b.x) for b in self.framed if b.frame]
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
        return self.changed(settings=np.zeros((len(self), 2, self.width))) if self.framed else self

    def adopt(self, other: Self, x: np.ndarray) -> np.ndarray:
        """Map points from the coordinates of the same units in other frames."""
        if not self.framed or np.array_equal(self.settings, other.settings):  # type: ignore[arg-type]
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
        off = np.broadcast_to(frames.OFF, (len(self), 2, self.width))
        return off if self.settings is None else self.settings
