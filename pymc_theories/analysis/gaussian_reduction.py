"""Bayesian model reduction: the evidence under other Gaussian priors, from one fit."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax

from pymc_theories.analysis.moments import (
    Gaussian,
    Likelihood,
    Moments,
    parameter_names,
    read_posterior,
)
from pymc_theories.analysis.tables import locate
from pymc_theories.errors import quoted
from pymc_theories.results import Result

MAX_EFFECTS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Result):
    """A model with a changed prior.

    Attributes
    ----------
    log_bf : float
        The log evidence of the reduced model minus that of the full one, in nats.
    mean, cov : ndarray
        The reduced posterior.
    """

    log_bf: float
    mean: np.ndarray
    cov: np.ndarray

    @property
    def table(self) -> pd.DataFrame:
        """The `mean` and `sd` of each parameter."""
        return pd.DataFrame({"mean": self.mean, "sd": np.sqrt(np.diag(self.cov).clip(0))})

    @property
    def verdict(self) -> str:
        """The log Bayes factor, in a sentence."""
        return f"The log Bayes factor of the reduced model over the full one is {self.log_bf:.3f}."


@dataclass(frozen=True, eq=False, repr=False)
class Search(Result):
    """Every on/off combination of some effects, scored by reduction.

    Attributes
    ----------
    table : DataFrame
        One row a combination, best first: a Boolean column for each effect (True is on), `log_bf`
        against the full model, and `probability` when all combinations start equal.
    inclusion : DataFrame
        Indexed by effect: the `probability` that it is on, and the `log_bf` of on over off.
    """

    table: pd.DataFrame
    inclusion: pd.DataFrame
    _prior: Gaussian
    _likelihood: Likelihood
    _members: np.ndarray
    _null: np.ndarray

    _most_rows = 5

    def reduced_prior(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior mean and covariance of the combination in a row of `table`."""
        mean, root = _switch(self._prior, self._off(row) @ self._members, self._null)
        return mean, root @ root.T

    def reduction(self, row: int) -> Reduction:
        """Return the log Bayes factor and posterior of the combination in a row of `table`."""
        return self._reduce(self._off(row))

    def without(self, *effects: Hashable) -> Reduction:
        """Return the log Bayes factor and posterior with just these effects switched off."""
        off = locate(effects, self.inclusion.index, "effect")
        return self._reduce(np.isin(np.arange(len(self._members)), off))

    def _off(self, row: int) -> np.ndarray:
        return ~self.table.iloc[row, : len(self._members)].to_numpy(bool)

    def _reduce(self, off: np.ndarray) -> Reduction:
        log_bf, mean, cov = _update(
            self._likelihood, *_switch(self._prior, off @ self._members, self._null)
        )
        return Reduction(float(log_bf), mean, cov)

    @property
    def verdict(self) -> str:
        """Which combination is the best."""
        best = self.table.iloc[0]
        return combinations_text(
            len(self.table), self.inclusion.index[~self._off(0)], best["probability"]
        )

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {"": self.table, "Inclusion:": self.inclusion}


def combinations_text(count: int, on: Iterable[Hashable], probability: float) -> str:
    """Say which effects are on in the best of some combinations."""
    return (
        f"The best of {count:,} combinations has {quoted(on, MAX_EFFECTS) or 'no effect'} on, "
        f"with probability {probability:.2g}."
    )


def reduce_gaussian(prior: Moments, posterior: Moments, reduced: Moments) -> Reduction:
    """Find the evidence and posterior under another prior, without refitting.

    The answer is exact if the posterior is Gaussian. Otherwise it can be far off when the reduced
    prior lies far from the posterior.

    Parameters
    ----------
    prior, posterior : (mean, covariance)
        Those of the full model. A vector in place of a covariance holds variances. If the prior
        has pandas labels, other labelled arguments are put in its order.
    reduced : (mean, covariance)
        The new prior. It may be singular: a variance of zero pins a parameter to its mean.

    Returns
    -------
    Reduction

    References
    ----------
    Friston & Penny (2011). Post hoc Bayesian model selection. NeuroImage 56.

    Examples
    --------
    >>> reduce_gaussian(prior=(0, 1), posterior=(0.5, 0.04), reduced=(0, 0)).verdict
    'The log Bayes factor of the reduced model over the full one is -1.516.'
    """
    names = parameter_names(prior)
    full = Gaussian.read(prior, "`prior`")
    fit = read_posterior(posterior, full, "`posterior`", names)
    new = Gaussian.read(reduced, "`reduced`", names)
    full.require_within(new.mean, new.root, "`reduced`")
    log_bf, mean, cov = _update(Likelihood.divide(fit.mean, fit.cov, full), new.mean, new.root)
    return Reduction(float(log_bf), mean, cov)


