"""Which experiment would best tell the theories apart."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import entr

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study, as_study
from pymc_theories.errors import Unreliable, quoted, suggestion
from pymc_theories.files import PathLike
from pymc_theories.planning import trials
from pymc_theories.planning.batches import Arrays, Controls, joined
from pymc_theories.planning.beliefs import Beliefs, PlanningSetup
from pymc_theories.planning.experiment import Experiment
from pymc_theories.planning.held_priors import held_text
from pymc_theories.planning.trials import Trial
from pymc_theories.results import Result
from pymc_theories.theory.probes import direct_parents
from pymc_theories.theory.theory import Theory

MOST_DESIGNS = 1000
_FIRST_ROUND = 64


@dataclass(frozen=True, eq=False, repr=False)
class Designs(Result):
    """What each design is expected to teach.

    Attributes
    ----------
    table : DataFrame
        By design, best first. ``gain`` is the mutual information between the data and which theory
        holds, in nats, and ``se`` its error. ``parameter_gain`` is that with the named parameters,
        within the theory that holds. With costs, there are ``cost`` and ``gain_per_cost``.
    best
        The best design's label, or after a search its settings.
    entropy : float
        The entropy of the beliefs, which no gain can exceed.
    verdict : str
    """

    table: pd.DataFrame
    best: Any
    entropy: float
    verdict: str
    doubt: str | None = None

    _plot = "plot_designs"
    _most_rows = 12


def information_gain(
    theories: Iterable[Theory],
    designs: Mapping[Any, pm.Model | Study],
    *,
    simulations: int = 1000,
    beliefs: Beliefs = None,
    pooling: Pooling = None,
    parameters: Sequence[str] = (),
    cost: Mapping[Any, float] | None = None,
    tolerance: float = 0.1,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Designs:
    """Estimate how much each design would tell about which theory holds.

    Parameters
    ----------
    theories : list of Theory
    designs : mapping
        From a label to a model or a `Study`. Their observed values only give shapes.
    simulations : int
        How many experiments to simulate under each theory.
    beliefs : mapping or Comparison, optional
        Each theory's weight, or an earlier comparison to go on from. By default their own.
    pooling : optional
        How a design is tied to the earlier comparison's studies, as for `compare`.
    parameters : list of str
        Free variables to find the gain about, too.
    cost : mapping, optional
        Each design's cost. Designs are then ranked by their gain for that cost.
    tolerance : float
        The standard error to reach for each simulated study's evidence, in nats.
    max_hours : float
        A job that would take longer on one core is refused, with its estimate.
    budget, unreliable, same_data, executor, checkpoint, random_seed, progressbar
        As for `compare`. Doubtful fits in up to 1% of the simulations only widen the errors.

    Returns
    -------
    Designs

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_theories as pmt
    >>> def design(trials):
    ...     with pm.Model() as model:
    ...         _ = pm.Normal("y", pm.Normal("d"), 1, observed=np.zeros(trials))
    ...     return model
    >>> theories = [pmt.Theory("effect"), pmt.Theory("null", {"d": pmt.Absent()})]
    >>> designs = {"short": design(2), "long": design(50)}
    >>> pmt.information_gain(theories, designs, simulations=200, progressbar=False).best
    'long'
    """
    if not isinstance(designs, Mapping) or not designs:
        raise TypeError("designs must map one or more labels to a pm.Model or a Study each.")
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
    setup, labels = (
        PlanningSetup.read(theories, beliefs, pooling, simulations, controls),
        list(designs),
    )
    for label in (x for x in labels if cost is not None and x not in cost):
        raise ValueError(f"The design {label!r} has no cost. Give each design one.")
    costs = None if cost is None else [_checked_cost(cost[label], label) for label in labels]
    experiments = setup.experiments(
        [as_study(designs[x], x) for x in labels], simulations, apart=True
    )
    pinned = _pinned(parameters, setup, experiments)
    requests = [
        Trial(x, pinned).request(str(label), simulations)
        for label, x in zip(labels, experiments, strict=True)
    ]
    results = setup.batches("Information gain", experiments, pinned).run(requests)
    table = _table(results, setup, pd.Index(labels, name="design", tupleize_cols=False), costs)
    table = table.sort_values(_objective(table, setup)[0], ascending=False, kind="stable")
    return _finished(table, table.index.tolist()[0], results, setup, experiments)


def search_design(
    theories: Iterable[Theory],
    design: Callable[..., pm.Model | Study],
    space: Mapping[str, Iterable[Any]],
    *,
    cost: Callable[..., float] | None = None,
    max_cost: float | None = None,
    simulations: int = 1000,
    beliefs: Beliefs = None,
    pooling: Pooling = None,
    tolerance: float = 0.1,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Designs:
    """Find the design with the greatest information gain in a space of settings.

    Every design gets a few simulations. Those that clearly trail are dropped, and the rest get
    more. The last ones are judged on fresh simulations, so the winner's gain is not flattered.

    Parameters
    ----------
    theories : list of Theory
    design : callable
        Takes one value of each setting as keywords, and returns a model or a `Study`.
    space : mapping
        From each setting, such as the stimulus levels or the number of subjects, to its options.
    cost : callable, optional
        Takes the same keywords. Without `max_cost`, the gain for the cost is what counts.
    max_cost : float, optional
        Leaves out the designs that cost more.
    simulations : int
        How many experiments to simulate under each theory for the last designs.
    beliefs, pooling, tolerance, budget, unreliable, same_data, max_hours
        As for `information_gain`.
    executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Designs
        ``best`` holds the winning keywords, and the table says how many ``simulations`` each had.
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
    setup, points = (
        PlanningSetup.read(theories, beliefs, pooling, simulations, controls),
        _points(space),
    )
    if max_cost is not None and cost is None:
        raise ValueError("max_cost needs cost=, a function of the same settings as the design.")
    costs = None if cost is None else [_checked_cost(cost(**point), point) for point in points]
    if costs is not None and max_cost is not None:
        if min(costs) > max_cost:
            raise ValueError(f"The cheapest design costs {min(costs):g}, which is above max_cost.")
        points, costs = (
            [p for p, c in zip(points, costs, strict=True) if c <= max_cost],
            [c for c in costs if c <= max_cost],
        )
    labels = pd.Index(
        [", ".join(f"{name}={_shown(x)}" for name, x in point.items()) for point in points],
        name="design",
    )
    size = min(_FIRST_ROUND, simulations)
    experiments = setup.experiments([as_study(design(**point), "design") for point in points], size)
    batches, jobs = setup.batches("Design search", experiments), [Trial(x) for x in experiments]
    results: list[list[Arrays]] = [[{} for _ in setup.theories] for _ in points]
    alive, done = np.arange(len(points)), 0
    while True:
        is_last = done >= simulations / 2 or len(alive) <= 2
        size = simulations if is_last else max(size, done)
        later = 0 if is_last else 2 * (simulations + size * len(alive)) * len(setup.theories)
        fresh = batches.run([jobs[i].request((int(i), done, is_last), size) for i in alive], later)
        for i, new in zip(alive, fresh, strict=True):
            results[i] = (
                new if is_last else [joined(pair) for pair in zip(results[i], new, strict=True)]
            )
        table = _table(results, setup, labels, costs)
        table = (
            table if max_cost is None else table.drop(columns=["gain_per_cost", "gain_per_cost_se"])
        )
        value, error = (table[column].to_numpy()[alive] for column in _objective(table, setup))
        order = np.argsort(-value, kind="stable")
        if is_last:
            break
        rivals = order[
            value[order] >= value[order[0]] - 2.5 * np.hypot(error[order], error[order[0]])
        ]
        alive, done = alive[rivals[: max(len(alive) * 2 // 3, 2)]], done + size
    table["simulations"] = [len(own[0]["doubtful"]) for own in results]
    rest = np.argsort(-table[_objective(table, setup)[0]].to_numpy(), kind="stable")
    ranked = [*alive[order], *(i for i in rest if i not in alive)]
    return _finished(
        table.iloc[ranked], points[ranked[0]], [results[i] for i in alive], setup, experiments
    )


def _points(space: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if (
        not isinstance(space, Mapping)
        or not space
        or any(isinstance(x, str) or not isinstance(x, Iterable) for x in space.values())
    ):
        raise TypeError("space maps each setting to its options, such as {'trials': [20, 40, 80]}.")
    axes = [list(itertools.islice(options, 10**6)) for options in space.values()]
    if not 0 < (count := math.prod(map(len, axes))) <= MOST_DESIGNS:
        raise ValueError(
            f"The space holds {count:,} designs, at a second or more each; it takes 1 to "
            f"{MOST_DESIGNS:,}. Search a coarse grid first, and then a fine one around its best."
        )
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list | np.ndarray):
        return f"({', '.join(map(_shown, value))})"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _checked_cost(cost: Any, design: Any) -> float:
    if not (isinstance(cost, Real) and 0 < float(cost) < np.inf):
        raise ValueError(f"The cost of {design!r} must be a number above zero, not {cost!r}.")
    return float(cost)


def _pinned(
    parameters: Any, setup: PlanningSetup, experiments: Sequence[Experiment]
) -> tuple[str, ...]:
    names = (parameters,) if isinstance(parameters, str) else tuple(parameters)
    groups = [
        (theory, g)
        for x in experiments
        for theory, own in x.scorer.branches.items()
        for _, run in own
        for g in run.groups
    ]
    known = {n for _, g in groups for n in (*g.effects, *g.template.graph.latent)}
    for theory, graph in ((x, g.template.graph) for x, g in groups):
        for name in (name for name in names if name in graph.deterministics):
            parents = direct_parents(graph, graph.deterministics[name])
            if name in known and not {*parents} <= {*names}:
                raise ValueError(
                    f"parameters names {name!r}, which under {theory.name!r} is a function of "
                    f"{quoted(parents)}. Name those free variables too, for the gain about them."
                )
    for name in (name for name in names if name not in known):
        raise ValueError(
            f"parameters names {name!r}, which is no free variable. "
            f"{suggestion(name, sorted(known))}"
        )
    if names and setup.past.studies:
        raise ValueError(
            f"The gain about {quoted(names)} cannot start from studies that pooling ties in. "
            "Leave parameters out."
        )
    if len(setup.theories) < 2 and not names:
        raise ValueError("Give two or more theories, or name parameters to find the gain about.")
    return names


def _table(
    results: Sequence[Sequence[Arrays]],
    setup: PlanningSetup,
    labels: pd.Index,
    costs: Sequence[float] | None,
) -> pd.DataFrame:
    table = pd.DataFrame([trials.gains(own, setup.log_prior) for own in results], labels)
    if costs is None:
        return table
    value, error = (table[column] / costs for column in _objective(table, setup))
    return table.assign(cost=costs, gain_per_cost=value, gain_per_cost_se=error)


def _objective(table: pd.DataFrame, setup: PlanningSetup) -> tuple[str, str]:
    if "gain_per_cost" in table:
        return "gain_per_cost", "gain_per_cost_se"
    return (
        ("parameter_gain", "parameter_se")
        if len(setup.theories) < 2 and "parameter_gain" in table
        else ("gain", "se")
    )


def _finished(
    table: pd.DataFrame,
    best: Hashable | Mapping[str, Any],
    results: Sequence[Sequence[Arrays]],
    setup: PlanningSetup,
    experiments: Sequence[Experiment],
) -> Designs:
    entropy, (column, error) = (
        float(entr(np.exp(setup.log_prior)).sum()),
        _objective(table, setup),
    )
    first, share = table.iloc[0], max(map(trials.doubtful_share, results))
    lines = [
        (
            f"The best design{' for its cost' * (column == 'gain_per_cost')} is "
            f"{table.index.tolist()[0]!r}."
        )
    ]
    if len(setup.theories) > 1:
        lines.append(
            f"It is expected to give {first['gain']:.3g} ± {first['se']:.2g} of the {entropy:.3g} "
            "nats that there are to learn about which theory holds."
        )
    close = first[column] - table[column].iloc[1:] <= 2 * np.hypot(
        first[error], table[error].iloc[1:]
    )
    if close.any():
        lines.append(f"It is within simulation error of {quoted(close.index[close], 3)}.")
    lines += held_text(x.plan for x in experiments)
    result = Designs(
        table, best, entropy, "\n".join(lines + trials.doubts_text(share)), trials.doubt(share)
    )
    return trials.check_doubts(result, share, setup.controls)
