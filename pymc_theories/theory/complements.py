"""The theory that none of some others holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density.atoms import has_atom, is_discrete
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import quoted
from pymc_theories.theory.hypotheses import Complement, Excluded, Hypothesis, WithEnds, check_room
from pymc_theories.theory.parsing import written
from pymc_theories.theory.predictions import (
    Absent,
    Agnostic,
    Between,
    Decreasing,
    Exactly,
    Increasing,
    Prediction,
    Present,
    describe,
)
from pymc_theories.theory.rewrite import null_values
from pymc_theories.theory.theory import Key, Theory, key_text, resolve, resolve_null, where_text

_DRAWS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Remainder(Theory):
    """A complement. It holds the values that some of its rivals fix, which must have no mass."""

    points: tuple[Theory, ...] = field(default=(), kw_only=True)

    @override
    def check(self, graph: ModelGraph, null: Mapping[str, Any], study: str | None) -> None:
        for point in self.points:
            keys = point.keys_in(study)
            stated = resolve({name: point.predictions[key] for name, key in keys.items()}, graph)
            variables = [graph.latent[effect.name] for effect in stated]
            if not stated or not all(is_discrete(x) or has_atom(x, graph) for x in variables):
                continue
            hits = np.ones(_DRAWS, bool)
            for (effect, x), draws in zip(stated.items(), sample(variables, _DRAWS), strict=True):
                nulls = null_values(resolve_null(null, graph), effect.name, draws.shape[1:])
                index: Any = effect.index or ()
                is_met = draws[:, *index] == (x.value if isinstance(x, Exactly) else nulls[index])
                hits = hits[: len(draws)] & is_met.reshape(len(draws), -1).all(1)
            if hits.any():
                raise ValueError(
                    f"{point.name!r} fixes {quoted(keys)} at a value that has prior mass, which "
                    f"{self.name!r} would not leave out. State that theory with where=, as in "
                    "'k = 0'."
                )


def complement(
    theories: Theory | Iterable[Theory],
    name: str = "complement",
    *,
    weight: float = 1.0,
    authors: str | Iterable[str] = (),
    rationale: str = "",
) -> Theory:
    """Make the theory that none of some hypotheses holds.

    Its prior is the model's own, restricted to what lies outside all of them. They may overlap. One
    that has an equality, `Absent` or `Exactly` of a continuous effect takes nothing away.

    Parameters
    ----------
    theories : Theory or list of Theory
        Each one's hypothesis is its ``where`` together with its regions and orders. Distributions,
        hedges and mechanisms must be the same in all, and the complement has them too.
    name : str
    weight, authors, rationale
        As for `Theory`. They are the complement's own, and none is taken from `theories`.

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
    points = [x for x in listed if _fixed(x)]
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
    return Remainder(
        name,
        _background(first),
        where=where if where.excluded else None,
        model=first.model,
        simulate=first.simulate,
        weight=weight,
        authors=authors,
        rationale=rationale,
        points=tuple(Theory(x.name, _fixed(x)) for x in points),
    )


def _fixed(theory: Theory) -> dict[Key, Any]:
    return {key: x for key, x in theory.predictions.items() if isinstance(x, Absent | Exactly)}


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
            sign = " <= " if isinstance(prediction, Between) else " < "
            texts += [sign.join(sides)] * (len(sides) > 1)
    if not texts and not functions:
        raise ValueError(
            f"{theory.name!r} restricts nothing, so it always holds and leaves nothing over. Leave "
            "it out of the complement."
        )
    words = " & ".join(str(x) if isinstance(x, _Meets) else where_text(x) for x in functions)
    return Excluded(WithEnds.of(" & ".join(texts)) if texts else None, tuple(functions), words)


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
