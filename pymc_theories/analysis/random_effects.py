"""Random-effects selection: how frequent each theory is, when units may follow different ones."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax

from pymc_theories.analysis.frequencies.exact import exact
from pymc_theories.analysis.frequencies.solver import Problem, Solution
from pymc_theories.analysis.frequencies.variational import variational
from pymc_theories.analysis.probabilities import probability_se
from pymc_theories.analysis.tables import align_rows, arrange, read_table, require
from pymc_theories.display import caveat_text
from pymc_theories.errors import quoted
from pymc_theories.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Result):
    """The posterior over how frequent theories, or families of them, are among units.

    Attributes
    ----------
    table : DataFrame
        Indexed by theory, most frequent first. `frequency` is the posterior mean share of the
        population, `exceedance` the probability of being the most frequent, and
        `protected_exceedance` the same allowing that all may be equally frequent. Each has its
        numerical error in a column that ends in ``_se``.
    omnibus_risk, omnibus_risk_se : float
        The posterior probability that all are equally frequent, from even prior odds.
    attribution : DataFrame
        Units by theories: the probability that the unit follows the theory.
    method, algorithm : str
        The method asked for, and how it was computed.
    families : RandomEffects or None
        The same for families, if any were given.
    """

    table: pd.DataFrame
    omnibus_risk: float
    omnibus_risk_se: float
    attribution: pd.DataFrame
    method: str
    algorithm: str
    families: RandomEffects | None = None
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_frequencies"
    _most_rows = 20

    @property
    def verdict(self) -> str:
        """The omnibus risk, in a sentence."""
        risks = [
            f"The omnibus risk, that all {name}are equally frequent, is {x.omnibus_risk:.3g} ± "
            f"{x.omnibus_risk_se:.1g}."
            for name, x in (("", self), ("families ", self.families))
            if x is not None
        ]
        head = f"Random effects over {len(self.attribution)} units ({self.method})."
        return " ".join([head, *risks]) + caveat_text(self.caveat)

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {"": self.table, "Families:": self.families and self.families.table}


def random_effects(
    frame: pd.DataFrame | ArrayLike,
    prior_counts: ArrayLike | Mapping[Any, float] = 1.0,
    method: Literal["exact", "variational"] = "exact",
    *,
    se: pd.DataFrame | ArrayLike | None = None,
    families: Mapping[Any, Iterable[Hashable]] | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> RandomEffects:
    """Estimate how frequent each theory is in a population whose units may differ.

    Parameters
    ----------
    frame : DataFrame or array_like
        Log evidences in nats, units by theories. -inf rules a theory out for a unit. Empty rows
        and columns are dropped, and one column may hold the units' labels.
    prior_counts : float, array_like or mapping
        The parameters of the Dirichlet prior on the frequencies.
    method : {"exact", "variational"}
        "exact" sums over all assignments of units to theories, or uses Monte Carlo where they are
        too many. "variational" reproduces SPM, whose omnibus risk is too high.
    se : DataFrame, array_like or float, optional
        The independent numerical errors of `frame`, carried to first order into every error bar.
    families : mapping, optional
        From a family's name to its theories, with each theory in exactly one. Every family gets
        the mean of `prior_counts`, whatever its size, and splits it among its theories.
    random_seed : int or Generator, optional
        Used only by Monte Carlo.

    Returns
    -------
    RandomEffects

    References
    ----------
    Stephan et al. (2009). Bayesian model selection for group studies. NeuroImage 46.

    Penny et al. (2010). Comparing families of dynamic causal models. PLoS Comput. Biol. 6.

    Rigoux et al. (2014). Bayesian model selection for group studies - revisited. NeuroImage 84.
    """
    if method not in ("exact", "variational"):
        raise ValueError(f"`method` must be 'exact' or 'variational', got {method!r}.")
    table = _read_evidence(frame)
    errors = _read_errors(se, table)
    counts = _read_counts(prior_counts, table.columns)
    groups = None if families is None else read_families(families, table.columns)
    rng = np.random.default_rng(random_seed)

    singly = pd.DataFrame(np.eye(len(counts)), columns=table.columns.rename("theory"))
    result = _analyse(table, errors, counts, singly, method, rng)
    if groups is None:
        return result
    members = groups.to_numpy()
    split = counts.mean() * counts / (members @ (counts @ members))
    return replace(result, families=_analyse(table, errors, split, groups, method, rng))


def _analyse(
    table: pd.DataFrame,
    se: np.ndarray,
    counts: np.ndarray,
    groups: pd.DataFrame,
    method: str,
    rng: np.random.Generator,
) -> RandomEffects:
    log_evidence, size = table.to_numpy(), groups.shape[1]
    log_evidence = log_evidence - log_evidence.max(axis=1, keepdims=True)
    problem = Problem(log_evidence, counts, groups.to_numpy(), with_gradient=bool(se.any()))
    runs, algorithm = _solve(problem, method, rng)
    free, evidence_noise, value_noise = _pool(runs)
    null, null_noise, _ = _pool(_solve(replace(problem, null=True), method, rng)[0])

    # Errors are rows of independent parts, so that shared causes add before they are squared:
    # the replicates of either fit, then each cell of the table.
    odds_error = np.concatenate(
        [-evidence_noise, null_noise, ((null.attribution - free.attribution) * se).ravel()]
    )
    errors = np.zeros((2 * size, len(odds_error)))
    errors[:, : len(runs)] = value_noise.T
    if problem.with_gradient:
        errors[:, -se.size :] = (free.gradient * se[..., None]).reshape(se.size, -1).T
    odds, odds_se = null.log_evidence - free.log_evidence, np.linalg.norm(odds_error)
    risk, risk_se = float(expit(odds)), float(probability_se(odds, odds_se))
    frequency, exceedance = np.split(free.values, 2)
    risk_error = odds_error * risk_se / (odds_se or 1.0)
    protected_error = (1 - risk) * errors[size:] + np.outer(1 / size - exceedance, risk_error)
    spread = np.linalg.norm(np.vstack([errors, protected_error]), axis=1).reshape(3, size)
    # Replicates that all count no exceedance agree, but are not exact.
    spread = np.hypot(spread, free.resolution * np.array([[0], [1], [1 - risk]]))

    names = ["frequency", "exceedance", "protected_exceedance"]
    columns = [frequency, exceedance, (1 - risk) * exceedance + risk / size, *spread]
    summary = pd.DataFrame(
        np.transpose(columns), groups.columns, names + [f"{n}_se" for n in names]
    )
    # Rounding keeps tied theories in the user's order.
    summary = summary.iloc[np.argsort(-frequency.round(12), kind="stable")]
    attribution = pd.DataFrame(free.attribution @ problem.groups, table.index, groups.columns)
    return RandomEffects(summary, risk, risk_se, attribution, method, algorithm)


def _solve(problem: Problem, method: str, rng: np.random.Generator) -> tuple[list[Solution], str]:
    units, theories = problem.log_evidence.shape
    if problem.blocks.shape[1] == theories:  # no frequency is left unknown
        total = logsumexp(problem.log_evidence, axis=1).sum() - units * np.log(theories)
        attribution = softmax(problem.log_evidence, axis=1)
        return [Solution(total, np.zeros(0), attribution, np.zeros(0))], "closed form"
    return exact(problem, rng) if method == "exact" else ([variational(problem)], "fixed point")


def _pool(runs: list[Solution]) -> tuple[Solution, np.ndarray, np.ndarray]:
    """Average replicates; return too each one's part in the error of the evidence and values."""
    log_evidence = np.array([run.log_evidence for run in runs])
    weight = softmax(log_evidence)
    values, attribution, gradient = (
        np.asarray(sum(w * getattr(run, field) for w, run in zip(weight, runs, strict=True)))
        for field in ("values", "attribution", "gradient")
    )
    resolution = weight**2 @ [run.resolution for run in runs]
    mean = logsumexp(log_evidence) - np.log(len(runs))
    pooled = Solution(mean, values, attribution, gradient, resolution)
    unbiased = np.sqrt(len(runs) / max(len(runs) - 1, 1))
    deviations = weight[:, None] * (np.array([run.values for run in runs]) - values)
    return pooled, unbiased * (weight - 1 / len(runs)), unbiased * deviations


