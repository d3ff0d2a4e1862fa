"""Turn the variables of one graph into terms."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol

import numpy as np
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from pymc_theories.density.expressions import folded, is_random, shape_of
from pymc_theories.density.notation_families import distribution, size_of
from pymc_theories.density.notation_operations import Written, indexed, operation
from pymc_theories.density.notation_terms import (
    Term,
    call,
    joined,
    literal,
    separated,
    unused_names,
    unwritten,
)
from pymc_theories.density.template import value_of

MOST_STEPS = 2000
"""An expression of more operations than this is not written."""
MOST_INLINE = 12
"""An array of at most so many numbers is written in its place, unless it is data."""


class Data(Protocol):
    """Knows which of a graph's arrays are data, and names them."""

    @property
    def inputs(self) -> Collection[Variable]:
        """The leaves whose values differ between units."""

    def holds(self, leaf: Variable) -> bool:
        """Tell whether a leaf must be named, however simple its value."""

    def name(self, leaf: Variable, hint: str | None = None) -> str:
        """Name a leaf, and record its values."""


def attempted(write: Callable[[], Term]) -> Term:
    """Write a term, or else say that it cannot be. No description may stop a comparison."""
    try:
        return write()
    except Exception as error:  # The fit reports any fault of the model itself.
        return unwritten(f"reading this part raised {type(error).__name__}")


class Writer:
    """Writes variables. Without `data`, every array is written in its place."""

    def __init__(self, data: Data | None, taken: Collection[str], spelling: str = "{}") -> None:
        self._data, self._taken, self._spelling = data, taken, spelling
        self._done: dict[Variable, Written] = {}
        self._literals: set[Variable] = set()
        self.families: set[str] = set()

    def __contains__(self, x: Variable) -> bool:
        return x in self._done

    def define(self, x: Variable, term: Term) -> None:
        """Let a term stand for a variable from now on."""
        self._done[x] = Written(term)
        self._literals.discard(x)

    def continued(self) -> Writer:
        """Make a writer that knows all that this one does."""
        other = Writer(self._data, self._taken, self._spelling)
        other._done, other._literals = dict(self._done), set(self._literals)
        other.families = self.families
        return other

    def family(self, name: str) -> str:
        """Note that a family is used, and give the name to call it by."""
        self.families.add(name)
        return self._spelling.format(name)

    def term(self, x: Variable, ndim: int | None = None) -> Term:
        """Write a variable with all its axes, or with at least `ndim` of them."""
        own = self.written(x)
        lacking = own.missing if ndim is None else ndim - (x.ndim - own.missing)
        if min(lacking, own.missing) <= 0:
            return own.term
        if own.missing == x.ndim:
            return joined("[" * lacking, own.term, "]" * lacking)
        return indexed(own.term, ["None"] * lacking)

    def written(self, x: Variable) -> Written:
        """Write a variable, without the leading axes that broadcasting would add."""
        if x not in self._done:
            if (order := self._pending(x)) is None:
                return Written(unwritten(f"an expression of over {MOST_STEPS:,} operations"))
            # A distribution inside another is no draw, so each waits until it is asked for.
            for y in (y for y in order if y is x or not is_random(y)):
                if y not in self._done:
                    self._done[y] = self._made(y)
        return self._done[x]

    def distribution(self, rv: Variable, shape: tuple[int, ...] = ()) -> Term:
        """Write a distribution, with any shape."""
        given = {"shape": str(shape[0] if len(shape) == 1 else shape)} if shape else {}
        return attempted(lambda: distribution(self, rv, **given))

    def shape(self, x: Variable) -> Term:
        """Write the shape of a distribution that has no name."""
        if (size := size_of(x)) is not None:
            return self.term(size)
        if None in x.type.shape and self._data and {*self._data.inputs} & {*ancestors([x])}:
            return unwritten("a shape that may differ between units")
        return literal(shape_of(x))

    def function(
        self, stem: str, inputs: Sequence[Variable], outputs: Sequence[Variable], comment: str
    ) -> Term:
        """Write a function."""
        inner = Writer(self._data, self._taken, self._spelling)
        inner.families = self.families
        names = tuple(islice(unused_names("a", self._taken), len(inputs)))
        for x, name in zip(inputs, names, strict=True):
            inner.define(x, joined(name))
        body = joined(*separated(map(inner.term, outputs)))
        return replace(body, kind="function", head=stem, parameters=names, comment=comment)

    def _pending(self, root: Variable) -> list[Variable] | None:
        """List what a variable needs that is not yet written, inputs first, unless it is vast."""
        order: dict[Variable, None] = {}
        stack, steps = [root], 0
        while stack:
            if (x := stack.pop()) in order:
                continue
            inputs = x.owner.inputs if x.owner else []
            waiting = [y for y in inputs if not (y in order or y in self._done or _is_state(y))]
            if waiting:
                stack += [x, *reversed(waiting)]
            else:
                order[x] = None
                steps += bool(inputs) and not isinstance(x.owner.op, DimShuffle)
            if max(steps, len(stack) // 4) > MOST_STEPS:
                return None
        return list(order)

    def _made(self, x: Variable) -> Written:
        found = []

        def write() -> Term:
            found.append(self._leaf(x) if x.owner is None else self._computed(x))
            return found[0].term

        term = attempted(write)
        return found[0] if found else Written(term)

    def _computed(self, x: Variable) -> Written:
        if is_random(x):
            needs_size = x.ndim and (x.owner.op.ndim_supp or size_of(x) is not None)
            own = distribution(self, x, **({"shape": self.shape(x)} if needs_size else {}))
            return Written(
                replace(own, kind="draw", identity=x, pieces=(*own.pieces, (joined(), 0)))
            )
        if self._literals.issuperset(x.owner.inputs):
            if isinstance(x.owner.op, DimShuffle):
                self._literals.add(x)
            elif isinstance(y := folded([x])[0], Constant) and np.size(y.data) <= MOST_INLINE:
                return self._literal(x, y.data)
        return operation(self, x)

    def _literal(self, x: Variable, value: np.ndarray) -> Written:
        self._literals.add(x)
        if np.size(value) == 1:
            return Written(literal(np.ravel(value)[0]), np.ndim(value))
        return Written(literal(value))

    def _leaf(self, x: Variable) -> Written:
        value, data = value_of(x), self._data
        if value is None:
            return Written(joined("None"))
        if not isinstance(value, np.ndarray | np.generic | int | float):
            return Written(unwritten(f"data of type {type(value).__name__}"))
        value = np.asarray(value)
        if not np.size(value) and not (data and x in data.inputs):
            return Written(call("zeros", literal(np.shape(value))))
        if data is None or (not data.holds(x) and np.size(value) <= MOST_INLINE):
            return self._literal(x, value)
        if not data.holds(x) and (value == value.flat[0]).all():
            return Written(call("full", literal(value.shape), literal(value.flat[0])))
        return Written(Term((), lookup=lambda: data.name(x), identity=x))


def _is_state(x: Variable) -> bool:
    return isinstance(x.type, RandomType)
