import pickle
from functools import partial
from itertools import permutations

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.theory.parsing import parse
from tests.comparison.normal import QUIET
from tests.theory import conditioned
from tests.theory.conditioned import CASES, NOISE, NORMAL, TIED, WIDTH, Y, gaussian

QUICK = {
    "equal and above",
    "redundant, with numbers",
    "equal and Decreasing",
    "zero sum",
    "non-centred",
    "beta",
    "three families",
    "window on a difference",
    "window in a hierarchy",
    "Between, zero sum",
}


def check(theory, model, truth):
    found = pmt.evidence(theory.apply(model), **QUIET)
    assert abs(found.log_evidence - truth) < 4 * found.se + 1e-3


def stating(text, name="h"):
    return pmt.Theory(name, where=text)


def marked(error):
    """The part of the text that an error points at."""
    *_, text, marks = str(error.value).splitlines()
    return "".join(x for x, mark in zip(text + " ", marks, strict=False) if mark == "^")


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in CASES]
)
def test_the_evidence_is_that_of_the_conditioned_prior(case):
    build, text, predictions, truth = CASES[case]
    check(pmt.Theory("h", predictions, where=text), build(), truth())


@pytest.mark.parametrize("seed", range(3))
def test_random_equalities_match_the_normal_closed_form(seed):
    rng = np.random.default_rng(seed)
    root, mean = rng.normal(size=(3, 3)) + 2 * np.eye(3), rng.normal(size=3)
    rows, values = rng.normal(size=(2, 3)).round(2), rng.normal(size=2).round(2)
    sums = (" + ".join(f"{x}*m[{k}]" for x, k in zip(row, "abc", strict=True)) for row in rows)
    text = " & ".join(f"{x} = {y}" for x, y in zip(sums, values, strict=True))
    model = conditioned.of(pm.MvNormal, mean, root @ root.T)()
    check(stating(text), model, gaussian(root @ root.T, rows, values, mean))


@pytest.mark.parametrize(
    ("text", "terms", "constant"),
    [
        ("(a + b) / 2 > -c*3 + 1e-1", {"a": 0.5, "b": 0.5, "c": 3}, -0.1),
        ("a-b<.5", {"a": -1, "b": 1}, 0.5),
        ("m[low - dose] > m[-1.5]", {"m[low - dose]": 1, "m[-1.5]": -1}, 0),
        ("a:b[x > 1, y & z] > m['(0, 1]']", {"a:b[x > 1, y & z]": 1, "m['(0, 1]']": -1}, 0),
        ("1|ID_sigma > C(dose, Sum)[0.5]", {"1|ID_sigma": 1, "C(dose, Sum)[0.5]": -1}, 0),
        ("`my effect`[a] > größe.x + 0.1 + 0.2 - 0.3", {"my effect[a]": 1, "größe.x": -1}, 0),
    ],
)
def test_text_is_read_as_a_sum(text, terms, constant):
    [relation], _ = parse(text)
    assert (relation.terms, relation.constant) == (terms, constant)


@pytest.mark.parametrize(
    ("text", "problem", "place"),
    [
        ("a > b $ c", "cannot hold", "$"),
        ("a >= b", "cannot hold", ">="),
        ("a > 0 | b > 0", "cannot say 'or'", "|"),
        ("m[a > 0", "Close it", "["),
        ("__import__('os').getcwd() > 0", "cannot hold", "'"),
        ("a * b > 0", "not a sum", "*"),
        ("a / 0 > 1", "divides by zero", "/"),
        ("2 a > 1", "needs a sign", "a"),
        ("a + b", "needs =, < or >", " "),
        ("", "needs an effect", " "),
        ("a > b & & c", "needs an effect", "&"),
        ("a > 1 > 2", "compares no effect", "1 > 2"),
        ("1e14*a = b", "very different sizes", "1e14*a = b"),
        ("a > 0 and b > 0", "Join comparisons with &", "and"),
        ("a > 1e999", "too large", "a > 1e999"),
        ("(" * 500 + "a", "nested too deeply", "("),
        ("a > b > c & c > a", "contradicts itself", "c > a"),
        ("a = b & d > 0 & b > a", "contradicts itself", "b > a"),
        ("a = 1e-12 & a = 0", "contradicts itself", "a = 0"),
        ("a > 1 & b > 1 & a + b < 2", "contradicts itself", "a + b < 2"),
    ],
)
def test_bad_text_is_pointed_at(text, problem, place):
    with pytest.raises(ValueError, match=problem) as error:
        stating(text)
    assert marked(error) == place


