"""The distribution that is normal on the unconstrained scale of any bounds, which PyMC lacks."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_theories.density.internals import register_bounds


def _gaps(x: Any, lower: Any, upper: Any) -> tuple[TensorVariable, TensorVariable]:
    """Give the distances from the bounds, with 1 for that from an infinite one."""
    return pt.where(pt.isinf(lower), 1.0, x - lower), pt.where(pt.isinf(upper), 1.0, upper - x)


def unconstrained(x: Any, lower: Any, upper: Any) -> TensorVariable:
    """Map values between the bounds to the real line."""
    above, below = _gaps(x, lower, upper)
    return pt.where(pt.isinf(lower) & pt.isinf(upper), x, pt.log(above) - pt.log(below))


def _constrained(z: Any, lower: Any, upper: Any) -> TensorVariable:
    return pt.where(
        pt.isinf(lower),
        pt.where(pt.isinf(upper), z, upper - pt.exp(-z)),
        lower + pt.where(pt.isinf(upper), pt.exp(z), (upper - lower) * pt.sigmoid(z)),
    )


class LinkedNormalRV(pm.SymbolicRandomVariable):
    """Draws of a `LinkedNormal`."""

    name = "LinkedNormal"
    extended_signature = "[rng],[size],(),(),(),()->[rng],()"

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        """Make a variable."""
        mu, sigma, lower, upper = given = [pt.as_tensor(x) for x in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*given, ndims_params=cls.ndims_params)
        next_rng, z = pt.random.normal(mu, sigma, size=size, rng=rng, return_next_rng=True)
        inputs = [rng, size, *given]
        return cls(inputs=inputs, outputs=[next_rng, _constrained(z, lower, upper)])(*inputs)


class LinkedNormal(pm.Continuous):
    """``log(x - lower) - log(upper - x)`` is normal, less the term of an infinite bound.

    An expression of a normal draw would be no free variable, which pooling needs.
    """

    rv_type = LinkedNormalRV
    rv_op = LinkedNormalRV.rv_op

    @classmethod
    def dist(cls, mu: Any, sigma: Any, lower: Any, upper: Any, **kwargs: Any) -> TensorVariable:
        """Make the distribution."""
        parameters = [pt.as_tensor(np.asarray(x, float)) for x in (mu, sigma, lower, upper)]
        return super().dist(parameters, **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
        """Give the median."""
        return pt.full_like(rv, _constrained(mu, lower, upper))

    @staticmethod
    def logp(value: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give the log density."""
        above, below = _gaps(value, lower, upper)
        width = pt.where(pt.isinf(lower) | pt.isinf(upper), 1.0, upper - lower)
        normal = pm.Normal.logp(unconstrained(value, lower, upper), mu, sigma)
        log_slope = pt.log(width) - pt.log(above) - pt.log(below)
        return pt.where((value > lower) & (value < upper), normal + log_slope, -np.inf)

    @staticmethod
    def logcdf(value: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give the log of the distribution function."""
        inside = pm.Normal.logcdf(unconstrained(value, lower, upper), mu, sigma)
        return pt.where(value <= lower, -np.inf, pt.where(value >= upper, 0.0, inside))

    @staticmethod
    def icdf(value: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give a quantile."""
        return _constrained(pm.Normal.icdf(value, mu, sigma), lower, upper)


register_bounds(LinkedNormalRV, lower=4, upper=5)
