"""Spread blocks of array work over the cores. Each block's result is the same on any of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import current_thread, main_thread

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 4
"""Between NumPy's passes a thread holds Python's lock, so more of them would only wait."""


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def spread[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map in order, on no more threads than BLAS may use, as ``OMP_NUM_THREADS`` sets it."""
    allowed = (library.num_threads for library in _blas().lib_controllers)
    count = min(_MOST_THREADS, os.process_cpu_count() or 1, *allowed)
    # An executor's own threads are spread over the cores already.
    if count == 1 or current_thread() is not main_thread():
        yield from map(function, items)
        return
    context = copy_context()  # It holds NumPy's handling of errors.
    with _blas().limit(limits=1), ThreadPoolExecutor(count) as pool:
        yield from pool.map(lambda x: context.copy().run(function, x), items, buffersize=4 * count)
