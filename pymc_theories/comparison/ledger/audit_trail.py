"""Set what a ledger's log says was registered beside what it says was run."""

import difflib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import eq
from typing import Any

from pymc_theories.comparison.ledger import choices
from pymc_theories.errors import quoted

type Entry = Mapping[str, Any]
type Log = Sequence[Entry]

ASPECTS = {
    "model": "model and priors",
    "pooling_within": "pooling within the study",
    "split": "split into units",
    "pooling_across": "pooling across studies",
    "null": "null values",
    "method": "method",
    "theories": "theories",
    "weights": "theories' weights",
    "stopping": "stopping rule",
}
"""The parts of an analysis, and what a sentence calls them."""
REGISTERING = "theory", "return", "rationale", "plan", "across", "question"
"""The kinds of entry that the digest covers."""
_OPTIONAL = "split", "stopping"
_MOST_CHARACTERS, _CONTEXT = 300, 60
_SPECIFIED = "model", "pooling_within", "split", "pooling_across", "null"
"""The parts of a plan that the model of its design is written from."""


@dataclass(frozen=True)
class Finding:
    """One part of one study's analysis. Its `status` may also be "unchecked"."""

    study: str
    aspect: str
    status: str
    registered: str
    run: str

    def sentence(self) -> str:
        """State a departure, with only the lines that differ."""
        if self.aspect == "stopping":
            what = f"{self.study!r} did not keep to its stopping rule."
        else:
            what = f"For {self.study!r}, the {ASPECTS[self.aspect]} changed after registration."
        before, after = _differences(self.registered, self.run)
        if before == after:
            return f"{what} The difference is in a setting that only the fingerprint shows."
        return f"{what} Registered: {before}. Run: {after}."


def _differences(first: str, second: str) -> tuple[str, ...]:
    old, new = ([line.strip() for line in text.splitlines()] for text in (first, second))
    steps = [x for x in difflib.SequenceMatcher(None, old, new).get_opcodes() if x[0] != "equal"]
    removed = [line for _, i, j, _, _ in steps for line in old[i:j]]
    added = [line for _, _, _, i, j in steps for line in new[i:j]]
    parts = ["; ".join(x) or "nothing" for x in (removed, added)]
    if max(map(len, parts)) > _MOST_CHARACTERS:  # What is cut must not be the difference.
        start = max(sum(takewhile(bool, map(eq, *parts, strict=False))) - _CONTEXT, 0)
        parts = ["…" * bool(start) + x[start:] for x in parts]
    return tuple(x[:_MOST_CHARACTERS] + "…" * (len(x) > _MOST_CHARACTERS) for x in parts)


def versions_of(log: Log, study: str) -> dict[str, list[Any]]:
    """List every registered version of each part of a study's plan, oldest first."""
    found: dict[str, list[Any]] = {}
    for entry in _before(log, study):
        if entry["kind"] == "across" or (entry["kind"] == "plan" and entry["study"] == study):
            for aspect in (x for x in (*ASPECTS, "specification") if x in entry):
                found.setdefault(aspect, []).append(entry[aspect])
    return found


def planned(log: Log, study: str) -> dict[str, Any]:
    """Give what was last registered for a study before it was added."""
    plan = {aspect: own[-1] for aspect, own in versions_of(log, study).items()}
    # A design's model is out of date once anything that it was written from has changed.
    for entry in reversed([x for x in _before(log, study) if x.get("study", study) == study]):
        if "specification" in entry:
            break
        if entry["kind"] in ("theory", "return", "across") or (
            entry["kind"] == "plan" and not entry.keys().isdisjoint(_SPECIFIED)
        ):
            plan.pop("specification", None)
    return plan


def standing(log: Log) -> dict[str, Entry]:
    """Give the version of each theory that was registered last."""
    versions = {(x["name"], x["version"]): x for x in log if x["kind"] == "theory"}
    bets = (x for x in log if x["kind"] in ("theory", "return"))
    return {x["name"]: versions[x["name"], x["version"]] for x in bets}


def _before(log: Log, study: str) -> Log:
    places = (i for i, x in enumerate(log) if x["kind"] == "study" and x["name"] == study)
    return log[: next(places, None)]


def _blind_to(log: Log, study: str) -> Log:
    """Give the entries before a study, less the theories that came with it."""
    return [x for x in _before(log, study) if study not in x.get("post_hoc", ())]


def findings(log: Log, tally: Entry) -> list[Finding]:
    """Audit each part of each study that a tally holds."""
    studies = [x for x in log if x["kind"] == "study" and x["name"] in tally["studies"]]
    return [
        Finding(study["name"], aspect, *found)
        for study in studies
        for aspect, found in _audited(log, tally, study)
    ]


def _audited(log: Log, tally: Entry, study: Entry) -> Iterator[tuple[str, tuple[str, str, str]]]:
    name = study["name"]
    plan, run = planned(log, name), {**study["choices"]}
    if tally["pooling"] or len(tally["studies"]) > 1:
        text = tally["pooling"] or "independent"
        run["pooling_across"] = tally.get("across") or choices.of_text(text)
    # A study may have been fitted again since it was added.
    for entry in (x for x in log if x["kind"] == "record" and x["number"] in tally["records"]):
        if name in entry.get("methods", ()):
            run["method"] = choices.of_text(entry["methods"][name])
    # The pooling across studies must have been fixed before the first of them.
    plan.pop("pooling_across", None)
    plan |= {k: x for k, x in planned(log, tally["studies"][0]).items() if k == "pooling_across"}
    for aspect in ("model", "pooling_within", "split", "pooling_across", "null", "method"):
        before, after = plan.get(aspect), run.get(aspect)
        if after is None and aspect in ("split", "pooling_across"):
            continue
        if before is None or after is None:
            yield aspect, ("unregistered", "", after["text"] if after else "not recorded")
            continue
        is_moot = study["units"] == 1 and {before["text"], after["text"]} <= {
            choices.ONE_UNIT,
            "independent",
        }
        is_same = is_moot or choices.agree(before, after)
        yield aspect, ("registered" if is_same else "changed", before["text"], after["text"])
    yield from _bets(log, tally, name)
    ends = [x for x in log if x["kind"] == "stop" and x["study"] == name]
    rule = plan.get("stopping", {"text": ""})["text"]
    yield (
        "stopping",
        (ends[0]["status"], rule, ends[0]["text"]) if ends else ("unregistered", "", ""),
    )


