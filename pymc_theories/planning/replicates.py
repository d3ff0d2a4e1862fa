"""Replicate a study under each fitted theory, and measure an effect in each replicate."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fitter import Prepared
from pymc_theories.comparison.study import WHOLE, Study
from pymc_theories.comparison.units import with_parts
from pymc_theories.planning.batches import Arrays
from pymc_theories.planning.simulation import Drawn, Loops, Source

type Effect = Callable[[Any], Any]


@dataclass(frozen=True)
class Posterior:
    """One branch of a fitted theory: its probability, its models, and each unit's draws."""

    share: float
    prepared: Prepared
    draws: Drawn
    size: int


@dataclass(frozen=True, eq=False)
class Replicates:
    """The job of simulating a study from each theory's posterior."""

    plan: Plan
    study: Study
    posteriors: Sequence[Sequence[Posterior]]
    effect: Effect

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plan, self.study, self.posteriors, self.effect)

    @cached_property
    def sources(self) -> list[list[Source]]:
        """Each branch as a source of data. Making them raises any fault of the input."""
        loops = Loops([own[0].prepared.run.theory for own in self.posteriors], self.study)
        return [
            [Source(self.plan, x.prepared, self.study, loops) for x in own]
            for own in self.posteriors
        ]

    @cached_property
    def real(self) -> Any:
        """The study's data, in the form in which the effect is given each replicate."""
        return (
            dict(self.sources[0][0].observed(WHOLE))
            if self.study.data is None
            else self._whole(self.study.units)
        )

    def _whole(self, units: Mapping[Hashable, Any]) -> Any:
        if self.study.by is not None:
            return pd.concat([units[label] for label in self.study.units])
        return (
            {label: units[label] for label in self.study.units}
            if isinstance(self.study.data, Mapping)
            else units[WHOLE]
        )

    def measure(self, data: Any) -> dict[str, float]:
        """Apply the effect, which gives one number or several by name."""
        value = self.effect(data.copy() if hasattr(data, "copy") else data)
        named = dict(value.items()) if isinstance(value, Mapping | pd.Series) else {"effect": value}
        try:
            return {str(name): float(np.asarray(x).item()) for name, x in named.items()}
        except TypeError, ValueError:
            raise TypeError(
                f"The effect must return a number, or a mapping of numbers, not {value!r}."
            ) from None

    def __call__(self, theory: int, size: int, rng: np.random.Generator) -> Arrays:
        """Run one chunk."""
        counts, found = (
            rng.multinomial(size, [x.share for x in self.posteriors[theory]]),
            list[Any](),
        )
        for count, posterior, source in zip(
            counts, self.posteriors[theory], self.sources[theory], strict=True
        ):
            if count:
                rows = rng.integers(posterior.size, size=count)
                given = {
                    label: {n: x[rows] for n, x in own.items()}
                    for label, own in posterior.draws.items()
                }
                found += map(
                    self.measure, self._data(source, source.draw(given, count, rng), count, rng)
                )
        return {"values": pd.DataFrame(found).reindex(columns=self.names).to_numpy(float)}

    @cached_property
    def names(self) -> list[str]:
        """The names of the effect's numbers."""
        return list(self.measure(self.real))

    def _data(self, source: Source, drawn: Drawn, count: int, rng: np.random.Generator) -> Any:
        if self.study.data is None:
            return (
                {name: drawn[WHOLE][name][row] for name in source.observed(WHOLE)}
                for row in range(count)
            )
        if self.study.by is None or not source.writes_columns():
            return map(self._whole, source.tables(drawn, count, rng))
        # Writing whole columns is many times quicker than joining the units' tables.
        units = (
            [source.columns(drawn, label, row) for label in self.study.units]
            for row in range(count)
        )
        return (
            with_parts(self.real, {key: np.concatenate([x[key] for x in own]) for key in own[0]})
            for own in units
        )
