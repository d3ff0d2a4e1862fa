"""The work of one chunk of simulated experiments, and what is read from its results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from pymc_theories.comparison.coupled import Coupled
from pymc_theories.planning.batches import Arrays, Controls, Request, joined
from pymc_theories.planning.experiment import Experiment, Simulated
from pymc_theories.planning.growth import Rows, taken
from pymc_theories.planning.scoring import SimulatedEvidence, is_small
from pymc_theories.results import Result, checked

INTERVAL = 0.9
_MOST_ELEMENTS = 32
_MOST_DOUBTFUL = 0.01
_MOST_VALUES = 2**18
"""The simulated observations of a chunk."""


def chunk_size(experiment: Experiment) -> int:
    """Choose how many simulations make one task. It never depends on the machine."""
    study = experiment.study
    values = sum(
        x.size
        for label in study.units
        for x in experiment.sources[experiment.theories[0]][0].observed(label).values()
    )
    if experiment.is_coupled:
        runs = [x for branches in experiment.scorer.branches.values() for _, x in branches]
        coupled = [x for x in runs if isinstance(x, Coupled)]
        if experiment.is_closed or not all(map(experiment.scorer.is_joined, coupled)):
            return 2
        if not all(map(is_small, coupled)):
            # The full fits that audit a chunk take as long as a hundred of the others.
            return int(np.clip(_MOST_VALUES // max(values, 1), 1, 250))
        return int(np.clip(2048 // len(study.units), 1, 250))
    return int(np.clip(min(250 // len(study.units), _MOST_VALUES // max(values, 1)), 1, 250))


@dataclass(frozen=True, eq=False)
class Trial:
    """Simulate an experiment and score every theory on it."""

    experiment: Experiment
    pinned: tuple[str, ...] = ()
    """Parameters to find the information gain about."""
    recovers: bool = False
    looks: Sequence[int] = (-1,)
    """The units after which the evidence is noted."""

    def request(self, name: Any, simulations: int) -> Request:
        """Ask for simulations under every theory."""
        self.experiment.check_design_priors()
        names = [theory.name for theory in self.experiment.theories]
        return Request(self, name, names, simulations, chunk_size(self.experiment))

    def __call__(self, theory: int, size: int, rng: np.random.Generator) -> Arrays:
        """Run one chunk."""
        parts = self.experiment.simulate(self.experiment.theories[theory], size, rng)
        return joined([self._scored(simulated, rng) for simulated in parts])

    def _scored(self, simulated: Simulated, rng: np.random.Generator) -> Arrays:
        experiment = self.experiment
        prepared = experiment.scorer.branches[simulated.theory][simulated.branch][1]
        free = {name for group in prepared.groups for name in group.template.graph.latent}
        small = {
            n
            for values in simulated.drawn.values()
            for n, x in values.items()
            if x[0].size <= _MOST_ELEMENTS
        }
        scored = experiment.score(simulated, rng, sorted(free & small) if self.recovers else ())
        own = scored[simulated.theory][simulated.branch]
        found = {
            "log_evidence": experiment.running(scored)[:, self.looks],
            "doubtful": np.any([x.doubtful for runs in scored.values() for x in runs], (0, 2)),
        }
        if self.pinned:
            given = (
                experiment.score_given(simulated, self.pinned, rng)
                if free & {*self.pinned}
                else own
            )
            found["learnt"] = given.log_evidence.sum(1) - own.log_evidence.sum(1)
            found["doubtful"] |= given.doubtful.any(1)
        if self.recovers:
            pooled = {
                x for level in experiment.plan.levels[experiment.study] for x in level.common()
            }
            found |= _recovered(simulated, own, pooled)
        return found


def _recovered(simulated: Simulated, own: SimulatedEvidence, pooled: set[str]) -> Arrays:
    """Give, for each parameter, rows of its true value, its estimate and its interval."""
    rows: dict[str, list[Any]] = {}
    for s, units in enumerate(own.draws):
        seen = set()
        for label, draws in units.items():
            for name in (
                name for name in draws if name not in seen and name in simulated.drawn[label]
            ):
                seen |= {name} & pooled
                truth, values = simulated.drawn[label][name][s], np.sort(draws[name], 0)
                edge = round(len(values) * (1 - INTERVAL) / 2) - 1
                for index in np.ndindex(truth.shape) if truth.size <= _MOST_ELEMENTS else ():
                    key = f"parameter {name}{list(index) if index else ''}"
                    column = values[:, *index]
                    rows.setdefault(key, []).append(
                        (truth[index], column.mean(), column[edge], column[-1 - edge])
                    )
    return {key: np.array(found, float) for key, found in rows.items()}


@dataclass(frozen=True, eq=False)
class Looks:
    """Simulate the largest of several nested experiments, and score each on its part."""

    experiments: Sequence[Experiment]
    rows: Sequence[Rows]
    """Where each one's rows lie in the largest, for the units that it does not have whole."""

    def request(self, name: Any, simulations: int) -> Request:
        """Ask for simulations under every theory."""
        return replace(Trial(self.experiments[-1]).request(name, simulations), work=self)

    def __call__(self, theory: int, size: int, rng: np.random.Generator) -> Arrays:
        """Run one chunk."""
        largest, parts = self.experiments[-1], []
        for simulated in largest.simulate(largest.theories[theory], size, rng):
            looks = [
                Trial(x)._scored(_cut(simulated, x, n), rng)
                for x, n in zip(self.experiments, self.rows, strict=True)
            ]
            parts.append(
                {
                    "log_evidence": np.hstack([x["log_evidence"] for x in looks]),
                    "doubtful": np.any([x["doubtful"] for x in looks], 0),
                }
            )
        return joined(parts)


