"""Parametric empirical Bayes: a linear group model over the units' Gaussian posteriors."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_theories.analysis.gaussian_reduction import (
    Reduction,
    Search,
    reduce_gaussian,
    search_gaussian,
)
from pymc_theories.analysis.group_model import GroupModel
from pymc_theories.analysis.moments import (
    Gaussian,
    Likelihood,
    Moments,
    invert,
    parameter_names,
    read_posterior,
)
from pymc_theories.analysis.tables import align_rows, arrange, locate, read_table, require
from pymc_theories.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class PEB(Result):
    """A group model fitted by parametric empirical Bayes.

    Attributes
    ----------
    mean : DataFrame
        The group effects, regressors by parameters.
    cov : DataFrame
        Their covariance given the between-unit covariance, indexed by (regressor, parameter).
    between_cov : DataFrame
        The covariance of the units' parameters around the group prediction.
    log_precision, log_precision_cov : Series, DataFrame
        The log scalings of the between-unit precision, and their covariance given the effects.
    free_energy : float
        A Laplace approximation to the group model's log evidence, as `kind` says. If the units'
        log evidences were not given, it is relative to their sum.
    unit_means, unit_covs : DataFrame, ndarray
        Each unit's posterior, shrunk towards the group prediction.
    prior : (ndarray, ndarray)
        The prior mean and covariance of the group effects, in the order of `cov`.
    """

    kind: ClassVar[str] = "approximation"

    mean: pd.DataFrame
    cov: pd.DataFrame
    between_cov: pd.DataFrame
    log_precision: pd.Series
    log_precision_cov: pd.DataFrame
    free_energy: float
    unit_means: pd.DataFrame
    unit_covs: np.ndarray
    prior: tuple[np.ndarray, np.ndarray]

    _most_rows = 20

    @property
    def table(self) -> pd.DataFrame:
        """The `mean` and `sd` of each group effect, indexed by (regressor, parameter)."""
        mean, cov = self._posterior()
        return pd.DataFrame({"mean": mean, "sd": np.sqrt(np.diag(cov))}, self.cov.index)

    def without(self, *effects: Hashable) -> Reduction:
        """Score the model with some group effects set to zero, by reduction.

        Parameters
        ----------
        *effects : str or (str, str)
            A regressor, for its effect on every parameter, or a pair (regressor, parameter).
        """
        on = ~np.isin(np.arange(self.mean.size), [i for e in effects for i in self._positions(e)])
        mean, cov = self.prior
        return reduce_gaussian(self.prior, self._posterior(), (mean * on, cov * np.outer(on, on)))

    def search(self, *effects: Hashable) -> Search:
        """Score every on/off combination of some group effects, by reduction.

        Parameters
        ----------
        *effects : str or (str, str)
            As for `without`. By default, every pair. A pair is named "regressor:parameter".
        """
        named = {
            ":".join(map(str, e)) if isinstance(e, tuple) else e: self._positions(e)
            for e in effects or self.cov.index[np.diag(self.prior[1]) > 0]
        }
        return search_gaussian(self.prior, self._posterior(), named)

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean.to_numpy().ravel(), self.cov.to_numpy()

    def _positions(self, effect: Hashable) -> np.ndarray:
        regressor, *parameters = effect if isinstance(effect, tuple) else (effect,)
        [row] = locate([regressor], self.mean.index, "regressor")
        columns = locate(parameters or self.mean.columns, self.mean.columns, "parameter")
        return row * self.mean.shape[1] + np.array(columns)

    @property
    def verdict(self) -> str:
        """The free energy, in a sentence."""
        return (
            f"PEB of {len(self.unit_means)} units, free energy {self.free_energy:.2f} "
            "(an approximation)."
        )

    @property
    def is_approximate(self) -> bool:
        """Always, since the fit is by Laplace's method."""
        return True


