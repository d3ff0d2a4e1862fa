"""Split a log density into terms that each depend on as few discrete elements as they can."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import ARange, MakeVector, Nonzero, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import All, Sum
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_theories.density.expressions import equals, scalar_op, sources


def summands(x: Variable, varying: set[Variable], moving: set[Variable]) -> list[Variable]:
    """Undo the sums at the end of a log density, as of a Markov chain's over its steps.

    A check on all of some `varying` elements would tie every term to them all. It becomes a term
    for each element, which is zero or minus infinity. A sum stays whole if the `moving` variables
    decide its length.
    """
    if is_ragged([x], moving):
        return [x.sum()]
    tests: list[Variable] = []
    terms = _added(_unchecked(x, varying, tests))
    alike: dict[object, list[Variable]] = {}
    for test in tests:
        alike.setdefault(test if None in test.type.shape else test.type.shape, []).append(test)
    return terms + [pt.switch(reduce(pt.and_, y), np.float64(0), -np.inf) for y in alike.values()]


def is_ragged(outputs: Iterable[Variable], moving: set[Variable]) -> bool:
    """Tell whether some step of some expressions has a shape that changes from point to point."""
    return any(x in moving and _sets_shape(x, moving) for x in ancestors(outputs))


def _sets_shape(x: Variable, moving: set[Variable]) -> bool:
    """Tell whether a step's shape follows the values of some moving inputs."""
    op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [])
    if isinstance(op, Subtensor | AdvancedSubtensor):
        entries = unflatten_index_variables(inputs[1:], op.idx_list)
        inputs = [end for y in entries if isinstance(y, slice) for end in (y.start, y.stop, y.step)]
        inputs += [y for y in entries if getattr(y, "dtype", None) == "bool"]
    elif not isinstance(op, ARange | Nonzero | Repeat):
        return False
    used = sources(y for y in inputs if y in moving)
    return any(y.owner is None and y in moving for y in used)


def _added(x: Variable) -> list[Variable]:
    op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [])
    if isinstance(op, Sum | DimShuffle):
        return _added(inputs[0])
    if not all(x.type.broadcastable):
        return [x]
    if isinstance(scalar_op(x), ps.Add):
        return [y for part in inputs for y in _added(part)]
    if isinstance(op, CheckParameterValue):
        return [op(pt.zeros(()), *inputs[1:]), *_added(inputs[0])]
    if isinstance(scalar_op(x), ps.Switch) and equals(inputs[2], -np.inf):
        return [pt.switch(inputs[0], np.float64(0), -np.inf), *_added(inputs[1])]
    return [x]


def _unchecked(x: Variable, varying: set[Variable], tests: list[Variable]) -> Variable:
    """Move to `tests` the checks that make the whole of a log density minus infinity."""
    if x not in varying or x.owner is None:
        return x
    op, inputs, scalar = x.owner.op, list(x.owner.inputs), scalar_op(x)
    if isinstance(op, CheckParameterValue) and not varying.isdisjoint(inputs[1:]):
        tests += [y for condition in inputs[1:] for y in _conjuncts(condition)]
        return _unchecked(inputs[0], varying, tests)
    if isinstance(op, Sum | DimShuffle | CheckParameterValue):
        places = [0]
    elif isinstance(scalar, ps.Add):
        places = list(range(len(inputs)))
    elif isinstance(scalar, ps.Switch) and equals(inputs[1], -np.inf):
        places = [2]
    elif isinstance(scalar, ps.Switch) and equals(inputs[2], -np.inf):
        inputs[0], places = _elementwise(inputs[0], varying, tests), [1]
    else:
        return x
    for i in places:
        inputs[i] = _unchecked(inputs[i], varying, tests)
    return x if all(a is b for a, b in zip(inputs, x.owner.inputs, strict=True)) else op(*inputs)


def _elementwise(condition: Variable, varying: set[Variable], tests: list[Variable]) -> Variable:
    """Move to `tests` the parts of a condition that are one truth value for all the elements."""
    if condition not in varying or condition.dtype != "bool":
        return condition
    if all(condition.type.broadcastable):
        tests += _conjuncts(condition)
        return pt.constant(np.ones(condition.type.shape, bool))
    if isinstance(scalar_op(condition), ps.AND):
        return reduce(pt.and_, [_elementwise(x, varying, tests) for x in condition.owner.inputs])
    return condition


def _conjuncts(condition: Variable) -> Iterator[Variable]:
    """Yield tests whose every element is true just if the condition is."""
    node = condition.owner
    is_joint = node is not None and (
        isinstance(node.op, All | DimShuffle | MakeVector | ScalarFromTensor)
        or isinstance(scalar_op(condition), ps.AND)
    )
    if is_joint and all(x.dtype == "bool" for x in node.inputs):
        yield from (y for x in node.inputs for y in _conjuncts(x))
    else:
        yield pt.as_tensor(condition).astype("bool")
