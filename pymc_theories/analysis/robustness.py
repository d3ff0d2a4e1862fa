"""How far a comparison's verdict survives other priors and other poolings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from pymc_theories.analysis.ranking import BANDS, TIED, factor_words, strength
from pymc_theories.comparison.alternatives import (
    ALTERNATIVES,
    ATTRIBUTE,
    TOO_COSTLY,
    Alternative,
    Checks,
    Refit,
)
from pymc_theories.comparison.totals import Total, Totals
from pymc_theories.errors import quoted
from pymc_theories.results import Result

AS_STATED = "as stated"
_COLUMNS = ["leader", "rival", "bayes_factor", "log_bf", "se", "outcome", "change", "not_checked"]
_HOLDS, _WEAK, _TIE, _REVERSED, _UNCHECKED = "holds", "weak", "tie", "reversed", "not checked"
_CONDITIONS = {x.name: x.condition for x in ALTERNATIVES}
_UNRECORDED = "the result was stored without this check"
_APART = "the studies were fitted apart, and this check needs them fitted together"


@dataclass(frozen=True, repr=False, eq=False)
class Robustness(Result):
    """A comparison repeated under other priors and poolings. docs/sensitivity.md defines them.

    Attributes
    ----------
    table : DataFrame
        The comparison "as stated", then each alternative that applies, with its ``leader``.
        ``bayes_factor`` and ``log_bf``, whose error is ``se``, set the `winner` against its best
        ``rival`` there. The ``outcome`` is that its lead "holds", is "weak" (below one nat), is a
        "tie" within numerical error, is "reversed", or was "not checked". ``change`` says what was
        changed. ``not_checked`` gives the studies that had to be left as stated, and why.
    winner : str
        The theory that leads as the comparison was stated.
    """

    table: pd.DataFrame
    winner: str
    doubt: str | None = None
    is_approximate: bool = False

    @property
    def survives(self) -> bool | None:
        """Whether the winner leads under every alternative. None if that is not known."""
        stated, others = self.table.iloc[0], self.table.iloc[1:]
        if stated["outcome"] not in (_HOLDS, _WEAK):
            return None
        if others["outcome"].isin([_TIE, _REVERSED]).any():
            return False
        return True if len(others) and not others["not_checked"].any() else None

    @property
    def verdict(self) -> str:
        """How far the winner's lead survives, and what was not checked, in lay words."""
        others = self.table.iloc[1:]
        checked = others[others["outcome"] != _UNCHECKED]
        if self.table["outcome"].iloc[0] == _UNCHECKED:
            return "No theory has a lead over a rival, so nothing was checked."
        if others.empty:
            return (
                "The theories dispute no effect whose prior or pooling could be changed, so "
                "nothing was checked."
            )
        lines = (
            ["Nothing was checked, so the verdict may depend on the priors or the pooling."]
            if checked.empty
            else [" ".join(self._findings(checked))]
        )
        for reason, rows in others[others["not_checked"] != ""].groupby("not_checked", sort=False):
            lines += [
                f"{label}: what happens if {_either(own.index)}. {reason}"
                for label, own in (
                    ("Not checked", rows[rows["outcome"] == _UNCHECKED]),
                    ("Checked in only some studies", rows[rows["outcome"] != _UNCHECKED]),
                )
                if len(own)
            ]
        if self.is_approximate and len(checked):
            lines.append("These checks rest on the same approximation as the verdict.")
        return "\n".join(lines + [self.doubt] * bool(self.doubt))  # type: ignore[list-item]

    def _findings(self, checked: pd.DataFrame) -> Iterator[str]:
        winner, outcomes, stated = (
            repr(self.winner),
            checked["outcome"],
            self.table["outcome"].iloc[0],
        )
        tried = f"{len(checked)} other set{'s' * (len(checked) > 1)} of assumptions"
        still = f"{winner} still leads under the {tried} tried."
        if stated == _TIE:
            yield f"There is no verdict to test: {winner} ties with its best rival."
        elif self.survives is False:
            yield "The verdict does not survive a change of assumptions."
            yield f"{winner} leads{' slightly' * (stated == _WEAK)} as the analysis was stated."
        elif stated == _WEAK:
            yield f"The lead is too slight to settle the matter, though {still}"
        elif (outcomes == _WEAK).any():
            yield f"The verdict survives in direction, but not in strength: {still}"
        else:
            scope = "every check" if self.survives else "the checks that could be made"
            yield f"The verdict survives {scope}: {still}"
        for name, leader in checked["leader"][outcomes == _REVERSED].items():
            # Where the two tie as stated, neither leads in place of the other.
            yield f"{leader!r} leads{' instead' * (stated != _TIE)} if {_CONDITIONS[str(name)]}."
        for outcome, words in ((_TIE, "too close to call"), (_WEAK, "too small to count for much")):
            if len(names := checked.index[outcomes == outcome]):
                yield f"The lead is {words} if {_either(names)}."
        least, most = (_standing_words(x) for x in self.table["log_bf"].agg(["min", "max"]))
        if least == most:
            yield f"In each case the data are {least.format(winner)}."
        else:
            yield f"At worst for {winner}, the data are {least.format('it')}."
            yield f"At best, they are {most.format('it')}."

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        is_cut = self.table["not_checked"].str.contains(TOO_COSTLY, regex=False).any()
        hint = "robustness(unbounded=True), on what compare returns, makes the costly checks too."
        columns = ["leader", "bayes_factor", "log_bf", "se", "outcome"]
        return {hint if is_cut else "": self.table[columns]}


def _either(alternatives: pd.Index) -> str:
    return ", or if ".join(_CONDITIONS[x] for x in alternatives)


