"""A PyMC model as plain data that is cheap to rewrite."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pymc as pm
import pytensor
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.compile import SharedVariable, view_op
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from pymc_theories.density import internals
from pymc_theories.density.bambi_models import as_pymc
from pymc_theories.density.expressions import is_random, sources, substitute
from pymc_theories.density.formula_terms import ATTRIBUTE, FormulaTerms
from pymc_theories.errors import InvalidModelError

PRIOR_SUFFIX = "__prior__"
"""Ends the name of a Potential that a theory added, which is thereby known to be prior."""

_SECTIONS = ("latent", "observed", "values", "potentials", "deterministics", "data", "dim_lengths")


@dataclass(frozen=True)
class ModelGraph:
    """A model's variables by role and name. Rewriting one never touches the model it came from.

    PyMC's own ``fgraph_from_model`` rejects initial values and nested models, and is slower.
    """

    latent: Mapping[str, Variable]
    observed: Mapping[str, Variable] = field(default_factory=dict)
    values: Mapping[str, Variable] = field(default_factory=dict)
    potentials: Mapping[str, Variable] = field(default_factory=dict)
    deterministics: Mapping[str, Variable] = field(default_factory=dict)
    data: Mapping[str, Variable] = field(default_factory=dict)
    dim_lengths: Mapping[str, Variable] = field(default_factory=dict)
    transforms: Mapping[str, Transform | None] = field(default_factory=dict)
    """Only those that are not PyMC's default for their variable."""
    initvals: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    coords: Mapping[str, tuple[Any, ...] | None] = field(default_factory=dict)
    formula: FormulaTerms = field(default_factory=FormulaTerms)
    """Empty unless the model came from Bambi."""

    @classmethod
    def of(cls, model: pm.Model) -> ModelGraph:
        """Read a PyMC or a Bambi model."""
        if not isinstance(model := as_pymc(model), pm.model.core.BaseModel):
            hint = " Does the function end with `return model`?" * (model is None)
            raise TypeError(f"Expected a pm.Model, not {type(model).__name__}.{hint}")
        for rv in model.observed_RVs:
            if model.rvs_to_transforms[rv] is not None:
                raise InvalidModelError(f"{rv.name!r} is observed, so remove its transform.")

        # pm.Potential renames the variable that it is given, so the model's register is the guide.
        names: dict[Variable, list[str]] = {}
        for name, variable in model.named_vars.items():
            names.setdefault(variable, []).append(name)

        def named(variables: Any) -> dict[str, Variable]:
            return {names[variable].pop(0): variable for variable in variables}

        latent, observed = named(model.free_RVs), named(model.observed_RVs)
        graph = cls(
            latent=latent,
            observed=observed,
            values={name: model.rvs_to_values[rv] for name, rv in observed.items()},
            deterministics=named(model.deterministics),
            data=named(model.data_vars),
            potentials={
                n: x.copy() if is_random(x) else x for n, x in named(model.potentials).items()
            },
            dim_lengths=dict(model.dim_lengths),
            transforms={name: model.rvs_to_transforms[rv] for name, rv in latent.items()},
            initvals={
                name: value
                for name, rv in latent.items()
                if not isinstance(value := model.rvs_to_initial_values[rv], Variable | None)
            },
            dims={name: tuple(dims) for name, dims in model.named_vars_to_dims.items()},
            coords=dict(model.coords),
            formula=getattr(model, ATTRIBUTE, FormulaTerms()),
        )
        if any(hasattr(variable.type, "dims") for variable in graph.variables()):
            from pymc_theories.density.named_dims import lowered  # Imports pymc.dims.

            graph = lowered(graph)
        custom = {
            name: transform
            for name, transform in graph.transforms.items()
            if not _is_default(transform, graph.latent[name])
        }
        return replace(graph, transforms=custom)

    def observations(self) -> dict[Variable, Variable]:
        """Map each observed variable to its data."""
        return {self.observed[name]: value for name, value in self.values.items()}

    def variables(self) -> list[Variable]:
        """List every variable, in the order that `with_variables` takes them."""
        return [variable for section in _SECTIONS for variable in getattr(self, section).values()]

    def with_variables(self, variables: list[Variable]) -> ModelGraph:
        """Put new expressions in the place of every variable."""
        new = iter(variables)
        sections: Any = {s: {name: next(new) for name in getattr(self, s)} for s in _SECTIONS}
        return replace(self, **sections)

    def substitute(self, replacements: Mapping[Variable, Variable]) -> ModelGraph:
        """Replace variables wherever they are used."""
        return self.with_variables(substitute(self.variables(), replacements))

    def redefine(
        self, name: str, expression: Variable, latent: Mapping[str, Variable] | None = None
    ) -> ModelGraph:
        """Make a free variable one of the new ones in `latent`, or an expression of them."""
        latent, old = latent or {}, self.latent[name]
        kept: dict[str, Variable] = {}
        for key, rv in self.latent.items():
            kept |= latent if key == name else {key: rv}
        graph = replace(
            self,
            latent=kept,
            deterministics={
                **self.deterministics,
                **({} if name in latent else {name: expression}),
            },
            transforms={key: value for key, value in self.transforms.items() if key != name},
            initvals={key: value for key, value in self.initvals.items() if key != name},
        )
        # The old variable may live on under another name, inside its own replacement.
        return graph if expression is old else graph.substitute({old: expression})

    def parents(self, *variables: Variable) -> list[str]:
        """Name the free variables that some expressions depend on, however remotely."""
        found = set(sources(x for variable in variables for x in _inputs(variable)))
        return [name for name, rv in self.latent.items() if rv in found]

    def unused_name(self, name: str) -> str:
        """Lengthen a name until no variable or dimension has it."""
        while any(name in getattr(self, section) for section in _SECTIONS):
            name += "_"
        return name

    def to_model(self) -> pm.Model:
        """Build a model that shares nothing mutable with any other."""
        copies = {
            x: pytensor.shared(x.get_value(), name=x.name, shape=x.type.shape)
            if not isinstance(x.type, RandomType)
            else pytensor.tensor.random.shared_rng(seed=None)
            for x in graph_inputs(self.variables())
            if isinstance(x, SharedVariable)
        }
        graph = self.with_variables(substitute(self.variables(), copies, lambda node: True))
        model = pm.Model(model=None)
        if graph.formula.terms:
            setattr(model, ATTRIBUTE, graph.formula)
        for dim, length in graph.dim_lengths.items():
            model.add_coord(dim, graph.coords.get(dim), length=length)
        for name, variable in graph.data.items():
            model.register_data_var(variable, dims=graph.dims.get(name))
        for name, rv in graph.latent.items():
            transform = graph.transforms.get(name, internals.default_transform(rv))
            dims, initval = graph.dims.get(name), graph.initvals.get(name)
            model.register_rv(rv, name, dims=dims, default_transform=transform, initval=initval)
        for name, rv in graph.observed.items():
            rv.name = name
            internals.add_observed(model, rv, graph.values[name], graph.dims.get(name))
        for name, variable in graph.deterministics.items():
            # Downstream nodes use this very variable, so it is named in place where that is safe.
            is_own = variable.owner is not None and variable.name in (None, name)
            variable = variable if is_own and not is_random(variable) else view_op(variable)
            variable.name = name
            model.deterministics.append(variable)
            model.add_named_variable(variable, graph.dims.get(name))
        for name, variable in graph.potentials.items():
            pm.Potential(name, variable, model=model, dims=graph.dims.get(name))
        return model


def _inputs(variable: Variable) -> list[Variable]:
    return list(variable.owner.inputs) if variable.owner else []


def _is_default(transform: Transform | None, rv: Variable) -> bool:
    default = internals.default_transform(rv)
    if default is None and isinstance(rv.owner.op, TruncatedRV):
        return isinstance(transform, IntervalTransform | None)
    if isinstance(default, IntervalTransform) and isinstance(transform, IntervalTransform):
        # Each variable gets its own closure, but PyMC's all come from the same few functions.
        return getattr(transform.args_fn, "__code__", None) is default.args_fn.__code__
    return type(transform) is type(default)


def unnamed_draws(expression: Variable, graph: ModelGraph) -> list[Variable]:
    """List the distributions that an expression uses as values and the model does not name."""
    named = {*graph.latent.values(), *graph.observed.values()}
    draws = [x for x in sources([expression], stop=named) if is_random(x) and x not in named]
    parts = {part for draw in draws for part in internals.components(draw)}
    return [draw for draw in draws if draw not in parts]
