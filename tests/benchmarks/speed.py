"""Time pymc_theories beside its peers, and print Markdown tables.

    python -m tests.benchmarks.speed [WORK ...] [--ours-only]

Each measurement runs in a fresh process on one core, first with empty compile caches and then with
warm ones. Times are CPU seconds. Building and compiling are timed; imports are not.
"""

import argparse
import importlib
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

OURS = "pymc_theories"
RIGHT = 0.1
LONGEST = 400
SCALED_FROM = {"nutpie + bridge": 8, "BlackJAX SMC": 4}
PROBLEMS = [
    "beta_binomial",
    "three_coins",
    "no_parameters",
    "t_test",
    "collinear_regression",
    "tall_regression",
    "eight_schools",
    "eight_schools_funnel",
    "two_hundred_groups",
    "psychometric",
    "delta_rule",
    "separated_logistic",
    "product_ridge",
    "unequal_modes",
    "label_switching",
    "ordered_means",
    "change_point",
    "dirichlet_counts",
    "zero_sum_anova",
    "lkj_covariance",
    "missing_values",
    "hard_boundary",
    "gaussian_process",
]
IMPORTS = [
    "tests.benchmarks.samplers",
    "tests.benchmarks.studies",
    "tests.problems",
    "pymc_theories.front.compare",
    "pytensor.link.numba.dispatch",
    "dynesty",
    "nautilus",
]
QUIET = {"random_seed": 1, "progressbar": False}


class Timing(NamedTuple):
    seconds: float
    error: float
    megabytes: float = np.nan
    note: str = ""


def clock():
    return sum(os.times()[2:4]) + time.process_time()


def study_by(route, name):
    """Give the time for a whole study, and each fit's log evidence. A peer's loop is scaled up."""
    import pymc_theories as pmt
    from tests.benchmarks import studies
    from tests.benchmarks.samplers import SAMPLERS

    work, found, seconds = getattr(studies, name)(), {}, 0.0
    if route == OURS:
        start = clock()
        study = pmt.Study(name, work.build, work.table, by="subject", pooling="independent")
        units = pmt.compare(work.theories, study, **QUIET).units()
        return clock() - start, units.to_series().to_dict()
    for theory in (theory.name for theory in work.theories):
        labels, marks = list(work.units)[: SCALED_FROM.get(route, 2)], [clock()]
        sampler = SAMPLERS[route](work.by_hand(work.units[labels[0]], theory))
        for label in labels:
            found[theory, label] = sampler.log_evidence(label, **work.data(work.units[label]))
            marks.append(clock())
        # The first unit pays for compiling, so it counts once.
        seconds += marks[1] - marks[0] + (len(work.units) - 1) * np.diff(marks[1:]).mean()
    return seconds, found


def model_by(route, name, tolerance=0.02):
    """Give the time for one model, and the error."""
    import pymc_theories as pmt
    from tests.benchmarks.samplers import SAMPLERS
    from tests.problems import PROBLEMS

    (model, truth), start = PROBLEMS[name](0), clock()
    if route == OURS:
        potentials = "likelihood" if model.potentials else None
        value = pmt.evidence(
            model, potentials=potentials, tolerance=tolerance, **QUIET
        ).log_evidence
    else:
        value = SAMPLERS[route](model).log_evidence(1)
    return clock() - start, value - truth


def elbo_by(route):
    """Give the time to a mean-field fit of ten correlated slopes, and how far it falls short."""
    import pymc as pm

    import pymc_theories as pmt

    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 10)) + rng.normal(size=(200, 1))
    y, precision = x @ rng.normal(size=10) + rng.normal(size=200), np.eye(10) + x.T @ x
    centre = np.linalg.solve(precision, x.T @ y)

    def elbo(mean, sd):
        fit = np.square(y - x @ mean).sum() + mean @ mean + np.diag(precision) @ sd**2
        return -fit / 2 - 100 * np.log(2 * np.pi) + np.log(sd).sum() + 5

    best, start = elbo(centre, np.diag(precision) ** -0.5), clock()
    with pm.Model():
        pm.Normal("y", x @ pm.Normal("slopes", shape=10), 1, observed=y)
        if route == OURS:
            value = pmt.evidence(method="advi", **QUIET).log_evidence
            return clock() - start, value - best

        def shortfall(fit):
            mean, rho = (x.get_value() for x in fit.params)
            return elbo(mean, np.logaddexp(0, rho)) - best

        def stop_when_close(fit, losses, step):
            # The peer is told the moment that it is close enough, which no user could know.
            if step % 100 == 0 and shortfall(fit) > -0.05:
                raise StopIteration

        adam = pm.adam(learning_rate=0.003)
        fit = pm.fit(500_000, obj_optimizer=adam, callbacks=[stop_when_close], **QUIET)
        return clock() - start, shortfall(fit)


