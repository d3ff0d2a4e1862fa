"""Split a sum over rows into what each cell of the design shares, and one compiled loop.

A *cell* is a combination of the columns that have few values, such as conditions and answers. What
follows from those alone is computed by NumPy, once a cell. The rest runs once a distinct row.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Op, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import All, Any, Sum

from pymc_theories.density.expressions import descendants, scalar_op, substitute
from pymc_theories.density.fused.elements import Elements, NotElementwiseError
from pymc_theories.density.fused.row_loop import Cells, RowLoop
from pymc_theories.density.runner import Runner
from pymc_theories.density.template import Template

_CALLS = {
    ps.Exp: "exp({0})",
    ps.Log: "log({0})",
    ps.Log1p: "log1p({0})",
    ps.Sigmoid: "1 / (1 + exp(-{0}))",
    ps.Softplus: "({0} if {0} > 0 else 0.0) + log1p(exp(-abs({0})))",
}
_ARITHMETIC = {
    ps.Sub: "{0} - {1}",
    ps.TrueDiv: "{0} / {1}",
    ps.Neg: "-{0}",
    ps.Reciprocal: "1 / {0}",
    ps.Sqr: "{0} * {0}",
    ps.Sqrt: "np.sqrt({0})",
    ps.Abs: "abs({0})",
    ps.Identity: "{0}",
    ps.LT: "{0} < {1}",
    ps.LE: "{0} <= {1}",
    ps.GT: "{0} > {1}",
    ps.GE: "{0} >= {1}",
    ps.EQ: "{0} == {1}",
    ps.NEQ: "{0} != {1}",
    ps.IsNan: "{0} != {0}",
    ps.IsInf: "abs({0}) == inf",
    ps.Invert: "not {0}",
    ps.Switch: "{1} if {0} else {2}",
    ps.Maximum: "{0} if ({0} > {1}) | ({0} != {0}) else {1}",
    ps.Minimum: "{0} if ({0} < {1}) | ({0} != {0}) else {1}",
    ps.Clip: "{1} if {0} < {1} else {2} if {0} > {2} else {0}",
}
_CHAINS = {ps.Add: " + ", ps.Mul: " * ", ps.AND: " & ", ps.OR: " | "}
_POWERS = {2: "{0} * {0}", 3: "{0} * {0} * {0}", -1: "1 / {0}", -2: "1 / ({0} * {0})"}

_CALL_PASSES = 10
"""An exponential or a logarithm takes NumPy as long as this many passes of arithmetic."""
_LEAST_WORK, _LEAST_UNIT_WORK = 300_000, 20_000
"""The elements of such passes at one point that repay compiling, and running each unit apart."""
_LEAST_PASSES = 30
"""NumPy is about as quick as the loop on a row that takes it fewer passes."""
_MOST_LEFT = 0.25
"""The share of the passes over the rows that may be left to NumPy, for checks and the like."""
_COMPILED_PASS = 1 / 40
"""What a step of the compiled loop takes, beside the nominal cost of a pass."""
_FEW_VALUES, _ROWS_A_CELL = 8, 8


def fused_sum(factor: Variable, inputs: Sequence[Variable], template: Template) -> Variable | None:
    """Sum a vector of log densities cell by cell, if that is possible and repays its time.

    The choice follows from the graph and the data, and never from a clock.
    """
    varying = descendants(inputs, [factor])
    if factor.ndim != 1 or factor.dtype != "float64":
        return None
    [length] = factor.type.shape
    steps = {x for x in varying if scalar_op(x) and length in x.type.shape}
    least_rows = max(_LEAST_UNIT_WORK, _LEAST_WORK / len(template)) / max(_passes(steps), 1)
    if not steps or (length or np.mean(_sizes(template))) < least_rows:
        return None
    by_cells = partial(_by_cells, varying=varying, template=template, least_rows=least_rows)
    try:
        total = by_cells(factor, Sum(axis=None))
    except NotElementwiseError:
        return None
    # PyMC's checks of the parameters would otherwise still pass over the rows.
    swaps = {}
    for node in toposort([total]):
        if (
            isinstance(node.op, All | Any)
            and (test := node.inputs[0]) in varying
            and test.ndim == 1
        ):
            with suppress(NotElementwiseError):
                swaps[node.outputs[0]] = by_cells(test, node.op)
    [total] = substitute([total], swaps)
    left = steps.intersection(ancestors([total]))
    return total if _passes(left) <= _MOST_LEFT * _passes(steps) else None


def _passes(steps: Iterable[Variable]) -> int:
    return sum(_CALL_PASSES if type(scalar_op(x)) in _CALLS else 1 for x in steps)


def _sizes(template: Template) -> list[int]:
    """Guess each unit's number of rows from its own data."""
    return [max((len(x) for x in row if x.ndim), default=0) for row in template.data]


