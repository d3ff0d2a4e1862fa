"""Predictive accuracy beside the evidence: LOO, AIC and BIC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_theories.analysis.loo import loo
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.fitted import Fitted
from pymc_theories.comparison.plan import Run
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import sources
from pymc_theories.density.forward import Forward
from pymc_theories.display import Tabled, caveat, caveat_text
from pymc_theories.engine.priors import check_visible
from pymc_theories.errors import quoted
from pymc_theories.estimators import likelihood

_BEST = {
    "evidence": ("log_evidence", -1),
    "LOO": ("elpd_loo", -1),
    "AIC": ("aic", 1),
    "BIC": ("bic", 1),
}


@dataclass(frozen=True, eq=False, repr=False)
class Criteria(Tabled):
    """The evidence, and three measures of how well each theory would predict.

    Attributes
    ----------
    table : DataFrame
        By theory, best evidence first. ``elpd_loo`` is the leave-one-out expected log predictive
        density, where higher is better; ``loo_mcse`` is its numerical error, and ``loo_se`` that
        over other data. ``refitted`` counts the observations that were left out by a fit of their
        own, and ``bad_k`` those whose weights failed and that could not be; with any of those, LOO
        is unreliable. ``aic`` and ``bic`` are on the deviance scale, where lower is better.
    verdict : str
        Whether they rank the theories alike.
    """

    table: pd.DataFrame
    verdict: str

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.2f}'.format)}\n{self.verdict}"


def criteria(fitted: Fitted, ranked: pd.DataFrame) -> Criteria:
    """Compute the criteria for each theory of a live comparison."""
    engine, rows = fitted.engine, {}
    for i, theory in enumerate(engine.plan.theories):
        for run in engine.runs_of(theory):
            for problem in engine.prepared[run].problems:
                check_visible(problem.density.audit)
        maxima = {run: _maximised(fitted, run) for run in engine.runs_of(theory)}
        sums = [sum(maxima[run] for run in engine.uses[b]) for b in fitted.totals.branches_of(i)]
        # A hedge is scored by whichever of its branches each criterion prefers.
        height, count, penalty = np.array(sums).T
        aic, bic = 2 * count - 2 * height, penalty - 2 * height
        rows[theory.name] = loo(fitted, i) | {
            "parameters": count[aic.argmin()],
            "aic": aic.min(),
            "bic": bic.min(),
        }
    table = ranked[["log_evidence", "se"]].join(pd.DataFrame.from_dict(rows, orient="index"))
    table = table.join(ranked[["kind", "doubtful"]])
    return Criteria(table, _verdict(table))


def _maximised(fitted: Fitted, run: Run) -> np.ndarray:
    """Sum, over a run's separate fits, the greatest log likelihood, k, and k log n."""
    prepared, total = fitted.engine.prepared[run], np.zeros(3)
    problems = prepared.problems
    if isinstance(prepared, Coupled):
        problems = [JointModel.of(prepared.tied).problem()]
    for problem in problems:
        density, graph = problem.density, problem.density.audit.graph
        if any(is_discrete(site.rv) for site in density.audit.sites):
            return np.full(3, np.nan)
        direct = set(sources(graph.observed.values(), stop=set(graph.latent.values())))
        count = len(density.columns(lambda block, direct=direct: block.site.rv in direct))  # type: ignore[misc]
        forward = Forward(density.template, graph)
        for batch in problem.batches(range(len(density))):
            rngs = [fitted.engine.settings.stream(run.stream(), "maximum", i) for i in batch]
            with np.errstate(all="ignore"):
                heights = likelihood.maximum(density.take(batch), rngs)
            sizes = [sum(x.size for x in forward.observed(i).values()) for i in batch]
            total += heights.sum(), count * len(batch), count * np.log(sizes).sum()
    return total


def _verdict(table: pd.DataFrame) -> str:
    orders: dict[tuple[str, ...], list[str]] = {}
    for label, (column, sign) in _BEST.items():
        if table[column].notna().all() and not (label == "LOO" and table["bad_k"].any()):
            orders.setdefault(
                tuple((sign * table[column]).sort_values(kind="stable").index), []
            ).append(label)
    lines = [
        f"By {', '.join(labels)}: {' > '.join(map(repr, order))}."
        for order, labels in orders.items()
    ]
    if len(orders) > 1:
        lines.insert(
            0,
            (
                "The criteria rank the theories differently. Evidence asks which theory, prior "
                "included, foresaw these data; LOO and AIC ask which, once fitted, would predict "
                "more."
            ),
        )
    elif any(len(labels) > 1 for labels in orders.values()):
        lines.insert(0, "The criteria rank the theories alike.")
    if bad := table.index[table["bad_k"] > 0].tolist():
        lines.append(
            f"LOO is unreliable for {quoted(bad)}, so it ranks nothing: some observations have a "
            "high Pareto k or too few effective draws, and could not be refitted."
        )
    if lacking := table.index[table["aic"].isna()].tolist():
        lines.append(
            f"{quoted(lacking)} has a discrete parameter, no fit, or a likelihood with no maximum, "
            "so it has no AIC or BIC."
        )
    return "\n".join(lines) + caveat_text(caveat(table))
