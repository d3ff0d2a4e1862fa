"""A study's models, written out so that a reader can rebuild them. See docs/notation.md."""

import json
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pymc_theories.comparison import specified_calls
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan, Run, StatesLinearModel
from pymc_theories.comparison.pooling import Varying
from pymc_theories.comparison.specified_data import Arrays, GroupData, index_of
from pymc_theories.comparison.specified_theories import Changes, compact, joint_slopes, slopes_of
from pymc_theories.comparison.study import Study
from pymc_theories.density import notation
from pymc_theories.density.audit import likelihood_potentials
from pymc_theories.density.expressions import sample, shape_of, untraced
from pymc_theories.density.notation_families import NOTES
from pymc_theories.density.notation_terms import Page, Term, identifier, joined, statement
from pymc_theories.density.notation_writer import Writer
from pymc_theories.theory import effects
from pymc_theories.theory.rewrite import null_values
from pymc_theories.theory.theory import Theory, resolve

ATTRIBUTE = "specification"
"""Where a study's node of the record holds it."""
MOST_THEORIES = 64
"""So many theories are written out for each mechanism."""
MOST_FORMS = 12
"""So many different models are written out for each mechanism."""
MOST_LINES = 600

_KEY = {
    r"": "Distributions are PyMC's, and operators and functions act on arrays as NumPy's do. "
    "Positions count from 0. A prior is normalised over the values at which all parameters are "
    "valid.",
    r"# Theory": "A theory's line replaces the prior of that variable or element, and the rest "
    "keep theirs. A distribution whose scale becomes 0 is a point mass.",
    r"restrict |hypothesis ": "A restriction cuts the joint prior of all the variables to where "
    "it holds in every element, and that prior is then renormalised.",
    r"hypothesis ": "A hypothesis is a restriction in its author's words, with elements named by "
    "label. An equality is the limit of a narrowing band.",
    r"log_prior \+= ": "The joint prior is renormalised after log_prior is added.",
    r".* unless present, ": "'Unless present' is one bet for the whole comparison: with that "
    "probability the effect has the model's prior in every unit and study, and else it is absent "
    "in all.",
    r"\[.* ~ MvNormal": "Slopes that are absent, fixed or given another prior leave the joint "
    "prior of the slopes, which takes the rows and columns of the rest before it inverts them.",
    r".*# likelihood": "The likelihood is the product of the lines so marked, with all its "
    "constants. Elements are independent, unless a distribution is multivariate.",
    r".*logit_p=": "logit_p is the log odds, log(p / (1 - p)).",
    r".*\bsigmoid\(": "sigmoid(x) is 1 / (1 + exp(-x)).",
    r".*\bsoftplus\(": "softplus(x) is log(1 + exp(x)).",
    r".*\blog1mexp\(": "log1mexp(x) is log(1 - exp(x)).",
    r".*\bsecond\(": "second(a, b) is b, broadcast against a.",
    r".*\bset_subtensor\(": "set_subtensor(a[i], b) is a copy of the whole of a, with a[i] = b.",
    r".*\binc_subtensor\(": "inc_subtensor(a[i], b) is a copy of the whole of a, with b added at "
    "each place in i, as often as it occurs.",
    r".*\bCustomDist\(": "CustomDist has the log density logp(value, ...), which takes its "
    "positional arguments after the value. A signature gives their last axes, and the value's.",
    r".*scan\(": "scan is PyTensor's. It calls the step on each row of the sequences, the earlier "
    "states and the other arguments, and stacks the results.",
}
"""What the text needs explained, by the start of a line that calls for it."""
_UNITS = (
    "Each unit has its own data, and its own draw of each variable that is not marked as common."
)


@dataclass(frozen=True, eq=False)
class Specification:
    """A study's likelihood, priors and data, as text and tables.

    Attributes
    ----------
    text : str
        The models, and how each theory changes their priors.
    nulls : mapping
        From each effect that a theory speaks of to its value when it is absent.
    units, observations : int
        The size of the sample. A paradigm's observations are its rows, and any other model's are
        its observed values.
    data : mapping
        From a caption to a table of the arrays that the text names. It is empty if they hold more
        than 5,000 numbers.
    """

    text: str
    nulls: Mapping[str, str]
    units: int
    observations: int
    data: Mapping[str, pd.DataFrame] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> str:
        """Write it as JSON, in which every number keeps all its digits."""
        tables = {
            caption: {
                "levels": list(table.index.names),
                "index": table.index.to_frame().to_numpy(object).tolist(),
                "columns": {name: column.tolist() for name, column in table.items()},
            }
            for caption, table in self.data.items()
        }
        return json.dumps(vars(self) | {"data": tables})

    @classmethod
    def from_json(cls, text: str) -> Specification:
        """Read what `to_json` wrote."""
        stored = json.loads(text)
        tables = {
            caption: pd.DataFrame(x["columns"], index_of(x["index"], x["levels"]))
            for caption, x in stored["data"].items()
        }
        return cls(**stored | {"data": tables})


