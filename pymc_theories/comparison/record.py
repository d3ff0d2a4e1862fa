"""The DataTree that backs a comparison. docs/storage.md describes its layout."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.comparison import literature, specification
from pymc_theories.comparison.conjugate_runs import Conjugate
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.pooling import Varying, pooling_text
from pymc_theories.comparison.posteriors import escaped, stacked, texts
from pymc_theories.comparison.run_fits import RunFits, Unit
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.study import Study
from pymc_theories.density.forward import Values
from pymc_theories.engine import trees
from pymc_theories.theory import effects
from pymc_theories.theory.authorship import authors_text
from pymc_theories.theory.rewrite import null_values
from pymc_theories.theory.theory import Key, Theory, key_text, resolve

NUMBERS = ("log_evidence", "se", "accuracy", "accuracy_se")
TEXTS = ("method", "kind", "doubt")
DIAGNOSTICS = ("pareto_k", "effective_sample", "evaluations")
_ROUNDING = 1e-12
MOST_DEFERRED = 32
"""Of a study's sub-models of one linear model, so many have their draws in the record."""


def unit_list(plan: Plan) -> list[Unit]:
    """List every unit. Its place in the list is its position."""
    return [(study, label) for study in plan.studies for label in study.units]


def build(fitter: RunFitter, more: Mapping[str, xr.Dataset] | None = None) -> xr.DataTree:
    """Record all that a fitter has fitted, and any further nodes."""
    plan, settings = fitter.plan, fitter.settings
    position = {unit: i for i, unit in enumerate(unit_list(plan))}
    stated = _stated_runs(fitter)
    dropped = _unrecorded(fitter, stated)
    attrs = {
        "seed": str(settings.seed),
        "tolerance": settings.tolerance,
        "pooling": pooling_text(plan.across),
    }
    nodes = {
        "/": xr.Dataset(attrs=trees.provenance() | attrs | {"improper": int(fitter.is_improper)}),
        "theories": _theories(fitter),
        "branches": _branches(fitter),
        "fits": _fits(fitter.results, position, dropped),
    }
    for i, study in enumerate(plan.studies):
        attrs = {"name": study.name, "pooling": pooling_text(study.pooling)}
        attrs |= {"notes": json.dumps(notes)} if (notes := plan.notes(study)) else {}
        attrs |= {"signatures": json.dumps(own)} if (own := plan.signatures(study)) else {}
        attrs |= {literature.ATTRIBUTE: text} if (text := _literatures(plan, study)) else {}
        attrs[specification.ATTRIBUTE] = specification.of(plan, study).to_json()
        labels = list(study.units)
        nodes[f"studies/{i}"] = xr.Dataset(
            coords={"unit": texts(labels) if isinstance(labels[0], str) else labels}, attrs=attrs
        )
    for i, run in enumerate(fitter.results):
        if run in stated and run not in dropped:
            nodes |= _posterior_nodes(fitter, run, i, position)
    return xr.DataTree.from_dict(nodes | dict(more or {}))


def _literatures(plan: Plan, study: Study) -> str:
    if any(isinstance(level.tie, Varying) for level in plan.levels[study]):
        return ""  # The variables would be the group's, and not those of one table.
    mechanisms = (plan.mechanism(theory, study) for theory in plan.theories)
    return literature.encoded(mechanisms, study.units.values())


def _stated_runs(fitter: RunFitter) -> dict[Run, None]:
    return dict.fromkeys(
        run for i, runs in fitter.uses.items() for run in runs if not fitter.branches[i].flipped
    )


def _unrecorded(fitter: RunFitter, stated: Iterable[Run]) -> set[Run]:
    """Choose the sub-models of linear models whose draws the record goes without."""
    deferred = [run for run in stated if isinstance(fitter.prepared[run], Conjugate)]
    deferred.sort(key=lambda run: -fitter.results[run].total[0] - np.log(run.theory.weight))
    counts, dropped = Counter[object](), set()
    for run in deferred:
        counts[run.studies] += 1
        if counts[run.studies] > MOST_DEFERRED:
            dropped.add(run)
    return dropped


def _posterior_nodes(
    fitter: RunFitter, run: Run, number: int, position: Mapping[Unit, int]
) -> dict[str, xr.Dataset]:
    """Make the nodes of one run's posterior draws."""
    prepared, fits = fitter.prepared[run], fitter.results[run].fits
    is_deferred = isinstance(prepared, Conjugate)
    groups = fitter.plan.groups(run.theory, run.studies) if is_deferred else prepared.groups
    found = [
        (g, {u: x for u in ((g.study, y) for y in g.labels) if (x := fits[u].draws)})
        for g in groups
    ]
    return run_nodes(fitter, "posterior", number, found, position)


def run_nodes(
    fitter: RunFitter,
    kind: str,
    run: int,
    found: Iterable[tuple[Group, Mapping[Unit, Values]]],
    position: Mapping[Unit, int],
) -> dict[str, xr.Dataset]:
    """Make a node for each structure from its units' values of one of ArviZ's groups."""
    nodes, shared = {}, list(fitter.results.values())[run].shared
    for i, (group, values) in enumerate(found):
        pooled = [name for level in fitter.plan.levels[group.study] for name in level.common()]
        if any(values.values()):
            placed = {position[unit]: x for unit, x in values.items()}
            draws = stacked(
                placed, group.template.graph, {*shared, *pooled}, kind != "observed_data"
            )
            nodes[f"{kind}/{run}/{i}"] = escaped(draws)
    return nodes


def effect_keys(fitter: RunFitter) -> list[Any]:
    """List the keys that any theory speaks of."""
    return list(dict.fromkeys(key for tested in fitter.plan.tested.values() for key in tested))


