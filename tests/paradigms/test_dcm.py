import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_theories as pmt
from pymc_theories.paradigms import DCM
from pymc_theories.paradigms.paradigm import draw
from tests.paradigms.tools import log_evidence, log_likelihood

REGIONS = ["V1", "V5", "SPC"]
ONSETS = {
    "photic": [1, 3, 5, 7, 8, 10, 12, 14, 16, 17, 19, 21, 23, 25, 26, 28, 30, 32, 34, 35],
    "motion": [1, 3, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34],
    "attention": [1, 5, 10, 14, 21, 25, 30, 34],
}
DESIGN = pd.DataFrame({name: np.isin(np.arange(360) // 10, x) * 1 for name, x in ONSETS.items()})
EFFECTS = ["attention:V1->V1", "attention:V5->V1"]
TRUTH = {
    "V1->V1": 0.1,
    "V5->V5": 0.05,
    "SPC->SPC": -0.05,
    "photic->V1": 0.8,
    "V1->V5": 0.18,
    "V5->V1": 0.08,
    "V5->SPC": 0.25,
    "SPC->V5": -0.1,
    "motion:V1->V5": 0.2,
    "attention:V1->V1": 0.3,
    "attention:V5->V1": 0.4,
    "transit": [-0.05, 0.03, 0.06],
    "decay": 0.02,
    "epsilon": -0.03,
    "log_precision": 6,
}


def attention(**options):
    connections = ["V1<->V5", "V5<->SPC", "photic->V1", "motion:V1->V5", *EFFECTS]
    settings = {"regions": REGIONS, "inputs": list(ONSETS), "connections": connections, "tr": 3.22}
    return DCM(**settings | options)


def test_bold_matches_spm():
    # From spm_int in SPM26, at the same parameters.
    expected = {
        11: [0.777, 0.2672, 0.0567],
        15: [2.089, 1.395, 0.7187],
        22: [0.3363, 0.3435, 0.3864],
        33: [1.7356, 1.082, 0.4663],
        83: [1.6823, 0.5457, 0.3304],
        359: [1.677, 0.5496, 0.2921],
    }
    bold = attention(delays=3.22).bold(DESIGN, TRUTH)
    np.testing.assert_allclose(bold.loc[list(expected)], list(expected.values()), atol=0.002)


@pytest.mark.parametrize(("count", "tr", "scans"), [(1, 0.7, 41), (4, 2.0, 30), (2, 6.0, 1)])
def test_weak_inputs_follow_the_nonlinear_balloon_equations(count, tr, scans):
    """The bilinear expansion is exact as the drive vanishes, for any network and any delays."""
    rng, names = np.random.default_rng(count), [f"r{i}" for i in range(count)]
    a, b = rng.normal(0, 0.1, (2, count, count))
    transit, bins = rng.normal(0, 0.2, count), rng.permutation(np.arange(8, 17))[:count]
    inputs = pd.DataFrame({"drive": rng.random(scans), "gain": rng.integers(0, 2, scans)})
    values = {"drive->r0": 1e-3}
    for i, j in np.ndindex(count, count):
        values |= {f"r{j}->r{i}": a[i, j], f"gain:r{j}->r{i}": b[i, j]}
    dcm = DCM(
        regions=names,
        inputs=["drive", "gain"],
        connections=list(values),
        tr=tr,
        delays=bins * tr / 16,
        te=0.03,
    )
    found = dcm.bold(inputs, values | {"transit": transit, "decay": 0.1, "epsilon": -0.2})

    def rates(t, state, drive, gain):
        z, s, f, v, q = state.reshape(5, count)
        w = a + gain * b
        np.fill_diagonal(w, -np.exp(np.diag(a)) * (1 + gain * np.diag(b)) / 2)
        tau, outflow = 2 * np.exp(transit), v ** (1 / 0.32)
        dz = w @ z + np.eye(count)[0] * drive * 1e-3 / 16
        dq = (f * (1 - 0.6 ** (1 / f)) / 0.4 - outflow * q / v) / tau
        return np.r_[dz, z - 0.64 * np.exp(0.1) * s - 0.32 * (f - 1), s, (f - outflow) / tau, dq]

    state, expected = np.repeat([0.0, 0, 1, 1, 1], count), []
    for row in inputs.to_numpy():
        times = np.linspace(0, tr, 17)
        path = integrate.odeint(
            rates, state, times, tuple(row), tfirst=True, rtol=1e-12, atol=1e-13
        )
        v, q = path.reshape(17, 5, count)[bins - 1, 3:, range(count)].T
        k1, k2, k3 = 4.3 * 40.3 * 0.4 * 0.03, np.exp(-0.2) * 25 * 0.4 * 0.03, 1 - np.exp(-0.2)
        expected.append(4 * (k1 * (1 - q) + k2 * (1 - q / v) + k3 * (1 - v)))
        state = path[-1]
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())


def test_confounds_are_as_if_integrated_out_under_spms_prior():
    drift = np.linspace(-1, 1, 40)
    scans = attention().simulate(DESIGN[:40], TRUTH, 1)
    scans = scans.assign(drift=drift, twin=1e6 * drift, idle=0, V5=scans.V5 + 3 - 2 * drift)
    dcm = attention(confounds=["drift", "twin", "idle"], rescale=False)
    x, precisions = np.column_stack([np.ones(40), drift]), [5, 4, 3]
    expected = 0
    for errors, precision in zip(
        (scans[REGIONS] - dcm.bold(scans, TRUTH)).T.values, precisions, strict=True
    ):
        factor = np.linalg.cholesky(np.exp(-precision) * np.eye(40) + 1e8 * x @ x.T)
        expected += stats.multivariate_normal(cov=stats.Covariance.from_cholesky(factor)).logpdf(
            errors
        )
    constant = 3 / 2 * np.linalg.slogdet(2 * np.pi * 1e8 * x.T @ x)[1]
    found = log_likelihood(dcm(scans), TRUTH | {"log_precision": precisions})
    assert found - constant == pytest.approx(expected, abs=1e-3)


def test_predictions_are_adjusted_like_the_data():
    scans = attention().simulate(DESIGN[:80].assign(drift=range(80)), TRUTH, 1)
    model = attention(confounds=["drift"])(scans.assign(V1=scans.V1 + scans.drift / 100))
    fixed = pm.do(
        model, {rv: np.full(rv.type.shape, TRUTH[rv.name], float) for rv in model.free_RVs}
    )
    errors = draw(fixed["bold"], np.random.default_rng(0)) - model.rvs_to_values[model["bold"]].data
    assert errors.std() == pytest.approx(np.sqrt(2) * np.exp(-3), rel=0.15)


def test_series_are_centred_and_shrunk_as_in_spm():
    scans = DESIGN[:3].assign(V1=[100, 110, 120], V5=[0, 1, 2], SPC=7)
    model = attention()(scans)
    expected = [[-2, 0, 2], [-0.2, 0, 0.2], [0, 0, 0]]
    np.testing.assert_allclose(model.rvs_to_values[model["bold"]].data, expected, atol=1e-12)


def test_the_generating_connection_wins():
    connections = ["photic->V1", "V1<->V5", "attention:V1<->V5"]
    dcm = attention(regions=["V1", "V5"], connections=connections)
    truth = TRUTH | {"transit": 0, "attention:V1->V5": 0.2, "attention:V5->V1": 0}
    model = dcm(dcm.simulate(DESIGN[:80], truth, 1))
    forward, backward = (
        log_evidence(model, {name: pmt.Absent()}, method="laplace")
        for name in ("attention:V5->V1", "attention:V1->V5")
    )
    assert forward > backward + 10


@pytest.mark.slow
@pytest.mark.parametrize("absent", [[], EFFECTS[1:]])
def test_the_free_energy_is_close_to_the_sampled_evidence(absent):
    model, off = (
        attention()(attention().simulate(DESIGN, TRUTH, 1)),
        dict.fromkeys(absent, pmt.Absent()),
    )
    found = [log_evidence(model, off, method=method) for method in ("laplace", "auto")]
    assert found[0] == pytest.approx(found[1], abs=0.3)


def test_connections_get_one_spelling():
    dcm = attention(connections=[" Photic → v1", "ATTENTION : v5 <-> V1", "V1->V1"])
    names = [rv.name for rv in dcm(DESIGN.assign(V1=0, V5=0, SPC=0)).free_RVs]
    assert names[:6] == [
        "V1->V1",
        "V5->V5",
        "SPC->SPC",
        "photic->V1",
        "attention:V5->V1",
        "attention:V1->V5",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"connections": ["photic->V1", "V1->SCP"]}, "'SCP' is not a region. Did you mean 'SPC'"),
        ({"connections": ["photic->V1", "V1:V1->V5"]}, "'V1' is not an input"),
        ({"connections": ["V1 to V5"]}, "Cannot read the connection"),
        ({"connections": ["V1->V5"]}, "No input drives"),
        ({"regions": "V1"}, "regions takes a list"),
        ({"tr": 2000}, "in seconds"),
        ({"delays": [1, 2]}, "delays takes seconds"),
    ],
)
def test_a_bad_network_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        attention(**options)


def test_an_unstable_network_is_not_simulated():
    with pytest.raises(ValueError, match="unstable"):
        attention().simulate(DESIGN, TRUTH | {"V1->V5": 3, "V5->V1": 3}, 1)