_WRITTEN: WeakKeyDictionary[Plan, dict[Study, Specification]] = WeakKeyDictionary()
"""A result's record is built again after each further fit."""


def of(plan: Plan, study: Study) -> Specification:
    """Write out one of a plan's studies. It need not have been fitted."""
    known = _WRITTEN.setdefault(plan, {})
    if study not in known:
        with untraced(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            arrays = Arrays(study)
            text = "\n".join(_guarded(partial(_text, plan, study, arrays)))
            known[study] = Specification(
                text,
                _or(partial(_nulls, plan, study), {}),
                len(study.units),
                _or(partial(_observations, plan, study), 0),
                _or(arrays.tables, {}),
            )
    return known[study]


def _or[T](work: Callable[[], T], otherwise: T) -> T:
    try:
        return work()
    except Exception:  # No description may stop a comparison.
        return otherwise


def _guarded(write: Callable[[], list[str]]) -> list[str]:
    try:
        lines = write()
    except Exception as error:  # No description may stop a comparison.
        return [f"<not written: reading this part raised {type(error).__name__}>"]
    return lines


def _names(names: Sequence[Hashable]) -> str:
    return ", ".join(repr(str(x)) for x in names)


def _text(plan: Plan, study: Study, arrays: Arrays) -> list[str]:
    users: dict[int, list[Theory]] = {}
    for theory in plan.theories:
        users.setdefault(id(plan.mechanism(theory, study)), []).append(theory)
    lines, families = list[str](), set[str]()
    for theories in users.values():
        forms, left = dict[tuple[str, ...], list[Hashable]](), list[Hashable]()
        for group in plan.groups(theories[0], [study]):
            if len(forms) < MOST_FORMS:
                own = _guarded(partial(_form, plan, group, theories, arrays, families))
                forms.setdefault(tuple(own), []).extend(group.labels)
            else:
                left += group.labels
        whose = f" of {_names([x.name for x in theories[:MOST_THEORIES]])}" * (len(users) > 1)
        if specified_calls.is_paradigm(mechanism := plan.mechanism(theories[0], study)):
            call = _guarded(lambda: [specified_calls.constructor(mechanism)])
            lines += [
                f"# The paradigm{whose}, which builds the model from a unit's table",
                *call,
                "",
            ]
        for form, labels in forms.items():
            where = f" in the units {_names(labels)}" * (len(labels) < len(study.units))
            lines += [f"# The model{whose}{where}", *form, ""]
        if left:
            lines += [f"<not written: the model{whose} in the units {_names(left)}>", ""]
    key = [x for start, x in _KEY.items() if any(re.match(start, line) for line in lines)]
    key += [_UNITS] * (study.pooling is not None)
    key += [f"{name} {note}" for name, note in NOTES.items() if name in families]
    return [*lines, "# Key", *(f"# {x}" for x in key)]


def _form(
    plan: Plan, group: Group, theories: Sequence[Theory], arrays: Arrays, families: set[str]
) -> list[str]:
    """Write one group's model, and what each theory makes of it."""
    graph, study, data = group.template.graph, group.study, GroupData(arrays, group)
    writer, page, common = Writer(data, data.taken), Page(data.taken), _common(plan, group)
    writer.families = families
    slopes = dict.fromkeys(slopes_of(graph) if _has_joint_slopes(plan, group, theories) else ())
    for name in slopes:
        writer.define(graph.latent[name], joined(identifier(name)))
    likelihood = likelihood_potentials(graph, study.potentials)
    model = notation.statements(graph, writer, data, likelihood, common)
    if slopes:
        place = sum(name not in slopes for name in graph.latent)
        model.insert(place, joint_slopes(graph, writer, range(len(slopes_of(graph)))))
    lines = page.lines(model)
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"<not written: {len(lines) - MOST_LINES:,} more lines>"]
    lines += [f"# {identifier(x)}: {common[x]}" for x in slopes if x in common]
    lines += _axes(group, arrays)
    null, changes = resolve(study.null or {}, graph), list[str]()

    def changed(theory: Theory) -> list[str]:
        own = Changes(graph, writer, null, common)
        found = [*own.of_predictions(resolve(Run(theory, (study,), ()).predictions(study), graph))]
        if (where := plan.conditions[theory].get(group)) is not None:
            found += own.of_where(where)
        return page.continued().lines([*map(_as_line, found)]) or ["# It keeps the model's priors."]

    for theory in theories[:MOST_THEORIES]:
        changes += ["", f"# Theory {theory.name!r}", *_guarded(partial(changed, theory))]
    if len(theories) > MOST_THEORIES:
        more = f"{len(theories) - MOST_THEORIES:,} more theories, whose statements apply alike"
        changes += ["", f"<not written: {more}>"]
    return [*lines, *data.legend(), *changes]


