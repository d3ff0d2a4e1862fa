"""Run a whole adversarial collaboration, from the first bet to the published report.

    python examples/adversarial_collaboration.py

The first steps are Box 2 of Corcoran, Hohwy & Friston (2023), *Accelerating scientific progress
through Bayesian adversarial collaboration*, Neuron. The theories disagree on what attention does to
behaviour, and only A bets on a backward connection in the brain. Both studies are simulated, and
the rationales and B's revision are invented. It writes adversarial_registration.html and
adversarial_collaboration.html in the working folder.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import pymc_theories as pmt
from pymc_theories.paradigms import DCM, Psychometric

QUESTION = "Does attention sharpen perception, or only shift the criterion?"
BIAS, SENSITIVITY = "bias_change", "sensitivity_change"
INTRINSIC, BACKWARD = "attention:V1->V1", "attention:V5->V1"
A = pmt.Theory(
    "A",
    {
        BIAS: pmt.Absent(),
        SENSITIVITY: pmt.Present(),
        INTRINSIC: pmt.Present(),
        BACKWARD: pmt.Present(),
    },
    authors="Camp A",
    rationale="Attention raises the gain of early vision, through feedback from higher areas.",
)
B = pmt.Theory(
    "B",
    {
        BIAS: pmt.Present(),
        SENSITIVITY: pmt.Absent(),
        INTRINSIC: pmt.Present(),
        BACKWARD: pmt.Agnostic(),
    },
    authors="Camp B",
    rationale="Attention changes what people report, and not what they can tell apart.",
)
REVISED_B = replace(
    B,
    predictions={**B.predictions, SENSITIVITY: pmt.Likely(0.05, 0.3)},
    rationale="Attention mainly shifts the criterion, though it sharpens perception a little too.",
)
SUBJECTS = 32

CURVE = Psychometric(response="yes", trials="n", conditions=("ignore", "attend"))
NETWORK = DCM(
    regions=["V1", "V5", "SPC"],
    inputs=["photic", "motion", "attention"],
    connections=["photic->V1", "V1<->V5", "V5<->SPC", "motion:V1->V5", INTRINSIC, BACKWARD],
    tr=3.22,
)


def psychophysics(rng: np.random.Generator) -> pmt.Study:
    """Simulate subjects whose sensitivity rises with attention while their bias stays."""
    cells = {
        "level": np.tile(np.linspace(-2, 2, 5), 2),
        "condition": np.repeat(CURVE.conditions, 5),
    }
    design, subjects = pd.DataFrame(cells).assign(n=32), []
    for subject in range(1, SUBJECTS + 1):
        bias, sensitivity, change = rng.normal([0, 0.2, 0.5], [0.3, 0.3, 0.2])
        truth = {"bias": bias, "sensitivity": sensitivity, BIAS: 0, SENSITIVITY: change}
        subjects.append(CURVE.simulate(design, truth, rng).assign(subject=subject))
    trials = pd.concat(subjects, ignore_index=True)
    return pmt.Study("psychophysics", CURVE, trials, by="subject", pooling="independent")


def imaging(rng: np.random.Generator) -> pmt.Study:
    """Simulate 360 scans in which attention modulates V1's self-connection and V5 -> V1."""
    # Blocks of ten scans: rest, static dots, moving dots, or moving dots that are attended.
    blocks = np.repeat(np.tile([0, 3, 0, 2, 0, 3, 0, 2, 1], 4), 10)
    design = pd.DataFrame({name: 1 * (blocks > i) for i, name in enumerate(NETWORK.inputs)})
    truth = {"photic->V1": 0.8, "V1->V1": 0.1, "V5->V5": 0.05, "SPC->SPC": -0.05}
    truth |= {"V1->V5": 0.18, "V5->V1": 0.08, "V5->SPC": 0.25, "SPC->V5": -0.1}
    truth |= {"motion:V1->V5": 0.2, INTRINSIC: 0.3, BACKWARD: 0.4}
    truth |= {"transit": 0, "decay": 0, "epsilon": 0, "log_precision": 6}
    # The paper scores this study by variational Laplace, so its total is labelled approximate.
    return pmt.Study("fMRI", NETWORK, NETWORK.simulate(design, truth, rng), method="laplace")


def studies() -> dict[str, pmt.Study]:
    """Stand in for the two laboratories."""
    rng = np.random.default_rng(1)
    return {study.name: study for study in (psychophysics(rng), imaging(rng))}


def register(path: Path) -> None:
    """Fix the bets and both analyses, and write the page to lodge with a registry."""
    # A design's outcomes are only placeholders. The scans' design is not settled yet.
    design = psychophysics(np.random.default_rng(0))
    ledger = pmt.Ledger(path)
    ledger.register(
        [A, B],
        studies=[design, pmt.Study("fMRI", NETWORK, method="laplace")],
        pooling="independent",
        stopping={"psychophysics": pmt.StoppingRule(SUBJECTS), "fMRI": pmt.StoppingRule(360)},
        question=QUESTION,
    )
    # The page simulates the design, to give its chances of strong and of misleading evidence.
    ledger.registration("adversarial_registration.html", simulations=40)
    print(f"Registered under the digest {ledger.digest}.")


def add(path: str, name: str) -> None:
    """Add one laboratory's study. The file holds no code, so the theories are given again."""
    pmt.load(path).add(studies()[name], [A, B], random_seed=1)


def publish(path: Path) -> pmt.Ledger:
    """Let camp B revise its theory in the light of the data, and write the report."""
    ledger = pmt.load(path)
    revised = ledger.rescore(studies().values(), [A, REVISED_B], random_seed=1)
    print(f"\nAfter B's revision\n{revised}")
    ledger.report("adversarial_collaboration.html")
    return ledger


def show(result: pmt.Comparison) -> None:
    steps = result.trajectory()["log_evidence"]
    lead = (steps.sel(theory="A") - steps.sel(theory="B")).to_numpy()
    print("\nA's lead over B in nats, as evidence accumulates")
    for subjects in (1, 2, 4, 8, 16, 32):
        print(f"  after subject {subjects:<6}{lead[subjects - 1]:8.2f}")
    print(f"  after the fMRI study{lead[-1]:8.2f}   (by variational Laplace)")

    print(f"\nThe evidence from both studies\n{result}")
    print(
        f"B's hedge on the backward connection cost it {lead[-1] - lead[-2]:.3f} nats. "
        f"An even bet can cost at most ln 2 = {np.log(2):.3f}."
    )

    claims = result.claims()[[BIAS, SENSITIVITY, INTRINSIC, BACKWARD]]
    claims.columns = ["bias", "sensitivity", "intrinsic", "backward"]
    print("\nThe paper's claims: what each commitment gains over its opposite, in nats")
    print(claims.assign(total=claims.sum(axis=1)).round(2).to_string())
    print("A theory claims nothing for an effect that it did not bet on.")


def main() -> None:
    # A real collaboration keeps its ledger. This one starts afresh, so that it can be run again.
    with TemporaryDirectory() as folder:
        register(path := Path(folder) / "attention.nc")
        for name in ("psychophysics", "fMRI"):  # Each laboratory works in a process of its own.
            subprocess.run([sys.executable, __file__, path, name], check=True)
        show(pmt.load(path).comparison())
        publish(path)
    print("\nThe report is in adversarial_collaboration.html.")


if __name__ == "__main__":
    add(*sys.argv[1:]) if len(sys.argv) == 3 else main()
