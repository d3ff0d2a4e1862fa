"""Average each observation's weights over the posterior draws, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import numpy as np

from pymc_theories.comparison.totals import Totals, mix
from pymc_theories.engine.fit import Fit
from pymc_theories.estimators import weights
from pymc_theories.estimators.base import log_mean_exp, replicate_error, usable

type Evaluate = Callable[[slice], np.ndarray]
"""Gives log values at some of the draws, shaped draws by observations."""

_HELD = 2**21
"""The values that are in memory at once."""
_LEAST_EFFICIENCY = 0.1
"""Units of a large study keep too few draws for the usual sample, so this share suffices."""


@dataclass
class Pointwise:
    """An estimate for each observation, with its errors kept apart by how they add."""

    value: np.ndarray
    deviations: np.ndarray
    """Each replicate's relative departure from the estimate. Observations share their draws."""
    own_se: np.ndarray
    common_se: np.ndarray
    sound: np.ndarray
    refitted: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Pointwise]) -> Pointwise:
        """Lay several units' observations end to end."""
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    def settle(self, at: int, value: float, own_se: float, common_se: float) -> None:
        """Replace an estimate by one that owes nothing to the draws."""
        self.value[at], self.own_se[at], self.common_se[at] = value, own_se, common_se
        self.deviations[at], self.sound[at], self.refitted[at] = 0.0, True, True


def chunks(evaluate: Evaluate, start: int, stop: int, count: int) -> Iterator[np.ndarray]:
    """Evaluate a range of draws for `count` observations, a few at a time."""
    step = max(_HELD // max(count, 1), 1)
    return (evaluate(slice(i, min(i + step, stop))) for i in range(start, stop, step))


def averaged(
    evaluate: Evaluate, draws: int, count: int, fit: Fit, missed: Callable[[np.ndarray], np.ndarray]
) -> Pointwise:
    """Estimate and judge the log of each observation's mean weight.

    Parameters
    ----------
    fit
        The fit that the draws come from.
    missed
        From the estimates to the share of each that lies where no draw went.
    """
    worth = worth_of(fit, draws)
    least = min(weights.LEAST_SAMPLE, _LEAST_EFFICIENCY * worth)
    if draws * count <= _HELD:
        log_weights = usable(evaluate(slice(0, draws))).T
        value, replicates = log_mean_exp(log_weights), np.empty((count, weights.REPLICATES))
        parts = iter([(np.arange(count), log_weights)])
        lost = missed(value)
    else:
        value, replicates, largest = _streamed(evaluate, draws, count)
        lost = missed(value)
        # Nearly equal weights are sound, so only the others need all their draws side by side.
        is_even = (largest - value <= np.log(weights.NEARLY_EQUAL)) & (lost == 0)
        parts = _transposed(evaluate, draws, count, np.flatnonzero(~is_even), largest)
    unseen, sound = np.zeros(count), np.ones(count, bool)
    for some, log_weights in parts:
        judged = weights.judge(log_weights, least_sample=least, worth=worth, missed=lost[some])
        replicates[some] = judged.replicates + (value[some] - judged.log_mean)[:, None]
        unseen[some], sound[some] = judged.unseen, judged.sound
    deviations = np.nan_to_num(np.expm1(replicates - value[:, None]))
    # The log of a mean is low by half its variance, and over many observations that adds up.
    value = value + deviations.var(1, ddof=1) / (2 * weights.REPLICATES)
    return Pointwise(value, deviations, unseen, np.zeros(count), sound, np.zeros(count, bool))


def worth_of(fit: Fit, draws: int) -> float:
    """Count the independent draws that those resampled from a fit are worth."""
    return 1 / (1 / draws + 1 / fit.diagnostics.get("effective_sample", draws))


def _streamed(evaluate: Evaluate, draws: int, count: int) -> tuple[np.ndarray, ...]:
    """Give the logs of the mean weight, of each replicate's mean, and of the largest weight."""
    edges, largest = weights.block_edges(draws), np.full(count, -np.inf)
    sums = np.full((len(edges) - 1, count), -np.inf)
    for row, (start, stop) in zip(sums, pairwise(edges), strict=True):
        for part in map(usable, chunks(evaluate, start, stop, count)):
            row[:] = np.logaddexp(row, log_mean_exp(part, 0) + np.log(len(part)))
            largest = np.maximum(largest, part.max(0))
    return (
        log_mean_exp(sums, 0) + np.log(len(sums) / draws),
        sums.T - np.log(np.diff(edges)),
        largest,
    )


def _transposed(
    evaluate: Evaluate, draws: int, count: int, chosen: np.ndarray, largest: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of observations with all their log weights, relative to the largest.

    A draw yields every observation at once, so the values pass through a file, which keeps the
    time linear however many are chosen.
    """
    if not len(chosen):
        return
    width, size = max(_HELD // draws, 1), np.dtype(np.float32).itemsize
    groups = {start: chosen[start : start + width] for start in range(0, len(chosen), width)}
    with SpooledTemporaryFile(_HELD * size) as file:
        done = 0
        for part in chunks(evaluate, 0, draws, count):
            for start, some in groups.items():
                file.seek((start * draws + done * len(some)) * size)
                file.write((part[:, some] - largest[some]).astype(np.float32).tobytes())
            done += len(part)
        file.seek(0)
        for some in groups.values():
            values = np.frombuffer(file.read(draws * len(some) * size), np.float32)
            yield some, values.reshape(draws, -1).T.astype(float, order="C")


def mixed(
    totals: Totals, branches: np.ndarray, parts: Sequence[Pointwise]
) -> tuple[np.ndarray, float]:
    """Average over a theory's branches. Give each observation's value, and their sum's error.

    This is done in logs and not by mixing draws, since an improbable branch may be the only one
    that foresees an observation.
    """
    scores = totals.scores(branches)
    total, before = mix(scores)
    value, after = mix(np.stack([part.value for part in parts]) + (scores - total)[:, None])
    if not all(part.sound.all() for part in parts):
        return value, np.inf
    pairs = list(zip(after, parts, strict=True))
    evidence_se = [totals.total(branches[[i]]).se for i in range(len(branches))]
    errors = [
        replicate_error(np.sum([share @ part.deviations for share, part in pairs], 0)),
        np.linalg.norm(sum(share * part.own_se for share, part in pairs)),
        sum(share @ part.common_se for share, part in pairs),
        abs((after - before[:, None]).sum(1)) @ evidence_se,
    ]
    return value, float(np.hypot.reduce(errors))
