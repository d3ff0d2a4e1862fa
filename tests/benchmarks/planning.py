"""Time a sample-size plan for random intercepts and slopes, written in each of three ways.

    python -m tests.benchmarks.planning [simulations]

The plan has two theories and four numbers of subjects, so 500 simulations make 8,000 fits.
"""

import sys
import time

import pymc_theories as pmt
from tests.comparison.normal import QUIET
from tests.planning import mixed

SUBJECTS = [10, 20, 40, 80]


def main(simulations=500):
    for form in ("non-centred", "centred", "units"):
        study, start = mixed.study(form, mixed.table(18)), time.process_time()
        by = None if form == "units" else "subject"
        pmt.sample_size(
            mixed.THEORIES, study, subjects=SUBJECTS, by=by, simulations=simulations, **QUIET
        )
        seconds, fits = time.process_time() - start, 4 * len(SUBJECTS) * simulations
        print(f"{form}: {seconds:.0f} CPU seconds, {1000 * seconds / fits:.0f} ms a fit.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
