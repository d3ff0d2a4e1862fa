import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.paradigms import Contingency
from pymc_theories.paradigms.gunel_dickey import GunelDickey
from pymc_theories.paradigms.paradigm import draw
from tests.paradigms.tools import compared

PLANS = ["poisson", "total", "rows", "columns", "both"]
DOLLS, CARS, SPARSE = [[50, 48], [21, 41]], [[3, 4, 12], [8, 3, 2]], [[7, 0], [2, 5]]
PRINTED = pd.DataFrame(CARS, columns=["four", "six", "eight"]).assign(gears=["auto", "manual"])
CELLS = PRINTED.melt("gears", var_name="engine", value_name="n")
RAW = CELLS.loc[CELLS.index.repeat(CELLS.n), ["gears", "engine"]].reset_index(drop=True)
LONG = Contingency("gears", "engine", plan="rows")


def log_bf(paradigm, data):
    table = compared(paradigm, data).table
    assert (table.se == 0).all() and (table.kind == "exact").all()
    return table.log_evidence["association"] - table.log_evidence["independence"]


# The values are from the R package BayesFactor.
@pytest.mark.parametrize(
    ("counts", "plan", "a", "expected"),
    [
        (DOLLS, "both", 2, 0.556053032441532),
        (SPARSE, "both", 1, 2.76562005292369),
        (SPARSE, "poisson", 1, 3.68191078479784),
        (CARS, "poisson", 2, 2.77510323079481),
        (CARS, "total", 2, 2.57527983087081),
        (CARS, "rows", 2, 2.45378599973606),
        (CARS, "columns", 2, 2.41099778776222),
    ],
)
def test_bayes_factors_match_the_r_package(counts, plan, a, expected):
    data = pd.DataFrame(counts)
    paradigm = Contingency(None, data.columns, plan=plan, concentration=a)
    assert log_bf(pickle.loads(pickle.dumps(paradigm)), data) == pytest.approx(expected, abs=1e-10)


def test_every_layout_order_and_name_gives_one_result():
    renamed = RAW.sample(frac=1, random_state=1).replace({"auto": "z", "six": 6})
    untidy = pd.read_csv(io.StringIO(RAW.to_csv(index=False).replace("auto", " Auto", 3) + ",\n"))
    unused = RAW.astype({"gears": pd.CategoricalDtype(["none", "manual", "auto"])})
    for paradigm, data in (
        (Contingency("gears", ["eight", "four", "six"], plan="rows"), PRINTED),
        (Contingency("gears", "engine", count="n", plan="rows"), CELLS[::-1]),
        (Contingency("engine", "gears", plan="columns"), renamed),
        (LONG, untidy),
        (LONG, unused),
    ):
        assert log_bf(paradigm, data) == pytest.approx(2.82241139853296, abs=1e-10)


def test_a_large_table_matches_the_dirichlet_multinomial():
    counts = np.random.default_rng(1).poisson(500, (60, 40))
    data = pd.DataFrame(counts)
    table = compared(Contingency(None, data.columns, plan="rows"), data).table
    expected = stats.dirichlet_multinomial.logpmf(counts, np.ones(40), counts.sum(1)).sum()
    assert table.log_evidence["association"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("associated", [0, 1])
@pytest.mark.parametrize("plan", PLANS)
def test_the_chances_sum_to_one_and_are_the_simulators(plan, associated):
    design, counts = GunelDickey(plan, 1.5, (2, 2)), np.array([[2, 1], [0, 1]])
    variable = design.dist(pt.constant(associated), counts, 0.5 if plan == "poisson" else 4)
    tables = np.reshape([*itertools.product(range(9), repeat=4)], (-1, 2, 2))
    chances = np.exp(draw(pm.logp(variable, tables)))
    assert chances.sum() == pytest.approx(1, abs=1e-7)
    given = [draw(x) for x in variable.owner.op.dist_params(variable.owner)]
    drawn = design.random(*given, np.random.default_rng(1), (2000,))
    seen = np.bincount(np.ravel_multi_index(drawn.reshape(-1, 4).T, [9] * 4), minlength=9**4)
    assert stats.binom.cdf(seen, 2000, chances).min() > 1e-5
    assert stats.binom.sf(seen - 1, 2000, chances).min() > 1e-5


@pytest.mark.parametrize(("plan", "kept"), [("rows", ["gears"]), ("columns", ["engine"])])
def test_simulated_rows_keep_the_fixed_factor(plan, kept):
    shuffled = RAW.sample(frac=1, random_state=2)
    drawn = Contingency("gears", "engine", plan=plan).simulate(shuffled, {"associated": 1}, 1)
    assert [name for name in drawn if (drawn[name] == shuffled[name]).all()] == kept


def test_simulated_cells_keep_the_fixed_totals():
    cells = Contingency("gears", "engine", count="n", plan="rows")
    drawn = cells.simulate(CELLS, {"associated": 0}, 1)
    assert drawn.groupby("gears").n.sum().tolist() == [19, 13] and (drawn.n != CELLS.n).any()


def test_the_switch_serves_hedges_and_inclusion():
    rivals = [pmt.Theory("unsure", {"associated": pmt.Agnostic(0.2)})]
    found = compared(LONG, RAW, rivals).inclusion()
    assert found.log_bf["associated"] == pytest.approx(2.82241139853296)


@pytest.mark.slow
def test_a_large_design_recovers_association():
    data = PRINTED.assign(four=5000)
    paradigm = Contingency("gears", ["four", "six", "eight"], plan="rows")
    study = pmt.Study("cars", paradigm, data)
    found = pmt.recover(paradigm.theories(), study, 20, random_seed=1, progressbar=False)
    assert np.diag(found.confusion).min() > 0.85


WITH_SUMS = pd.crosstab(RAW.gears, RAW.engine, margins=True)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Contingency("a", "b", plan="jointMulti"), "plan takes 'poisson', 'total'"),
        (lambda: Contingency("a", "a", plan="rows"), "must be different columns"),
        (lambda: Contingency("gears", "engine", plan="both")(RAW), "needs a 2 x 2 table"),
        (lambda: Contingency("gears", "engine", plan="rows", concentration=0.5)(RAW), "0.6667"),
        (lambda: LONG(RAW.assign(gears="auto")), "'gears' has only the level 'auto'"),
        (lambda: LONG(RAW.assign(engine=RAW.index / 7)), "'engine' has 32 different values"),
        (lambda: LONG(RAW.assign(engine=RAW.engine.shift())), "'engine' has no value in row 0"),
        (
            lambda: Contingency("gears", "engine", plan="poisson").simulate(RAW, {"associated": 1}),
            "give a table of counts",
        ),
        (lambda: LONG(CELLS), "Name its column with count="),
        (lambda: LONG(CELLS[1:]), "Name its column with count="),
        (lambda: LONG(pd.concat([CELLS, CELLS])), "Name its column with count="),
        (lambda: Contingency(None, WITH_SUMS.columns, plan="rows")(WITH_SUMS), "'All' holds the"),
        (lambda: Contingency(None, ["six", "four"], plan="rows")(WITH_SUMS), "'All' holds the"),
        (
            lambda: Contingency("gears", "engine", count="n", plan="rows")(CELLS.assign(n=0)),
            "Every count in 'n' is 0",
        ),
        (
            lambda: Contingency(None, ["four", "six"], plan="rows")(PRINTED.assign(six=0.25)),
            "'six' holds 0.25",
        ),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
