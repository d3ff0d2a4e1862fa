"""Merge the rows of a likelihood that repeat, so that each is evaluated once."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import All, Any, Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_theories.density.expressions import descendants, sample, substitute

_FEWEST_ROWS = 128
"""Fewer rows cost less to evaluate than to compare."""
_MOST_DISTINCT = 0.7
"""The share of distinct rows above which merging saves less than weighting them costs."""
_DEEPEST = 200
"""A longer chain of steps than this is an unrolled loop, and would exhaust Python's stack."""


def merged_total(factor: Variable, inputs: Sequence[Variable]) -> Variable | None:
    """Sum a vector of log densities over its distinct rows, each times its count, if that pays."""
    count = factor.type.shape[0] if factor.ndim == 1 else None
    if count is None or count < _FEWEST_ROWS:
        return None
    if any(x not in inputs for x in graph_inputs([factor]) if not isinstance(x, Constant)):
        return None  # The data differ between units, and so would the number of distinct rows.
    rng, key = np.random.default_rng(0), np.zeros(count, np.uint64)
    varying = descendants(inputs, [factor])

    def note(table: np.ndarray) -> None:
        for column in table.reshape(count, -1).T:
            values, codes = np.unique(column, return_inverse=True)
            if len(values) > _MOST_DISTINCT * count:
                raise _NoRowsError
            key[:] += rng.integers(2**64, size=len(values), dtype=np.uint64)[codes]

    try:
        _Selection(count, np.arange(2), varying, note).rows(factor, 0)
    except _NoRowsError:
        return None
    _, first, repeats = np.unique(key, return_index=True, return_counts=True)
    if len(first) > _MOST_DISTINCT * count:
        return None
    return (_Selection(count, first, varying).rows(factor, 0) * repeats.astype(float)).sum()


class _NoRowsError(Exception):
    """The graph does not show that each row is the same function of its own data."""


class _Selection:
    """Moves a choice of rows down a graph, through steps that treat each row alone and alike.

    What all rows share, such as a mean over them, is still computed from them all. Each table of
    data that is reached is shown to `note`, with its rows first.
    """

    def __init__(
        self,
        count: int,
        kept: np.ndarray,
        varying: set[Variable],
        note: Callable[[np.ndarray], None] = lambda table: None,
    ) -> None:
        self._count, self._kept, self._varying, self._note = count, kept, varying, note
        self._done: dict[tuple[Variable, int], Variable] = {}
        self._depth = 0

    def rows(self, x: Variable, axis: int) -> Variable:
        """Restate a variable on the chosen rows, which lie along an axis."""
        if axis < 0 or x.type.shape[axis] == 1:
            return self._shared(x)
        if (x, axis) not in self._done:
            self._depth += 1
            if self._depth > _DEEPEST:
                raise _NoRowsError
            self._done[x, axis] = (self._step if x in self._varying else self._table)(x, axis)
            self._depth -= 1
        return self._done[x, axis]

    def _shared(self, x: Variable) -> Variable:
        """Shorten the checks within a variable, since repeats do not alter an `all` or an `any`."""
        swaps = {}
        for y in ancestors([x]) if x in self._varying else ():
            if y.owner and isinstance(y.owner.op, All | Any) and y.ndim == 0:
                [test] = y.owner.inputs
                if self._count in test.type.shape:
                    swaps[y] = y.owner.op(self.rows(test, test.type.shape.index(self._count)))
        return substitute([x], swaps)[0] if swaps else x

    def _table(self, x: Variable, axis: int) -> Variable:
        if (table := _value(x)).shape[axis] != self._count:
            raise _NoRowsError
        self._note(np.moveaxis(table, axis, 0))
        return pt.constant(table.take(self._kept, axis))

    def _step(self, x: Variable, axis: int) -> Variable:
        op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [x])
        first, *rest = inputs
        match op:
            case Elemwise():
                inputs = [self.rows(y, axis) for y in inputs]
            case Join() if op.axis % x.ndim != axis:
                inputs = [self.rows(y, axis) for y in inputs]
            case DimShuffle():
                inputs = [self.rows(first, op.new_order[axis])]
            case CheckAndRaise():
                inputs = [self.rows(first, axis), *map(self._shared, rest)]
            case CAReduce():
                inputs = [
                    self.rows(first, [i for i in range(first.ndim) if i not in op.axis][axis])
                ]
            case CumOp() if op.axis % x.ndim != axis:
                inputs = [self.rows(first, axis)]
            case Dot() if x.ndim == 2:
                inputs = [self.rows(y, axis) if i == axis else y for i, y in enumerate(inputs)]
            case Alloc():
                rest[axis] = pt.constant(len(self._kept))
                inputs = [self.rows(first, axis - x.ndim + first.ndim), *rest]
            case Subtensor() if op.idx_list[: axis + 1] == (slice(None),) * min(
                axis + 1, len(op.idx_list)
            ):
                inputs = [self.rows(first, axis), *rest]
            case AdvancedSubtensor() if tuple(op.idx_list) == tuple(range(len(rest))):
                inputs = self._looked_up(first, rest, axis)
            case _:
                raise _NoRowsError
        return op.make_node(*inputs).outputs[x.index]

    def _looked_up(self, x: Variable, indices: list[Variable], axis: int) -> list[Variable]:
        depth, lead = max(index.ndim for index in indices), indices[0]
        if axis >= depth or any(index.dtype == "bool" for index in indices):
            raise _NoRowsError
        others = [self.rows(index, axis - depth + index.ndim) for index in indices[1:]]
        shape = [self._count if i == axis else 1 for i in range(depth - lead.ndim, depth)]
        if (
            lead in self._varying
            or list(lead.type.shape) != shape
            or x.type.shape[0] != self._count
            or not np.array_equal(_value(lead).ravel(), np.arange(self._count))
        ):
            return [x, self.rows(lead, axis - depth + lead.ndim), *others]
        # Each row looks in its own row of the table, as a categorical likelihood does.
        counter = np.arange(len(self._kept)).reshape([1 if n == 1 else -1 for n in shape])
        return [self.rows(x, 0), pt.constant(counter), *others]


def _value(x: Variable) -> np.ndarray:
    return np.asarray(x.data) if isinstance(x, Constant) else sample([x])[0][0]
