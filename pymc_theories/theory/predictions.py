"""What a theory can say about one effect."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, override

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_theories.density.expressions import is_random, sample, sources
from pymc_theories.density.internals import print_name

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "and": "&", "or": "|"}
_SIGNS |= {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}


class Prediction:
    """The base of the predictions that need no distribution.

    A subclass that restricts each element to an interval, or to the outside of one, needs only
    `bounds`. The others are applied by `rewrite`.
    """

    is_outside: ClassVar[bool] = False
    """Whether the effect lies beyond its `bounds`, and not between them."""

    def bounds(self, least: float) -> tuple[Any, Any] | None:
        """Give the closed interval, if any. `least` is the effect's least value above zero."""
        return None

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Tell which values meet the `bounds`."""
        if (ends := self.bounds(np.finfo(float).smallest_subnormal)) is None:
            return np.ones(x.shape, bool)
        lower, upper = ends
        return (x < lower) | (x > upper) if self.is_outside else (x >= lower) & (x <= upper)

    def __str__(self) -> str:
        # A ledger knows a prediction by this text, so it must hold every setting.
        settings = (f" {name} {numbers_text(x)}" for name, x in vars(self).items())
        return type(self).__name__.lower() + ",".join(settings)


class Elicited:
    """The base of the predictions that become a distribution once the effect's support is known."""


@dataclass(frozen=True)
class Present(Prediction):
    """The effect has the model's own prior."""


@dataclass(frozen=True)
class Absent(Prediction):
    """The effect equals its null value: 0, unless the study's ``null`` says otherwise."""


@dataclass(frozen=True)
class Exactly(Prediction):
    """The effect equals `value`, which may lie on the edge of its prior's support."""

    value: ArrayLike

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", plain_numbers(self.value, "Exactly"))
        if not np.isfinite(self.value).all():
            raise ValueError(f"Exactly takes finite numbers, not {self.value!r}.")

    def __str__(self) -> str:
        return f"exactly {numbers_text(self.value)}"


@dataclass(frozen=True)
class Region(Prediction):
    """The model's own prior, restricted by two bounds."""

    lower: ArrayLike
    upper: ArrayLike

    def __post_init__(self) -> None:
        name = type(self).__name__
        for end, missing in (("lower", -np.inf), ("upper", np.inf)):
            value = getattr(self, end)
            object.__setattr__(self, end, plain_numbers(missing if value is None else value, name))
        if not np.less(self.lower, self.upper).all():
            raise ValueError(
                f"{name} needs lower < upper, not {self.lower!r} and {self.upper!r}. For a "
                "single value, use Exactly."
            )

    @override
    def bounds(self, least: float) -> tuple[Any, Any]:
        return self.lower, self.upper

    def __str__(self) -> str:
        return f"between {numbers_text(self.lower)} and {numbers_text(self.upper)}"


class Between(Region):
    """The model's own prior, restricted to ``lower <= effect <= upper``. A bound may be None."""


class Outside(Region):
    """The model's own prior, restricted to ``effect < lower`` or ``effect > upper``."""

    is_outside = True

    def __str__(self) -> str:
        return f"below {numbers_text(self.lower)} or above {numbers_text(self.upper)}"


@dataclass(frozen=True)
class Positive(Prediction):
    """The model's own prior, restricted to values above zero."""

    @override
    def bounds(self, least: float) -> tuple[Any, Any]:
        return least, np.inf


@dataclass(frozen=True)
class Negative(Prediction):
    """The model's own prior, restricted to values below zero."""

    @override
    def bounds(self, least: float) -> tuple[Any, Any]:
        return -np.inf, -least


@dataclass(frozen=True)
class Increasing(Prediction):
    """The model's own prior, restricted to vectors that rise along their last axis.

    For a treatment-coded Bambi factor, the order starts from the reference level, at zero.
    """


@dataclass(frozen=True)
class Decreasing(Prediction):
    """The model's own prior, restricted to vectors that fall along their last axis.

    For a treatment-coded Bambi factor, the order starts from the reference level, at zero.
    """