def _cut(simulated: Simulated, experiment: Experiment, rows: Rows) -> Simulated:
    source, drawn = experiment.sources[simulated.theory][simulated.branch], dict[Hashable, Any]()
    for label in experiment.study.units:
        observed = source.observed(label) if label in rows else {}
        drawn[label] = {
            n: x[:, rows[label]] if n in observed else x for n, x in simulated.drawn[label].items()
        }
    tables = simulated.tables and [
        {x: taken(table[x], rows[x]) if x in rows else table[x] for x in drawn}
        for table in simulated.tables
    ]
    return replace(simulated, drawn=drawn, tables=tables)


def doubtful_share(results: Sequence[Arrays]) -> float:
    """Give the share of simulations that hold a doubtful fit."""
    return float(np.concatenate([x["doubtful"] for x in results]).mean())


def posteriors(log_evidence: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Give each simulation's posterior over theories. If no fit is finite, it is the prior."""
    score = log_evidence + log_prior
    return softmax(np.where(np.isfinite(score.max(-1, keepdims=True)), score, log_prior), axis=-1)


def proportion(hits: np.ndarray, doubtful: float) -> tuple[Any, Any]:
    """Average hits over the first axis. The error allows for a rate that was never seen."""
    count = len(hits)
    smooth = (hits.sum(0) + 1) / (count + 2)
    return hits.mean(0), np.hypot(np.sqrt(smooth * (1 - smooth) / count), doubtful / 2)


def gains(results: Sequence[Arrays], log_prior: np.ndarray) -> Mapping[str, float]:
    """Estimate the mutual information with the theory, and with the pinned parameters if any."""
    prior, share = softmax(log_prior), doubtful_share(results)
    entropy = entr(prior).sum()

    def averaged(values: Sequence[np.ndarray]) -> tuple[float, float]:
        return prior @ [x.mean() for x in values], np.sqrt(
            prior**2 @ [x.var(ddof=1) / len(x) for x in values]
        )

    left, se = averaged(
        [entr(posteriors(x["log_evidence"][:, -1], log_prior)).sum(-1) for x in results]
    )
    # Doubt too rare to have been drawn could still take one simulation's share of the entropy.
    unseen = (entropy - left) / sum(len(x["doubtful"]) for x in results)
    found = {
        "gain": max(entropy - left, 0.0),
        "se": float(np.hypot.reduce([se, unseen, entropy * share / 2])),
    }
    if "learnt" in results[0]:
        found["parameter_gain"], found["parameter_se"] = averaged(
            [x["learnt"][np.isfinite(x["learnt"])] for x in results]
        )
    return found


def doubt(share: float) -> str | None:
    """Say how many simulations hold a doubtful fit, if any do."""
    text = f"{share:.1%} of the simulations hold a doubtful fit, which the errors allow for."
    return text if share else None


def doubts_text(share: float) -> list[str]:
    """Give that as lines of a verdict."""
    return list(filter(None, [doubt(share)]))


def check_doubts[T: Result](result: T, share: float, controls: Controls) -> T:
    """Raise a result that rests on too many doubtful fits. A few only widen its errors."""
    return checked(result, controls.unreliable) if share > _MOST_DOUBTFUL else result
