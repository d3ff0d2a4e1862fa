"""How far theories predict the same observations, so that a study cannot part them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import expit

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.study import Study, as_study
from pymc_theories.errors import Unreliable
from pymc_theories.planning import trials
from pymc_theories.planning.batches import Arrays, Controls, joined
from pymc_theories.planning.beliefs import PlanningSetup
from pymc_theories.planning.experiment import Experiment, Simulated
from pymc_theories.planning.held_priors import held_text
from pymc_theories.planning.predicted import EFFECT, SUMMARY, Predicted
from pymc_theories.planning.recovery import CONFUSED
from pymc_theories.results import Result
from pymc_theories.theory.theory import Theory

ALIKE = 2 * (1 - CONFUSED)
"""Above this overlap, `recover` too would call a pair confused."""
_DRAWS_PER_FIT = 40
"""In open loop a simulation that is not fitted costs little, so there are this many times more."""
_REFITTED = 0.1
"""The share of the simulations that are fitted twice, to measure the fits' own error."""
_DRAWS_PER_BIN, _MOST_BINS = 50, 20
_CLEAR = 3
"""The standard errors by which an overlap must fall short of another to be said to."""
_MOST_PAIRS = 10
"""The pairs that a verdict describes."""


@dataclass(frozen=True, eq=False, repr=False)
class Overlap(Result):
    """The share of their predictions that theories have in common: 1 is all, and 0 is none.

    Attributes
    ----------
    table : DataFrame
        For each pair, most alike first: the ``overlap`` for the study as a whole, and its ``se``.
        Above 0.6 the pair is ``confused``. Its predictions ``differ_most`` in the part named, if
        any part shows a clear difference.
    observations : DataFrame
        For each pair, the ``overlap`` and ``se`` of each observation or condition taken alone, and
        of each variable's mean and spread. ``kind`` says which of those it is.
    predicted, effects : xarray.DataArray
        The simulated values of those, and of the disputed effects, by theory and draw.
    verdict : str
    """

    table: pd.DataFrame
    observations: pd.DataFrame
    predicted: xr.DataArray
    effects: xr.DataArray
    verdict: str
    doubt: str | None = None

    _plot = "plot_overlap"


