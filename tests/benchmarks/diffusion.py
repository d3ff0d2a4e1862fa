"""Time a hierarchy of diffusion models beside nutpie with bridge sampling.

    python -m tests.benchmarks.diffusion [CSV]

CSV is as for `examples/speed_accuracy.py`, and the data are simulated without it. The peer gets the
theory in which everything moves, written as one PyMC model whose repeated rows are merged.
"""

import sys
import time

import numpy as np
import pandas as pd
import pymc as pm

import pymc_theories as pmt
from examples import speed_accuracy
from pymc_theories.paradigms import Wiener
from tests.benchmarks import peers


def joint_model(trials):
    rows = trials.groupby(["id", "condition", "stimulus", "response", "rt"]).size()
    counts, rows = rows.to_numpy(), rows.index.to_frame(index=False)
    person, people = pd.factorize(rows["id"])
    is_fast, is_word = (
        (rows[x] == y).to_numpy() for x, y in [("condition", "s"), ("stimulus", "w")]
    )
    signed = np.where(rows["response"] == "w", rows["rt"], -rows["rt"])

    def varying(name, mean, scale):
        sd = pm.HalfNormal(f"{name}_sd", scale)
        return pm.Normal(f"{name}_unit", mean, sd, shape=len(people))

    def normal(name, mean, sd, scale):
        return varying(name, pm.Normal(name, mean, sd), scale)

    def share(name, alpha, beta, scale):
        return pm.math.sigmoid(varying(name, pm.math.logit(pm.Beta(name, alpha, beta)), scale))

    def moving(name, median, sd, change):
        base, moved = (
            normal(name, np.log(median), sd, 0.3),
            normal(f"{name}_s", 0, change, change / 2),
        )
        return pm.math.exp(pm.math.stack([base, base + moved]))[is_fast * 1, person]

    with pm.Model() as model:
        v = normal("v", 0, 3, 1)[person] + is_fast * normal("v_s", 0, 1, 0.5)[person]
        v = (v + is_word * normal("v_w", 0, 1, 0.5)[person]) * (2 * is_word - 1)
        a, t0 = moving("a", 1.3, 0.4, 0.35), moving("t0", 0.3, 0.5, 0.2)
        w, p = share("w", 5, 5, 0.3), share("p", 1, 30, 1)
        diffusion = pm.math.log1p(-p)[person] + pm.logp(Wiener.dist(v, a, w[person], t0), signed)
        guess = pm.math.log(p)[person] + pm.logp(pm.Laplace.dist(0, 2), signed)
        pm.Potential("rt", counts @ pm.math.logaddexp(diffusion, guess))
    return model


def main():
    trials = pd.read_csv(sys.argv[1]) if sys.argv[1:] else speed_accuracy.simulate(1)
    task = speed_accuracy.TASK
    for theory in speed_accuracy.THEORIES:
        start = time.process_time()
        study = pmt.Study("s", task, trials, by="id", pooling=task.pooling())
        [row] = pmt.compare([theory], study, random_seed=1, progressbar=False).table.itertuples()
        seconds = time.process_time() - start
        print(
            f"{theory.name}: {row.log_evidence:.3f} ± {row.se:.3f} in {seconds:.0f} s", flush=True
        )
    start = time.process_time()
    value = peers.nuts_bridge(joint_model(trials), 1)
    own = time.process_time() - start
    print(f"nutpie and bridge: {value:.3f} in {own:.0f} s, or {own / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