@pytest.mark.parametrize("text", ["0 < a < 1e-15", "1000 < a < 1000.000001 & b > 1e5"])
def test_a_narrow_window_is_no_contradiction(text):
    assert stating(text).where == text


def squared():
    return conditioned.observing(lambda: pm.Normal("z", shape=3) ** 2)


def product():
    return conditioned.observing(lambda: pm.Normal("x") * pm.Normal("z", shape=3))


HALF_NORMAL = conditioned.hierarchy(True, pm.HalfNormal)


@pytest.mark.parametrize(
    ("build", "text", "predictions", "problem", "place"),
    [
        (NORMAL, "m[a] > mm[b]", {}, r"Did you mean 'm\[b\]'", "mm[b]"),
        (squared, "m[a] > m[d]", {}, "no effect", "m[d]"),
        (NORMAL, "m[a] > m[b] & m[a] < 0", {"m": pmt.Positive()}, "support", "m[a] < 0"),
        (NORMAL, "m[a] > m[c]", {"m": pmt.Increasing()}, "support", "m[a] > m[c]"),
        (NORMAL, "m[a] = 1", {"m": pmt.Absent()}, "support", "m[a] = 1"),
        (NORMAL, "m[0] > m[a]", {}, "support", "m[0] > m[a]"),
        (conditioned.of(pm.ZeroSumNormal), "m > 0", {}, "support", "m > 0"),
        (conditioned.of(pm.Beta, 2, 2), "m[a] = 2", {}, "support", "m[a] = 2"),
        (squared, "m[a] = m[b]", {}, "not linear", "m[a] = m[b]"),
        (squared, "1 < m[a] < 1.000001", {}, "too narrow", "1 < m[a] < 1.000001"),
        (conditioned.linked(pm.math.exp), "m[a] = -1", {}, "no value", "m[a] = -1"),
        (product, "m[a] = 0", {}, "not linear", "m[a] = 0"),
        (
            conditioned.of(pm.Gamma, 0.4, 1),
            "m[a] = m[b] < m[c]",
            {},
            "infinite",
            "m[a] = m[b] < m[c]",
        ),
        (HALF_NORMAL, "m[a] = m[b]", {}, "infinite.*'sd'", "m[a] = m[b]"),
        (conditioned.of(pm.Beta, 0.5, 0.5), "m[a] = m[b]", {}, "infinite", "m[a] = m[b]"),
        (conditioned.shares([0.5] * 4), "p[a] = p[b]", {}, "infinite", "p[a] = p[b]"),
        (conditioned.scalars(pm.Flat, pm.Normal, pm.Normal), "a = b", {}, "improper", "a = b"),
    ],
)
def test_what_a_model_cannot_hold_is_pointed_at(build, text, predictions, problem, place):
    with pytest.raises(ValueError, match=problem) as error:
        pmt.Theory("h", predictions, where=text).apply(build())
    assert marked(error) == place


def test_an_equality_that_a_prediction_implies_changes_nothing():
    theory = pmt.Theory("h", {"sd": pmt.Absent()}, where="m[a] = m[b]")
    check(theory, HALF_NORMAL(), gaussian(np.ones((3, 3)), []))


