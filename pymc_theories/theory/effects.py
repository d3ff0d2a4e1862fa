"""Find the variable, or the element of one, that a prediction's key names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches

import numpy as np

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import composed, fold, quoted
from pymc_theories.theory import levels

_ELEMENT = re.compile(r"(?P<name>.+?)\s*\[(?P<labels>.*)\]")
_LABEL = re.compile(r"""(?:^|,)(\s*(?:'[^']*'|"[^"]*")\s*(?=,|$)|[^,]*)""")
"""One of several labels. In quotes it may hold a comma."""
_MOST_LISTED = 200
_RESPELLING, _SIMILAR_WORDS = 0.75, 0.5
"""The least difflib ratios of a misspelt key to the true one, and of the words that differ."""


@dataclass(frozen=True)
class Effect:
    """A free variable, or with `index` one of its elements."""

    name: str
    index: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Implied(Effect):
    """A level of a Bambi term that other variables decide, as they do a reference level."""


def find(key: str, graph: ModelGraph) -> Effect | None:
    """Look a key up. Naming something that has no prior of its own is an error."""
    key = composed(key)
    if (found := levels.named(key, graph)) and (effect := _of_term(found, graph)):
        return effect
    names = {**graph.deterministics, **graph.observed, **graph.data, **graph.potentials}
    spelt = {composed(name): name for name in (*names, *graph.latent)}
    if spelt.get(key) in graph.latent:
        return Effect(spelt[key])
    # A variable's own name may hold brackets, so try each place where the labels could begin.
    for cut in [len(key), *(m.start() for m in re.finditer(r"\[", key) if key.endswith("]"))]:
        name = spelt.get(key[:cut].rstrip())
        if name is None:
            continue
        if name in graph.latent:
            index = _index(key[cut + 1 : -1], name, graph)
            return None if index is None else Effect(name, index)
        if name in graph.deterministics:
            if cut < len(key) and _index(key[cut + 1 : -1], name, graph) is None:
                return None
            parents = graph.parents(graph.deterministics[name].copy())
            raise ValueError(
                f"{name!r} is a Deterministic, which has no prior of its own. Make the prediction "
                f"about its free parents ({quoted(parents)}), or restrict it with where=."
            )
        if name in names:
            raise ValueError(
                f"{name!r} is not a free variable. Choose from {quoted(graph.latent)}."
            )
    return None


def _of_term(found: levels.Named, graph: ModelGraph) -> Effect | None:
    # A group-specific term that is written with offsets is switched on and off by its spread.
    term = found.term
    name = term.variable if term.variable in graph.latent else term.spread
    if name is None or name not in graph.latent:
        return None
    if found.weights is None:
        return Effect(name)
    if found.is_implied or name != term.variable:
        return Implied(name)
    index = np.unravel_index(found.weights[0][0], shape_of(graph.latent[name]))
    return Effect(name, tuple(map(int, index)))


def derived(key: str, graph: ModelGraph) -> Effect | None:
    """Find the element of a Deterministic that a key names, if it names one."""
    for name in graph.deterministics:
        labels = key.removeprefix(composed(name)).lstrip()
        if labels != key and labels.startswith("[") and labels.endswith("]"):
            index = _index(labels[1:-1], name, graph)
            return None if index is None else Effect(name, index)
    return None


def _labels(name: str, graph: ModelGraph) -> list[list[str]]:
    dims = graph.dims.get(name, ())
    return [
        [
            composed(str(x).strip())
            for x in (graph.coords.get(dims[axis]) if dims else None) or range(length)
        ]
        for axis, length in enumerate(shape_of({**graph.deterministics, **graph.latent}[name]))
    ]


def _index(text: str, name: str, graph: ModelGraph) -> tuple[int, ...] | None:
    axes = _labels(name, graph)
    parts = [text] if len(axes) == 1 else _LABEL.findall(text)
    if len(parts) != len(axes):
        return None
    index = []
    for given, labels in zip(map(str.strip, parts), axes, strict=True):
        # A label may itself end in a quote, as A' does.
        is_quoted = len(given) > 1 and given[0] == given[-1] and given[0] in "'\""
        part = given[1:-1].strip() if is_quoted and given not in labels else given
        if labels.count(part) > 1:
            raise ValueError(f"{name!r} has several elements labelled {part!r}. Make them differ.")
        if part in labels:
            index.append(labels.index(part))
        # A position serves only where it could not be mistaken for a label.
        elif (
            part.isdecimal()
            and int(part) < len(labels)
            and not any(x[:1].isdigit() for x in labels)
        ):
            index.append(int(part))
        else:
            return None
    return tuple(index)


def element_key(name: str, index: Iterable[int], graph: ModelGraph) -> str:
    """Write the key of one element."""
    labels = (axis[i] for axis, i in zip(_labels(name, graph), index, strict=True))
    return f"{name}[{', '.join(labels)}]"


def candidates(key: str, graph: ModelGraph) -> list[str]:
    """List the keys that a wrong one might have been meant as."""
    element = _ELEMENT.fullmatch(key)
    if element is None or element["name"] not in {*graph.latent, *graph.deterministics}:
        suffix = f"[{element['labels']}]" if element else ""
        return [name + suffix for name in graph.latent]
    name, axes = element["name"], _labels(element["name"], graph)
    indices = zip(range(_MOST_LISTED), np.ndindex(*map(len, axes)), strict=False)
    own = [element_key(name, index, graph) if index else name for _, index in indices]
    return [*levels.implied_keys(name, graph), *own]


def near_match(key: str, graph: ModelGraph, distinct: Collection[str] = ()) -> str | None:
    """Find a key in the model that looks like a respelling, and is not known to be `distinct`."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_.-]", "", text).casefold()

    def variable(text: str) -> str:
        return text.partition("[")[0].strip()

    others = {variable(x) for x in distinct} - {variable(key)}
    options = {
        bare(x): x
        for x in candidates(key, graph)
        if x not in distinct and variable(x) not in others and _could_be_slip(key, x)
    }
    # Swapped letters make short names look less alike than they are.
    swapped = [x for x in options if sorted(x) == sorted(bare(key))]
    nearest = get_close_matches(bare(key), options, n=1, cutoff=_RESPELLING) or swapped
    return options[nearest[0]] if nearest else None


def _could_be_slip(*keys: str) -> bool:
    """Judge two keys by the words in which they differ, since shared ones make any look alike."""
    first, second = (Counter(re.findall(r"[^\W\d_]+|\d+", fold(key))) for key in keys)
    ours, theirs = "".join((first - second).elements()), "".join((second - first).elements())
    if ours.isdecimal() and theirs.isdecimal():
        return int(ours) == int(theirs)
    if ours in theirs or theirs in ours or sorted(ours) == sorted(theirs):
        return True
    return SequenceMatcher(None, ours, theirs).ratio() >= _SIMILAR_WORDS
