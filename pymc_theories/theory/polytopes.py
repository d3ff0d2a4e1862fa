"""Ask linear programmes about the region that some linear relations allow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import linprog

_LARGEST = 1e4
"""The stated numbers are scaled to this size, since the solver's tolerances are absolute."""
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_THINNEST = 1e-9
"""On that scale, a region no wider than this is rounding error."""


class Kind(IntEnum):
    """How a row compares with zero."""

    EQUAL, ABOVE, AT_LEAST = range(3)


@dataclass(frozen=True)
class Polytope:
    """The points x at which each row of ``matrix @ x + offsets`` is as its `Kind` says."""

    matrix: np.ndarray
    offsets: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, matrix: Any, offsets: Any, kind: Any) -> Polytope:
        """Make one from rows that may share their offset and their kind."""
        count = len(matrix)
        return cls(np.asarray(matrix, float), np.full(count, offsets, float), np.full(count, kind))

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Any) -> Polytope:
        return Polytope(self.matrix[rows], self.offsets[rows], self.kinds[rows])

    def __and__(self, other: Polytope) -> Polytope:
        parts = (self.matrix, self.offsets, self.kinds), (other.matrix, other.offsets, other.kinds)
        return Polytope(*map(np.concatenate, zip(*parts, strict=True)))

    def after(self, matrix: np.ndarray, offsets: np.ndarray) -> Polytope:
        """Restate the rows for points y, where x is ``matrix @ y + offsets``."""
        return Polytope(
            cleaned(
                self.matrix @ matrix, (abs(self.matrix) @ abs(matrix)).max(1, initial=0)[:, None]
            ),
            cleaned(self.matrix @ offsets + self.offsets, abs(self.offsets) * 1e-3),
            self.kinds,
        )

    @cached_property
    def unit(self) -> float:
        """The length that the solver takes as one."""
        sizes = abs(self.offsets) / self._norms
        stated = sizes[self.kinds != Kind.AT_LEAST].max(initial=0)
        return float(stated or sizes[sizes > 0].min(initial=1)) / _LARGEST

    @cached_property
    def _norms(self) -> np.ndarray:
        largest = abs(self.matrix).max(1, initial=0)
        return np.where(largest > 0, largest, 1)

    def _least(self, costs: np.ndarray, most_margin: float) -> Any:
        """Minimise over x and a margin, by which each strict row must be above zero."""
        matrix = np.column_stack([self.matrix / self._norms[:, None], -1.0 * self._is(Kind.ABOVE)])
        offsets, equal = self.offsets / self._norms / self.unit, self._is(Kind.EQUAL)
        bounds = [(None, None)] * self.matrix.shape[1] + [(0, most_margin)]
        rows = -matrix[~equal], offsets[~equal], matrix[equal], -offsets[equal]
        return linprog(costs, *rows, bounds, options=_OPTIONS)

    def _is(self, kind: Kind) -> np.ndarray:
        return self.kinds == kind

    def is_empty(self) -> bool:
        """Tell whether the rows contradict each other."""
        found = self._least(np.r_[np.zeros(self.matrix.shape[1]), -1], 1)
        return found.status == 2 or (found.status == 0 and -found.fun <= _THINNEST)

    def first_conflict(self, given: Polytope) -> int | None:
        """Find the first row that contradicts the earlier ones and some that are `given`."""
        if not (given & self).is_empty():
            return None
        return next(i for i in range(len(self)) if (given & self[: i + 1]).is_empty())

    def extent(self, direction: np.ndarray) -> tuple[float, float]:
        """Bound ``direction @ x`` over the region."""
        size, ends = abs(direction).max(), []
        for sign in (1, -1):
            found = self._least(np.r_[sign * direction / size, 0], 0)
            ends.append(sign * (found.fun * self.unit * size if found.status == 0 else -np.inf))
        return ends[0], ends[1]

    def pieces_outside(self, others: Sequence[Polytope]) -> Iterator[Polytope]:
        """Yield disjoint regions that make up what lies in none of the `others`, less its edges."""
        if self.is_empty():
            return
        for i, first in enumerate(others):
            if not (self & first).is_empty():
                for j in range(len(first)):
                    row = first[j : j + 1]
                    broken = replace(row, matrix=-row.matrix, offsets=-row.offsets)
                    yield from (self & first[:j] & broken).pieces_outside(others[i + 1 :])
                return
        yield self


def cleaned(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Set to zero what is only the rounding error of a sum whose terms had some sizes."""
    return np.where(abs(values) > 1e-12 * sizes, values, 0.0)
