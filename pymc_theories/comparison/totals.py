"""Add up the fits in a comparison's record, and carry their errors through every sum."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from pymc_theories.errors import fold, quoted, suggestion


@dataclass(frozen=True)
class Total:
    """A log evidence, and the part of its error that comes from each run.

    Runs are independent, so a run that two totals share cancels from their difference.
    """

    value: float
    errors: np.ndarray

    @classmethod
    def of_mixture(cls, scores: np.ndarray, uses: np.ndarray, run_se: np.ndarray) -> Total:
        """Mix branches, given their log prior plus log evidence and which runs each uses."""
        value, shares = mix(scores)
        return cls(float(value), _scaled(shares @ uses, run_se))

    @property
    def se(self) -> float:
        """The standard error."""
        return 0.0 if np.isinf(self.value) else float(np.linalg.norm(self.errors))

    def __sub__(self, other: Total) -> Total:
        return Total(self.value - other.value, self.errors - other.errors)


def mix(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum over the first axis in the log domain. Also give each term's share."""
    if len(log_weights) == 1 and np.isfinite(log_weights).all():
        return log_weights[0], np.ones(log_weights.shape)
    total = logsumexp(log_weights, axis=0)
    with np.errstate(invalid="ignore"):
        return total, np.where(
            np.isneginf(total), 1 / len(log_weights), np.exp(log_weights - total)
        )


def choose(what: str, name: Any, known: Any) -> int:
    """Find a name's position. It may be left out where there is only one."""
    known, name = list(known), name if isinstance(name, str) else getattr(name, "name", name)
    if name is None and len(known) > 1:
        raise ValueError(f"Say which {what} is meant: {quoted(known)}.")
    if name is None or name in known:
        return 0 if name is None else known.index(name)
    if len(matches := [i for i, x in enumerate(known) if fold(x) == fold(name)]) != 1:
        raise ValueError(f"There is no {what} {name!r}. {suggestion(name, known)}")
    return matches[0]