def peb(
    means: pd.DataFrame | ArrayLike,
    covariances: ArrayLike | Mapping[Any, ArrayLike],
    prior: Moments,
    design: pd.DataFrame | ArrayLike | None = None,
    *,
    log_evidence: ArrayLike | None = None,
    components: Literal["single", "all", "none"] = "single",
    effect_precision: float = 1.0,
    between_precision: float = 16.0,
    log_precision_mean: float = 0.0,
    log_precision_variance: float = 1 / 16,
    tightening: float = 1 / 16,
) -> PEB:
    """Fit a linear model of the units' parameters, without refitting the units.

    Each unit's parameters are normal around ``design[unit] @ effects``. The effects and the
    between-unit precision are set to their joint posterior mode. The defaults are SPM's.

    Parameters
    ----------
    means : DataFrame or array_like
        The posterior means, units by parameters.
    covariances : array_like or mapping
        The posterior covariance (or variances) of each unit, in the order of `means` or by label.
    prior : (mean, covariance)
        The prior under which every unit was fitted.
    design : DataFrame or array_like, optional
        Units by regressors, with a column of ones. It is not centred. By default, that column.
    log_evidence : array_like, optional
        Each unit's log evidence, which only adds to the free energy.
    components : {"single", "all", "none"}
        Estimate one scaling of the between-unit precision, one for each parameter, or none.
    effect_precision, between_precision : float
        The prior precision of the group effects, and the between-unit precision before scaling,
        as multiples of the precision of `prior`. SPM calls them alpha and beta.
    log_precision_mean, log_precision_variance : float
        The normal prior on each log scaling. SPM calls them hE and hC.
    tightening : float
        The multiple of the prior's precision that is added to each posterior's before the group
        fit. SPM does so for stability. With 0, the model is exactly the hierarchical one.

    Returns
    -------
    PEB

    References
    ----------
    Friston et al. (2016). Bayesian model reduction and empirical Bayes for group (DCM) studies.
    NeuroImage 128.
    """
    if components not in ("single", "all", "none"):
        raise ValueError(f"`components` must be 'single', 'all' or 'none', got {components!r}.")
    for name, value in [
        ("effect_precision", effect_precision),
        ("between_precision", between_precision),
        ("log_precision_variance", log_precision_variance),
    ]:
        if not 0 < value < np.inf:
            raise ValueError(f"`{name}` must be positive and finite, got {value}.")
    if not (0 <= tightening < np.inf and np.isfinite(log_precision_mean)):
        raise ValueError("`tightening` and `log_precision_mean` must be finite, the first >= 0.")

    table, covs, full = _read_units(means, covariances, prior)
    units, names, free = table.index, table.columns, full.free
    regressors, intercept = read_design(design, units, isinstance(means, pd.DataFrame))
    x = regressors.to_numpy()
    # Fixed parameters sit out the fit and are put back afterwards.
    block = (..., free[:, None], free)
    precision = invert(full.cov[block])[0]
    tight = invert(invert(covs[block])[0] + tightening * precision)[0]
    prior_mean = np.outer(intercept, full.mean)
    effect_variance = np.diag(1 / (effect_precision * np.mean(x**2, axis=0)))
    model = GroupModel(
        Likelihood.divide(table.to_numpy()[:, free], tight, full.marginal(free)),
        x,
        prior_mean[:, free].ravel(),
        np.kron(effect_variance, full.cov[block]),
        between_precision * precision,
        components,
        log_precision_mean,
        log_precision_variance,
    )
    fit = model.fit()

    mean, between_root = prior_mean.copy(), np.zeros((len(names), len(free)))
    mean[:, free], between_root[free] = fit.effects, np.linalg.cholesky(fit.between_cov)
    cov, varying = np.zeros((mean.size, mean.size)), np.tile(np.diag(full.cov) > 0, len(mean))
    cov[np.ix_(varying, varying)] = fit.effects_cov
    likelihood = Likelihood.divide(table.to_numpy(), covs, full)
    _, unit_means, unit_covs = likelihood.update(x @ mean, between_root)
    pairs = pd.MultiIndex.from_product([regressors.columns, names])
    pairs.names = ["regressor", "parameter"]
    scalings = {"single": ["all"], "all": names[free], "none": []}[components]
    return PEB(
        mean=pd.DataFrame(mean, regressors.columns, names),
        cov=pd.DataFrame(cov, pairs, pairs),
        between_cov=pd.DataFrame(between_root @ between_root.T, names, names),
        log_precision=pd.Series(fit.log_precision, scalings),
        log_precision_cov=pd.DataFrame(fit.log_precision_cov, scalings, scalings),
        free_energy=fit.free_energy + _total(log_evidence, len(units)),
        unit_means=pd.DataFrame(unit_means, units, names),
        unit_covs=unit_covs,
        prior=(prior_mean.ravel(), np.kron(effect_variance, full.cov)),
    )


def _read_units(means: Any, covs: Any, prior: Moments) -> tuple[pd.DataFrame, np.ndarray, Gaussian]:
    table = read_table(means, "means")
    require(table, np.isfinite(table.to_numpy()), "means", "Give every unit a finite mean.")
    names = parameter_names(prior)
    if len(names) != table.shape[1]:
        raise ValueError(
            f"`means` has {table.shape[1]} columns but `prior` has {len(names)} parameters. "
            "Give `means` one row for each unit and one column for each parameter."
        )
    if not isinstance(means, pd.DataFrame):
        table.columns = names
    full = Gaussian.read(prior, "`prior`", table.columns)
    if not 0 < len(full.free) == np.count_nonzero(np.diag(full.cov)):
        raise ValueError("`prior` fixes all parameters or ties some together. Pass the free ones.")
    if isinstance(covs, Mapping):
        listed = list(covs.values())
        covs = [listed[i] for i in arrange(covs, table.index, "unit in `covariances`")]
    elif isinstance(covs, pd.DataFrame):
        variances = align_rows(read_table(covs, "covariances"), table.index, "covariances")
        covs = [row for _, row in variances.iterrows()]
    covs = list(covs) if np.iterable(covs) else []
    if len(covs) != len(table):
        raise ValueError(f"`covariances` needs one matrix for each of the {len(table)} units.")
    checked = [
        read_posterior((mean, cov), full, f"unit {unit!r}", table.columns).cov
        for unit, mean, cov in zip(table.index, table.to_numpy(), covs, strict=True)
    ]
    return table, np.array(checked), full


def read_design(design: Any, units: pd.Index, labelled: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the design, and a mask of its column of ones."""
    if design is None:
        return pd.DataFrame({"mean": 1.0}, units), np.array([True])
    by_label = labelled and isinstance(design, pd.DataFrame)
    table = align_rows(read_table(design, "design"), units, "design", by_label)
    require(table, np.isfinite(table.to_numpy()), "design", "Fill it in or drop the unit.")
    for column in table.columns[(table == 0).all()]:
        raise ValueError(f"The column {column!r} of `design` is all zeros. Drop it.")
    ones = (table == 1).all().to_numpy()
    if ones.sum() != 1:
        raise ValueError(
            f"`design` needs exactly one column of ones, for the group mean, and has {ones.sum()}. "
            "To add it, use design.insert(0, 'mean', 1)."
        )
    return table, ones


def _total(log_evidence: ArrayLike | None, units: int) -> float:
    values = np.zeros(units) if log_evidence is None else np.asarray(log_evidence, float)
    if values.shape != (units,) or not np.isfinite(values).all():
        raise ValueError(f"`log_evidence` needs one finite number for each of the {units} units.")
    return float(values.sum())
