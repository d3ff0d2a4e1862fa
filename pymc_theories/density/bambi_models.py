"""Make a PyMC model from a Bambi model. Bambi is optional, and only its user ever imports it."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import Any

import numpy as np
import pymc as pm

from pymc_theories.density import internals
from pymc_theories.density.formula_terms import (
    ATTRIBUTE,
    Coding,
    FormulaTerm,
    FormulaTerms,
    Weights,
)
from pymc_theories.errors import InvalidModelError, composed, fold, quoted

_MOST_SUBSETS = 1024
"""How many sets of terms are tried as those that an intercept's prior was scaled beside."""
_ROUNDING = 1e-12


def is_bambi(model: Any) -> bool:
    """Tell whether something is a Bambi model, without importing Bambi."""
    return isinstance(model, getattr(sys.modules.get("bambi"), "Model", ()))


def as_pymc(model: Any) -> Any:
    """Build a copy of a Bambi model as it now stands. Anything else is passed through."""
    if not is_bambi(model):
        return model
    terms, own = _read(model), internals.bambi_copy(model)
    # Bambi's model would otherwise become a part of any model in context.
    with pm.Model(model=None):
        own.build()
    setattr(own.backend.model, ATTRIBUTE, terms)
    return own.backend.model


def _read(model: Any) -> FormulaTerms:
    from bambi.families.univariate import Gaussian, StudentT

    automatic = list(_automatic(model))
    addresses = {name: address for name, address, _ in automatic}
    # Bambi scales the mean's terms and a constant sigma, and leaves other parameters as they are.
    is_scaled = model.auto_scale and isinstance(model.family, Gaussian | StudentT)
    by_outcome = [
        x for x, keys in addresses.items() if is_scaled and len(keys) == 1 and keys != ("nu",)
    ]
    _check_scales(model, {name: prior for name, _, prior in automatic}, by_outcome)
    responses, centres = _responses(model), dict(_centres(model))
    terms = [
        found
        for part in model.conditional_parameters.values()
        for term in _linear_terms(part)
        for found in _described(term, responses)
    ]
    predictors = [
        x
        for part in model.conditional_parameters.values()
        for term in _linear_terms(part)
        for x in _predictors(term)
    ]
    is_relative = bool(centres) or any(_has_state(getattr(x, "call", None)) for x in predictors)
    remarks = dict.fromkeys(
        [*_dropped_rows(model), *_similar_levels(predictors), *_unused_levels(predictors)]
    )
    return FormulaTerms(
        tuple(terms),
        tuple(addresses),
        tuple(by_outcome),
        is_relative,
        tuple(remarks),
        centres,
        addresses,
    )


def _linear_terms(part: Any) -> list[Any]:
    intercept = [] if part.intercept_term is None else [part.intercept_term]
    return [*intercept, *part.common_terms.values(), *part.group_specific_terms.values()]


def _variable(term: Any) -> str:
    return composed(term.alias or term.name)


def _is_grouped(term: Any) -> bool:
    return hasattr(term, "grouper")


def _spread(term: Any) -> str | None:
    """Name the random standard deviation of a group-specific term, if it has one."""
    if _is_grouped(term) and hasattr(term.prior.args.get("sigma"), "args"):
        return composed(f"{_variable(term)}_{term.hyperprior_alias.get('sigma', 'sigma')}")
    return None


def _predictors(term: Any) -> list[Any]:
    """List the variables and calls that a term is made of, with any grouping factors."""
    parts = [term.term.expr, term.term.factor] if _is_grouped(term) else [term.term]
    return [x for part in parts for x in getattr(part, "components", ())]


def _has_state(call: Any) -> bool:
    """Tell whether an expression holds a transformation that is fitted to the data, as scale is."""
    inner = [*getattr(call, "args", ()), *getattr(call, "kwargs", {}).values()]
    return getattr(call, "stateful_transform", None) is not None or any(map(_has_state, inner))


