"""Build a study's models under one mechanism, and sort its units by structure."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from pymc_theories.comparison import hierarchy, observations
from pymc_theories.comparison.covariates import Covariate, has_column
from pymc_theories.comparison.pooling import Level
from pymc_theories.comparison.study import Study
from pymc_theories.density import sharing
from pymc_theories.density.expressions import untraced
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.errors import InvalidModelError
from pymc_theories.theory.theory import Mechanism

SWEEP = 64
"""So many graphs are built between two collections of garbage."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Stop automatic garbage collection, which takes a third of the time of building models."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Memo(dict[Hashable, Any]):
    """Work that several theories can share. A worker process starts with none, and repeats it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


type Watcher = Callable[[Mechanism, Hashable, ModelGraph], None]
"""Is shown each unit's graph as it is built, since the graphs are not kept."""


@dataclass(frozen=True, eq=False)
class Group:
    """Units of one study that share a structure."""

    study: Study
    labels: Sequence[Hashable]
    template: Template
    effects: Sequence[str]
    """The variables that were free before any theory fixed them."""
    unpredicted: Template
    """The template before any theory rewrote it."""
    memo: Memo = field(default_factory=Memo)
    slots: Sequence[str] = ()
    """The variables whose values are the template's last inputs, for a simulation to fill."""

    @property
    def place(self) -> str:
        """Say where the structure first occurs, for a message."""
        return self.study.locate(self.labels[0])


@dataclass(frozen=True, eq=False)
class Models:
    """A study's units under one mechanism, with its pooling written into their graphs."""

    groups: Sequence[Group]
    observed: Sequence[observations.Observations]
    unpooled: Sequence[tuple[Sequence[Hashable], Template]]
    """The labels and the template of each structure, before any pooling."""

    @classmethod
    def build(
        cls,
        study: Study,
        mechanism: Mechanism,
        stack: Sequence[Level],
        observe: bool,
        studies: Sequence[Study],
        watch: Watcher | None = None,
    ) -> Models:
        """Build every unit. With `observe`, keep what each observes, to check against a rival's.

        A covariate across studies takes its levels from all the `studies`.
        """
        # Any fixed order makes the numbers independent of the order given.
        labels, observed = sorted(study.units, key=str), []

        def graphs() -> Iterator[ModelGraph]:
            for count, label in enumerate(labels, 1):
                if count % SWEEP == 0:
                    gc.collect(0)
                # Recording where each expression was made takes a fifth of a builder's time.
                with untraced() if count > 1 else nullcontext():
                    graph = study.build(mechanism, label)
                if not graph.potentials and all(0 in x.type.shape for x in graph.values.values()):
                    raise InvalidModelError(
                        f"The model for {study.locate(label)} observes no data. Pass observed=, "
                        "with values that are not all NaN."
                    )
                if observe:
                    observed.append(observations.observations(graph))
                if watch:
                    watch(mechanism, label, graph)
                yield graph

        with collector_paused():
            unpooled = [([labels[i] for i in units], x) for units, x in sharing.group(graphs())]
            return cls.pooled(unpooled, observed, study, stack, studies)

    @classmethod
    def pooled(
        cls,
        unpooled: Sequence[tuple[Sequence[Hashable], Template]],
        observed: Sequence[observations.Observations],
        study: Study,
        stack: Sequence[Level],
        studies: Sequence[Study],
    ) -> Models:
        """Write a pooling into units that are built already."""

        @cache
        def read(name: str, is_across: bool) -> Covariate:
            if is_across:
                return Covariate.read(
                    name,
                    [(x, tuple(x.units)) for x in studies if x is study or has_column(x, name)],
                )
            return Covariate.read(
                name, [(study, (label,)) for label in sorted(study.units, key=str)]
            )

        def covariate(label: Hashable, level: Level, name: str) -> hierarchy.Coded:
            found = read(name, level.across_studies)
            holder = study, tuple(study.units) if level.across_studies else (label,)
            return found.codes[holder], found.levels

        groups = [
            Group(
                study,
                [labels[i] for i in units],
                found,
                hierarchy.effect_names(found.graph, stack),
                found,
            )
            for labels, plain in unpooled
            for units, found in hierarchy.pooled(
                plain, stack, [partial(covariate, label) for label in labels], study.potentials
            )
        ]
        return cls(groups, observed, unpooled)
