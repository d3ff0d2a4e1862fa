"""Batched forms of linear algebra. A matrix that cannot be factored gives NaN for its point."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg import Cholesky, SolveTriangular
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.products import Expm
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.summary import Det
from pytensor.tensor.math import Dot
from scipy import linalg

from pymc_theories.density.batched.program import Batch, Kernel, dtype_of, kernel

_TINY = 3


@kernel.register(Dot)
def _dot(op: Op, node: Apply) -> Kernel:
    dtype = dtype_of(node.outputs[0])

    def run(batch: Batch, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # A fixed matrix times a vector for each point is one large product, not many small ones.
        if a.shape[-1] <= _TINY and a.shape[-2] * b.shape[-1] <= _TINY**2 and a.shape[-1]:
            # NumPy's product spends far longer on each tiny matrix than on its arithmetic.
            terms = (
                np.multiply(a[..., k, None], b[..., k, None, :], dtype=dtype, order=batch.order)
                for k in range(a.shape[-1])
            )
            return reduce(np.add, terms)
        if a.shape[0] == 1 and b.shape[-1] == 1:
            rows = np.moveaxis(b[..., 0], 0, -2)
            if batch.order == "F":
                return np.moveaxis(np.matmul(a[0], rows.mT, dtype=dtype), -1, 0)[..., None]
            return np.moveaxis(np.matmul(rows, a[0].mT, dtype=dtype), -2, 0)[..., None]
        if b.shape[0] == 1 and a.shape[-2] == 1:
            return run(batch, b.mT, a.mT).mT
        return np.matmul(a, b, dtype=dtype)

    return run


def _each(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    """Apply a function of matrices whose result has the shape of its last argument."""

    def apply(*stacks: np.ndarray) -> np.ndarray:
        try:
            return function(*stacks)
        except np.linalg.LinAlgError:
            # NumPy fails a whole stack for one matrix, so halve it until that one stands alone.
            if len(stacks[0]) == 1:
                return np.full(stacks[-1].shape, np.nan)
            halves = zip(*(np.array_split(stack, 2) for stack in stacks), strict=True)
            return np.concatenate([apply(*half) for half in halves])

    lead = np.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    stacks = (np.broadcast_to(x, lead + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in matrices)
    result = apply(*(stack.astype(float, copy=False) for stack in stacks))
    return result.reshape(lead + result.shape[1:])


@kernel.register(Cholesky)
def _cholesky(op: Op, node: Apply) -> Kernel:
    factor = partial(np.linalg.cholesky, upper=not op.lower)
    return lambda batch, x: np.sqrt(x) if x.shape[-1] == 1 else _each(factor, x)


@kernel.register(MatrixInverse)
def _inverse(op: Op, node: Apply) -> Kernel:
    return lambda batch, x: _each(np.linalg.inv, x)


@kernel.register(Det)
def _determinant(op: Op, node: Apply) -> Kernel:
    return lambda batch, x: np.linalg.det(x)


@kernel.register(Expm)
def _exponential(op: Op, node: Apply) -> Kernel:
    def run(batch: Batch, x: np.ndarray) -> np.ndarray:
        finite = np.isfinite(x).all((-2, -1), keepdims=True)
        return np.where(finite, linalg.expm(np.where(finite, x, 0.0)), np.nan)

    return run


def _substitute(a: np.ndarray, b: np.ndarray, lower: bool, unit: bool = False) -> np.ndarray:
    """Solve triangular systems, looping over the rows or the matrices, whichever are fewer."""
    if a.shape[-1] == 1 and not unit:
        return b / a
    size, lead = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = np.empty(lead + b.shape[-2:])
    if np.prod(lead) < 2 * size:
        a, b = (np.broadcast_to(y, lead + y.shape[-2:]) for y in (a, b))
        for i in np.ndindex(lead):
            found, failed = linalg.lapack.dtrtrs(a[i].T, b[i], not lower, trans=1, unitdiag=unit)
            x[i] = np.nan if failed else found
        return x
    for row in range(size) if lower else reversed(range(size)):
        known = slice(0, row) if lower else slice(row + 1, size)
        rest = b[..., row, :] - np.einsum("...j,...jk->...k", a[..., row, known], x[..., known, :])
        x[..., row, :] = rest if unit else rest / a[..., row, row, None]
    return x


@kernel.register(Solve)
@kernel.register(SolveTriangular)
@kernel.register(CholeskySolve)
def _solve(op: Op, node: Apply) -> Kernel:
    if getattr(op, "assume_a", "gen") not in ("gen", "sym", "her", "pos"):
        return kernel.dispatch(object)(op, node)

    def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if isinstance(op, SolveTriangular):
            return _substitute(a, b, op.lower, op.unit_diagonal)
        a = a if op.lower or getattr(op, "assume_a", None) == "gen" else a.mT
        if isinstance(op, CholeskySolve):
            return _substitute(a.mT, _substitute(a, b, lower=True), lower=False)
        return _each(
            np.linalg.solve, a if op.assume_a == "gen" else np.tril(a) + np.tril(a, -1).mT, b
        )

    return lambda batch, a, b: solve(a, b[..., None])[..., 0] if op.b_ndim == 1 else solve(a, b)


@kernel.register(Blockwise)
def _blockwise(op: Op, node: Apply) -> Kernel:
    if isinstance(op.core_op, Dot | Cholesky | SolveTriangular | CholeskySolve):
        return kernel(op.core_op, node)  # These kernels take any number of leading axes.
    own = op.batch_ndim(node)
    core_inputs = [pt.tensor(dtype=x.type.dtype, shape=x.type.shape[own:]) for x in node.inputs]
    core = kernel(op.core_op, op.core_op.make_node(*core_inputs))
    lead = own + 2

    def run(batch: Batch, *inputs: np.ndarray) -> Any:
        # The Op's own batch axes join the points.
        shape = np.broadcast_shapes(*(x.shape[:lead] for x in inputs))
        size = int(np.prod(shape))
        folded = [
            x.reshape(1, 1, *x.shape[lead:])
            if set(x.shape[:lead]) == {1}
            else np.broadcast_to(x, shape + x.shape[lead:]).reshape(size, 1, *x.shape[lead:])
            for x in inputs
        ]
        results = core(Batch((size, 1), batch.order, batch.rng), *folded)
        outputs = [
            np.broadcast_to(x, (size, *x.shape[1:])).reshape(shape + x.shape[2:])
            for x in (results if len(node.outputs) > 1 else [results])
        ]
        return outputs if len(outputs) > 1 else outputs[0]

    return run
