"""The linear model with the default priors of Rouder, Morey and their colleagues."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.checkpoint import Seed
from pymc_theories.density.group_effects import FIXED_TERMS
from pymc_theories.errors import composed, quoted, suggestion
from pymc_theories.estimators.linear.linear_model import LinearModel, Term
from pymc_theories.paradigms.arguments import check_positive
from pymc_theories.paradigms.linear import estimates, pairwise
from pymc_theories.paradigms.linear.formula import Formula, Product, parsed
from pymc_theories.paradigms.linear.layout import MOST_COLUMNS, Layout, check_columns
from pymc_theories.paradigms.linear.predictors import Factor, read_numbers
from pymc_theories.paradigms.table import Table
from pymc_theories.theory import g_prior
from pymc_theories.theory.predictions import Absent, Present
from pymc_theories.theory.theory import Theory

NAMES = "Intercept", "log_sigma", "sigma"


@dataclass(frozen=True)
class Linear:
    """ANOVA, repeated measures, regression and ANCOVA, with the default priors of BayesFactor.

    Text and categorical columns are factors, and ``C(column)`` makes one of numbers. Each term is
    an effect that a theory can speak of, named as in the formula, in units of the noise ``sigma``.
    A factor's effects sum to zero and are labelled by level; a covariate's is per standard
    deviation. Given a variance g ~ InverseGamma(1/2, scale² / 2), each is normal about zero. The
    covariates share one g, under the g-prior of those that a theory keeps. ``Intercept`` and
    ``log_sigma`` are flat, so only differences between log evidences mean anything.

    Parameters
    ----------
    formula : str
        As for Bambi, such as ``"rt ~ shape * color + (shape + color | subject)"``.
    fixed_scale, random_scale, covariate_scale : float
        The scales of terms with only factors, of random terms, and of the covariates.
    scales : mapping, optional
        From a factor's or a random term's name to a scale of its own.

    References
    ----------
    Rouder, Morey, Speckman & Province (2012). Default Bayes factors for ANOVA designs. Journal of
    Mathematical Psychology 56.

    Rouder & Morey (2012). Default Bayes factors for model selection in regression. Multivariate
    Behavioral Research 47.

    Examples
    --------
    >>> [theory.name for theory in Linear("y ~ a * b").theories()]
    ['null', 'a', 'b', 'a + b', 'a + b + a:b']
    """

    formula: str
    _: KW_ONLY
    fixed_scale: float = 0.5
    random_scale: float = 1.0
    covariate_scale: float = 2**0.5 / 4
    scales: Mapping[str, float] = field(default_factory=dict)

    arbitrary_values = {"Intercept": 0.0, "log_sigma": 0.0}  # noqa: RUF012 (it is never changed)
    """No Bayes factor depends on these, so planning simulates at these values."""

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise TypeError(f"Linear takes a formula such as 'y ~ a * b', not {self.formula!r}.")
        object.__setattr__(self, "scales", composed(dict(self.scales)))
        kinds = ("fixed_scale", "random_scale", "covariate_scale")
        check_positive(**{x: getattr(self, x) for x in kinds})
        check_positive(**{f"scales[{name!r}]": x for name, x in self.scales.items()})
        names = [term.name for term in self._terms]
        for name in (name for name in self.scales if name not in names):
            raise ValueError(f"scales names {name!r}, which is no term. {suggestion(name, names)}")
        reserved = {*NAMES, "null", FIXED_TERMS, g_prior.VARIANCE, g_prior.SLOPES}
        reserved |= {
            y for x in names for y in (f"g_{x}", f"{x}_level", f"{x.partition('|')[2]}_group")
        }
        for name in (name for name in names if name in reserved or "/" in name):
            raise ValueError(
                f"A term cannot be called {name!r}. Put it in a column of another name."
            )

    @property
    def _parsed(self) -> Formula:
        return parsed(self.formula)

    @property
    def _terms(self) -> list[Product]:
        return [*self._parsed.fixed, *self._parsed.random]

    def theories(self) -> list[Theory]:
        """List the models that have an interaction only beside all its lower terms.

        Returns
        -------
        list of Theory
            Named by their fixed terms, as ``"a + b + a:b"``, or ``"null"``. Each holds all the
            random terms, and all have the same weight.
        """
        names, stances = {x: x.name for x in self._parsed.fixed}, (Absent(), Present())
        models = ([names[term] for term in model] for model in self._parsed.models())
        return [
            Theory(" + ".join(own) or "null", {x: stances[x in own] for x in names.values()})
            for own in models
        ]

    def _scale(self, term: Product, kind: str) -> float:
        if kind == "covariate" and term.name in self.scales:
            raise ValueError(
                f"{term.name!r} holds a covariate, and all of those share one scale. Set "
                "covariate_scale instead."
            )
        return self.scales.get(term.name, getattr(self, f"{kind}_scale"))

    def _read(self, table: Table, response: np.ndarray | None) -> tuple[Layout, list[Term]]:
        layout = Layout.of(self._parsed, table)
        terms = [layout.term(term, self._scale) for term in self._terms]
        check_columns(terms, response, self._parsed.response.name)
        return layout, terms

    def linear_model(self, data: pd.DataFrame) -> LinearModel:
        """Give the same model as arrays, from which the engine integrates it in closed form."""
        y = read_numbers(table := Table(data), self._parsed.response)
        model = LinearModel(self._read(table, y)[1], y[None], NAMES)
        if (count := sum(x.size for x in model.terms if x not in model.blocked)) > MOST_COLUMNS:
            raise ValueError(
                f"The formula has {count:,} coefficients outside its largest grouping, and the "
                f"limit is {MOST_COLUMNS:,}. Leave some terms out."
            )
        return model

    def notes(self, data: pd.DataFrame) -> list[str]:
        """Warn of missing random slopes, and of labels that were merged, for the verdict."""
        layout, found = Layout.of(self._parsed, Table(data)), []
        factors = (*layout.predictors.values(), *layout.groupings.values())
        if merged := dict.fromkeys(y for x in factors if isinstance(x, Factor) for y in x.merged):
            found.append(f"The labels {quoted(merged)} were taken for other spellings of a level.")
        for groups in layout.groupings:
            if lacking := [term.name for term in layout.lacking_slopes(groups)]:
                group = ":".join(part.name for part in groups)
                found.append(
                    f"The model has no random slopes for {quoted(lacking)}, within {group!r}. If "
                    "the effects differ between its levels, the evidence for them is overstated. "
                    f"Add ({' + '.join(lacking)} | {group}) to the formula."
                )
        return found

    def __call__(self, data: pd.DataFrame) -> pm.Model:
        """Build the model of one table, with every term."""
        y = read_numbers(table := Table(data), self._parsed.response)
        layout, terms = self._read(table, y)
        fixed = [term.name for term in self._parsed.fixed]
        with pm.Model(coords={FIXED_TERMS: fixed}, model=None) as model:
            effects = _covariate_effects([x for x in terms if x.is_covariate])
            for product, term in zip(self._terms, terms, strict=True):
                if not term.is_covariate:
                    effects.append(_factor_effect(layout, product, term))
                elif layout.factors(product):
                    _slopes_by_level(layout, product)
            intercept = pm.Flat(NAMES[0], initval=y.mean())
            sigma = pm.Deterministic(NAMES[2], pt.exp(pm.Flat(NAMES[1], initval=np.log(y.std()))))
            name = self._parsed.response.name.replace("/", "_")
            name += "_observed" * (name in model.named_vars or name in model.coords)
            pm.Normal(name, intercept + sigma * sum(effects), sigma, observed=y)
        return model

    def simulate(
        self,
        data: pd.DataFrame,
        parameters: Mapping[str, Any],
        rng: np.random.Generator | int | None = None,
    ) -> pd.DataFrame:
        """Redraw the response.

        Parameters
        ----------
        data : DataFrame
            The design. It need not have a response yet.
        parameters : mapping
            A value for each term, for ``Intercept``, and for ``sigma`` or ``log_sigma``.
        rng : numpy.random.Generator or int, optional

        Returns
        -------
        DataFrame
            A copy of `data` with a new response.
        """
        table, response, given = Table(data), self._parsed.response, composed(dict(parameters))
        if response.function:
            raise ValueError(f"{response.name!r} cannot be simulated. Make it a column.")
        if "log_sigma" in given:
            given.setdefault("sigma", np.exp(given["log_sigma"]))
        terms, noise = (
            self._read(table, None)[1],
            np.random.default_rng(rng).normal(size=len(table)),
        )
        if missing := [
            x for x in ("Intercept", "sigma", *(y.name for y in terms)) if x not in given
        ]:
            raise ValueError(f"parameters has no value for {quoted(missing, 20)}. Give each one.")
        if not given["sigma"] > 0:
            raise ValueError(f"sigma must be positive, not {given['sigma']!r}.")
        effects = sum(term.fitted(given[term.name]) for term in terms)
        return table.replaced(
            {response.name: given["Intercept"] + given["sigma"] * (effects + noise)}
        )

    def estimates(
        self, result: ComparisonSummary, data: pd.DataFrame, theory: str | None = None
    ) -> pd.DataFrame:
        """Estimate the fixed effects in the response's units, averaged over the theories.

        Parameters
        ----------
        result : Comparison
            Of one study with one unit, which this paradigm modelled.
        data : DataFrame
            That study's table.
        theory : str, optional
            One theory to take in place of the average.

        Returns
        -------
        DataFrame
            By term and level: the posterior ``mean`` with its Monte Carlo ``se``, the ``sd``, and
            the central 95% interval from ``lower`` to ``upper``. A level's effect is its distance
            from the mean over the levels, and a covariate's is its slope.
        """
        return estimates.effects(*self._fitted(result, data, theory))

    def cell_means(
        self, result: ComparisonSummary, data: pd.DataFrame, theory: str | None = None
    ) -> pd.DataFrame:
        """Estimate the mean of each combination of the fixed factors, averaged over the theories.

        The covariates are at their means. The arguments and the columns are those of `estimates`.
        """
        return estimates.cell_means(*self._fitted(result, data, theory))

    def _fitted(
        self, result: ComparisonSummary, data: pd.DataFrame, theory: str | None
    ) -> tuple[Layout, dict[str, np.ndarray]]:
        layout = Layout.of(self._parsed, Table(data))
        return layout, estimates.draws_of(result, layout, self.linear_model(data).signature, theory)

    def pairwise(
        self,
        data: pd.DataFrame,
        factor: str,
        *,
        by: str | None = None,
        scale: float = 2**-0.5,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Follow an effect up with a default t test for each pair of a factor's levels.

        Each subject gives its mean, and the test is paired if the factor varies within subjects.
        Where two levels differ in the other predictors, least squares takes out what those explain
        of the difference, and its error joins that of t. A balanced design needs no such step.

        Parameters
        ----------
        data : DataFrame
        factor : str
        by : str, optional
            The grouping that holds the subjects, if the formula has several.
        scale : float
            Of the Cauchy prior on each standardised difference.
        random_seed : int or numpy.random.Generator, optional

        Returns
        -------
        DataFrame
            By pair: the first's mean less the second's, the sizes and ``t``; then the uncorrected
            ``log_bf`` for a difference with its ``se``, the ``prior_odds`` that give all the
            levels an even chance of being equal, and the ``posterior_odds``.

        References
        ----------
        Westfall, Johnson & Utts (1997). A Bayesian perspective on the Bonferroni adjustment.
        Biometrika 84.
        """
        check_positive(scale=scale)
        y = read_numbers(table := Table(data), self._parsed.response)
        return pairwise.tests(Layout.of(self._parsed, table), y, factor, by, scale, random_seed)


