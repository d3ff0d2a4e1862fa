"""Many theories from one fit of a study's full model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

from pymc_theories.analysis import effect_maps, ranking
from pymc_theories.analysis.gaussian_reduction import combinations_text
from pymc_theories.analysis.nested_models import COLUMNS, ReducedModels
from pymc_theories.analysis.probabilities import posterior_probabilities, probability_se
from pymc_theories.checkpoint import Seed, digest, resume
from pymc_theories.comparison import checks, fingerprints, record
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.options import Options, fit_plan
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import pooling_text
from pymc_theories.comparison.run_fits import stream
from pymc_theories.comparison.study import Study, as_study
from pymc_theories.comparison.totals import Total, Totals, mix
from pymc_theories.comparison.workers import Advance, Task, Workers
from pymc_theories.errors import Unreliable, quoted
from pymc_theories.estimators.base import Effort
from pymc_theories.files import PathLike
from pymc_theories.progress import progress_bar
from pymc_theories.results import Result, checked
from pymc_theories.theory.predictions import Absent, Present
from pymc_theories.theory.theory import Theory

MOST_EFFECTS = 16
_MOST_SEPARATE = 8


@dataclass(frozen=True, eq=False, repr=False)
class Reduced(Result):
    """Theories, or combinations of effects, scored from one fit.

    Attributes
    ----------
    table : DataFrame
        Best first, with the columns of a comparison's. ``unchecked`` is the log evidence by
        reduction alone, and ``refitted`` counts the units where that could not be corrected.
    inclusion : DataFrame or None
        After a search, by effect: the ``probability`` that it is on, and the ``log_bf`` of on over
        off, with their errors.
    verdict : str
    """

    table: pd.DataFrame
    inclusion: pd.DataFrame | None
    verdict: str
    doubt: str | None = None
    is_approximate: bool = False

    _most_rows = 12

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        hidden = ["evidence_against", *["kind", "doubtful"] * (not self.caveat)]
        return {"": self.table.drop(columns=hidden, errors="ignore"), "Inclusion:": self.inclusion}


def reduce(
    theories: Iterable[Theory],
    study: Study | pm.Model,
    *,
    check: bool = True,
    tolerance: float = 0.05,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Reduced:
    """Score many theories by Bayesian model reduction, from one fit of the study's own model.

    Reduction serves a theory that fixes effects with normal priors, or gives them other normal
    priors. Any other theory is fitted as by `compare`.

    Parameters
    ----------
    theories : list of Theory
    study : Study or pymc.Model
    check : bool
        Whether to correct each result by importance sampling, and to refit where that fails.
        Without it, a result can be hundreds of nats off, and is labelled approximate.
    tolerance : float
        The standard error to reach for each theory's total, in nats.
    budget, unreliable, same_data, executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Reduced
    """
    chosen = Options(
        "auto",
        tolerance,
        budget,
        unreliable,
        same_data,
        executor,
        checkpoint,
        random_seed,
        progressbar,
    )
    listed = checks.as_list(theories, Theory, "theories")
    plan = Plan(listed, as_study(study, "study"), None, chosen.same_data)
    _check_predictions(plan, listed)
    plain = [
        theory
        for theory in listed
        if theory.model is None and theory.where is None and not plan.levels[plan.studies[0]]
    ]
    groups = plan.groups(plain[0], plan.studies) if plain else []
    maps: dict[Theory, list[Any]] = {
        theory: [effect_maps.theory_map(theory, group) for group in groups] for theory in plain
    }
    plain = [theory for theory in plain if all(x is not None for x in maps[theory])]
    stacked = {
        group: effect_maps.stacked([{}, *(maps[theory][i] for theory in plain)])
        for i, group in enumerate(groups)
    }
    plain = plain if all(stacked.values()) else []
    found = (
        dict(zip(plain, _scored(plan, stacked, check, chosen)[1:], strict=True)) if plain else {}
    )
    if others := [theory for theory in listed if theory not in found]:
        found |= dict(zip(others, _fitted(others, plan.studies[0], chosen), strict=True))
    values = np.array([found[theory] for theory in listed])
    errors = np.diag(values[:, 1])
    table = ranking.rank(
        list(map(Total, values[:, 0], errors, strict=False)),
        pd.Index([t.name for t in listed], name="theory"),
    )
    table = ranking.best_first(_annotated(table, values))
    return _finished(table, None, ranking.ranking_text(table), plan, chosen)


def search_effects(
    study: Study | pm.Model,
    effects: Sequence[str],
    *,
    check: bool = True,
    tolerance: float = 0.05,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Reduced:
    """Score every on/off combination of some effects, from one fit of the study's own model.

    Parameters
    ----------
    study : Study or pymc.Model
    effects : list of str
        Up to 16 free variables or elements. One that is off has its null value in every unit.
    check, tolerance, budget, unreliable, same_data, executor, checkpoint, random_seed, progressbar
        As for `reduce`.

    Returns
    -------
    Reduced
        Its table has a row for each combination, with a Boolean column for each effect. All start
        equally probable.
    """
    chosen = Options(
        "auto",
        tolerance,
        budget,
        unreliable,
        same_data,
        executor,
        checkpoint,
        random_seed,
        progressbar,
    )
    keys = [effects] if isinstance(effects, str) else list(effects)
    if not 0 < len(set(keys)) == len(keys) <= MOST_EFFECTS:
        raise ValueError(
            f"Name 1 to {MOST_EFFECTS} effects, each once, not {len(keys)}: {quoted(keys)}."
        )
    each = [Theory(f"without {key}", {key: Absent()}) for key in keys]
    everything = Theory("search", dict.fromkeys(keys, Absent()))
    plan = Plan([everything, Theory("full")], as_study(study, "study"), None, False)
    _check_predictions(plan, [everything])
    on = np.indices((2,) * len(keys)).reshape(len(keys), -1).T == 0
    groups = plan.groups(everything, plan.studies)
    maps: dict[Group, list[Any]] = {
        group: [effect_maps.theory_map(theory, group) for theory in each] for group in groups
    }
    if (
        not plan.levels[plan.studies[0]]
        and all(x is not None for own in maps.values() for x in own)
        and all(map(any, maps.values()))
    ):
        values = _scored(
            plan,
            {group: effect_maps.combined(own, ~on) for group, own in maps.items()},
            check,
            chosen,
        )
    elif len(keys) <= _MOST_SEPARATE:
        states: list[Any] = [
            {key: Present() if x else Absent() for key, x in zip(keys, row, strict=True)}
            for row in on
        ]
        values = _fitted([Theory(str(i), x) for i, x in enumerate(states)], plan.studies[0], chosen)
    else:
        raise ValueError(
            "Each combination needs a model of its own here, because the units are tied or an "
            f"effect is discrete, restricted or a parent of another. That allows {_MOST_SEPARATE} "
            "effects; or use pmt.peb."
        )
    best, (value, se) = np.nan_to_num(values[:, 0], nan=-np.inf).argmax(), values[:, :2].T
    known = np.nan_to_num(value, nan=-np.inf)
    probability, probability_error = posterior_probabilities(known, se)
    columns = {
        "log_evidence": value,
        "se": se,
        "log_bf": value - value[best],
        "log_bf_se": np.hypot(se, se[best]) * (np.arange(len(se)) != best),
    }
    table = _annotated(
        pd.DataFrame(columns | {"probability": probability, "probability_se": probability_error}),
        values,
    )
    if taken := [key for key in keys if key in table]:
        raise ValueError(f"The result has its own column {taken[0]!r}. Rename that effect.")
    table = pd.concat([pd.DataFrame(on, columns=keys), table], axis=1).sort_values(
        "log_evidence", ascending=False, kind="stable", ignore_index=True
    )
    sides = np.array([[_mixed(known[x], se[x]) for x in (column, ~column)] for column in on.T])
    odds, error = sides[:, 0, 0] - sides[:, 1, 0], np.hypot(*sides[..., 1].T)
    inclusion = pd.DataFrame(
        {
            "probability": expit(odds),
            "probability_se": probability_se(odds, error),
            "log_bf": odds,
            "se": error,
        },
        pd.Index(keys, name="effect"),
    )
    kept = [key for key, x in zip(keys, on[best], strict=True) if x]
    text = combinations_text(len(on), kept, probability[best])
    return _finished(table, inclusion, text, plan, chosen)


def _mixed(values: np.ndarray, se: np.ndarray) -> tuple[Any, Any]:
    total, shares = mix(values)
    return total, np.linalg.norm(shares * np.nan_to_num(se))


def _check_predictions(plan: Plan, theories: Sequence[Theory]) -> None:
    for theory in theories:
        for run in plan.runs(plan.branches(theory)[0]):
            plan.rewritten(run)


@dataclass(frozen=True, eq=False)
class _Job:
    family: ReducedModels
    effort: Effort
    check: bool

    def __call__(self, unit: int, seed: int, name: Any, advance: Advance) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = self.family.score(unit, self.effort, self.check, stream(seed, name))
        advance(1)
        return found


def _scored(
    plan: Plan, maps: Mapping[Group, Mapping[str, np.ndarray]], check: bool, options: Options
) -> np.ndarray:
    """Sum each model's `COLUMNS` over the units, and add whether each is approximate."""
    count = len(plan.studies[0].units)
    effort = Effort(options.tolerance / np.sqrt(count), options.budget)
    seed, kept = resume(
        options.checkpoint,
        lambda: digest(
            fingerprints.of_plan(plan), fingerprints.of_object(list(maps.values())), effort, check
        ),
        options.random_seed,
    )
    jobs = {group: _Job(ReducedModels.of(group, own), effort, check) for group, own in maps.items()}
    tasks = [
        Task(job, (i, seed, label), label)
        for group, job in jobs.items()
        for i, label in enumerate(group.labels)
    ]
    with progress_bar("Reduction", count if count > 1 else None, options.progressbar) as advance:
        found = np.array(Workers(options.executor, kept).map(tasks, advance))
    totals = found.sum(0)
    totals[:, 1] = np.linalg.norm(found[..., 1], axis=0)
    return np.c_[totals, (totals[:, 3] < count) & (not check)]