def _as_line(term: Term) -> Term:
    return term if term.kind == "statement" else statement("", term)


def _has_joint_slopes(plan: Plan, group: Group, theories: Sequence[Theory]) -> bool:
    """Tell whether the chain of the slopes' priors is still one multivariate normal."""
    slopes = slopes_of(group.template.graph)
    if not slopes or not isinstance(plan.mechanism(theories[0], group.study), StatesLinearModel):
        return False
    if any(isinstance(x.tie, Varying) and x.tie.effect in slopes for x in plan.levels[group.study]):
        return False
    spoken = resolve(dict.fromkeys(_spoken(plan, group.study)), group.template.graph)
    return not any(x.name in slopes and x.index is not None for x in spoken)


def _common(plan: Plan, group: Group) -> dict[str, str]:
    """Mark the variables that pooling gives one value, which their parents then have too."""
    graph, found = group.template.graph, dict[str, str]()
    named = {**graph.latent, **graph.deterministics}
    for level in sorted(plan.levels[group.study], key=lambda level: level.across_studies):
        mark = "common to " + ("all studies" if level.across_studies else "this study's units")
        for name in (name for name in level.common() if name in named):
            found |= dict.fromkeys([name, *graph.parents(named[name].copy())], mark)
    return found


def _axes(group: Group, arrays: Arrays) -> Iterator[str]:
    """Say which label goes with each position along the free variables' axes."""
    graph, users = group.template.graph, dict[str, list[str]]()
    for name in graph.latent:
        for axis, dim in enumerate(dims := graph.dims.get(name, ())):
            if graph.coords.get(dim):
                own = f"axis {axis} of " * (len(dims) > 1) + identifier(name)
                users.setdefault(dim, []).append(own)
    for dim, names in users.items():
        labels = arrays.listing(dim, dict(enumerate(graph.coords[dim] or ())))
        yield f"# Along {', '.join(names)}: {labels}"


def _spoken(plan: Plan, study: Study) -> list[str]:
    """List the effects that the theories' predictions speak of in a study."""
    # Thousands of theories may share one mapping.
    distinct = {id(plan.tested[theory]): theory for theory in plan.theories}.values()
    return list(dict.fromkeys(name for theory in distinct for name in theory.keys_in(study.name)))


def _nulls(plan: Plan, study: Study) -> dict[str, str]:
    firsts = {plan.groups(theory, [study])[0]: theory for theory in plan.theories}
    groups = dict.fromkeys(g for theory in firsts.values() for g in plan.groups(theory, [study]))
    asked = (key for x in plan.conditions.values() for y in x.values() for key in y.stand_ins)
    found = {}
    for key in dict.fromkeys([*_spoken(plan, study), *asked]):
        for graph in (group.template.graph for group in groups):
            # A hypothesis may speak of a Deterministic, which has no null value.
            if (effect := _or(partial(effects.find, key, graph), None)) is not None:
                null, shape = resolve(study.null or {}, graph), shape_of(graph.latent[effect.name])
                values = null_values(null, effect.name, shape)[effect.index or ...]
                found[key] = str(
                    compact(0 if isinstance(effect, effects.Implied) else values).pieces[0]
                )
                break
    return found


def _observations(plan: Plan, study: Study) -> int:
    """Count a paradigm's rows, or else the observed values."""
    tables = [study.units.original(label) for label in study.units]
    rows = sum(len(x) for x in tables if isinstance(x, pd.DataFrame))
    if any(specified_calls.is_paradigm(plan.mechanism(x, study)) for x in plan.theories):
        return rows
    return sum(map(_observed_values, plan.groups(plan.theories[0], [study]))) or rows


def _observed_values(group: Group) -> int:
    template, count = group.template, 0
    for name, value in template.graph.values.items():
        if (leaf := notation.observed_leaf(value)) in template.inputs:
            count += sum(np.size(row[template.inputs.index(leaf)]) for row in template.data)
        elif leaf is not None or not template.varies([value]):
            count += len(template) * int(np.prod(shape_of(value)))
        else:
            count += sum(
                sample([template.alone(i).values[name]])[0].size for i in range(len(template))
            )
    return count
