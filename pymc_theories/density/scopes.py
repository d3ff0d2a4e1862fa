"""Read from a graph which elements of some inputs each element of its outputs can depend on.

Each element carries a *mark*: a Python integer, with one bit for each input element that reaches
it. A step with no rule here passes every mark to every output, so no dependence is ever missed.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    Alloc,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from pymc_theories.density.expressions import descendants, substitute

_RESHAPES = (
    Reshape | JoinDims | SplitDims | SpecifyShape | ScalarFromTensor | TensorFromScalar
) | TypeCastingOp


def scopes(
    outputs: Sequence[Variable],
    marked: Sequence[Variable],
    moving: Sequence[Variable],
    evaluate: Callable[[list[Variable]], Sequence[np.ndarray]],
) -> list[tuple[int, ...]]:
    """List, for each element of the outputs, the elements of the `marked` inputs that reach it.

    Parameters
    ----------
    moving
        All the inputs whose values change. What depends on none of them is fixed.
    evaluate
        Gives expressions' values at any one point, for their shapes and for the fixed indices.
    """
    outputs = _inlined(list(outputs), marked)
    reached, changing = descendants(marked, outputs), descendants(moving, outputs)
    nodes = [node for node in toposort(outputs) if node.outputs[0] in reached]
    seen = [*marked, *outputs, *(x for node in nodes for x in (*node.inputs, *node.outputs))]
    arrays = [x for x in dict.fromkeys(seen) if isinstance(x.type, pt.TensorType | ps.ScalarType)]
    values = {x: np.asarray(x.data) for x in arrays if isinstance(x, Constant)}
    unknown = [x for x in arrays if x not in values]
    values |= zip(unknown, evaluate([pt.as_tensor(x) for x in unknown]), strict=True)
    shapes = {x: value.shape for x, value in values.items()}

    marks, count, ragged = dict[Variable, np.ndarray](), 0, set[Variable]()
    for x in marked:
        bits = [1 << (count + i) for i in range(values[x].size)]
        marks[x], count = np.array(bits, object).reshape(values[x].shape), count + len(bits)
    for node in nodes:
        own = [marks.get(x, _blank(shapes.get(x, ()))) for x in node.inputs]
        has_rule = all(x in values and x not in ragged for x in (*node.inputs, *node.outputs))
        found = _rule(node, own, values, changing) if has_rule else None
        if found is None:
            found = reduce(np.bitwise_or, map(_union, own))
            # Without a static shape, the marked values may decide even which elements there are.
            ragged.update(x for x in node.outputs if None in getattr(x.type, "shape", ()))
        for x in node.outputs:
            marks[x] = np.broadcast_to(np.asarray(found, object), shapes.get(x, ()))
    flat = [mark for x in outputs for mark in marks.get(x, _blank(values[x].shape)).flat]
    listed = {mark: _bits(mark) for mark in set(flat)}
    return [listed[mark] for mark in flat]


def _inlined(outputs: list[Variable], marked: Sequence[Variable]) -> list[Variable]:
    """Open the steps that are graphs themselves, such as a softmax or an einsum."""
    while swaps := {
        old: new
        for node in {x.owner for x in descendants(marked, outputs) if x.owner}
        if isinstance(node.op, OpFromGraph)
        for old, new in zip(node.outputs, node.op.fgraph.bind(node.inputs), strict=True)
    }:
        outputs = substitute(outputs, swaps)
    return outputs


def _bits(mark: int) -> tuple[int, ...]:
    raw = np.frombuffer(mark.to_bytes(mark.bit_length() // 8 + 1, "little"), np.uint8)
    return tuple(np.flatnonzero(np.unpackbits(raw, bitorder="little")).tolist())


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.array(0, object), shape)


def _union(marks: np.ndarray, axis: Any = None, keepdims: Any = False) -> np.ndarray:
    return np.asarray(np.bitwise_or.reduce(marks, axis, keepdims=keepdims, initial=0), object)


def _either(*marks: Any) -> np.ndarray:
    return np.asarray(reduce(lambda a, b: np.bitwise_or(a, b, dtype=object), marks), object)


def _rule(
    node: Apply,
    marks: list[np.ndarray],
    values: Mapping[Variable, np.ndarray],
    changing: set[Variable],
) -> np.ndarray | None:
    """Give the marks of a step's outputs, if its kind is known."""
    op, shape, (first, *rest) = node.op, values[node.outputs[0]].shape, marks
    fixed = [None if x in changing else values[x] for x in node.inputs]
    match op:
        case Elemwise(scalar_op=ps.Switch()) if fixed[0] is not None:
            return np.where(fixed[0], *rest)
        case Elemwise() | CheckAndRaise():
            return _either(*marks)
        case Shape() | Shape_i():
            return _blank(shape)
        case DimShuffle():
            return first.transpose(*op.shuffle, *op.drop).reshape(shape)
        case _ if isinstance(op, _RESHAPES | Alloc) and not any(x.any() for x in rest):
            return first if isinstance(op, Alloc) else first.reshape(shape)
        case Join():
            return np.concatenate(marks, op.axis)
        case MakeVector():
            return np.stack(marks)
        case CAReduce() | Argmax():
            return _union(first, op.axis)
        case ExtractDiag():
            return first.diagonal(op.offset, op.axis1, op.axis2)
        case CumOp() | SortOp() | ArgSortOp():
            return _union(first, op.axis, keepdims=True)
        case Dot() if first.ndim == rest[0].ndim == 2:
            return _either(_product(first, fixed[1]), _product(rest[0].T, _transposed(fixed[0])).T)
        case Blockwise(core_op=SolveBase(b_ndim=2)):
            return _either(_union(first, (-2, -1), True), _union(rest[0], -2, True))
        case Blockwise() if len(node.outputs) == 1:
            batch = op.batch_ndim(node)
            found = _either(*(_union(x, tuple(range(batch, x.ndim))) for x in marks))
            return found.reshape(found.shape + (1,) * (len(shape) - batch))
        case Subtensor() | AdvancedSubtensor() | IncSubtensor() | AdvancedIncSubtensor():
            is_write = isinstance(op, IncSubtensor | AdvancedIncSubtensor)
            indices = dict(zip(node.inputs, marks, strict=True))
            entries = unflatten_index_variables(node.inputs[1 + is_write :], op.idx_list)
            moving = {x: indices[x] for x in node.inputs[1 + is_write :] if x in changing}
            return _indexed(first, rest[0] if is_write else None, entries, moving, values)
    return None


