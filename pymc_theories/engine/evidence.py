"""The evidence of one model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, override

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.variational.opvi import Approximation

from pymc_theories.checkpoint import Seed
from pymc_theories.density.audit import Audit, Potentials, audit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.density.validity import with_valid_parameters
from pymc_theories.engine import trees, user_fits
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.methods import Method, check_settings
from pymc_theories.engine.problem import GAPS, EvidenceProblem
from pymc_theories.engine.schedule import COLUMNS
from pymc_theories.engine.trees import posterior_tree
from pymc_theories.errors import (
    InvalidModelError,
    Unreliable,
    UnreliableEvidenceError,
    check_choice,
    suggestion,
)
from pymc_theories.estimators.base import Effort, Kind
from pymc_theories.progress import progress_bar
from pymc_theories.results import Result

DRAWS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Result):
    """A model's log evidence, in nats, under its normalised prior.

    Attributes
    ----------
    log_evidence : float
    se : float
        All of the Monte Carlo error. It says nothing of how far an approximation or a bound lies
        from the evidence.
    method : str
        The method that gave the number. ``"auto"`` ends as ``"exact"``, ``"importance"``,
        ``"bridge"`` or ``"smc"``.
    kind : {"exact", "estimate", "approximation", "lower bound"}
    accuracy, accuracy_se : float
        The posterior mean of the log likelihood, and its error.
    idata : xarray.DataTree
        Equally weighted posterior draws, with the log likelihood and the observed data.
    diagnostics : mapping of str to float
    doubt : str or None
        Which check the result has failed, if any.
    attempts : pandas.DataFrame
        A row for each estimator that was tried or that declined: its outcome, its last estimate,
        its evaluations and the details of any doubt. These estimates are not yet divided by a
        restricted prior's mass, which is ``diagnostics["log_prior_mass"]``.
    """

    log_evidence: float
    se: float
    method: str
    kind: Kind
    accuracy: float
    accuracy_se: float
    idata: xr.DataTree
    diagnostics: Mapping[str, float]
    attempts: pd.DataFrame
    doubt: str | None = None

    @property
    def complexity(self) -> float:
        """The KL divergence from the prior to the posterior: accuracy minus log evidence."""
        return self.accuracy - self.log_evidence

    @property
    def table(self) -> pd.DataFrame:
        """The figures above, as one row."""
        names = "log_evidence", "se", "accuracy", "accuracy_se", "complexity", "kind"
        index = pd.Index([self.method], name="method")
        return pd.DataFrame({name: getattr(self, name) for name in names}, index)

    @property
    def verdict(self) -> str:
        """The log evidence, as accuracy less complexity, with any doubt."""
        text = (
            f"log evidence {self.log_evidence:.4f} ± {self.se:.2g} ({self.kind}, {self.method}) = "
            f"accuracy {self.accuracy:.2f} - complexity {self.complexity:.2f}"
        )
        return text if self.doubt is None else f"{text}\nDoubtful: {self.doubt}"

    @property
    def is_approximate(self) -> bool:
        """Whether it is Laplace's approximation or an ELBO."""
        return self.kind not in ("exact", "estimate")

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {}  # The verdict holds every figure.


def as_evidence(fit: Fit, graph: ModelGraph) -> Evidence:
    """Give a fit its public form."""
    numbers = {name: x for name, x in vars(fit).items() if name not in ("draws", "attempts")}
    attempts = pd.DataFrame(list(fit.attempts), columns=COLUMNS).set_index(COLUMNS[0])
    return Evidence(**numbers, idata=posterior_tree(fit.draws, graph), attempts=attempts)


