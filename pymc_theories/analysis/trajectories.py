"""How the evidence builds up over units, and how much the verdict owes to each."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis.probabilities import posterior_probabilities
from pymc_theories.analysis.ranking import BANDS
from pymc_theories.comparison.posteriors import texts
from pymc_theories.comparison.totals import Totals

DECIDES = "One unit decides it"


def _steps(totals: Totals) -> dict[str, np.ndarray]:
    """Stack the columns of `Totals.steps` into arrays of theories by positions."""
    tables = [totals.steps(i) for i in range(len(totals.theories))]
    return {name: np.stack([table[name] for table in tables]) for name in tables[0]}


def unit_evidence(totals: Totals, study: int) -> xr.DataArray:
    """Give each unit's log evidence, with its error and its doubt as coordinates."""
    steps, span, dims = _steps(totals), totals.span(study), ("theory", "unit")
    coords = {
        "theory": totals.theories.to_numpy(object),
        "unit": totals.record[f"studies/{study}/unit"].to_numpy().copy(),
        "se": (dims, steps["step_se"][:, span]),
        "doubtful": (dims, (steps["doubtful"] | np.isinf(steps["step_se"]))[:, span]),
    }
    return xr.DataArray(steps["step"][:, span], coords, dims, "log_evidence")


def trajectory(totals: Totals, by_study: bool) -> xr.Dataset:
    """Give the running totals after each unit, or after each study."""
    steps, dims = _steps(totals), ("theory", "step")
    ends = totals.edges[1:] - 1 if by_study else np.arange(totals.edges[-1])
    running, errors = steps["running"][:, ends], steps["running_se"][:, ends]
    probability, known = np.full((2, *running.shape), np.nan), np.isfinite(running.max(0))
    probability[:, :, known] = np.swapaxes(
        posterior_probabilities(
            running.T[known],
            np.where(np.isinf(errors), np.nan, errors).T[known],
            np.log(totals.weights),
        ),
        1,
        2,
    )
    variables = {
        "log_evidence": running,
        "se": errors,
        "probability": probability[0],
        "probability_se": probability[1],
        "doubtful": np.logical_or.accumulate(steps["doubtful"], 1)[:, ends] | np.isinf(errors),
    }
    coords = {"study": ("step", texts(totals.units[i][0] for i in ends))}
    if not by_study:
        coords["unit"] = ("step", texts(str(label) for _, label in totals.units))
    return xr.Dataset(
        {name: (dims, values) for name, values in variables.items()},
        {"theory": totals.theories.to_numpy(object), "step": np.arange(len(ends)) + 1, **coords},
    )


def influence(totals: Totals, table: pd.DataFrame) -> pd.DataFrame:
    """Leave each unit out in turn, and see what becomes of the winner's lead."""
    if len(table) < 2:
        raise ValueError(
            "Influence is about the lead of one theory over another. Compare two or more."
        )
    order = totals.theories.get_indexer(table.index)
    parts = [totals.left_out(i) for i in order]
    without, own, errors, doubtful = (
        np.stack([part[name] for part in parts]) for name in ("without", "own", "se", "doubtful")
    )
    with np.errstate(invalid="ignore"):
        # A rival that is unknown might be the best, and argmax picks NaN.
        rival, positions = (
            1 + without[1:].argmax(0),
            np.arange(own.shape[1]),
        )
        lead, contribution = without[0] - without[rival, positions], own[0] - own[1]
    se, total_se = np.hypot(errors[0], errors[1]), table["se"].to_numpy()
    lead_se = np.hypot.reduce(
        [errors[0], errors[rival, positions], total_se[rival], total_se[0 * rival]]
    )
    best = np.where(lead < 0, table.index[rival], table.index[0])
    columns = {
        "contribution": contribution,
        "se": se,
        "lead_without": lead,
        "lead_without_se": lead_se,
        "best_without": np.where(np.isnan(lead), None, best),  # type: ignore[call-overload]
        "decides": (lead < 0) & (len(positions) > 1),
        "doubtful": doubtful.any(0),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(totals.units, names=["study", "unit"]))


def influence_text(
    totals: Totals, table: pd.DataFrame, amount: Callable[[float], str]
) -> list[str]:
    """Say so if the verdict rests on one unit. `amount` words a log Bayes factor."""
    if len(table) < 2 or totals.edges[-1] < 2 or table["log_evidence"].isna().any():
        return []
    found = influence(totals, table).reset_index()
    lines = _deciding(totals, found, -table["log_bf"].iloc[1], amount)
    if table["doubtful"].any():  # The verdict says so already.
        return lines
    unknown = found["doubtful"] & found["lead_without"].isna()
    if lines and (found["doubtful"] & ~unknown).any():
        lines.append("That rests on weights which were stored unchecked. Run compare again.")
    if count := unknown.sum():
        lines.append(
            f"The lead without {totals.place(int(unknown.argmax()))}"
            f"{f', or any of {count - 1} more,' * int(count > 1)} needs a fit of its own, which "
            ".influence() attempts."
        )
    return lines


def _deciding(
    totals: Totals, found: pd.DataFrame, gap: float, amount: Callable[[float], str]
) -> list[str]:
    row = int(found["lead_without"].fillna(np.inf).argmin())
    lead, count = found["lead_without"][row], found["decides"].sum()
    if count:
        others = (
            f" Leaving out {'one' if count == 2 else f'any of {count - 1}'} more would also change "
            "the winner."
        ) * bool(count > 1)
        return [
            (
                f"{DECIDES}: without {totals.place(row)}, {found['best_without'][row]!r} "
                f"would lead by {amount(-lead)}.{others}"
            )
        ]
    if gap >= BANDS["strong"] and lead < BANDS["positive"]:
        return [f"{DECIDES}: without {totals.place(row)}, the lead is only {amount(lead)}."]
    return []
