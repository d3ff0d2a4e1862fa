"""Make PyMC's densities on a logit scale exact far out, and cheaper."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_theories.density.expressions import equals, scalar_op, substitute


def shortened(expressions: list[Variable]) -> list[Variable]:
    """Rewrite expressions into equal ones that are cheaper."""
    expressions = _stabilised(expressions)
    variables, swaps = list(ancestors(expressions)), {}
    softplus = {y: x for x in variables if (y := _argument(x, ps.Softplus)) is not None}
    for x in variables:
        op = scalar_op(x)
        if isinstance(op, ps.LE) and equals(x.owner.inputs[1], 1):
            if _argument(x.owner.inputs[0], ps.Sigmoid) is not None:
                swaps[x] = pt.constant(np.ones((1,) * x.ndim, bool))
        elif isinstance(op, ps.Switch):
            condition, yes, no = x.owner.inputs
            logit = _argument(no, ps.Neg, ps.Softplus)
            if logit is not None and _argument(yes, ps.Neg, ps.Softplus, ps.Neg) is logit:
                swaps[x] = -pt.softplus(pt.switch(condition, -1.0, 1.0) * logit)
        elif (logit := _argument(x, ps.Softplus, ps.Neg)) is not None and logit in softplus:
            # Where the two cancel, an infinite logit must give zero rather than NaN.
            swaps[x] = pt.switch(logit > 1e300, 0.0, softplus[logit] - logit)
    return substitute(expressions, swaps)


def _stabilised(expressions: list[Variable]) -> list[Variable]:
    """Stabilise the forms of ``log(1 - sigmoid(x))`` that PyTensor misses.

    They are minus infinity beyond x = 37, where a prior such as Beta(0.1, 0.1) still has mass.
    """
    swaps = {}
    for x in ancestors(expressions):
        if (y := _argument(x, ps.Log1p)) is None:
            continue
        chance = _argument(y, ps.Neg)
        if isinstance(scalar_op(y), ps.Mul) and len(y.owner.inputs) == 2:
            chance = y.owner.inputs[1] if equals(y.owner.inputs[0], -1) else None
        if chance is not None and (logit := _argument(chance, ps.Sigmoid)) is not None:
            swaps[x] = -pt.softplus(logit)
    return substitute(expressions, swaps)


def _argument(x: Variable, *kinds: type) -> Variable | None:
    """Peel some functions of one argument off an expression, outermost first."""
    for kind in kinds:
        if not isinstance(scalar_op(x), kind):
            return None
        [x] = x.owner.inputs
    return x
