"""Hashes that tell whether plans and theories are the same in another process."""

from typing import Any

import pymc as pm
from pymc import SymbolicRandomVariable
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import Variable
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable

from pymc_theories.checkpoint import digest
from pymc_theories.comparison import essences, outlines
from pymc_theories.comparison.hashing import Contents, of_object
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import pooling_text
from pymc_theories.density.expressions import sample, sources
from pymc_theories.engine.trees import provenance
from pymc_theories.errors import composed
from pymc_theories.theory.predictions import Prediction, describe, numbers_text
from pymc_theories.theory.theory import Theory, key_text

_PROBES = 4


def of_plan(plan: Plan) -> str:
    """Hash all that a plan's numbers depend on: what was built, the data and the settings."""
    theories = sorted(plan.theories, key=lambda theory: theory.name)
    groups = dict.fromkeys(g for theory in theories for g in plan.groups(theory, plan.studies))
    built = {group: _of_group(group) for group in groups}
    stated = [
        (
            theory.name,
            [built[group] for group in plan.groups(theory, plan.studies)],
            # The other branches follow from the first and from the predictions.
            [
                _of_group(group)
                for run in plan.runs(plan.branches(theory)[0])
                for group in ([] if plan.linear_models(run) else plan.rewritten(run))
            ],
            sorted(
                (key_text(key), repr(x) if isinstance(x, Prediction) else "")
                for key, x in theory.predictions.items()
            ),
        )
        for theory in theories
    ]
    studies = [
        (pooling_text(x.pooling), list(x.units), of_object([x.null, x.units])) for x in plan.studies
    ]
    owners = [*plan.studies, *theories]
    mechanisms = [t.mechanism(x.name) or x.model for t in theories for x in plan.studies]
    simulators = of_object([getattr(x, "simulate", None) for x in (*owners, *mechanisms)])
    return digest(stated, studies, simulators, pooling_text(plan.across), provenance())


def of_builders(plan: Plan) -> str:
    """Hash a plan's builders, for a job that calls them on data which it has yet to simulate."""
    return of_object([*(x.model for x in plan.studies), *(x.model for x in plan.theories)])


def _of_group(group: Group) -> str:
    contents, study, template = Contents(), group.study, group.template
    built = contents.hash([template.graph, template.data, study.potentials, study.method])
    return digest(study.name, group.labels, built, contents.calls_python and _probed(group))


def _probed(group: Group) -> str:
    """Hash the log density at a few draws, since a user's code may read anything, even a file."""
    graph = group.template.graph
    try:
        terms = [
            pm.logp(rv, graph.values[name], warn_rvs=False) for name, rv in graph.observed.items()
        ]
        return of_object(sample([*terms, *graph.potentials.values()], _PROBES))
    except Exception as error:  # That is an outcome too. If it matters, the fit will raise it.
        return type(error).__name__


def _is_plain(prior: Any) -> bool:
    ops = [x.owner.op for x in sources([prior]) if x.owner] if isinstance(prior, Variable) else []
    return all(
        isinstance(
            op, RandomVariable | SymbolicRandomVariable | Elemwise | DimShuffle | MakeVector | Alloc
        )
        and not isinstance(op, CustomDistRV | CustomSymbolicDistRV)
        for op in ops
    )


def beyond_words(prior: Any) -> list[str]:
    """Hash a prior's graph if its description in words may hide a part of it."""
    return [] if _is_plain(prior) else [of_object(prior)]


def of_theory(theory: Theory, form: str = "NFC") -> str:
    """Hash a theory's outline, whatever the order of its predictions, with labels in a `form`."""
    predictions = sorted(
        (
            composed(key_text(key), form),
            describe(x),
            *([] if _is_plain(x) else [outlines.Outline().expressions([x])]),
        )
        for key, x in theory.predictions.items()
    )
    mechanism = outlines.of_object(composed(theory.model, form))
    weight = [numbers_text(theory.weight)] * (theory.weight != 1)
    return digest(predictions, outlines.of_object(theory.where), mechanism, *weight)


def of_settings(theory: Theory) -> str:
    """Hash what a theory's outline leaves out, such as a class attribute that it reads."""
    hidden = {key_text(key): beyond_words(x) for key, x in theory.predictions.items()}
    return of_object([hidden, theory.where, theory.model])


def of_essence(theory: Theory) -> str:
    """Hash all that a theory says, and nothing else. Entries that have this need no other hash."""
    said = {key_text(key): [describe(x), beyond_words(x)] for key, x in theory.predictions.items()}
    parts = [composed(said), theory.where, composed(theory.model), numbers_text(theory.weight)]
    return essences.of_object(parts)
