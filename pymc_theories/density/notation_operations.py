"""Write PyTensor's operations as NumPy's operators and functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import IncSubtensor, Subtensor, unflatten_index_variables

from pymc_theories.density.expressions import equals, substitute
from pymc_theories.density.notation_terms import (
    Rank,
    Term,
    call,
    joined,
    listed,
    separated,
    unwritten,
)

_OPERATORS = {
    **{k: (f" {x} ", Rank.COMPARISON) for k, x in {"LT": "<", "LE": "<=", "EQ": "=="}.items()},
    **{k: (f" {x} ", Rank.COMPARISON) for k, x in {"GT": ">", "GE": ">=", "NEQ": "!="}.items()},
    **{k: (f" {x} ", Rank.LOGIC) for k, x in {"AND": "&", "OR": "|", "XOR": "^"}.items()},
    **{k: (f" {x} ", Rank.SUM) for k, x in {"Add": "+", "Sub": "-"}.items()},
    **{k: (f" {x} ", Rank.PRODUCT) for k, x in {"Mul": "*", "TrueDiv": "/"}.items()},
    **{k: (f" {x} ", Rank.PRODUCT) for k, x in {"IntDiv": "//", "Mod": "%"}.items()},
    "Pow": (" ** ", Rank.POWER),
}
_NEUTRAL = {"Add": "0", "Mul": "1", "AND": "True", "OR": "False"}
_NEUTRAL_ON_THE_RIGHT = {"Sub": "0", "TrueDiv": "1"}
_AFFIXES = {
    "Neg": ("-", "", Rank.SIGN),
    "Invert": ("~", "", Rank.SIGN),
    "Reciprocal": ("1 / ", "", Rank.PRODUCT),
    "Sqr": ("", " ** 2", Rank.POWER),
}
_RENAMED = {
    "Switch": "where",
    "Psi": "digamma",
    "TriGamma": "tri_gamma",
    "NdtriExp": "ndtri_exp",
    "RoundHalfToEven": "round",
    "RoundHalfAwayFromZero": "round_half_away_from_zero",
}
_SAME_NAME = frozenset(
    """abs arccos arccosh arcsin arcsinh arctan arctan2 arctanh betainc betaincinv ceil clip cos
    cosh erf erfc erfcinv erfcx erfinv exp exp2 expm1 floor gamma gammainc gammaincc gammainccinv
    gammaincinv gammaln hyp2f1 i0 i1 isinf isnan ive j0 j1 jv kve log log10 log1mexp log1p log2
    maximum minimum owens_t polygamma sigmoid sign sin sinh softplus sqrt tan tanh
    trunc""".split()  # noqa: SIM905 (a list would take a line for each)
)
_UNCHANGED = frozenset(
    """ViewOp DeepCopyOp SpecifyShape SpecifyAssumptions ScalarFromTensor TensorFromScalar Assert
    CheckAndRaise ZeroGrad DisconnectedGrad""".split()  # noqa: SIM905
)
_FUNCTIONS = {
    **{x: f"{x.lower()} axis" for x in ("Sum", "Prod", "Max", "Min", "All", "Any", "Argmax")},
    **{x: f"{x.lower()} axis" for x in ("Softmax", "LogSumExp", "Repeat")},
    **{x: x.lower() for x in ("Shape", "Det", "Expm", "Eye", "ARange", "LogAddExp", "Reshape")},
    "LogSoftmax": "log_softmax axis",
    "SortOp": "sort axis",
    "ArgSortOp": "argsort axis",
    "SearchsortedOp": "searchsorted side",
    "ExtractDiag": "diagonal offset axis1 axis2",
    "KroneckerProduct": "kron",
    "MatrixInverse": "inv",
    "MatrixPinv": "pinv",
    "Cholesky": "cholesky lower",
    "Solve": "solve assume_a lower b_ndim",
    "SolveTriangular": "solve_triangular lower unit_diagonal b_ndim",
    "Eigh": "eigh lower",
    "SLogDet": "slogdet",
}
"""From an Op's class to a function, and those settings of the Op that the function takes."""
_LIBRARIES = "pytensor", "pymc", "pymc_theories"


@dataclass(frozen=True)
class Written:
    """A variable's term, which leaves so many leading axes of length one to broadcasting."""

    term: Term
    missing: int = 0