def overlap(
    theories: Iterable[Theory],
    study: Study | pm.Model,
    simulations: int = 100,
    *,
    by: str | Sequence[str] | None = None,
    tolerance: float = 0.1,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    max_hours: float = 4.0,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Overlap:
    """Show, before the data, where theories predict the same observations.

    The overlap of two predictive distributions p and q is the integral of min(p, q). For the whole
    study it comes from the Bayes factors of simulated data sets, so it sees every difference in
    the joint distribution. The true one of the two is ahead with probability 1 - overlap / 2.

    Parameters
    ----------
    theories : list of Theory
    study : Study or pymc.Model
        Its observed values only give shapes.
    simulations : int
        How many data sets to fit under each theory.
    by : str or list of str, optional
        Columns of the study's data. The mean of each of their conditions then takes the place of
        the single observations, of which at most 200 are followed, evenly spaced.
    tolerance, budget, unreliable, same_data, max_hours
        As for `information_gain`.
    executor, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Overlap
    """
    columns = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(columns, list | tuple):
        raise TypeError(f"by= takes the name of a column, or a list of names, not {by!r}.")
    controls = Controls(
        tolerance=tolerance,
        budget=budget,
        unreliable=unreliable,
        same_data=same_data,
        executor=executor,
        random_seed=random_seed,
        progressbar=progressbar,
        max_hours=max_hours,
    )
    setup = PlanningSetup.read(theories, None, None, simulations, controls)
    [experiment] = setup.experiments([as_study(study, "study")], simulations)
    names, batches = [x.name for x in setup.theories], setup.batches("Overlap", [experiment])
    fits = trials.Trial(experiment).request("overlap", simulations)
    draws = simulations * (1 if experiment.is_closed else _DRAWS_PER_FIT)
    [drawn] = batches.run([Predicted(experiment, columns).request(draws)])
    predicted = _stacked(drawn, names, draws, is_effect=False)
    parts = _by_part(predicted)
    rows, share = [], 0.0
    if len(names) > 1:
        [scored] = batches.run([replace(fits, work=_Fitted(experiment))])
        share = trials.doubtful_share(scored)
        for i, j in combinations(range(len(names)), 2):
            value, se = _whole(scored, i, j, experiment.tolerance)
            own = parts[(parts["first"] == names[i]) & (parts["second"] == names[j])]
            rows.append(
                (names[i], names[j], value, np.hypot(se, share), value > ALIKE, _least(own))
            )
    heads = ["first", "second", "overlap", "se", "confused", "differ_most"]
    table = pd.DataFrame(rows, columns=heads).astype({"confused": bool}).set_index(heads[:2])
    table = table.sort_values("overlap", ascending=False, kind="stable")
    observations = parts.set_index([*heads[:2], "observation"])
    lines = [*_verdict(table, observations), *held_text([experiment.plan])]
    if experiment.origin is not experiment:
        lines.append(
            "Variables with improper priors were simulated at arbitrary values, which set the "
            "scale of the observations but not the overlap of the whole study."
        )
    verdict = "\n".join([*lines, *trials.doubts_text(share)])
    bets = _stacked(drawn, names, draws, is_effect=True)
    result = Overlap(table, observations, predicted, bets, verdict, trials.doubt(share))
    return trials.check_doubts(result, share, setup.controls)


def bets_in(theories: Sequence[Theory], study: Study, draws: int) -> xr.DataArray:
    """Draw the effects alone, as `Overlap.effects` has them, from a fixed seed."""
    setup = PlanningSetup.read(
        theories, None, None, draws, Controls(random_seed=0, progressbar=False)
    )
    [experiment] = setup.experiments([study], draws // _DRAWS_PER_FIT)
    request = replace(Predicted(experiment, (), True).request(draws), chunk=draws)
    [drawn] = setup.batches("Bets", [experiment]).run([request])
    return _stacked(drawn, [x.name for x in theories], draws, is_effect=True)


@dataclass(frozen=True, eq=False)
class _Fitted:
    """The job of simulating a study and fitting every theory, twice to a few of the data sets."""

    experiment: Experiment

    def __call__(self, theory: int, size: int, rng: np.random.Generator) -> Arrays:
        parts = self.experiment.simulate(self.experiment.theories[theory], size, rng)
        return joined([self._scored(simulated, rng) for simulated in parts])

    def _scored(self, simulated: Simulated, rng: np.random.Generator) -> Arrays:
        size = simulated.size
        twice = np.flatnonzero(rng.random(size) < _REFITTED)
        # The repeats join the batch, so they are fitted in the same way as the rest.
        rows = np.r_[:size, twice]
        drawn = {
            unit: {n: x[rows] for n, x in own.items()} for unit, own in simulated.drawn.items()
        }
        tables = simulated.tables and [simulated.tables[row] for row in rows]
        repeated = replace(simulated, size=len(rows), drawn=drawn, tables=tables)
        scored = self.experiment.score(repeated, rng)
        totals = self.experiment.running(scored)[:, -1]
        doubtful = np.any([x.doubtful for runs in scored.values() for x in runs], (0, 2))
        return {
            "log_evidence": totals[:size],
            "doubtful": doubtful[:size],
            "change": totals[size:] - totals[twice],
        }


def _whole(scored: Sequence[Arrays], i: int, j: int, tolerance: float) -> tuple[float, float]:
    """Average 2 min(p, q) / (p + q) over an even mixture of p and q."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs([np.diff(scored[k]["log_evidence"][:, [i, j]])[:, 0] for k in (i, j)])
        changes = np.vstack([np.diff(scored[k]["change"][:, [i, j]]) for k in (i, j)])
    shared = 2 * expit(-np.nan_to_num(gaps, nan=0.0))
    value = shared.mean()
    sampling = np.sqrt(shared.var(1, ddof=1).sum() / len(gaps[0])) / 2
    # A kind of data set too rare to have been drawn could still take one simulation's share.
    unseen = max(value, 1 - value) / shared.size
    # Where the theories tie, any error in a fit passes for a difference, of half its mean size.
    known = np.abs(changes[np.isfinite(changes)])
    noise = known.mean() / np.sqrt(2) if len(known) else tolerance
    bias = min(noise / 2, 1) * np.mean(gaps < _CLEAR * noise)
    return float(value), float(np.hypot.reduce([sampling, unseen, bias]))


def _stacked(
    drawn: Sequence[Arrays], names: Sequence[str], draws: int, is_effect: bool
) -> xr.DataArray:
    """Gather the effects, or else the rest. What a theory lacks is NaN."""
    keys = [k for k in {k: None for x in drawn for k in x} if k.startswith(EFFECT) == is_effect]
    values = np.full((len(names), len(keys), draws), np.nan)
    for i, j in np.ndindex(values.shape[:2]):
        own = drawn[i].get(keys[j], ())
        values[i, j, : len(own)] = own
    dim, split = EFFECT if is_effect else "observation", [key.partition(" ") for key in keys]
    coords: dict[str, Any] = {"theory": list(names), dim: [x[2] for x in split]}
    coords |= {} if is_effect else {"kind": (dim, [x[0] for x in split])}
    return xr.DataArray(values, coords, ("theory", dim, "draw"))


def _by_part(predicted: xr.DataArray) -> pd.DataFrame:
    names, values = predicted["theory"].values.tolist(), predicted.values
    parts = list(zip(*(predicted[x].values.tolist() for x in ("observation", "kind")), strict=True))
    rows = [
        (names[i], names[j], *part, *shared_mass(values[i, k], values[j, k]))
        for i, j in combinations(range(len(names)), 2)
        for k, part in enumerate(parts)
    ]
    return pd.DataFrame(rows, columns=["first", "second", "observation", "kind", "overlap", "se"])


def shared_mass(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Estimate the overlap of two distributions from as many draws of each, with its error.

    Half the draws say which is the denser in each bin, and the other half measure the lesser mass.
    Using the same draws for both would find differences between equal distributions.
    """
    pooled, size = np.sort(np.r_[first, second]), len(first)
    count = int(np.clip(size // _DRAWS_PER_BIN, 4, _MOST_BINS))
    edges = np.unique(pooled[np.arange(1, count) * len(pooled) // count])
    # A value on an edge has a bin of its own, so that a point mass is kept apart.
    both = np.array([first, second])
    bins = np.searchsorted(edges, both, "left") + np.searchsorted(edges, both, "right")
    is_even, errs = np.arange(size) % 2 == 0, np.zeros((2, size), bool)
    for half in (is_even, ~is_even):
        ours, theirs = (np.bincount(x[~half], minlength=2 * len(edges) + 1) for x in bins)
        errs[:, half] = (ours > theirs)[bins[:, half]] != np.array([[True], [False]])
    rates, errors = trials.proportion(errs.T, 0.0)
    # Each half judges the other, which can double the variance.
    return min(float(rates.sum()), 1.0), float(np.sqrt(2) * np.hypot(*errors))


def _least(parts: pd.DataFrame) -> str:
    """Name the part whose predictions overlap least, if they clearly differ."""
    clear = parts[parts["overlap"] + _CLEAR * parts["se"] < 1]
    # A single part says where the theories differ, but only if the parts are not all alike.
    single = parts[parts["kind"] != SUMMARY]
    stands_out = single["overlap"].max() - single["overlap"].min() > 2 * _CLEAR * single["se"].max()
    chosen = single if stands_out else clear
    return str(chosen["observation"][chosen["overlap"].idxmin()]) if len(chosen) else ""


def _verdict(table: pd.DataFrame, observations: pd.DataFrame) -> Iterator[str]:
    if table.empty:
        yield "There is only one theory, so there is nothing to part."
    for (a, b), value, se, is_confused, place in table.head(_MOST_PAIRS).itertuples():
        is_close = abs(value - ALIKE) < 2 * se
        can = f"{'probably ' * is_close}{'cannot' if is_confused else 'can'} part"
        text = (
            f"This study {can} {a!r} from {b!r}: their predictions overlap by {value:.0%} ± "
            f"{se:.1%}, so the true one would be ahead {1 - value / 2:.0%} of the time."
        )
        if place:
            own = observations["overlap"][a, b, place]
            text += f" They differ most in {place}, where they overlap by {own:.0%}."
        elif value + _CLEAR * se < 1:
            text += " No part shows a clear difference alone: it takes the observations together."
        yield text
    if len(rest := table.iloc[_MOST_PAIRS:]):
        yield f"It cannot part {rest['confused'].sum()} of the other {len(rest)} pairs. See .table."