def _described(term: Any, responses: tuple[Coding, ...]) -> Iterator[FormulaTerm]:
    columns = term.term.expr if _is_grouped(term) else term.term
    codings = (*filter(None, map(_coding, getattr(columns, "components", ()))), *responses)
    groups = (_plain(term.groups),) if _is_grouped(term) else ()
    yield FormulaTerm(composed(term.name), _variable(term), (*groups, *codings), _spread(term))
    if spread := _spread(term):
        # The spread of a reference level is zero too, but that of a sum is no sum of spreads.
        own = (Coding(x.size, tuple(y for y in x.levels if _is_simple(y[1]))) for x in codings)
        yield FormulaTerm(composed(f"{term.name}_sigma"), spread, tuple(own))


def _is_simple(weights: Weights) -> bool:
    return [weight for _, weight in weights] in ([], [1.0])


def _plain(labels: Iterable[Any], others: Iterable[tuple[Any, Weights]] = ()) -> Coding:
    """Code labels that have a coefficient each, beside `others` that have none of their own."""
    own = [(label, ((i, 1.0),)) for i, label in enumerate(labels)]
    return Coding(len(own), tuple((composed(str(x)), weights) for x, weights in [*own, *others]))


def _coding(predictor: Any) -> Coding | None:
    if (contrast := predictor.contrast_matrix) is None:
        width = predictor.value.shape[1] if predictor.value.ndim == 2 else 1
        return _plain(range(width)) if width > 1 else None
    # Without an intercept, sum coding has a column for the mean, which is no level's effect.
    matrix = contrast.matrix * ~(contrast.matrix == 1).all(0)
    rows = {
        str(level): tuple((int(i), float(row[i])) for i in np.flatnonzero(row))
        for level, row in zip(predictor.levels, matrix, strict=True)
    }
    # A coding of the user's own may label a contrast by a level. Then only its labels are safe.
    if any(rows.pop(x, ((i, 1.0),)) != ((i, 1.0),) for i, x in enumerate(contrast.labels)):
        rows = {}
    return _plain(contrast.labels, rows.items())


def _responses(model: Any) -> tuple[Coding, ...]:
    """Code the categories of the outcome, where each but a reference has its own coefficients."""
    response = model.response_term
    return tuple(
        _plain(labels, [(x, ()) for x in response.levels or () if x not in labels])
        for labels in response.coords.values()
    )


def _centres(model: Any) -> Iterator[tuple[str, dict[str, tuple[float, ...]]]]:
    for part in model.conditional_parameters.values() if model.center_predictors else ():
        if part.intercept_term is not None and part.common_terms:
            means = {_variable(x): np.ravel(x.data.mean(0)) for x in part.common_terms.values()}
            yield _variable(part.intercept_term), {n: tuple(x.tolist()) for n, x in means.items()}


def _automatic(model: Any) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yield each free variable whose prior Bambi chose, its keys in ``priors=``, and that prior.

    Bambi marks them, but ``set_priors`` wipes every mark and keeps the scaled values. So they are
    also known by their values, which a copy works out afresh.
    """
    fresh, marked = internals.with_bambi_defaults(model), model
    if internals.has_later_priors(model):
        marked = internals.with_bambi_defaults(model, later=True)

    def is_open(holder: Any) -> bool:
        return getattr(holder.prior, "auto_scale", False)

    for name, own in model.marginal_parameters.items():
        if is_open(marked.parameters[name]) and _is_equal(own.prior, fresh.parameters[name].prior):
            yield _variable(own), (name,), own.prior
    for name, part in model.conditional_parameters.items():
        terms = (_linear_terms(x.parameters[name]) for x in (model, fresh, marked))
        options = [(own, new) for own, new, mark in zip(*terms, strict=True) if is_open(mark)]
        same = {own.name for own, new in options if _is_equal(own.prior, new.prior)}
        for own, new in options:
            is_scaled = model.auto_scale and part.is_parent and own.kind == "intercept"
            if own.name in same or (is_scaled and _is_scaled_intercept(own, new, fresh, same)):
                address = (own.term.name,) if part.is_parent else (name, own.term.name)
                yield _spread(own) or _variable(own), address, _scaled(own)


def _scaled(term: Any) -> Any:
    """Give the part of a term's automatic prior that holds its scale."""
    return term.prior.args["sigma"] if _is_grouped(term) else term.prior