class Writes(Protocol):
    """What the rules need of the writer that applies them."""

    def written(self, x: Variable) -> Written:
        """Write a variable, without the leading axes that broadcasting would add."""

    def term(self, x: Variable, ndim: int | None = None) -> Term:
        """Write a variable with all its axes, or with at least `ndim` of them."""

    def function(
        self, stem: str, inputs: Sequence[Variable], outputs: Sequence[Variable], comment: str
    ) -> Term:
        """Write a function."""


def class_name(thing: object) -> str:
    """Name the class of an Op. Anyone else's may have a familiar name and another meaning."""
    kind = type(thing)
    return kind.__name__ if kind.__module__.partition(".")[0] in _LIBRARIES else ""


def operation(writer: Writes, x: Variable) -> Written:
    """Write the operation that made a variable."""
    node = x.owner
    op = getattr(node.op, "core_op", node.op)
    kind, inputs = class_name(op), node.inputs
    if isinstance(node.op, Elemwise):
        return _elementwise(writer, x)
    if isinstance(node.op, DimShuffle):
        return _shuffled(writer, node)
    if isinstance(node.op, Scan):
        return Written(_history(writer, x))
    if kind in _UNCHANGED:
        return writer.written(inputs[0])
    if kind in ("Dot", "Dot22"):
        return Written(_product(*map(writer.term, inputs)))
    if kind in _FUNCTIONS and (op is node.op or ".linalg" in type(op).__module__):
        term = _function(writer, op, inputs)
        return Written(joined(term, f"[{x.index}]") if len(node.outputs) > 1 else term)
    if kind == "CholeskySolve":
        pair = joined("(", writer.term(inputs[0]), f", {op.lower})")
        return Written(call("cho_solve", pair, writer.term(inputs[1]), b_ndim=str(op.b_ndim)))
    if kind in _RULES and op is node.op:
        return Written(_RULES[kind](writer, x))
    if isinstance(node.op, OpFromGraph):
        return writer.written(inlined(x))
    return _unknown(writer, op, inputs)


def inlined(x: Variable) -> Variable:
    """Give the expression inside the Op that made a variable."""
    op, given = x.owner.op, x.owner.inputs
    swaps = dict(zip(op.inner_inputs, given, strict=True))
    return substitute([op.inner_outputs[x.index]], swaps, retype=True)[0]


def _unknown(writer: Writes, op: object, inputs: Sequence[Variable]) -> Written:
    name = unwritten(f"the operation {type(op).__name__!r}")
    return Written(joined(name, "(", *separated(map(writer.term, inputs)), ")"))


def _elementwise(writer: Writes, x: Variable) -> Written:
    op, inputs = x.owner.op.scalar_op, x.owner.inputs
    kind, own = class_name(op), [writer.written(y) for y in inputs]
    terms, missing = [y.term for y in own], min(y.missing for y in own)
    if x.dtype == "bool":
        kind = {"Add": "OR", "Mul": "AND"}.get(kind, kind)
    if kind == "Cast" and "float" not in x.dtype and x.dtype[:3] != inputs[0].dtype[:3]:
        term = call("bool" if x.dtype == "bool" else "int", *terms)
    elif kind in ("Cast", "Identity"):
        return own[0]
    elif kind == "Second":
        term = call("full_like", *terms) if own[1].missing == x.ndim else call("second", *terms)
    elif kind in _OPERATORS:
        # An index that is multiplied by one stops being a mask.
        if all((y.dtype == "bool") == (x.dtype == "bool") for y in inputs):
            terms = [y for y in terms if y.pieces != (_NEUTRAL.get(kind),)] or terms[:1]
        if terms[-1].pieces == (_NEUTRAL_ON_THE_RIGHT.get(kind),) and "float" in inputs[0].dtype:
            terms.pop()
        term = _operator(kind, terms)
    elif kind in _AFFIXES:
        before, after, rank = _AFFIXES[kind]
        term = joined(before, (terms[0], rank + 1), after, rank=rank)
    elif kind in _RENAMED or kind.lower() in _SAME_NAME:
        term = call(_RENAMED.get(kind, kind.lower()), *terms)
    else:
        return _unknown(writer, op, inputs)
    return Written(term, missing)


def _operator(kind: str, terms: Sequence[Term]) -> Term:
    (sign, rank), (first, *rest) = _OPERATORS[kind], terms
    left = (first, rank if rank in (Rank.SUM, Rank.PRODUCT) else rank + 1)
    return (
        joined(*separated([left, *((y, rank + 1) for y in rest)], sign), rank=rank)
        if rest
        else first
    )


