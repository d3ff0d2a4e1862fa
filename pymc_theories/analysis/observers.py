"""What the evidence should do to the beliefs of parties who start from different priors."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from pymc_theories.analysis.probabilities import (
    Weights,
    log_odds_of,
    log_weights,
    posterior_probabilities,
    probability_se,
)
from pymc_theories.analysis.tables import arrange, locate
from pymc_theories.display import caveat_text
from pymc_theories.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Observers(Result):
    """Each party's beliefs before and after the evidence.

    Attributes
    ----------
    prior, posterior, se : DataFrame
        Parties by theories. `se` is the numerical error of `posterior`.
    """

    prior: pd.DataFrame
    posterior: pd.DataFrame
    se: pd.DataFrame
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_observers"

    @property
    def table(self) -> pd.DataFrame:
        """The same as `posterior`."""
        return self.posterior

    @property
    def verdict(self) -> str:
        """Which theory each party now finds the most probable."""
        return "\n".join(
            f"{party!r} now gives {row.idxmax()!r} the most probability, {row.max():.3g}."
            for party, row in self.posterior.iterrows()
        ) + caveat_text(self.caveat)

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {"Each party's prior:": self.prior, "Its posterior:": self.posterior}


def observers(
    log_evidence: pd.Series, priors: Mapping[Any, Weights], *, se: pd.Series | None = None
) -> Observers:
    """Update each party's own prior by the same evidence.

    Parameters
    ----------
    log_evidence : Series
        In nats, indexed by theory.
    priors : mapping
        From party to ``{theory: weight}``. Every theory needs a positive weight. Weights are
        normalised, so odds serve as well as probabilities.
    se : Series, optional
        The numerical error of `log_evidence`.

    Returns
    -------
    Observers
    """
    theories, values, errors = _read_evidence(log_evidence, se)
    log_prior = _read_priors(priors, theories)
    tables = softmax(log_prior, axis=1), *posterior_probabilities(values, errors, log_prior)
    parties = pd.Index(list(priors), name="party")
    prior, posterior, error = (pd.DataFrame(table, parties, theories) for table in tables)
    return Observers(prior, posterior, error)


def evidence_needed(
    log_evidence: pd.Series,
    priors: Mapping[Any, Weights],
    theory: Hashable,
    credence: float = 0.95,
    *,
    se: pd.Series | None = None,
) -> pd.DataFrame:
    """Say how much more evidence would bring each party to a credence in one theory.

    Parameters
    ----------
    log_evidence, priors, se
        As for `observers`.
    theory : str
        The theory that the parties are to believe.
    credence : float
        The probability that they are to give it.

    Returns
    -------
    DataFrame
        Indexed by party. `needed` is the further log Bayes factor, in nats, of the theory over
        each of its rivals, and `se` its error. A negative value is evidence to spare.
        `probability` is the party's credence now.
    """
    if not 0 < credence < 1:
        raise ValueError(
            f"`credence` must lie strictly between 0 and 1, got {credence}: no finite evidence "
            "brings certainty. Use a probability such as 0.95."
        )
    theories, values, errors = _read_evidence(log_evidence, se)
    [chosen] = locate([theory], theories, "theory")
    odds, error = log_odds_of(values + _read_priors(priors, theories), errors)
    return pd.DataFrame(
        {
            "probability": expit(odds[:, chosen]),
            "needed": logit(credence) - odds[:, chosen],
            "se": error[:, chosen],
        },
        pd.Index(list(priors), name="party"),
    )


def implied_prior(
    log_evidence: pd.Series, posterior: Weights, *, se: pd.Series | None = None
) -> pd.DataFrame:
    """Find the prior that someone must have held to reach a stated posterior.

    Parameters
    ----------
    log_evidence, se
        As for `observers`.
    posterior : mapping
        From every theory to a positive weight.

    Returns
    -------
    DataFrame
        Indexed by theory, with the `prior` probability, its `log_odds` against all other
        theories, and their errors `prior_se` and `log_odds_se`.
    """
    theories, values, errors = _read_evidence(log_evidence, se)
    if np.isinf(values).any():
        raise ValueError(
            f"The data rule out {theories[values.argmin()]!r}, so its posterior is 0 under any "
            "prior and implies none. Leave that theory out."
        )
    odds, error = log_odds_of(log_weights(posterior, theories, "the posterior") - values, errors)
    columns = {"prior": expit(odds), "prior_se": probability_se(odds, error)}
    return pd.DataFrame(columns | {"log_odds": odds, "log_odds_se": error}, theories)


def _read_evidence(log_evidence: Weights, se: Weights | None) -> tuple[pd.Index, Any, Any]:
    series = pd.Series(log_evidence, dtype=float)
    theories, values = series.index.rename("theory"), series.to_numpy()
    if len(theories) < 2 or theories.has_duplicates:
        raise ValueError(f"Give two or more theories, each once; got {theories.tolist()}.")
    if not np.isfinite(values.max()):
        raise ValueError(
            f"Log evidences must be finite or -inf, and at least one finite; got {dict(series)}."
        )
    if se is None:
        return theories, values, np.zeros(len(values))
    errors = pd.Series(se, dtype=float)
    if (errors < 0).any():
        raise ValueError(f"`se` is negative for {errors.idxmin()!r}. Give standard errors.")
    return theories, values, errors.to_numpy()[arrange(errors.index, theories, "theory in `se`")]


def _read_priors(priors: Mapping[Any, Weights], theories: pd.Index) -> np.ndarray:
    if not isinstance(priors, Mapping) or not priors:
        raise ValueError("`priors` must map at least one party to its {theory: weight}.")
    return np.array([log_weights(w, theories, f"the prior of {p!r}") for p, w in priors.items()])
