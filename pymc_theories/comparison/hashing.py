"""Hash all that a graph, a function or some data hold."""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import Apply, Op, Type, Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.tensor.random.type import RandomType

from pymc_theories.checkpoint import digest
from pymc_theories.comparison.outlines import Outline, is_installed, is_written, names_in, value_of
from pymc_theories.density.expressions import is_random
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import traced_logp

# The state of these changes with every use, and is no setting.
_TRANSIENT = ("numpy.random.", "random", "logging", "threading", "_thread", "_io", "concurrent.")
_CONTAINERS = Mapping, list, tuple, set, frozenset, partial, MethodType


def of_object(value: Any) -> str:
    """Hash a value, with every setting of the user's own that its functions can name."""
    return Contents().hash(value)


def texts_in(value: Any) -> set[str]:
    """Collect the text that a function holds or refers to."""
    contents = Contents()
    contents.hash(value)
    return contents.texts


class Contents(Outline):
    """Adds to an outline the constants of every type, and the state of Ops, classes and modules."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.calls_python = False
        """Whether some graph calls code of the user's, whose inputs may lie anywhere."""
        self._names: set[str] = set()
        self._counters: set[str] = set()
        self._namespaces: dict[int, Any] = {}
        self._known: dict[int, tuple[Any, str]] = {}

    def hash(self, value: Any) -> str:
        """Hash a value, and the attributes of the user's classes and modules that it names."""
        described, settings = self.describe(value, set()), dict[tuple[int, str], Any]()
        # A setting may be a function that names further ones.
        while waiting := [
            (key, name)
            for key, namespace in self._namespaces.items()
            for name in sorted((self._names | self.texts) & vars(namespace).keys())
            if (key, name) not in settings and not name.startswith("__")
            if name not in self._counters
        ]:
            for key, name in waiting:
                owner = self._namespaces[key]
                setting = self.describe(vars(owner)[name], set())
                settings[key, name] = digest(owner.__name__.rpartition(".")[2], name, setting)
        return digest(described, sorted(settings.values()))

    def graph(self, graph: ModelGraph) -> str:
        """Hash a model, with its names, labels and starting values."""
        names = [list(x) for x in vars(graph).values() if isinstance(x, Mapping)]
        labels = self.describe([graph.dims, graph.coords, graph.initvals], set())
        return digest(super().graph(graph), names, labels)

    def leaf(self, x: Variable) -> Any:
        """Describe an input of a graph."""
        if isinstance(x.type, RandomType):
            return ""
        return getattr(x.type, "dtype", ""), self.describe(value_of(x), set())

    def operation(self, node: Apply) -> tuple[Any, ...]:
        """Describe an Op, and the density of a distribution that the user wrote."""
        op, density = node.op, None
        is_custom = isinstance(op, CustomDistRV | CustomSymbolicDistRV) or _is_foreign(op)
        is_implied = getattr(op, "inline_logprob", False)
        if is_custom and is_random(node.outputs[-1]) and not is_implied:
            with suppress(NotImplementedError):  # It has a sampler only.
                density = self.expressions(traced_logp(node))
        return self.describe(op, set()), density

    def describe(self, value: Any, seen: set[int]) -> Any:
        """Describe any value, which lies inside those whose ids have been `seen`."""
        if isinstance(value, str):
            self.texts.add(value)
        elif isinstance(value, ModuleType) and not _is_library(value):
            self._namespaces[id(value)] = value
        elif isinstance(value, ModelGraph):
            return self.graph(value)
        elif (plain := _as_arrays(value)) is not None:
            return self.describe(plain, seen)
        elif isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind not in "biufcmM":
                return value.shape, digest([self.describe(x, seen) for x in value.ravel().tolist()])
            return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
        return super().describe(value, seen)

    def parts(self, value: Any, seen: set[int]) -> Any:
        """Describe a container, a function, a class or an instance, each only once."""
        if id(value) not in self._known:
            self._known[id(value)] = value, digest(self._parts(value, seen))
        return self._known[id(value)][1]

    def _parts(self, value: Any, seen: set[int]) -> Any:
        if isinstance(value, Mapping):
            pairs = sorted(value.items(), key=lambda pair: str(pair[0]))
            return [self.describe(pair, seen) for pair in pairs]
        if isinstance(value, _CONTAINERS):
            return super().parts(value, seen)
        if isinstance(value, Type):
            return str(value)
        if isinstance(value, AbstractFunctionGraph):
            return self.expressions([*value.inputs, *value.outputs])
        if isinstance(value, Op):
            return self._op(value, seen)
        if isinstance(value, FunctionType):
            if not is_installed(value):
                self._names |= names_in(value.__code__)
                self._counters |= _counters(value.__code__)
                self.texts.update(_literals(value.__code__))
            return super().parts(value, seen), self.describe(vars(value), seen)
        if isinstance(value, type):
            return self._class(value, seen)
        kind = type(value)
        if kind.__module__.startswith(_TRANSIENT):
            return kind.__qualname__
        return self._class(kind, seen), self.describe(_state(value), seen)

    def _class(self, kind: type, seen: set[int]) -> Any:
        own = [x for x in kind.__mro__ if not is_installed(x)]
        self._namespaces |= {id(x): x for x in own}
        methods = [{k: x for k, x in vars(y).items() if _is_method(x)} for y in own]
        return kind.__qualname__, self.describe(methods, seen)

    def _op(self, op: Op, seen: set[int]) -> Any:
        state = {name: getattr(op, name) for name in getattr(op, "__props__", None) or ()}
        state |= {
            name: x
            for name, x in vars(op).items()
            if _is_foreign(op) or isinstance(x, Op | FunctionType)
        }
        if isinstance(op, CustomDistRV):  # Its class holds the user's sampler.
            state |= {name: x for name, x in vars(type(op)).items() if _is_method(x)}
        functions = (x for x in state.values() if isinstance(x, FunctionType))
        self.calls_python |= _is_foreign(op) or not all(map(is_installed, functions))
        inner = getattr(op, "fgraph", None)
        return self._class(type(op), seen), self.describe([state, inner], seen)