def _product(a: Term, b: Term) -> Term:
    # Python would need no parentheses in (2 * a) @ b, but a reader does.
    return joined((a, Rank.SIGN), " @ ", (b, Rank.SIGN), rank=Rank.PRODUCT)


def indexed(term: Term, entries: Sequence[Any]) -> Term:
    """Index a term, unless every entry takes a whole axis."""
    if all(x == ":" for x in entries):
        return term
    return joined((term, Rank.ATOM), "[", *separated(entries), "]")


def _shuffled(writer: Writes, node: Apply) -> Written:
    [x], order = node.inputs, node.op.new_order
    if (product := _vector_product(writer, x, order)) is not None:
        return Written(product)
    own = writer.written(x)
    order = [None if y == "x" or y < own.missing else y - own.missing for y in order]
    kept, term = [y for y in order if y is not None], own.term
    missing = order.index(kept[0]) if kept else len(order)
    term = indexed(term, [":" if y in kept else "0" for y in range(x.ndim - own.missing)])
    if kept != sorted(kept):
        axes = tuple(map(sorted(kept).index, kept))
        term = call("transpose", term, *[str(axes)] * (len(axes) > 2))
    return Written(indexed(term, ["None" if y is None else ":" for y in order[missing:]]), missing)


def _vector_product(writer: Writes, x: Variable, order: tuple[Any, ...]) -> Term | None:
    """Undo PyTensor's way of multiplying by a vector, which makes a matrix of it for the while."""
    op = x.owner and getattr(x.owner.op, "core_op", x.owner.op)
    if class_name(op) != "Dot" or x.ndim != 2 or order not in ((), (0,), (1,)):
        return None
    factors = list(x.owner.inputs)
    for axis, padding in enumerate([("x", 0), (0, "x")]):
        if axis not in order:
            node = factors[axis].owner
            if getattr(node and node.op, "new_order", None) != padding or node.inputs[0].ndim != 1:
                return None
            factors[axis] = node.inputs[0]
    return _product(*map(writer.term, factors))


def _function(writer: Writes, op: Any, inputs: Sequence[Variable]) -> Term:
    name, *names = _FUNCTIONS[class_name(op)].split()
    settings, terms = {key: getattr(op, key) for key in names}, list(map(writer.term, inputs))
    if isinstance(axis := settings.get("axis"), tuple | list):
        settings["axis"] = axis[0] if len(axis) == 1 else tuple(axis)
    if name == "reshape" and inputs[1].owner is None and equals(inputs[1], -1):
        return call("ravel", terms[0])
    if "axis" in settings and (inputs[0].ndim == 1 and axis != ()):
        del settings["axis"]
    return call(name, *terms, **{key: repr(x) for key, x in settings.items()})


def _entries(writer: Writes, op: Any, inputs: Sequence[Variable]) -> list[Any]:
    def entry(x: Any) -> Any:
        if not isinstance(x, slice):
            return writer.term(x)
        start = None if x.start is None or (equals(x.start, 0) and x.step is None) else x.start
        ends = [start, x.stop] + [x.step] * (x.step is not None)
        if all(end is None for end in ends):
            return ":"
        return separated(["" if end is None else writer.term(end) for end in ends], ":")

    return list(map(entry, unflatten_index_variables(inputs, op.idx_list)))


def _subtensor(writer: Writes, x: Variable) -> Term:
    whole, *indices = x.owner.inputs
    if whole.owner and isinstance(whole.owner.op, Scan) and isinstance(x.owner.op, Subtensor):
        [first, *rest] = unflatten_index_variables(indices, x.owner.op.idx_list)
        is_tail = isinstance(first, slice) and first.stop is first.step is None and not rest
        if is_tail and equals(first.start, _initial_rows(whole)):
            return _loop(writer, whole)
    return indexed(writer.term(whole), _entries(writer, x.owner.op, indices))


def _updated(writer: Writes, x: Variable) -> Term:
    op, (whole, new, *indices) = x.owner.op, x.owner.inputs
    if getattr(op, "ignore_duplicates", False):
        return _unknown(writer, op, x.owner.inputs).term
    name = "set_subtensor(" if op.set_instead_of_inc else "inc_subtensor("
    place = separated(_entries(writer, op, indices) or [":"])
    return joined(name, (writer.term(whole), Rank.ATOM), "[", *place, "], ", writer.term(new), ")")


def _terms(writer: Writes, variables: Sequence[Variable]) -> Term:
    return listed(map(writer.term, variables))


