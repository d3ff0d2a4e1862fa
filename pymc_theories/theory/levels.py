"""Read keys that name a Bambi model's terms and levels as its formula does."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density.formula_terms import FormulaTerm, Weights
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory.predictions import (
    Absent,
    Agnostic,
    Exactly,
    Prediction,
    Present,
    describe,
)


@dataclass(frozen=True)
class Named:
    """A whole term, or with `weights` one of its levels."""

    term: FormulaTerm
    weights: Weights | None = None

    @property
    def is_implied(self) -> bool:
        """Whether it is a level without a coefficient of its own."""
        return self.weights is not None and [x for _, x in self.weights] != [1.0]

    def value(self, variables: Mapping[str, Variable]) -> Variable:
        """Write its effect as an expression of a model's variables."""
        whole = variables[self.term.variable]
        if self.weights is None:
            return whole
        parts = [whole.ravel()[i] * weight for i, weight in self.weights]
        return pt.add(*parts) if parts else pt.constant(np.float64(0))


def named(key: str, graph: ModelGraph) -> Named | None:
    """Find the term or the level that a key names, if the model came from a formula."""
    if not (formula := graph.formula).terms:
        return None
    known = {*graph.latent, *graph.deterministics}
    # A term may hold brackets itself, so try each place where the labels could begin.
    for cut in [len(key), *(m.start() for m in re.finditer(r"\[", key) if key.endswith("]"))]:
        if (term := formula.term(key[:cut])) is not None and term.variable in known:
            if cut == len(key):
                return Named(term)
            if (weights := term.cell(key[cut + 1 : -1])) is not None:
                return Named(term, weights)
    return None


def implied_keys(name: str, graph: ModelGraph) -> list[str]:
    """List the keys of a factor's levels that have no coefficient."""
    if (term := graph.formula.term(name)) is None or len(term.codings) != 1:
        return []
    return [f"{name}[{x}]" for x, own in term.codings[0].levels if Named(term, own).is_implied]


def check_spellings(keys: Iterable[str], graph: ModelGraph) -> None:
    """Refuse two spellings of one term or level, which a result would list as two effects."""
    first: dict[Named, str] = {}
    for key in keys:
        if (found := named(key, graph)) is not None:
            term = key if found.weights is None else key.rpartition("[")[0].rstrip()
            for thing, text in [(Named(found.term), term), (found, key)][: 2 - found.is_implied]:
                if first.setdefault(thing, text) != text:
                    raise ValueError(
                        f"{first[thing]!r} and {text!r} name the same effect. Spell it one way."
                    )


def check(predictions: Mapping[str, Any], null: Iterable[str], graph: ModelGraph) -> None:
    """Refuse a prediction about a level, or a group-specific term, that has no prior of its own."""
    for key in null:
        if (found := named(key, graph)) is not None and found.is_implied:
            raise ValueError(f"null names {key!r}, a level that has no coefficient. Leave it out.")
    for key, prediction in predictions.items() if graph.formula.terms else ():
        if (found := named(key, graph)) is None:
            continue
        term = found.term
        if found.weights == () and not _holds_at_zero(prediction):
            raise ValueError(
                f"{key!r} is a reference level. Its effect is exactly 0, so it cannot be "
                f"{describe(prediction)}. Predict the other levels, which are differences from "
                "it; or give each level a coefficient, as in 'y ~ 0 + factor'."
            )
        if found.weights and found.is_implied:
            raise ValueError(
                f"{key!r} has no coefficient of its own: under this coding, the other "
                "coefficients decide it. Restrict it with where=."
            )
        is_switch = found.weights is None and isinstance(prediction, Absent | Present | Agnostic)
        is_offset = term.spread is not None and term.variable not in graph.latent
        if is_offset and not is_switch and not found.is_implied:
            raise ValueError(
                f"Bambi writes {term.variable!r} as {term.spread!r} times standard offsets, so "
                f"{key!r} has no prior of its own. Predict {term.spread!r}, restrict it with "
                "where=, or give the Bambi model noncentered=False."
            )


@contextmanager
def explained(keys: Iterable[str], graph: ModelGraph) -> Iterator[None]:
    """Make an error about a hypothesis say which of its keys are reference levels."""
    try:
        yield
    except ValueError as error:
        for key in (key for key in keys if (x := named(key, graph)) and x.weights == ()):
            error.args = (f"{error}\n{key!r} is a reference level, so its effect is exactly 0.",)
        raise


def _holds_at_zero(prediction: Any) -> bool:
    if isinstance(prediction, Exactly):
        return not np.any(prediction.value)
    is_region = isinstance(prediction, Prediction) and prediction.bounds(0.0) is not None
    return isinstance(prediction, Absent) or (is_region and prediction.allows(np.zeros(())).all())


def centring_notes(
    predictions: Mapping[str, Any], others: Iterable[str], graph: ModelGraph
) -> list[str]:
    """Say what a centred intercept is, if predictions or `others` may mean the formula's.

    A distribution needs no such note, since it means just what it would in Bambi's ``priors=``.
    """
    keys = [*(key for key, x in predictions.items() if isinstance(x, Prediction)), *others]
    spoken = {x.term.variable for key in keys if (x := named(key, graph)) is not None}
    return [
        f"Bambi centres the predictors, so {name!r} is here the value at their means, and not at "
        "zero or at the reference levels. For the latter, give it center_predictors=False."
        for name in graph.formula.centres
        if name in spoken
    ]
