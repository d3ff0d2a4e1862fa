"""A theory: a name, and predictions about the effects of a model."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import reduce
from numbers import Real
from operator import and_
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.core import BaseModel
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from pymc_theories.density.bambi_models import as_pymc
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.errors import check_name, composed, quoted, suggestion
from pymc_theories.theory import automatic, effects, levels
from pymc_theories.theory.authorship import Annotation, read_authors, read_rationale
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.hypotheses import Complement, Hypothesis, asked
from pymc_theories.theory.predictions import (
    check_prediction,
    describe,
    describe_draw,
    numbers_text,
    plain_numbers,
)
from pymc_theories.theory.rewrite import Traced, UnknownNameError, Where, condition, rewrite

type Key = str | tuple[str, str]
type Builder = Callable[[Any], pm.Model]
type Mechanism = pm.Model | Builder
type Simulator = Callable[[Any, Mapping[str, Any], np.random.Generator], Any]

HOLDS = "holds"
"""The stance of a theory on its own hypothesis."""


def key_text(key: Key) -> str:
    """Write a prediction's key as one label."""
    return key if isinstance(key, str) else f"{key[1]} in {key[0]}"


def detach(*holders: Any) -> None:
    """Give distributions and finished models copies of the arrays that they were made from.

    PyTensor keeps the caller's own arrays, which the caller may go on to change.
    """
    variables = [x for x in holders if isinstance(x, Variable)]
    for model in (x for x in holders if isinstance(x, BaseModel)):
        variables += [*model.named_vars.values(), *model.rvs_to_values.values()]
    for x in graph_inputs(variables):
        if isinstance(x, Constant) and isinstance(x.data, np.ndarray):
            x.data = x.data.copy("K")