class Totals:
    """A record's arrays, and their sums.

    A theory is a mixture of branches, a branch is a sum of runs, and a run is a sum of fits. Each
    unit of each study has a position, and each branch has one fit at every position.
    """

    def __init__(self, record: xr.DataTree) -> None:
        self.record = record
        self.stated, self.branches, self.fits = (
            {str(name): x.to_numpy() for name, x in record[node].variables.items()}
            for node in ("theories", "branches", "fits")
        )
        self.theories = pd.Index(self.stated["theory"].tolist(), name="theory")
        self.weights = self.stated.get("weight", np.ones(len(self.theories)))
        """Each theory's prior weight. A record that holds none has equal ones."""
        self.effects = pd.Index(self.stated["effect"].tolist(), name="effect")
        self.studies = pd.Index(self.stated["study"].tolist(), name="study")
        self.labels = [
            record[f"studies/{i}"].dataset["unit"].values.tolist() for i in range(len(self.studies))
        ]
        self.edges = np.cumsum([0, *map(len, self.labels)])
        self._uses = np.asarray(self.branches["uses"], bool)
        self._run = self.fits["run"]
        self.unrecorded = {*self._run[self.fits.get("unrecorded", 0 * self._run) == 1].tolist()}
        """The runs whose draws the record goes without."""
        self._run_se = np.zeros(self._uses.shape[1])
        self._run_se[self._run] = self.fits["cumulative_se"]  # The last of each run stays.

    @cached_property
    def units(self) -> list[tuple[str, Hashable]]:
        """The study and the label at each position."""
        return [(s, x) for s, labels in zip(self.studies, self.labels, strict=True) for x in labels]

    def place(self, position: int) -> str:
        """Name the unit at a position, for a message."""
        study, label = self.units[position]
        several = len(self.labels[self.studies.get_loc(study)]) > 1
        return f"unit {label!r} of " * several + f"study {study!r}"

    def span(self, study: int) -> slice:
        """Give the positions of a study's units."""
        return slice(self.edges[study], self.edges[study + 1])

    def branches_of(self, theory: int, flipped: int = -1) -> np.ndarray:
        """List a theory's branches as it is stated, or with one effect flipped."""
        return np.array(self._members.get((theory, flipped), []), int)

    @cached_property
    def _members(self) -> dict[tuple[int, int], list[int]]:
        found: dict[tuple[int, int], list[int]] = {}
        for i in np.flatnonzero(self._uses.any(1)).tolist():
            found.setdefault((self.branches["theory"][i], self.branches["flipped"][i]), []).append(
                i
            )
        return found

    @cached_property
    def _rows(self) -> np.ndarray:
        rows = np.zeros((len(self._uses), self.edges[-1]), int)
        order = self._run.argsort(kind="stable")
        fits = np.split(order, np.bincount(self._run, minlength=self._uses.shape[1]).cumsum())
        for branch, run in zip(*self._uses.nonzero(), strict=True):
            rows[branch, self.fits["position"][fits[run]]] = fits[run]
        return rows

    def rows(self, branches: np.ndarray) -> np.ndarray:
        """Find the fit of each branch at each position."""
        return self._rows[branches]

    def with_draws(self, study: int) -> list[int]:
        """List the theories whose draws for a study are recorded."""
        return [
            i
            for i in range(len(self.theories))
            if not self.unrecorded.issuperset(
                self._run[self.rows(self.branches_of(i))[:, self.edges[study]]]
            )
        ]

    def scores(self, branches: np.ndarray) -> np.ndarray:
        """Give each branch's log prior plus its log evidence."""
        evidence = self.fits["log_evidence"][self.rows(branches)].sum(1)
        return self.branches["log_prior"][branches] + evidence

    def total(self, branches: np.ndarray, log_weights: Any = 0.0) -> Total:
        """Mix some branches, after summing each over all the units."""
        scores = self.scores(branches) + log_weights
        return Total.of_mixture(scores, self._uses[branches], self._run_se)

    def errors(self, branches: np.ndarray) -> np.ndarray:
        """Give the error that each run adds to the log evidence of each of some branches."""
        return _scaled(self._uses[branches], self._run_se)

    def shares(self, theory: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the fits of a theory's branches, and each branch's posterior probability."""
        branches = self.branches_of(theory)
        return self.rows(branches), mix(self.scores(branches))[1]

    def steps(self, theory: int) -> dict[str, np.ndarray]:
        """Give each unit's log evidence given the earlier ones, their running total, and errors."""
        branches = self.branches_of(theory)
        rows, prior = self.rows(branches), self.branches["log_prior"][branches, None]
        own, uses = self.fits["log_evidence"][rows], self._uses[branches]
        scores = prior + own.cumsum(1)
        running, after = mix(scores)
        after = after if len(own) > 1 else np.ones_like(after)
        before = np.hstack([np.exp(prior), after[:, :-1]])
        # A branch whose share has underflowed may yet recover, so the shares stay in logs.
        with np.errstate(invalid="ignore"):
            log_after = np.where(np.isneginf(running), -np.log(len(own)), scores - running)
        step = mix(np.hstack([prior, log_after[:, :-1]]) + own)[0] if len(own) > 1 else own[0]
        variance, step_variance = np.zeros((2, rows.shape[1]))
        for run in np.flatnonzero(uses.any(0)):
            fits = np.flatnonzero(self._run == run)
            positions = self.fits["position"][fits]
            latest = np.searchsorted(positions, np.arange(-1, rows.shape[1]), "right")
            so_far = np.r_[0, self.fits["cumulative_se"][fits]][latest]
            weight, earlier = uses[:, run] @ after, uses[:, run] @ before
            variance += _scaled(weight, so_far[1:]) ** 2
            step_variance += _scaled(weight - earlier, so_far[:-1]) ** 2
            step_variance[positions] += _scaled(weight[positions], self.fits["se"][fits]) ** 2
        return {
            "step": step,
            "step_se": np.sqrt(step_variance),
            "running": running,
            "running_se": np.sqrt(variance),
            "doubtful": (self.fits["doubt"][rows] != "").any(0),
        }

    def study_steps(self, branches: np.ndarray) -> list[Total]:
        """Give each study's log evidence under a theory's branches, given the earlier studies."""
        rows, before, found = self.rows(branches), self.branches["log_prior"][branches], []
        earlier, uses = np.zeros(len(self._run_se)), self._uses[branches]
        for study in range(len(self.studies)):
            fits = rows[:, self.span(study)]
            scores = before + self.fits["log_evidence"][fits].sum(1)
            value, shares = mix(scores)
            old, new, last = mix(before)[1] @ uses, shares @ uses, fits[:, -1]
            runs, is_coupled = self._run[last], self.fits["coupled"][last].astype(bool)
            # Separate fits add their errors to a run's. A coupled run estimates its total anew.
            kept, fresh = np.ones(len(earlier)), np.zeros(len(earlier))
            kept[runs], so_far = ~is_coupled, self.fits["cumulative_se"][last]
            fresh[runs] = np.where(
                is_coupled, so_far, np.linalg.norm(self.fits["se"][fits], axis=1)
            )
            errors = np.r_[_scaled(kept * new - old, earlier), _scaled(new, fresh)]
            found.append(Total(float(value), errors))
            earlier[runs] = so_far
            before = scores - value if np.isfinite(value) else before
        return found

    def left_out(self, theory: int) -> pd.DataFrame:
        """Give the log evidence ``without`` each unit, the unit's ``own`` given the rest, and more.

        ``se`` is the error of ``own``. A row is ``doubtful`` if it is unknown, rests on a
        doubtful fit, or was stored by a release that did not check it.
        """
        branches = self.branches_of(theory)
        rows, shares = self.shares(theory)
        own, errors, evidence = (
            self.fits[name][rows] for name in ("left_out", "left_out_se", "log_evidence")
        )
        # Without the only unit that rules a branch out, the sum of the others remains.
        rules_out = np.isneginf(evidence)
        possible = self.branches["log_prior"][branches] + np.where(rules_out, 0, evidence).sum(1)
        rest = possible[:, None] - np.where(rules_out, 0, own)
        without, after = mix(np.where(rules_out.sum(1)[:, None] > rules_out, -np.inf, rest))
        if len(rows) == 1:
            given, se = own[0], errors[0]
        else:
            moved = (shares[:, None] - after).T @ self._uses[branches]
            shifts = np.linalg.norm(_scaled(moved, self._run_se), axis=1)
            se = np.hypot(shifts, _scaled(after, errors).sum(0))
            with np.errstate(invalid="ignore"):
                given = self.total(branches).value - without
        checked = self.fits.get("left_out_checked", np.zeros(len(self._run)))[rows] == 1
        unchecked = (self.fits["coupled"][rows].astype(bool) & ~checked).any(0)
        doubtful = np.isnan(without) | unchecked | bool(len(self.doubts(branches)))
        return pd.DataFrame({"without": without, "own": given, "se": se, "doubtful": doubtful})

    def doubts(self, branches: np.ndarray) -> np.ndarray:
        """List the doubtful fits that some branches hold."""
        rows = np.unique(self.rows(branches))
        return rows[self.fits["doubt"][rows] != ""]

    def kind(self, branches: np.ndarray) -> str:
        """Say whether a total is exact, an estimate, or approximate."""
        kinds = set(self.fits["kind"][self.rows(branches)].ravel())
        if kinds - {"exact", "estimate"}:
            return "approximate"
        return "exact" if kinds == {"exact"} else "estimate"


def _scaled(weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Multiply, so that an unknown error with no weight counts for nothing."""
    return weights * np.where(weights == 0, 0.0, errors)
