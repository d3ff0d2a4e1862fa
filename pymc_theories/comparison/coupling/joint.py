"""Write units that share some variables as one model."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_theories.comparison.coupling import tying
from pymc_theories.comparison.coupling.tying import Tied
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.density.audit import audit, likelihood_potentials
from pymc_theories.density.expressions import substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.engine.problem import EvidenceProblem

_SECTIONS = ("latent", "observed", "values", "potentials")


@dataclass(frozen=True)
class JointModel:
    """One graph for all the units, and what each unit's variables are called in it."""

    template: Template
    roles: dict[str, Any]
    names: dict[Unit, dict[str, str]]
    slots: list[tuple[Hashable, str]]
    """The unit and the variable of each of the template's inputs."""

    @classmethod
    def of(cls, tied: Sequence[Tied], only: Collection[Unit] | None = None) -> JointModel:
        """Copy the graph of each unit, or of `only` some, onto the shared prior."""
        prior = tying.shared_prior(tied)
        common = {x.owner for x in ancestors(prior.variables())}
        sections: Any = {name: dict(getattr(prior, name)) for name in _SECTIONS}
        transforms, roles = dict(prior.transforms), dict.fromkeys(prior.potentials, "prior")
        names: dict[Unit, dict[str, str]] = {}
        slots = {}
        for part in tied:
            graph, group = part.graph, part.group
            likelihood = likelihood_potentials(graph, group.study.potentials)
            own = [
                (s, x)
                for s in _SECTIONS
                for x in getattr(graph, s)
                if x not in {*part.keys, *part.potentials}
            ]
            swaps = {graph.latent[name]: prior.latent[key] for name, key in part.keys.items()}
            swaps = {old: new for old, new in swaps.items() if old is not new}
            for label, row in zip(group.labels, group.template.data, strict=True):
                if only is not None and (group.study, label) not in only:
                    continue
                data = [pt.constant(value) for value in row]
                for i, name in enumerate(group.slots, len(row) - len(group.slots)):
                    slots[label, name] = data[i] = pytensor.shared(row[i], shape=row[i].shape)
                swaps |= dict(zip(group.template.inputs, data, strict=True))
                copies = substitute(
                    [getattr(graph, s)[x] for s, x in own], swaps, lambda node: node not in common
                )
                called = {name: f"{name} of unit {len(names) + 1}" for _, name in own}
                for (section, name), copy in zip(own, copies, strict=True):
                    sections[section][called[name]] = copy
                transforms |= {called[x]: t for x, t in graph.transforms.items() if x in called}
                roles |= {
                    called[x]: "likelihood" if x in likelihood else "prior"
                    for x in graph.potentials
                    if x in called
                }
                names[group.study, label] = called | dict(part.keys)
        inputs = list(slots.values())
        template = Template(
            ModelGraph(**sections, transforms=transforms), inputs, [[x.get_value() for x in inputs]]
        )
        return cls(template, roles, names, list(slots))

    def problem(self) -> EvidenceProblem:
        """Prepare the joint density."""
        return EvidenceProblem(self.template, audit(self.template.graph, self.roles, improper=True))
