"""Whether a fitted theory can produce the effect of interest at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, override

import numpy as np
import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.analysis.unit_effects import UnitEffects
from pymc_theories.checkpoint import Seed, digest
from pymc_theories.comparison import fingerprints
from pymc_theories.comparison.totals import choose
from pymc_theories.errors import check_count, quoted
from pymc_theories.files import PathLike
from pymc_theories.planning.batches import Batches, Controls, Request
from pymc_theories.planning.new_subjects import Renewal, check_kept, renewal_notes
from pymc_theories.planning.replicates import Posterior, Replicates
from pymc_theories.planning.trials import proportion
from pymc_theories.results import Result

_SHOWN = ["observed", "mean", "lower", "upper", "produces", "p", "falsified"]


@dataclass(frozen=True, eq=False, repr=False)
class Falsification(Result):
    """An effect in the data, beside that effect in each fitted theory's simulations.

    Attributes
    ----------
    table : DataFrame
        By effect and theory, best evidence first. The simulations have a ``mean``, and a central
        interval from ``lower`` to ``upper``. ``direction`` is their share on the ``observed`` side
        of the null value, and the theory ``produces`` the effect if that is at least 1 - alpha.
        ``p`` is the two-sided chance of a value as extreme as the observed, and the theory is
        ``falsified`` if that is below alpha.
    simulated : DataFrame
        Every simulated value, in a column for each effect and theory.
    verdict : str
    """

    table: pd.DataFrame
    simulated: pd.DataFrame
    verdict: str
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_falsification"

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {"": self.table[_SHOWN]}


def falsify(
    result: ComparisonSummary,
    effect: Callable[[Any], Any],
    study: str | None = None,
    *,
    null: float = 0.0,
    alpha: float = 0.05,
    simulations: int = 1000,
    keep_fitted: bool | str | Sequence[str] = False,
    random_effects: str | Sequence[str] | None = None,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Falsification:
    """Simulate each fitted theory, and test whether it could have produced an observed effect.

    This is an absolute test: it can reject the winner of a comparison, or every theory. Each
    simulation has new subjects: the group's parameters come from the posterior, and the random
    effects, of `Varying` or inside one model, are drawn afresh given those. A parameter that is
    pooled "independent" has no fitted group, so each unit keeps its own posterior for it.

    Parameters
    ----------
    result : Comparison
        As `compare` returned it.
    effect : callable
        From a study's whole data, in the form in which they were given, to a number or a mapping
        of named numbers. If the study is a bare model, it gets a dict of the observed values.
    study : str, optional
    null : float
        The value of the effect when there is none.
    alpha : float
        The level of each test. It is not corrected for the number of effects.
    simulations : int
        How many to run under each theory.
    keep_fitted : bool, str or list of str
        True simulates the fitted subjects again. Names keep only those random effects, such as
        ``"1|item"``, or ``"slope_unit"`` for a `Varying` effect.
    random_effects : str or list of str, optional
        The variables inside the models that are effects of subjects or items, or ``[]`` for
        none. By default they are read from the models. A `Varying` effect is always random.
    max_hours : float
        As for `information_gain`.
    executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Falsification

    Raises
    ------
    ValueError
        If `keep_fitted` or `random_effects` names no such variable.
    InvalidModelError
        If a model feeds its outcomes back in, and has no ``simulate=``.

    References
    ----------
    Palminteri, Wyart & Koechlin (2017). The importance of falsification in computational
    cognitive modeling. Trends in Cognitive Sciences 21.
    """
    if not isinstance(result, ComparisonSummary) or not callable(effect):
        raise TypeError("falsify takes what compare returned, and then a function of the data.")
    check_level(alpha, simulations)
    controls = Controls(
        max_hours=max_hours,
        executor=executor,
        checkpoint=checkpoint,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    simulated, observed, notes = replicated(
        result, effect, study, simulations, keep_fitted, random_effects, controls
    )
    columns = simulated.columns
    for name, value in observed.items():
        if (simulated[name] == value).all(axis=None):
            raise ValueError(
                f"{name!r} is the same in every simulation as in the data, so it does not read "
                "the simulated outcomes. Compute it from the column that the model observes, not "
                "from one derived earlier."
            )
    table = pd.DataFrame(
        [_tested(simulated[key].to_numpy(), observed[key[0]], null, alpha) for key in columns],
        columns,
    )
    verdict = "\n".join(_findings(table, simulations) + notes)
    return Falsification(table, simulated, verdict, result.doubt, result.is_approximate)


def check_level(alpha: float, simulations: int) -> None:
    """Refuse a level that is none, or that so few simulations cannot reach."""
    if not (isinstance(alpha, Real) and 0 < alpha < 0.5):
        raise ValueError(f"alpha must lie between 0 and 0.5, not {alpha!r}.")
    check_count("simulations", simulations, int(np.ceil(2 / alpha)))


def replicated(
    result: ComparisonSummary,
    effect: Callable[[Any], Any],
    study: str | None,
    simulations: int,
    keep_fitted: bool | str | Sequence[str],
    random_effects: str | Sequence[str] | None,
    controls: Controls,
) -> tuple[pd.DataFrame, dict[str, float], list[str]]:
    """Measure an effect in each theory's simulations and in the data, and say what was redrawn."""
    keep = [keep_fitted] if isinstance(keep_fitted, str) else keep_fitted
    if not isinstance(keep, bool | list | tuple):
        raise TypeError(f"keep_fitted takes True, False or names of variables, not {keep!r}.")
    fitter, ranked = result._fitted.fitter, result.table
    names, index = (
        ranked.index[np.isfinite(ranked["log_evidence"])].tolist(),
        choose("study", study, result.studies),
    )
    if not names:
        raise ValueError(
            "No theory has a posterior to simulate from. See the comparison's verdict."
        )
    chosen = fitter.plan.studies[index]
    controls.check_count(simulations * len(names) * len(chosen.units))
    random = UnitEffects.checked(fitter.plan, random_effects)
    branches = [_posteriors(result, name, index, keep, random) for name in names]
    renewals = [renewal for own in branches for _, renewal in own]
    check_kept(keep, renewals)
    job = Replicates(fitter.plan, chosen, [[x for x, _ in own] for own in branches], effect)
    observed = job.measure(job.real) if job.sources else {}
    if unknown := [name for name, value in observed.items() if not np.isfinite(value)]:
        raise ValueError(
            f"{quoted(unknown)} is not a finite number in the real data. Check the effect's "
            "function."
        )

    def fingerprint() -> str:
        parts = effect, [theory.simulate for theory in fitter.plan.theories], ranked["log_evidence"]
        redrawn = [sorted(own) for x in renewals for own in x.redrawn.values() if own]
        plan = fingerprints.of_plan(fitter.plan)
        return digest(plan, index, fingerprints.of_object(parts), *redrawn)

    is_closed = any(own[0].simulator for own in job.sources)
    chunk = int(np.clip((1000 if is_closed else 50_000) // len(chosen.units), 1, 100))
    request = Request(job, "replicates", names, simulations, chunk)
    [results] = Batches("Falsification", controls, fingerprint).run([request])
    columns = pd.MultiIndex.from_product([list(observed), names], names=["effect", "theory"])
    simulated = pd.DataFrame(
        np.stack([x["values"] for x in results], -1).reshape(simulations, -1), columns=columns
    )
    notes = renewal_notes(renewals) + random.notes()
    if result.caveat:
        notes.append(
            "Some of the posteriors are approximate or doubtful, as the comparison's verdict says."
        )
    return simulated, observed, notes


def _posteriors(
    result: ComparisonSummary,
    name: str,
    study: int,
    keep: bool | Sequence[str],
    random: UnitEffects,
) -> list[tuple[Posterior, Renewal]]:
    """Give each branch's draws of the variables that a replicate does not draw afresh."""
    fitted, found = result._fitted, []
    totals, fitter = fitted.totals, fitted.fitter
    branches = totals.branches_of(totals.theories.get_loc(name))
    for branch, share in zip(*fitted.weigh(branches, 0.0, "posterior"), strict=True):
        run_draws = fitted.run_draws(fitted.run_at(branch, totals.edges[study]))
        shared = fitter.results[run_draws.run].shared
        renewal = Renewal.of(random, run_draws, shared, fitter.plan.studies[study], keep)
        draws = {
            unit[1]: {
                name: x
                for name, x in run_draws.parameters(unit).items()
                if name not in renewal.redrawn[unit[1]]
            }
            for unit in fitted.units[totals.span(study)]
        }
        found.append((Posterior(share, run_draws.prepared, draws, fitter.settings.draws), renewal))
    return found


def _tested(values: np.ndarray, observed: float, null: float, alpha: float) -> dict[str, Any]:
    values = values[np.isfinite(values)]
    if len(values) < 2:
        raise ValueError(
            "The effect is NaN in nearly every simulation. Make it a number for any outcomes."
        )
    tails = np.stack([values >= observed, values <= observed], -1)
    tail = tails[:, tails.sum(0).argmin()]
    # The observed value counts as one more draw, so that p is never 0.
    p = min(2 * (tail.sum() + 1) / (len(values) + 1), 1.0)
    direction, direction_se = proportion(np.sign(values - null) == np.sign(observed - null), 0.0)
    lower, upper = np.quantile(values, [alpha / 2, 1 - alpha / 2])
    return {
        "observed": observed,
        "mean": values.mean(),
        "mean_se": values.std(ddof=1) / np.sqrt(len(values)),
        "lower": lower,
        "upper": upper,
        "direction": direction,
        "direction_se": direction_se,
        "produces": direction >= 1 - alpha,
        "p": p,
        "p_se": 2 * proportion(tail, 0.0)[1],
        "falsified": p < alpha,
        "simulations": len(values),
    }


def overall_findings(failed: pd.Series) -> list[str]:
    """Say what it means that these theories are falsified. The best by evidence comes first."""
    lines = []
    if failed.iloc[0] and len(failed) > 1:
        lines.append(f"{failed.index[0]!r} wins on evidence, and is falsified all the same.")
    if failed.all():
        lines.append("Every theory is falsified.")
    elif not failed.any():
        lines.append("No theory is falsified.")
    return lines


def _findings(table: pd.DataFrame, simulations: int) -> list[str]:
    lines = overall_findings(table["falsified"].groupby("theory", sort=False).any())
    for (effect, theory), row in table.iterrows():  # type: ignore[misc]
        what = "the effect" if effect == "effect" else repr(effect)
        lines.append(
            f"{theory!r} {'produces' if row['produces'] else 'does not reliably produce'} {what}; "
            f"the observed {row['observed']:.3g} is {'not ' * row['falsified']}a value that it "
            f"could give ({row['lower']:.3g} to {row['upper']:.3g}, p = {row['p']:.2g} ± "
            f"{row['p_se']:.1g})."
        )
    if (table["simulations"] < simulations).any():
        lines.append("The effect was NaN in some simulations, which are left out.")
    return lines
