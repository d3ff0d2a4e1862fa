"""The beta distribution between any two bounds, which PyMC lacks."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_theories.density.internals import register_bounds


class StretchedBetaRV(pm.SymbolicRandomVariable):
    """Draws of a `StretchedBeta`."""

    name = "StretchedBeta"
    extended_signature = "[rng],[size],(),(),(),()->[rng],()"

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        """Make a variable."""
        alpha, beta, lower, upper = given = [pt.as_tensor(x) for x in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*given, ndims_params=cls.ndims_params)
        next_rng, unit = pt.random.beta(alpha, beta, size=size, rng=rng, return_next_rng=True)
        inputs = [rng, size, *given]
        return cls(inputs=inputs, outputs=[next_rng, lower + (upper - lower) * unit])(*inputs)


class StretchedBeta(pm.Continuous):
    """``lower + (upper - lower) * Beta(alpha, beta)``.

    A CustomDist would have no transform and no quantiles, which pooling and truncation need.
    """

    rv_type = StretchedBetaRV
    rv_op = StretchedBetaRV.rv_op

    @classmethod
    def dist(cls, alpha: Any, beta: Any, lower: Any, upper: Any, **kwargs: Any) -> TensorVariable:
        """Make the distribution."""
        parameters = [pt.as_tensor(x, dtype="float64") for x in (alpha, beta, lower, upper)]
        return super().dist(parameters, **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, alpha: Any, beta: Any, lower: Any, upper: Any) -> Any:
        """Give the mean."""
        return pt.full_like(rv, lower + (upper - lower) * alpha / (alpha + beta))

    @staticmethod
    def logp(value: Any, alpha: Any, beta: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give the log density."""
        width = upper - lower
        return pm.Beta.logp((value - lower) / width, alpha, beta) - pt.log(width)

    @staticmethod
    def logcdf(value: Any, alpha: Any, beta: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give the log of the distribution function."""
        return pm.Beta.logcdf((value - lower) / (upper - lower), alpha, beta)

    @staticmethod
    def icdf(value: Any, alpha: Any, beta: Any, lower: Any, upper: Any) -> TensorVariable:
        """Give a quantile."""
        return lower + (upper - lower) * pm.Beta.icdf(value, alpha, beta)


register_bounds(StretchedBetaRV, lower=4, upper=5)
