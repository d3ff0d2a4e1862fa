"""What the graph says about a density, from which the plan follows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations, product
from typing import Self

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.multivariate import MvNormalRV, MvStudentTRV
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import CauchyRV, StudentTRV
from pytensor.tensor.shape import Shape, Shape_i

from pymc_theories.density.expressions import is_random, scalar_op
from pymc_theories.density.frames import LOCATION_SCALE
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import Cost
from pymc_theories.estimators.search.modes import ModeSearch
from pymc_theories.estimators.search.shared_search import LONE_SECONDS

_LEAST_SEARCH = 0.005
"""The nominal seconds of searching that each of many units gets at least."""
_BATCHED = 32
"""About how many units share a batch, at most."""
_MOST_DRIVERS = 16
"""Regressions on more hyperparameters than this would be noise."""
_VECTOR = 8
"""From this size on a variable is taken for the effects of groups, and not a hyperparameter."""

type Link = tuple[str, str, bool]
"""Two variables whose joint density is no Gaussian, and whether the first may scale the second."""


class Split(StrEnum):
    """A way to part the hyperparameters from the rest."""

    GAUSSIAN = "hyperparameters"
    """No two of the rest multiply each other, or shape each other's prior."""
    SCALARS = "scalar hyperparameters"
    """As `GAUSSIAN`, except that two vectors among the rest may multiply each other."""
    SEPARABLE = "independent elements"
    """The rest is the largest variable, whose elements may be independent but not Gaussian."""


@dataclass(frozen=True)
class Structure:
    """Some units' density, with what estimators need to know of it.

    Attributes
    ----------
    total_units
        How many units are being fitted in all. They share the time for searching.
    theories
        How many theories are being fitted to them. Each gets the whole search, however many.
    hyperparameters
        For each way to split the variables, those that the rest is integrated given.
    funnels
        The pairs in which the first variable sets the spread of the second, which is a vector.
    """

    density: Density
    total_units: int
    hyperparameters: Mapping[Split, tuple[str, ...]]
    funnels: frozenset[tuple[str, str]]
    theories: int = 1

    @classmethod
    def of(cls, density: Density, total_units: int = 1, theories: int = 1) -> Self:
        """Read a density's graph."""
        blocks = density.sampled_blocks
        sizes = {block.site.name: block.size for block in blocks}
        links = {x for x in _links(density) if x[0] != x[1] and {*x[:2]} <= sizes.keys()}
        blocks.sort(key=lambda block: (-block.size, block.site.transform is not None))

        def outer(links: set[Link]) -> tuple[str, ...]:
            inner, pairs = list[str](), {frozenset(link[:2]) for link in links}
            # A bound bends even a linear effect, and a few such cost little as hyperparameters.
            for name in (b.site.name for b in blocks if b.size > 1 or b.site.transform is None):
                inner += [name] * all({name, other} not in pairs for other in inner)
            return tuple(name for name in sizes if name not in inner)

        small = {x for x in links if min(sizes[x[0]], sizes[x[1]]) < _VECTOR}
        spreads = {block.site.name for block in blocks if block.site.transform is not None}
        funnels = frozenset(x[:2] for x in links if x[2] and x[0] in spreads and sizes[x[1]] > 1)
        splits = {
            Split.GAUSSIAN: outer(links),
            Split.SCALARS: outer(small),
            Split.SEPARABLE: tuple(name for name in sizes if name != blocks[0].site.name),
        }
        return cls(density, total_units, splits, funnels, theories)

    @property
    def has_funnel(self) -> bool:
        """Whether some variable sets the spread of a vector."""
        return bool(self.funnels)

    @property
    def heavy_tailed(self) -> set[str]:
        """The vectors in a funnel whose prior has polynomial tails, which no Gaussian can cover."""
        ops = {site.name: site.rv.owner.op for site in self.density.audit.sites}
        return {x for _, x in self.funnels if isinstance(ops[x], CauchyRV | StudentTRV)}

    def of_unit(self, unit: int) -> Self:
        """Select one unit."""
        return replace(self, density=self.density.take([unit]))

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.density.dim

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        return self.density.cost

    @property
    def shared_cost(self) -> Cost:
        """What an evaluation takes for one unit, if its batches are shared with all the others."""
        cost = self.density.cost
        return Cost(cost.point, cost.call / min(self.total_units, _BATCHED))

    @property
    def search_seconds(self) -> float:
        """What one unit's mode search may take."""
        return max(LONE_SECONDS / self.total_units, _LEAST_SEARCH)

    @property
    def search(self) -> ModeSearch:
        """The mode search that fits in that time."""
        return ModeSearch.within(self.search_seconds, self.shared_cost, self.dim)

    @property
    def drivers(self) -> np.ndarray:
        """The coordinates of the few hyperparameters that the others' spreads may depend on."""
        columns = self.columns(self.hyperparameters[Split.SCALARS])
        return columns[: _MOST_DRIVERS * (self.has_funnel and self.density.is_smooth)]

    def columns(self, names: tuple[str, ...]) -> np.ndarray:
        """List some variables' coordinates."""
        return self.density.columns(lambda block: block.site.name in names)


def _links(density: Density) -> Iterator[Link]:
    """Find the variables that multiply each other, or meet in one distribution's parameters."""
    graph = density.audit.graph
    names = {site.rv: site.name for site in density.audit.sites}
    needs: dict[Variable, frozenset[str]] = {}
    for node in toposort([*names, *graph.observed.values(), *graph.potentials.values()]):
        op, output = node.op, node.outputs[-1]
        parts = [needs.get(x, frozenset()) for x in node.inputs]
        own = next((x for x in node.outputs if x in names), None)
        is_product = isinstance(scalar_op(output), ps.Mul | ps.TrueDiv | ps.Pow)
        if (
            is_product
            or isinstance(op, Dot | Blockwise | Scan)
            or any(map(is_random, node.outputs))
        ):
            for first, second in combinations(set(parts), 2):
                pairs = *product(first, second - first), *product(second, first - second)
                yield from (
                    (*pair, is_product or isinstance(op, Dot)) for pair in pairs if own is None
                )
        if own is not None:
            location = {MvNormalRV: 2, MvStudentTRV: 3}.get(type(op))
            location = len(parts) - 2 if isinstance(op, LOCATION_SCALE) else location
            for place, part in enumerate(parts):
                yield from ((name, names[own], True) for name in part if place != location)
        is_cut = isinstance(op, Shape | Shape_i) or any(
            x in graph.observed.values() for x in node.outputs
        )
        for x in node.outputs:
            needs[x] = (
                frozenset([names[x]]) if x in names else frozenset().union(*parts * (not is_cut))
            )
