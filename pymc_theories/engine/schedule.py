"""Run estimators until one is sound and precise, always the one that is likeliest to be soonest.

The estimators wait in a priority queue, by the seconds that each expects still to need. The first
takes a *turn*, which ends with an attempt or with a new forecast, and joins the queue again.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from pymc_theories.engine.attempts import Attempt, Attempts, Estimator
from pymc_theories.engine.importance_estimators import Tempering
from pymc_theories.engine.missed_mass import MassCheck
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import DEFAULT_SECONDS, Effort, NoEstimateError, Reason, Streams
from pymc_theories.progress import show_step

_QUICK_ATTEMPTS = 4
"""The estimates that each of many units gets, before the hard ones share the error that is left."""
_OVERRUN = 3.0
"""Forecasts are good to about this factor."""
_SUNK = 0.25
"""Time that an estimator has had counts this much against it, so that no hope lasts for ever."""
_GRACE = 3.0
"""The nominal seconds in which a first estimate is sought, whatever the forecasts say."""
_SHORTEST_TURN = 1.0
"""No turn is stopped within this many nominal seconds, since starting again would cost as much."""

_MODES = ". The posterior seems to have many modes, so order or identify its parameters"
_FUNNEL = ". Vague priors on spreads make a posterior hard to cover, so try less vague ones"
_ADVICE = {
    **dict.fromkeys([Reason.SEVERAL_PEAKS, Reason.MISSED_MASS, Reason.CHAINS_DISAGREE], _MODES),
    **dict.fromkeys([Reason.HEAVY_TAIL, Reason.DIVERGENCES, Reason.NO_PEAK], _FUNNEL),
    Reason.SMALL_SAMPLE: ". Parameters that the data pin down only together may need restating",
}

COLUMNS = ["estimator", "outcome", "log_evidence", "se", "evaluations", "detail"]
type Row = dict[str, Any]
"""What one estimator found, by `COLUMNS`."""


@dataclass(frozen=True)
class Outcome:
    """The first acceptable attempt or else the best, if there was any, and a list of them all."""

    attempt: Attempt | None
    rows: list[Row] = field(default_factory=list)

    @property
    def failure(self) -> str:
        """Say why there is no estimate at all."""
        # That one estimator does not apply says nothing of why the others failed.
        rows = sorted(self.rows, key=lambda row: row["outcome"] != Reason.NO_GRADIENT)
        details = [row["detail"] for row in rows if row["detail"]]
        return details[-1] if details else "No estimator could finish. Raise the budget."

    def explained(self, doubt: str) -> str:
        """Add to a doubt what each estimator found, if several ran, and what may help."""
        tried = [row for row in self.rows if row["evaluations"] and row["outcome"] != "overtaken"]
        if len(tried) < 2:
            return doubt
        found = "; ".join(
            f"{row['estimator']}: {row['outcome'].replace('_', ' ')}"
            + f" at {row['log_evidence']:.2f} ± {row['se']:.2g}" * bool(np.isfinite(row["se"]))
            for row in tried
        )
        advice = dict.fromkeys(_ADVICE[x["outcome"]] for x in tried if x["outcome"] in _ADVICE)
        return f"{doubt.rstrip('.')} ({found}){''.join(advice)}"


@dataclass(order=True)
class _Entry:
    """An estimator's place in the queue."""

    priority: float
    place: int
    needs: float
    start: Callable[[], Attempts] = field(compare=False)
    row: Row = field(compare=False)
    seconds: float = 0.0
    attempts: Attempts | None = field(default=None, compare=False)


def outcomes(
    estimators: Sequence[Estimator],
    structure: Structure,
    rngs: Streams,
    effort: Effort,
    exhaustive: bool = True,
    recovers: bool = True,
) -> list[Outcome]:
    """Estimate for each unit.

    Parameters
    ----------
    exhaustive
        If not, a unit stops after its first few estimates.
    recovers
        Whether importance sampling takes over from an estimate that is found to miss a mode.
    """
    reasons = [x.declines(structure) for x in estimators]
    forecasts = {
        place: x.forecast(structure, effort.tolerance)
        for place, x in enumerate(estimators)
        if reasons[place] is None
    }
    first, together = min(forecasts, key=lambda place: forecasts[place] or np.inf), None
    if isinstance(lead := estimators[first], Tempering) and not lead.is_thorough:
        together = cache(partial(lead.together, structure, rngs, effort.tolerance))

    def attempts(place: int, unit: int) -> Attempts:
        if together is not None and place == first:
            yield from together()[unit]
        else:
            # Where the units go together, another unit may set that off, so its stream stays apart.
            arguments = structure.of_unit(unit), rngs[unit].spawn(1)[0], effort.tolerance
            yield from estimators[place].attempts(*arguments)

    found = []
    for unit, rng in enumerate(rngs):
        queue = [
            _Entry(x, place, x, partial(attempts, place, unit), _row(estimators[place].name))
            for place, x in forecasts.items()
        ]
        own = structure.of_unit(unit)
        scheduler = _Scheduler(
            own, effort, sorted(queue), MassCheck(own, rng, effort.tolerance), recovers
        )
        attempt = scheduler.run(np.inf if exhaustive else _QUICK_ATTEMPTS)
        declined = [_row(x.name, why) for x, why in zip(estimators, reasons, strict=True) if why]
        found.append(Outcome(attempt, scheduler.rows + declined))
    return found


