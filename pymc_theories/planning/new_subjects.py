"""Decide which of a fitted run's variables a replicate draws afresh, and say so."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from pymc_theories.analysis.missing import imputed
from pymc_theories.analysis.unit_effects import UnitEffects, behind, restricted
from pymc_theories.comparison.run_draws import RunDraws
from pymc_theories.comparison.study import Study
from pymc_theories.errors import quoted, suggestion


@dataclass(frozen=True)
class Renewal:
    """What becomes of one run's variables in the replicates of a study.

    Attributes
    ----------
    redrawn
        For each unit's label, the free variables that are drawn given the others.
    kept, stuck
        The random effects that keep their fitted values, by request and of necessity.
    independent
        The other variables of which each of several units has its own.
    known
        The names that may be asked for: random effects, and what is computed from them.
    gaps
        The missing observations, which a verdict does not list among the effects.
    """

    redrawn: dict[Hashable, set[str]]
    kept: set[str]
    stuck: set[str]
    independent: set[str]
    known: set[str]
    gaps: set[str]

    @classmethod
    def of(
        cls,
        random: UnitEffects,
        run_draws: RunDraws,
        shared: Collection[str],
        study: Study,
        keep: bool | Collection[str],
    ) -> Renewal:
        """Read a run, of whose variables the `shared` have one value for all units."""
        found, prepared = cls({}, set(), set(), set(), set(), set()), run_draws.prepared
        for group, problem in zip(prepared.groups, prepared.problems, strict=True):
            if group.study is not study:
                continue
            graph = group.template.graph
            effects = set(random.of(run_draws.run, group, of_studies=False))
            asked = behind(graph, effects if keep is True else keep or ()) & effects
            # Forward sampling ignores a restriction, and would give each unit its own shared value.
            bound = behind(graph, {*restricted(problem.density.audit), *shared}) & effects
            new = effects - asked - bound
            redrawn = {name for name in graph.latent if behind(graph, [name]) & new}
            found.redrawn.update(dict.fromkeys(group.labels, redrawn))
            found.gaps.update(imputed(graph))
            found.kept.update(asked)
            found.stuck.update(bound - asked)
            if len(study.units) > 1:
                found.independent.update(graph.latent.keys() - {*effects, *redrawn, *shared})
            named = [*effects, *graph.deterministics]
            found.known.update(name for name in named if behind(graph, [name]) & effects)
        return found


def check_kept(keep: bool | Collection[str], renewals: Sequence[Renewal]) -> None:
    """Refuse a name that is no random effect under any theory."""
    known = sorted({name for x in renewals for name in x.known})
    for name in () if isinstance(keep, bool) else keep:
        if name not in known:
            hint = suggestion(name, known) if known else "The models have none, so leave it out."
            raise ValueError(f"keep_fitted names {name!r}, which is no random effect. {hint}")


def renewal_notes(renewals: Sequence[Renewal]) -> list[str]:
    """Say whose data the simulations are."""
    names = {
        "New subjects are simulated, with {} drawn afresh given the fitted group.": (
            own for x in renewals for own in x.redrawn.values()
        ),
        "The fitted values of {} are kept, as was asked.": (x.kept for x in renewals),
        "The fitted values of {} are kept, since they are restricted or shared by units.": (
            x.stuck for x in renewals
        ),
        "Each unit keeps its fitted {}, since independent pooling fits no group to draw from.": (
            x.independent for x in renewals
        ),
    }
    gaps = {name for x in renewals for name in x.gaps}
    found = {text: sorted(set[str]().union(*sets) - gaps) for text, sets in names.items()}
    return [text.format(quoted(own)) for text, own in found.items() if own]
