"""Turn a theory's parameters into new data for a study, in open or in closed loop."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fits import kept_names
from pymc_theories.comparison.run_fitter import Prepared
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.units import with_parts
from pymc_theories.density.forward import Forward, Values
from pymc_theories.engine.prior_draws import check_visible
from pymc_theories.errors import InvalidModelError
from pymc_theories.planning.feedback import Wiring, probe
from pymc_theories.theory.theory import Mechanism, Simulator, Theory

type Drawn = Mapping[Hashable, Values]
"""For each unit's label, many simulations' values of its variables."""

REMEDY = (
    "Give the Study, or the Theory with this mechanism, simulate=f, where f(data, parameters, "
    "rng) returns the data with new outcomes"
)


class Loops:
    """How each theory's data are to be simulated in one study."""

    def __init__(self, theories: Sequence[Theory], study: Study) -> None:
        self.simulators = {theory: _stated(theory, study) for theory in theories}
        self.mechanisms: dict[Theory, Any] = {
            theory: study.model if (own := theory.mechanism(study.name)) is None else own
            for theory in theories
        }
        self._study, self._wirings = study, dict[int, Wiring]()
        if any(self.simulators.values()) and study.data is None:
            raise ValueError(
                f"simulate= makes new data from old, but study {study.name!r} has none. Give it a "
                "builder and data."
            )
        lacking = [theory for theory in theories if self.simulators[theory] is None]
        # Where one model learns from its outcomes, the others' choices must move the world too.
        wirings = ((theory, self.wiring(theory)) for theory in theories if lacking)
        if (found := next((x for x in wirings if x[1].fed_back or x[1].refusal), None)) is None:
            return
        loop, wiring = found
        cause = (
            f"feeds the values of {wiring.fed_back!r} back in, so replaying the real history would"
        )
        if wiring.fed_back is None:
            cause = (
                f"refuses other outcomes ({wiring.refusal!r}), so nothing shows whether it feeds "
                "them back in, and replaying the real history might"
            )
        rebuild = " A finished model cannot take new outcomes, so pass a builder and its data."
        for theory in lacking:
            self.simulators[theory] = getattr(self.mechanisms[theory], "simulate", None)
            if self.simulators[theory] is None:
                raise InvalidModelError(
                    f"In study {study.name!r}, the model of {loop.name!r} {cause} not simulate "
                    f"{theory.name!r}.{rebuild * (study.data is None)} {REMEDY}, trial by trial."
                ) from wiring.refusal

    def wiring(self, theory: Theory) -> Wiring:
        """Probe a theory's mechanism, once."""
        mechanism: Mechanism = self.mechanisms[theory]
        if id(mechanism) not in self._wirings:
            try:
                self._wirings[id(mechanism)] = probe(self._study, mechanism)
            except NotImplementedError as error:
                if self.simulators[theory] is None:
                    raise InvalidModelError(
                        f"The model of {theory.name!r} cannot draw data: {error} {REMEDY}."
                    ) from error
                self._wirings[id(mechanism)] = Wiring(None, {})
        return self._wirings[id(mechanism)]


def _stated(theory: Theory, study: Study) -> Simulator | None:
    own = (
        theory.simulate.get(study.name) if isinstance(theory.simulate, Mapping) else theory.simulate
    )
    # A study's simulator is that of its own model, and would misrepresent any other.
    fits = study.model is None or theory.mechanism(study.name) in (None, study.model)
    return own or (study.simulate if fits else None)


class Source:
    """One branch of a theory, as a source of data for one study."""

    def __init__(self, plan: Plan, prepared: Prepared, study: Study, loops: Loops) -> None:
        self._study, self._loops, self._theory = study, loops, prepared.run.theory
        self.simulator = loops.simulators[self._theory]
        # The builder knows a varying effect by its own name, and means the unit's value.
        self._aliases = {level.tie.effect: level.value for level in plan.levels[study]}
        self._writers: dict[Hashable, Any] = {}
        self._places: dict[Hashable, tuple[Group, Forward, int]] = {}
        for group, problem in zip(prepared.groups, prepared.problems, strict=True):
            if group.study is study:
                if self.simulator is None:
                    check_visible(problem.density.audit)
                forward = Forward(group.template, problem.density.audit.graph)
                self._places |= {label: (group, forward, i) for i, label in enumerate(group.labels)}

    def observed(self, label: Hashable) -> Values:
        """Give a unit's real observations."""
        _, forward, i = self._places[label]
        return forward.observed(i)

    def draw(self, given: Drawn, size: int, rng: np.random.Generator) -> Drawn:
        """Complete each unit's parameters, and in open loop draw its observations with them."""
        found = {}
        for label, (group, forward, i) in self._places.items():
            outcomes = list(group.template.graph.observed) if self.simulator is None else []
            found[label] = forward.draw([*kept_names(group), *outcomes], i, size, given[label], rng)
        return found

    def writes_columns(self) -> bool:
        """Tell whether drawn observations can go straight into the data, without a simulator."""
        return self._table_simulator(next(iter(self._places))) is None

    def columns(self, drawn: Drawn, label: Hashable, row: int) -> dict[Hashable, Any]:
        """Give the parts of a unit's data that one open-loop simulation changes."""
        if writer := self._writer(label):
            [name] = self._places[label][0].template.graph.observed
            return writer(drawn[label][name][row])
        columns, names = (
            self._loops.wiring(self._theory).columns,
            self._places[label][0].template.graph.observed,
        )
        for name in (name for name in names if name not in columns):
            raise InvalidModelError(
                f"The values of {name!r} are not simply one column of the data of study "
                f"{self._study.name!r}, so simulated ones cannot be put in their place. {REMEDY}."
            )
        return {columns[name][0]: columns[name][1](drawn[label][name][row]) for name in names}

    def _writer(self, label: Hashable) -> Any:
        """Ask a paradigm that spreads one observed variable over several columns how it does so."""
        make = getattr(self._loops.mechanisms[self._theory], "outcome_writer", None)
        if make and label not in self._writers:
            self._writers[label] = make(self._study.units[label], self._study.units.values())
        return self._writers.get(label)

    def tables(
        self, drawn: Drawn, size: int, rng: np.random.Generator
    ) -> Iterator[dict[Hashable, Any]]:
        """Yield, for each simulation, every unit's data in the form that the study was given."""
        for row in range(size):
            yield {label: self._table(drawn, label, row, rng) for label in self._places}

    def _table_simulator(self, label: Hashable) -> Simulator | None:
        if self.simulator is not None or self._writer(label):
            return self.simulator
        observed = self._places[label][0].template.graph.observed
        if observed.keys() <= self._loops.wiring(self._theory).columns.keys():
            return None
        # A paradigm that observes a summary of its table can still draw the table.
        return getattr(self._loops.mechanisms[self._theory], "simulate", None)

    def _table(self, drawn: Drawn, label: Hashable, row: int, rng: np.random.Generator) -> Any:
        data, simulator = self._study.units[label], self._table_simulator(label)
        if simulator is None:
            return with_parts(data, self.columns(drawn, label, row))
        parameters = {name: values[row] for name, values in drawn[label].items()}
        parameters |= {
            name: parameters[own] for name, own in self._aliases.items() if own in parameters
        }
        simulated = simulator(data.copy() if hasattr(data, "copy") else data, parameters, rng)
        if simulated is None:
            raise TypeError("simulate= must return the new data, but it returned None.")
        return simulated
