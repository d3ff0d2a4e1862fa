"""Whether a fitted theory gives the choices and the whole distribution of their times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.totals import choose
from pymc_theories.files import PathLike
from pymc_theories.planning.batches import Controls
from pymc_theories.planning.columns import mechanisms_of
from pymc_theories.planning.falsification import check_level, overall_findings, replicated
from pymc_theories.planning.trials import proportion
from pymc_theories.results import Result

QUANTILES = {f"{x:.0%} quantile": x for x in (0.1, 0.3, 0.5, 0.7, 0.9)}
_FEWEST_TRIALS = 10
"""Fewer trials do not reach their first and last quantiles."""


@dataclass(frozen=True, eq=False, repr=False)
class QuantileProbabilities(Result):
    """Each response's probability and quantiles of time, beside each fitted theory's simulations.

    Attributes
    ----------
    table : DataFrame
        By theory, best evidence first. ``worst`` names the statistic that lies furthest from the
        simulations, by ``z`` of their standard deviations. ``p`` is the chance that any statistic
        lies so far, and the theory is ``falsified`` if that is below alpha.
    statistics : DataFrame
        By theory, condition, response and statistic: the ``observed`` value, and the simulations'
        ``mean`` and central interval from ``lower`` to ``upper``.
    verdict : str
    """

    table: pd.DataFrame
    statistics: pd.DataFrame
    verdict: str
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_quantile_probabilities"


def quantile_probabilities(
    result: ComparisonSummary,
    study: str | None = None,
    *,
    alpha: float = 0.05,
    simulations: int = 400,
    keep_fitted: bool | str | Sequence[str] = True,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> QuantileProbabilities:
    """Test each fitted theory of a `paradigms.Diffusion` study on its choices and their times.

    The statistics are each response's probability in each condition, and five quantiles of its
    times if it has ten trials or more. They pool the trials of all the units. One test covers them
    all, by the largest standardised gap.

    Parameters
    ----------
    result : Comparison
    study : str, optional
    alpha : float
        The level of each theory's test, and of the intervals.
    simulations, max_hours, executor, checkpoint, random_seed, progressbar
        As for `falsify`.
    keep_fitted : bool, str or list of str
        By default the fitted people are simulated again. False draws new ones, whose differences
        make the test far more lenient.

    Returns
    -------
    QuantileProbabilities

    References
    ----------
    Ratcliff (2001). Putting noise into neurophysiological models of simple decision making. Nature
    Neuroscience 4.

    Westfall & Young (1993). Resampling-Based Multiple Testing.
    """
    if not isinstance(result, ComparisonSummary):
        raise TypeError("quantile_probabilities takes what compare returned.")
    check_level(alpha, simulations)
    controls = Controls(
        max_hours=max_hours,
        executor=executor,
        checkpoint=checkpoint,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    plan = result._fitted.fitter.plan
    chosen = plan.studies[choose("study", study, result.studies)]
    readers = [x.trials for x in mechanisms_of(chosen, plan.theories) if hasattr(x, "trials")]
    if not (readers := [x for x in readers if callable(x)]):
        raise TypeError(
            f"Study {chosen.name!r} is not of a paradigms.Diffusion, so nothing says where its "
            "response times are. Give pmt.falsify a statistic of your own."
        )
    effect = partial(_statistics, readers[0])
    simulated, _, notes = replicated(
        result, effect, study, simulations, keep_fitted, None, controls
    )
    observed = effect(dict(chosen.units)).rename_axis(["condition", "response", "statistic"])
    names = list(simulated.columns.unique("theory"))
    draws = [
        simulated.xs(x, axis=1, level="theory").set_axis(observed.index, axis=1) for x in names
    ]
    table = pd.DataFrame(
        [_tested(x, observed, alpha) for x in draws], pd.Index(names, name="theory")
    )
    statistics = pd.concat([_summary(x, observed, alpha) for x in draws], keys=table.index)
    lines = overall_findings(table["falsified"])
    lines += [
        f"{name!r} is furthest from the data on the {row['worst']}, by {abs(row['z']):.1f} "
        f"standard deviations (p = {row['p']:.2g} ± {row['p_se']:.1g})."
        for name, row in table.iterrows()
    ]
    verdict = "\n".join(lines + notes)
    return QuantileProbabilities(table, statistics, verdict, result.doubt, result.is_approximate)


def _statistics(read: Callable[[Any], pd.DataFrame], data: Any) -> pd.Series:
    trials = pd.concat(map(read, data.values())) if isinstance(data, dict) else read(data)
    found: dict[tuple[Any, ...], float] = {}
    for condition, own in trials.groupby("condition", observed=True):
        for response, times in own.groupby("response", observed=False)["rt"]:
            found[condition, response, "probability"] = len(times) / len(own)
            if len(times) >= _FEWEST_TRIALS:
                values = zip(QUANTILES, np.quantile(times, [*QUANTILES.values()]), strict=True)
                found |= {(condition, response, name): x for name, x in values}
    return pd.Series(found)


def _summary(draws: pd.DataFrame, observed: pd.Series, alpha: float) -> pd.DataFrame:
    columns = {"observed": observed, "mean": draws.mean(), "mean_se": draws.sem()}
    ends = {"lower": draws.quantile(alpha / 2), "upper": draws.quantile(1 - alpha / 2)}
    return pd.DataFrame(columns | ends)


def _tested(draws: pd.DataFrame, observed: pd.Series, alpha: float) -> dict[str, Any]:
    # The data count as one more draw, which keeps the test exact and p above zero.
    both = pd.concat([observed.to_frame().T, draws], ignore_index=True)
    largest = ((both - both.mean()) / both.std()).abs().max(axis=1).fillna(0).to_numpy()
    z = ((observed - draws.mean()) / draws.std()).fillna(0)
    condition, response, statistic = worst = z.index[z.abs().argmax()]
    p = (largest >= largest[0]).mean()
    return {
        "worst": f"{statistic} of the response {response!r} ({condition})",
        "z": z[worst],
        "p": p,
        "p_se": proportion(largest[1:] >= largest[0], 0.0)[1],
        "falsified": p < alpha,
    }
