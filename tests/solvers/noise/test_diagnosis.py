import numpy as np
import pytest
from scipy import stats

from solvers.noise.diagnosis import Diagnosis, Linearised, diagnose, level_dof_of, p_value
from solvers.noise.model import EXACT, TWIN, UNKNOWN, Noise
from solvers.noise.reasons import Reason
from solvers.optimise.descent import Objective, descend

N = 36


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_p_values_are_those_of_the_f_and_chi_square_tests(rng):
    terms, spare = rng.integers(1, 60, 500), rng.integers(1, 3000, 500)
    gain = rng.uniform(0.1, 5, 500) * terms
    found = p_value(gain, terms, gain + spare, terms + spare)
    np.testing.assert_allclose(found, stats.f.sf(gain / terms, terms, spare), rtol=1e-5)
    found = p_value(gain, terms, gain, terms, EXACT)
    np.testing.assert_allclose(found, stats.chi2.sf(gain, terms), rtol=5e-3)


@pytest.mark.parametrize("form", ["each row", "shared", "low rank", "both"])
def test_every_form_of_noise_has_the_precision_of_its_covariance(rng, form):
    deviation, factors = rng.uniform(1, 2, N), rng.normal(0, 3, (1, 5, N))
    covariance = np.diag(deviation**2) + factors[0].T @ factors[0]
    present = rng.random((4, N)) > np.array([0, 0.1, 0.5, 0])[:, None]
    noise = {
        "each row": lambda: Noise.correlated(np.tile(covariance, (4, 1, 1)), present),
        "shared": lambda: Noise.correlated(covariance, present),
        "low rank": lambda: Noise.independent(deviation, present).plus(factors),
        "both": lambda: Noise.correlated(np.diag(deviation**2)).plus(factors).only(present),
    }[form]()
    values = np.where(present, rng.normal(size=(4, N)), np.nan)
    white = noise.whiten(values)
    for row, seen in enumerate(present):
        precision = np.zeros((N, N))
        precision[np.ix_(seen, seen)] = np.linalg.inv(covariance[np.ix_(seen, seen)])
        pull = precision @ np.nan_to_num(values[row])
        assert white[row] @ white[row] == pytest.approx(np.nansum(values[row] * pull))
        np.testing.assert_allclose(noise.transposed(white[:, None])[row, 0], pull, atol=1e-8)
        np.testing.assert_allclose(noise.precision(3)[row, 2], precision[6:9, 6:9], atol=1e-8)
    assert noise.log_determinant[0] == pytest.approx(np.linalg.slogdet(covariance)[1])


def linear_fit(rng, rows, added=0.0, dof=EXACT, truth=0.0):
    """Four parameters, the last with a prior, under noise that all channels partly share."""
    design, factors = rng.normal(size=(4, N)), rng.normal(size=(1, 2, N))
    values = rng.normal(size=(rows, N)) + rng.normal(size=(rows, 2)) @ factors[0] + added
    values += (truth + rng.normal(size=(rows, 1))) * design[3]
    objective = Objective.of(
        lambda p: p @ design,
        values,
        Noise.independent(np.ones(N), dof=dof).plus(factors),
        jacobian=lambda p: np.broadcast_to(design, (len(p), 4, N)),
        prior=(0, [np.inf, np.inf, np.inf, 1]),
    )
    parameters = descend(objective, np.zeros((rows, 4)), 10)[0]
    return parameters, objective.linearised(parameters)


@pytest.mark.parametrize("dof", [EXACT, UNKNOWN])
@pytest.mark.parametrize("shape", [(1, 12, 3), (N, 1, 1), (9, 4, 1)])
def test_a_right_model_is_seldom_refused_and_its_covariance_is_honest(rng, shape, dof):
    parameters, fit = linear_fit(rng, 10_000, dof=dof)
    rivals = {Reason.SECOND_SOURCE: rng.normal(size=(1, 5, 3, N))}
    found = diagnose(fit, shape=shape, rivals=rivals)
    assert 1 <= np.count_nonzero(found.code) <= 12
    variance = np.mean(fit.inverse[:, 0, 0] * found.variance)
    assert np.mean(parameters[:, 0] ** 2) / variance == pytest.approx(1, abs=0.05)


def test_each_fault_is_named_with_its_sensor(rng):
    def found(added=0.0, truth=0.0, **options):
        return diagnose(linear_fit(rng, 1, added, truth=truth)[1], **options)[0]

    channel = found(12 * np.eye(N)[7], shape=(1, 12, 3))
    assert (channel.name, channel.sensor, channel.channel) == ("faulty_sensor", 2, 7)
    assert found(9 * np.eye(N)[9:12].sum(axis=0), shape=(1, 12, 3)).reason.startswith("sensor 4 ")
    assert found(np.tile([0, 0, 6, 0], 9) * rng.normal(size=N), shape=(9, 4, 1)).sensor == 2
    assert found(3 * np.sin(np.arange(N) / 4), shape=(N, 1, 1)).name == "structure"
    assert found(rng.normal(0, 2, N)).name == "excess"
    assert found(truth=9).name == "prior"
    patterns = rng.normal(size=(1, 5, 3, N))
    assert (
        found(2 * patterns[0, 3, 1], rivals={Reason.SIMPLE_MODEL: patterns}).name == "simple_model"
    )
    assert found(null_cost=np.array([50.0])).name == "no_source"
    assert found(runner_up=np.array([8.0])).name == "ambiguous"
    assert found(looseness=np.array([0.3])).name == "loose"
    assert found(null_cost=np.array([200.0]), runner_up=np.array([np.inf]), looseness=0.1).ok


def test_a_sensor_whose_noise_differs_between_units_is_blamed_only_beyond_that(rng):
    shape, noise = (250, 4, 1), Noise.independent(np.ones(1000), dof=TWIN)
    levels = np.exp(rng.normal(0, [0, 0, 0, 0.1], (1000, 1, 4)))
    runs = (rng.normal(size=(1000, 250, 4)) * levels).reshape(1000, -1)
    level_dof = level_dof_of(runs[:128], shape)

    def blamed(values, **options):
        return diagnose(Linearised.of(values, None, noise), shape=shape, **options).sensor

    assert (blamed(runs) == 3).mean() > 0.005
    assert (blamed(runs, level_dof=level_dof) >= 0).mean() <= 0.001
    assert (blamed(runs[:50] * np.tile([1, 1, 1, 3], 250), level_dof=level_dof) == 3).all()


def test_readings_with_no_model_and_flags_with_no_fit(rng):
    values = rng.normal(size=(3, N)) * [[1], [3], [np.nan]]
    found = diagnose(Linearised.of(values, None, Noise.independent(np.ones(N))))
    assert found.name.tolist() == ["", "excess", "missing"]
    flags = {Reason.LOOSE: [True, True, False], Reason.CLIPPED: [False, True, False]}
    assert Diagnosis.of_flags(flags).name.tolist() == ["loose", "clipped", ""]
