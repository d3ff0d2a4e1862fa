"""What a run is told, and what it finds."""

import hashlib
from collections.abc import Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.comparison.models import Group
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.workers import Task
from pymc_theories.engine.fit import Fit

type Unit = tuple[Study, Hashable]
type Rounds[T] = Generator[list[Task], list[Any], T]
"""Work that yields rounds of tasks, is sent each round's results, and returns its outcome."""

_SMALL = 32


def stream(seed: int, name: Any) -> np.random.Generator:
    """Make the random stream that belongs to a name, and to nothing else."""
    return np.random.default_rng(
        [seed, int.from_bytes(hashlib.sha256(repr(name).encode()).digest())]
    )


@dataclass(frozen=True)
class Settings:
    """What holds for every run of a comparison."""

    method: str
    tolerance: float
    budget: float | None
    seed: int
    units: int
    """The number of units in all the studies, among which the tolerance is split."""
    theories: int = 1
    forced: bool = False
    """Whether the method holds even for a study that has its own."""

    @property
    def draws(self) -> int:
        """How many posterior draws to keep for each unit."""
        return int(np.clip(16_000 // self.units, 50, 500)) * 4

    @property
    def prior_draws(self) -> int:
        """How many prior draws to keep for each unit."""
        return int(np.clip(2000 // self.units, 10, 500)) * 4

    def method_in(self, study: Study) -> str:
        """Give the method that holds for a study."""
        return self.method if self.forced else study.method or self.method

    def share(self, units: int) -> float:
        """Give the part of the tolerance that falls to some of the units."""
        return self.tolerance * float(np.sqrt(units / self.units))

    def stream(self, *names: Any) -> np.random.Generator:
        """Make the random stream of some names."""
        return stream(self.seed, names)


@dataclass(frozen=True)
class RunFits:
    """A run's results for each of its units, in the user's order.

    Where units are coupled, a fit's log evidence is log p(unit | earlier units).
    """

    fits: Mapping[Unit, Fit]
    cumulative_se: np.ndarray
    left_out: np.ndarray
    """For each unit, log p(unit | all the others) and its error. NaN if it is not known."""
    shared: Sequence[str] = ()
    """The free variables that have one value for all of a study's units."""

    @property
    def total(self) -> tuple[float, float]:
        """The run's log evidence and its error."""
        return sum(fit.log_evidence for fit in self.fits.values()), self.cumulative_se[-1]


def kept_names(group: Group) -> list[str]:
    """Name the free variables, the effects, and the Deterministics that are small in every unit."""
    graph = group.template.graph
    kept = [
        name
        for name, x in graph.deterministics.items()
        if name in group.effects or (None not in x.type.shape and np.prod(x.type.shape) <= _SMALL)
    ]
    return [*graph.latent, *kept]
