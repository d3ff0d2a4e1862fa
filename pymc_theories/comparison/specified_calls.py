"""Write a ready-made paradigm as the call that makes it."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.notation_terms import Term, call, joined, listed, separated, unwritten
from pymc_theories.density.notation_writer import Writer


def is_paradigm(mechanism: Any) -> bool:
    """Tell whether a mechanism is one of the library's own, and no subclass of the user's."""
    module = type(mechanism).__module__
    return is_dataclass(mechanism) and module.startswith("pymc_theories.paradigms.")


def constructor(paradigm: Any) -> str:
    """Write a paradigm's call, with every setting."""
    settings = {x.name: _setting(getattr(paradigm, x.name)) for x in fields(paradigm) if x.init}
    return _flat(call(f"pmt.paradigms.{type(paradigm).__name__}", **settings))


def _flat(term: Term, least: int = 0) -> str:
    text = "".join(x if isinstance(x, str) else _flat(*x) for x in term.pieces)
    return text if term.rank >= least else f"({text})"


def _setting(value: Any) -> Term:
    if isinstance(value, Variable):
        return Writer(None, (), "pm.{}.dist").distribution(value, shape_of(value))
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = ([_setting(key), ": ", _setting(x)] for key, x in value.items())
        return joined("{", *separated(pairs), "}")
    if isinstance(value, list | range):
        return listed(map(_setting, value))
    if isinstance(value, tuple):
        return joined("(", *separated(map(_setting, value)), "," * (len(value) == 1), ")")
    if isinstance(value, str | int | float | None):
        return joined(repr(value))
    return unwritten(f"a setting of type {type(value).__name__}")