def scale_by(kind, size):
    """Give our time for many units or many rows of a normal mean, and the error in the total."""
    import pandas as pd
    import pymc as pm

    import pymc_theories as pmt
    from tests.problems.truth import log_common_mean

    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mean"), rows["sd"].to_numpy(), observed=rows["y"].to_numpy())
        return model

    units = size if kind == "units" else 1
    rng = np.random.default_rng(1)
    sd = rng.uniform(1, 2, (units, 10 if kind == "units" else size))
    y = rng.normal(0.3, sd)
    table = pd.DataFrame(
        {"unit": np.repeat(range(units), y.shape[1]), "y": y.ravel(), "sd": sd.ravel()}
    )
    start = clock()
    study = pmt.Study("large", build, table, by="unit", pooling="independent")
    total = pmt.compare([pmt.Theory("mean")], study, tolerance=0.005 * units**0.5, **QUIET).table
    return clock() - start, total["log_evidence"].item() - log_common_mean(y, sd**2, 1.0).sum()


def logistic_by(size):
    """Give our time for distinct rows and five slopes, and the gap to Laplace's approximation."""
    import pymc as pm
    from scipy import special, stats

    import pymc_theories as pmt

    rng = np.random.default_rng(1)
    x = np.c_[np.ones(size), rng.normal(size=(size, 5))]
    b = np.array([0.2, 1, -0.5, 0.3, 0, 0.1])
    y, start = rng.random(size) < special.expit(x @ b), clock()
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=6), observed=y)
        value, seconds = pmt.evidence(**QUIET).log_evidence, clock() - start
    for _ in range(4):
        chance = special.expit(x @ b)
        precision = (x.T * (chance * (1 - chance))) @ x + np.eye(6)
        b += np.linalg.solve(precision, x.T @ (y - chance) - b)
    peak = special.log_expit((2 * y - 1) * (x @ b)).sum() + stats.norm.logpdf(b).sum()
    return seconds, value - peak + np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def measure_here(parent, limit, work, arguments):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    if "BlackJAX SMC" in arguments:  # JAX starts threads, so it cannot be loaded before the fork.
        importlib.import_module("pymc.sampling.jax")
        importlib.import_module("blackjax")
    limit += round(time.process_time())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
    before = peak_megabytes()
    try:
        parent.send((*work(*arguments), peak_megabytes() - before))
    except Exception as failure:
        parent.send((np.nan, np.nan, np.nan, f"fails: {type(failure).__name__}"))


def measure(work, *arguments, limit=LONGEST, cold=True):
    for file in Path(os.environ["BENCHMARK_CACHE"]).rglob("*") if cold else ():
        if file.is_file():
            file.unlink()
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure_here, args=(sender, int(limit) + 1, work, arguments))
    process.start()
    sender.close()
    try:
        return Timing(*receiver.recv())
    except EOFError:
        return Timing(np.nan, np.nan, note=f"stopped at {limit:.0f} s")
    finally:
        process.kill()


def print_rows(title, routes, work, *arguments, error=abs, limit=LONGEST):
    print(
        f"\n### {title}\n\n| Route | Cold, s | Warm, s | Times ours, cold | Warm | Error, nats | "
        "Memory, MB |"
    )
    print("|---" * 7 + "|")
    ours = None
    for route in routes:
        cold = measure(work, route, *arguments, limit=limit)
        if cold.note:
            print(f"| {route} | {cold.note} |" + " |" * 5, flush=True)
            continue
        times = np.array([cold.seconds, measure(work, route, *arguments, cold=False).seconds])
        ours = times if route == OURS else ours
        cells = [
            *(f"{x:.3g}" if x < 100 else f"{x:,.0f}" for x in (*times, *times / ours)),
            f"{error(cold.error):.2g}",
        ]
        print(f"| {route} | {' | '.join(cells)} | {cold.megabytes:.0f} |", flush=True)


