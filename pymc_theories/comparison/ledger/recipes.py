"""Write a theory whose hypothesis is text as plain data, from which it can be made again."""

from collections.abc import Mapping
from typing import Any

from pymc_theories.theory import predictions
from pymc_theories.theory.complements import Remainder
from pymc_theories.theory.hypotheses import Complement, Excluded, WithEnds
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.rewrite import is_text
from pymc_theories.theory.theory import Theory

_PLAIN = {
    kind.__name__: kind
    for kind in vars(predictions).values()
    if isinstance(kind, type) and issubclass(kind, predictions.Prediction)
} | {"Likely": Likely}
"""The only classes that a file can name."""


def of(theory: Theory) -> dict[str, Any] | None:
    """Give a theory as JSON values, unless it has no text, or has a part that is code."""
    where, stated = theory.where, theory.predictions
    has_code = theory.model is not None or theory.simulate is not None
    if (
        has_code
        or not is_text(where)
        or any(type(x) not in _PLAIN.values() for x in stated.values())
    ):
        return None
    return {
        "where": [x.text for x in where.excluded] if isinstance(where, Complement) else where,
        "predictions": _written(theory),
        "points": [[x.name, _written(x)] for x in getattr(theory, "points", ())],
    }


def _written(theory: Theory) -> list[Any]:
    return [[key, type(x).__name__, vars(x)] for key, x in theory.predictions.items()]


def _read(written: list[Any]) -> dict[Any, Any]:
    return {
        key if isinstance(key, str) else tuple(key): _PLAIN[kind](**fields)
        for key, kind, fields in written
    }


def theory(entry: Mapping[str, Any]) -> Theory:
    """Make the theory of a ledger's entry again."""
    where = entry["whole"]["where"]
    name, stated, weight = entry["name"], _read(entry["whole"]["predictions"]), entry["weight"]
    if isinstance(where, str):
        return Theory(name, stated, where=where, weight=weight)
    where = Complement(tuple(Excluded(WithEnds.of(text)) for text in where))
    points = tuple(Theory(x, _read(fixed)) for x, fixed in entry["whole"]["points"])
    return Remainder(name, stated, where=where, weight=weight, points=points)
