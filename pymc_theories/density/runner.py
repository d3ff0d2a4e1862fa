"""Run expressions for many units, in blocks small enough to stay in the processor's cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable
from pytensor.scan.op import Scan

from pymc_theories.density.batched import Batch, Program, RaggedError, SamplerError, is_batched
from pymc_theories.density.template import Template

_BLOCK = 2**15
_LOOP_BLOCK = 2**21  # A loop's steps are small, whatever the size of its history.
_MOST_POINTS = 2**13
_POINT_BY_POINT = 10_000


class Runner:
    """Some expressions of a template's graph, with the terms of each unit's data precomputed.

    Attributes
    ----------
    work
        Roughly how many elementary operations a point takes, once one has been run.
    """

    def __init__(
        self, outputs: Sequence[Variable], inputs: Sequence[Variable], template: Template
    ) -> None:
        self._program = Program(outputs, inputs, template.inputs)
        self._data, self.work = template.data, _POINT_BY_POINT
        self._has_loop = any(isinstance(op, Scan) for op in self._program.ops)
        shapes: dict[Any, list[int]] = {}
        for unit, row in enumerate(template.data):
            shapes.setdefault(tuple(value.shape for value in row), []).append(unit)
        self._members = list(shapes.values())
        self._group, self._place = np.zeros((2, len(template)), int)
        for group, members in enumerate(self._members):
            self._group[members], self._place[members] = group, range(len(members))
        self._bound: dict[int, tuple[list[Any], list[int]]] = {}
        self._block: dict[int, int] = {}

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
        groups = self._group[units]
        # Both batch axes swap: the evaluator wants the points first.
        inputs = [x.swapaxes(0, 1) for x in inputs]
        for group in np.unique(groups) if len(self._members) > 1 else [0]:
            rows = np.flatnonzero(groups == group)
            try:
                self._bind(group)
            except RaggedError:
                self._separate(group)
                return self(units, size, [x.swapaxes(0, 1) for x in inputs], rng)
            block = self._block_size(group, units[rows[:1]], [x[:1, rows[:1]] for x in inputs])
            step = max(block // size, 1)
            pending = [
                (rows[i : i + step], slice(j, min(j + block, size)))
                for i in range(0, len(rows), step)
                for j in range(0, size, block)
            ][::-1]
            while pending:
                some, points = pending.pop()
                count = points.stop - points.start
                where = slice(some[0], some[-1] + 1) if some[-1] - some[0] < len(some) else some
                part = [x[points if len(x) > 1 else slice(None), where] for x in inputs]
                batch = Batch((count, len(some)), "F" if count >= 48 else "C", rng)
                try:
                    outputs = self._program.run(batch, self._select(group, units[some]), *part)
                except RaggedError:
                    if len(some) > 1:
                        pending += [(some[i : i + 1], points) for i in range(len(some))]
                    elif count > 1:
                        pending += [
                            (some, slice(j, j + 1)) for j in range(points.start, points.stop)
                        ]
                    else:
                        raise
                    continue
                results = results or [
                    np.empty((len(units), size, *y.shape[2:]), y.dtype) for y in outputs
                ]
                for result, output in zip(results, outputs, strict=True):
                    result[where, points] = output.swapaxes(0, 1)
        return results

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
            twice = [np.concatenate([x, x]) for x in inputs]
            batch = Batch((2, 1), "C", np.random.default_rng(0))
            try:
                sizes = self._program.sizes(batch, self._select(group, unit), *twice)
            except RaggedError, SamplerError:
                return 256  # This point is no guide; the next call tries another.
            slow = sum(not is_batched(op) for op in self._program.ops)
            self.work = sum(sizes) * (4 if self._has_loop else 1) + _POINT_BY_POINT * slow
            room = _LOOP_BLOCK if self._has_loop else _BLOCK
            self._block[group] = int(np.clip(room // max(sizes), 2, _MOST_POINTS))
        return self._block[group]