def _theories(fitter: RunFitter) -> xr.Dataset:
    plan, keys = fitter.plan, effect_keys(fitter)
    theories, shape = plan.theories, (len(plan.theories), len(keys))
    stated = [(theory, key, key in plan.tested[theory]) for theory in theories for key in keys]
    tested = [
        said and study in plan.tested[t][key] for t, key, said in stated for study in plan.studies
    ]
    both, words = ("theory", "effect"), {t: t.statements() for t in theories}
    return xr.Dataset(
        {
            "statement": ("theory", texts(map(repr, theories))),
            "weight": ("theory", [t.weight for t in theories]),
            "authors": ("theory", texts(authors_text(t.authors) for t in theories)),
            "rationale": ("theory", texts(t.rationale for t in theories)),
            "prediction": (
                both,
                texts(words[t][k] if said else "" for t, k, said in stated).reshape(shape),
            ),
            "stance": (
                both,
                texts(plan.stance(t, k) if said else "" for t, k, said in stated).reshape(shape),
            ),
            "tested": ((*both, "study"), np.array(tested, bool).reshape(*shape, len(plan.studies))),
        },
        {
            "theory": texts(t.name for t in theories),
            "effect": texts(map(key_text, keys)),
            "study": texts(s.name for s in plan.studies),
        },
    )


def _governing_keys(theory: Theory, keys: Sequence[Key], hypotheses: set[str]) -> list[Key | None]:
    """Find the key by which a theory speaks of each effect. It may be a wider one."""
    scoped = [(None, key) if isinstance(key, str) else key for key in keys]
    known = {study: theory.keys_in(study) for study in {study for study, _ in scoped}}
    return [
        None
        if name in hypotheses
        else known[study].get(name) or known[study].get(name.partition("[")[0].rstrip())
        for study, name in scoped
    ]


def _is_held_at_null(fitter: RunFitter, branch: int, key: Key) -> bool:
    """Tell whether an effect is absent in every draw, as an equality can make it."""
    (scope, name), found = (None, key) if isinstance(key, str) else key, []
    for run in fitter.uses.get(branch, ()):
        for group in fitter.plan.groups(run.theory, run.studies):
            graph, study = group.template.graph, group.study
            if scope in (None, study.name) and (effect := effects.find(name, graph)):
                if (
                    x := fitter.results[run].fits[study, group.labels[0]].draws.get(effect.name)
                ) is None:
                    return False
                null = null_values(resolve(study.null or {}, graph), effect.name, x.shape[1:])
                found.append(
                    abs(np.moveaxis(x - null, 0, -1)[effect.index or ...]).max() < _ROUNDING
                )
    return bool(found) and all(found)


def _branches(fitter: RunFitter) -> xr.Dataset:
    plan, keys, branches = fitter.plan, effect_keys(fitter), fitter.branches
    runs = {run: i for i, run in enumerate(fitter.results)}
    uses, present = (
        np.zeros((len(branches), len(runs)), bool),
        np.ones((len(branches), len(keys)), bool),
    )
    numbers = {theory: i for i, theory in enumerate(plan.theories)}
    hypotheses = {theory.where for theory in plan.theories if isinstance(theory.where, str)}
    governing = {theory: _governing_keys(theory, keys, hypotheses) for theory in plan.theories}
    for i, branch in enumerate(branches):
        uses[i, [runs[run] for run in fitter.uses.get(i, [])]] = True
        present[i] = [
            own is None or branch.settled.get(own, plan.stance(branch.theory, own) != "absent")
            for own in governing[branch.theory]
        ]
        if branch.theory.where in hypotheses and branch.flipped is None:
            present[i] &= [k in hypotheses or not _is_held_at_null(fitter, i, k) for k in keys]
    return xr.Dataset(
        {
            "theory": ("branch", [numbers[branch.theory] for branch in branches]),
            "flipped": (
                "branch",
                [-1 if b.flipped is None else keys.index(b.flipped) for b in branches],
            ),
            "log_prior": ("branch", [branch.log_prior for branch in branches]),
            "fitted": ("branch", [i in fitter.uses for i in range(len(branches))]),
            "present": (("branch", "effect"), present),
            # Thousands of theories make it vast, and nearly all false.
            "uses": (("branch", "run"), uses, {}, {"zlib": True}),
        }
    )


def _fits(
    results: Mapping[Run, RunFits], position: Mapping[Unit, int], dropped: set[Run]
) -> xr.Dataset:
    runs = list(results.values())
    fits = [fit for scores in runs for fit in scores.fits.values()]
    lengths = [len(scores.fits) for scores in runs]
    left_out = np.concatenate([scores.left_out for scores in runs])
    columns = {
        "run": np.repeat(np.arange(len(runs)), lengths),
        "position": [position[unit] for scores in runs for unit in scores.fits],
        "coupled": np.repeat([bool(scores.shared) for scores in runs], lengths),
        "unrecorded": np.repeat([float(run in dropped) for run in results], lengths),
        "cumulative_se": np.concatenate([scores.cumulative_se for scores in runs]),
        "left_out": left_out[:, 0],
        "left_out_se": left_out[:, 1],
        # Older records lack this, so a merged one has NaN for their fits.
        "left_out_checked": np.ones(len(fits)),
        **{name: [float(getattr(fit, name)) for fit in fits] for name in NUMBERS},
        **{name: texts(getattr(fit, name) or "" for fit in fits) for name in TEXTS},
        **{name: [fit.diagnostics.get(name, np.nan) for fit in fits] for name in DIAGNOSTICS},
    }
    return xr.Dataset({name: ("fit", values) for name, values in columns.items()})
