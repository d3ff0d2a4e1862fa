"""What each theory bet on each effect, though it may have named a wider or a narrower one."""

import re
from dataclasses import dataclass

import pandas as pd

from pymc_theories.analysis.claims import CONDITION
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.theory.hypotheses import Hypothesis
from pymc_theories.theory.theory import HOLDS

NO_BET = "no bet"
_MOST_LISTED = 2


@dataclass(frozen=True)
class Bet:
    """A bet in words, and where its claim stands if that is under another effect."""

    text: str
    elsewhere: str = ""
    is_scored: bool = False


@dataclass(frozen=True)
class _Key:
    """The parts of a stored key. An empty one stands for all elements, or for all studies."""

    variable: str
    element: str
    study: str

    @classmethod
    def of(cls, text: str, studies: list[str]) -> _Key:
        study = max((x for x in studies if text.endswith(f" in {x}")), key=len, default="")
        variable, _, element = text.removesuffix(f" in {study}" * bool(study)).partition("[")
        return cls(variable.strip(), re.sub(r"[\s'\"]", "", element), study)

    def meets(self, other: _Key) -> bool:
        pairs = (self.element, other.element), (self.study, other.study)
        return self.variable == other.variable and all(a == b or not (a and b) for a, b in pairs)

    def covers(self, other: _Key) -> bool:
        is_wider = self.element in ("", other.element) and self.study in ("", other.study)
        return self.variable == other.variable and is_wider


def bets(result: ComparisonSummary, theories: pd.Index) -> pd.DataFrame:
    """Give the `Bet` of some theories on every effect and hypothesis that any theory names."""
    stated, effects = result.predictions, result._totals.effects
    hypotheses = {key for (_, key), x in stated["stance"].items() if x == HOLDS}  # type: ignore[misc]
    keys = {
        text: [_Key.of(x, result.studies) for x in names]
        for text in effects
        for names in [Hypothesis(text).effects if text in hypotheses else [text]]
    }
    said: dict[str, dict[str, str]] = {theory: {} for theory in result.theories.index}
    for (theory, key), text, stance in stated[["prediction", "stance"]].itertuples():
        said[theory][key] = NO_BET if stance == "agnostic" else text
    statements = result.theories["statement"]

    def bet(theory: str, effect: str) -> Bet:
        own = said[theory]
        if effect in own:
            return Bet(own[effect], is_scored=own[effect] != NO_BET)
        near = [x for x in own if any(a.meets(b) for a in keys[x] for b in keys[effect])]
        plain = [x for x in near if x not in hypotheses]
        condition = "".join(CONDITION.findall(statements[theory]))
        # A function or a complement has no key, so only its text shows what it restricts.
        is_restricted = len(plain) < len(near) or (
            hypotheses.isdisjoint(own)
            and any(re.search(rf"\b{re.escape(x.variable)}\b", condition) for x in keys[effect])
        )
        if effect in hypotheses:
            is_bet = is_restricted or any(own[x] != NO_BET for x in plain)
            return Bet("another bet" if is_bet else NO_BET)
        wider = [x for x in plain if keys[x][0].covers(keys[effect][0])]
        if wider and wider == plain:
            # The narrower key wins, and an element's is narrower than a study's.
            key = max(wider, key=lambda x: (bool(keys[x][0].element), bool(keys[x][0].study)))
            return Bet(own[key], f"see {key}" * (own[key] != NO_BET))
        if len(plain) > _MOST_LISTED:
            return Bet(f"{len(plain)} bets on its parts", "see those")
        if plain:
            return Bet("\n".join(f"{x}: {own[x]}" for x in plain))
        return Bet("restricted by its hypothesis" if is_restricted else NO_BET)

    return pd.DataFrame([[bet(t, e) for e in effects] for t in theories], theories, effects)
