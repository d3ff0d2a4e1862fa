"""Put a plan's tables in words."""

from typing import Any

import numpy as np
import pandas as pd


def lines(
    table: pd.DataFrame,
    designs: pd.DataFrame,
    sequential: pd.DataFrame | None,
    trade: pd.DataFrame | None,
    along: str,
    threshold: float,
    goal: float,
) -> list[str]:
    """Name the smallest designs, and describe the first of them, or else the largest of all."""
    names = list(table.index.names[1:])
    key: Any = designs.index[0] if len(designs) else table.index[-1][1:]
    shown = dict(zip(names, np.ravel(key).tolist(), strict=True))
    rows = table.xs(tuple(shown.values()), level=names)
    worst, misled = rows.loc[rows["strong"].idxmin()], rows.loc[rows["misleading"].idxmax()]
    found = [_goal_text(designs, shown, worst, threshold, goal)]
    found.append(
        f"At that size, the evidence is misleading at most {_percent(misled, 'misleading', 1)} of "
        f"the time, under {misled.name!r}."
    )
    if trade is not None:
        found.append(_trade_text(trade.loc[worst.name], table, shown, str(worst.name)))
    if sequential is not None and len(table.index.unique(along)) > 1:
        for name in shown.keys() - {along}:
            sequential = sequential[sequential.index.get_level_values(name) == shown[name]]
        endings = zip(rows.index, sequential.to_dict("records"), strict=True)
        found += [_sequential_text(truth, row, shown, along) for truth, row in endings]
    return found


def _percent(row: Any, name: str, digits: int = 0) -> str:
    return f"{row[name]:.{digits}%} ± {row[f'{name}_se']:.1%}"


def _design_text(subjects: int, trials: int) -> str:
    return f"{subjects} subject{'s' * (subjects > 1)} with {trials} trial{'s' * (trials > 1)}"


def _goal_text(
    designs: pd.DataFrame, shown: dict[str, int], worst: Any, threshold: float, goal: float
) -> str:
    size, chance = shown.get("size") or _design_text(**shown), _percent(worst, "strong")
    if not len(designs):
        return (
            f"No size reaches the goal of {goal:.0%}: at {size}, a Bayes factor of {threshold:g} "
            f"for {worst.name!r}, when true, has a chance of {chance}."
        )
    others = "; ".join(_design_text(*x) for x in designs.index[1:])
    return (
        f"A {'size' if 'size' in shown else 'design'} of {size} is the smallest tried that gives a "
        f"Bayes factor of {threshold:g} for the truth {goal:.0%} of the time under every theory; "
        f"under {worst.name!r} the chance is {chance}."
    ) + f" Other designs that just reach the goal: {others}." * bool(others)


def _trade_text(trade: Any, table: pd.DataFrame, shown: dict[str, int], truth: str) -> str:
    spans = []
    for name, value in shown.items():
        levels = sorted(table.index.unique(name))
        upper = max(levels.index(value), 1)
        spans.append(levels[upper - 1 : upper + 1])
    (few, many), (short, long) = spans
    row = trade.loc[many, long]
    gains = [f"{100 * row[x]:.0f} ± {100 * row[f'{x}_se']:.1f}" for x in trade.columns[:4:2]]
    text = (
        f"From {few} to {many} subjects and {short} to {long} trials, doubling the subjects adds "
        f"{gains[0]} points to the chance under {truth!r}, and doubling the trials {gains[1]}. "
    )
    if np.isnan(row["worth"]):
        return text + "The gain from trials is too unclear to say what a subject is worth in them."
    return text + (
        f"One more subject, with about {np.sqrt(short * long):.0f} trials, is worth "
        f"{row['worth']:.0f} ± {row['worth_se']:.1f} more trials shared among the others."
    )


def _sequential_text(truth: str, row: Any, shown: dict[str, int], along: str) -> str:
    fixed = "".join(f" of {value} {name}" for name, value in shown.items() if name != along)
    fixed += " for each subject" * (along == "subjects")
    size = f"{row['mean_size']:.3g} ± {row['mean_size_se']:.2g}"
    size = f"size of {size}" if along == "size" else f"of {size} {along}"
    return (
        f"If {truth!r} holds, a sequential study{fixed} ends at a mean {size}: right "
        f"{_percent(row, 'right')}, wrong {_percent(row, 'wrong', 1)}, undecided "
        f"{_percent(row, 'undecided')}."
    )
