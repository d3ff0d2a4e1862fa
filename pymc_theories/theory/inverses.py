"""Undo the steps that a model applies to a variable element by element, such as a link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_theories.density.expressions import descendants, scalar_op, shape_of, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory import probes

_INVERSES: dict[type, Callable[..., Any]] = {
    ps.Exp: pt.log,
    ps.Log: pt.exp,
    ps.Sigmoid: lambda y: pt.log(y) - pt.log1p(-y),
    ps.Tanh: pt.arctanh,
    ps.Softplus: lambda y: y + pt.log1mexp(-y),
    ps.Sqrt: lambda y: pt.switch(y >= 0, y**2, float("nan")),
    ps.Neg: pt.neg,
    ps.Identity: lambda y: y,
    ps.Add: lambda y, *others: y - pt.add(*others),
    ps.Mul: lambda y, *others: y / pt.mul(*others),
}
"""Each takes a step's result, and its other operands."""


@dataclass(frozen=True)
class Chain:
    """Some steps from `start` to `end`, each of which is one to one. There may be none."""

    start: Variable
    steps: Sequence[tuple[Apply, Variable]] = ()
    """Each node, and which of its inputs the chain passes through."""

    @classmethod
    def of(cls, graph: ModelGraph, start: Variable, expression: Variable) -> Chain:
        """Follow a variable into an expression, for as long as it has one such use."""
        nodes, steps, x = list(toposort([expression])), [], start
        following = descendants([start], [expression])
        while len(users := [node for node in nodes if x in node.inputs]) == 1:
            [node], result = users, users[0].outputs[0]
            is_known = isinstance(node.op, ViewOp) or type(scalar_op(result)) in _INVERSES
            is_only = sum(y in following for y in node.inputs) == 1
            if not (is_known and is_only and shape_of(result) == shape_of(start)):
                break
            factors = [
                y for y in node.inputs if y is not x and isinstance(scalar_op(result), ps.Mul)
            ]
            if not all(_keeps_sign(graph, y) for y in factors):
                break
            steps.append((node, x))
            x = result
        return cls(start, steps)

    @property
    def end(self) -> Variable:
        """The result of the last step."""
        return self.steps[-1][0].outputs[0] if self.steps else self.start

    def forward(self, value: Variable) -> Variable:
        """Take the steps from another value."""
        return substitute([self.end], {self.start: value})[0]

    def backward(self, value: Variable) -> Variable:
        """Find the value from which the steps give this one. It is NaN if there is none."""
        for node, x in reversed(self.steps):
            if not isinstance(node.op, ViewOp):
                others = (y for y in node.inputs if y is not x)
                value = _INVERSES[type(node.op.scalar_op)](value, *others)
        return value

    def log_slopes(self, value: Variable) -> Variable:
        """Give the log of the size of the derivative of `forward`, for each element."""
        blank = pt.tensor(dtype=value.dtype, shape=shape_of(self.start))
        slopes = pt.grad(self.forward(blank).sum(), blank)
        return substitute([pt.log(abs(slopes))], {blank: value})[0]


def _keeps_sign(graph: ModelGraph, factor: Variable) -> bool:
    [values] = probes.evaluate(
        [factor], probes.scattered(graph, probes.direct_parents(graph, factor))
    )
    return bool(((values > 0).all(0) | (values < 0).all(0)).all())
