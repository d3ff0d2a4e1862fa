"""Predictive accuracy beside the evidence: LOO, AIC and BIC."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_theories.analysis.cross_validation.loo import loo
from pymc_theories.analysis.cross_validation.partitions import Partition
from pymc_theories.analysis.maximum_likelihood.maxima import Maximum, NoMaximumError, maximum
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.analysis.unit_effects import UnitEffects
from pymc_theories.comparison.fitted_models import FittedModels
from pymc_theories.display import caveat_text
from pymc_theories.engine.prior_draws import check_visible
from pymc_theories.errors import quoted
from pymc_theories.results import Result

_BEST = {
    "evidence": ("log_evidence", -1),
    "LOO": ("elpd_loo", -1),
    "AIC": ("aic", 1),
    "BIC": ("bic", 1),
}
_MAXIMUM_COLUMNS = ("parameters", "aic", "bic", "laplace_error")
_VISIBLE = 0.005
"""A smaller error does not show in a printed table."""
_ROUNDING = 1e-5
"""Finite differences leave less than this where Laplace's method is exact."""


@dataclass(frozen=True, eq=False, repr=False)
class Criteria(Result):
    """The evidence, and three measures of how well each theory would predict.

    Attributes
    ----------
    table : DataFrame
        By theory, best evidence first. ``elpd_loo`` is the leave-one-out expected log predictive
        density, where higher is better; ``loo_mcse`` is its numerical error, and ``loo_se`` that
        over other data. ``refitted`` counts the rows or groups that were left out by a fit of their
        own, and ``bad_k`` those whose weights failed and that could not be; with any of those, LOO
        is doubtful. ``aic`` and ``bic`` are on the deviance scale, where lower is better.
        ``laplace_error`` estimates by how much both are too high, because random effects were
        integrated out by Laplace's method. ``attrs["leave_out"]`` says what LOO left out.
    verdict : str
        Whether they rank the theories alike.
    """

    table: pd.DataFrame
    verdict: str
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_criteria"


def criteria(
    result: ComparisonSummary,
    leave_out: Hashable,
    random_effects: str | Sequence[str] | None,
) -> Criteria:
    """Compute the criteria for each theory of a live comparison."""
    fitted, ranked = result._fitted, result.table
    fitter, rows, refusals = fitted.fitter, {}, dict[str, list[str]]()
    for theory in fitter.plan.theories:
        for run in fitter.runs_of(theory):
            for problem in fitter.prepared[run].problems:
                check_visible(problem.density.audit)
    partition, integrated = Partition.of(fitter.plan, leave_out), dict[str, None]()
    random = UnitEffects.checked(fitter.plan, random_effects)
    if partition.name == "unit":
        result._with_left_out()
    for i, theory in enumerate(fitter.plan.theories):
        rows[theory.name] = loo(fitted, i, partition)
        try:
            branches = _maxima(fitted, i, random)
        except NoMaximumError as error:
            refusals.setdefault(str(error), []).append(theory.name)
            rows[theory.name] |= dict.fromkeys(_MAXIMUM_COLUMNS, np.nan)
            continue
        # A hedge is scored by whichever of its branches each criterion prefers.
        best = min(branches, key=lambda x: x.count - x.height)
        aic, bic = 2 * (best.count - best.height), min(x.penalty - 2 * x.height for x in branches)
        values = float(best.count), aic, bic, 2 * best.error if abs(best.error) > _ROUNDING else 0.0
        rows[theory.name] |= dict(zip(_MAXIMUM_COLUMNS, values, strict=True))
        integrated |= {name: None for branch in branches for name in branch.integrated}
    table = ranked[["log_evidence", "se"]].join(pd.DataFrame.from_dict(rows, orient="index"))
    table = table.join(ranked[["kind", "doubtful"]])
    table.attrs["leave_out"] = partition.name
    lines = [
        *_rankings(table),
        *_loo_notes(table, partition, bool(integrated), fitter.is_improper),
        *_maximum_notes(table, list(integrated), refusals),
        *random.notes(),
    ]
    failed = table.index[table["bad_k"] > 0].tolist()
    doubt = result.doubt or (f"LOO's weights failed for {quoted(failed)}." if failed else None)
    return Criteria(
        table, "\n".join(lines) + caveat_text(result.caveat), doubt, result.is_approximate
    )


def _maxima(fitted: FittedModels, theory: int, random: UnitEffects) -> list[Maximum]:
    """Maximise each of a theory's branches."""
    fitter, numbers = fitted.fitter, list(fitted.fitter.results)
    runs = fitter.runs_of(fitter.plan.theories[theory])
    found = {run: maximum(fitted.run_draws(numbers.index(run)), random) for run in runs}
    return [
        sum((found[run] for run in fitter.uses[branch]), Maximum())
        for branch in fitted.totals.branches_of(theory)
    ]


def _order(scores: pd.Series) -> tuple[str, ...]:
    return tuple(scores.sort_values(kind="stable").index)


def _unsettled(table: pd.DataFrame) -> list[str]:
    """Name the criteria whose order the error of Laplace's method could change."""
    return [
        label
        for label, scores in (("AIC", table["aic"]), ("BIC", table["bic"]))
        if _order(scores) != _order(scores - table["laplace_error"])
    ]


def _rankings(table: pd.DataFrame) -> list[str]:
    orders: dict[tuple[str, ...], list[str]] = {}
    left_out = _unsettled(table) + ["LOO"] * bool(table["bad_k"].any())
    for label, (column, sign) in _BEST.items():
        if table[column].notna().all() and label not in left_out:
            orders.setdefault(_order(sign * table[column]), []).append(label)
    lines = [
        f"By {', '.join(labels)}: {' > '.join(map(repr, order))}."
        for order, labels in orders.items()
    ]
    if len(orders) > 1:
        return [
            "The criteria rank the theories differently. Evidence asks which theory, prior "
            "included, foresaw these data; LOO and AIC ask which, once fitted, would predict more.",
            *lines,
        ]
    is_alike = any(len(labels) > 1 for labels in orders.values())
    return ["The criteria rank the theories alike."] * is_alike + lines


def _loo_notes(
    table: pd.DataFrame, partition: Partition, has_effects: bool, is_improper: bool
) -> list[str]:
    lines = [f"LOO leaves out {partition.description}."]
    if partition.name == "row" and has_effects:
        lines[0] += (
            " So it predicts more rows of the same subjects; for new subjects, pass leave_out="
            "'unit', or the column or dim that names them."
        )
    if partition.name == "unit" and is_improper and table["elpd_loo"].isna().any():
        lines.append("A new unit's improper prior predicts nothing, so there is no LOO.")
    elif bad := table.index[table["bad_k"] > 0].tolist():
        lines.append(
            f"LOO is doubtful for {quoted(bad)}, so it ranks nothing: some observations have a "
            "high Pareto k or too few effective draws, and could not be refitted."
        )
    return lines


def _maximum_notes(
    table: pd.DataFrame, integrated: list[str], refusals: Mapping[str, list[str]]
) -> list[str]:
    lines, error = [], table["laplace_error"].abs().max()
    if integrated:
        lines.append(
            f"AIC and BIC integrate out the random effects {quoted(integrated)}, and do not count "
            "them."
        )
    if error > _VISIBLE:
        lines[0] += f" That is by Laplace's method, whose error here is up to about {error:.2g}."
    if unsettled := _unsettled(table):
        lines.append(f"That error could change the order by {' and '.join(unsettled)}.")
    return lines + [
        f"There is no AIC or BIC for {quoted(names)}: {why}." for why, names in refusals.items()
    ]
