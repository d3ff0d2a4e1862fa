"""Write a study's builder as text, so that a ledger can show what its fingerprint stands for."""

import dataclasses
import inspect
import textwrap
from collections.abc import Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pymc.model.core import BaseModel
from pytensor.graph import Variable

from pymc_theories.comparison.essences import read_by
from pymc_theories.comparison.outlines import is_installed, is_written, names_in
from pymc_theories.theory.predictions import describe

_MOST_ITEMS, _MOST_FUNCTIONS = 24, 12


def listing(builder: Any) -> str:
    """Give the source of a user's functions, and the settings that they and a paradigm hold."""
    if builder is None:
        return "each theory's own"
    functions: list[FunctionType] = []
    head = _value(builder, functions)
    parts = [] if isinstance(builder, FunctionType) and functions else [head]
    for function in functions:  # Each may name more.
        code, used = function.__code__, dict(sorted(read_by(function).items()))
        used |= inspect.getclosurevars(function).nonlocals
        used |= {
            name: x.default
            for name, x in inspect.signature(function).parameters.items()
            if x.default is not x.empty
        }
        for name, value in used.items():
            if isinstance(value, ModuleType | type):
                # These are namespaces, of which only what the function names can matter.
                own = {} if _is_library(value) else vars(value)
                named = sorted(names_in(code) & own.keys())
                parts += [f"{name}.{x} = {_value(own[x], functions)}" for x in named]
            elif (text := _value(value, functions)) != name:
                parts.append(f"{name} = {text}")
        parts.append(_source(function))
    return "\n".join(dict.fromkeys(parts))


def _is_library(namespace: ModuleType | type) -> bool:
    if isinstance(namespace, ModuleType):
        namespace = type("", (), {"__module__": namespace.__name__})
    return is_installed(namespace)


def _source(function: FunctionType) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function.__code__)).strip()
    except OSError:
        return f"# {function.__name__} was typed at a prompt, so it has no source."


def _value(x: Any, functions: list[FunctionType], depth: int = 4) -> str:
    """Write a value briefly, and never with its address. Add the user's `functions` in it."""

    def inner(y: Any) -> str:
        return _value(y, functions, depth - 1) if depth else "..."

    def call(name: str, arguments: Any, keywords: Mapping[str, Any]) -> str:
        parts = [*map(inner, arguments), *(f"{k}={inner(y)}" for k, y in keywords.items())]
        return f"{name}({', '.join(parts)})"

    if isinstance(x, np.ndarray | np.generic) and x.size <= _MOST_ITEMS:
        x = x.tolist()
    match x:
        case None | bool() | int() | float() | str():
            return repr(x)
        case Variable():
            return describe(x)
        case BaseModel():
            return "a finished model"
        case Mapping() if len(x) <= _MOST_ITEMS:
            return f"{{{', '.join(f'{inner(k)}: {inner(y)}' for k, y in x.items())}}}"
        case list() | tuple() if len(x) <= _MOST_ITEMS:
            return f"[{', '.join(map(inner, x))}]"
        case partial():
            return call("partial", [x.func, *x.args], x.keywords)
        case MethodType():
            return f"{inner(x.__self__)}.{inner(x.__func__)}"
        case FunctionType():
            if not (is_installed(x) or x in functions or len(functions) >= _MOST_FUNCTIONS):
                functions.append(x)
            return x.__name__
    if callable(x) and not isinstance(x, type) and not is_installed(type(x)):
        for method in filter(is_written, vars(type(x)).values()):
            if method.__code__.co_filename != "<string>":  # A dataclass writes some itself.
                inner(method)
        return call(type(x).__name__, (), getattr(x, "__dict__", {}))
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        fields = {f.name: getattr(x, f.name) for f in dataclasses.fields(x) if f.init}
        return call(type(x).__name__, (), fields)
    return str(getattr(x, "__name__", f"a {type(x).__name__}"))
