"""Every method side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_theories.analysis import agreement
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.method_totals import theory_rows
from pymc_theories.comparison.workers import Workers
from pymc_theories.density.audit import Potentials
from pymc_theories.density.graph import ModelGraph
from pymc_theories.engine.method_rows import METHODS, Row, fit_label, model_rows
from pymc_theories.engine.methods import check_settings
from pymc_theories.errors import suggestion
from pymc_theories.estimators.base import Effort
from pymc_theories.progress import progress_bar
from pymc_theories.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Result):
    """What each method gives, and what that shows.

    Attributes
    ----------
    table : DataFrame
        By method, or by theory and method: ``log_evidence``, ``se``, ``kind``, ``seconds``, any
        ``doubt``, and the ``gap`` by which the row lies below the pooled sampling estimates.
    ranking : DataFrame or None
        For several theories, by method: their ``order``, and whether the method ``changes_ranking``
        by putting in reverse a pair that sampling tells apart.
    verdict : str
    doubt : str or None
        Why the sampling estimates cannot be trusted, if they cannot. The other rows are judged
        against those, so their ``kind`` and ``doubt`` in the table qualify only themselves.
    """

    table: pd.DataFrame
    ranking: pd.DataFrame | None
    verdict: str
    doubt: str | None = None

    _plot = "plot_crosscheck"


def crosscheck(
    model: pm.Model | Mapping[str, pm.Model] | ComparisonSummary | None = None,
    *,
    fits: Any = None,
    tolerance: float = 0.02,
    potentials: Potentials = None,
    budget: float | None = None,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> CrossCheck:
    """Compute an evidence by SMC, bridge sampling, Laplace and both ELBOs, and compare them.

    A method that fails or does not apply leaves a row with its ``doubt``; it raises nothing.

    Parameters
    ----------
    model : pymc.Model, mapping of them, or Comparison, optional
        By default the model in context. Given several models or what `compare` returned, the
        verdict also says whether a cheap method would have changed the ranking.
    fits : optional
        Results of ``pm.sample``, ``pm.sample_smc`` or ``pm.fit`` to add as rows: one, a list, or a
        mapping from label to fit. For several models, a mapping from each one's name to these.
    tolerance : float
        The standard error to reach for each model, or for each unit of a comparison.
    potentials, budget, random_seed, progressbar
        As for `evidence`.
    executor : optional
        As for `compare`. It spreads the units of a comparison.

    Returns
    -------
    CrossCheck
    """
    check_settings("auto", tolerance, budget)
    effort, workers, rng = (
        Effort(tolerance, budget),
        Workers(executor),
        np.random.default_rng(random_seed),
    )
    if isinstance(model, ComparisonSummary):
        if fits is not None or potentials is not None:
            raise ValueError(
                "A comparison takes no fits= or potentials=. Pass a mapping of its models instead."
            )
        return _of_several(_comparison_rows(model, effort, workers, rng, progressbar))
    if not isinstance(model, Mapping):
        graph = ModelGraph.of(pm.modelcontext(model))
        with progress_bar("Cross-check", None, progressbar):
            table = _table(model_rows(graph, _labelled(fits), effort, potentials, rng))
        return CrossCheck(table, None, "\n".join(agreement.findings(table)), agreement.doubt(table))
    graphs, rows = {name: ModelGraph.of(x) for name, x in model.items()}, {}
    if not graphs or not isinstance(fits or {}, Mapping):
        raise ValueError(
            "Give one or more models by name, and fits= as a mapping from those names."
        )
    for name in (name for name in fits or {} if name not in graphs):
        raise ValueError(
            f"fits names {name!r}, which is not among the models. {suggestion(name, graphs)}"
        )
    with progress_bar("Cross-check", len(graphs), progressbar) as advance:
        for name, graph in graphs.items():
            own = (
                {k: x for k, x in potentials.items() if k in graph.potentials}
                if isinstance(potentials, Mapping)
                else potentials
            )
            rows[name] = model_rows(graph, _labelled((fits or {}).get(name)), effort, own, rng)
            advance(1)
    return _of_several(rows)


def _labelled(fits: Any) -> dict[str, Any]:
    if not isinstance(fits, dict):
        listed, fits = (
            [] if fits is None else fits if isinstance(fits, list | tuple) else [fits],
            {},
        )
        for i, fit in enumerate(listed):
            label = fit_label(fit)
            fits[f"{label} {i + 1}" if label in fits else label] = fit
    for label in (label for label in fits if label in ("auto", *METHODS)):
        raise ValueError(f"{label!r} labels one of our own rows. Give that fit another label.")
    return fits


def _comparison_rows(
    result: ComparisonSummary,
    effort: Effort,
    workers: Workers,
    rng: np.random.Generator,
    progressbar: bool,
) -> dict[str, dict[str, Row]]:
    fitter, table, rows = result._fitted.fitter, result.table, {}
    whole = effort.tolerance * np.sqrt(fitter.settings.units)
    settings = replace(
        fitter.settings, tolerance=whole, budget=effort.budget, seed=int(rng.integers(2**63))
    )
    with progress_bar("Cross-check", len(table) * len(METHODS), progressbar) as advance:
        for theory in sorted(
            fitter.plan.theories, key=lambda theory: table.index.get_loc(theory.name)
        ):
            own = table.loc[theory.name]
            rows[theory.name] = theory_rows(fitter, theory, settings, workers, advance)
            if all(fitter.settings.method_in(study) == "auto" for study in fitter.plan.studies):
                doubt = "a unit is doubtful" if own["doubtful"] else ""
                rows[theory.name]["auto"] = {
                    **own[["log_evidence", "se", "kind"]],
                    "seconds": np.nan,
                    "doubt": doubt,
                }
    return rows


def _table(rows: Mapping[str, Row]) -> pd.DataFrame:
    return agreement.with_gaps(
        pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis("method")
    )


def _of_several(rows: Mapping[str, Mapping[str, Row]]) -> CrossCheck:
    tables = {name: _table(own) for name, own in rows.items()}
    table = pd.concat(tables, names=["theory"])
    ranking = agreement.rankings(table)
    lines = agreement.ranking_findings(table, ranking) if len(tables) > 1 else []
    lines += [f"{name!r}: {' '.join(agreement.findings(own))}" for name, own in tables.items()]
    doubts = [f"{name!r}: {x}" for name, own in tables.items() if (x := agreement.doubt(own))]
    return CrossCheck(table, ranking, "\n".join(lines), " ".join(doubts) or None)
