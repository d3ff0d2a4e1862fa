"""Read what the planning calls are given: designs, and the beliefs to start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from pymc_theories.analysis.probabilities import Weights, log_weights
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.checkpoint import digest
from pymc_theories.comparison import checks, fingerprints, record
from pymc_theories.comparison.options import Options, fit_plan
from pymc_theories.comparison.plan import Plan, require_pooling
from pymc_theories.comparison.pooling import Pooling, pooling_text, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.errors import check_count
from pymc_theories.planning.batches import Batches, Controls
from pymc_theories.planning.design_priors import DesignPrior, Pilot
from pymc_theories.planning.experiment import Experiment, Past
from pymc_theories.planning.read_design_priors import DesignPriors, check_stated_alike
from pymc_theories.planning.read_design_priors import read as read_design_priors
from pymc_theories.results import checked
from pymc_theories.theory.theory import Theory, key_text

type Beliefs = Weights | ComparisonSummary | None

_PROBES = 4


@dataclass(frozen=True)
class PlanningSetup:
    """Theories, what is believed of them before the experiment, and how the call is controlled."""

    theories: Sequence[Theory]
    log_prior: np.ndarray
    controls: Controls
    past: Past
    tested: Mapping[str, str]
    """For each effect that an earlier study tested, that study."""
    is_later: bool
    design_priors: Mapping[str, DesignPrior] = field(default_factory=dict)

    @classmethod
    def read(
        cls, theories: Any, beliefs: Beliefs, pooling: Pooling, simulations: int, controls: Controls
    ) -> PlanningSetup:
        """Check the arguments that the planning calls share."""
        listed = checks.as_list(theories, Theory, "theories")
        check_count("simulations", simulations, 2)
        controls.check_count(simulations * len(listed) ** 2)
        names = [theory.name for theory in listed]
        own = np.log([theory.weight for theory in listed])
        if not isinstance(beliefs, ComparisonSummary):
            if pooling is not None:
                raise ValueError(
                    "pooling= ties a design to the studies in beliefs=. Units are pooled by "
                    "their Study."
                )
            weights = own if beliefs is None else log_weights(beliefs, names, "beliefs")  # type: ignore[arg-type]
            return cls(listed, log_softmax(weights), controls, Past(), {}, False)
        stated, totals = beliefs._totals.record.attrs["pooling"], beliefs._totals
        if len(totals.studies) > 1 and stated and pooling_text(pooling or "independent") != stated:
            raise ValueError(
                f"The earlier studies were pooled as: {stated}. Pass that as pooling=."
            )
        for theory in listed:
            check_stated_alike(theory, beliefs)
        if ties_of(pooling):
            plan = Plan(
                listed,
                beliefs._fitted.fitter.plan.studies,
                pooling,
                controls.same_data,
                partial=True,
            )
            fitter, _ = fit_plan(plan, Options(random_seed=0, progressbar=controls.progressbar))
            beliefs = checked(ComparisonSummary(record.build(fitter), fitter), "raise")
        totals, past = beliefs._totals, _past(beliefs, names, pooling or stated or None)
        values = np.array(
            [totals.total(totals.branches_of(totals.theories.get_loc(x))).value for x in names]
        )
        if not np.isfinite(values).all():
            raise ValueError(
                f"The earlier data rule out {names[np.isfinite(values).argmin()]!r}, or it has no "
                "estimate. Leave it out."
            )
        tested = {
            totals.effects[j]: totals.studies[k] for _, j, k in np.argwhere(totals.stated["tested"])
        }
        return cls(listed, log_softmax(values + own), controls, past, tested, True)

    def simulating(self, design_prior: DesignPriors, design: Any) -> PlanningSetup:
        """Say what the theories' data are simulated from, if not from their own priors."""
        if design_prior is not None and self.is_later:
            raise ValueError(
                "An earlier comparison as beliefs= already says what to simulate from. Leave out "
                "design_prior=, or give beliefs= as weights."
            )
        return replace(self, design_priors=read_design_priors(design_prior, self.theories, design))

    def experiments(
        self, studies: Sequence[Study], simulations: int, apart: bool = False
    ) -> list[Experiment]:
        """Prepare designs. If they stand `apart`, each prediction need only bear on one of them."""
        controls = self.controls
        controls.check_count(
            simulations * len(self.theories) ** 2 * sum(len(study.units) for study in studies)
        )
        partial = self.is_later or (apart and len(studies) > 1)
        found = [
            Experiment(
                self.theories,
                study,
                controls.tolerance,
                controls.budget,
                controls.same_data,
                self.past,
                partial,
                self.design_priors,
            )
            for study in studies
        ]
        for theory in self.theories:
            for key in theory.predictions:
                here = [x.study.name for x in found if x.study in x.plan.tested[theory][key]]
                if here and isinstance(key, str) and key in self.tested:
                    require_pooling(key, [self.tested[key], here[0]], self.past.across)
                if not here and key_text(key) not in self.tested and partial and not self.is_later:
                    Plan(theory, studies[0], None, controls.same_data)  # Raises, with a suggestion.
        return found

    def batches(self, label: str, experiments: Sequence[Experiment], *more: Any) -> Batches:
        """Open the seed and the checkpoint of a call about some experiments."""

        def fingerprint() -> str:
            simulators = [(fingerprints.of_builders(x.plan), _probed(x)) for x in experiments]
            past = fingerprints.of_object(
                [self.past.log_weights, self.past.log_evidence, self.past.draws]
            )
            plans = [fingerprints.of_plan(x.plan) for x in experiments]
            names = [theory.name for theory in self.theories]
            return digest(
                label,
                names,
                plans,
                simulators,
                past,
                self.controls.tolerance,
                self.controls.budget,
                more,
                *self._design_fingerprints(experiments[-1]),
            )

        return Batches(label, self.controls, fingerprint)

    def _design_fingerprints(self, experiment: Experiment) -> list[str]:
        if not self.design_priors:
            return []
        pilots = {
            name: [x.log_weights, x.draws]
            for name, x in self.design_priors.items()
            if isinstance(x, Pilot)
        }
        return [fingerprints.of_plan(experiment.origin.plan), fingerprints.of_object(pilots)]


def _probed(experiment: Experiment) -> str:
    """Hash a few simulations in closed loop, since a simulator has no graph to read."""
    if not experiment.is_closed:
        return ""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        simulated = [x for t in experiment.theories for x in experiment.simulate(t, _PROBES, rng)]
    return fingerprints.of_object([x.tables for x in simulated])


def _past(result: ComparisonSummary, names: Sequence[str], across: Any) -> Past:
    totals, ties = result._totals, ties_of(across)
    branches = {name: totals.branches_of(totals.theories.get_loc(name)) for name in names}
    weights = {name: log_softmax(totals.scores(own)) for name, own in branches.items()}
    if not ties:
        return Past(weights, across=across)
    fitted, plan = result._fitted, result._fitted.fitter.plan
    tied = [
        s
        for s in plan.studies
        if any(ties.keys() & {*g.effects} for t in plan.theories for g in plan.groups(t, [s]))
    ]
    positions = [i for i, (study, _) in enumerate(fitted.units) if study in tied]
    evidence = {
        name: totals.fits["log_evidence"][totals.rows(own)[:, positions]].sum(1)
        for name, own in branches.items()
    }
    draws = {
        name: [
            {
                key: x
                for i in positions
                for key, x in fitted.run_draws(fitted.run_at(b, i))
                .parameters(fitted.units[i])
                .items()
            }
            for b in own
        ]
        for name, own in branches.items()
    }
    return Past(weights, tied, across, evidence, draws)
