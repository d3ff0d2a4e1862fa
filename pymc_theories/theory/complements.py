"""The theory that none of some others holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.errors import quoted
from pymc_theories.theory.hypotheses import Complement, Excluded, Hypothesis, check_room
from pymc_theories.theory.parsing import written
from pymc_theories.theory.predictions import (
    Absent,
    Agnostic,
    Decreasing,
    Exactly,
    Increasing,
    Prediction,
    Present,
    describe,
)
from pymc_theories.theory.theory import Key, Theory, key_text, where_text


def complement(
    theories: Theory | Iterable[Theory], name: str = "complement", *, weight: float = 1.0
) -> Theory:
    """Make the theory that none of some hypotheses holds.

    Its prior is the model's own, restricted to what lies outside all of them. They may overlap. One
    that has an equality, `Absent` or `Exactly` has no mass, and so takes nothing away.

    Parameters
    ----------
    theories : Theory or list of Theory
        Each one's hypothesis is its ``where`` together with its regions and orders. Distributions,
        hedges and mechanisms must be the same in all, and the complement has them too.
    name : str
    weight : float
        As for `Theory`.

    Returns
    -------
    Theory

    Raises
    ------
    ValueError
        If the hypotheses leave nothing over.

    Examples
    --------
    >>> import pymc_theories as pmt
    >>> pmt.complement([pmt.Theory("rises", where="a < b < c")], name="does not")
    Theory 'does not'
      where not (a < b < c)
    """
    listed = list(theories) if isinstance(theories, Iterable) else [theories]
    if not listed or not all(isinstance(x, Theory) for x in listed):
        raise TypeError("complement takes a list of one or more pmt.Theory.")
    points = [
        x for x in listed if any(isinstance(p, Absent | Exactly) for p in x.predictions.values())
    ]
    # An effect that one theory fixes needs no prior there, so the others say what its prior is.
    first, *others = [x for x in listed if x not in points] or listed
    for other in others:
        ours, theirs = ({k: describe(p) for k, p in _background(x).items()} for x in (first, other))
        if ours != theirs or other.model != first.model:
            keys = quoted(sorted({key_text(k) for k, _ in ours.items() ^ theirs.items()}))
            raise ValueError(
                f"{first.name!r} and {other.name!r} differ in {keys or 'their mechanisms'}, so "
                "they are not parts of one prior. Give them the same distributions and mechanism."
            )
    where = Complement(tuple(_excluded(x) for x in listed if x not in points))
    # A prediction may be about a whole vector, so only a model can show whether those leave room.
    plain = (x.where for x in listed if x.predictions.keys() == _background(x).keys())
    check_room([x for x in plain if isinstance(x, Hypothesis)])
    return Theory(
        name,
        _background(first),
        where=where if where.excluded else None,
        model=first.model,
        simulate=first.simulate,
        weight=weight,
    )


def _background(theory: Theory) -> dict[Key, Any]:
    """Pick the predictions that set the prior, and do not restrict it."""
    return {
        key: x
        for key, x in theory.predictions.items()
        if isinstance(x, Agnostic) or not isinstance(x, Prediction)
    }


def _excluded(theory: Theory) -> Excluded:
    texts: list[str] = [theory.where] if isinstance(theory.where, Hypothesis) else []
    functions = [theory.where] if theory.where and not texts else []
    stated = {k: x for k, x in theory.predictions.items() if k not in _background(theory)}
    for key, prediction in sorted(stated.items(), key=lambda item: key_text(item[0])):
        if isinstance(prediction, Present):
            continue
        if not isinstance(key, str) or any(
            key_text(other).startswith(f"{key}[") for other in theory.predictions
        ):
            raise ValueError(
                f"{theory.name!r} restricts {key_text(key)!r} in only some studies or elements, "
                "which has no plain complement. State that with where=."
            )
        ends = prediction.bounds(0.0)
        if ends is None or prediction.is_outside or any(map(np.ndim, ends)):
            functions.append(_Meets(key, prediction))
        else:
            lower, upper = (f"{x + 0.0!r}".removesuffix(".0") for x in ends)
            sides = [lower] * (lower != "-inf") + [written(key)] + [upper] * (upper != "inf")
            texts += [" < ".join(sides)] * (len(sides) > 1)
    if not texts and not functions:
        raise ValueError(
            f"{theory.name!r} restricts nothing, so it always holds and leaves nothing over. Leave "
            "it out of the complement."
        )
    words = " & ".join(str(x) if isinstance(x, _Meets) else where_text(x) for x in functions)
    return Excluded(Hypothesis.of(" & ".join(texts)) if texts else None, tuple(functions), words)


@dataclass(frozen=True)
class _Meets:
    """The condition that an effect lies in a region or an order."""

    key: str
    prediction: Prediction

    def __str__(self) -> str:
        return f"{self.key} is {self.prediction}"

    def __call__(self, variables: Any) -> Variable:
        if isinstance(self.prediction, Increasing | Decreasing):
            steps = pt.diff(variables.levels(self.key), axis=-1)
            return steps > 0 if isinstance(self.prediction, Increasing) else steps < 0
        x, (lower, upper) = variables[self.key], map(np.array, self.prediction.bounds(0.0) or ())
        inside = (x >= lower) & (x <= upper)
        return ~inside if self.prediction.is_outside else inside