def _by_cells(
    vector: Variable,
    reduce: Op,
    varying: Collection[Variable],
    template: Template,
    least_rows: float,
) -> Variable:
    elements = Elements(varying)
    row, columns = elements.of(vector), elements.columns
    coarse = _coarse(elements, template, least_rows)
    fine = [x for x in columns if x not in coarse]
    # An Op is handed its inputs in their own types, which would round those of single precision.
    doubles = (columns[x].astype("float64") for x in [*coarse, *fine])
    first, edges, rows, counts = Cells(len(coarse))(*doubles)
    one_a_cell = {x: columns[x][first] for x in coarse}
    if not fine:
        [cells] = substitute([row], one_a_cell)
        return reduce(cells * counts if isinstance(reduce, Sum) else cells)
    if not isinstance(reduce, Sum):
        raise NotElementwiseError
    loop, shared = _loop(row, fine)
    ones = pt.ones(first.shape, "float64")
    return loop(pt.stack([ones * x for x in substitute(shared, one_a_cell)]), edges, rows, counts)


def _coarse(elements: Elements, template: Template, least_rows: float) -> list[Variable]:
    """Choose the columns that define the cells, from the largest unit. Any choice is exact."""
    if not elements.columns:
        raise NotElementwiseError
    largest = template.take([int(np.argmax(_sizes(template)))])
    values = Runner(list(elements.columns.values()), [], largest)(np.zeros(1, int), 1, [])
    if not (size := values[0].size):
        raise NotElementwiseError
    codes = {
        x: np.unique(value, return_inverse=True)[1].ravel()
        for x, value in zip(elements.columns, values, strict=True)
    }
    distinct = np.unique([*codes.values()], axis=1).shape[1]
    if distinct < min(least_rows, size / _ROWS_A_CELL):  # Too few to repay compiling.
        return list(codes)
    chosen, cells = list[Variable](), np.zeros(size, int)
    for x in sorted(codes, key=lambda x: (x not in elements.indices, codes[x].max())):
        finer = np.unique(cells * size + codes[x], return_inverse=True)[1]
        is_few = (finer.max() + 1) * _ROWS_A_CELL <= size
        if is_few and (x in elements.indices or codes[x].max() < _FEW_VALUES):
            chosen, cells = [*chosen, x], finer
        elif x in elements.indices:
            raise NotElementwiseError
    return chosen


def _loop(row: Variable, fine: Sequence[Variable]) -> tuple[RowLoop, list[Variable]]:
    """Write the statements for one row. Also list the values that they read by cell."""
    by_row, shared = descendants(fine, [row]), list[Variable]()
    names = {x: f"x{i}" for i, x in enumerate(fine)}
    data = [f"{names[x]} = {_read(x, f'rows[row, {i}]')}" for i, x in enumerate(fine)]

    def name(x: Variable) -> str:
        if x not in names and isinstance(x, Constant):
            names[x] = f"({_read(x, repr(float(x.data.item())))})"
        elif x not in names:
            names[x] = f"({_read(x, f'own[{len(shared)}, point]')})"
            shared.append(x)
        return names[x]

    steps = [node.outputs[0] for node in toposort([row]) if node.outputs[0] in by_row]
    lines = []
    for i, x in enumerate(steps):
        lines.append(f"y{i} = {_formula(x).format(*map(name, x.owner.inputs))}")
        names[x] = f"y{i}"
    if not shared or _passes(steps) < _LEAST_PASSES:
        raise NotElementwiseError
    text = "; ".join([*lines, f"result = {name(row)}"])
    return RowLoop("; ".join(data), text, _passes(steps) * _COMPILED_PASS), shared


def _read(x: Variable, text: str) -> str:
    """Every value is stored as a float."""
    return f"{text} != 0" if x.dtype == "bool" else text


def _formula(x: Variable) -> str:
    op, inputs = scalar_op(x), x.owner.inputs
    kind, is_logic = type(op), all(y.dtype == "bool" for y in inputs)
    kind = ps.AND if is_logic and kind is ps.Mul else kind
    # Whole numbers, and the arithmetic of truth values, have rules of their own.
    if x.dtype not in ("float64", "bool") or is_logic != (kind in (ps.AND, ps.OR, ps.Invert)):
        raise NotElementwiseError
    if kind in _CHAINS:
        return _CHAINS[kind].join(["{}"] * len(inputs))
    if kind is ps.Pow and isinstance(inputs[1], Constant) and inputs[1].data.item() in _POWERS:
        return _POWERS[inputs[1].data.item()]
    if kind not in _CALLS | _ARITHMETIC:
        raise NotElementwiseError
    return (_CALLS | _ARITHMETIC)[kind]