def test_whole_numbers_can_be_equal():
    def build():
        return conditioned.observing(lambda: pm.Binomial("m", 2, 0.3, dims="level"))

    grid = np.indices((3, 3, 3)).reshape(3, -1).T
    prior, fit = stats.binom.pmf(grid, 2, 0.3).prod(1), stats.norm.pdf(Y, grid, NOISE).prod(1)
    equal, theory = grid[:, 0] == grid[:, 1], stating("m[a] = m[b]")
    check(theory, build(), np.log(np.average(fit, weights=prior * equal)))
    check(pmt.complement(theory), build(), np.log(np.average(fit, weights=prior * ~equal)))


def test_labels_are_any_text():
    with pm.Model(coords={"dose": [0.5, -1, "very high: 2 mg"]}) as model:
        pm.Normal("y", pm.Normal("m", dims="dose"), NOISE, observed=Y)
    truth = gaussian(np.eye(3), TIED, above=[0, 1, -1])
    check(stating("m[0.5] = m[-1] > m[very high: 2 mg]"), model, truth)


def test_a_label_may_end_in_a_quote_or_hold_a_comma():
    with pm.Model(coords={"bin": ["(0, 1]"], "cue": ["A", "A'", "B"]}) as model:
        pm.Normal("y", pm.Normal("m", dims=("bin", "cue"))[0], NOISE, observed=Y)
    check(stating("m['(0, 1]', A'] = 0"), model, gaussian(np.eye(3), [0, 1, 0]))


def test_effects_far_from_zero_can_be_equal():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 1e8, shape=3), NOISE, observed=Y + 1e8)
    check(stating("m[0] = m[1] > 1e8"), model, gaussian(np.eye(3), TIED, above=[[1, 0, 0]]))


def test_a_kink_far_from_zero_is_seen():
    with pm.Model() as model:
        x, late = pm.Normal("x"), pm.math.maximum(pm.Normal("rt", 400, 50) - 400, 0)
        pm.Deterministic("d", x + late / 50)
        pm.Normal("y", x, NOISE, observed=-1.0)
    z = np.linspace(-8, 8, 4001)
    prior = stats.norm.pdf(z) * stats.norm.pdf(x := -z.clip(0))
    check(stating("d = 0"), model, np.log(stats.norm.pdf(-1, x, NOISE) @ prior / prior.sum()))


def test_a_complement_keeps_the_ties_of_a_deterministic():
    with NORMAL() as model:
        pm.Deterministic("top", model["m"].max())
    truth = gaussian(np.eye(3), [], above=[[1, -1, 0], [1, 0, -1]])
    check(pmt.complement(stating("top > m[a]")), model, truth)


def test_an_effect_and_its_link_can_both_be_named():
    with NORMAL() as model:
        pm.Deterministic("p", pm.math.invlogit(model["m"]), dims="level")
    check(stating("m[a] = m[b] & p[a] = p[b]"), model, gaussian(np.eye(3), TIED))
    check(
        stating("p[a] = 0.5 & m[b] > 0"), model, gaussian(np.eye(3), [1, 0, 0], above=[[0, 1, 0]])
    )
    for text in ("m[a] = m[b] & p[a] > p[b]", "p[a] = p[b] & m[a] > m[b]"):
        with pytest.raises(ValueError, match="contradicts itself in this model"):
            stating(text).apply(model)


def test_an_equality_cannot_lie_in_a_gap_of_the_prior():
    with pytest.raises(ValueError, match="no value of 'm' that its prior allows"):
        pmt.Theory("h", {"m": pmt.Outside(-1, 1)}, where="m[a] = 0").apply(NORMAL())


def test_text_prints_and_pickles_as_stated():
    theory = pickle.loads(pickle.dumps(stating("a = b >  0.50")))
    assert repr(theory) == "Theory 'h'\n  where a = b >  0.50"


