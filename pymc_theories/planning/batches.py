"""Run many simulations in chunks, after an estimate of what they will cost."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pymc_theories.checkpoint import resume
from pymc_theories.comparison.options import Options
from pymc_theories.comparison.run_fits import stream
from pymc_theories.comparison.workers import Advance, Task, Workers
from pymc_theories.progress import progress_bar

type Arrays = dict[str, np.ndarray]
type Work = Callable[[int, int, np.random.Generator], Arrays]
"""Simulates under one theory, given by position, so many times. Each gives one row."""

_LEAST_SECONDS = 2e-5
"""No fit, nor a simulation of one unit, is quicker than this."""


@dataclass(frozen=True)
class Controls(Options):
    """The keywords of a simulating call, which also has a limit on its time."""

    max_hours: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.max_hours, Real) and self.max_hours > 0):
            raise ValueError(f"max_hours must be a number above zero, not {self.max_hours!r}.")

    def check_count(self, fits: float) -> None:
        """Refuse a number of fits that no model could do in time."""
        self.check_cost(fits * _LEAST_SECONDS, f"{fits:,.0f} fits, and at least")

    def check_cost(self, seconds: float, what: str = "about") -> None:
        """Refuse a job that would take too long."""
        if seconds > 3600 * self.max_hours:
            raise ValueError(
                f"This request needs {what} {seconds / 3600:,.3g} hours of one core, and "
                f"max_hours is {self.max_hours:g}. Ask for fewer simulations or a smaller design; "
                "or raise max_hours, and pass executor= and checkpoint=."
            )


@dataclass(frozen=True)
class Request:
    """Simulations of one job under each of some theories."""

    work: Work
    name: Any
    theories: Sequence[str]
    simulations: int
    chunk: int


@dataclass(frozen=True, eq=False)
class _Job:
    work: Work

    def __call__(self, theory: int, size: int, seed: int, name: Any, advance: Advance) -> Arrays:
        with np.errstate(all="ignore"):
            result = self.work(theory, size, stream(seed, name))
        advance(size)
        return result


class Batches:
    """Where a call's simulations run, with its seed and its checkpoint."""

    def __init__(self, label: str, controls: Controls, fingerprint: Callable[[], str]) -> None:
        self._label, self._controls = label, controls
        self._seed, self._kept = resume(controls.checkpoint, fingerprint, controls.random_seed)

    def run(self, requests: Sequence[Request], later: float = 0.0) -> list[list[Arrays]]:
        """Give, for each request and each of its theories, all the simulations' results.

        The first chunk runs here and is timed. `later` counts the simulations of later rounds.
        """
        total = sum(request.simulations * len(request.theories) for request in requests)
        owners: list[tuple[int, int]] = []

        def listed() -> Iterator[Task]:
            for i, request in enumerate(requests):
                job = _Job(request.work)
                for j, theory in enumerate(request.theories):
                    for start in range(0, request.simulations, request.chunk):
                        size = min(request.chunk, request.simulations - start)
                        name = request.name, theory, start, size
                        owners.append((i, j))
                        yield Task(job, (j, size, self._seed, name), name)

        tasks, controls = listed(), self._controls
        with progress_bar(self._label, total, controls.progressbar) as advance:
            first, start_time = next(tasks), time.thread_time()
            results = Workers(None, self._kept).map([first], advance)
            controls.check_cost(
                (time.thread_time() - start_time) * (total + later) / first.arguments[1]
            )
            results += Workers(controls.executor, self._kept).map(tasks, advance)
        parts: dict[tuple[int, int], list[Arrays]] = {}
        for owner, result in zip(owners, results, strict=True):
            parts.setdefault(owner, []).append(result)
        return [
            [joined(parts[i, j]) for j in range(len(x.theories))] for i, x in enumerate(requests)
        ]


def joined(parts: Sequence[Mapping[str, np.ndarray]]) -> Arrays:
    """Concatenate results. One that some parts lack has fewer rows."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}
