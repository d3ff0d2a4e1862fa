"""Write a distribution as the call of PyMC's constructor that makes it."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from pymc_theories.density import internals
from pymc_theories.density.expressions import equals, is_random, scalar_op
from pymc_theories.density.notation_operations import Writes, class_name, inlined
from pymc_theories.density.notation_terms import Term, call, listed
from pymc_theories.density.template import traced_logp
from pymc_theories.density.transforms import untruncated

_PARAMETERS = {
    "AR": "rho sigma init_dist _ _",
    "AsymmetricLaplace": "b kappa mu",
    "Bernoulli": "p",
    "Beta": "alpha beta",
    "BetaBinomial": "n alpha beta",
    "Binomial": "n p",
    "CAR": "mu W alpha tau _",
    "Categorical": "p",
    "Cauchy": "alpha beta",
    "Censored": "dist lower upper",
    "ContaminatedWiener": "v a w t0 sv share",
    "DiracDelta": "c",
    "Dirichlet": "a",
    "DirichletMultinomial": "n a",
    "DiscreteUniform": "lower upper",
    "DiscreteWeibull": "q beta",
    "ExGaussian": "mu sigma nu",
    "Exponential": "scale",
    "Flat": "",
    "GARCH11": "omega alpha_1 beta_1 initial_vol _ _ _",
    "Gamma": "alpha scale",
    "Geometric": "p",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfFlat": "",
    "HalfNormal": "location sigma",
    "HalfStudentT": "nu sigma",
    "HyperGeometric": "k bad n",
    "Interpolated": "x_points pdf_points _",
    "InverseGamma": "alpha beta",
    "Kumaraswamy": "a b",
    "LKJCholeskyCov": "n eta sd_dist",
    "LKJCorr": "n eta",
    "Laplace": "mu b",
    "LinkedNormal": "mu sigma lower upper",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "MatrixNormal": "mu rowchol colchol",
    "Moyal": "mu sigma",
    "Multinomial": "n p",
    "MvNormal": "mu cov",
    "MvStudentT": "nu mu scale",
    "NegativeBinomial": "n p",
    "NoncentralT": "df nc",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "Poisson": "mu",
    "PolyaGamma": "h z",
    "RandomWalk": "init_dist innovation_dist _",
    "Rice": "b sigma",
    "SkewNormal": "mu sigma alpha",
    "SkewStudentT": "a b mu sigma",
    "StickBreakingWeights": "alpha K",
    "StretchedBeta": "alpha beta lower upper",
    "StudentT": "nu mu sigma",
    "Triangular": "lower c upper",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
    "VonMises": "mu kappa",
    "Wald": "mu lam alpha",
    "Weibull": "alpha beta",
    "Wiener": "v a w t0 sv",
    "Wishart": "nu scale_chol",
    "ZeroSumNormal": "sigma _",
}
"""What each family's Op holds, in its own order. The constructor works out those called _."""
_FAMILIES = {
    "AutoRegressive": "AR",
    "InvGamma": "InverseGamma",
    "NegBinomial": "NegativeBinomial",
    "WeibullBeta": "Weibull",
}
"""The families whose Ops have other names."""
_BY_POSITION = {
    **dict.fromkeys(["Normal", "LogNormal", "LogitNormal"], ("mu", "sigma")),
    **dict.fromkeys(["Uniform", "DiscreteUniform"], ("lower", "upper")),
    **dict.fromkeys(["Beta", "Cauchy"], ("alpha", "beta")),
    **dict.fromkeys(["Bernoulli", "Categorical"], ("p",)),
    **dict.fromkeys(["Binomial", "Multinomial"], ("n", "p")),
    **dict.fromkeys(["Truncated", "Censored"], ("dist",)),
    "Poisson": ("mu",),
    "Dirichlet": ("a",),
    "DiracDelta": ("c",),
    "HalfNormal": ("sigma",),
    "HalfCauchy": ("beta",),
}
"""The leading parameters that need no name."""
_SIZED_BY_SHAPE = "AR", "GARCH11", "RandomWalk", "ZeroSumNormal"