@dataclass(frozen=True, eq=False, repr=False)
class Theory:
    """A name, and predictions about the free variables of a model.

    Parameters
    ----------
    name : str
    predictions : mapping, optional
        From a key to a prediction such as ``Positive()``, ``Likely(0.2, 0.5)``, a
        ``pm.X.dist(...)`` or a pymc-extras ``Prior``. A key is ``"name"``, one element
        ``"name[label]"``, or either of these scoped to a study, ``("study", "name")``. The narrower
        key wins. What is not mentioned keeps the model's own prior.
    where : str or callable, optional
        A hypothesis about several effects, as in ``"m[a] = m[b] > m[c]"``: sums of effects,
        elements and numbers, joined by ``=``, ``<``, ``>`` and ``&``. An equality conditions the
        prior on it. A function can state any region, as in ``lambda v: v["a"] > v["b"] ** 2``.
    model : pymc.Model, bambi.Model, callable or mapping, optional
        A mechanism of the theory's own, in place of the study's model; or a mapping from the names
        of studies to such mechanisms.
    simulate : callable or mapping, optional
        The closed-loop simulator of that mechanism, as for `Study`; or one for each study.
    weight : float
        The theory's prior weight. Prior probabilities are the weights divided by their sum, so
        they are equal by default. No evidence or Bayes factor depends on it.
    authors : str or list of str, optional
        Who makes the bet. It is kept as a tuple.
    rationale : str, optional
        Why, in their own words. Reports show both. Neither alters a fingerprint or a number.

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> pmt.Theory("sharper", {"slope": pmt.Positive(), "shift": pm.Normal.dist(0, 0.1)})
    Theory 'sharper'
      slope: positive
      shift: Normal(0, 0.1)
    """

    name: str
    predictions: Mapping[Key, Any] = field(default_factory=dict)
    where: Where | None = field(default=None, kw_only=True)
    model: Mechanism | Mapping[str, Mechanism] | None = field(default=None, kw_only=True)
    simulate: Simulator | Mapping[str, Simulator] | None = field(default=None, kw_only=True)
    weight: float = field(default=1.0, kw_only=True)
    _: KW_ONLY
    authors: Annotation[tuple[str, ...]] = Annotation(())  # noqa: RUF009
    rationale: Annotation[str] = Annotation("")  # noqa: RUF009

    def __post_init__(self) -> None:
        check_name("theory", self.name)
        object.__setattr__(self, "authors", read_authors(self.authors, self.name))
        object.__setattr__(self, "rationale", read_rationale(self.rationale, self.name))
        is_number = isinstance(self.weight, Real) and not isinstance(self.weight, bool)
        if not (is_number and 0 < self.weight < np.inf):
            raise ValueError(
                f"The weight of {self.name!r} must be a positive, finite number, not "
                f"{self.weight!r}. To give a theory no weight, leave it out."
            )
        object.__setattr__(self, "weight", float(self.weight))
        if not isinstance(self.predictions or {}, Mapping):
            raise TypeError(
                f"The predictions of {self.name!r} must be a mapping from effect to prediction."
            )
        object.__setattr__(self, "predictions", self.predictions or {})
        for name in ("name", "predictions", "model", "simulate"):
            value = getattr(self, name)
            object.__setattr__(
                self, name, composed(dict(value) if isinstance(value, Mapping) else value)
            )
        if isinstance(self.model, Mapping):
            object.__setattr__(self, "model", {x: as_pymc(y) for x, y in self.model.items()})
        object.__setattr__(self, "model", as_pymc(self.model))
        mechanisms = self.model.values() if isinstance(self.model, Mapping) else [self.model]
        detach(*self.predictions.values(), *mechanisms)
        for key, prediction in self.predictions.items():
            parts = key if isinstance(key, tuple) and len(key) == 2 else (key,)
            if not all(isinstance(part, str) for part in parts):
                raise TypeError(f"A prediction's key is 'name' or ('study', 'name'), not {key!r}.")
            check_prediction(prediction, repr(key))
        if isinstance(self.where, str):
            object.__setattr__(self, "where", Hypothesis.of(self.where))
        elif not (self.where is None or callable(self.where)):
            raise TypeError(
                "where= takes text, such as 'a > b', or a function, such as lambda v: v['a'] > "
                "v['b']."
            )

    def __repr__(self) -> str:
        lines = [f"{key_text(key)}: {describe(x)}" for key, x in self.predictions.items()]
        if self.where is not None:
            lines.append(f"where {where_text(self.where)}")
        if self.model is not None:
            own = f" in {quoted(self.model)}" if isinstance(self.model, Mapping) else ""
            lines.append(f"a mechanism of its own{own}")
        weight = [f"prior weight {numbers_text(self.weight)}"] * (self.weight != 1)
        lines = lines or ["the model's own priors"]
        return "\n  ".join([f"Theory {self.name!r}", *lines, *weight])

    def statements(self) -> dict[Key, str]:
        """Put each prediction in words. A hypothesis that is text counts as one, and is its key."""
        said = {key: describe(x) for key, x in self.predictions.items()}
        return said | ({str(self.where): HOLDS} if isinstance(self.where, Hypothesis) else {})

    def keys_in(self, study: str | None) -> dict[str, Key]:
        """Map each effect that the theory speaks of in a study to the key that does so."""
        general: dict[str, Key] = {key: key for key in self.predictions if isinstance(key, str)}
        return general | {
            key[1]: key
            for key in self.predictions
            if not isinstance(key, str) and key[0] == composed(study)
        }

    def mechanism(self, study: str | None) -> Mechanism | None:
        """Give the theory's own mechanism for a study, if it has one."""
        return self.model.get(composed(study)) if isinstance(self.model, Mapping) else self.model  # type: ignore[arg-type]

    def check(self, graph: ModelGraph, null: Mapping[str, Any], study: str | None) -> None:
        """Refuse a model in which the theory would not mean what it says. By default none is."""

    def apply(
        self,
        model: pm.Model | None = None,
        *,
        null: Mapping[str, Any] | None = None,
        study: str | None = None,
    ) -> pm.Model:
        """Make a new model that has the theory's priors.

        Parameters
        ----------
        model : pymc.Model or bambi.Model, optional
            By default the model in context. It is left unchanged.
        null : mapping, optional
            The value of each effect when it is absent, where that is not 0.
        study : str, optional
            The study that the model belongs to. Predictions about effects of other studies are
            then passed over; without it, every prediction must fit this model.

        Returns
        -------
        pymc.Model
            An ordinary model, for ``pm.sample`` and `evidence`. A fixed effect is a Deterministic.
        """
        graph = ModelGraph.of(pm.modelcontext(model))
        if study is None and (
            scoped := [key for key in self.predictions if not isinstance(key, str)]
        ):
            raise ValueError(f"{scoped[0]!r} is scoped to a study. Say which this is, with study=.")
        keys, where = self.keys_in(study), self.where
        missing = [name for name in keys if effects.find(name, graph) is None]
        if where is not None and (unknown := missing_name(where, graph)) is not None:
            missing, where = [*missing, unknown], None
        for name in missing:
            if (
                study is None
                or keys.get(name, name) != name
                or effects.near_match(name, graph, keys)
            ):
                known = effects.candidates(name, graph)
                raise ValueError(
                    f"The model has no effect {name!r}. {suggestion(name, known)}"
                    + pointing_at(self.where, name)
                )
        stated = {name: self.predictions[key] for name, key in keys.items()}
        levels.check(stated, null or (), graph)
        self.check(graph, null or {}, study)
        rewritten = rewrite(graph, resolve(stated, graph), where, resolve_null(null or {}, graph))
        named = Traced.of(where, graph).stand_ins if where and graph.formula.centres else ()
        for note in levels.centring_notes(stated, named, graph):
            warnings.warn(note, UserWarning, stacklevel=2)
        rewritten = replace(rewritten, formula=automatic.remaining(stated, graph))
        return _with_valid_start(rewritten).to_model()

    def factory(
        self,
        build: Builder | None = None,
        *,
        null: Mapping[str, Any] | None = None,
        study: str | None = None,
    ) -> Builder:
        """Make a function from data to the theory's model.

        Parameters
        ----------
        build : callable, optional
            From data to a model. By default the theory's own mechanism.
        null, study
            As for `apply`.
        """
        builder = build or self.mechanism(study)
        if not callable(builder):
            raise TypeError("factory takes a function from data to a pm.Model.")
        return lambda *data, **more: self.apply(builder(*data, **more), null=null, study=study)