def _as_frame(table: Any) -> Any:
    """Put a labelled xarray in the shape of a table, whichever way round it is."""
    if "theory" in getattr(table, "dims", ()) and table.ndim == 2:
        return table.transpose(..., "theory").to_pandas()
    return table


def _read_evidence(frame: Any) -> pd.DataFrame:
    table = read_table(_as_frame(frame), "frame")
    values = table.to_numpy()
    if values.shape[1] < 2:
        raise ValueError(
            f"`frame` needs a column for each of two or more theories, but has only "
            f"{quoted(table.columns)}. Its rows are the units."
        )
    remedy = "Give a log evidence (-inf if the theory rules the data out), or drop the unit."
    require(table, values < np.inf, "frame", remedy)
    for unit in table.index[np.isinf(values).all(axis=1)]:
        raise ValueError(f"Every theory rules out unit {unit!r}. Drop it, or add one that fits it.")
    # Unit numbers under an unfamiliar heading would pass for a theory, and beat all the others.
    whole = (values == values.round()).all(axis=0)
    rising = whole & (values[0] >= 0) & (values[1:] > values[:-1]).all(axis=0)
    if len(values) >= 5 and rising.sum() == whole.sum() == 1 and (values[:, ~rising] < 0).all():
        [column] = table.columns[rising]
        raise ValueError(
            f"The column {column!r} of `frame` counts upwards, like unit numbers. Make it the "
            f"index with frame.set_index({column!r})."
        )
    return table


