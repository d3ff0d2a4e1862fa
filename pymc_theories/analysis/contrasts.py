"""Set theories against each other: pair by pair, and study by study."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from pymc_theories.analysis.ranking import strength
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.totals import Total, choose
from pymc_theories.display import caveat

MOST_PAIRED = 300
"""So many theories make 44,850 pairs."""


def chosen_theories(result: ComparisonSummary, names: str | Iterable[str] | None) -> list[str]:
    """Read some theories' names. By default give them all, best first."""
    if names is None:
        return result.table.index.tolist()
    known = result._totals.theories
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return list(dict.fromkeys(known[choose("theory", name, known)] for name in listed))


def bayes_factors(result: ComparisonSummary, theories: Iterable[str] | None) -> pd.DataFrame:
    """Give a row to each pair of theories."""
    names, totals, table = chosen_theories(result, theories), result._totals, result.table
    if len(names) > MOST_PAIRED:
        raise ValueError(
            f"{len(names):,} theories make too many pairs. Name at most {MOST_PAIRED}, as in "
            "theories=result.table.index[:20]. .table sets every theory against the best."
        )
    sums = {x: totals.total(totals.branches_of(totals.theories.get_loc(x))) for x in names}
    is_approximate, is_doubtful = (
        (table["kind"] == "approximate").to_dict(),
        table["doubtful"].to_dict(),
    )
    rows = []
    for pair in combinations(names, 2):
        gap = _gap(sums[pair[0]], sums[pair[1]])
        note = caveat(any(is_approximate[x] for x in pair), any(is_doubtful[x] for x in pair))
        rows.append((*pair, gap.value, gap.se, strength(gap), note))
    columns = ["theory", "against", "log_bf", "log_bf_se", "strength", "caveat"]
    found = pd.DataFrame(rows, columns=columns).astype({"log_bf": float, "log_bf_se": float})
    with np.errstate(over="ignore"):
        found.insert(2, "bayes_factor", np.exp(found["log_bf"]))
    return found.set_index(columns[:2])


def by_study(
    result: ComparisonSummary, reference: str | None, theories: Iterable[str] | None
) -> pd.DataFrame:
    """Give a row to each study and each theory but the reference."""
    totals = result._totals
    base = chosen_theories(result, None if reference is None else [reference])[0]
    names = [name for name in chosen_theories(result, theories) if name != base]
    branches = {x: totals.branches_of(totals.theories.get_loc(x)) for x in [base, *names]}
    steps = {name: totals.study_steps(own) for name, own in branches.items()}
    rows = []
    for i, study in enumerate(totals.studies):
        for name in names:
            gap = _gap(steps[name][i], steps[base][i])
            # A study's share rests on the earlier ones wherever a bet or an effect ties them.
            both = np.r_[branches[name], branches[base]]
            fits = totals.rows(both)[:, : totals.edges[i + 1]]
            if len(both) == 2:
                runs = totals.fits["run"][fits]
                fits = fits[runs == runs[:, -1:]]
            note = caveat(
                not np.isin(totals.fits["kind"][fits], ("exact", "estimate")).all(),
                (totals.fits["doubt"][fits] != "").any() or np.isinf(gap.se),
            )
            rows.append((study, name, base, gap.value, gap.se, note))
    columns = ["study", "theory", "against", "log_bf", "log_bf_se", "caveat"]
    found = pd.DataFrame(rows, columns=columns).astype({"log_bf": float, "log_bf_se": float})
    return found.set_index(columns[:2])


def _gap(first: Total, second: Total) -> Total:
    with np.errstate(invalid="ignore"):  # Two theories that are both ruled out have no ratio.
        return first - second