def _is_foreign(op: Op) -> bool:
    return type(op).__module__.partition(".")[0] not in ("pytensor", "pymc", "abc")


def _is_library(module: ModuleType) -> bool:
    return is_installed(type("", (), {"__module__": module.__name__}))


def _is_method(x: Any) -> bool:
    return is_written(x) or isinstance(x, staticmethod | classmethod | property | cached_property)


def _counters(code: CodeType) -> set[str]:
    """Name the attributes that some code adds to, which are its work and no setting."""
    steps = list(dis.get_instructions(code))
    pairs = zip(steps, steps[2:], strict=False)
    return {b.argval for a, b in pairs if a.argrepr == "+=" and b.opname == "STORE_ATTR"}


def _literals(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple | frozenset):
        for x in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _literals(x)


def _as_arrays(value: Any) -> Any:
    """Take a labelled, masked or sparse array apart. Any other value gives None."""
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, [x.array for _, x in value.items()]]
    if isinstance(value, pd.Series):
        return [value.index, value.array]
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return [np.asarray(value), getattr(value, "categories", None)]
    if isinstance(value, xr.DataTree):
        return value.to_dict()
    if isinstance(value, xr.Dataset):
        return [dict(value.variables), value.attrs]
    if isinstance(value, xr.DataArray):
        return [value.variable, dict(value.coords.variables)]
    if isinstance(value, xr.Variable):
        return [value.dims, value.to_numpy(), value.attrs]
    if isinstance(value, np.ma.MaskedArray):
        return [np.ma.getmaskarray(value), value.compressed()]
    if scipy.sparse.issparse(value):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        return [entries.shape, np.array(entries.coords, np.int64), entries.data]
    return None


def _state(value: Any) -> Any:
    """Give what an instance holds. Of a library's, whose insides change, only what is public."""
    kind = type(value)
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    if hasattr(kind, "__get__") and hasattr(value, "__wrapped__"):  # A cached or compiled function.
        return value.__wrapped__
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    state = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    # What an instance has cached depends on its use so far.
    state |= {
        name: x
        for name, x in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }
    if not is_installed(kind):
        return state
    public = {name: x for name, x in state.items() if not name.startswith("_")}
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names or not public:
        with suppress(TypeError, NotImplementedError):  # It cannot be pickled.
            recipe = value.__reduce_ex__(4)
            if isinstance(recipe, str):
                return recipe
            return [list(x) if isinstance(x, Iterator) else x for x in recipe[1:]]
    return public