def _is_scaled_intercept(own: Any, new: Any, fresh: Any, automatic: set[str]) -> bool:
    """Tell whether an intercept's prior is Bambi's, beside terms of which the user set some.

    It is widened by each term whose prior was automatic when the model was made.
    """
    every, found = fresh.scaler.priors, False
    unknown = [name for name in every if name not in automatic]
    for choice in islice(product((False, True), repeat=len(unknown)), _MOST_SUBSETS):
        counted = automatic | {name for name, x in zip(unknown, choice, strict=True) if x}
        fresh.scaler.priors = {name: x for name, x in every.items() if name in counted}
        scale = "scale_group_specific" if _is_grouped(new) else "scale_intercept"
        getattr(fresh.scaler, scale)(new)
        if found := _is_equal(own.prior, new.prior):
            break
    fresh.scaler.priors = every
    return found


def _is_equal(own: Any, new: Any) -> bool:
    """Compare a prior, or one of its arguments, with one that Bambi has just chosen."""
    if hasattr(new, "args") and isinstance(new.args, Mapping):
        is_alike = type(own) is type(new) and (own.name, own.dist) == (new.name, new.dist)
        is_alike = is_alike and own.args.keys() == new.args.keys()
        return is_alike and all(_is_equal(own.args[key], x) for key, x in new.args.items())
    if not all(isinstance(x, np.ndarray | float) for x in (own, new)):
        return own is new
    # Building a model of a categorical outcome repeats each argument along a last axis.
    own = own[:, 0] if np.ndim(own) == 2 and (own == own[:, :1]).all() else own
    return np.shape(own) == np.shape(new) and np.allclose(own, new, _ROUNDING, 0, equal_nan=True)


def _check_scales(model: Any, automatic: Mapping[str, Any], by_outcome: list[str]) -> None:
    """Refuse automatic priors that the data have left without a width."""
    scales = {name: x.args["sigma"] for name, x in automatic.items() if "sigma" in x.args}
    outcome = model.response_term
    if by_outcome and not np.ptp(outcome.data):
        raise InvalidModelError(
            f"The outcome {outcome.name!r} is constant, and Bambi scales its automatic priors by "
            f"the outcome's spread. Set the priors of {quoted(by_outcome)} with priors=."
        )
    if by_outcome and not np.isfinite(outcome.data).all():
        raise InvalidModelError(
            f"The outcome {outcome.name!r} holds an infinite value or an open bound, so Bambi "
            f"cannot scale its automatic priors. Set those of {quoted(by_outcome)} with priors=."
        )
    if lost := [name for name, x in scales.items() if not np.isfinite(x).all()]:
        raise InvalidModelError(
            f"Bambi's automatic prior for {quoted(lost)} is infinitely wide, because a column of "
            "the design is constant, as that of an empty cell or an unused level is. Drop the "
            "term or the level, or set the prior with priors=."
        )


def _dropped_rows(model: Any) -> Iterator[str]:
    if len(model.data) > model.response_term.shape[0]:
        gaps = [name for name, column in model.data.items() if column.isna().any()]
        yield (
            f"Bambi dropped rows with missing values, as dropna=True asks. The gaps are in "
            f"{quoted(gaps)}."
        )


def _similar_levels(predictors: Iterable[Any]) -> Iterator[str]:
    """Refuse levels that differ only in spaces, and point out those that differ only in case."""
    for predictor in (x for x in predictors if x.contrast_matrix is not None):
        first: dict[str, str] = {}
        for level in map(str, predictor.levels):
            if (other := first.setdefault(fold(level), level)) != level:
                found = f"Bambi takes {other!r} and {level!r} for two levels of {predictor.name!r}."
                if composed(other.split()) == composed(level.split()):
                    raise InvalidModelError(f"{found} Spell the label one way.")
                yield f"{found} If they are one, spell it one way."


def _unused_levels(predictors: Iterable[Any]) -> Iterator[str]:
    """Point out levels without rows, which an ordered column keeps after rows are selected."""
    for predictor in (x for x in predictors if x.contrast_matrix is not None):
        rows = zip(predictor.levels, predictor.contrast_matrix.matrix, strict=True)
        seen = {row.tobytes() for row in predictor.value}
        if unused := [x for x, row in rows if row.tobytes() not in seen]:
            yield (
                f"No row has the level {quoted(unused)} of {predictor.name!r}, but Bambi keeps it, "
                "even as the reference. Drop it with remove_unused_categories()."
            )
