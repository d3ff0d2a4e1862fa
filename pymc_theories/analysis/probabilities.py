"""Turn log evidences and prior weights into probabilities, with their errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax

from pymc_theories.analysis.tables import arrange

type Weights = Mapping[Any, float] | pd.Series


def posterior_probabilities(
    log_evidence: ArrayLike, se: ArrayLike = 0.0, log_prior: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Turn log evidences into probabilities with standard errors.

    Parameters
    ----------
    log_evidence, se, log_prior : array_like
        Broadcast together, by position, with theories on the last axis. Errors are taken as
        independent, and the prior need not be normalised. A NaN in `se` gives NaN errors.

    Returns
    -------
    probability, se : ndarray
    """
    score, error = np.broadcast_arrays(
        np.asarray(log_evidence, float) + np.asarray(log_prior, float), np.asarray(se, float)
    )
    if not np.isfinite(score.max(axis=-1)).all():
        raise ValueError("Log evidences must be finite or -inf, and at least one must be finite.")
    return softmax(score, axis=-1), probability_se(*log_odds_of(score, error))


def probability_se(log_odds: ArrayLike, se: ArrayLike) -> np.ndarray:
    """Return the root mean square error of a probability whose log odds have a normal error.

    The usual p (1 - p) se is its limit for small errors, but calls 6 ± 3 nats all but certain.
    """
    nodes = np.linspace(-8, 8, 129)
    # Work in the lower tail, where small probabilities keep their digits.
    centre = -np.abs(np.asarray(log_odds, float))[..., None]
    change = expit(centre + np.asarray(se)[..., None] * nodes) - expit(centre)
    return np.sqrt(change**2 @ softmax(-(nodes**2) / 2))


def log_odds_of(score: np.ndarray, se: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each theory's log odds against all the others, and their standard error."""
    score = score - score.max(axis=-1, keepdims=True)
    variance = np.where(np.isinf(score), 0.0, se) ** 2
    # The leader's rivals are summed apart: subtracting it from the total would leave rounding.
    leader = np.arange(score.shape[-1]) == score.argmax(axis=-1)[..., None]
    trailing = np.where(leader, -np.inf, score)
    log_trailing = logsumexp(trailing, axis=-1, keepdims=True)
    shares = np.exp(trailing - np.where(np.isinf(log_trailing), 0.0, log_trailing))
    weight = np.exp(score)
    rivals = np.where(leader, 1.0, weight.sum(axis=-1, keepdims=True) - weight)
    spread = weight**2 * variance
    rival_variance = np.where(
        leader,
        (shares**2 * variance).sum(axis=-1, keepdims=True),
        (spread.sum(axis=-1, keepdims=True) - spread) / rivals**2,
    )
    odds = score - np.where(leader, log_trailing, np.log(rivals))
    return odds, np.where(np.isinf(odds), 0.0, np.sqrt(variance + rival_variance))


def log_weights(weights: Weights, theories: pd.Index, whose: str) -> np.ndarray:
    """Read a mapping from every theory to a positive weight."""
    if not isinstance(weights, Mapping | pd.Series):
        raise ValueError(f"State {whose} as a mapping {{theory: weight}}, not as {weights!r}.")
    stated = pd.to_numeric(pd.Series(weights, dtype=object), errors="coerce")
    for theory, weight in stated.items():
        # A lone 1 is a probability; beside other weights it is one side of the odds.
        if weight == 0 or (weight == 1 and len(stated) == 1):
            raise ValueError(
                f"In {whose}, {theory!r} has probability {weight:g}. That is a certainty, which "
                "no data could move or produce. Give every theory some weight, however small."
            )
        if not 0 < weight < np.inf:
            raise ValueError(
                f"In {whose}, {theory!r} has the weight {weights[theory]!r}. Use a positive number."
            )
    return np.log(stated.to_numpy(float))[arrange(stated.index, theories, f"theory in {whose}")]
