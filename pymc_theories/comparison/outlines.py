"""The hashes that ledgers of format 1 store. A change to them would disown every such entry."""

import ast
import functools
import inspect
import sys
import textwrap
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.model.core import BaseModel
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.type import DenseTensorType

from pymc_theories.checkpoint import digest
from pymc_theories.density.expressions import is_random
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import traced_logp, traced_transform_graph


def of_object(value: Any) -> str:
    """Hash a value. A function is its source, less comments and layout, and what it refers to."""
    return digest(Outline().describe(value, set()))


class Outline:
    """Describes values so that another process can recognise them, but not in every detail."""

    def graph(self, graph: ModelGraph) -> str:
        """Hash a model."""
        transforms = [
            (name, x and self.expressions(traced_transform_graph(x, graph.latent[name])))
            for name, x in graph.transforms.items()
        ]
        return digest(list(graph.latent), self.expressions(graph.variables()), transforms)

    def expressions(self, outputs: Sequence[Variable]) -> str:
        """Hash some expressions, with their data."""
        hashes: dict[Variable, str] = {}

        def of(x: Variable) -> str:
            if x not in hashes:
                hashes[x] = digest(len(hashes), self.leaf(x))
            return hashes[x]

        for node in toposort(outputs):
            made = digest(len(hashes), *self.operation(node), [of(x) for x in node.inputs])
            hashes |= {x: digest(made, i) for i, x in enumerate(node.outputs)}
        return digest([of(x) for x in outputs])

    def leaf(self, x: Variable) -> Any:
        """Describe an input of a graph."""
        if isinstance(x, Constant | SharedVariable) and isinstance(x.type, DenseTensorType):
            return self.describe(np.asarray(value_of(x)), set())
        return ""

    def operation(self, node: Apply) -> tuple[Any, ...]:
        """Describe an Op, with the functions and the data that its name does not show."""
        op = node.op
        inner = self.expressions(op.inner_outputs) if hasattr(op, "inner_outputs") else ""
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV) and not getattr(
            op, "inline_logprob", False
        ):
            return str(op), inner, self.expressions(traced_logp(node)[-1:])
        if not is_installed(type(op)) and not is_random(node.outputs[-1]):
            return str(op), inner, self.describe(op, set())
        functions = [x for x in vars(op).values() if isinstance(x, FunctionType)]
        return str(op), inner, self.describe(functions, set())

    def describe(self, value: Any, seen: set[int]) -> Any:
        """Describe any value, which lies inside those whose ids have been `seen`."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range):
            return repr(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            headings = [str(name) for name in getattr(value, "columns", ())]
            return headings, self.describe(value.to_numpy(), seen)
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind in "biuf":
                return value.shape, digest(np.asarray(value, "<f8").tobytes().hex())
            return value.shape, [str(x) for x in np.ravel(value)]
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, Variable):
            return self.expressions([value])
        if isinstance(value, BaseModel):
            return self.graph(ModelGraph.of(value))
        if id(value) in seen:
            return "itself"
        return self.parts(value, seen | {id(value)})

    def parts(self, value: Any, seen: set[int]) -> Any:
        """Describe a container, a function, a class or an instance."""
        if isinstance(value, Mapping):
            return sorted((str(key), digest(self.describe(x, seen))) for key, x in value.items())
        if isinstance(value, list | tuple):
            if value and all(isinstance(x, Variable) for x in value):
                return self.expressions(value)
            return [self.describe(x, seen) for x in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.describe(x, seen)) for x in value)
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords], seen)
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__], seen)
        owner = value if hasattr(value, "__qualname__") else type(value)
        is_function = isinstance(value, FunctionType)
        state = {} if value is owner else getattr(value, "__dict__", {})
        if is_installed(owner):
            # A library's insides change between versions, so only its settings count.
            public = {name: x for name, x in state.items() if name[0] != "_"}
            settings = inspect.getclosurevars(value).nonlocals if is_function else public
            return owner.__qualname__, self.describe(settings, seen)
        if is_function:
            used = self.outside(value) | dict(inspect.getclosurevars(value).nonlocals)
            defaults = value.__defaults__, value.__kwdefaults__
            return _source(value), self.describe([used, *defaults], seen)
        methods = {name: x for name, x in vars(owner).items() if is_written(x)}
        return self.describe([methods, state], seen)

    def outside(self, function: FunctionType) -> dict[str, Any]:
        """Give the globals that a function names, even if only as attributes."""
        known = function.__globals__
        return {x: known[x] for x in names_in(function.__code__) if x in known}


def is_written(member: Any) -> bool:
    """Tell whether a member of a class is a function, other than Python's own for annotations."""
    return isinstance(member, FunctionType) and member.__name__ != "__annotate__"


def value_of(x: Variable) -> Any:
    """Give what a constant or a shared variable holds."""
    return x.get_value() if isinstance(x, SharedVariable) else getattr(x, "data", None)


def is_installed(owner: Any) -> bool:
    """Tell whether a class or a function belongs to a library, and not to the user."""
    package = str(getattr(owner, "__module__", "builtins")).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = "site-packages" in file or "dist-packages" in file or package == "pymc_theories"
    return package != "__main__" and (is_library or package in sys.stdlib_module_names)


def names_in(code: CodeType) -> set[str]:
    """List the globals and the attributes that some code names."""
    inner = (names_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


def _source(function: FunctionType) -> Any:
    """Write a function's arguments and body in a standard form."""
    code = function.__code__
    try:
        if code.co_name == "<lambda>":
            module = ast.parse("".join(inspect.findsource(code)[0]))
            spans = [x for x in code.co_positions() if x[2] or x[3]]
            return min((ast.unparse(x) for x in ast.walk(module) if _holds(x, spans)), key=len)
        [node] = ast.parse(textwrap.dedent(inspect.getsource(code))).body
        if not isinstance(node, ast.FunctionDef):
            return _bytecode(code)
        body = node.body[ast.get_docstring(node) is not None :]
        return code.co_varnames[: code.co_argcount], [ast.unparse(x) for x in body]
    except OSError, SyntaxError, ValueError:  # Typed at a prompt, so there is no source.
        return _bytecode(code)


def _holds(node: ast.AST, spans: list[Any]) -> bool:
    return isinstance(node, ast.Lambda) and all(
        (node.lineno, node.col_offset) <= (line, column)
        and (end_line, end_column) <= (node.end_lineno, node.end_col_offset)
        for line, end_line, column, end_column in spans
    )


def _bytecode(code: CodeType) -> Any:
    constants = [
        _bytecode(x) if isinstance(x, CodeType) else Outline().describe(x, set())
        for x in code.co_consts
    ]
    return code.co_code, code.co_names, constants