_RULES: dict[str, Callable[[Writes, Variable], Term]] = {
    "Subtensor": _subtensor,
    "AdvancedSubtensor": _subtensor,
    "IncSubtensor": _updated,
    "AdvancedIncSubtensor": _updated,
    "MakeVector": lambda w, x: joined(*_terms(w, x.owner.inputs).pieces),
    "Join": lambda w, x: call(
        "concatenate",
        _terms(w, x.owner.inputs),
        **({"axis": str(x.owner.op.axis)} if x.ndim > 1 else {}),
    ),
    "Alloc": lambda w, x: call("full", _terms(w, x.owner.inputs[1:]), w.term(x.owner.inputs[0], 0)),
    "AllocEmpty": lambda w, x: call("zeros", _terms(w, x.owner.inputs)),
    "Shape_i": lambda w, x: joined("shape(", w.term(x.owner.inputs[0]), f")[{x.owner.op.i}]"),
    "Nonzero": lambda w, x: joined("nonzero(", w.term(x.owner.inputs[0]), f")[{x.index}]"),
    "CumOp": lambda w, x: call(
        "cumsum" if x.owner.op.mode == "add" else "cumprod",
        w.term(x.owner.inputs[0]),
        axis=str(x.owner.op.axis),
    ),
    "IfElse": lambda w, x: call(
        "ifelse",
        *map(w.term, [x.owner.inputs[0], *x.owner.inputs[1 + x.index :: x.owner.op.n_outs]]),
    ),
    # A log density is minus infinity where its parameters fail their checks.
    "CheckParameterValue": lambda w, x: call(
        "where", call("all", _terms(w, x.owner.inputs[1:])), w.term(x.owner.inputs[0]), "-inf"
    ),
}


def _taps(op: Scan) -> list[tuple[int, ...]]:
    return [*op.info.mit_sot_in_slices, *op.info.sit_sot_in_slices]


def _initial_rows(x: Variable) -> int:
    """Count the rows at the start of a loop's output that hold its initial values."""
    taps = _taps(x.owner.op)
    return -min(taps[x.index]) if x.index < len(taps) else 0


def _initial(buffer: Variable) -> Variable | None:
    node = buffer.owner
    return node.inputs[1] if node and isinstance(node.op, IncSubtensor) else None


def _history(writer: Writes, x: Variable) -> Term:
    """Write a loop's output, which PyTensor stores after its initial values."""
    op = x.owner.op
    buffers = [*op.outer_mitsot(x.owner.inputs), *op.outer_sitsot(x.owner.inputs)]
    if x.index >= len(buffers) or (start := _initial(buffers[x.index])) is None:
        return _loop(writer, x)
    return call("concatenate", listed([writer.term(start), _loop(writer, x)]))


def _loop(writer: Writes, x: Variable) -> Term:
    """Write a loop as the call of ``pytensor.scan`` that makes it."""
    op, inputs = x.owner.op, x.owner.inputs
    starts: Any = list(map(_initial, [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]))
    is_plain = not (op.info.as_while or op.info.n_mit_mot or op.info.n_untraced_sit_sot)
    if not is_plain or any(start is None for start in starts):
        return unwritten("a loop that stops early, draws at random or holds a gradient")
    states: list[Term | str] = [
        writer.term(start.dimshuffle(*range(1, start.ndim)) if start.broadcastable[0] else start[0])
        if taps == (-1,)
        else call("dict", initial=writer.term(start), taps=str(list(map(int, taps))))
        for start, taps in zip(starts, _taps(op), strict=True)
    ]
    loop = call(
        "scan",
        writer.function("step", op.inner_inputs, op.inner_outputs, ""),
        sequences=_terms(writer, [_uncut(y, inputs[0]) for y in op.outer_seqs(inputs)]),
        outputs_info=listed(states + ["None"] * op.info.n_nit_sot),
        non_sequences=_terms(writer, op.outer_non_seqs(inputs)),
        n_steps=writer.term(inputs[0]),
    )
    return joined(loop, f"[{x.index}]") if len(x.owner.outputs) > 1 else loop


def _uncut(sequence: Variable, steps: Variable) -> Variable:
    """Drop the cut of a sequence to the number of steps, which the loop makes anyway."""
    node = sequence.owner
    if node and isinstance(node.op, Subtensor) and node.op.idx_list == (slice(None, 0),):
        stop = node.inputs[1].owner
        if stop and class_name(stop.op) == "ScalarFromTensor" and stop.inputs[0] is steps:
            return node.inputs[0]
    return sequence
