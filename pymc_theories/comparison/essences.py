"""Hash a builder by what it reads, so that only a real change looks like one."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, override

import numpy as np
from pytensor.graph import Variable

from pymc_theories.comparison.hashing import Contents

_READS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_EXACT = 2**53
"""A float holds every integer below this."""


def of_object(value: Any) -> str:
    """Hash a value as `hashing` does, but with 1 as 1.0, and with just what its functions read."""
    return _Essence().hash(value)


class _Essence(Contents):
    @override
    def describe(self, value: Any, seen: set[int]) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf":
            if not value.ndim and not np.ma.isMaskedArray(value):
                value = value.item()
            elif value.dtype.kind == "f" or np.all(np.abs(value) < _EXACT):
                value = value.astype(float)
        if type(value) is int and abs(value) < _EXACT:
            value = float(value)
        return super().describe(value, seen)

    @override
    def leaf(self, x: Variable) -> Any:
        return super().leaf(x)[1:]  # The value, without its dtype.

    @override
    def outside(self, function: FunctionType) -> dict[str, Any]:
        return read_by(function)


def read_by(function: FunctionType) -> dict[str, Any]:
    """Give the globals that a function reads, and the modules that it imports as it runs."""
    known, found, steps = function.__globals__, {}, [*_steps(function.__code__)]
    for i, step in enumerate(steps):
        if step.opname in _READS and step.argval in known:
            found[step.argval] = known[step.argval]
        elif step.opname == "IMPORT_NAME":
            level, names = (x.argval for x in steps[i - 2 : i])
            with suppress(ImportError):  # If the function needs it, it will raise that itself.
                module = __import__(step.argval, known, None, names or (), level)
                found[module.__name__] = module
    return found


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG")
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        yield from _steps(inner)
