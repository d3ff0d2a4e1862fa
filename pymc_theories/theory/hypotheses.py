"""A hypothesis stated as text, and the statement that none of some hypotheses holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import composed
from pymc_theories.theory import restrictions
from pymc_theories.theory.confinement import Space, confine, holds
from pymc_theories.theory.equalities import Reach
from pymc_theories.theory.parsing import Relation, Span, parse, pointed
from pymc_theories.theory.polytopes import Kind, Polytope

type Variables = Mapping[str, Variable]
type Where = Callable[[Variables], Any] | str
type Positions = Mapping[str, np.ndarray]
"""For each key, the column of each of its elements."""

LABEL = "where"
_EXHAUSTED = "These hypotheses leave nothing over{}, so they have no complement. Leave it out."


class Hypothesis(str):
    """The text of a `where`, which has been read and found free of contradictions."""

    @classmethod
    def of(cls, text: str) -> Hypothesis:
        """Read some text."""
        self = cls(composed(str(text)))
        rows, owners = self.rows(_scalars(self.effects))
        if (row := rows.first_conflict(rows[:0])) is not None:
            raise self._error(owners, "contradicts itself", row)
        return self

    @cached_property
    def _parsed(self) -> tuple[list[Relation], dict[str, Span]]:
        return parse(str(self))

    @property
    def effects(self) -> list[str]:
        """The effects that it names."""
        return list(self._parsed[1])

    @property
    def has_equality(self) -> bool:
        """Whether it holds an equals sign."""
        return any(relation.kind == Kind.EQUAL for relation in self._parsed[0])

    def pointing_at(self, key: str) -> str:
        """Mark a key in the text, to end a message."""
        return pointed(self, self._parsed[1][key]) if key in self.effects else ""

    def _error(self, owners: Sequence[Relation], problem: str, row: int | None) -> ValueError:
        span = (0, len(self)) if row is None else owners[row].span
        return ValueError(f"The hypothesis {problem}.{pointed(self, span)}")

    def rows(self, positions: Positions) -> tuple[Polytope, list[Relation]]:
        """Give a row for each element of each relation, and the relation of each row."""
        width = sum(x.size for x in positions.values())
        found, owners = Polytope.of(np.empty((0, width)), 0, Kind.ABOVE), list[Relation]()
        for relation in self._parsed[0]:
            shapes = {key: positions[key].shape for key in relation.terms if positions[key].ndim}
            if len({*shapes.values()}) > 1:
                sizes = " and ".join(f"{key!r} has shape {x}" for key, x in shapes.items())
                raise self._error([relation], f"compares element by element, but {sizes}", 0)
            count = max(positions[key].size for key in relation.terms)
            matrix = np.zeros((count, width))
            for key, coefficient in relation.terms.items():
                matrix[np.arange(count), positions[key].ravel()] += coefficient
            found &= Polytope.of(matrix, relation.constant, relation.kind)
            owners += [relation] * count
        return found, owners

    def condition(self, variables: Variables) -> Variable:
        """Tell where each row holds."""
        values, positions = _laid_out(self.effects, variables)
        return holds(values, self.rows(positions)[0])

    def restrict(self, graph: ModelGraph, variables: Variables, reach: Reach) -> ModelGraph:
        """Condition a model's prior on the hypothesis."""
        values, positions = _laid_out(self.effects, variables)
        rows, owners = self.rows(positions)
        return confine(Space.of(graph, values), rows, LABEL, reach, partial(self._error, owners))


class WithEnds(Hypothesis):
    """Text that may also state a `Between`, whose ends belong to it, with <=."""

    @cached_property
    def _parsed(self) -> tuple[list[Relation], dict[str, Span]]:
        return parse(str(self), closed=True)


def asked(where: Where, variables: Variables) -> Any:
    """Give what a `where` of either kind says about some variables."""
    if isinstance(where, Hypothesis):
        return where.condition(variables)
    return where(variables)  # type: ignore[operator]


