"""What a comparison's record keeps of a table of published studies, for a meta-analysis."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

type Scale = Literal["d", "r"] | None

ATTRIBUTE = "literatures"
STEPS = "step_1", "step_2", "step_3"


def fitted_unit(scale: Scale) -> float:
    """Give what one unit of ``d`` or ``tau`` is on the scale that is fitted."""
    return 1.0 if scale is None else 0.5


def as_reported(values: Any, scale: Scale) -> np.ndarray:
    """Turn Fisher's z back into Cohen's d or a correlation."""
    if scale is None:
        return np.asarray(values)
    return np.tanh(values) if scale == "r" else 2 * np.sinh(values)


@dataclass(frozen=True)
class Literature:
    """Published estimates, and the ways in which they may have been selected, as plain data.

    Attributes
    ----------
    estimates, errors
        On the scale that is fitted, with the signs that were published.
    tails
        The one-sided p values, in falling order, at which the chance of publication may step.
    depths
        For each value of ``bias``, the matrix from the `STEPS` to minus each range's log weight.
    """

    names: Sequence[str]
    estimates: Sequence[float]
    errors: Sequence[float]
    scale: Scale
    direction: str
    tails: Sequence[float]
    depths: Sequence[Sequence[Sequence[float]]]


@runtime_checkable
class StatesLiterature(Protocol):
    """A builder whose data are published studies, as those of `paradigms.PublicationBias` are."""

    def literature(self, data: Any) -> Literature:
        """Describe one unit's table."""

    def numbered(self, data: Any) -> Any:
        """Name each row as a study of its own."""


def encoded(mechanisms: Iterable[Any], tables: Collection[Any]) -> str:
    """Describe each unit's table, unless the mechanisms do not all read it as one literature."""
    distinct = {id(x): x for x in mechanisms}.values()
    if not all(isinstance(x, StatesLiterature) for x in distinct):
        return ""
    texts = {json.dumps([asdict(x.literature(table)) for table in tables]) for x in distinct}
    return texts.pop() if len(texts) == 1 else ""


def decoded(text: str) -> list[Literature]:
    """Undo `encoded`."""
    return [Literature(**fields) for fields in json.loads(text or "[]")]
