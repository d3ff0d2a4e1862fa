"""Batched forms of Ops that hold a graph, check a condition or draw at random."""

from itertools import islice
from typing import Any

import numpy as np
from pymc.distributions.multivariate import CARRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Op
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pymc_theories.density.batched.program import (
    Batch,
    Kernel,
    Program,
    SamplerError,
    batch_shape,
    dtype_of,
    is_foreign,
    kernel,
    uniform,
)


def _where(condition: np.ndarray, yes: np.ndarray, no: Any) -> np.ndarray:
    return np.where(condition.reshape(*condition.shape, *[1] * (yes.ndim - 2)), yes, no)


@kernel.register(CheckAndRaise)
def _check(op: Op, node: Apply) -> Kernel:
    means_zero = isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf

    def run(batch: Batch, x: np.ndarray, *conditions: np.ndarray) -> np.ndarray:
        for condition in conditions:
            if condition.all():
                continue
            if means_zero:
                x = _where(condition, x, -np.inf)
            elif x.dtype.kind == "f" and condition.shape[0] == batch.shape[0]:
                x = _where(condition, x, np.nan)
            else:
                raise op.exc_type(op.msg)
        return x

    return run


@kernel.register(IfElse)
def _if_else(op: Op, node: Apply) -> Kernel:
    def run(batch: Batch, condition: np.ndarray, *branches: np.ndarray) -> Any:
        chosen = [
            _where(condition, yes, no)
            if yes.shape[2:] == no.shape[2:]
            else (yes if uniform(condition) else no)
            for yes, no in zip(branches[: op.n_outs], branches[op.n_outs :], strict=True)
        ]
        return chosen if op.n_outs > 1 else chosen[0]

    return run