@dataclass(frozen=True)
class Agnostic(Prediction):
    """No bet: the effect is present with this probability, and otherwise absent.

    It is one bet for a whole comparison. The effect is there in all units and studies, or in none.
    """

    probability: float = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.probability, Real) and 0 < self.probability < 1):
            raise ValueError(
                f"Agnostic takes a probability between 0 and 1, not {self.probability!r}. For "
                "certainty, use Present() or Absent()."
            )

    def __str__(self) -> str:
        return f"no bet (present with probability {self.probability:g})"


def plain_numbers(value: Any, owner: str) -> Any:
    """Copy a number or an array into floats and tuples, which cannot change later."""
    try:
        array = np.asarray(value, float)
    except TypeError, ValueError:
        array = np.array(np.nan)
    if np.isnan(array).any() or isinstance(value, str):
        raise ValueError(f"{owner} takes a number or an array of numbers, not {value!r}.")
    return tuple(plain_numbers(x, owner) for x in array) if array.ndim else float(array)


def numbers_text(value: Any, digits: int = 7) -> str:
    """Write numbers briefly, with enough digits to tell any two priors apart."""
    array = np.asarray(value)
    if array.size > 1 and (array != array.flat[0]).any():
        return f"[{', '.join(numbers_text(x, digits) for x in array)}]"
    return f"{float(array.flat[0]):.{digits}g}" if array.size else "[]"


def check_prediction(prediction: Any, about: str) -> None:
    """Refuse anything that is not a prediction."""
    if isinstance(prediction, Variable):
        if not any(map(is_random, sources([prediction]))):
            raise TypeError(f"The prediction for {about} is not random. For a value, use Exactly.")
    elif isinstance(prediction, type) or not (
        isinstance(prediction, Prediction | Elicited) or hasattr(prediction, "create_variable")
    ):
        advice = "Use one such as pmt.Positive(), pmt.Exactly(0.3) or pm.Normal.dist(0.3, 0.1)."
        if isinstance(prediction, type):
            call = "" if issubclass(prediction, Prediction | Elicited) else ".dist"
            advice = f"Call it: {prediction.__name__}{call}(...)."
        raise TypeError(f"{prediction!r}, given for {about}, is not a prediction. {advice}")


def describe(prediction: Any) -> str:
    """Put a prediction in words, or write out its distribution."""
    return describe_draw(prediction, {}) if isinstance(prediction, Variable) else str(prediction)


def describe_draw(x: Variable, names: Mapping[Variable, str]) -> str:
    """Write out a distribution or an expression, calling the variables in it by their `names`."""
    if not any(is_random(y) or y in names for y in sources([x])):
        return numbers_text(sample([x])[0][0])
    op, inputs = x.owner.op, x.owner.inputs
    name = type(getattr(op, "scalar_op", op)).__name__.lower()
    if is_random(x):
        name = print_name(op)
        has_signature = getattr(op, "signature", None) is not None
        # A truncated distribution's inputs are a generator and a size, its base's, then the bounds.
        inputs = (
            op.dist_params(x.owner) if has_signature else inputs[2 * hasattr(op, "base_rv_op") :]
        )
    parts = [names.get(y) or describe_draw(y, names) for y in inputs if hasattr(y.type, "dtype")]
    if name in _SIGNS:
        return f"({f' {_SIGNS[name]} '.join(parts)})"
    if name == "subtensor":
        index = unflatten_index_variables(parts[1:], op.idx_list)
        return f"{parts[0]}[{', '.join(map(_index_text, index))}]"
    is_plumbing = name in ("dimshuffle", "cast", "alloc", "viewop", "identity", "specifyshape")
    return parts[0] if is_plumbing else f"{name}({', '.join(parts)})"


def _index_text(entry: str | slice) -> str:
    if isinstance(entry, str):
        return entry
    ends = [entry.start, entry.stop] + [entry.step] * (entry.step is not None)
    return ":".join(end or "" for end in ends)
