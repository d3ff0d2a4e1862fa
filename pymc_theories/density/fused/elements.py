"""Restate a vector over the rows as steps that each treat one row alone."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Constant, Variable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.special import LogSumExp
from pytensor.tensor.subtensor import AdvancedSubtensor

type Index = tuple[int | None, ...]
"""A position on each axis, or None on the axis of the rows."""

_MOST_UNROLLED = 8
_MOST_STEPS = 400
"""More would take long to compile, and could exhaust Python's stack."""


class NotElementwiseError(Exception):
    """Some step mixes the rows, or is not known to keep them apart."""


class Elements:
    """Unrolls the short axes of a graph, such as a mixture's components.

    Attributes
    ----------
    columns
        From a stand-in to each vector of data that was reached.
    indices
        Those of them that look up a parameter's element.
    """

    def __init__(self, varying: Collection[Variable]) -> None:
        self._varying, self._steps = varying, 0
        self._done: dict[tuple[Variable, Index], Variable] = {}
        self.columns: dict[Variable, Variable] = {}
        self.indices: set[Variable] = set()

    def of(self, x: Variable, index: Index = (None,)) -> Variable:
        """Give a vector over the rows, or of one element that serves them all."""
        own = index[len(index) - x.ndim :]
        index = tuple(0 if is_one else i for i, is_one in zip(own, x.broadcastable, strict=True))
        if (x, index) not in self._done:
            if None in index and x in self._varying:
                self._steps += 1
                if self._steps > _MOST_STEPS or x.owner is None:
                    raise NotElementwiseError
                found = self._step(x, index)
            elif None in index:
                found = pt.vector(dtype=x.dtype)
                self.columns[found] = x[tuple(slice(None) if i is None else i for i in index)]
            else:
                is_number = isinstance(x, Constant)
                found = pt.constant(x.data[index][None]) if is_number else x[index][None]
            self._done[x, index] = found
        return self._done[x, index]

    def _step(self, x: Variable, index: Index) -> Variable:
        op, (first, *rest) = x.owner.op, x.owner.inputs
        match op:
            case Elemwise() if isinstance(op.scalar_op, ps.Second):
                return self.of(rest[0], index)
            case Elemwise() if op.scalar_op.nout == 1:
                return op(*(self.of(y, index) for y in x.owner.inputs))
            case SpecifyShape() | Alloc():
                return self.of(first, index)
            case DimShuffle():
                moved = dict(zip(op.new_order, index, strict=True))
                return self.of(first, tuple(moved.get(axis, 0) for axis in range(first.ndim)))
            case CheckParameterValue() if op.can_be_replaced_by_ninf:
                is_valid = pt.stack(list(map(pt.as_tensor, rest))).all()[None]
                return pt.switch(is_valid, self.of(first, index), np.array([-np.inf]))
            case Join() if (place := index[axis := op.axis % x.ndim]) is not None:
                for part in x.owner.inputs:
                    if place < (length := _length(part, axis)):
                        return self.of(part, (*index[:axis], place, *index[axis + 1 :]))
                    place -= length
            case CAReduce() | LogSumExp() if first.ndim == x.ndim + 1 and x.dtype == first.dtype:
                axis = op.axis[0] % first.ndim
                places = [(*index[:axis], i, *index[axis:]) for i in range(_length(first, axis))]
                combine = self._log_sum if isinstance(op, LogSumExp) else Elemwise(op.scalar_op)
                return reduce(combine, [self.of(first, place) for place in places])
            case AdvancedSubtensor() if (
                x.ndim == 1
                and tuple(op.idx_list) == tuple(range(first.ndim))
                and not any(y in self._varying or y.dtype == "bool" for y in rest)
            ):
                self.indices.update(columns := [self.of(y) for y in rest])
                return first[tuple(columns)]
        raise NotElementwiseError

    @staticmethod
    def _log_sum(a: Variable, b: Variable) -> Variable:
        top = pt.maximum(a, b)
        return pt.switch(pt.isinf(top), top, top + pt.log1p(pt.exp(-abs(a - b))))


def _length(x: Variable, axis: int) -> int:
    if not 0 < (x.type.shape[axis] or 0) <= _MOST_UNROLLED:
        raise NotElementwiseError
    return x.type.shape[axis]
