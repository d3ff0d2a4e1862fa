"""Hamiltonian Monte Carlo (Neal 2011) on many chains at once, which needs no compiled density.

Each transition takes a random number of leapfrog steps, and is accepted with the chance
``min(1, exp(-change in energy))``. The chains share a metric that is fitted to their draws and
gradients, and a step size that is tuned to an acceptance rate.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_theories.estimators.base import Target, quartile_spread
from pymc_theories.estimators.proposals.whitening import LowRankGaussian, fit_gaussian

_WINDOW = 20
"""The iterations between two fits of the metric."""
MOST_STEPS = 32
"""Where a trajectory needs more, NUTS on a compiled density is the better sampler."""
_JITTER = 0.5, 1.2
"""Steps vary by these factors, so that no trajectory comes round to its start every time."""
_SHORT, _SHORT_SHARE = 0.2, 0.15
_DIVERGENT = 1000.0
_STUCK_GAP = 30.0
"""A chain is lost if it stays this many nats, beyond the usual scatter, below the highest."""
_WARM_UP_ACCEPT, _WARM_UP_GAIN = 0.7, 1.5
"""The acceptance rate that the first warm-up aims at, and how fast its log steps follow that."""
_DURATION_JITTER = 0.6, 1.4


@dataclass(frozen=True)
class Chains:
    """The state of some chains, and the kernel that they have been tuned to."""

    target: Target
    x: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    metric: LowRankGaussian
    step: np.ndarray
    duration: float = np.pi / 2
    accept: float = 0.8

    @classmethod
    def start(cls, target: Target, x: np.ndarray) -> Chains:
        """Start a chain at each point."""
        [value], [slope] = target.gradient(x[None])  # type: ignore[misc]
        return cls(target, x, value, slope, _diagonal(x, slope), np.full(len(x), 0.1))

    @classmethod
    def among(cls, target: Target, draws: np.ndarray) -> Chains:
        """Go on from the ends of some chains, with a metric that is fitted to them."""
        slopes = target.gradient(draws.reshape(1, -1, target.dim), value=False)[1]  # type: ignore[index]
        chains = cls.start(target, draws[:, -1])
        return replace(chains, metric=fit_gaussian(draws, slopes), step=3 * chains.step)

    def approached(self, rng: np.random.Generator, windows: int) -> Chains:
        """Run the first warm-up, with a diagonal metric and a step size for each chain."""
        chains = self
        for count in range(1, windows * _WINDOW + 1):
            chains, chance = chains._moved(rng, MOST_STEPS // 4, rng.uniform(*_JITTER, len(self.x)))
            step = chains.step * np.exp(_WARM_UP_GAIN * (chance - _WARM_UP_ACCEPT))
            chains = replace(
                chains, step=step.clip(max=1.0), metric=_diagonal(chains.x, chains.slope)
            )
            chains = chains if count % _WINDOW else chains._without_stuck(rng)
        return chains

    def tuned(self, rng: np.random.Generator, windows: int) -> Chains:
        """Fit a dense metric, and one step size for all the chains."""
        chains = self
        for window in range(windows + 1):
            draws = []
            for count in range(_WINDOW if window < windows else _WINDOW // 2):
                chains, chance = chains._moved(rng, MOST_STEPS, rng.uniform(*_JITTER, len(self.x)))
                gain = (chance.mean() - self.accept) / (1 - self.accept) / (2 + count / 2)
                chains = replace(chains, step=np.median(chains.step) * np.exp(np.clip(gain, -1, 1)))
                draws.append((chains.x, chains.slope))
            if window < windows:
                x, slopes = (np.stack(column, 1) for column in zip(*draws[2:], strict=True))
                metric = fit_gaussian(x, slopes)
                widest = metric.whiten(x.reshape(-1, x.shape[-1])).std(0).max()
                # A quarter of a period forgets the distance from the centre, as a bridge needs.
                duration = np.pi / 2 * np.sqrt(min(widest, 4))
                chains = replace(chains._without_stuck(rng), metric=metric, duration=duration)
        return chains

    def sample(self, rng: np.random.Generator, length: int) -> tuple[Chains, np.ndarray, float]:
        """Give the new state, draws shaped ``(chains, draws, dim)``, and a share that diverged.

        Some steps are short, which lets a chain into the narrow part of a funnel and out again. So
        only a divergence of those shows a region that the chains cannot reach.
        """
        chains, draws, diverged = self, [], []
        for _ in range(length):
            is_short = rng.random(len(self.x)) < _SHORT_SHARE
            lengths = np.where(is_short, _SHORT, 1) * rng.uniform(*_JITTER, len(self.x))
            chains, chance = chains._moved(rng, MOST_STEPS, lengths)
            draws.append(chains.x)
            diverged.extend(chance[is_short] == 0)
        return chains, np.stack(draws, 1), sum(diverged) / max(len(diverged), 1)

    def _moved(
        self, rng: np.random.Generator, most: int, lengths: np.ndarray
    ) -> tuple[Chains, np.ndarray]:
        """Make one transition. Also give each chain's chance of moving: 0 if it diverged."""
        step = (self.step * lengths)[:, None]
        count = min(int(self.duration * rng.uniform(*_DURATION_JITTER) / np.median(step)) + 1, most)
        momentum = rng.standard_normal(self.x.shape)
        energy, x, slope = np.square(momentum).sum(-1) / 2 - self.value, self.x, self.slope
        force = self.metric.pull_back(slope)
        for left in range(count, 0, -1):
            momentum = momentum + step / 2 * force
            x = x + step * self.metric.coloured(momentum)
            [value], [slope] = self.target.gradient(x[None], value=left == 1)  # type: ignore[misc]
            force = self.metric.pull_back(slope)
            momentum = momentum + step / 2 * force
        error = np.square(momentum).sum(-1) / 2 - value - energy
        chance = np.where(error < _DIVERGENT, np.exp(-error.clip(0, 700)), 0.0)
        moves = rng.random(len(x)) < chance
        x, slope = (np.where(moves[:, None], *y) for y in ((x, self.x), (slope, self.slope)))
        return replace(self, x=x, value=np.where(moves, value, self.value), slope=slope), chance

    def _without_stuck(self, rng: np.random.Generator) -> Chains:
        """Restart the chains that are stuck far below the others from copies of those."""
        kept = self.value > self.value.max() - _STUCK_GAP - 5 * np.sqrt(self.x.shape[1])
        rows = np.where(kept, np.arange(len(kept)), rng.choice(np.flatnonzero(kept), len(kept)))
        step = np.broadcast_to(self.step, kept.shape)[rows]
        return replace(
            self, x=self.x[rows], value=self.value[rows], slope=self.slope[rows], step=step
        )


def _diagonal(x: np.ndarray, slopes: np.ndarray) -> LowRankGaussian:
    """Scale each axis by the geometric mean of what the points and their slopes suggest."""
    (centre, spread), steepness = quartile_spread(x), quartile_spread(slopes)[1]
    return LowRankGaussian.diagonal(centre[0], np.sqrt(spread / steepness)[0])
