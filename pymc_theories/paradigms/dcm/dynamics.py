"""From inputs to BOLD: bilinear neural dynamics and the balloon model, integrated as SPM does.

The state holds, for each region, the activity z, the vasodilatory signal s, and the logs of the
flow f, the volume v and the deoxyhaemoglobin q. Expanded about rest, its equations are linear
while the inputs stay constant, so a matrix exponential solves each scan. A last entry, always 1,
carries the driving inputs. See Friston et al. (2003) and Stephan et al. (2007).
"""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.dcm.network import Connection
from pymc_theories.paradigms.paradigm import Values

_DOUBLINGS = 4
BINS = 2**_DOUBLINGS
"""The steps into which a scan is divided."""
_JOINS = 2  # Joining scans in pairs, this many times, shortens the loop over them.
_LONGEST_STEP = 0.06  # Seconds. Four terms of the exponential's series then err by about 1e-7.

_SIGNAL_DECAY, _AUTOREGULATION, _TRANSIT, _STIFFNESS, _EXTRACTION = 0.64, 0.32, 2.0, 0.32, 0.4
_VENOUS_VOLUME, _FREQUENCY_OFFSET, _RELAXATION_SLOPE = 4.0, 40.3, 25.0


def bold(
    connections: Sequence[Connection],
    values: Values,
    inputs: np.ndarray,
    tr: float,
    delays: np.ndarray,
    te: float,
) -> TensorVariable:
    """Predict BOLD in percent, shaped ``(scans, regions)``, from `inputs` for each scan."""
    count = len(delays)
    padded = np.pad(inputs, [(0, -len(inputs) % 2**_JOINS), (0, 0)], mode="edge")
    # Block designs have few distinct rows of inputs, and each needs one exponential.
    patterns, order = np.unique(padded, axis=0, return_inverse=True)
    rates = _rates(connections, values, patterns, count)
    read_at = np.maximum(np.floor(delays / tr * BINS + 0.5).astype(int), 1) - 1
    advance, read = _scan_matrices(rates, tr, np.tile(read_at, 2), count)
    for _ in range(_JOINS):
        pairs, order = np.unique(order.reshape(-1, 2), axis=0, return_inverse=True)
        first, second = pairs.T
        halfway = advance[first]
        read = pt.concatenate([read[first], read[second] @ halfway], axis=1)
        advance = advance[second] @ halfway

    order, rest = order.ravel(), pt.constant(np.eye(5 * count + 1)[:, -1:])
    ends = pytensor.scan(pt.dot, [advance[order]], [rest], return_updates=False)
    starts = pt.concatenate([rest[None], ends[:-1]])
    logs = (read[order] @ starts).reshape((-1, 2, count))[np.arange(len(inputs))]
    return _signal(logs[:, 0], logs[:, 1], values["epsilon"], te)


def _rates(
    connections: Sequence[Connection], values: Values, patterns: np.ndarray, count: int
) -> TensorVariable:
    """Give the matrix J of dx/dt = J x under each pattern of inputs."""
    size = 5 * count + 1
    own = {
        x.target: values[x.name] for x in connections if x.source == x.target and x.input is None
    }
    places, neural = [], []
    for x in connections:
        rate = values[x.name]
        if x.source is None:
            rate = rate / 16
        elif x.source == x.target:  # These are log scalings of a decay of 0.5 Hz.
            rate = -pt.exp(own[x.target]) / 2 * (1 if x.input is None else rate)
        layer, column = 0 if x.input is None else x.input + 1, -1 if x.source is None else x.source
        places.append([(layer * size + x.target) * size + column % size])
        neural.append(rate[None])

    z, s, f, v, q = np.arange(5 * count).reshape(5, count)
    ones, washout = np.ones(count), pt.exp(-values["transit"]) / _TRANSIT
    delivery = 1 + (1 - _EXTRACTION) * np.log(1 - _EXTRACTION) / _EXTRACTION
    balloon = [
        (s, z, ones),
        (s, s, -_SIGNAL_DECAY * pt.exp(values["decay"]) * ones),
        (s, f, -_AUTOREGULATION * ones),
        (f, s, ones),
        (v, f, washout),
        (v, v, -washout / _STIFFNESS),
        (q, f, washout * delivery),
        (q, v, washout * (1 - 1 / _STIFFNESS)),
        (q, q, -washout),
    ]
    index = np.concatenate([*places, *(row * size + column for row, column, _ in balloon)])
    entries = pt.concatenate([*neural, *(rate for *_, rate in balloon)])
    weights = np.column_stack([np.ones(len(patterns)), patterns])
    layers = pt.zeros(weights.shape[1] * size**2)[index].set(entries)
    return (weights @ layers.reshape((-1, size**2))).reshape((-1, size, size))


def _scan_matrices(
    rates: TensorVariable, tr: float, read_at: np.ndarray, count: int
) -> tuple[TensorVariable, TensorVariable]:
    """Map the state at a scan's start to that at its end, and to log v and log q when read."""
    halvings = max(int(np.ceil(np.log2(tr / BINS / _LONGEST_STEP))), 0)
    x, identity = rates * (tr / BINS / 2**halvings), np.eye(5 * count + 1)
    square = x @ x
    power = identity + x + square @ (identity / 2 + x / 6 + square / 24)
    for _ in range(halvings):
        power = power @ power
    read = pt.broadcast_to(identity[3 * count : -1], (rates.shape[0], 2 * count, 5 * count + 1))
    for bit in range(_DOUBLINGS):
        read = pt.switch((read_at[:, None] >> bit) & 1, read @ power, read)
        power = power @ power
    return power, read


def _signal(
    log_v: TensorVariable, log_q: TensorVariable, epsilon: TensorVariable, te: float
) -> TensorVariable:
    v, q, ratio = pt.exp(log_v), pt.exp(log_q), pt.exp(epsilon)
    k1 = _VENOUS_VOLUME * 4.3 * _FREQUENCY_OFFSET * _EXTRACTION * te
    k2 = _VENOUS_VOLUME * _RELAXATION_SLOPE * _EXTRACTION * te * ratio
    k3 = _VENOUS_VOLUME * (1 - ratio)
    return k1 * (1 - q) + k2 * (1 - q / v) + k3 * (1 - v)