def _transposed(x: np.ndarray | None) -> np.ndarray | None:
    return None if x is None else x.T


def _product(marks: np.ndarray, factor: np.ndarray | None) -> np.ndarray:
    """Mark a matrix product by its left side. Zeros of a fixed right side pass nothing on."""
    if factor is None:
        return _union(marks, 1, keepdims=True)
    return np.stack([_union(marks[:, column != 0], 1) for column in factor.T], 1)


def _indexed(
    marks: np.ndarray,
    written: np.ndarray | None,
    entries: Sequence[Any],
    moving: Mapping[Variable, np.ndarray],
    values: Mapping[Variable, np.ndarray],
) -> np.ndarray | None:
    """Mark a read or a write. An index that moves reaches all along its axis, and adds its own."""
    index: list[Any] = []
    for entry in entries:
        if isinstance(entry, slice):
            ends = entry.start, entry.stop, entry.step
            if any(end in moving for end in ends):
                return None
            index.append(slice(*(None if end is None else int(values[end]) for end in ends)))
        elif moving and values[entry].dtype == bool:
            return None
        else:
            index.append(np.zeros_like(values[entry]) if entry in moving else values[entry])
    axes = [i for i, x in enumerate(entries) if not isinstance(x, slice) and x in moving]
    merged = _union(marks, tuple(axes), keepdims=True)
    found = merged[tuple(index)] if written is None else written
    for axis in axes:
        own, shape = moving[entries[axis]], list(marks.shape)
        shape[axis] = own.size
        laid = np.broadcast_to(own.reshape(-1, *[1] * (marks.ndim - axis - 1)), shape)
        places = np.arange(own.size).reshape(own.shape)
        found = _either(found, laid[*index[:axis], places, *index[axis + 1 :]])
    if written is None:
        return found
    places = np.asarray(np.arange(merged.size).reshape(merged.shape)[tuple(index)])
    added = _blank((merged.size,)).copy()
    np.bitwise_or.at(added, places.ravel(), np.broadcast_to(found, places.shape).ravel())
    return _either(marks, added.reshape(merged.shape))