def _standing_words(log_bf: float) -> str:
    """Word a Bayes factor from the side that it favours, with a blank for the winner."""
    ahead, behind = ("{}", "its best rival") if log_bf >= 0 else ("its best rival", "{}")
    if np.isinf(log_bf):
        return f"possible under {ahead} and impossible under {behind}"
    return f"{factor_words(abs(log_bf))} times as probable under {ahead} as under {behind}"


def stored_checks(totals: Totals) -> list[Checks]:
    """Read what a record holds. One that joins a ledger's has a part for each."""
    attrs = (totals.record[f"studies/{i}"].attrs for i in range(len(totals.studies)))
    return [Checks.from_json(x[ATTRIBUTE]) for x in attrs if ATTRIBUTE in x]


def robustness(totals: Totals, winner: str, parts: Sequence[Checks]) -> Robustness:
    """Add up each alternative's evidence over the parts, and set the winner against its rivals."""
    rows = {AS_STATED: _standing(totals, winner, [])}
    for alternative in ALTERNATIVES if rows[AS_STATED]["outcome"] != _UNCHECKED else ():
        refits = [x.refits[alternative.name] for x in parts if alternative.name in x.refits]
        if not (refits := [*refits, *_gaps(totals, alternative, parts)]):
            continue
        made = [x for x in refits if not x.reason]
        reasons: dict[str, list[str]] = {}
        for refit in (x for x in refits if x.reason):
            reasons.setdefault(refit.reason.rstrip("."), []).extend(refit.studies)
        rows[alternative.name] = (
            _standing(totals, winner, made) if made else {"outcome": _UNCHECKED}
        ) | {
            "change": "; ".join(dict.fromkeys(x.change for x in made or refits if x.change)),
            "not_checked": " ".join(f"For {quoted(x)}, {why}." for why, x in reasons.items()),
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="alternative"), _COLUMNS)
    texts = dict.fromkeys(("leader", "rival", "change", "not_checked"), "")
    return Robustness(table.astype(dict.fromkeys(texts, "str")).fillna(texts), winner)


def _gaps(totals: Totals, alternative: Alternative, parts: Sequence[Checks]) -> Iterator[Refit]:
    """Find the studies that an alternative would change, and that no part speaks for."""
    disputed = {study: names for part in parts for study, names in part.disputed.items()}
    unknown = [i for i, study in enumerate(totals.studies) if study not in disputed]
    if alternative.across_studies:
        owner = {study: i for i, part in enumerate(parts) for study in part.disputed}
        holders = [totals.studies[x].tolist() for x in totals.stated["tested"].any(0).astype(bool)]
        names = dict.fromkeys(name for own in disputed.values() for name in own)
        holders += [[x for x in disputed if name in disputed[x]] for name in names]
        apart = {x for own in holders if len({owner.get(y, y) for y in own}) > 1 for x in own}
        is_current = totals.record.attrs["pooling"] in ("", "independent")
        if apart and not (is_current and alternative.way == "independent"):
            reason = _APART if parts else _UNRECORDED
            yield Refit([x for x in totals.studies if x in apart], reason=reason)
        return
    if alternative.way is not None:
        unknown = [
            i
            for i in unknown
            if len(totals.labels[i]) > 1
            and totals.record[f"studies/{i}"].attrs["pooling"] != alternative.way
        ]
    if unknown:
        yield Refit(totals.studies[unknown].tolist(), reason=_UNRECORDED)


def _standing(totals: Totals, winner: str, refits: Sequence[Refit]) -> dict[str, Any]:
    """Rank the theories, with some studies' evidence replaced."""
    sums = dict(zip(totals.theories, _sums(totals, refits), strict=True))
    rivals = sorted((x for x in sums if x != winner), key=lambda x: (-sums[x].value, x))
    if not rivals or not np.isfinite(np.max([x.value for x in sums.values()])):
        return {"outcome": _UNCHECKED}
    gap = sums[winner] - sums[rivals[0]]
    outcome = _REVERSED if gap.value < 0 else _WEAK if gap.value < BANDS["positive"] else _HOLDS
    with np.errstate(over="ignore"):
        return {
            "leader": rivals[0] if gap.value < 0 else winner,
            "rival": rivals[0],
            "bayes_factor": np.exp(gap.value),
            "log_bf": gap.value,
            "se": gap.se,
            "outcome": _TIE if strength(gap) == TIED else outcome,
        }


def _sums(totals: Totals, refits: Sequence[Refit]) -> Iterator[Total]:
    """Give each theory's total. Its branches are mixed last, so a hedge stays one bet."""
    replaced = {study for refit in refits for study in refit.studies}
    is_kept = np.array([study not in replaced for study, _ in totals.units])
    own = np.zeros((totals.branches["uses"].shape[1], 2))
    np.add.at(own[:, 0], totals.fits["run"], totals.fits["log_evidence"])
    own[totals.fits["run"], 1] = totals.fits["cumulative_se"]  # The last of each run stays.
    values, errors = np.vstack([own, *(refit.runs for refit in refits)]).T
    starts = np.cumsum([len(own), *(len(refit.runs) for refit in refits)])
    for theory in range(len(totals.theories)):
        branches = totals.branches_of(theory)
        uses = np.zeros((len(branches), len(values)), bool)
        for row, branch, fits in zip(uses, branches, totals.rows(branches), strict=True):
            row[totals.fits["run"][fits[is_kept]]] = True
            for start, refit in zip(starts, refits, strict=False):
                row[start + np.array(refit.uses[branch])] = True
        scores = totals.branches["log_prior"][branches] + np.where(uses, values, 0).sum(1)
        yield Total.of_mixture(scores, uses, errors)