def resolve(by_key: Mapping[str, Any], graph: ModelGraph) -> dict[Effect, Any]:
    """Key a mapping by the effects that a model has, and drop the rest."""
    found: dict[Effect, str] = {}
    for key in by_key:
        if (effect := effects.find(key, graph)) is None or isinstance(effect, effects.Implied):
            continue
        if found.setdefault(effect, key) != key:
            raise ValueError(f"{found[effect]!r} and {key!r} name the same effect. Keep one.")
    return {effect: by_key[key] for effect, key in found.items()}


def resolve_null(null: Mapping[str, Any], graph: ModelGraph) -> dict[Effect, Any]:
    """Key null values by effect. Every one must be in the model."""
    for name in null:
        if effects.find(name, graph) is None:
            raise ValueError(
                f"null names {name!r}, which the model lacks. {suggestion(name, graph.latent)}"
            )
    return resolve({name: plain_numbers(value, "null") for name, value in null.items()}, graph)


def missing_name(where: Where, graph: ModelGraph) -> str | None:
    """Find a key that a `where` function needs and a model lacks."""
    try:
        condition(where, graph, graph)
    except UnknownNameError as error:
        return str(error.args[0])
    return None


def pointing_at(where: Where | None, key: str) -> str:
    """Mark a key in the text of a `where`, if it has one, to end a message."""
    return where.pointing_at(key) if isinstance(where, Hypothesis | Complement) else ""


def where_text(where: Where) -> str:
    """Write a `where` function's condition, by tracing it on stand-ins for the variables."""
    if isinstance(where, Hypothesis | Complement):
        return re.sub(r"\s", " ", str(where))

    class StandIns(dict[str, Variable]):
        def __init__(self, ndim: int) -> None:
            self.shape = (None,) * ndim

        def __missing__(self, key: str) -> Variable:
            return self.setdefault(key, pt.TensorType("float64", self.shape)(key))

    for ndim in range(3):
        try:
            result = asked(where, variables := StandIns(ndim))
            parts = result if isinstance(result, list | tuple) else [result]
            names = {x: key for key, x in variables.items()}
            text = describe_draw(reduce(and_, parts), names)
            return text[1:-1] if text.startswith("(") else text
        except IndexError, TypeError, ValueError, AttributeError:
            continue
    return getattr(where, "__name__", "a condition")


def _with_valid_start(graph: ModelGraph) -> ModelGraph:
    """Start PyMC's samplers inside the restrictions that Potentials impose."""
    barriers = [x for name, x in graph.potentials.items() if name.endswith(PRIOR_SUFFIX)]
    names = graph.parents(*barriers)
    if not names:
        return graph
    variables = [graph.latent[name] for name in names]
    checks = [(-np.inf < x).all() for x in barriers]
    for name, rv in zip(names, variables, strict=True):
        if (transform := graph.transforms.get(name)) is not None:
            checks.append((abs(transform.forward(rv, *rv.owner.inputs)) < np.inf).all())
    try:
        results = sample([*variables, *checks], 20_000)
    except NotImplementedError:
        return graph
    for row in np.flatnonzero(np.all(results[len(names) :], 0))[:1]:
        starts = {name: draws[row].copy() for name, draws in zip(names, results, strict=False)}
        return replace(graph, initvals={**graph.initvals, **starts})
    return graph
