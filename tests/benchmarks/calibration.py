"""Hold ``pmt.evidence`` and its error bars to the problems whose answer is known.

    python -m tests.benchmarks.calibration [--seeds N] [--peers] [--method M] [PROBLEM ...]

Prints a Markdown table. Exits 1 unless two standard errors cover the truth in 90 to 99% of the
runs, and no run raised or was off by more than 0.1 nats. A short run can miss that range by chance.
"""

import argparse
import logging
import multiprocessing
import sys
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.benchmarks.peers import PEERS
from tests.problems import PROBLEMS, TRUTH_ERROR

LARGEST_ERROR = 0.1
COVERAGE = (0.90, 0.99)
PEER_SECONDS = 90

OUR_COLUMNS = ["Largest error", "Median se", "Median time, s", "Estimator"]
PEER_COLUMNS = [f"{peer}: {column}" for peer in PEERS for column in ("error", "time, s")]


class Run(NamedTuple):
    error: float
    se: float
    seconds: float
    method: str


def run_ours(name: str, seed: int, method: str) -> Run | None:
    """None stands for a run that raised."""
    import pymc_theories as pmt  # Here, so that --peers-only works without it.

    model, truth = PROBLEMS[name](seed)
    potentials = "likelihood" if model.potentials else None
    start = time.perf_counter()
    try:
        result = pmt.evidence(
            model, method, random_seed=seed, progressbar=False, potentials=potentials
        )
    except Exception as failure:
        print(f"{name}, seed {seed}: {type(failure).__name__}: {failure}", file=sys.stderr)
        return None
    seconds, attempts = time.perf_counter() - start, result.attempts
    accepted = attempts.index[attempts["outcome"] == "accepted"]
    return Run(result.log_evidence - truth, result.se, seconds, next(iter(accepted), "exact"))


def our_cells(runs: list[Run | None]) -> list[str]:
    finished = [run for run in runs if run]
    notes = sorted({run.method for run in finished})
    if len(finished) < len(runs):
        notes.append(f"{len(runs) - len(finished)} raised")
    if not finished:
        return ["", "", "", *notes]
    errors, ses, seconds, _ = zip(*finished, strict=True)
    return [
        f"{errors[np.argmax(np.abs(errors))]:+.4f}",
        f"{np.median(ses):.4f}",
        f"{np.median(seconds):.1f}",
        ", ".join(notes),
    ]


def summarise_ours(runs: list[Run | None]) -> bool:
    """Print the overall figures, and return whether they meet the targets."""
    finished = [run for run in runs if run]
    print(f"- Runs: {len(runs)}, of which {len(runs) - len(finished)} raised")
    if not finished:
        return False
    largest = np.max([abs(run.error) for run in finished])
    print(f"- Largest error: {largest:.4f} nats (target: at most {LARGEST_ERROR})")
    covered = [abs(run.error) <= 2 * np.hypot(run.se, TRUTH_ERROR) for run in finished if run.se]
    low, high = COVERAGE
    if covered:
        print(
            f"- Coverage of ±2 se: {np.mean(covered):.1%} of the {len(covered)} runs that are not "
            f"exact (target: {low:.0%} to {high:.0%})"
        )
    print("\n| Estimator | Runs | Coverage of ±2 se | Largest error |\n|---|---|---|---|")
    for method in sorted({run.method for run in finished if run.se}):
        errors, ses = np.transpose([run[:2] for run in finished if run.method == method])
        share = np.mean(abs(errors) <= 2 * np.hypot(ses, TRUTH_ERROR))
        print_row([method, str(len(errors)), f"{share:.1%}", f"{abs(errors).max():.3f}"])
    calibrated = not covered or low <= np.mean(covered) <= high
    return bool(calibrated and largest <= LARGEST_ERROR and len(finished) == len(runs))


def run_peer(peer: str, name: str, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    model, truth = PROBLEMS[name](0)
    start = time.perf_counter()
    try:
        error = PEERS[peer](model, 0) - truth
    except Exception as failure:
        sys.exit(f"{name}, {peer}: {type(failure).__name__}: {failure}"[:200])
    parent.send([f"{error:+.3f}", f"{time.perf_counter() - start:.0f}"])


def peer_cells(peer: str, name: str) -> list[str]:
    """The error and time of one peer on seed 0, from a process that may crash or hang."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.benchmarks.peers", "tests.problems"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_peer, args=(peer, name, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(PEER_SECONDS) else ["timed out", ""]
    except EOFError:
        return ["crashed", ""]
    finally:
        process.kill()
        process.join()


def read_peer_cells(path: Path) -> dict[str, list[str]]:
    """Each problem's peer columns, from a file that holds a table printed by this script."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    cells = {row[0]: row[-len(PEER_COLUMNS) :] for row in rows}
    return cells if cells.get("Problem") == PEER_COLUMNS else {}


def summarise_peers(rows: list[list[str]]) -> None:
    for index, peer in enumerate(PEERS):
        cells = [row[2 * index] for row in rows if row[2 * index]]
        errors = [abs(float(cell)) for cell in cells if cell not in ("crashed", "timed out")]
        right = sum(error <= LARGEST_ERROR for error in errors)
        print(
            f"- {peer}: within {LARGEST_ERROR} nats on {right} of {len(cells)}, further off on "
            f"{len(errors) - right}, crashed on {cells.count('crashed')}, and ran past "
            f"{PEER_SECONDS} s on {cells.count('timed out')}"
        )


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(PROBLEMS), metavar="PROBLEM")
    parser.add_argument("--seeds", type=int, default=5, help="runs a problem (default: 5)")
    parser.add_argument("--method", default="auto", help="passed to pmt.evidence")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--peers", action="store_true", help="also run each peer on seed 0")
    peers.add_argument("--peers-only", action="store_true", help="run nothing but the peers")
    peers.add_argument(
        "--peers-from", type=Path, metavar="FILE", help="copy the peers' columns from saved output"
    )
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    if unknown := [name for name in args.names if name not in PROBLEMS]:
        parser.error(f"unknown problem {', '.join(unknown)}; choose from {', '.join(PROBLEMS)}")
    args.saved = read_peer_cells(args.peers_from) if args.peers_from else {}
    if args.peers_from and (missing := [name for name in args.names if name not in args.saved]):
        parser.error(f"{args.peers_from} has no peer results for {', '.join(missing)}")
    return args


def main() -> int:
    args = parse_arguments()
    ours, peers = not args.peers_only, bool(args.peers or args.peers_only or args.peers_from)
    header = ["Problem", "Free parameters", *OUR_COLUMNS * ours, *PEER_COLUMNS * peers]
    print_row(header)
    print_row(["---"] * len(header))

    all_runs, peer_rows = [], []
    for name in args.names:
        model, _ = PROBLEMS[name](0)
        row = [name, str(sum(value.size for value in model.initial_point().values()))]
        if ours:
            runs = [run_ours(name, seed, args.method) for seed in range(args.seeds)]
            all_runs += runs
            row += our_cells(runs)
        if peers:
            cells = args.saved.get(name) or [c for peer in PEERS for c in peer_cells(peer, name)]
            peer_rows.append(cells)
            row += cells
        print_row(row)

    print()
    passed = summarise_ours(all_runs) if ours else True
    if peers:
        summarise_peers(peer_rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
