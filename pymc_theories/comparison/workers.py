"""Run the tasks of a long job here or on an executor, and keep what is done in a checkpoint."""

import hashlib
import io
import pickle
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle

from pymc_theories.checkpoint import Store
from pymc_theories.density import internals

type Advance = Callable[[int], None]

_IN_FLIGHT = 256
_KEPT_JOBS = 16
_unpacked = threading.local()


@dataclass(frozen=True)
class Task:
    """The call ``job(*arguments, advance)``, whose result is plain numbers, text and arrays.

    The job is the heavy part, which many tasks share. The `name` tells tasks apart in a checkpoint.
    """

    job: Callable[..., Any]
    arguments: tuple[Any, ...]
    name: Any


class Workers:
    """Where tasks run. Each has its own random streams, so the place does not change its result."""

    def __init__(
        self,
        executor: Any = None,
        checkpoint: Store | None = None,
        may_be_closed: bool = False,
    ) -> None:
        if hasattr(executor, "get_executor"):  # A Dask client.
            executor = executor.get_executor(pure=False)
        if not (executor is None or isinstance(executor, Executor)):
            raise TypeError(
                f"executor takes a concurrent.futures.Executor or a Dask client, not {executor!r}."
            )
        self._executor, self._checkpoint, self._may_be_closed = executor, checkpoint, may_be_closed

    def map(self, tasks: Iterable[Task], advance: Advance) -> list[Any]:
        """Run tasks, and list their results in order."""
        results: dict[int, Any] = {}

        def unfinished() -> Iterator[tuple[int, Task]]:
            for i, task in enumerate(tasks):
                if self._checkpoint and (kept := self._checkpoint.read(task.name)):
                    results[i], steps = kept
                    advance(steps)
                else:
                    yield i, task

        try:
            for i, task, outcome in self._outcomes(unfinished(), advance):
                results[i] = outcome[0]
                if self._checkpoint:
                    self._checkpoint.write(task.name, outcome)
        except KeyboardInterrupt as interrupt:
            if self._checkpoint:
                self._checkpoint.interrupted()
                interrupt.add_note("The fits that are done are kept. Repeat the call to go on.")
            raise
        return [results[i] for i in range(len(results))]

    def _outcomes(
        self, tasks: Iterator[tuple[int, Task]], advance: Advance
    ) -> Iterator[tuple[int, Task, tuple[Any, int]]]:
        running: dict[Future[Any], tuple[int, Task]] = {}
        packed: dict[Any, bytes] = {}

        def finish(most_left: int) -> Iterator[tuple[int, Task, tuple[Any, int]]]:
            while len(running) > most_left:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    i, task = running.pop(future)
                    if not future.cancelled() and future.exception() is None:
                        advance(future.result()[1])
                        yield i, task, future.result()
                    else:
                        # A fault of the task itself recurs here, with a traceback that helps.
                        yield i, task, _call(task.job, task.arguments, advance)
                        self._warn("was cancelled" if future.cancelled() else future.exception())

        try:
            for i, task in tasks:
                if self._executor is not None:
                    if task.job not in packed:
                        packed[task.job] = _packed(task.job)
                    arguments = cloudpickle.dumps(task.arguments)
                    try:
                        running[self._executor.submit(_work, packed[task.job], arguments)] = i, task
                    except Exception as error:  # The pool is broken or shut down.
                        self._executor = None
                        if not self._may_be_closed:
                            self._warn(error)
                if self._executor is None:
                    yield i, task, _call(task.job, task.arguments, advance)
                yield from finish(_IN_FLIGHT)
            yield from finish(0)
        finally:
            for future in running:
                future.cancel()

    @staticmethod
    def _warn(cause: object) -> None:
        warnings.warn(
            f"The executor failed ({cause!r}), so its work is done in this process.",
            RuntimeWarning,
            stacklevel=1,
        )


def _call(job: Callable[..., Any], arguments: tuple[Any, ...], advance: Advance) -> tuple[Any, int]:
    counts = []

    def count(steps: int) -> None:
        counts.append(steps)
        advance(steps)

    return job(*arguments, count), sum(counts)


def _packed(job: Callable[..., Any]) -> bytes:
    """Pickle a job with the densities of its CustomDists, which no Op carries along."""
    densities: list[Any] = []

    class Collector(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            densities.extend(internals.custom_densities(value))
            return super().reducer_override(value)

    Collector(file := io.BytesIO()).dump((None, job))
    return cloudpickle.dumps((_Registration(densities), job)) if densities else file.getvalue()


@dataclass(frozen=True)
class _Registration:
    """Registers densities as it is unpickled, before the job that needs them."""

    densities: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return internals.register_densities, (self.densities,)


def _work(job: bytes, arguments: bytes) -> tuple[Any, int]:
    """Run a task in a worker. Each thread unpacks a job once, so it compiles once too."""
    jobs, key = vars(_unpacked).setdefault("jobs", {}), hashlib.sha256(job).digest()
    jobs[key] = jobs.pop(key) if key in jobs else pickle.loads(job)[1]
    if len(jobs) > _KEPT_JOBS:
        del jobs[next(iter(jobs))]
    return _call(jobs[key], pickle.loads(arguments), lambda steps: None)
