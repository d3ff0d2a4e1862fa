"""Default t tests between the levels of a factor, with prior odds corrected for their number."""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.study import Study
from pymc_theories.errors import quoted, suggestion
from pymc_theories.front.compare import compare
from pymc_theories.paradigms.effect_sizes import ReportedT
from pymc_theories.paradigms.linear.formula import Part
from pymc_theories.paradigms.linear.layout import Layout
from pymc_theories.paradigms.linear.predictors import Factor
from pymc_theories.theory.predictions import Absent
from pymc_theories.theory.theory import Theory

_TOLERANCE = 0.005
"""For each pair."""
_ROUNDING = 1e-10


def tests(
    layout: Layout, y: np.ndarray, name: str, by: str | None, scale: float, seed: Seed
) -> pd.DataFrame:
    """Test each pair of a factor's levels."""
    known = {
        text: part
        for part, own in layout.predictors.items()
        for text in (*part.columns, part.name)
        if isinstance(own, Factor)
    }
    if name not in known:
        raise ValueError(f"{name!r} is no factor of the formula. {suggestion(name, known)}")
    factor, groups = layout.predictors[known[name]], _subjects(layout, by)
    assert isinstance(factor, Factor)
    subjects = np.arange(len(y)) if groups is None else layout.groupings[groups].codes
    is_paired = groups is not None and layout.is_within(known[name], groups)
    columns, *others = _other_effects(layout, known[name], y, subjects, is_paired)
    means = pd.DataFrame(np.c_[y, columns]).groupby([factor.codes, subjects]).mean()
    levels = {level: means.loc[i] for i, level in enumerate(factor.levels)}
    pairs = pd.MultiIndex.from_tuples(combinations(factor.levels, 2), names=["first", "second"])
    table = pd.DataFrame([_t_test(levels[a], levels[b], is_paired, *others) for a, b in pairs])
    for a, b in pairs[~np.isfinite(table["t"])]:
        raise ValueError(
            f"The levels {a!r} and {b!r} of {name!r} have too few values that vary for a t test. "
            "Merge or drop a level."
        )
    sizes = [column for column in table if column.startswith("n")]
    theories = [Theory("differ", {"d": pm.Cauchy.dist(0, scale)}), Theory("same", {"d": Absent()})]
    study = Study(
        "pairs", ReportedT(n=sizes), table.reset_index(), by="index", pooling="independent"
    )
    tolerance = _TOLERANCE * np.sqrt(len(pairs))
    units = compare(
        theories, study, tolerance=tolerance, random_seed=seed, progressbar=False
    ).units()
    log_bf = units.sel(theory="differ").to_numpy() - units.sel(theory="same").to_numpy()
    # Each level is of a common mean with one chance, chosen so that all are with a chance of 1/2.
    odds = 0.5 ** (-2 / len(factor.levels)) - 1
    with np.errstate(over="ignore"):
        after = odds * np.exp(log_bf)
    errors = np.hypot(*units["se"].to_numpy())
    return table.set_axis(pairs).assign(
        log_bf=log_bf, se=errors, prior_odds=odds, posterior_odds=after
    )


def _subjects(layout: Layout, by: str | None) -> tuple[Part, ...] | None:
    known = {":".join(part.name for part in groups): groups for groups in layout.groupings}
    if by is None and len(known) > 1:
        raise ValueError(f"Say with by= which grouping holds the subjects: {quoted(known)}.")
    if by is not None and by not in known:
        raise ValueError(f"{by!r} is no grouping of the formula. {suggestion(by, known)}")
    return next(iter(known.values()), None) if by is None else known[by]


def _other_effects(
    layout: Layout, part: Part, y: np.ndarray, subjects: np.ndarray, is_paired: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the columns of the other fixed terms, their least-squares effects and the covariance."""
    terms = sorted(layout.formula.fixed, key=lambda term: term.parts == (part,))
    x = np.hstack([layout.products(term) for term in terms])
    own = slice(sum(len(layout.contrasts(term)) for term in terms if term.parts != (part,)))
    rows, scales = pd.DataFrame(np.c_[y, x]), np.r_[1, x.std(0) + np.finfo(float).tiny]
    centres = rows.groupby(subjects).transform("mean") if is_paired else rows.mean()
    centred = (rows - centres).to_numpy() / scales
    inverse = np.linalg.pinv(centred[:, 1:].T @ centred[:, 1:], hermitian=True, rtol=_ROUNDING)
    effects = inverse @ centred[:, 1:].T @ centred[:, 0]
    count = subjects.max() + 1
    spare = max(len(y) - x.shape[1] - (count if is_paired else 1), 1)
    # Between subjects, a subject's rows may say no more than one of them does.
    variance = np.square(centred[:, 0] - centred[:, 1:] @ effects).sum() / spare
    covariance = variance * (1 if is_paired else len(y) / count) * inverse
    return (x / scales[1:])[:, own], effects[own], covariance[own, own]


def _t_test(
    first: pd.DataFrame,
    second: pd.DataFrame,
    is_paired: bool,
    effects: np.ndarray,
    covariance: np.ndarray,
) -> dict[str, float]:
    """Give the mean difference, the sizes and Student's t. The response is the first column."""
    if is_paired:
        gaps = (first - second).dropna()
        gap, error, sizes = gaps.mean().to_numpy(), gaps[0].sem(), {"n": len(gaps)}
    else:
        counts = np.array([len(first), len(second)])
        squares = sum(np.square(x[0] - x[0].mean()).sum() for x in (first, second))
        error = np.sqrt(squares / max(counts.sum() - 2, 1) * (1 / counts).sum())
        gap = (first.mean() - second.mean()).to_numpy()
        sizes = {"n_first": counts[0], "n_second": counts[1]}
    is_sound = error > _ROUNDING * abs(gap[0]) and min(sizes.values()) > 1
    difference = gap[0] - gap[1:] @ effects
    error = np.sqrt(error**2 + gap[1:] @ covariance @ gap[1:])
    return {"difference": difference, **sizes, "t": difference / error if is_sound else np.nan}