def evidence(
    model: pm.Model | None = None,
    method: Method = "auto",
    *,
    tolerance: float = 0.02,
    idata: xr.DataTree | Approximation | None = None,
    potentials: Potentials = None,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Evidence:
    """Compute a model's log evidence (its log marginal likelihood).

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default the model in context, or the one that an approximation was fitted to.
    method : {"auto", "smc", "bridge", "laplace", "advi", "fullrank_advi"}
        ``"auto"`` reads the model's structure, and tries estimators until one is sound.
    tolerance : float
        The standard error to reach, in nats. With `idata`, the draws decide what can be reached.
    idata : xarray.DataTree or pymc.Approximation, optional
        A fit to use instead of making one: posterior draws for bridge sampling, or what
        ``pm.fit`` returned for its ELBO.
    potentials : {"likelihood", "prior"} or mapping, optional
        What the model's Potentials are, all together or by name.
    budget : float, optional
        The number of density evaluations after which no new attempt starts. By default it follows
        the cost of an evaluation, so that a fit that cannot succeed ends within a few minutes.
    unreliable : {"raise", "mark"}
        Whether a result that fails its checks is raised, or returned with its ``doubt``.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    Evidence

    Raises
    ------
    InvalidModelError
        If the model has no evidence.
    UnreliableEvidenceError
        If no sound result was reached. Its ``result`` holds the best one.

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> with pm.Model():
    ...     _ = pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
    ...     result = pmt.evidence(random_seed=1, progressbar=False)
    >>> round(result.log_evidence, 2)  # log(1 / 11)
    -2.4
    """
    check_settings(method, tolerance, budget)
    check_choice("unreliable", unreliable, ("raise", "mark"))
    graph = ModelGraph.of(model_in_use(model, idata))
    effort, rng = Effort(tolerance, budget), np.random.default_rng(random_seed)
    with progress_bar("Evidence", None, progressbar):
        result = as_evidence(fit_model(graph, method, effort, idata, potentials, rng), graph)
    if result.doubt is not None and unreliable == "raise":
        advice = (
            "Raise the budget or the tolerance"
            if idata is None
            else "Sample again, or leave idata out"
        )
        message = result.doubt
        if not np.isnan(result.log_evidence):
            message = (
                f"The log evidence, {result.log_evidence:.3f} by {result.method}, is doubtful: "
                f"{result.doubt}. {advice}; or pass unreliable='mark' to carry on with it."
            )
        raise UnreliableEvidenceError(message, result)
    return result


def model_in_use(model: pm.Model | None, fit: Any = None) -> pm.Model:
    """Find the model that a call is about."""
    return fit.model if model is None and isinstance(fit, Approximation) else pm.modelcontext(model)


def check_potential_names(potentials: Potentials, known: Any) -> None:
    """Refuse a role that is given to a Potential which does not exist."""
    for name in potentials if isinstance(potentials, dict) else ():
        if name not in known:
            raise ValueError(f"There is no Potential {name!r}. {suggestion(name, known)}")


def audited(model: ModelGraph, potentials: Potentials, **options: Any) -> tuple[Template, Audit]:
    """Restrict a model to valid parameters, and audit it with the `options` of `audit`."""
    template = with_valid_parameters(Template.of(model), potentials)
    checked = audit(template.graph, potentials, **options)
    check_potential_names(potentials, model.potentials)
    return template, checked


def single_problem(template: Template, checked: Audit, method: str = "auto") -> EvidenceProblem:
    """Set up the fit of one model, unless its predictors have missing values."""
    problem = EvidenceProblem(template, checked, method)
    if problem.unit_with_gaps() is not None:
        raise InvalidModelError(f"The model {GAPS}")
    return problem


def fit_model(
    model: ModelGraph,
    method: str,
    effort: Effort,
    idata: Any,
    potentials: Potentials,
    rng: np.random.Generator,
) -> Fit:
    """Fit a model by `method`, or estimate from the draws or the approximation in `idata`."""
    is_approximation = isinstance(idata, Approximation)
    keep = model.latent if is_approximation else ()
    template, checked = audited(model, potentials, keep=keep, own_transforms=is_approximation)
    source = None
    if idata is not None:
        matching = user_fits.approximation_method(idata) if is_approximation else "bridge"
        if method not in ("auto", matching):
            raise ValueError(
                f"method={method!r} cannot use this idata. Pass method={matching!r}, or leave "
                "idata out."
            )
        source = (user_fits.from_approximation if is_approximation else user_fits.from_draws)(
            idata, checked, effort
        )
        method = matching
    problem, record = single_problem(template, checked, method), partial(trees.record_all, model)
    [fit] = problem.fit([0], [rng], method, effort, record, DRAWS, given=source)
    return fit.held_to(effort.tolerance) if source is None else fit
