"""Whether a design finds the theory, and the parameters, that made its data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, override

import numpy as np
import pandas as pd
import pymc as pm

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study, as_study
from pymc_theories.errors import Unreliable
from pymc_theories.files import PathLike
from pymc_theories.planning import design_priors, trials
from pymc_theories.planning.batches import Arrays, Controls
from pymc_theories.planning.beliefs import Beliefs, PlanningSetup
from pymc_theories.planning.held_priors import held_text
from pymc_theories.planning.read_design_priors import DesignPriors
from pymc_theories.planning.trials import Trial
from pymc_theories.results import Result
from pymc_theories.theory.theory import Theory

CONFUSED = 0.7
"""Two theories cannot be told apart if the true one beats the other less often than this."""


@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Result):
    """How often simulated experiments find what made them.

    Attributes
    ----------
    confusion, confusion_se : DataFrame
        Rows generate, and columns win. Rows sum to 1.
    inverse, inverse_se : DataFrame
        Rows win, and columns generated: how far to trust a win. NaN if a theory never wins.
    table : DataFrame
        By theory, the two diagonals: how often it is ``recovered``, and the ``trust`` in its wins.
    pairs : DataFrame
        For each pair, how often the true one of the two is ahead; below 0.7 they are ``confused``.
    parameters : DataFrame
        By theory and parameter: the ``correlation`` of the truth with the posterior mean, the
        ``bias`` and ``rmse`` of that mean, and the ``coverage`` of the 90% interval, with errors.
    estimates : DataFrame
        Every ``true`` value behind `parameters`, with its ``estimate``, ``lower`` and ``upper``.
    verdict : str
    """

    confusion: pd.DataFrame
    confusion_se: pd.DataFrame
    inverse: pd.DataFrame
    inverse_se: pd.DataFrame
    table: pd.DataFrame
    pairs: pd.DataFrame
    parameters: pd.DataFrame
    estimates: pd.DataFrame
    verdict: str
    doubt: str | None = None

    _plot = "plot_recovery"

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {
            "": self.table,
            "How often each theory wins:": self.confusion,
            "How well the parameters are recovered:": self.parameters,
        }


def recover(
    theories: Iterable[Theory],
    study: Study | pm.Model,
    simulations: int = 1000,
    *,
    beliefs: Beliefs = None,
    pooling: Pooling = None,
    design_prior: DesignPriors = None,
    tolerance: float = 0.1,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Recovery:
    """Simulate a study under each theory, and see how often each theory wins.

    Parameters
    ----------
    theories : list of Theory
    study : Study or pymc.Model
        Its observed values only give shapes. One simulation is the whole study, so to recover
        theories subject by subject, give a study of one subject.
    simulations : int
        How many to run under each theory.
    design_prior : mapping, Theory, list of Theory or Comparison, optional
        What to simulate from, in place of the theories' priors, as for `sample_size`.
    beliefs, pooling, tolerance, budget, unreliable, same_data, max_hours
        As for `information_gain`. The winner is the most probable theory under these beliefs.
    executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Recovery
    """
    controls = Controls(
        "auto",
        tolerance,
        budget,
        unreliable,
        same_data,
        executor,
        checkpoint,
        random_seed,
        progressbar,
        max_hours,
    )
    setup = PlanningSetup.read(theories, beliefs, pooling, simulations, controls)
    setup = setup.simulating(design_prior, study)
    experiments = setup.experiments([as_study(study, "study")], simulations)
    request = Trial(experiments[0], recovers=True).request("recovery", simulations)
    [results] = setup.batches("Recovery", experiments).run([request])
    names, share = (
        pd.Index([theory.name for theory in setup.theories]),
        trials.doubtful_share(results),
    )

    def square(values: np.ndarray, rows: str, columns: str) -> pd.DataFrame:
        return pd.DataFrame(values, names.rename(rows), names.rename(columns))

    scores = [x["log_evidence"][:, -1] + setup.log_prior for x in results]
    rate, rate_se = np.stack([trials.proportion(_wins(x), share) for x in scores], 1)
    priors = setup.design_priors
    inflation = max(design_priors.inflation(priors.get(name), simulations) for name in names)
    rate_se *= inflation
    inverse, inverse_se = _inverted(rate, rate_se, np.exp(setup.log_prior))
    diagonals = {
        "recovered": rate,
        "recovered_se": rate_se,
        "trust": inverse,
        "trust_se": inverse_se,
    }
    table = pd.DataFrame({key: np.diag(x) for key, x in diagonals.items()}, names.rename("theory"))
    pairs, estimates = _pairs(results, names, share), _estimates(results, names)
    parameters = _summary(estimates)
    for own in (pairs, parameters) if inflation > 1 else ():
        own[own.filter(regex="(^|_)se$").columns] *= inflation
    worst = table["recovered"].idxmin()
    lines = [
        (
            f"The true theory wins {table['recovered'].mean():.0%} of the time; {worst!r} is the "
            f"hardest to recover, at {table['recovered'][worst]:.0%} ± "
            f"{table['recovered_se'][worst]:.1%}."
        ),
        *(
            (
                f"This design cannot tell {a!r} from {b!r}: the true one is ahead only "
                f"{row['accuracy']:.0%} of the time."
            )
            for (a, b), row in pairs[pairs["confused"]].iterrows()  # type: ignore[misc]
        ),
        *design_priors.priors_text(priors, list(names)),
        *held_text([experiments[0].plan]),
        *trials.doubts_text(share),
    ]
    result = Recovery(
        confusion=square(rate, "generated", "won"),
        confusion_se=square(rate_se, "generated", "won"),
        inverse=square(inverse, "won", "generated"),
        inverse_se=square(inverse_se, "won", "generated"),
        table=table,
        pairs=pairs,
        parameters=parameters,
        estimates=estimates,
        verdict="\n".join(lines),
        doubt=trials.doubt(share),
    )
    return trials.check_doubts(result, share, setup.controls)


def _wins(scores: np.ndarray) -> np.ndarray:
    """Mark each simulation's winner. Theories that tie split the win."""
    best = scores >= scores.max(-1, keepdims=True) - 1e-9
    return best / best.sum(-1, keepdims=True)


