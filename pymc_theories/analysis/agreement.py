"""Set the rows of a cross-check against each other, and say what they show."""

from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.engine.methods import REGISTRY
from pymc_theories.errors import quoted

_SAMPLING = tuple(name for name, recipe in REGISTRY.items() if recipe.kind == "estimate")
_NAMES = {"advi": "The mean-field ELBO", "fullrank_advi": "The full-rank ELBO"}
_SLACK = 0.01


def _differs(gap: Any, se: Any) -> Any:
    return abs(gap) > 3 * se + _SLACK


def _sound(table: pd.DataFrame) -> pd.DataFrame:
    return table[
        table.index.isin(_SAMPLING) & (table["doubt"] == "") & table["log_evidence"].notna()
    ]


def reference(table: pd.DataFrame) -> tuple[float, float]:
    """Pool our sound sampling estimates by their precision. Disagreement widens the error."""
    values, errors = _sound(table)[["log_evidence", "se"]].to_numpy(float).T
    if not len(values) or np.isinf(values).any():
        return values.max() if len(values) else np.nan, 0.0
    weights = np.maximum(errors, 1e-9) ** -2
    mean = np.average(values, weights=weights)
    scatter = weights @ np.square(values - mean) / max(len(values) - 1, 1)
    return mean, np.sqrt(max(scatter, 1) / weights.sum())


def with_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Add how far each row of one model lies below the reference."""
    value, se = reference(table)
    # A row that is part of the reference moves with it.
    sign = np.where(table.index.isin(_sound(table).index), -1, 1)
    gaps = {
        "gap": value - table["log_evidence"],
        "gap_se": np.sqrt(abs(table["se"] ** 2 + sign * se**2)),
    }
    return table.assign(**gaps)[["log_evidence", "se", "kind", "gap", "gap_se", "seconds", "doubt"]]


def _disagreement(sound: pd.DataFrame) -> float:
    """Give the widest gap between sampling estimates, or 0 if all agree within their errors."""
    values, errors = sound[["log_evidence", "se"]].to_numpy(float).T
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(values[:, None] - values)
    return gaps.max() if _differs(gaps, np.hypot(errors[:, None], errors)).any() else 0.0


def doubt(table: pd.DataFrame) -> str | None:
    """Say why one model's rows leave its evidence in doubt, if they do."""
    if (sound := _sound(table)).empty:
        return "No sampling estimate is sound."
    if gap := _disagreement(sound):
        return f"The sampling estimates disagree by {gap:.2f} nats."
    bounds = table[(table["kind"] == "lower bound") & (table["doubt"] == "") & (table["gap"] < 0)]
    is_broken = _differs(bounds["gap"], bounds["gap_se"]).any()
    return "A lower bound lies above the sampling estimates." if is_broken else None


def findings(table: pd.DataFrame) -> list[str]:
    """Describe one model's rows."""
    sound = _sound(table)
    if sound.empty:
        lines = ["No sampling estimate is sound, so there is nothing to judge the others by."]
    elif len(sound) == 1:
        lines = [f"Only {sound.index[0]!r} gave a sound sampling estimate, so it is unconfirmed."]
    elif gap := _disagreement(sound):
        lines = [
            f"The sampling estimates DISAGREE, by {gap:.2f} nats. Missed mass lowers an estimate, "
            "so trust none until method='auto' settles it."
        ]
    else:
        lines = ["The sampling estimates agree, at {:.3f} ± {:.2g} nats.".format(*reference(table))]
    for name, row in table.drop(sound.index).iterrows():
        label, is_off = (
            _NAMES.get(str(name), "Laplace" if name == "laplace" else repr(name)),
            _differs(row["gap"], row["gap_se"]),
        )
        where = (
            f"{abs(row['gap']):.2f} ± {row['gap_se']:.2g} nats "
            f"{'below' if row['gap'] >= 0 else 'above'}"
        )
        if row["doubt"]:
            state = (
                "has no value"
                if np.isnan(row["log_evidence"])
                else f"gives {row['log_evidence']:.2f}, but is doubtful"
            )
            lines.append(f"{label} {state}: {row['doubt'].rstrip('.')}.")
        elif np.isnan(row["gap"]):
            continue
        elif not is_off:
            lines.append(f"{label} matches the evidence within error.")
        elif row["kind"] != "lower bound":
            lines.append(f"{label} lies {where} the evidence.")
        elif row["gap"] > 0:
            lines.append(
                f"{label} lies {where} the evidence; that gap is the KL divergence from its "
                "approximation to the posterior."
            )
        else:
            lines.append(
                f"{label} lies {where} the sampling estimate, so a bound is BROKEN: the sampling "
                "has missed mass."
            )
    return lines


def rankings(table: pd.DataFrame) -> pd.DataFrame:
    """Rank the theories by each method, and see if it reverses a pair that sampling tells apart."""
    theories = table.index.unique("theory")
    truth = {name: reference(table.xs(name, level="theory")) for name in theories}
    clear = [
        (a, b)
        for a, b in permutations(theories, 2)
        if truth[a][0] - truth[b][0] > 2 * np.hypot(truth[a][1], truth[b][1])
    ]
    rows = {}
    for method in table.index.unique("method"):
        values = table["log_evidence"].xs(method, level="method").reindex(theories)
        if values.notna().all():
            flipped = tuple((a, b) for a, b in clear if values[b] > values[a])
            rows[method] = tuple(values.sort_values(ascending=False).index), bool(flipped), flipped
    return pd.DataFrame(
        list(rows.values()),
        pd.Index(list(rows), name="method"),
        ["order", "changes_ranking", "reversed"],
    )


def ranking_findings(table: pd.DataFrame, ranked: pd.DataFrame) -> list[str]:
    """Say whether a cheap method would have changed the ranking."""
    if any(_sound(rows.droplevel("theory")).empty for _, rows in table.groupby("theory")):
        return ["Some theory has no sound sampling estimate, so the rankings cannot be judged."]
    lines = [
        (
            f"{method!r} would have CHANGED the ranking: it puts {row['reversed'][0][1]!r} above "
            f"{row['reversed'][0][0]!r}."
        )
        for method, row in ranked[ranked["changes_ranking"]].iterrows()
    ]
    if same := [m for m in ranked.index[~ranked["changes_ranking"]] if m not in _SAMPLING]:
        lines.append(f"{quoted(same)} would not have changed the ranking.")
    return lines