NOTES = {
    "Normal": "takes a mean and a standard deviation; tau is a precision.",
    "LogNormal": "takes the mean and the standard deviation of the log.",
    "LogitNormal": "takes the mean and the standard deviation of the logit.",
    "HalfNormal": "takes the standard deviation of the normal that is folded.",
    "Cauchy": "takes a location and a scale.",
    "HalfCauchy": "takes a scale.",
    "Gamma": "takes a shape and a rate.",
    "InverseGamma": "takes a shape and a scale.",
    "Flat": "is improper: its density is 1 on the whole line.",
    "HalfFlat": "is improper: its density is 1 above zero.",
    "Categorical": "counts from 0.",
    "CAR": "is normalised here, which PyMC's is not.",
    "LKJCholeskyCov": "gives the lower triangle of the Cholesky factor, row by row.",
    "DistributionOf": "is the distribution of an expression of fresh, independent draws.",
    "LinkedNormal": "makes log(x - lower) - log(upper - x) normal, less the term of an infinite "
    "bound, or x itself if both are infinite.",
    "NoncentralT": "is SciPy's nct.",
    "StretchedBeta": "is lower + (upper - lower) * Beta(alpha, beta).",
    "Wiener": "is pymc_theories.paradigms.Wiener: a diffusion's signed first-passage time.",
    "ContaminatedWiener": "is pymc_theories.paradigms.Wiener, or with probability share "
    "Laplace(mu=0, b=2).",
}
"""What a reader who lacks PyMC's manual might mistake."""


class WritesFamilies(Writes, Protocol):
    """What the rules for distributions need of the writer that applies them."""

    def family(self, name: str) -> str:
        """Note that a family is used, and give the name to call it by."""

    def shape(self, x: Variable) -> Term:
        """Write the shape of a variable that has no name."""


def distribution(writer: WritesFamilies, rv: Variable, **shape: Term | str) -> Term:
    """Write a distribution, followed by any `shape` or ``size``."""
    family, arguments = _arguments(writer, rv)
    if not family:
        return replace(_custom(writer, rv, shape), kind="inline")
    if family == "LKJCholeskyCov":
        shape = {}  # Its constructor takes none.
    arguments = {key: arguments[key] for key in sorted(arguments, key=_order(family))}
    leading = []
    for key in _BY_POSITION.get(family, ()):
        if key not in arguments:
            break
        leading.append(arguments.pop(key))
    return replace(call(writer.family(family), *leading, **arguments, **shape), kind="inline")


@cache
def _order(family: str) -> Any:
    """Give a sort key that puts parameters in the order of PyMC's constructor."""
    constructor = getattr(pm.distributions, family, None)
    names = list(inspect.signature(constructor.dist).parameters) if constructor else []
    return lambda key: names.index(key) if key in names else len(names)


def _family(op: Any) -> str:
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return "NoncentralT" if internals.is_own_custom(op, "NoncentralT") else ""
    name = class_name(op).strip("_").removesuffix("RV")
    return _FAMILIES.get(name, name)


def _parameters(rv: Variable) -> list[Variable]:
    op = rv.owner.op
    is_bare = _family(op) in ("AR", "GARCH11", "RandomWalk", "Censored", "LKJCholeskyCov")
    if _family(op) == "LKJCholeskyCov":
        return [x for x in rv.owner.inputs if not isinstance(x.type, RandomType)][-3:]
    return list(rv.owner.inputs if is_bare else op.dist_params(rv.owner))


