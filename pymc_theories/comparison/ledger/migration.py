"""Bring the log of a ledger of format 1 to format 2."""

from collections.abc import Mapping
from typing import Any

_UNKNOWN = "not recorded, apart from its fingerprint"


def migrated(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Restate one entry. What it never recorded stays missing, and so counts as not registered."""
    settings = {key: entry[key] for key in entry.keys() & {"settings"}}
    if entry["kind"] == "model":
        model = {"text": _UNKNOWN, "fingerprint": entry["fingerprint"], **settings}
        return {"kind": "plan", "date": entry["date"], "study": entry["study"], "model": model}
    if entry["kind"] == "study" and "choices" not in entry:
        model = {"text": _UNKNOWN, "fingerprint": entry["model"], **settings}
        pooling = {"text": entry["pooling"] or "none"}
        return {**entry, "choices": {"model": model, "pooling_within": pooling}}
    return entry