def _inverted(rate: np.ndarray, se: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn rates of winning into the chances of what generated a win, with their errors.

    An error is what a rise of one standard error in the rates would change. The slope would
    overstate that without limit for a theory that seldom wins.
    """
    joint, variance = (prior[:, None] * rate).T, (prior[:, None] * se).T ** 2
    total = joint.sum(1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = joint / total
        rises = np.sqrt([variance, variance.sum(1, keepdims=True) - variance])
        own, others = rises / (total + rises)
        return inverse, np.hypot((1 - inverse) * own, inverse * others)


def _pairs(results: Sequence[Arrays], names: pd.Index, share: float) -> pd.DataFrame:
    rows = []
    for i, j in combinations(range(len(names)), 2):
        both = [
            trials.proportion(_wins(results[a]["log_evidence"][:, -1, [a, b]])[:, 0], share)
            for a, b in ((i, j), (j, i))
        ]
        accuracy = (both[0][0] + both[1][0]) / 2
        rows.append(
            (
                names[i],
                names[j],
                accuracy,
                np.hypot(both[0][1], both[1][1]) / 2,
                accuracy < CONFUSED,
            )
        )
    table = pd.DataFrame(rows, columns=["first", "second", "accuracy", "se", "confused"])
    return table.astype({"confused": bool}).set_index(["first", "second"])


def _estimates(results: Sequence[Arrays], names: pd.Index) -> pd.DataFrame:
    columns = ["true", "estimate", "lower", "upper"]
    parts = [
        pd.DataFrame(rows, columns=columns).assign(
            theory=name, parameter=key.removeprefix("parameter ")
        )
        for name, result in zip(names, results, strict=True)
        for key, rows in result.items()
        if key.startswith("parameter ")
    ]
    return pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(
        columns=["theory", "parameter", *columns]
    )


def _summary(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for key, own in estimates.groupby(["theory", "parameter"], sort=False):
        true, estimate, lower, upper = own.iloc[:, 2:].to_numpy(float).T
        root, error = np.sqrt(len(own)), estimate - true
        with np.errstate(divide="ignore", invalid="ignore"):
            a, b = ((x - x.mean()) / (x.std() if np.ptp(x) else np.nan) for x in (true, estimate))
            correlation, rmse = np.mean(a * b), np.sqrt(np.mean(error**2))
            # These errors make no assumption of normality.
            correlation_se = np.std(a * b - correlation * (a**2 + b**2) / 2) / root
            rmse_se = np.std(error**2) / (2 * rmse * root)
        coverage = trials.proportion((lower <= true) & (true <= upper), 0.0)
        rows.append(
            (
                *key,
                correlation,
                correlation_se,
                error.mean(),
                error.std() / root,
                rmse,
                rmse_se,
                *coverage,
            )
        )  # type: ignore[misc]
    columns = [
        f"{name}{end}"
        for name in ("correlation", "bias", "rmse", "coverage")
        for end in ("", "_se")
    ]
    return pd.DataFrame(rows, columns=["theory", "parameter", *columns]).set_index(
        ["theory", "parameter"]
    )