def _variance(term: Term) -> TensorVariable:
    return pm.InverseGamma(term.variance, 0.5, term.scale**2 / 2)


def _covariate_effects(terms: list[Term]) -> list[TensorVariable]:
    if not terms:
        return []
    model, columns = pm.modelcontext(None), np.hstack([term.columns for term in terms])
    model.add_coord(g_prior.SLOPES, [term.name for term in terms for _ in range(term.size)])
    correlations = np.where(np.eye(columns.shape[1]), 1.0, columns.T @ columns / len(columns))
    dims = {x.name: (f"{x.name}_contrast",) for x in terms if x.size > 1}
    for term in (x for x in terms if x.name in dims):
        model.add_coord(dims[term.name][0], [f"contrast {i + 1}" for i in range(term.size)])
    g_prior.chain(
        pm.Data(g_prior.CORRELATIONS, correlations),
        _variance(terms[0]),
        {term.name: term.basis.shape[1:] for term in terms},
        lambda name, prior: model.register_rv(prior, name, dims=dims.get(name)),
    )
    return [pt.as_tensor(columns) @ pt.concatenate([model[x.name].ravel() for x in terms])]


def _slopes_by_level(layout: Layout, product: Product) -> None:
    """Name each level's slope less the mean slope, since the term itself holds contrasts."""
    model, factors = pm.modelcontext(None), layout.factors(product)
    for part, factor in factors.items():
        model.add_coord(f"{part.name}_level", factor.levels)
    slopes = model[product.name].ravel() / layout.products(product).std(0)
    contrasts = layout.contrasts(product)
    pm.Deterministic(
        product.name + g_prior.BY_LEVEL,
        (slopes @ contrasts.reshape(len(contrasts), -1)).reshape(contrasts.shape[1:]),
        dims=[f"{part.name}_level" for part in factors],
    )


def _factor_effect(layout: Layout, product: Product, term: Term) -> TensorVariable:
    model, factors = pm.modelcontext(None), layout.factors(product)
    axes = {f"{part.name}_level": factor for part, factor in factors.items()}
    if product.groups:
        axes = {f"{term.name.partition('|')[2]}_group": layout.groupings[product.groups], **axes}
    for dim, factor in axes.items():
        model.add_coord(dim, factor.levels)
    deviation, dims = pt.sqrt(_variance(term)), tuple(axes)
    shape = tuple(len(x.levels) for x in axes.values())
    if factors:
        effect = pm.ZeroSumNormal(
            term.name, deviation, n_zerosum_axes=len(factors), dims=dims, shape=shape
        )
    else:
        effect = pm.Normal(term.name, 0, deviation, dims=dims, shape=shape)
    chosen = effect[tuple(x.codes for x in axes.values())]
    if not layout.has_covariate(product):
        return chosen
    weights = layout.weights(product)
    return chosen * weights / np.sqrt(np.mean(weights**2))