def _bets(log: Log, tally: Entry, study: str) -> Iterator[tuple[str, tuple[str, str, str]]]:
    """Audit the theories and their weights."""
    before = standing(_blind_to(log, study))
    scored = (x for x in log if x["kind"] == "theory")
    after = {x["name"]: x for x in scored if tally["versions"].get(x["name"]) == x["version"]}

    def statements(versions: Mapping[str, Entry]) -> str:
        own = (versions[name] for name in sorted(versions))
        return "\n".join(
            f"{x['name']!r}, version {x['version']} "
            f"({'; '.join(y.strip() for y in x['statement'].splitlines()[1:])})"
            for x in own
        )

    def shares(versions: Mapping[str, Entry]) -> str:
        weights = {name: versions[name].get("weight", 1.0) for name in sorted(versions)}
        return ", ".join(f"{k!r} {x / sum(weights.values()):.6g}" for k, x in weights.items())

    has_weights = all("weight" in x for x in before.values())
    for aspect, text, is_known in ("theories", statements, True), ("weights", shares, has_weights):
        if before and is_known:
            status = "registered" if text(before) == text(after) else "changed"
            yield aspect, (status, text(before), text(after))
        else:
            yield aspect, ("unregistered", "", text(after))


def overall(own: Sequence[Finding]) -> str:
    """Sum up one study's findings."""
    if any(x.status == "changed" for x in own):
        return "changed"
    needed = {x.status for x in own if x.aspect not in _OPTIONAL}
    return "partly registered" if len(needed) > 1 else needed.pop()


def notes(log: Log, tally: Entry) -> list[str]:
    """Say all that a reader of the verdict should know about the registration."""
    found, lines = findings(log, tally), []
    # Studies that depart in the same way share a sentence.
    departures: dict[tuple[str, ...], list[Finding]] = {}
    for x in (x for x in found if x.status == "changed"):
        departures.setdefault((x.aspect, x.registered, x.run), []).append(x)
    for first, *others in departures.values():
        likewise = f" Likewise for {quoted([x.study for x in others])}." * bool(others)
        lines.append(first.sentence() + likewise)
    loose = [x for x in found if x.status == "unregistered" and x.run != choices.ONE_UNIT]
    if names := [x.study for x in loose if x.aspect == "pooling_within" and x.run != "none"]:
        lines.append(f"The pooling within {quoted(names)} was not registered.")
    if any(x.aspect == "pooling_across" for x in loose):
        lines.append("The pooling across studies was not registered before the first of them.")
    # A later revision is post hoc, and is named as that.
    early = (x for x in _blind_to(log, tally["studies"][0]) if x["kind"] == "theory")
    for name in dict.fromkeys(x["name"] for x in early if x["version"] > 1):
        lines.append(f"The theory {name!r} was revised before the first study was added.")
    for study in (x for x in log if x["kind"] == "study" and x["name"] in tally["studies"]):
        lines += _caveats(log, study)
    plans = dict.fromkeys(x["study"] for x in log if x["kind"] == "plan")
    if waiting := [x for x in plans if x not in tally["studies"]]:
        lines.append(f"Registered, but not in this total: {quoted(waiting)}.")
    if plans and (extra := [x for x in tally["studies"] if x not in plans]):
        lines.append(f"In this total, but not among the registered studies: {quoted(extra)}.")
    return lines


def _caveats(log: Log, study: Entry) -> Iterator[str]:
    """Say what weakens a study's registration, though nothing departs from it."""
    name = study["name"]
    versions, plan = versions_of(log, name), planned(log, name)
    if amended := [
        text
        for aspect, text in ASPECTS.items()
        if not all(choices.agree(*pair) for pair in pairwise(versions.get(aspect, ())))
    ]:
        yield (
            f"The registration of {name!r} was amended before it was added, in its "
            f"{' and its '.join(amended)}."
        )
    if any(x["data"] == study["data"] for x in versions.get("specification", ())):
        yield f"The plan of {name!r} was written with its data already at hand, as its design."
    # Leaving the data unsplit makes every parameter shared, whatever the pooling says.
    pooling = plan["pooling_within"]["text"] if "pooling_within" in plan else choices.ONE_UNIT
    if study["units"] == 1 and pooling != choices.ONE_UNIT:
        yield (
            f"The plan of {name!r} pools several units ({pooling}), but all its data were "
            "analysed as one unit."
        )


def digests(log: Log) -> list[tuple[Entry, str]]:
    """Give each registering entry the SHA-256 of all such entries up to it, a line of JSON each."""
    running, found = hashlib.sha256(), []
    for entry in (x for x in log if x["kind"] in REGISTERING):
        running.update(json.dumps(entry, sort_keys=True).encode() + b"\n")
        found.append((entry, running.hexdigest()))
    return found