def _row(name: str, outcome: str = "overtaken") -> Row:
    return dict(zip(COLUMNS, (name, str(outcome), np.nan, np.nan, 0.0, ""), strict=True))


@dataclass
class _Scheduler:
    """One unit's estimators, and what they have shown so far."""

    structure: Structure
    effort: Effort
    queue: list[_Entry]
    mass_check: MassCheck
    recovers: bool
    rows: list[Row] = field(default_factory=list)

    def run(self, most: float) -> Attempt | None:
        density, best = self.structure.density, None
        while self.queue and most > 0:
            entry, room = heapq.heappop(self.queue), self.effort.room(density)
            # A first estimate may be near, however small the budget or far off the tolerance.
            grace = 0.0
            if best is None:
                room, grace = (
                    max(room, DEFAULT_SECONDS - density.seconds[0]),
                    _GRACE - density.seconds[0],
                )
            fits = not self.rows or entry.needs <= _OVERRUN * room
            if not fits and grace <= 0:
                if not entry.seconds:
                    self.rows.append(entry.row | {"outcome": str(Reason.OUT_OF_BUDGET)})
            elif (attempt := self._advance(entry, np.inf if fits else grace)) is not None:
                if attempt.rank <= (False, self.effort.tolerance):
                    return attempt
                best, most = min(best or attempt, attempt, key=lambda x: x.rank), most - 1
        return best

    def _advance(self, entry: _Entry, longest: float) -> Attempt | None:
        """Give an estimator one turn, and queue it again unless it has ended."""
        if (found := self._turn(entry, longest)) is None:
            return None
        row, attempt = entry.row, None
        if isinstance(found, Attempt):
            attempt, recovery = self.mass_check.checked(found)
            estimate, found = attempt.estimate, attempt.estimate.needs
            is_precise = estimate.se <= self.effort.tolerance
            outcome = estimate.reason or ("accepted" if is_precise else Reason.ABOVE_TOLERANCE)
            row |= {"outcome": str(outcome), "detail": estimate.doubt or ""}
            row |= {"log_evidence": float(estimate.log_evidence), "se": float(estimate.se)}
            if recovery is not None:
                self.queue[:0] = [_Entry(0, -1, 0, recovery, _row("missed modes"))]
                self.queue = sorted(self.queue) if self.recovers else []
                return attempt
        entry.needs, entry.priority = found, found + _SUNK * entry.seconds
        if entry.seconds > _SUNK * found and not (attempt and attempt.estimate.doubt):
            entry.priority /= _OVERRUN  # This need is measured, and the others' are guesses.
        heapq.heappush(self.queue, entry)
        return attempt

    def _turn(self, entry: _Entry, longest: float) -> Attempt | float | None:
        """Ask for what comes next. A turn that overruns the next one's forecast too is put off."""
        density, row = self.structure.density, entry.row
        self.rows += [row] * (entry.attempts is None and not entry.seconds)
        entry.attempts = entry.attempts or entry.start()
        show_step(row["estimator"], row["se"])
        rival = self.queue[0].needs if self.queue and self.structure.total_units == 1 else np.inf
        allowed = min(max(_OVERRUN * entry.needs, rival, _SHORTEST_TURN), longest)
        seconds, spent = density.seconds[0], density.spent[0]
        try:
            with density.turn(allowed):
                return next(entry.attempts, None)
        except NoEstimateError as error:
            row |= {"outcome": str(error.reason), "detail": str(error)}
            if density.seconds[0] - seconds > allowed:
                entry.attempts, entry.needs = None, 2 * allowed
                entry.priority = _OVERRUN * entry.needs
                heapq.heappush(self.queue, entry)
            return None
        finally:
            entry.seconds += density.seconds[0] - seconds
            row["evaluations"] += float(density.spent[0] - spent)