def _arguments(writer: WritesFamilies, rv: Variable) -> tuple[str, dict[str, Any]]:
    """Name a distribution's family, if PyMC has it, and write its constructor's arguments."""
    op, inputs, family = rv.owner.op, rv.owner.inputs, _family(rv.owner.op)
    if family == "Truncated":
        lower, upper = (writer.term(x, 0) for x in inputs[-2:])
        base = _component(writer, next(untruncated(rv)))
        return family, {"dist": base, "lower": lower, "upper": upper}
    if family == "Mixture":
        first, *rest = parts = internals.components(rv)
        own = listed(_component(writer, x) for x in parts) if rest else _stacked(writer, first)
        return family, {
            "w": writer.term(inputs[1], 1),
            "comp_dists": replace(own, kind="inline"),
        }
    if family == "Hurdle":
        weights, _, base = inputs[1:]
        name, held_by_base = _arguments(writer, next(untruncated(base), base))
        psi = _unwrapped(weights, "MakeVector")
        return family + name, {
            "psi": writer.term(psi[1] if psi else weights[..., 1], 0),
            **held_by_base,
        }
    if family == "KroneckerNormal":
        mu, sigma, *covs = map(writer.term, op.dist_params(rv.owner))
        return family, {"mu": mu, "covs": listed(covs), "sigma": sigma}
    if getattr(op, "inline_logprob", False) and type(op).__name__ == "LogitNormal":
        # PyMC's own is a CustomDist, and anyone's may have that name.
        logit = _unwrapped(inlined(rv), "Sigmoid")
        if logit and _family(logit[0].owner.op) == "Normal" and _is_fixed(logit[0], inputs):
            return "LogitNormal", _arguments(writer, logit[0])[1]
    if family not in _PARAMETERS:
        return "", {}
    names, given = _PARAMETERS[family].split(), _parameters(rv)
    if len(names) != len(given):
        return "", {}  # PyTensor has a distribution of this name, with other parameters.
    held = _as_stated(family, {k: x for k, x in zip(names, given, strict=True) if k != "_"})
    if "location" in held:
        return "", {}
    # A parameter of a vector needs its axes, even those of length one.
    least = None if op.ndim_supp or family == "Categorical" else 0
    parts = internals.components(rv)
    arguments: dict[str, Any] = {
        key: _component(writer, x)
        if x in parts
        else writer.term(x if least == 0 else _bare(x), least)
        for key, x in held.items()
    }
    if family == "AR":
        arguments |= {"constant": str(bool(op.constant_term)), "ar_order": str(op.ar_order)}
    elif family == "ZeroSumNormal":
        arguments["n_zerosum_axes"] = str(op.ndim_supp)
    elif family == "LKJCholeskyCov":
        arguments["compute_corr"] = "False"
    return family, arguments


def _is_fixed(rv: Variable, given: Sequence[Variable]) -> bool:
    """Tell whether a distribution's parameters follow from some variables, with no more draws."""
    return all(x in given or not is_random(x) for x in ancestors(_parameters(rv), given))


def _bare(x: Variable) -> Variable:
    """Take off the leading axes that were added to broadcast a parameter."""
    while x.owner and isinstance(x.owner.op, DimShuffle) and x.owner.op.is_left_expand_dims:
        x = x.owner.inputs[0]
    return x


def _unwrapped(x: Variable, kind: str) -> Sequence[Variable]:
    """Give the inputs of the operation that made a parameter, if it is of this kind."""
    x = _bare(x)
    op = scalar_op(x) or (x.owner and x.owner.op)
    return x.owner.inputs if class_name(op) == kind and x.name is None else ()


def _as_stated(family: str, held: dict[str, Variable]) -> dict[str, Variable]:
    """Undo the changes of parameter that PyMC's constructors make."""
    if family in ("Gamma", "Exponential"):
        if rate := _unwrapped(held["scale"], "Reciprocal"):
            held["beta" if family == "Gamma" else "lam"] = rate[0]
            del held["scale"]
        elif family == "Gamma":
            held["beta"] = 1 / held.pop("scale").astype("float64")
    elif family == "HalfNormal" and equals(_bare(held["location"]), 0):
        del held["location"]
    elif family in ("Bernoulli", "Binomial") and (logit := _unwrapped(held["p"], "Sigmoid")):
        held["logit_p"] = logit[0]
        del held["p"]
    elif family == "HyperGeometric":
        held["N"] = held["k"].astype("int64") + held.pop("bad")
    elif family == "NegativeBinomial" and (mean := _mean(held["n"], held["p"])) is not None:
        held = {"mu": mean, "alpha": held["n"]}
    elif family in ("MvNormal", "MvStudentT") and (spread := _unwrapped(held["mu"], "Second")):
        # The constructor broadcasts the mean against a row of the matrix.
        row = _unwrapped(spread[0], "Subtensor")
        if row and _bare(row[0]) is _bare(held.get("cov", held.get("scale"))):
            held["mu"] = spread[1]
    if family in ("Normal", "HalfNormal", "LogNormal") and (tau := _precision(held["sigma"])):
        held["tau"] = tau[0]
        del held["sigma"]
    return held


