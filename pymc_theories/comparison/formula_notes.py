"""What a verdict must say about models that came from Bambi."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import quoted
from pymc_theories.theory import levels
from pymc_theories.theory.automatic import in_force, marks


@dataclass(frozen=True)
class Use:
    """One theory's predictions about one model, and the keys that its ``where=`` reads."""

    graph: ModelGraph
    predictions: Mapping[str, Any]
    restricted: Collection[str] = ()


def notes(
    uses: Sequence[Use], rivals: Sequence[Sequence[ModelGraph]], tied: Collection[str]
) -> list[str]:
    """Write a study's notes, given each mechanism's models and the effects that are pooled."""
    uses = [use for use in uses if use.graph.formula.terms]
    graphs = list({id(use.graph): use.graph for use in uses}.values())
    keys = list(dict.fromkeys(key for use in uses for key in (*use.predictions, *use.restricted)))
    lines = [*_automatic(uses, keys, _contested(rivals))]
    for use in uses:
        lines += levels.centring_notes(use.predictions, [*use.restricted, *tied], use.graph)
        lines += use.graph.formula.remarks
    return [*lines, *_references(uses, graphs, keys)]


def _contested(rivals: Sequence[Sequence[ModelGraph]]) -> set[str]:
    """Name the automatic priors that some rival mechanism lacks, which are thereby tested."""
    own = [{name for x in graphs for name in x.formula.automatic} for graphs in rivals]
    return set().union(*own) - set.intersection(*own)


def _automatic(uses: Sequence[Use], keys: Sequence[str], contested: set[str]) -> Iterator[str]:
    tested = {id(use.graph): use.graph for use in uses}
    masks = {key: marks(graph, [*keys, *contested]) for key, graph in tested.items()}
    found = {
        name: use.graph.formula
        for use in uses
        for name, mask in in_force(use.predictions, use.graph).items()
        if (mask & masks[id(use.graph)][name]).any()
    }
    if not found:
        return
    first, setting = next(iter(found)), "bmb.Prior(...)"
    for key in reversed(found[first].addresses[first]):
        setting = f"{{{key!r}: {setting}}}"
    is_scaled = any(name in formula.by_outcome for name, formula in found.items())
    source = "scales to the outcome" if is_scaled else "chooses by a rule of thumb"
    yield (
        f"The evidence on {quoted(found)} rests on automatic priors, which Bambi {source}. They "
        "are no one's prediction, and a Bayes factor depends on their width. Set them in the "
        f"Bambi model, as in priors={setting}, or give {first!r} a distribution in each theory "
        "that has it."
    ) + " For the standard default priors, use paradigms.Linear." * is_scaled


def _references(
    uses: Sequence[Use], graphs: Sequence[ModelGraph], keys: Sequence[str]
) -> Iterator[str]:
    idle = (
        key
        for use in uses
        for key in use.predictions
        if (found := levels.named(key, use.graph)) is not None and found.weights == ()
    )
    for key in dict.fromkeys(idle):
        yield f"{key!r} is a reference level, which is always 0, so its prediction tests nothing."
    references: dict[str, set[tuple[str, ...]]] = {}
    for found in (levels.named(key, graph) for key in keys for graph in graphs):
        if found is not None:
            references.setdefault(found.term.name, set()).add(found.term.references)
    for name in (name for name, own in references.items() if len(own - {()}) > 1):
        yield (
            f"The reference level of {name!r} is not the same in every model, so neither is the "
            "meaning of its coefficients. Choose one with T(factor, 'level')."
        )