def _fitted(theories: Sequence[Theory], study: Study, options: Options) -> np.ndarray:
    """Give `COLUMNS` for theories that need fits of their own, and whether each is approximate."""
    fitter, _ = fit_plan(Plan(theories, study, None, options.same_data), options)
    table = ranking.theory_table(Totals(record.build(fitter)))
    return (
        table.assign(
            unchecked=np.nan, refitted=len(study.units), kind=table["kind"] == "approximate"
        )
        .loc[[t.name for t in theories], [*COLUMNS, "kind"]]
        .to_numpy(float)
    )


def _annotated(table: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    return table.assign(
        unchecked=values[:, 2],
        refitted=values[:, 3].astype(int),
        kind=np.where(values[:, 5], "approximate", "estimate"),
        doubtful=values[:, 4] > 0,
    )


def _finished(
    table: pd.DataFrame, inclusion: pd.DataFrame | None, text: str, plan: Plan, options: Options
) -> Reduced:
    [study] = plan.studies
    lines, worst = [text], (table["unchecked"] - table["log_evidence"]).abs().max()
    if len(study.units) > 1:
        lines.append(f"Pooling: {pooling_text(study.pooling)} ({len(study.units)} units).")
    if (table["kind"] == "approximate").any():
        lines.append(
            "Some values are unchecked approximations, which can be far off where a prior lies "
            "far from the posterior."
        )
    elif np.isfinite(worst):
        lines.append(f"Reduction alone would have been off by up to {worst:.2f} nats.")
    if refitted := (table["refitted"] > 0).sum():
        lines.append(f"{refitted:,} of the {len(table):,} needed fits of their own.")
    lines += plan.notes(study)
    doubts = (
        [f"{n:,} of the {len(table):,} are doubtful."] if (n := table["doubtful"].sum()) else []
    )
    is_approximate = bool((table["kind"] == "approximate").any())
    result = Reduced(
        table, inclusion, "\n".join(lines + doubts), "".join(doubts) or None, is_approximate
    )
    return checked(result, options.unreliable)
