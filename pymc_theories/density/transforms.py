"""What a variable's transform says about its support, and whether a custom one can be trusted."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import ChainedTransform, IntervalTransform, Transform
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import UniformRV

from pymc_theories.density import internals
from pymc_theories.density.expressions import is_random, sample, sources
from pymc_theories.density.intervals import FixedInterval, PartialInterval
from pymc_theories.errors import InvalidModelError


def support(rv: Variable) -> tuple[np.ndarray, np.ndarray]:
    """Find fixed bounds on a variable's values; infinite where there is none or it is random."""
    transform = internals.default_transform(rv)
    known = {
        transforms.log: (0, None),
        transforms.logodds: (0, 1),
        transforms.circular: (-np.pi, np.pi),
    }
    if isinstance(transform, IntervalTransform):
        ends = transform.args_fn(*rv.owner.inputs)
    else:
        ends = known.get(transform, (None, None))

    def value(end: Variable | float | None, default: float) -> np.ndarray:
        if end is None or any(map(is_random, sources([pt.as_tensor(end)]))):
            return np.array(default)
        return sample([pt.as_tensor(end)])[0][0].astype(float)

    return value(ends[0], -np.inf), value(ends[1], np.inf)


def untruncated(rv: Variable) -> Iterator[Variable]:
    """Yield what a variable was truncated from, whose bounds PyMC's transform leaves out."""
    while (op := getattr(rv.owner.op, "base_rv_op", None)) is not None:
        yield (rv := op.make_node(*rv.owner.inputs[:-2]).default_output())


def tightened(transform: Transform | None, rv: Variable) -> Transform | None:
    """Shorten an interval with fixed ends, and add the bounds of a distribution that was cut."""
    if not isinstance(transform, IntervalTransform):
        return transform
    if isinstance(rv.owner.op, UniformRV):
        ends = rv.owner.op.dist_params(rv.owner)
        if all(isinstance(x, Constant) for x in graph_inputs(ends)):
            lows, highs = (np.unique(x) for x in support(rv))
            if len(lows) == len(highs) == 1 and -np.inf < lows[0] < highs[0] < np.inf:
                return FixedInterval(lows[0], highs[0])
    bases = [(low.min(), high.max()) for low, high in map(support, untruncated(rv))]
    low, high = max([-np.inf, *(x[0] for x in bases)]), min([np.inf, *(x[1] for x in bases)])
    if np.isinf([low, high]).all():
        return transform

    def cut(*inputs: Variable) -> tuple[Variable, Variable]:
        lower, upper = transform.args_fn(*inputs)
        return (
            pt.maximum(low, -np.inf if lower is None else lower),
            pt.minimum(high, np.inf if upper is None else upper),
        )

    return PartialInterval(cut)


def free_shape(
    rv: Variable, transform: Transform | None, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Find the shape of a variable's unconstrained coordinates."""
    if transform is None or transform.ndim_supp == 0:
        return shape
    # No transform that changes the shape reads the variable's parameters.
    blank = [
        pt.zeros((1,) * x.ndim) if isinstance(x, pt.TensorVariable) else x for x in rv.owner.inputs
    ]
    return sample([transform.forward(pt.ones(shape), *blank)])[0].shape[1:]


def check_transform(name: str, rv: Variable, transform: Transform, shape: tuple[int, ...]) -> None:
    """Refuse a transform from outside PyMC unless it is one to one and its Jacobian is right."""
    links = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    if all(type(link).__module__.startswith(("pymc.", "pymc_theories.")) for link in links):
        return
    size, step = int(np.prod(shape)), 1e-6
    if free_shape(rv, transform, shape) == shape:
        inputs = rv.owner.inputs
        rng = pt.random.shared_rng(seed=0)
        x = 2 * pt.random.normal(size=shape, rng=rng, return_next_rng=True)[1]
        value = transform.backward(x, *inputs)
        nudged = [transform.backward(x + h.reshape(shape), *inputs) for h in step * np.eye(size)]
        claimed = pt.sum(transform.log_jac_det(x, *inputs))
        x, value, back, claimed, *nudged = sample(
            [x, value, transform.forward(value, *inputs), claimed, *nudged], draws=32
        )
        jacobian = (np.stack(nudged, 1) - value[:, None]).reshape(-1, size, size) / step
        with np.errstate(all="ignore"):
            found = np.linalg.slogdet(jacobian)[1]
        if np.allclose(back, x, atol=1e-4) and np.allclose(found, claimed, atol=1e-3 * size):
            return
    raise InvalidModelError(
        f"The transform of {name!r} fails a numerical check: forward must undo backward, and "
        "log_jac_det must be the log determinant of backward's Jacobian. Fix it, or remove it."
    )
