"""Turn a graph into a list of NumPy calls, and run it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from pymc.distributions.custom import CustomDistRV
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarType
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

type Kernel = Callable[..., Any]
"""Maps ``(batch, *inputs)`` to the output, or to a sequence if the node has several."""

_PYTHON_CALL, _FOREIGN_CALL = 10_000, 100_000
"""The elements that take as long as a point of an unbatched Op, and of a user's own solver."""
_PRODUCTS_AN_ELEMENT = 8
"""BLAS multiplies and adds this many numbers in the time that NumPy makes one."""


@dataclass
class Tally:
    """What a run of two points took, inner graphs and each step of a loop included."""

    steps: int = 0
    elements: float = 0
    """The array elements that were computed for each point."""
    largest: int = 1
    """The most of them in one array."""

    def add(self, op: Op, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Count one step."""
        self.steps += 1
        sizes = [x[0, 0].size for x in outputs if isinstance(x, np.ndarray) and len(x) > 1]
        if not sizes:
            return
        self.largest = max(self.largest, *sizes)
        read = max((x[0, 0].size for x in inputs if isinstance(x, np.ndarray)), default=0)
        is_product = isinstance(getattr(op, "core_op", op), Dot)
        self.elements += sum(sizes) + read * getattr(
            op, "passes", is_product / _PRODUCTS_AN_ELEMENT
        )
        if not is_batched(op):
            self.elements += _FOREIGN_CALL if is_foreign(op) else _PYTHON_CALL


@dataclass(frozen=True, slots=True)
class Batch:
    """What kernels need to know about the call that they serve."""

    shape: tuple[int, int] = (0, 0)  # No points, as when only the data are bound.
    # "F" makes the points the innermost loop, which is faster unless there are very few.
    order: Literal["C", "F"] = "F"
    rng: np.random.Generator | None = None
    tally: Tally | None = None


class RaggedError(Exception):
    """A shape or a loop count differs within the batch, so the caller must split it."""


class SamplerError(ValueError):
    """One of PyMC's distributions cannot be drawn from, at any of the parameters given."""


def is_foreign(op: Op) -> bool:
    """Tell whether an Op runs code that is neither PyMC's, PyTensor's nor ours."""
    op = getattr(op, "core_op", getattr(op, "scalar_op", op))
    if isinstance(op, FromFunctionOp | CustomDistRV):
        return True
    return type(op).__module__.partition(".")[0] not in ("pytensor", "pymc", "pymc_theories", "abc")


def is_dense(variable: Variable) -> bool:
    """Tell whether a variable's value is an array, and so carries the batch axes."""
    return isinstance(variable.type, DenseTensorType | ScalarType)


def unbatched(value: Any) -> np.ndarray:
    """Give an array the batch axes."""
    return np.asarray(value)[None, None]


def uniform(value: np.ndarray) -> np.ndarray:
    """Drop the batch axes from a value that must be the same throughout the batch."""
    if value.shape[:2] != (1, 1) and (value != value[:1, :1]).any():
        raise RaggedError
    return value[0, 0, ...]


def batch_shape(*values: np.ndarray) -> tuple[int, int]:
    """Broadcast the batch axes of several values."""
    points = units = 1
    for value in values:
        points, units = max(points, value.shape[0]), max(units, value.shape[1])
    return points, units


def dtype_of(variable: Variable) -> np.dtype:
    """Choose a result's dtype. Floats are double, since a log density sums many terms."""
    dtype = np.dtype(variable.type.dtype)
    return np.dtype(float) if dtype.kind == "f" else dtype


@singledispatch
def kernel(op: Op, node: Apply) -> Kernel:
    """Build the batched form of a node. Any Op without one is run point by point."""
    dense = [is_dense(variable) for variable in node.inputs]
    is_scalar = [isinstance(variable.type, ScalarType) for variable in node.inputs]

    # One extreme point must not spoil the others. But an error in a user's code is theirs to see.
    domain_errors = () if is_foreign(op) else (ArithmeticError, ValueError)
    last: list[Any] = []

    def arguments(inputs: Sequence[Any], point: int, unit: int) -> list[Any]:
        core = []
        for value, variable, has_axes, scalar in zip(
            inputs, node.inputs, dense, is_scalar, strict=True
        ):
            if has_axes:
                value = value[point % value.shape[0], unit % value.shape[1], ...]
                value = value.astype(variable.type.dtype)
            core.append(value[()] if scalar else value)
        return core

    def run(batch: Batch, *inputs: Any) -> Any:
        shape = batch_shape(*(x for x, has_axes in zip(inputs, dense, strict=True) if has_axes))
        results, failure = {}, None
        for index in np.ndindex(shape):
            core = arguments(inputs, *index)
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            try:
                op.perform(node, core, storage)
                last[:] = results[index] = [cell[0] for cell in storage]
            except Exception as error:
                varying = [
                    value
                    for value, given, has_axes in zip(core, inputs, dense, strict=True)
                    if has_axes and len(given) == batch.shape[0]
                ]
                overflowed = isinstance(error, OverflowError) or not all(
                    np.isfinite(value).all() for value in varying
                )
                if not (overflowed or isinstance(error, domain_errors)):
                    error.add_note(f"This happened in {op}, at the inputs {core}.")
                    raise
                failure = error
        if failure is not None and not results:
            if not last:
                raise failure
            results[0, 0] = [np.nan * x if np.asarray(x).dtype.kind == "f" else x for x in last]
        outputs = [
            _assemble(variable, {index: row[i] for index, row in results.items()}, shape)
            for i, variable in enumerate(node.outputs)
        ]
        return outputs if len(outputs) > 1 else outputs[0]

    return run


def is_batched(op: Op) -> bool:
    """Tell whether an Op has a batched form."""
    return kernel.dispatch(type(getattr(op, "core_op", op))) is not kernel.dispatch(object)


def _assemble(variable: Variable, results: dict[Any, Any], shape: tuple[int, int]) -> Any:
    first = next(iter(results.values()))
    if not is_dense(variable):
        if shape != (1, 1):
            raise RaggedError
        return first
    dtype = dtype_of(variable)
    output = np.full((*shape, *np.shape(first)), np.nan if dtype.kind == "f" else 0, dtype)
    for index, result in results.items():
        if np.shape(result) != np.shape(first):
            raise RaggedError
        output[index] = result
    return output


class _Step(NamedTuple):
    op: Op
    kernel: Kernel
    fetch: Callable[[list[Any]], Sequence[Any]]
    outputs: tuple[int, ...]
    spent: list[int]


class Program:
    """A graph in two stages: what follows from the fixed inputs alone, and the rest.

    Parameters
    ----------
    outputs
        What to compute.
    varying
        Inputs that `run` takes: the parameters.
    fixed
        Inputs that `bind` takes: the data. Terms of the data alone are computed there, once.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        varying: Sequence[Variable] = (),
        fixed: Sequence[Variable] = (),
    ) -> None:
        self._slots = {variable: i for i, variable in enumerate([*varying, *fixed])}
        self._values: list[Any] = [None] * (len(varying) + len(fixed))
        self._n_varying = len(varying)
        self._bind_steps: list[_Step] = []
        self._run_steps: list[_Step] = []
        self.ops: list[Op] = []
        changing = set(range(len(varying)))
        for node in toposort(outputs, blockers=[*varying, *fixed]):
            inputs = tuple(map(self._slot, node.inputs))
            results = tuple(map(self._slot, node.outputs))
            step = _Step(node.op, kernel(node.op, node), _fetcher(inputs), results, [])
            is_random = any(isinstance(variable.type, RandomType) for variable in node.inputs)
            if is_random or changing.intersection(inputs):
                changing.update(step.outputs)
                self._run_steps.append(step)
                self.ops.append(node.op)
            else:
                self._bind_steps.append(step)
        self._outputs = [self._slot(variable) for variable in outputs]

        # Freeing each value after its last use keeps the working set in the processor's cache.
        needed, slots = set(self._outputs), list(range(len(self._values)))
        for step in reversed(self._bind_steps + self._run_steps):
            step.spent.extend({*step.fetch(slots), *step.outputs} - needed)
            needed.update(step.fetch(slots))

    def _slot(self, variable: Variable) -> int:
        if variable not in self._slots:
            value = None
            if isinstance(variable, Constant):
                value = variable.data
            elif isinstance(variable, SharedVariable):
                value = variable.get_value(borrow=True)
            elif variable.owner is None and is_dense(variable):
                raise ValueError(f"The graph depends on {variable}, which has no value.")
            if value is not None and is_dense(variable):
                value = unbatched(value).astype(dtype_of(variable), copy=False)
            self._slots[variable] = len(self._values)
            self._values.append(value)
        return self._slots[variable]

    def bind(self, batch: Batch, *fixed: Any) -> list[Any]:
        """Compute all that does not depend on the varying inputs, for `run` to start from."""
        values = self._values.copy()
        values[self._n_varying : self._n_varying + len(fixed)] = fixed
        return _execute(self._bind_steps, batch, values)

    def run(self, batch: Batch, bound: list[Any], *varying: Any) -> list[Any]:
        """Compute the outputs."""
        values = _execute(self._run_steps, batch, [*varying, *bound[self._n_varying :]])
        return [values[slot] for slot in self._outputs]


def _execute(steps: list[_Step], batch: Batch, values: list[Any]) -> list[Any]:
    # A loop may run this thousands of times for one batch, so each line here counts.
    for op, run, fetch, outputs, spent in steps:
        result = run(batch, *fetch(values))
        if batch.tally is not None:
            batch.tally.add(op, fetch(values), [result] if len(outputs) == 1 else result)
        if len(outputs) == 1:
            values[outputs[0]] = result
        else:
            for slot, value in zip(outputs, result, strict=True):
                values[slot] = value
        for slot in spent:
            values[slot] = None
    return values


def _fetcher(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    first = slots[0] if slots else 0
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(first, first + len(slots)))