def search_gaussian(
    prior: Moments,
    posterior: Moments,
    effects: Mapping[Any, Any],
    null: ArrayLike | Mapping[Any, ArrayLike] = 0,
) -> Search:
    """Score every on/off combination of some effects, from one fit of the full model.

    An effect that is off has its parameters pinned to their null values. The others keep their
    marginal prior.

    Parameters
    ----------
    prior, posterior : (mean, covariance)
        As for `reduce_gaussian`.
    effects : mapping
        From a name to the positions of its parameters, or to their labels if the prior has any.
        At most 20 effects, which make a million combinations.
    null : float, array_like or mapping
        The null value of all parameters, of each parameter, or of named effects (0 for the rest).

    Returns
    -------
    Search
    """
    names = parameter_names(prior)
    full = Gaussian.read(prior, "`prior`")
    fit = read_posterior(posterior, full, "`posterior`", names)
    positions = _read_effects(effects, names)
    nulls = _read_null(null, positions, len(names))
    members = np.array([np.isin(np.arange(len(names)), at) for at in positions.values()])
    on = np.indices((2,) * len(members), dtype=np.int8).reshape(len(members), -1).T == 0

    # Parameters that the prior does not link to any effect integrate out once and for all.
    keep = members.any(axis=0)
    while (linked := keep | (full.cov[keep] != 0).any(axis=0)).sum() > keep.sum():
        keep = linked
    for name, off in zip(effects, members, strict=True):
        full.require_within(*_switch(full, off, nulls), f"Switching {name!r} off")
    part = full.marginal(keep)
    likelihood = Likelihood.divide(fit.mean[keep], fit.cov[np.ix_(keep, keep)], part)
    batches = np.array_split(on, min(len(on), 1 + len(on) * len(part.mean) ** 2 // 2**18))
    log_bf = np.concatenate(
        [
            _update(likelihood, *_switch(part, ~b @ members[:, keep], nulls[keep]))[0]
            for b in batches
        ]
    )

    labels = pd.Index(list(effects), tupleize_cols=False)
    table = pd.DataFrame(on, columns=labels).assign(log_bf=log_bf, probability=softmax(log_bf))
    odds = np.array([logsumexp(log_bf[column]) - logsumexp(log_bf[~column]) for column in on.T])
    return Search(
        table.sort_values("log_bf", ascending=False, kind="stable", ignore_index=True),
        pd.DataFrame({"probability": expit(odds), "log_bf": odds}, labels.rename("effect")),
        full,
        Likelihood.divide(fit.mean, fit.cov, full),
        members,
        nulls,
    )


def _switch(prior: Gaussian, off: np.ndarray, null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.where(off, null, prior.mean), np.where(off[..., None], 0.0, prior.root)


def _update(likelihood: Likelihood, mean: np.ndarray, root: np.ndarray) -> tuple[Any, Any, Any]:
    try:
        return likelihood.update(mean, root)
    except np.linalg.LinAlgError:
        raise ValueError(
            "The reduced posterior is improper: in some direction the posterior is wider than the "
            "full prior, and so is the reduced prior. Check that `prior` and `posterior` are not "
            "swapped, or refit under the reduced prior."
        ) from None


def _read_effects(effects: Mapping[Any, Any], names: pd.Index) -> dict[Any, np.ndarray]:
    if not isinstance(effects, Mapping) or not effects:
        raise ValueError("`effects` must map names to positions, such as {'slope': [1, 2]}.")
    if len(effects) > MAX_EFFECTS:
        raise ValueError(
            f"{len(effects)} effects make {2 ** len(effects):,} combinations, and the limit is "
            f"{MAX_EFFECTS} effects. Group some under one name, or leave some always on."
        )
    positions, owners = {}, dict[int, Any]()
    for name, given in effects.items():
        if name in ("log_bf", "probability"):
            raise ValueError(f"The result has its own column {name!r}. Rename that effect.")
        if np.asarray(given).dtype.kind in "UO" and not isinstance(given, slice):
            given = locate(np.ravel(given).tolist(), names, f"parameter in effect {name!r}")
        try:
            at = np.arange(len(names))[given if isinstance(given, slice) else np.ravel(given)]
        except IndexError:
            at = np.arange(0)
        if not at.size:
            raise ValueError(
                f"Effect {name!r} needs whole positions from 0 to {len(names) - 1}, got {given!r}."
            )
        for position in at:
            if owners.setdefault(position, name) != name:
                raise ValueError(
                    f"Parameter {position} belongs to both {owners[position]!r} and {name!r}. "
                    "Give it to one effect."
                )
        positions[name] = at
    return positions


def _read_null(null: Any, positions: dict[Any, np.ndarray], size: int) -> np.ndarray:
    nulls = np.zeros(size)
    parts = [(np.arange(size), null)]
    if isinstance(null, Mapping):
        places = list(positions.values())
        found = locate(null, positions, "effect in `null`")
        parts = [(places[i], value) for i, value in zip(found, null.values(), strict=True)]
    for at, value in parts:
        values = np.ravel(np.asarray(value, float))
        if values.size not in (1, at.size) or not np.isfinite(values).all():
            raise ValueError(f"`null` needs one finite value or {at.size}, got {value!r}.")
        nulls[at] = values
    return nulls
