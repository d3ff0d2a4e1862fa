"""Read the `design_prior` argument of the planning calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.pooling import pooling_text, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.totals import choose
from pymc_theories.errors import composed, quoted, suggestion
from pymc_theories.planning.design_priors import DesignPrior, Pilot, Stated
from pymc_theories.theory.theory import Theory

type DesignPriors = (
    ComparisonSummary
    | Theory
    | Sequence[Theory]
    | Mapping[str, Mapping[Any, Any] | Theory | ComparisonSummary]
    | None
)


def check_stated_alike(theory: Theory, result: ComparisonSummary) -> None:
    """Refuse an earlier comparison that holds another theory under the same name."""
    totals = result._totals
    earlier = totals.stated["statement"][choose("theory", theory.name, totals.theories)]
    if sorted(composed(str(earlier)).splitlines()) != sorted(repr(theory).splitlines()):
        raise ValueError(
            f"The earlier comparison states {theory.name!r} otherwise. Compare it again as it is "
            "now."
        )


def read(given: DesignPriors, theories: Sequence[Theory], design: Any) -> dict[str, DesignPrior]:
    """Key the design priors by the theory that counts as right under each."""
    known = {theory.name: theory for theory in theories}
    found: dict[str, DesignPrior] = {}
    for name, prior in _by_theory(given, list(known)).items():
        if name not in known or not isinstance(prior, Mapping | Theory | ComparisonSummary):
            raise ValueError(
                f"design_prior maps the theory that counts as right to what is simulated, as in "
                f"{{{theories[0].name!r}: {{'effect': 0.5}}}}, but it maps {name!r} to "
                f"a value of type {type(prior).__name__}. "
                f"{suggestion(name, known) * (name not in known)}"
            )
        if isinstance(prior, ComparisonSummary):
            found[name] = _pilot(prior, known[name], design)
        else:
            found[name] = Stated.of(known[name], prior)
    return found


def _by_theory(given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if given is None or isinstance(given, ComparisonSummary):
        return {} if given is None else dict.fromkeys(names, given)
    if isinstance(given, Mapping):
        return composed(dict(given))
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(x, Theory) for x in listed):
        raise TypeError(
            "design_prior takes a pilot's Comparison, or a mapping from a theory's name to values "
            f"and distributions, as in {{{names[0]!r}: {{'effect': 0.5}}}}, not {given!r}."
        )
    if len({x.name for x in listed}) < len(listed):
        raise ValueError("design_prior names a theory twice. Give each theory one.")
    return {x.name: x for x in listed}


def _pilot(result: ComparisonSummary, theory: Theory, design: Any) -> Pilot:
    check_stated_alike(theory, result)
    totals, fitted = result._totals, result._fitted
    studies = fitted.fitter.plan.studies
    alike = [x for x in studies if isinstance(design, Study) and x.name == design.name]
    if len(studies) > 1 and (not alike or ties_of(fitted.fitter.plan.across)):
        raise ValueError(
            f"The pilot holds the studies {quoted(x.name for x in studies)}. Compare the one that "
            "this design repeats by itself; or, if they are independent, give the design its name."
        )
    [study] = alike or studies
    if len(study.units) > 1 and not ties_of(study.pooling):
        raise ValueError(
            "The pilot's units are independent, so they say nothing about new ones. Pool them "
            "with Varying or Shared, or state the design prior's values."
        )
    branches = totals.branches_of(totals.theories.get_loc(theory.name))
    scores = totals.scores(branches)
    if not np.isfinite(scores.max()):
        raise ValueError(f"The pilot rules out {theory.name!r}, or has no estimate for it.")
    position = next(i for i, (own, _) in enumerate(fitted.units) if own is study)
    draws = [
        fitted.run_draws(fitted.run_at(branch, position)).parameters(fitted.units[position])
        if np.isfinite(score)
        else {}
        for branch, score in zip(branches, scores, strict=True)
    ]
    caveat = result.table.get("doubtful", {}).get(theory.name, False)
    text = "the pilot's posterior" + ", which is doubtful" * bool(caveat)
    pooling = pooling_text(study.pooling) if ties_of(study.pooling) else ""
    return Pilot(log_softmax(scores), draws, pooling, text)
