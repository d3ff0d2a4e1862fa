"""Weigh rival learning rules in people who differ, and check the study and its winner.

    python examples/learning_rules.py [CSV]

CSV is data2.csv of Gershman (2018), *Deconstructing the human algorithms for exploration*,
Cognition 173, 34-42, from github.com/sjgershm/exploration: 44 people each play 20 blocks of ten
choices between two arms. Without it, such data are simulated. It writes learning_rules.html.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.special import expit

import pymc_theories as pmt

REWARD_SCALE = 10.0
TRIALS = 10


def by_block(trials: pd.DataFrame, column: str) -> np.ndarray:
    """Arrange a column as trials by blocks, so that all the blocks are learnt side by side."""
    return trials[column].to_numpy(float).reshape(-1, TRIALS).T


def gain(rule: str, rate, tried: np.ndarray):
    """Give the share of a prediction error that is learnt, for an arm that was `tried` so often."""
    return rate / (1 + rate * tried) if rule == "Kalman" else rate * np.ones_like(tried)


def learner(trials: pd.DataFrame, rule: str) -> pm.Model:
    """One person's choices. Values start each block at zero, and follow the `rule`."""
    second, reward = by_block(trials, "choice") - 1, by_block(trials, "reward") / REWARD_SCALE
    tried = np.where(second, second.cumsum(0), (1 - second).cumsum(0)) - 1
    with pm.Model() as model:
        rate = 1.0 if rule == "last reward" else pm.Beta("rate", 2, 2)
        beta, stickiness = pm.LogNormal("beta", 1, 1), pm.Normal("stickiness", 0, 1)

        def learn(second, reward, gain, one, two):
            return one + gain * (1 - second) * (reward - one), two + gain * second * (reward - two)

        gains = pt.as_tensor(gain(rule, rate, tried))
        one, two = pytensor.scan(
            learn,
            [pt.as_tensor(second[:-1]), pt.as_tensor(reward[:-1]), gains[:-1]],
            [pt.zeros(second.shape[1])] * 2,
            return_updates=False,
        )
        later = beta * (two - one) + stickiness * (2 * second[:-1] - 1)
        pm.Bernoulli(
            "second", logit_p=pt.concatenate([pt.zeros_like(later[:1]), later]), observed=second
        )
    return model


def play(
    trials: pd.DataFrame, parameters: dict, rng: np.random.Generator, rule: str
) -> pd.DataFrame:
    """Run a rule in closed loop: each simulated choice earns its own reward."""
    means = np.stack([by_block(trials, arm)[0] for arm in ("mu1", "mu2")])
    rate = parameters.get("rate", 1.0)
    (values, tried), side, choices, rewards = np.zeros((2, *means.shape)), 0.0, [], []
    for _ in range(TRIALS):
        pull = parameters["beta"] * (values[1] - values[0]) + parameters["stickiness"] * side
        second = rng.random(means.shape[1]) < expit(pull)
        chosen, side = np.stack([~second, second]), 2.0 * second - 1
        reward = np.round(rng.normal((means * chosen).sum(0), np.sqrt(10)))
        values += chosen * gain(rule, rate, tried) * (reward / REWARD_SCALE - values)
        tried += chosen
        choices.append(1 + second)
        rewards.append(reward)
    return trials.assign(choice=np.ravel(choices, "F"), reward=np.ravel(rewards, "F"))


THEORIES = [
    pmt.Theory(rule, model=partial(learner, rule=rule), simulate=partial(play, rule=rule))
    for rule in ("delta", "Kalman", "last reward")
]
POOLING = [pmt.Varying(name, sd=pm.HalfNormal.dist(1)) for name in ("rate", "beta", "stickiness")]


def read(path: str) -> pd.DataFrame:
    """Read the published file."""
    return pd.read_csv(path).rename(columns=lambda x: x.strip().lower())


def simulate(seed: int, people: int = 44) -> pd.DataFrame:
    """Simulate people who follow the delta rule, each with parameters of their own."""
    rng, parts = np.random.default_rng(seed), []
    for subject in range(1, people + 1):
        means = rng.normal(0, 10, (20, 2)).round().repeat(TRIALS, 0)
        design = pd.DataFrame(means, columns=["mu1", "mu2"]).assign(subject=subject)
        logit, log_beta, stickiness = rng.normal([0.5, 1.5, -0.2], [0.9, 0.4, 0.5])
        own = {"rate": expit(logit), "beta": np.exp(log_beta), "stickiness": stickiness}
        parts.append(play(design, own, rng, "delta"))
    return pd.concat(parts, ignore_index=True)


def behaviour(trials: pd.DataFrame) -> dict[str, float]:
    """Say how much the choices improve within a block, and how soon both arms are tried."""
    choice = by_block(trials, "choice")
    is_best = (choice == 2) == (by_block(trials, "mu2") > by_block(trials, "mu1"))
    return {
        "learning": is_best[-3:].mean() - is_best[:3].mean(),
        "early switching": (choice[1] != choice[0]).mean() - (choice[-1] != choice[-2]).mean(),
    }


def main() -> None:
    trials = read(sys.argv[1]) if sys.argv[1:] else simulate(1)
    study = pmt.Study("bandits", data=trials, by="subject", pooling=POOLING)
    result = pmt.compare(THEORIES, study, random_seed=1)
    print(result, end="\n\n")

    # Could even one person's choices tell the rules apart, and give their parameters?
    person = pmt.Study("one person", data=next(iter(study.units.values())))
    recovery = pmt.recover(THEORIES, person, simulations=60, random_seed=1)
    print(recovery, end="\n\n")

    # Would new people who follow each rule behave as these did?
    falsification = pmt.falsify(result, behaviour, simulations=200, random_seed=1)
    print(falsification)
    result.report("learning_rules.html", include=[recovery, falsification])


if __name__ == "__main__":
    main()