def test_a_complement_is_what_overlapping_hypotheses_leave():
    rivals = [stating("m[a] > m[b]"), stating("m[a] > m[c]"), stating("m[a] = m[b]")]
    truth = gaussian(np.eye(3), [], above=[[-1, 1, 0], [-1, 0, 1]])
    check(pmt.complement(rivals), NORMAL(), truth)
    check(pmt.complement(rivals[2:]), NORMAL(), gaussian(np.eye(3), []))


@pytest.mark.parametrize(
    "theory",
    [
        stating("m[a] < m[b] < m[c]"),
        pmt.Theory("h", {"m": pmt.Increasing()}),
        stating(lambda v: [v["m[a]"] < v["m[b]"], v["m[b]"] < v["m[c]"]]),
    ],
)
def test_a_hypothesis_and_its_complement_make_up_the_prior(theory):
    inside = gaussian(np.eye(3), [], above=[[-1, 1, 0], [0, -1, 1]])
    truth = special.logsumexp([gaussian(np.eye(3), []), inside], b=[6 / 5, -1 / 5])
    check(pmt.complement([theory]), NORMAL(), truth)


def test_a_complement_keeps_a_common_prior_and_may_be_narrow():
    prior = {"m": pm.Normal.dist(0, 2)}
    rivals = [
        pmt.Theory("below", prior | {"m[a]": pmt.Negative()}),
        pmt.Theory("above", prior, where=f"m[a] > {WIDTH}"),
    ]
    check(pmt.complement(rivals), NORMAL(), gaussian(4 * np.eye(3), [1, 0, 0]))
    with pytest.raises(ValueError, match="differ in 'm'"):
        pmt.complement([rivals[0], stating("m[b] > 0")])


def test_the_complement_of_outside_is_between():
    theory = pmt.Theory("h", {"m[a]": pmt.Outside(-0.5, 1)})
    spread = np.hypot(1, NOISE)
    after = np.diff(stats.norm.cdf([-0.5, 1], Y[0] / spread**2, NOISE / spread))
    ratio = (after / np.diff(stats.norm.cdf([-0.5, 1]))).item()
    check(pmt.complement(theory), NORMAL(), gaussian(np.eye(3), []) + np.log(ratio))


def test_signs_leave_room_in_a_vector_and_none_in_a_scalar():
    def mixed(key):
        return pmt.complement(pmt.Theory("h", {key: x}) for x in (pmt.Positive(), pmt.Negative()))

    ends = [gaussian(np.eye(3), [], above=sign * np.eye(3)) for sign in (1, -1)]
    truth = special.logsumexp([gaussian(np.eye(3), []), *ends], b=np.array([8, -1, -1]) / 6)
    check(mixed("m"), NORMAL(), truth)
    with pytest.raises(ValueError, match="nothing over"):
        mixed("m[a]").apply(NORMAL())


def test_hypotheses_that_leave_nothing_have_no_complement():
    orders = [stating(" < ".join(x)) for x in permutations("abc")]
    signs = [stating("d > 0"), stating("d < 0")]
    for theories in (orders, signs, [pmt.Theory("free")]):
        with pytest.raises(ValueError, match="nothing over"):
            pmt.complement(theories)
    assert str(pmt.complement(orders[1:]).where).count("not (") == 5
    with pytest.raises(ValueError, match="nothing over under this model's priors"):
        pmt.complement([stating("m[a] + m[b] < 2")]).apply(conditioned.of(pm.Beta, 2, 2)())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["equal and above", "beta", "window in a hierarchy", "centred"])
def test_pymc_samples_inside_the_hypothesis(case):
    build, text, *_ = CASES[case]
    sample = partial(pm.sample, 300, tune=300, chains=1, **QUIET)
    m = sample(model=stating(text).apply(build())).posterior["m"].values[0]
    assert abs(m[:, 0] - m[:, 1]).max() < WIDTH
    assert ">" not in text or (m[:, 1] > m[:, 2]).all()
    assert 0.1 < m[:, 0].std() < 0.35
