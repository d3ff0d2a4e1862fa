"""Batched forms of arithmetic and shape Ops."""

from collections.abc import Callable
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Op
from pytensor.tensor.basic import (
    Alloc,
    AllocEmpty,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Argmax
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from scipy import special

from pymc_theories.density.batched.program import (
    Batch,
    Kernel,
    batch_shape,
    dtype_of,
    kernel,
    unbatched,
    uniform,
)


def _softplus(batch: Batch, x: np.ndarray) -> np.ndarray:
    tail = np.negative(np.abs(x, dtype=float))
    np.log1p(np.exp(tail, out=tail), out=tail)
    return np.add(tail, np.maximum(x, 0), out=tail)


def _log1mexp(batch: Batch, x: np.ndarray) -> np.ndarray:
    x = x.astype(float, copy=False)
    return np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _switch(batch: Batch, condition: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    # Most switches in a log density are guards that nothing trips.
    count = np.count_nonzero(condition)
    if count in (0, condition.size):
        chosen = yes if count else no
        shape = tuple(map(max, condition.shape, yes.shape, no.shape, strict=False))
        if chosen.shape == shape and yes.dtype == no.dtype:
            return chosen
    return np.where(condition, yes, no)


def _power(batch: Batch, base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Raise to a power. Products and roots are ten times faster than the general function."""
    halves = 2 * abs(exponent.item()) if exponent.size == 1 else 0
    if halves not in (1, 2, 3, 4, 6):
        return np.power(base, exponent, dtype=float, order=batch.order)
    factors = [base.astype(float, copy=False)] * int(halves // 2)
    result = reduce(np.multiply, [*factors, np.sqrt(base, dtype=float)] if halves % 2 else factors)
    return result if exponent.item() > 0 else 1 / result


# Scalar Ops that name no ufunc, or for which there is something faster.
_SCALAR_KERNELS: dict[type, Kernel] = {
    ps.Softplus: _softplus,
    ps.Log1mexp: _log1mexp,
    ps.Switch: _switch,
    ps.Pow: _power,
    ps.Cast: lambda batch, x: x,
    ps.Identity: lambda batch, x: x,
    ps.Second: lambda batch, like, x: np.broadcast_to(x, np.broadcast_shapes(like.shape, x.shape)),
    ps.Clip: lambda batch, x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.TriGamma: lambda batch, x: special.polygamma(1, x),
}


@kernel.register(Elemwise)
@kernel.register(ps.ScalarOp)
def _elemwise(op: Op, node: Apply) -> Kernel:
    scalar_op = op.scalar_op if isinstance(op, Elemwise) else op
    dtype = dtype_of(node.outputs[0])
    if custom := _SCALAR_KERNELS.get(type(scalar_op)):
        return lambda batch, *inputs: custom(batch, *inputs).astype(dtype, copy=False)
    function = _ufunc(scalar_op) or np.vectorize(scalar_op.impl, list(map(dtype_of, node.outputs)))
    if not isinstance(function, np.ufunc):
        return lambda batch, *inputs: function(*inputs)
    loop = None if dtype.kind == "b" else dtype
    if not node.outputs[0].type.ndim and all(dtype_of(x).kind == "f" for x in node.inputs):
        # Scalars need no order and no cast, whose keywords would double a small call's time.
        if len(node.inputs) == function.nin:
            return lambda batch, *inputs: function(*inputs)
        return lambda batch, *inputs: reduce(function, inputs)
    if len(node.inputs) == function.nin:
        return lambda batch, *inputs: function(*inputs, dtype=loop, order=batch.order)
    return lambda batch, *inputs: reduce(
        partial(function, dtype=loop, order=batch.order), sorted(inputs, key=attrgetter("size"))
    )


def _ufunc(scalar_op: Op) -> Any:
    name = (getattr(scalar_op, "nfunc_spec", None) or [""])[0]
    return getattr(special if "special" in name else np, name.rpartition(".")[2], None)


@kernel.register(CAReduce)
def _reduce(op: Op, node: Apply) -> Kernel:
    axes = range(node.inputs[0].type.ndim) if op.axis is None else op.axis
    shifted, dtype = tuple(axis + 2 for axis in axes), dtype_of(node.outputs[0])
    function = _ufunc(op.scalar_op)
    if function is None:
        return kernel.dispatch(object)(op, node)
    return lambda batch, x: function.reduce(x, axis=shifted, dtype=dtype)


@kernel.register(TypeCastingOp)
@kernel.register(ScalarFromTensor)
@kernel.register(TensorFromScalar)
@kernel.register(SpecifyShape)
def _identity(op: Op, node: Apply) -> Kernel:
    return lambda batch, x, *_: x


@kernel.register(DimShuffle)
def _dimshuffle(op: Op, node: Apply) -> Kernel:
    axes = (0, 1, *(axis + 2 for axis in (*op.shuffle, *op.drop)))
    index = (
        *[slice(None)] * 2,
        *(None if axis == "x" else slice(None) for axis in op.new_order),
        *[0] * len(op.drop),
    )
    return lambda batch, x: x.transpose(axes)[index]


def _reshape(x: np.ndarray, *shape: Any) -> np.ndarray:
    return x.reshape(*x.shape[:2], *shape)


def _alloc(x: np.ndarray, *lengths: np.ndarray) -> np.ndarray:
    padded = _reshape(x, *[1] * (len(lengths) + 2 - x.ndim), *x.shape[2:])
    return np.broadcast_to(padded, (*x.shape[:2], *(int(uniform(n)) for n in lengths)))


def _join(arrays: Any, axis: int, dtype: np.dtype) -> np.ndarray:
    if not arrays:
        return unbatched(np.empty(0, dtype))
    shape = batch_shape(*arrays)
    spread = [
        x if x.shape[:2] == shape else np.broadcast_to(x, shape + x.shape[2:]) for x in arrays
    ]
    return np.concatenate(spread, axis=axis + 2, dtype=dtype)


def _split(op: Op, x: np.ndarray, lengths: np.ndarray) -> Any:
    pieces = np.split(x, np.cumsum(uniform(lengths)[:-1]), axis=op.axis + 2)
    return pieces if len(pieces) > 1 else pieces[0]


def _argmax(x: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    own = sorted(axis + 2 for axis in (range(x.ndim - 2) if axes is None else axes))
    moved = np.moveaxis(x, own, range(x.ndim - len(own), x.ndim))
    return moved.reshape(*moved.shape[: x.ndim - len(own)], -1).argmax(-1)


# Each takes the Op, the result's dtype, and the inputs.
_SHAPE_KERNELS: dict[type, Callable[..., Any]] = {
    Shape: lambda op, dtype, x: unbatched(np.array(x.shape[2:], dtype)),
    Shape_i: lambda op, dtype, x: unbatched(x.shape[2 + op.i]),
    Reshape: lambda op, dtype, x, shape: _reshape(x, *uniform(shape)),
    JoinDims: lambda op, dtype, x: _reshape(x, *op.output_shapes(x.shape[2:], -1)),
    SplitDims: lambda op, dtype, x, shape: x.reshape(
        *x.shape[: op.axis + 2], *uniform(shape), *x.shape[op.axis + 3 :]
    ),
    Alloc: lambda op, dtype, *inputs: _alloc(*inputs),
    AllocEmpty: lambda op, dtype, *lengths: _alloc(np.zeros((1, 1), dtype), *lengths),
    MakeVector: lambda op, dtype, *scalars: _join([x[..., None] for x in scalars], 0, dtype),
    Join: lambda op, dtype, *arrays: _join(arrays, op.axis, dtype),
    Split: lambda op, dtype, x, lengths: _split(op, x, lengths),
    ExtractDiag: lambda op, dtype, x: x.diagonal(op.offset, op.axis1 + 2, op.axis2 + 2),
    SortOp: lambda op, dtype, x: np.sort(x, op.axis + 2),
    ArgSortOp: lambda op, dtype, x: np.argsort(x, op.axis + 2, kind=op.kind),
    Argmax: lambda op, dtype, x: _argmax(x, op.axis),
    Repeat: lambda op, dtype, x, counts: np.repeat(x, uniform(counts), op.axis + 2),
    CumOp: lambda op, dtype, x: (np.cumsum if op.mode == "add" else np.cumprod)(x, op.axis + 2),
}


def _shape_kernel(op: Op, node: Apply) -> Kernel:
    function = next(_SHAPE_KERNELS[base] for base in type(op).__mro__ if base in _SHAPE_KERNELS)
    dtype = dtype_of(node.outputs[0])
    if not all(isinstance(x.type, pt.type.DenseTensorType | ps.ScalarType) for x in node.inputs):
        return kernel.dispatch(object)(op, node)
    return lambda batch, *inputs: function(op, dtype, *inputs)


for _op_type in _SHAPE_KERNELS:
    kernel.register(_op_type, _shape_kernel)