def time_study(name, peers):
    from tests.benchmarks import studies

    work, truths = getattr(studies, name)(), {}

    def rmse(found):
        for theory, label in found.keys() - truths.keys():
            truths[theory, label] = work.truth(work.units[label], theory)
        return np.sqrt(np.mean([(value - truths[key]) ** 2 for key, value in found.items()]))

    print_rows(work.__doc__.rstrip("."), [OURS, *peers], study_by, name, error=rmse)


def time_problems(peers):
    """Race the peers on each problem. One that is slower than a right one is stopped."""
    print(
        "\n### One model\n\n| Problem | Ours, s | Error | Fastest right peer | Cold, s | Warm, s "
        "| Error |"
    )
    print("|---" * 7 + "|")
    ratios = []
    for name in PROBLEMS:
        ours, winner, best = measure(model_by, OURS, name), "none within 30 s", Timing(30, np.nan)
        for peer in peers:
            found = measure(model_by, peer, name, limit=best.seconds)
            if abs(found.error) <= RIGHT and found.seconds < best.seconds:
                winner, best = peer, found
                warm = measure(model_by, peer, name, cold=False).seconds
        cells = (
            " | |"
            if np.isnan(best.error)
            else f"{best.seconds:.2f} | {warm:.2f} | {best.error:+.3f}"
        )
        print(
            f"| {name} | {ours.seconds:.2f} | {ours.error:+.4f} | {winner} | {cells} |", flush=True
        )
        ratios += [] if np.isnan(best.error) else [np.array([best.seconds, warm]) / ours.seconds]
    for cache, own in zip(("cold", "warm"), np.transpose(ratios), strict=False):
        print(
            f"\nWith a {cache} cache the peer takes {np.exp(np.log(own).mean()):.1f} times as "
            "long as we do",
            end="",
        )
        print(f" (geometric mean of {len(own)}; the least is {own.min():.2g}).")


def time_scale(peers):
    print(
        "\n### Scale\n\n| Work | Seconds | Error of the total, nats | Memory, MB "
        "|\n|---|---|---|---|"
    )
    sizes = ("units", 1000), ("units", 10_000), ("rows", 100_000), ("rows", 1_000_000)
    works = {f"{size:,} {kind}": (scale_by, kind, size) for kind, size in sizes}
    works |= {f"{size:,} rows, logistic": (logistic_by, size) for size in (100_000, 1_000_000)}
    for name, work in works.items():
        found = measure(*work, limit=1200)
        cells = f"{found.seconds:.1f} | {found.error:+.3f} | {found.megabytes:.0f}"
        print(f"| {name} | {cells} |", flush=True)


WORKS = {
    "psychophysics": lambda peers: time_study("Psychophysics", peers),
    "learners": lambda peers: time_study("Learners", peers),
    "hierarchy": lambda peers: print_rows(
        "A hierarchy of 202 parameters",
        [OURS, *peers],
        model_by,
        "two_hundred_groups",
        0.05,
        limit=45,
    ),
    "elbo": lambda peers: print_rows(
        "The ELBO", [OURS, *(x for x in peers if "pm.fit" in x)], elbo_by
    ),
    "problems": time_problems,
    "scale": time_scale,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "works", nargs="*", metavar="WORK", help=f"any of {', '.join(WORKS)}; by default all"
    )
    parser.add_argument("--ours-only", action="store_true")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        # The libraries read these when they are imported, which is why no import comes sooner.
        os.environ |= {
            "BENCHMARK_CACHE": folder,
            "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
            "NUMBA_CACHE_DIR": f"{folder}/numba",
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/jax",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        multiprocessing.set_forkserver_preload(IMPORTS)
        from tests.benchmarks.samplers import SAMPLERS

        for work in arguments.works or WORKS:
            WORKS[work]([] if arguments.ours_only else list(SAMPLERS))


if __name__ == "__main__":
    main()
