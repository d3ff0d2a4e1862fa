"""Walk, rewrite and evaluate PyTensor expressions that hold random variables."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc import SymbolicRandomVariable
from pytensor.graph import Apply, Constant, Op, Variable, rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort, walk
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_theories.density.batched import Batch, Program, RaggedError

_ARITHMETIC = Elemwise | DimShuffle | CAReduce | Subtensor | AdvancedSubtensor | MakeVector
_FLAGS = threading.RLock()
"""PyTensor's flags are global, so threads must change and restore them in turn."""


def is_random(variable: Variable) -> bool:
    """Tell whether a variable is the draw of a distribution."""
    return (
        variable.owner is not None
        and isinstance(variable.owner.op, RandomVariable | SymbolicRandomVariable)
        and not isinstance(variable.type, RandomType)
    )


def fresh_draw(op: Op, shape: Sequence[int], *parameters: Any) -> Variable:
    """Make a draw of one of PyTensor's distributions, with a generator of its own."""
    size = pt.constant(np.array(shape, "int64"))
    return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).default_output()


def scalar_op(variable: Variable) -> Op | None:
    """Find the function that made a variable element by element, if one did."""
    op = variable.owner and variable.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else None


def equals(variable: Variable, value: float) -> bool:
    """Tell whether a variable is a constant with this value in every element."""
    return isinstance(variable, Constant) and bool(np.all(variable.data == value))


def is_constant(variable: Variable) -> bool:
    """Tell whether an expression follows from constants alone."""
    return all(isinstance(x, Constant) for x in graph_inputs([variable]))


def descendants(roots: Iterable[Variable], outputs: Iterable[Variable]) -> set[Variable]:
    """Collect the roots, and all that depends on them on the way to some outputs."""
    found = set(roots)
    for node in toposort(outputs):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def lookups(
    outputs: Iterable[Variable], indices: Collection[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """Yield each of `indices` that some expressions index with, and the length of its axis."""
    for node in toposort(outputs):
        if isinstance(node.op, Subtensor | AdvancedSubtensor):
            entries = unflatten_index_variables(node.inputs[1:], node.op.idx_list)
            if any(getattr(x, "dtype", None) == "bool" for x in entries):
                continue
            for axis, x in enumerate(entries):
                if isinstance(x, Variable) and x in indices:
                    yield pt.as_tensor(x), node.inputs[0].shape[axis]


def needs_generator(variable: Variable) -> bool:
    """Tell whether an expression draws anything at random."""
    return any(isinstance(x.type, RandomType) for x in ancestors([variable]))


def is_scalar_draw(rv: Variable) -> bool:
    """Tell whether a distribution is known to be over scalars."""
    return getattr(rv.owner.op, "ndim_supp", 1) == 0


def sources(variables: Iterable[Variable], stop: Collection[Variable] = ()) -> Iterator[Variable]:
    """Yield the variables and all whose values, not merely whose shapes, they depend on."""

    def inputs(variable: Variable) -> list[Variable]:
        node = variable.owner
        if node is None or variable in stop or isinstance(node.op, Shape | Shape_i):
            return []
        return [x for x in reversed(node.inputs) if not isinstance(x.type, RandomType)]

    return walk(variables, inputs, bfs=False)


def substitute(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    rebuild: Callable[[Apply], bool] = lambda node: False,
    *,
    retype: bool = False,
) -> list[Variable]:
    """Copy expressions with some variables replaced, inside the replacements too.

    Unlike ``graph_replace``, a replacement may change a static shape: the nodes that follow from
    it are made anew. So are the nodes that `rebuild` picks. With `retype`, they also forget any
    static shape that they took from a replaced constant's value, as a mask or an ``arange`` does.
    """
    done: dict[Variable, Variable] = {}
    stack = list(outputs)
    while stack:
        variable = stack.pop()
        if variable in done:
            continue
        node, swapped = variable.owner, replacements.get(variable)
        needs = [swapped] if swapped is not None else [] if node is None else node.inputs
        if waiting := [x for x in needs if x not in done]:
            stack += [variable, *waiting]
        elif swapped is not None:
            done[variable] = done[swapped]
        else:
            inputs = [done[x] for x in needs]
            if node is None or not (
                rebuild(node) or any(map(_differ, inputs, needs, strict=False))
            ):
                done[variable] = variable
                continue
            fresh = (
                node.op.make_node(*inputs)
                if retype
                else node.clone_with_new_inputs(inputs, strict=False)
            )
            for old, new in zip(node.outputs, fresh.outputs, strict=True):
                new.name = old.name
                if old not in replacements:
                    done[old] = new
    return [done[output] for output in outputs]


def _differ(a: Variable, b: Variable) -> bool:
    return a is not b


@contextmanager
def untraced() -> Iterator[None]:
    """Build expressions without recording where each was made, which is a third of the time."""
    with _FLAGS, pytensor.config.change_flags(traceback__limit=0):
        yield


def simplify(
    outputs: Sequence[Variable], *passes: str, exclude: Sequence[str] = ()
) -> list[Variable]:
    """Apply some of PyTensor's rewrites to a copy of the expressions."""
    # Folding a constant through an inner graph would otherwise compile it with Numba.
    with untraced(), pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
        return list(rewrite_graph(list(outputs), include=passes, exclude=exclude, clone=True))


def folded(outputs: Sequence[Variable]) -> list[Variable]:
    """Work out the arithmetic on constants, far sooner than PyTensor's rewrites would."""
    known: dict[Variable, Any] = {}
    for node in toposort(outputs):
        known |= {x: x.data for x in node.inputs if isinstance(x, Constant)}
        if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Exp):
            continue  # The rewrites may cancel it against a log, where it would overflow.
        if isinstance(node.op, _ARITHMETIC) and all(x in known for x in node.inputs):
            cells: list[list[Any]] = [[None] for _ in node.outputs]
            # PyTensor makes some nodes that it must rewrite before it can run them.
            with np.errstate(all="ignore"), suppress(ValueError, IndexError, NotImplementedError):
                node.op.prepare_node(node, None, None, "py")  # This sets the loop's dtype.
                node.op.perform(node, [known[x] for x in node.inputs], cells)
                known |= {x: value for x, [value] in zip(node.outputs, cells, strict=True)}
    edge = [x for x in ancestors(outputs, known) if x in known and x.owner is not None]
    return substitute(outputs, {x: pt.constant(known[x], dtype=x.dtype) for x in edge})


def sample(outputs: Sequence[Variable], draws: int = 1) -> list[np.ndarray]:
    """Evaluate expressions, drawing their random variables from a fixed seed, for checks."""
    program, rng = Program(outputs), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        bound = program.bind(Batch())
        try:
            results = program.run(Batch((draws, 1), rng=rng), bound)
        except RaggedError:
            rows = [program.run(Batch((1, 1), rng=rng), bound) for _ in range(min(draws, 500))]
            return [np.concatenate(column)[:, 0] for column in zip(*rows, strict=True)]
    return [np.broadcast_to(x[:, 0], (draws, *x.shape[2:])) for x in results]


def shape_of(variable: Variable) -> tuple[int, ...]:
    """Find a variable's shape with its data as they are now, without drawing it."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    [shape] = simplify([pt.shape(variable)], "ShapeOpt", "canonicalize")
    return tuple(int(length) for length in sample([shape])[0][0])
