"""Exchangeable labels, as of a mixture's components: each order of them holds the same mass."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import lgamma

import numpy as np


@dataclass(frozen=True)
class Labelled:
    """A variable's coordinates, shaped as they are, and the axes along which the labels run."""

    columns: np.ndarray
    axes: tuple[int, ...]
    is_simplex: bool
    """If so, the last axis lacks its last centred log, which is minus the sum of the others."""

    def relabelled(self, x: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Give the variable's coordinates at some points, each with its own order of the labels."""
        values = x[:, self.columns]
        if self.is_simplex:
            values = np.concatenate([values, -values.sum(-1, keepdims=True)], -1)
        for axis in self.axes:
            shape = [-1 if i == axis else 1 for i in range(self.columns.ndim)]
            values = np.take_along_axis(values, orders.reshape(len(x), *shape), axis + 1)
        return values[..., :-1] if self.is_simplex else values


def relabelled(parts: Sequence[Labelled], x: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Give each point's labels an order. That keeps volumes, so it has no Jacobian."""
    flat = x.reshape(-1, x.shape[-1]).copy()
    orders = np.broadcast_to(orders, (*x.shape[:-1], orders.shape[-1])).reshape(len(flat), -1)
    for part in parts:
        flat[:, part.columns] = part.relabelled(flat, orders)
    return flat.reshape(x.shape)


@dataclass(frozen=True)
class Folding:
    """Confines a symmetric density to where some coordinates rise, and multiplies it to match."""

    parts: Sequence[Labelled]
    key: np.ndarray
    """The coordinate of each label that sets the order."""

    def log_multiplicity(self, x: np.ndarray) -> np.ndarray:
        """Give the log of the number of orders, or -inf where the labels are out of order."""
        is_ordered = (np.diff(x[..., self.key]) >= 0).all(-1)
        return np.where(is_ordered, lgamma(len(self.key) + 1), -np.inf)

    def ordered(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Put each point's labels in the order that the model's `own` coordinates have there."""
        return relabelled(self.parts, x, np.argsort(own[..., self.key]))

    def shuffled(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Put each point's labels in a random order, as the whole posterior has them."""
        return relabelled(self.parts, x, np.argsort(rng.random(x[..., self.key].shape)))
