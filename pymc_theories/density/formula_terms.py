"""What a Bambi model's formula says about its variables, which their graph does not show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pymc_theories.errors import composed

ATTRIBUTE = "formula_terms"
"""Where a PyMC model that was made from a Bambi model keeps its `FormulaTerms`."""

type Weights = tuple[tuple[int, float], ...]
"""A sum of coefficients, as their positions and weights. A reference level has none."""


def bare(text: str) -> str:
    """Write a term without the spaces, quotes and outer brackets that a formula is free to vary."""
    text = re.sub(r"\s", "", composed(text)).replace('"', "'")
    return text[1:-1] if "|" in text and text.startswith("(") and text.endswith(")") else text


@dataclass(frozen=True)
class Coding:
    """One factor of a term: the number of its coefficients, and each level's sum of them."""

    size: int
    levels: tuple[tuple[str, Weights], ...]

    def starts(self, parts: Sequence[str]) -> Iterator[tuple[Weights, Sequence[str]]]:
        """Yield each level that some labels begin with, and the rest. A level may hold commas."""
        for label, weights in self.levels:
            own = [x.strip() for x in label.split(",")]
            if len(own) <= len(parts) and all(map(_is_same, own, parts, strict=False)):
                yield weights, parts[len(own) :]


def _is_same(label: str, written: str) -> bool:
    # Bambi labels the level 1 of a column of floats "1.0".
    return label in (written, written.strip("'\""), f"{written}.0")


@dataclass(frozen=True)
class FormulaTerm:
    """One term of a formula, or the spread of a group-specific one."""

    name: str
    variable: str
    """The model's name for it, which is its alias if it has one."""
    codings: tuple[Coding, ...]
    """Its coefficients are the cells of these, with the last one varying fastest."""
    spread: str | None = None
    """For a group-specific term, the variable that holds its standard deviation."""

    @property
    def references(self) -> tuple[str, ...]:
        """The levels of its factors that are left out, at zero."""
        return tuple(x for coding in self.codings for x, weights in coding.levels if not weights)

    def cell(self, labels: str) -> Weights | None:
        """Find the level, or the cell of an interaction, that some labels name."""
        parts: Sequence[str] = [x.strip() for x in composed(labels).split(",")]
        found: list[tuple[Weights, Sequence[str]]] = [(((0, 1.0),), parts)]
        for coding in self.codings:
            found = [
                (_product(weights, own, coding.size), rest)
                for weights, left in found
                for own, rest in coding.starts(left)
            ]
        return next((weights for weights, rest in found if not rest), None)


def _product(first: Weights, second: Weights, size: int) -> Weights:
    return tuple((i * size + j, a * b) for i, a in first for j, b in second)


@dataclass(frozen=True)
class FormulaTerms:
    """All that is kept of a Bambi model beside its graph. Units share a graph only if it is equal.

    Attributes
    ----------
    automatic
        The free variables whose priors Bambi chose.
    by_outcome
        Those that it scaled to the outcome, as it does in the Gaussian and Student families.
    is_relative
        Whether some predictor's values depend on the other rows, as a centred one's do.
    remarks
        What a reader of the result should know about the data.
    centres
        For each centred intercept, the means of the columns of each term beside it.
    addresses
        For each automatic prior, the keys under which Bambi's ``priors=`` would set it.
    """

    terms: tuple[FormulaTerm, ...] = ()
    automatic: tuple[str, ...] = ()
    by_outcome: tuple[str, ...] = ()
    is_relative: bool = False
    remarks: tuple[str, ...] = ()
    centres: Mapping[str, Mapping[str, tuple[float, ...]]] = field(
        default_factory=dict, compare=False
    )
    addresses: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

    def term(self, name: str) -> FormulaTerm | None:
        """Find a term by its variable, or by its name in the formula."""
        own = (x for x in self.terms if x.variable == name)
        written = (x for x in self.terms if bare(name) in (bare(x.name), bare(x.variable)))
        return next(own, None) or next(written, None)
