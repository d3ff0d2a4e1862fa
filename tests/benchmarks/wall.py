"""Time 32 subjects by 3 theories beside a loop of ``pm.sample_smc``, by the clock and on all cores.

    python -m tests.benchmarks.wall

The loop is scaled from four subjects for each theory, with the first one's compiling counted once.
"""

import logging
import time
import warnings

import numpy as np
import pymc as pm

from pymc_theories import Study, compare
from tests.benchmarks.speed import QUIET
from tests.benchmarks.studies import Psychophysics


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    work, loop = Psychophysics(), 0.0
    start = time.perf_counter()
    study = Study("wall", work.build, work.table, by="subject", pooling="independent")
    compare(work.theories, study, **QUIET)
    ours = time.perf_counter() - start
    for theory in work.theories:
        units, marks = list(work.units.values())[:4], [time.perf_counter()]
        with work.by_hand(units[0], theory.name):
            for unit in units:
                pm.set_data(work.data(unit))
                # Forked workers start several times sooner than Python's default kind.
                pm.sample_smc(
                    chains=2, cores=2, mp_ctx="fork", compute_convergence_checks=False, **QUIET
                )
                marks.append(time.perf_counter())
        loop += marks[1] - marks[0] + (len(work.units) - 1) * np.diff(marks[1:]).mean()
    print(f"Ours {ours:.2f} s; pm.sample_smc {loop:.0f} s; {loop / ours:.0f} times as long.")


if __name__ == "__main__":
    main()