def _precision(sigma: Variable) -> Sequence[Variable]:
    """Find tau in ``abs(tau) ** -0.5 * sign(tau)``."""
    if len(factors := _unwrapped(sigma, "Mul")) == 2 and (power := _unwrapped(factors[0], "Pow")):
        tau = _unwrapped(factors[1], "Sign")
        if equals(_bare(power[1]), -0.5) and list(tau) == list(_unwrapped(power[0], "Abs")):
            return tau
    return ()


def _mean(n: Variable, p: Variable) -> Variable | None:
    """Find mu in ``p = sigmoid(log(n) - log(mu))``."""
    logit = _unwrapped(p, "Sigmoid")
    logs = [_unwrapped(x, "Log") for x in (_unwrapped(logit[0], "Sub") if logit else ())]
    return logs[1][0] if logs and all(logs) and _bare(logs[0][0]) is _bare(n) else None


def _component(writer: WritesFamilies, rv: Variable) -> Term:
    """Write a distribution that another is built from, and which takes its size from that."""
    needs_shape = _family(rv.owner.op) in _SIZED_BY_SHAPE
    return distribution(writer, rv, **({"shape": writer.shape(rv)} if needs_shape else {}))


def _stacked(writer: WritesFamilies, rv: Variable) -> Term:
    """Write the components of a mixture that lie along an axis of one distribution."""
    op = rv.owner.op
    is_plain = _family(op) in _PARAMETERS and not op.ndim_supp and not any(op.ndims_params)
    if is_plain and any(x.ndim and not x.type.broadcastable[-1] for x in _parameters(rv)):
        return distribution(writer, rv)
    return distribution(writer, rv, shape=writer.shape(rv))


def _custom(writer: WritesFamilies, rv: Variable, shape: dict[str, Any]) -> Term:
    """Write a distribution that PyMC has no constructor for, by its draws or its log density."""
    node, op = rv.owner, rv.owner.op
    if getattr(op, "inline_logprob", False):
        inner = ancestors(op.inner_outputs)
        if not any(x.owner and isinstance(x.owner.op, Scan) for x in inner):
            return call(writer.family("DistributionOf"), writer.term(inlined(rv)))
    given = list(op.dist_params(node))
    if getattr(op, "inline_logprob", False):
        blanks = {x: x.type() for x in given}
        own = node.clone_with_new_inputs([blanks.get(x, x) for x in node.inputs])
        value, inputs = rv.type(), [blanks[x] for x in given]
        logp = pm.logp(own.outputs[rv.index], value, warn_rvs=False)
    else:
        value, *every, logp = traced_logp(node)
        places = range(len(every))
        # The size may be the same variable as a parameter, and comes before them.
        first = (
            next(i for i in reversed(places) if node.inputs[i : i + len(given)] == given)
            if given
            else 0
        )
        inputs = every[first : first + len(given)]
    options: dict[str, Any] = {}
    if op.ndim_supp or any(op.ndims_params or ()):
        options["signature"] = repr(op.signature)
    if "int" in rv.dtype:
        options["dtype"] = repr(rv.dtype)
    logp = writer.function("log_density", [value, *inputs], [logp], "of its first argument")
    return call(
        writer.family("CustomDist"), *map(writer.term, given), logp=logp, **options, **shape
    )


def size_of(rv: Variable) -> Variable | None:
    """Give the size that a distribution over scalars was asked for, if there was one."""
    op = rv.owner.op
    size = op.size_param(rv.owner) if not op.ndim_supp else None
    return None if size is None or isinstance(size.type, NoneTypeT) else size