def check_room(texts: Sequence[Hypothesis]) -> None:
    """Refuse hypotheses that cover every value of their effects, if each of those is a scalar."""
    positions = _scalars(dict.fromkeys(key for text in texts for key in text.effects))
    regions = [text.rows(positions)[0] for text in texts if not text.has_equality]
    if regions and next(regions[0][:0].pieces_outside(regions), None) is None:
        raise ValueError(
            f"{_EXHAUSTED.format('')} If whole numbers can tie, state that hypothesis with =. For "
            "the signs of a whole vector, use Positive() and Negative()."
        )


def _scalars(keys: Iterable[str]) -> Positions:
    return {key: np.array(i) for i, key in enumerate(keys)}


def _laid_out(keys: Iterable[str], variables: Variables) -> tuple[Variable, Positions]:
    """Join some effects into one vector."""
    parts, positions, start = [], {}, 0
    for key in keys:
        shape = shape_of(variable := variables[key])
        positions[key] = np.arange(start, start := start + int(np.prod(shape))).reshape(shape)
        parts.append(variable.ravel().astype("float64"))
    return pt.concatenate(parts), positions


@dataclass(frozen=True)
class Excluded:
    """All that one theory requires, as far as it can be text, and otherwise as functions."""

    text: Hypothesis | None
    functions: tuple[Where, ...] = ()
    words: str = ""
    """What the functions say."""

    def __str__(self) -> str:
        return " & ".join(filter(None, (self.text, self.words)))


@dataclass(frozen=True)
class Complement:
    """A `where` that holds if none of some hypotheses does."""

    excluded: tuple[Excluded, ...]

    def __str__(self) -> str:
        return " & ".join(f"not ({x})" for x in self.excluded)

    @property
    def effects(self) -> list[str]:
        """The effects that the texts name."""
        return list(dict.fromkeys(key for x in self.excluded if x.text for key in x.text.effects))

    def pointing_at(self, key: str) -> str:
        """Mark a key in the first text that has it, to end a message."""
        marks = (x.text.pointing_at(key) for x in self.excluded if x.text)
        return next(filter(None, marks), "")

    def __call__(self, variables: Variables) -> Variable:
        """Give the condition."""
        return _none_holds(self.excluded, variables)

    def restrict(self, graph: ModelGraph, variables: Variables, reach: Reach) -> ModelGraph:
        """Condition a model's prior on none of the hypotheses holding."""
        left = list(self.excluded)
        if self.effects:
            values, positions = _laid_out(self.effects, variables)
            if (space := Space.of(graph, values)).is_smooth:
                regions = dict(self._with_mass(space, positions))
                left = [x for x in left if x in regions or not x.text]
                plain = [rows for x, rows in regions.items() if not x.functions]
                known, *solved = space.solved(*plain)
                if next(known.pieces_outside(solved), None) is None:
                    raise ValueError(_EXHAUSTED.format(" under this model's priors"))
                # One convex piece may be narrow, and is then best treated as a hypothesis.
                pieces = list(islice(space.known.pieces_outside(plain), 2))
                if left and len(plain) == len(left) and len(pieces) == 1:
                    return confine(space, pieces[0][len(space.known) :], LABEL, reach, self._error)
        return restrictions.require(graph, LABEL, _none_holds(left, variables)) if left else graph

    def _with_mass(self, space: Space, positions: Positions) -> Iterator[tuple[Excluded, Polytope]]:
        """Yield the texts that no equality deprives of mass, each with its inequalities."""
        for excluded in self.excluded:
            if excluded.text:
                rows = space.padded(excluded.text.rows(positions)[0])
                known, solved = space.solved(rows)
                if not space.binding(rows) and not (known & solved).is_empty():
                    rows = rows[rows.kinds != Kind.EQUAL]
                    yield excluded, Polytope.of(rows.matrix, rows.offsets, Kind.ABOVE)

    def _error(self, problem: str, row: int | None) -> ValueError:
        return ValueError(f"The complement, {self}, {problem}.")


def _none_holds(excluded: Iterable[Excluded], variables: Variables) -> Variable:
    def each(where: Where) -> list[Variable]:
        result = asked(where, variables)
        return [pt.all(x) for x in (result if isinstance(result, list | tuple) else [result])]

    stated = ([x.text, *x.functions] if x.text else x.functions for x in excluded)
    return pt.stack([~pt.all([y for where in own for y in each(where)]) for own in stated])
