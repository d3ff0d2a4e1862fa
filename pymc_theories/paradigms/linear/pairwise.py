"""Default t tests between the levels of a factor, with prior odds corrected for their number."""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.study import Study
from pymc_theories.errors import suggestion
from pymc_theories.front.compare import compare
from pymc_theories.paradigms.effect_sizes import ReportedT
from pymc_theories.paradigms.linear.layout import Layout
from pymc_theories.paradigms.linear.predictors import Factor
from pymc_theories.theory.predictions import Absent
from pymc_theories.theory.theory import Theory

_TOLERANCE = 0.005
"""For each pair."""


def tests(layout: Layout, y: np.ndarray, name: str, scale: float, seed: Seed) -> pd.DataFrame:
    """Test each pair of a factor's levels."""
    known = {
        text: part
        for part, own in layout.predictors.items()
        for text in (*part.columns, part.name)
        if isinstance(own, Factor)
    }
    if name not in known:
        raise ValueError(f"{name!r} is no factor of the formula. {suggestion(name, known)}")
    factor, groups = layout.predictors[known[name]], next(iter(layout.groupings), None)
    assert isinstance(factor, Factor)
    subjects = np.arange(len(y)) if groups is None else layout.groupings[groups].codes
    means = pd.Series(y).groupby([subjects, factor.codes]).mean().unstack()
    means.columns = pd.Index(factor.levels)
    is_paired = groups is not None and layout.is_within(known[name], groups)
    pairs = pd.MultiIndex.from_tuples(combinations(factor.levels, 2), names=["first", "second"])
    table = pd.DataFrame([_t_test(means[a], means[b], is_paired) for a, b in pairs])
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


def _t_test(first: pd.Series, second: pd.Series, is_paired: bool) -> dict[str, float]:
    """Give the mean difference, the sizes and Student's t."""
    if is_paired:
        gaps = (first - second).dropna()
        difference, error, sizes = gaps.mean(), gaps.sem(), {"n": len(gaps)}
    else:
        samples = first.dropna(), second.dropna()
        counts = np.array([len(x) for x in samples])
        squares = sum(np.square(x - x.mean()).sum() for x in samples)
        error = np.sqrt(squares / max(counts.sum() - 2, 1) * (1 / counts).sum())
        difference, sizes = (
            first.mean() - second.mean(),
            {"n_first": counts[0], "n_second": counts[1]},
        )
    is_sound = error > 0 and min(sizes.values()) > 1
    return {"difference": difference, **sizes, "t": difference / error if is_sound else np.nan}
