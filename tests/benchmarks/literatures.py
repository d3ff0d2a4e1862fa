"""Time the models of publication bias on simulated literatures, on three seeds.

python -m tests.benchmarks.literatures
"""

import time

import numpy as np
import pandas as pd

import pymc_theories as pmt
from pymc_theories import paradigms

META = paradigms.PublicationBias(n="n")
TRUTH = {"d": 0.2, "tau": 0.15, "bias": 4, "pet": 0, "peese": 0}
TRUTH |= {"step_1": 1, "step_2": 1, "step_3": 0}


def main():
    rivals = [META.theory("effect", pmt.Present()), META.theory("none", pmt.Absent())]
    for count in (9, 300):
        sizes = pd.DataFrame({"n": np.random.default_rng(0).integers(30, 300, count)})
        study = pmt.Study("s", META, META.simulate(sizes, TRUTH, 0))
        for theories in (META.theories(), rivals):
            seconds, errors = [], []
            for seed in range(3):
                start = time.process_time()
                result = pmt.compare(theories, study, random_seed=seed, progressbar=False)
                seconds.append(time.process_time() - start)
                errors.append(result.table["se"].max())
            print(
                f"{count} studies, {len(theories)} theories: {min(seconds):.1f} to "
                f"{max(seconds):.1f} CPU seconds, largest se {max(errors):.2g}."
            )


if __name__ == "__main__":
    main()
