"""Ask whether an instruction to be fast moves only the diffusion model's boundary.

    python examples/speed_accuracy.py [CSV]

CSV holds experiment 1 of Wagenmakers, Ratcliff, Gomez & McKoon (2008), Journal of Memory and
Language 58, 140-159: `speed_acc` in the R package rtdists, without its censored trials. Its columns
are id, condition (a for accuracy, s for speed), stimulus and response (w for word, n for non-word),
and rt. Without it, a small study is simulated. It writes speed_accuracy.png.
"""

import sys

import numpy as np
import pandas as pd

import pymc_theories as pmt
from pymc_theories import paradigms

TASK = paradigms.Diffusion(
    responses=("n", "w"),
    stimulus="stimulus",
    conditions={"condition": ("a", "s"), "stimulus": ("n", "w")},
    depends_on={
        "drift": ["condition", "stimulus"],
        "boundary": "condition",
        "nondecision": "condition",
    },
)
# Everyone agrees that the boundary moves, so "null" is the theory that nothing else does.
THEORIES = TASK.theories("drift_condition", "nondecision_condition", pooled=True)


def simulate(seed: int, people: int = 8, trials: int = 400) -> pd.DataFrame:
    """Simulate people whose boundary and non-decision time both fall when they hurry."""
    rng, parts = np.random.default_rng(seed), []
    for person in range(1, people + 1):
        conditions = {name: rng.choice(labels, trials) for name, labels in TASK.conditions.items()}
        own = {
            "drift": rng.normal(2, 0.4),
            "drift_stimulus": rng.normal(0, 0.3),
            "drift_condition": 0.0,
            "boundary": rng.lognormal(0.4, 0.2),
            "boundary_condition": rng.normal(-0.4, 0.1),
            "bias": rng.beta(50, 50),
            "nondecision": rng.lognormal(-1, 0.1),
            "nondecision_condition": rng.normal(-0.15, 0.05),
            "contaminants": rng.beta(2, 100),
        }
        parts.append(TASK.simulate(pd.DataFrame({"id": person, **conditions}), own, rng))
    return pd.concat(parts, ignore_index=True)


def main() -> None:
    trials = pd.read_csv(sys.argv[1]) if sys.argv[1:] else simulate(1)
    study = pmt.Study("lexical decisions", TASK, trials, by="id", pooling=TASK.pooling())
    result = pmt.compare(THEORIES, study, random_seed=1)
    print(result, end="\n\n")

    fit = pmt.quantile_probabilities(result, random_seed=1)
    print(fit)
    fit.plot().savefig("speed_accuracy.png")


if __name__ == "__main__":
    main()
