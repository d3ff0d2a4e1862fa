"""The diffusion model, with a share of trials that come from some other process."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.paradigm import log_sum
from pymc_theories.paradigms.wiener import CONDITIONS, Wiener, WienerRV, conditions

MEAN_TIME = 2.0
"""A contaminant is either response, after an exponential time with this mean in seconds."""


class ContaminatedWienerRV(WienerRV):
    """The draws of `ContaminatedWiener`."""

    name = "contaminated_wiener"
    signature = "(),(),(),(),(),()->()"
    _print_name = ("ContaminatedWiener", "\\operatorname{ContaminatedWiener}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        """Draw a diffusion for every trial, and then replace some."""
        *parameters, share, size = arguments
        shape = np.broadcast(*parameters, share).shape if size is None else size
        times = super().rng_fn(rng, *parameters, shape)
        return np.where(rng.random(shape) < share, rng.laplace(0, MEAN_TIME, shape), times)


class ContaminatedWiener(Continuous):
    """A mixture of `Wiener` and contaminants. ``pm.Mixture`` needs a graph for each length."""

    rv_op = ContaminatedWienerRV()

    @classmethod
    def dist(cls, *parameters: Any, **options: Any) -> TensorVariable:
        """Take the five parameters of `Wiener`, and then the contaminants' share."""
        return super().dist([pt.as_tensor(x).astype("float64") for x in parameters], **options)

    def support_point(rv: Any, size: Any, *parameters: Any) -> TensorVariable:
        """Give that of the diffusion."""
        return Wiener.support_point(rv, size, *parameters[:-1]) + 0 * parameters[-1]

    def logp(value: Any, *parameters: Any) -> TensorVariable:
        """Give the joint log density of a response and its time."""
        *own, share = parameters
        diffusion = pt.log1p(-share) + Wiener.logp(value, *own)
        other = pt.log(share) - abs(value) / MEAN_TIME - np.log(2 * MEAN_TIME)
        # The contaminants must not rescue a diffusion that has no meaning.
        tests = share >= 0, share <= 1, *conditions(*own[1:])
        message = f"0 <= contaminants <= 1, {CONDITIONS}"
        return check_parameters(log_sum(diffusion, other), *tests, msg=message)
