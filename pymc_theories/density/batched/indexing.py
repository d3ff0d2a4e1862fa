"""Batched forms of indexing, where the indices too may differ between points and units."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Op
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from scipy import sparse

from pymc_theories.density.batched.program import (
    Batch,
    Kernel,
    batch_shape,
    dtype_of,
    kernel,
    uniform,
)


def _entries(op: Op, inputs: Sequence[np.ndarray]) -> list[Any]:
    """Spell an index as one slice or one batched integer array for each axis."""
    entries: list[Any] = []
    for entry in unflatten_index_variables(inputs, op.idx_list):
        if isinstance(entry, slice):
            ends = entry.start, entry.stop, entry.step
            entries.append(slice(*(None if end is None else int(uniform(end)) for end in ends)))
        elif entry.dtype == bool:
            entries.extend(axis[None, None] for axis in np.nonzero(uniform(entry)))
        else:
            entries.append(entry)
    return entries


def _locate(x: np.ndarray, entries: list[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """Find a NumPy index into the batched `x`, and the order that its result's axes need."""
    places = [i for i, entry in enumerate(entries) if not isinstance(entry, slice)]
    arrays = [entries[i] for i in places]
    depth = max((array.ndim - 2 for array in arrays), default=0)
    ndim = x.ndim - len(arrays) + depth
    adjacent = not places or places[-1] - places[0] == len(places) - 1
    shape = batch_shape(*arrays)
    index = list(entries)
    if shape == (1, 1) and (adjacent or not depth):
        for i in places:
            index[i] = entries[i][0, 0] if depth else int(entries[i][0, 0])
        return (slice(None), slice(None), *index), list(range(ndim))

    for i in places:
        array = entries[i]
        if array.shape[0] > 1:
            # Out of range only at points where the prior is zero anyway.
            array = array.clip(-x.shape[i + 2], x.shape[i + 2] - 1)
        index[i] = array.reshape(
            *array.shape[:2], *[1] * (depth + 2 - array.ndim), *array.shape[2:]
        )
    points = np.arange(x.shape[0]).reshape(-1, 1, *[1] * depth)
    units = np.arange(x.shape[1]).reshape(1, -1, *[1] * depth)
    # With these two in front, NumPy puts the indexed axes first. Unbatched, adjacent ones stay put.
    indexed, sliced = list(range(2, 2 + depth)), list(range(2 + depth, ndim))
    before = places[0] if adjacent else 0
    return (points, units, *index), [0, 1, *sliced[:before], *indexed, *sliced[before:]]


def _first_axis(x: np.ndarray, rows: np.ndarray) -> tuple[Any, ...] | None:
    """Index the first axis by data, if that is simple. Loops do so at every step."""
    if rows.shape[0] > 1 or rows.dtype == bool:
        return None
    if rows.shape[1] == 1:
        return slice(None), slice(None), rows[0, 0]
    units = np.arange(x.shape[1]).reshape(-1, *[1] * (rows.ndim - 2))
    return slice(None), units, rows[0]


def _taken(batch: Batch, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Take rows in the order of the memory, which is several times faster than an index."""
    return x.T.take(rows, -3).T if batch.order == "F" else x.take(rows, 2)


@kernel.register(Subtensor)
@kernel.register(AdvancedSubtensor)
def _take(op: Op, node: Apply) -> Kernel:
    is_single = tuple(op.idx_list) == (0,)

    def run(batch: Batch, x: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        is_lone = batch.shape[0] == 1
        if is_single and not is_lone and (simple := _first_axis(x, inputs[0])):
            is_rows = isinstance(simple[1], slice) and simple[2].ndim == 1
            return _taken(batch, x, simple[2]) if is_rows else x[simple]
        entries = _entries(op, inputs)
        for i, entry in enumerate(entries):
            if not isinstance(entry, slice) and (is_lone or entry.shape[0] > 1):
                # An index that follows the parameters is out of range only where they are invalid.
                entries[i] = entry.clip(-x.shape[i + 2], x.shape[i + 2] - 1)
        index, axes = _locate(x, entries)
        rest, rows = _rows(index)
        return x[index].transpose(axes) if rows is None else _taken(batch, x[rest], rows)

    return run


def _rows(index: tuple[Any, ...]) -> tuple[tuple[Any, ...], np.ndarray | None]:
    """Split an index into a view, and rows of that view's first own axis, if it is no more."""
    arrays = [i for i, x in enumerate(index) if not isinstance(x, slice)]
    lists = [i for i in arrays if np.size(index[i]) != 1]
    if arrays[:1] != [2] or len(lists) != 1 or max(np.ndim(index[i]) for i in arrays) != 1:
        return index, None
    rest = [x if isinstance(x, slice) or np.size(x) != 1 else int(np.ravel(x)[0]) for x in index]
    rest[lists[0]] = slice(None)
    return tuple(rest), index[lists[0]] if np.size(index[lists[0]]) else None


def _adder() -> Callable[[np.ndarray, tuple[Any, ...], np.ndarray], None]:
    """Make a function that adds at repeated places: by a sparse product, where they are rows."""
    known: list[Any] = [(np.empty(0), None)]

    def add_at(result: np.ndarray, index: tuple[Any, ...], y: np.ndarray) -> None:
        rest, rows = _rows(index)
        if rows is None or y.shape[2] != len(rows) or y.dtype.kind != "f":
            np.add.at(result, index, y)
            return
        result, count, (last, matrix) = result[rest], result[rest].shape[2], known[0]
        if not np.array_equal(rows, last) or matrix.shape[0] != count:
            places = rows.astype(int) % count, np.arange(len(rows))
            matrix = sparse.csr_array((np.ones(len(rows)), places), (count, len(rows)))
            known[0] = rows, matrix
        y = np.moveaxis(y, 2, -1).T
        sums = (matrix @ y.reshape(len(rows), -1)).reshape(count, *y.shape[1:])
        result += np.moveaxis(sums.T, -1, 2)

    return add_at


@kernel.register(IncSubtensor)
@kernel.register(AdvancedIncSubtensor)
def _put(op: Op, node: Apply) -> Kernel:
    dtype, add_at = dtype_of(node.outputs[0]), _adder()
    may_repeat = isinstance(op, AdvancedIncSubtensor) and not op.ignore_duplicates
    is_single = tuple(op.idx_list) == (0,)
    is_single = is_single and [getattr(x.type, "ndim", 0) for x in node.inputs] == [1, 0, 0]

    def run(batch: Batch, x: np.ndarray, y: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        result = np.empty(batch_shape(x, y, *inputs) + x.shape[2:], dtype, order=batch.order)
        result[...] = x
        if is_single and (simple := _first_axis(result, inputs[0])):
            result[simple] = y if op.set_instead_of_inc else result[simple] + y
            return result
        index, axes = _locate(result, _entries(op, inputs))
        y = y.reshape(*y.shape[:2], *[1] * (len(axes) - y.ndim), *y.shape[2:])
        y = y.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        if op.set_instead_of_inc:
            result[index] = y
        elif may_repeat:
            add_at(result, index, y)
        else:
            result[index] += y
        return result

    return run
