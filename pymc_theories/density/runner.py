"""Run expressions for many units, in blocks small enough to stay in the processor's cache."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from pytensor.graph import Variable
from pytensor.scan.op import Scan

from pymc_theories.density import threads
from pymc_theories.density.batched import (
    Batch,
    Program,
    RaggedError,
    SamplerError,
    Tally,
    is_batched,
)
from pymc_theories.density.template import Template
from pymc_theories.estimators.base import Cost

_BLOCK = 2**15
_LOOP_BLOCK = 2**22  # A loop's steps are small, whatever the size of its history.
_MOST_POINTS = 2**13
_FEW_POINTS = 48
"""Fewer points are too short a run to be the innermost axis."""
_ELEMENT, _STEP = 3e-9, 3e-6
"""The nominal seconds that NumPy takes for an element of an array, and for a call."""
_PER_COORDINATE = 30
"""The elements that an estimator itself computes for each coordinate of a point."""
BOOKKEEPING = Cost(1e-6, 2e-4)
"""What an estimator itself spends on a point, and on a batch."""


class Runner:
    """Some expressions of a template's graph, with the terms of each unit's data precomputed.

    Parameters
    ----------
    held
        The inputs that have one value for all of a unit's points. What follows from these alone
        is computed once for each unit.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        inputs: Sequence[Variable],
        template: Template,
        held: Collection[Variable] = (),
    ) -> None:
        self._program = Program(outputs, inputs, template.inputs)
        self._data, self._costs = template.data, dict[int, Cost]()
        self._is_held = [x in held for x in inputs]
        self._has_loop = any(isinstance(op, Scan) for op in self._program.ops)
        # Threads pay only where NumPy has long passes to make without Python's lock.
        self._is_pure = not self._has_loop and all(map(is_batched, self._program.ops))
        shapes: dict[Any, list[int]] = {}
        for unit, row in enumerate(template.data):
            shapes.setdefault(tuple(value.shape for value in row), []).append(unit)
        self._members = list(shapes.values())
        self._group, self._place = np.zeros((2, len(template)), int)
        for group, members in enumerate(self._members):
            self._group[members], self._place[members] = group, range(len(members))
        self._bound: dict[int, tuple[list[Any], list[int]]] = {}
        self._block, self._largest = dict[int, int](), dict[int, int]()

    def __call__(
        self,
        units: np.ndarray,
        size: int,
        inputs: Sequence[np.ndarray],
        rng: np.random.Generator | None = None,
    ) -> list[np.ndarray]:
        """Evaluate at `size` points for each of `units`.

        Inputs and results are shaped ``(units, points, ...)``; an input may have one point only.
        """
        results: list[np.ndarray] = []
        for group in np.unique(self._group[units]) if len(self._bound) < len(self._members) else ():
            try:
                self._bind(group)
            except RaggedError:
                self._separate(group)
        groups = self._group[units]
        # Both batch axes swap: the evaluator wants the points first.
        pairs = zip(inputs, self._is_held, strict=True)
        inputs = [x.swapaxes(0, 1)[: 1 if is_held else None] for x, is_held in pairs]
        for group in np.unique(groups) if len(self._members) > 1 else [0]:
            rows = np.flatnonzero(groups == group)
            self._bind(group)
            block = self._block_size(group, units[rows[:1]], [x[:1, rows[:1]] for x in inputs])
            step = max(block // size, 1)
            blocks = [
                (rows[i : i + step], slice(j, min(j + block, size)))
                for i in range(0, len(rows), step)
                for j in range(0, size, block)
            ]
            run = partial(self._run_block, group, units, inputs, rng)
            is_large = block * self._largest.get(group, 0) >= _BLOCK // 2 and len(blocks) > 3
            spread = threads.spread if is_large and rng is None and self._is_pure else map
            for some, points, outputs in chain.from_iterable(spread(run, blocks)):
                results = results or [
                    np.empty((len(units), size, *y.shape[2:]), y.dtype) for y in outputs
                ]
                for result, output in zip(results, outputs, strict=True):
                    result[some, points] = output.swapaxes(0, 1)
        return results

    def _run_block(
        self,
        group: int,
        units: np.ndarray,
        inputs: Sequence[np.ndarray],
        rng: np.random.Generator | None,
        block: tuple[np.ndarray, slice],
    ) -> list[tuple[Any, slice, list[np.ndarray]]]:
        """Run some units at some points, and singly if their shapes turn out to differ."""
        some, points = block
        count = points.stop - points.start
        where = slice(some[0], some[-1] + 1) if some[-1] - some[0] < len(some) else some
        part = [x[points if len(x) > 1 else slice(None), where] for x in inputs]
        batch = Batch((count, len(some)), "F" if count >= _FEW_POINTS else "C", rng)
        try:
            return [
                (where, points, self._program.run(batch, self._select(group, units[some]), *part))
            ]
        except RaggedError:
            if len(some) > 1:
                smaller = [(some[i : i + 1], points) for i in range(len(some))]
            elif count > 1:
                smaller = [(some, slice(j, j + 1)) for j in range(points.start, points.stop)]
            else:
                raise
        return [x for y in smaller for x in self._run_block(group, units, inputs, rng, y)]

    def cost(self, unit: int) -> Cost | None:
        """Give what an evaluation takes, once one has been run for a unit of the same shapes."""
        return self._costs.get(self._group[unit])

    def _bind(self, group: int) -> None:
        if group in self._bound:
            return
        fixed = []
        for column in zip(*(self._data[unit] for unit in self._members[group]), strict=True):
            stack = np.stack(column)
            stack = stack[:1] if (stack == stack[0]).all() else stack
            fixed.append(stack[None].astype(float if stack.dtype.kind == "f" else stack.dtype))
        bound = self._program.bind(Batch(), *fixed)
        by_unit = [i for i, x in enumerate(bound) if isinstance(x, np.ndarray) and x.shape[1] > 1]
        self._bound[group] = bound, by_unit

    def _separate(self, group: int) -> None:
        """Split up units whose data have the same shapes but lead to different ones."""
        first, *others = self._members[group]
        self._members[group] = [first]
        for unit in others:
            self._group[unit], self._place[unit] = len(self._members), 0
            self._members.append([unit])

    def _select(self, group: int, units: np.ndarray) -> list[Any]:
        bound, by_unit = self._bound[group]
        places, bound = self._place[units], bound.copy()
        for slot in by_unit:
            bound[slot] = bound[slot][
                :, places if len(places) > 1 else slice(places[0], places[0] + 1)
            ]
        return bound

    def _block_size(self, group: int, unit: np.ndarray, inputs: list[np.ndarray]) -> int:
        if group not in self._block:
            pairs, tally = zip(inputs, self._is_held, strict=True), Tally()
            twice = [x if is_held else np.concatenate([x, x]) for x, is_held in pairs]
            batch = Batch((2, 1), "C", np.random.default_rng(0), tally)
            try:
                self._program.run(batch, self._select(group, unit), *twice)
            except RaggedError, SamplerError:
                return 256  # This point is no guide; the next call tries another.
            width = sum(x[0, 0].size for x in twice if len(x) > 1)
            self._costs[group] = Cost(
                BOOKKEEPING.point + _ELEMENT * (tally.elements + _PER_COORDINATE * width),
                BOOKKEEPING.call + _STEP * tally.steps,
            )
            self._largest[group] = tally.largest
            room = _LOOP_BLOCK if self._has_loop else _BLOCK
            self._block[group] = int(np.clip(room // tally.largest, 2, _MOST_POINTS))
        return self._block[group]
