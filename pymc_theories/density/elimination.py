"""Sum a product of tables over its discrete variables, by variable elimination.

On a chain this is the forward algorithm, and on independent variables a product of small sums
(Koller & Friedman 2009, chapter 9). Variables that share no table are eliminated in one round, so
there are few rounds however many variables there are. All tables lie in one array of *slots*, with
the points along its last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

_LOWEST = np.finfo(float).min
_SMALL_TABLE = 64
"""Tables up to this size cost less than the further round that avoiding them would take."""


@dataclass(frozen=True)
class LogFactor:
    """A log factor. For each joint state of its variables, the slots that add up to its value."""

    variables: tuple[int, ...]
    slots: np.ndarray  # (*sizes, terms)


@dataclass(frozen=True)
class _Round:
    variables: list[int]
    size: int
    """The number of states that each of them has."""
    sources: np.ndarray
    gather: sparse.csr_array
    """Adds the `sources` up into one cell for each message and each state of its variable."""
    messages: slice
    first: np.ndarray
    strides: sparse.csr_array
    """With `first`, these find each variable's message from the states of its neighbours."""


@dataclass(frozen=True)
class Elimination:
    """An order of elimination, ready to run on many points."""

    rounds: Sequence[_Round]
    last: np.ndarray
    """The slots that add up to the log of the whole sum."""
    slots: int

    @property
    def cells(self) -> int:
        """The entries of all the joint tables."""
        return sum(step.gather.shape[0] for step in self.rounds)

    @classmethod
    def of(
        cls, sizes: Sequence[int], tables: Sequence[LogFactor], slots: int, most_cells: int
    ) -> Elimination | None:
        """Eliminate the cheapest variables first. None if that needs more than `most_cells`."""
        live, rounds = dict(enumerate(tables)), []
        holders: dict[int, set[int]] = {variable: set() for variable in range(len(sizes))}
        for key, table in live.items():
            for variable in table.variables:
                holders[variable].add(key)
        while holders:
            scopes = {
                x: sorted({y for key in keys for y in live[key].variables} - {x})
                for x, keys in holders.items()
            }
            cells = {x: sizes[x] * prod(sizes[y] for y in scope) for x, scope in scopes.items()}
            order, chosen, blocked = sorted(cells, key=cells.__getitem__), [], set[int]()
            for x in order:
                is_cheap = cells[x] <= max(cells[order[0]], _SMALL_TABLE)
                if is_cheap and x not in blocked and sizes[x] == sizes[order[0]]:
                    chosen.append(x)
                    blocked.update(scopes[x])
            if (most_cells := most_cells - sum(cells[x] for x in chosen)) < 0:
                return None
            start, joints, first = slots, [], []
            strides = sparse.lil_array((len(chosen), len(sizes)), dtype=int)
            for row, x in enumerate(chosen):
                keys, shape = holders.pop(x), [sizes[y] for y in scopes[x]]
                joints.append(_joint([live.pop(k) for k in sorted(keys)], [*scopes[x], x], sizes))
                message = slots + np.arange(prod(shape)).reshape(*shape, 1)
                key = len(tables) + x
                live[key] = LogFactor(tuple(scopes[x]), message)
                for axis, y in enumerate(scopes[x]):
                    holders[y] = holders[y] - keys | {key}
                    strides[row, y] = prod(shape[axis + 1 :])
                first.append(slots - start)
                slots += message.size
            sources, columns = np.unique(np.concatenate(joints, None), return_inverse=True)
            lengths = np.concatenate([np.full(len(x), x.shape[1]) for x in joints])
            gather = sparse.csr_array(
                (np.ones(len(columns)), columns, np.r_[0, np.cumsum(lengths)]),
                (len(lengths), len(sources)),
            )
            messages, size = slice(start, slots), sizes[chosen[0]]
            rounds.append(
                _Round(chosen, size, sources, gather, messages, np.array(first), strides.tocsr())
            )
        return cls(rounds, np.concatenate([x.slots for x in live.values()], None), slots)

    def forward(self, terms: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Give the log of the sum, and each round's chances of its variables given their scopes."""
        values, chances = np.empty((self.slots, terms.shape[1])), []
        values[: len(terms)] = terms
        for step in self.rounds:
            joint = (step.gather @ values[step.sources]).reshape(-1, step.size, terms.shape[1])
            top = np.maximum(joint.max(1, keepdims=True), _LOWEST)
            total = np.exp(np.subtract(joint, top, out=joint), out=joint).sum(1, keepdims=True)
            values[step.messages] = (np.log(total) + top)[:, 0]
            chances.append(np.divide(joint, np.maximum(total, 1.0), out=joint))
        return values[self.last].sum(0), chances

    def marginals(self, chances: Sequence[np.ndarray]) -> np.ndarray:
        """Give the posterior chance that each slot is among those that the true state adds up."""
        found = np.zeros((self.slots, chances[0].shape[-1]))
        found[self.last] = 1.0
        for step, given in zip(self.rounds[::-1], chances[::-1], strict=True):
            cells = found[step.messages, None] * given
            found[step.sources] += step.gather.T @ cells.reshape(-1, cells.shape[-1])
        return found

    def sample(
        self, chances: Sequence[np.ndarray], size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the variables' states at each point, or `size` times at a single one."""
        states = np.zeros((self.rounds[0].strides.shape[1], size), int)
        for step, given in zip(self.rounds[::-1], chances[::-1], strict=True):
            message = step.first[:, None] + step.strides @ states
            edges = np.cumsum(given[message, :, np.arange(size) % given.shape[-1]], -1)
            drawn = (edges < rng.random((*message.shape, 1)) * edges[..., -1:]).sum(-1)
            states[step.variables] = drawn
        return states


def _joint(tables: Sequence[LogFactor], variables: list[int], sizes: Sequence[int]) -> np.ndarray:
    """List, for each joint state of some variables, the slots of all the tables that they span."""
    shape = [sizes[x] for x in variables]
    parts = [np.empty((*shape, 0), int)]
    for table in tables:
        places = [variables.index(x) for x in table.variables]
        slots = table.slots.transpose(*np.argsort(places), -1)
        slots = slots.reshape(*(n if i in places else 1 for i, n in enumerate(shape)), -1)
        parts.append(np.broadcast_to(slots, (*shape, slots.shape[-1])))
    return np.concatenate(parts, -1).reshape(prod(shape), -1)
