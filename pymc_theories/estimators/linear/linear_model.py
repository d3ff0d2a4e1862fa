"""A Gaussian linear model as arrays, with the cross products that its evidence depends on.

It is ``y = mu + sigma (X delta + noise)``, with ``p(mu, log sigma)`` flat. Each term's ``delta`` is
normal with a variance ``g``, and ``g ~ InverseGamma(1/2, r² / 2)`` (Rouder et al. 2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

_NEGLIGIBLE = 1e-12
"""A singular value below this share of the largest is rounding."""


@dataclass(frozen=True, eq=False)
class Term:
    """Some columns of X.

    Attributes
    ----------
    name, variance
        What its coefficients and its g are called.
    scale
        The r of that g.
    basis
        Maps its coefficients, along the first axis, to the elements of its variable.
    groups
        For a random term, each row's group. Every group has coefficients of its own.
    is_covariate
        Such terms have standardised columns and share one g. Their prior precision is their
        correlation matrix over g (Zellner & Siow 1980).
    """

    name: str
    variance: str
    scale: float
    columns: np.ndarray
    basis: np.ndarray
    groups: np.ndarray | None = None
    is_covariate: bool = False

    @cached_property
    def count(self) -> int:
        """The number of its groups, or 1."""
        return 1 if self.groups is None else int(self.groups.max()) + 1

    @property
    def size(self) -> int:
        """The number of its coefficients."""
        return self.count * self.columns.shape[1]

    def expanded(self) -> np.ndarray:
        """Give a column for each of its coefficients."""
        if self.groups is None:
            return self.columns
        own = self.groups[:, None] == np.arange(self.count)
        return (own[:, :, None] * self.columns[:, None]).reshape(len(own), -1)

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        """Turn rows of coefficients into values of its variable."""
        lead = (len(coefficients), *[self.count] * (self.groups is not None))
        return np.tensordot(coefficients.reshape(*lead, len(self.basis)), self.basis, 1)

    def fitted(self, values: ArrayLike) -> np.ndarray:
        """Give each row's effect, for one value of its variable."""
        shape = *[self.count] * (self.groups is not None), *self.basis.shape[1:]
        if np.shape(values) not in ((), shape):
            raise ValueError(f"{self.name!r} must have the shape {shape}, not {np.shape(values)}.")
        flat = np.broadcast_to(values, shape).reshape(self.count, -1)
        coefficients = flat @ self.basis.reshape(len(self.basis), -1).T
        if not np.allclose(coefficients @ self.basis.reshape(len(self.basis), -1), flat):
            raise ValueError(
                f"The effects of {self.name!r} must sum to zero over each factor's levels. Move "
                "their mean into the intercept, or into a lower term."
            )
        return (self.columns * coefficients[0 if self.groups is None else self.groups]).sum(1)


@dataclass(frozen=True)
class Blocks:
    """The cross products of the groups whose coefficients are eliminated one group at a time.

    Attributes
    ----------
    grams
        Each distinct Z'Z of a group's own columns, with the `counts` of the groups that have it.
    products, kinds
        By outcome and group, Z'[X, y] with the other columns; and which of `grams` is the group's.
    """

    grams: np.ndarray
    counts: np.ndarray
    products: np.ndarray
    kinds: np.ndarray

    def compressed(self) -> Blocks:
        """Rotate the groups of each kind into as few as leave every quadratic form as it is."""
        parts = []
        for kind in range(len(self.grams)):
            own = self.products[:, self.kinds == kind]
            flat = own.reshape(*own.shape[:2], -1)
            norms = np.linalg.norm(flat, axis=1, keepdims=True) + np.finfo(float).tiny
            left, sizes, _ = np.linalg.svd(flat / norms, full_matrices=False)
            rank = (sizes > _NEGLIGIBLE * sizes[:, :1]).sum(1).max()
            parts.append((left[..., :rank].mT @ flat).reshape(len(own), rank, *own.shape[2:]))
        kinds = np.repeat(np.arange(len(parts)), [x.shape[1] for x in parts])
        return Blocks(self.grams, self.counts, np.concatenate(parts, 1), kinds)


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Terms, and the `outcomes` of one or more data sets that have the same design, in rows."""

    terms: Sequence[Term]
    outcomes: np.ndarray
    names: tuple[str, str, str]
    """What mu, log sigma and sigma are called."""

    @cached_property
    def blocked(self) -> list[Term]:
        """The random terms of the grouping that has the most coefficients."""
        groupings: dict[bytes, list[Term]] = {}
        for term in self.terms:
            if term.groups is not None:
                groupings.setdefault(term.groups.tobytes(), []).append(term)
        return max(groupings.values(), key=lambda own: sum(x.size for x in own), default=[])

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Each term's columns: in a group's Z if it is `blocked`, and else in X, after the ones."""
        found, ends = {}, {True: 0, False: 1}
        for term in self.terms:
            is_blocked = term in self.blocked
            size = term.columns.shape[1] if is_blocked else term.size
            found[term.name] = ends[is_blocked] + np.arange(size)
            ends[is_blocked] += size
        return found

    @cached_property
    def _dense(self) -> np.ndarray:
        own = (term.expanded() for term in self.terms if term not in self.blocked)
        return np.hstack([np.ones((self.outcomes.shape[1], 1)), *own])

    @cached_property
    def standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outcomes with their means and deviations taken out, and those."""
        means, scales = self.outcomes.mean(1), self.outcomes.std(1)
        return (self.outcomes - means[:, None]) / scales[:, None], means, scales

    @cached_property
    def gram(self) -> np.ndarray:
        """By outcome, the cross products of X and the standardised y."""
        x, y = self._dense, self.standardised[0]
        found = np.empty((len(y), x.shape[1] + 1, x.shape[1] + 1))
        found[:, :-1, :-1], found[:, -1, -1] = x.T @ x, np.square(y).sum(1)
        found[:, -1, :-1] = found[:, :-1, -1] = y @ x
        return found

    @property
    def signature(self) -> float:
        """A number that other data would change, and another order of the rows would not."""
        return float(abs(self.gram).sum())

    @cached_property
    def blocks(self) -> Blocks:
        """The cross products of each group of the `blocked` terms."""
        groups, y = self.blocked[0].groups, self.standardised[0]
        assert groups is not None
        z, order = np.hstack([x.columns for x in self.blocked]), groups.argsort(kind="stable")
        members = np.split(order, np.bincount(groups).cumsum()[:-1])
        grams = np.array([z[rows].T @ z[rows] for rows in members])
        products = np.empty((len(y), len(members), z.shape[1], self.gram.shape[-1]))
        for i, rows in enumerate(members):
            products[:, i, :, :-1] = z[rows].T @ self._dense[rows]
            products[:, i, :, -1] = y[:, rows] @ z[rows]
        _, first, kinds, counts = np.unique(grams.round(10) + 0.0, True, True, True, axis=0)
        return Blocks(grams[first], counts, products, kinds)

    @cached_property
    def compressed(self) -> Blocks:
        """The same in the fewest groups. A balanced design needs only a handful."""
        return self.blocks.compressed()