def _read_errors(se: Any, table: pd.DataFrame) -> np.ndarray:
    se = _as_frame(0.0 if se is None else se)
    if isinstance(se, pd.DataFrame):
        se = align_rows(read_table(se, "se"), table.index, "se")
        se = se.iloc[:, arrange(se.columns, table.columns, "theory in `se`")]
    elif np.shape(se) not in ((), table.shape):
        raise ValueError(
            f"`se` has shape {np.shape(se)}, but the log evidences have {table.shape}. Give one "
            "number, an array of that shape, or a DataFrame labelled like `frame`."
        )
    # A theory that is ruled out has no error to speak of.
    values = np.where(np.isinf(table.to_numpy()), 0.0, np.asarray(se, float))
    errors = pd.DataFrame(values, table.index, table.columns)
    require(errors, (values >= 0) & (values < np.inf), "se", "Give a finite error of 0 or more.")
    return values


def _read_counts(prior_counts: Any, theories: pd.Index) -> np.ndarray:
    if isinstance(prior_counts, Mapping | pd.Series):
        named = pd.Series(prior_counts)
        prior_counts = named.iloc[arrange(named.index, theories, "theory in `prior_counts`")]
    counts = np.ravel(pd.to_numeric(np.ravel(prior_counts), errors="coerce")).astype(float)
    if counts.size not in (1, len(theories)) or not ((counts > 0) & (counts < np.inf)).all():
        raise ValueError(
            f"`prior_counts` must be one positive number, or one for each of the {len(theories)} "
            f"theories; got {np.ravel(prior_counts).tolist()}."
        )
    return np.resize(counts, len(theories))


def read_families(families: Mapping[Any, Any], theories: pd.Index) -> pd.DataFrame:
    """Return theories by families, as zeros and ones."""
    if not isinstance(families, Mapping) or len(families) < 2:
        raise ValueError("`families` must map two or more names to their theories.")
    members = [[m] if np.isscalar(m) else list(m) for m in families.values()]
    for family, listed in zip(families, members, strict=True):
        if not listed:
            raise ValueError(f"The family {family!r} is empty. Give it a theory or drop it.")
    order = arrange([t for listed in members for t in listed], theories, "theory in `families`")
    ones = np.repeat(np.eye(len(members)), [len(listed) for listed in members], axis=0)
    return pd.DataFrame(ones[order], columns=pd.Index(list(families), name="family"))
