"""The Ops that sort a unit's rows into cells, and sum a compiled expression over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, Variable

from pymc_theories.density.batched.program import Batch, Kernel, batch_shape, kernel

_LOOP = """
def loop(table, edges, rows, counts, total):
    for cell in range(len(edges) - 1):
        own = table[cell]
        for row in range(edges[cell], edges[cell + 1]):
            count = counts[row]
            {data}
            for point in range(len(total)):
                {steps}
                total[point] += count * result
"""
"""The points are innermost, so the loop vectorises without changing the order of any sum."""


@dataclass(frozen=True)
class Cells(Op):
    """Merge repeated rows, and sort them by their first few columns, which define the cells.

    It gives the position of one row in each cell, where each cell's distinct rows start and end,
    those rows' other columns, and how often each occurs.
    """

    coarse: int

    def make_node(self, *columns: Variable) -> Apply:
        """State the outputs' types."""
        return Apply(self, columns, [pt.lvector(), pt.lvector(), pt.dmatrix(), pt.dvector()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Sort one unit's rows."""
        table = np.array(inputs, float)
        order = np.lexsort(table[::-1])
        table = table[:, order]
        differs = table != np.roll(table, 1, axis=1)
        differs[:, :1] = True
        starts = np.flatnonzero(differs.any(0))
        is_first = differs[: self.coarse, starts].any(0) | (starts == 0)
        edges = np.r_[np.flatnonzero(is_first), len(starts)]
        counts = np.diff(np.r_[starts, len(order)]).astype(float)
        found = order[starts[is_first]], edges, table[self.coarse :, starts].T, counts
        for output, value in zip(outputs, found, strict=True):
            output[0] = value


@dataclass(frozen=True)
class RowLoop(Op):
    """The sum over the rows of an expression of their data, and of a table of values by cell.

    Attributes
    ----------
    data, steps
        The statements that read a row, and those that lead to its ``result`` at one point.
    passes
        The NumPy passes over the rows that would take as long.
    """

    data: str
    steps: str
    passes: float

    def make_node(self, *inputs: Variable) -> Apply:
        """Take the table, and the last three outputs of `Cells`."""
        return Apply(self, inputs, [pt.dscalar()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Sum at one point."""
        batched = (x[None, None] for x in inputs)
        outputs[0][0] = _row_loop(self, node)(Batch(), *batched)[0, 0, ...]


@cache
def _compiled(data: str, steps: str) -> Callable[..., None]:
    from pymc_theories.density.fused import vector_math  # Numba is slow to import.

    # The text holds only our own formulas, numbers, and names that we made up.
    names = {**vars(vector_math), "inf": np.inf, "nan": np.nan}
    exec(_LOOP.format(data=data, steps=steps), names)
    return vector_math.compiled(names["loop"])


@kernel.register(RowLoop)
def _row_loop(op: RowLoop, node: Apply) -> Kernel:
    def run(batch: Batch, table: np.ndarray, *cells: np.ndarray) -> np.ndarray:
        points, units = batch_shape(table, *cells)
        loop, totals = _compiled(op.data, op.steps), np.zeros((units, points))
        for unit, total in enumerate(totals):
            by_cell = table[:, unit % table.shape[1]].T
            own = [by_cell, *(x[0, unit % x.shape[1]] for x in cells)]
            # Numba compiles afresh for each layout of the arrays.
            loop(*(np.require(x, requirements=["C", "W"]) for x in own), total)
        return totals.T

    return run