@kernel.register(OpFromGraph)
def _inner_graph(op: Op, node: Apply) -> Kernel:
    inner = Program(op.inner_outputs, op.inner_inputs)
    with np.errstate(all="ignore"):
        bound = inner.bind(Batch())

    def run(batch: Batch, *inputs: Any) -> Any:
        outputs = inner.run(batch, bound, *inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    return run


@kernel.register(TruncatedRV)
def _truncated(op: Op, node: Apply) -> Kernel:
    if not any(x.owner and isinstance(x.owner.op, Scan) for x in ancestors(op.inner_outputs)):
        return _inner_graph(op, node)
    # PyMC's rejection loop stops at another step for each point, so it cannot be batched.
    *parameters, lower, upper = op.inner_inputs
    draw = op.base_rv_op.make_node(*parameters).default_output()
    inner = Program([draw, (draw >= lower) & (draw <= upper)], op.inner_inputs)
    bound = inner.bind(Batch())

    def run(batch: Batch, *inputs: Any) -> Any:
        values, accepted = inner.run(batch, bound, *inputs)
        for _ in range(op.max_n_steps):
            if accepted.all():
                return [values, *[None] * (len(node.outputs) - 1)]
            new, inside = inner.run(batch, bound, *inputs)
            values, accepted = np.where(accepted, values, new), accepted | inside
        raise SamplerError(
            "A truncated distribution has too little mass between its bounds to draw from. Widen "
            "them, or raise its max_n_steps."
        )

    return run


@kernel.register(RandomVariable)
def _draw(op: Op, node: Apply) -> Kernel:
    dtype = dtype_of(node.outputs[1])

    def run(batch: Batch, rng: Any, size: Any, *params: np.ndarray) -> Any:
        own = [p.shape[2 : p.ndim - core] for p, core in zip(params, op.ndims_params, strict=True)]
        shape = np.broadcast_shapes(*own) if size is None else tuple(uniform(size))
        is_one = batch_shape(*params) == (1, 1)
        given = [p[0, 0] for p in params] if is_one else params
        try:
            return rng, np.asarray(op.rng_fn(batch.rng, *given, batch.shape + shape), dtype)
        except (ValueError, OverflowError) as error:
            if is_one and not is_foreign(op):
                raise SamplerError(f"{op.name} cannot be drawn from: {error}") from error
        # One point's parameters, drawn from a very wide prior, are out of range.
        valid = _draw_each(op, batch, params, shape)
        draws = np.full(batch.shape + np.shape(next(iter(valid.values()))), np.nan)
        for index, draw in valid.items():
            draws[index] = draw
        return rng, draws.astype(dtype)

    return run


def _draw_each(op: Op, batch: Batch, params: Any, shape: tuple[int, ...]) -> dict[Any, Any]:
    params = [np.broadcast_to(p, batch.shape + p.shape[2:]) for p in params]
    draws = {}
    for index in np.ndindex(batch.shape):
        own = [p[index] for p in params]
        try:
            draws[index] = op.rng_fn(batch.rng, *own, shape)
        except (ValueError, OverflowError) as error:
            if is_foreign(op) and all(np.isfinite(p).all() for p in own):
                raise
            failure = error
    if not draws:
        raise SamplerError(f"{op.name} cannot be drawn from: {failure}") from failure
    return draws


@kernel.register(CARRV)
def _draw_car(op: Op, node: Apply) -> Kernel:
    """Draw with the inverse of the precision as covariance. PyMC's sampler has its square."""

    def run(batch: Batch, rng: Any, size: Any, mu: np.ndarray, weights: Any, *params: Any) -> Any:
        weights = weights.toarray() if hasattr(weights, "toarray") else uniform(weights)
        weights = weights.reshape(weights.shape[-2:])
        root = np.sqrt(weights.sum(0))
        values, vectors = np.linalg.eigh(weights / root / root[:, None])
        alpha, tau = (x.reshape(*x.shape[:2], *[1] * (mu.ndim - 2)) for x in params[:2])
        shape = mu.shape[2:-1] if size is None else tuple(uniform(size))
        noise = batch.rng.standard_normal((*batch.shape, *shape, len(root)))  # type: ignore[union-attr]
        return rng, mu + (noise / np.sqrt(tau * (1 - alpha * values))) @ vectors.T / root

    return run


@kernel.register(Scan)
def _scan(op: Op, node: Apply) -> Kernel:
    info = op.info
    split = len(op.inner_inputs) - info.n_non_seqs
    inner = Program(op.inner_outputs, op.inner_inputs[:split], op.inner_inputs[split:])
    reads = info.tap_array
    writes = (*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot))
    starts = [-min(taps) for taps in reads]

    def run(batch: Batch, n_steps: np.ndarray, *inputs: Any) -> Any:
        counts = info.n_seqs, len(reads), info.n_untraced_sit_sot, info.n_nit_sot, info.n_non_seqs
        remaining = iter(inputs)
        sequences, buffers, carried, _, constants = (list(islice(remaining, n)) for n in counts)
        bound = inner.bind(batch, *constants)
        histories = [list(np.moveaxis(buffer, 2, 0)) for buffer in buffers]
        collected: list[list[np.ndarray]] = [[] for _ in range(info.n_nit_sot)]
        for step in range(int(uniform(n_steps))):
            past = [
                history[start + step + tap]
                for history, start, taps in zip(histories, starts, reads, strict=True)
                for tap in taps
            ]
            now = [sequence[:, :, step] for sequence in sequences]
            results = iter(inner.run(batch, bound, *now, *past, *carried))
            for history, start, taps in zip(histories, starts, writes, strict=True):
                for tap in taps:
                    history[start + step + tap] = next(results)
            for history in collected:
                history.append(next(results))
            carried = list(islice(results, len(carried)))
            if info.as_while and uniform(next(results)):
                histories = [
                    h[: start + step + 1] for h, start in zip(histories, starts, strict=True)
                ]
                break
        traces = zip(histories + collected, node.outputs, strict=False)
        outputs = [_stack(batch, history, variable) for history, variable in traces] + carried
        return outputs if len(outputs) > 1 else outputs[0]

    return run


def _stack(batch: Batch, history: list[np.ndarray], variable: Any) -> np.ndarray:
    core = history[0].shape[2:] if history else (0,) * (variable.type.ndim - 1)
    shape = (*batch_shape(*history), len(history), *core)
    stacked = np.empty(shape, dtype_of(variable), order=batch.order)
    for step, value in enumerate(history):
        stacked[:, :, step] = value
    return stacked
