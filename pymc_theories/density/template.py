"""One graph for several units, whose differing data are its inputs."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from pymc_theories.density import internals
from pymc_theories.density.batched import is_foreign
from pymc_theories.density.expressions import substitute
from pymc_theories.density.graph import ModelGraph


@dataclass(frozen=True)
class Template:
    """One graph for several units. What differs between them is in `inputs`.

    The inputs are shared variables that hold the first unit's values, and all other data are
    constants. None of them is an array that the user can still change.
    """

    graph: ModelGraph
    inputs: Sequence[Variable] = ()
    data: Sequence[Sequence[np.ndarray]] = ((),)

    @classmethod
    def of(cls, graph: ModelGraph) -> Template:
        """Make the template of a single unit, from a copy of its data."""
        return cls(graph.substitute(copied_leaves(graph)))

    @classmethod
    def lifting(
        cls, graph: ModelGraph, leaves: Sequence[Variable], rows: Sequence[Sequence[np.ndarray]]
    ) -> Template:
        """Make inputs of those constants of a graph whose values differ between some rows."""
        swaps, columns = {}, []
        for leaf, column in zip(leaves, zip(*rows, strict=True), strict=True):
            if len(set(map(contents, column))) > 1:
                lengths = map(set, zip(*(value.shape for value in column), strict=True))
                shape = tuple(seen.pop() if len(seen) == 1 else None for seen in lengths)
                swaps[leaf] = pytensor.shared(column[0], name=leaf.name, shape=shape)
                columns.append(column)
        data = [[column[unit] for column in columns] for unit in range(len(rows))]
        lifted = graph.with_variables(substitute(graph.variables(), swaps, retype=True))
        return cls(lifted, list(swaps.values()), data)

    def __len__(self) -> int:
        return len(self.data)

    def take(self, units: Iterable[int]) -> Template:
        """Select units by position."""
        return replace(self, data=[self.data[unit] for unit in units])

    def alone(self, unit: int) -> ModelGraph:
        """Give one unit's graph, with its data as constants."""
        pairs = zip(self.inputs, self.data[unit], strict=True)
        return self.graph.substitute({x: pt.constant(value, name=x.name) for x, value in pairs})

    def varies(self, variables: Iterable[Variable]) -> bool:
        """Tell whether some expressions depend on data that differ between the units."""
        return not set(self.inputs).isdisjoint(ancestors(variables))


def copied_leaves(graph: ModelGraph) -> dict[Variable, Variable]:
    """Map each of a graph's data to a constant that holds a copy.

    PyTensor's constants are views of the arrays that they were made from.
    """
    copies = {}
    for x in ancestors(graph.variables()):
        if isinstance(x, Constant) and hasattr(x.data, "copy"):
            copies[x] = type(x)(x.type, x.data.copy(), x.name)
        elif _is_data(x):
            copies[x] = pt.constant(x.get_value(), name=x.name)
    return copies


def _is_data(variable: Variable) -> bool:
    has_value = isinstance(variable, Constant | SharedVariable)
    return has_value and isinstance(variable.type, DenseTensorType)


def value_of(leaf: Variable) -> Any:
    """Read a constant or a shared variable, without copying it."""
    return leaf.get_value(borrow=True) if isinstance(leaf, SharedVariable) else leaf.data


def wiring(outputs: Sequence[Variable]) -> tuple[Hashable, list[Variable]]:
    """Describe how expressions are computed from their data, which are listed apart."""
    numbers: dict[Variable, int] = {}
    leaves: list[Variable] = []
    parts: list[Hashable] = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            if _is_data(variable):
                leaves.append(variable)
            elif isinstance(variable, Constant):
                is_sparse = hasattr(variable.data, "tocoo")
                parts.append(contents(variable.data) if is_sparse else variable.signature())
            elif isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
                parts.append(variable)
        return numbers[variable]

    for node in toposort(outputs):
        inputs = tuple(map(number, node.inputs))
        parts.append((_operation(node), inputs))
        numbers.update({output: len(numbers) + i for i, output in enumerate(node.outputs)})
    ends = tuple(map(number, outputs))
    return (tuple(parts), ends), leaves


def _operation(node: Apply) -> Hashable:
    op = node.op
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        # Each CustomDist has a class of its own, whose functions may close over a unit's data.
        inner = getattr(op, "fgraph", None)
        if getattr(op, "inline_logprob", False):
            return inner
        traced = traced_logp(node)
        return inner, traced[0].type.dtype, exact_form(traced)
    if not is_foreign(op) or isinstance(op, FromFunctionOp):
        return op
    # Anyone else's Op may hold data that its equality ignores.
    return op, id(op), tuple(contents(x) for x in vars(op).values() if isinstance(x, np.ndarray))


def traced_logp(node: Apply) -> list[Variable]:
    """List a blank value, blank inputs, and a CustomDist's log density of them."""
    value, inputs = node.default_output().type(), [_blank(x) for x in node.inputs]
    return [value, *inputs, internals.op_logp(node.op, value, *inputs)]


def traced_transform(transform: Any, rv: Variable) -> Hashable:
    """Describe a transform by what it computes, since its functions may close over anything."""
    return exact_form(traced_transform_graph(transform, rv))


def traced_transform_graph(transform: Any, rv: Variable) -> list[Variable]:
    """Apply each of a transform's functions to blank inputs."""
    value, inputs = rv.type(), [_blank(x) for x in rv.owner.inputs]
    free = transform.forward(value, *inputs)
    traced = [free, transform.backward(free, *inputs), transform.log_jac_det(free, *inputs)]
    return [value, *inputs, *map(pt.as_tensor, traced)]


def _blank(variable: Variable) -> Variable:
    return variable.type() if isinstance(variable.type, DenseTensorType) else variable


def exact_form(outputs: Sequence[Variable]) -> Hashable:
    """Describe expressions, data included, so that equal descriptions mean equal results."""
    form, leaves = wiring(outputs)
    return form, tuple(contents(value_of(leaf)) for leaf in leaves)


def contents(value: Any) -> tuple[Any, ...]:
    """Describe a dense or a sparse array exactly."""
    if hasattr(value, "tocoo"):
        return value.shape, *map(contents, (value.tocoo().data, *value.tocoo().coords))
    return value.dtype.str, value.shape, value.tobytes()
