"""The analyses behind the files in this folder, which release 0.1.0 wrote.

To write them again, run this file with that release on the path, and pack each with xz. The ledgers
hold fingerprints of the functions below, so their bodies must stay as they are.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import pymc_theories as pmt

FOLDER = Path(__file__).parent
QUIET = {"random_seed": 1, "progressbar": False}
SCORES = np.random.default_rng(0).normal(0.5, 1, 8)
ANSWERS = pd.DataFrame({"trial": range(40), "y": np.random.default_rng(1).integers(2, size=40)})
LABELLED = xr.Dataset({"y": ("trial", np.random.default_rng(2).normal(size=4))})
SPREAD = pm.HalfNormal.dist(0.5)
DECOMPOSED = "the\N{COMBINING ACUTE ACCENT}orie"


class Settings:
    cut = 0.25


def normal(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 1), 1, observed=y)
    return model


def labelled(data):
    return normal(data["y"].to_numpy())


def answers(rows):
    with pm.Model() as model:
        pm.Bernoulli("y", 0.5, observed=rows["y"].to_numpy())
    return model


def counts(k):
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("p", 1, 1), observed=k)
    return model


def theories():
    return [
        pmt.Theory("large", where=lambda v: v["d"] > Settings.cut),
        pmt.Theory(DECOMPOSED, {"d": pmt.Exactly(0.1)}),
    ]


def registered():
    return [
        pmt.Theory("prior", {"d": pm.Normal.dist(0.3, pm.HalfNormal.dist(0.1))}),
        pmt.Theory("own", {("next", "d"): pmt.Between(0, 1)}, model={"next": normal}),
        pmt.Theory("finished", model=normal(SCORES)),
    ]


def varying(name, effect, values):
    build = {"d": normal, "p": counts}[effect]
    return pmt.Study(name, build, dict(enumerate(values)), pooling=pmt.Varying(effect, sd=SPREAD))


if __name__ == "__main__":
    ledger = pmt.Ledger(FOLDER / "plain.nc")
    ledger.register(theories(), {"next": normal})
    for study in (
        pmt.Study("scores", normal, SCORES),
        pmt.Study("answers", answers, ANSWERS),
        pmt.Study("labelled", labelled, LABELLED),
    ):
        ledger.add(study, pooling="independent", **QUIET)
    pmt.Ledger(FOLDER / "registered.nc").register(registered(), {"next": normal})
    for name, effect, values in ("unbounded", "d", [0.3, 1.1]), ("bounded", "p", [9, 6]):
        study = varying("first", effect, values)
        pmt.Ledger(FOLDER / f"{name}.nc").add(study, [pmt.Theory("any")], **QUIET)
    result = pmt.compare([pmt.Theory("any")], pmt.Study("scores", normal, SCORES), **QUIET)
    result.save(FOLDER / "comparison.nc", complete=False)
