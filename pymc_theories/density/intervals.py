"""Interval transforms: for a vector with only some elements bounded, and for fixed bounds."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Constant, Variable


class PartialInterval(IntervalTransform):
    """PyMC's interval transform, without the arithmetic on infinite bounds that gives it NaN."""

    def _ends(self, inputs: Any) -> tuple[Variable, ...]:
        lower, upper, *_ = self.get_a_and_b(inputs)
        has_lower, has_upper = ~pt.isinf(lower), ~pt.isinf(upper)
        return (
            pt.where(has_lower, lower, 0.0),
            pt.where(has_upper, upper, 0.0),
            has_lower,
            has_upper,
        )

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        """Map values to the real line."""
        lower, upper, has_lower, has_upper = self._ends(inputs)
        above = pt.log(pt.where(has_lower, value - lower, 1.0))
        below = pt.log(pt.where(has_upper, upper - value, 1.0))
        return pt.where(has_lower, above - below, pt.where(has_upper, below, value))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        """Map the real line to values."""
        lower, upper, has_lower, has_upper = self._ends(inputs)
        distance = pt.exp(pt.where(has_lower ^ has_upper, value, 0.0))
        return pt.where(
            has_lower,
            lower + pt.where(has_upper, (upper - lower) * pt.sigmoid(value), distance),
            pt.where(has_upper, upper - distance, value),
        )

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        """Give the log derivative of `backward`."""
        lower, upper, has_lower, has_upper = self._ends(inputs)
        log_width = pt.log(pt.where(has_lower & has_upper, upper - lower, 1.0))
        between = log_width - pt.softplus(value) - pt.softplus(-value)
        return pt.where(has_lower & has_upper, between, (has_lower | has_upper) * value)


class FixedInterval(IntervalTransform):
    """PyMC's interval transform between two numbers, without its tests for infinite bounds."""

    def __init__(self, lower: float, upper: float) -> None:
        super().__init__(lambda *inputs: (lower, upper))
        self.lower, self.upper = np.float64(lower), np.float64(upper)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        """Map the real line to values."""
        if not self.lower:
            return pt.sigmoid(value) * self.upper if self.upper != 1 else pt.sigmoid(value)
        return pt.sigmoid(value) * self.upper + pt.sigmoid(-value) * self.lower

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        """Give the log derivative of `backward`."""
        return np.log(self.upper - self.lower) - pt.softplus(value) - pt.softplus(-value)


def made_safe(transform: IntervalTransform, rv: Variable) -> IntervalTransform:
    """Swap in a `PartialInterval` if a bound is infinite in some elements only."""
    ends = [end.data for end in transform.args_fn(*rv.owner.inputs) if isinstance(end, Constant)]
    is_partial = any(np.isinf(end).any() and not np.isinf(end).all() for end in ends)
    return PartialInterval(transform.args_fn) if is_partial else transform
