"""Add up a log density's elements with as few passes over the data as possible.

Terms of the data alone come apart from the rest, so that they are computed once. The squared
residuals of a linear model reduce to a small triangular matrix, whatever the number of rows.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_theories.density.batched.program import Batch, Kernel, kernel
from pymc_theories.density.expressions import equals, scalar_op

_MOST_COLUMNS, _MOST_CELLS = 256, 2**25
_CACHED = 2**13
"""The elements of one point that stay in the cache between passes."""

type Linear = list[tuple[Variable, Variable]]
"""A vector as a sum of products, each of a matrix of data and a short vector of parameters."""


class _Triangle(Op):
    """The R of a QR decomposition, for which ``|A c| = |R c|``."""

    __props__ = ()

    def make_node(self, matrix: Variable) -> Apply:
        return Apply(self, [matrix], [pt.tensor(dtype="float64", shape=(None, None))])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.linalg.qr(inputs[0], mode="r")


class _SoftplusSum(Op):
    """The sum of ``log(1 + exp(x))``, with one logarithm for a product of many factors."""

    __props__ = ()
    passes = 3

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [pt.dscalar()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.asarray(np.logaddexp(0, inputs[0]).sum())

    def infer_shape(self, *arguments: Any) -> list[tuple[()]]:
        return [()]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [cotangents[0] * pt.sigmoid(inputs[0])]


@kernel.register(_SoftplusSum)
def _softplus_sum(op: Op, node: Apply) -> Kernel:
    def run(batch: Batch, x: np.ndarray) -> np.ndarray:
        x, total = x.reshape(*x.shape[:2], -1, order="A"), np.zeros(x.shape[:2])
        for start in range(0, x.shape[-1], _CACHED):
            part = x[..., start : start + _CACHED]
            total += np.maximum(part, 0).sum(-1)
            factors = np.negative(abs(part), dtype=float)
            np.add(np.exp(factors, out=factors), 1, out=factors)
            # Each factor is at most two, so these products cannot overflow.
            starts = np.arange(0, part.shape[-1], 1000)
            products = (
                factors.prod(-1)[..., None]
                if len(starts) == 1
                else np.multiply.reduceat(factors, starts, -1)
            )
            total += np.log(products).sum(-1)
        return total

    return run


@dataclass(frozen=True)
class Summer:
    """Sums expressions as if they were broadcast to `lengths`.

    Attributes
    ----------
    varying
        The variables that depend on a parameter. All others are data.
    """

    lengths: Sequence[int | Variable]
    varying: Collection[Variable]

    def total(self, x: Variable) -> Variable:
        """Sum an expression."""
        op, inputs = scalar_op(x), x.owner.inputs if x.owner else []
        if x.owner is None or x not in self.varying or _is_scalar(x):
            return self._plain(x)
        if isinstance(x.owner.op, CheckAndRaise):
            return x.owner.op(self.total(inputs[0]), *inputs[1:])
        if isinstance(op, ps.Add | ps.Sub | ps.Neg):
            return x.owner.op(*map(self.total, inputs))
        if isinstance(op, ps.Mul) and any(map(_is_scalar, inputs)):
            rest = pt.math.variadic_mul(*(y for y in inputs if not _is_scalar(y)))
            return pt.mul(self.total(rest), *(y.squeeze() for y in inputs if _is_scalar(y)))
        if isinstance(op, ps.TrueDiv) and _is_scalar(inputs[1]):
            return self.total(inputs[0]) / inputs[1].squeeze()
        if isinstance(op, ps.Sqr) or (isinstance(op, ps.Pow) and equals(inputs[1], 2)):
            return self._squares(inputs[0])
        if isinstance(op, ps.Softplus) and not any(x.type.broadcastable):
            return _SoftplusSum()(inputs[0])
        if isinstance(op, ps.Switch) and equals(inputs[1], -np.inf):
            return pt.switch(inputs[0].any(), -np.inf, self.total(inputs[2]))
        if isinstance(op, ps.Switch) and equals(inputs[2], -np.inf):
            return pt.switch(inputs[0].all(), self.total(inputs[1]), -np.inf)
        return self._plain(x)

    def _plain(self, x: Variable) -> Variable:
        total = x.sum(dtype="float64")
        for length, is_repeated in zip(self.lengths, x.type.broadcastable, strict=True):
            total = total * length if is_repeated else total
        return total

    def _squares(self, x: Variable) -> Variable:
        if isinstance(scalar_op(x), ps.TrueDiv) and _is_scalar(x.owner.inputs[1]):
            return self._squares(x.owner.inputs[0]) / pt.sqr(x.owner.inputs[1].squeeze())
        if x.ndim == 1 and (parts := self._linear(x)):
            rows = self.lengths[0] if isinstance(self.lengths[0], int) else 64
            widths = [vector.type.shape[0] or np.inf for _, vector in parts]
            if sum(widths) <= min(rows / 2, _MOST_COLUMNS, _MOST_CELLS / rows):
                matrix, vector = (pt.concatenate(y, -1) for y in zip(*parts, strict=True))
                return pt.sqr(_Triangle()(matrix) @ vector).sum()
        return self._plain(pt.sqr(x))

    def _linear(self, x: Variable) -> Linear | None:
        ones = pt.ones((self.lengths[0], 1), "float64")
        if x not in self.varying:
            return [(ones * x[:, None], pt.ones(1, "float64"))]
        if _is_scalar(x):
            return [(ones, x)]
        if x.owner is None:
            return None
        op, (first, *others) = scalar_op(x) or x.owner.op, x.owner.inputs
        if isinstance(op, SpecifyShape):
            return self._linear(first)
        if isinstance(op, ps.Add | ps.Sub | ps.Neg):
            signs = {ps.Sub: [1, -1], ps.Neg: [-1]}.get(type(op), [1] * len(x.owner.inputs))
            terms = [self._linear(y) for y in x.owner.inputs]
            pairs = zip(signs, terms, strict=True)
            return [(a, s * c) for s, term in pairs for a, c in term or ()] if all(terms) else None
        if isinstance(op, ps.Mul | ps.TrueDiv):
            return self._scaled(x)
        if isinstance(op, DimShuffle) and first.owner and isinstance(first.owner.op, Dot):
            matrix, column = first.owner.inputs
            if matrix not in self.varying and op.new_order == (0,):
                return [(matrix.astype("float64"), column.squeeze(1))]
        if isinstance(op, AdvancedSubtensor) and first.ndim == 1 and first.type.shape[0]:
            [index] = others
            if index not in self.varying and index.type.dtype != "bool":
                return [(pt.eye(first.type.shape[0], dtype="float64")[index], first)]
        return None

    def _scaled(self, x: Variable) -> Linear | None:
        """Expand a product or a ratio, of which at most one factor is a vector of parameters."""
        factors = sorted(x.owner.inputs, key=lambda y: y not in self.varying or _is_scalar(y))
        apply = pt.mul if isinstance(scalar_op(x), ps.Mul) else pt.true_div
        first, *others = factors if apply is pt.mul else x.owner.inputs
        parts = self._linear(first)
        for y in others:
            if parts is None or (y in self.varying and not _is_scalar(y)):
                return None
            parts = [
                (a, apply(c, y)) if y in self.varying else (apply(a, y[:, None]), c)
                for a, c in parts
            ]
        return parts


def is_reduced(total: Variable) -> bool:
    """Tell whether a sum no longer passes over the rows of a linear model."""
    return any(x.owner and isinstance(x.owner.op, _Triangle) for x in ancestors([total]))


def _is_scalar(x: Variable) -> bool:
    return all(x.type.broadcastable)
