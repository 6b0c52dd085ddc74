import datetime as dt

import numpy as np
import pandas as pd
import ppigrf
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from twin import InputError, earth_field

NANOTESLA = 1e-9


def test_official_wmm2025_values(data):
    table = np.loadtxt(data / "wmm2025" / "WMM2025_TEST_VALUE_TABLE_FOR_REPORT.txt")
    year, height_km, latitude, longitude, north, east, down = table.T[:7]
    field = earth_field(latitude, longitude, 1e3 * height_km, date=year, model="wmm")
    assert_allclose(field / NANOTESLA, np.column_stack([east, north, -down]), rtol=0, atol=0.051)


@pytest.mark.parametrize("date", ["1900-01-01", "1967-08-19T05:00", "2024-12-31", "2030-01-01"])
def test_igrf_agrees_with_ppigrf(date):
    latitude, longitude, height_km = (
        np.random.default_rng(0).uniform([-89, -180, -5], [89, 360, 2000], (100, 3)).T
    )
    theirs = np.vstack(ppigrf.igrf(longitude, latitude, height_km, dt.datetime.fromisoformat(date)))
    ours = earth_field(latitude, longitude, 1e3 * height_km, date=date)
    assert_allclose(ours / NANOTESLA, theirs.T, rtol=0, atol=0.01)


def test_north_pole():
    field = earth_field(latitude_deg=90, longitude_deg=0, altitude_m=0, date="2026-01-01")
    assert_allclose(field / NANOTESLA, [504.38, 1717.76, -56874.01], rtol=0, atol=0.006)


@pytest.mark.parametrize("pole", [90, -90])
def test_a_pole_is_the_limit_along_its_meridian(pole):
    at, near = earth_field([pole, pole * (1 - 1e-10)], 123, date=2026, model="wmm")
    assert_allclose(at, near, rtol=1e-7)


@pytest.mark.parametrize(
    "date",
    [
        dt.datetime(2028, 7, 2),
        dt.datetime(2028, 7, 2, 9, tzinfo=dt.timezone(dt.timedelta(hours=9))),
        dt.date(2028, 7, 2),
        "2028-07-02",
        " 20280702 ",
        "2028-07-01T19:00-05:00",
        "2028-07-02T00:00:00Z",
        "2028.5",
        np.datetime64("2028-07-02"),
        np.array(["2028-07-02"], "datetime64[ns]"),
        pd.Timestamp("2028-07-02 02:00", tz="Europe/Paris"),
        pd.DatetimeIndex(["2028-07-02 02:00"], tz="Europe/Paris"),
        [2028.5, dt.date(2028, 7, 2), "2028-07-02", np.datetime64("2028-07-02")],
    ],
)
def test_every_form_of_a_date_agrees(date):
    assert_allclose(earth_field(50, 8, date=date) / earth_field(50, 8, date=2028.5), 1, rtol=1e-12)


def test_arrays_broadcast_and_match_single_calls():
    latitude, dates = np.linspace(-90, 90, 70)[:, None], [1903.2, 1985, 2029.9]
    field = earth_field(latitude, 8.0, [0, 10, 1e5], date=dates)
    assert field.shape == (70, 3, 3)
    assert_array_equal(field[66, 2], earth_field(latitude[66, 0], 8.0, 1e5, date=2029.9))
    assert earth_field([], [], date=2026).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"date": "1890-01-01"}, "IGRF-14 must be from 1900 to 2030, not 1890"),
        ({"date": [2026, 2035]}, "IGRF-14 must be from 1900 to 2030, not 2035"),
        ({"date": dt.date(2024, 1, 1), "model": "wmm"}, "WMM2025 must be from 2025 to 2030"),
        ({"date": "03/04/2026"}, "neither ISO 8601"),
        ({"date": None}, "date must be a date"),
        ({"date": pd.NaT}, "date must be a date"),
        ({"date": np.datetime64("NaT", "s")}, "not nan"),
        ({"latitude_deg": 91}, "latitude_deg must be from -90 to 90"),
        ({"latitude_deg": "50 N"}, "latitude_deg must be a number"),
        ({"longitude_deg": [0, np.nan]}, "longitude_deg must be from"),
        ({"altitude_m": 9e5, "model": "wmm"}, "altitude_m for WMM2025"),
        ({"latitude_deg": [1, 2], "longitude_deg": [1, 2, 3]}, "do not broadcast"),
        ({"model": "emm"}, "'igrf' or 'wmm'"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        earth_field(**{"latitude_deg": 50, "longitude_deg": 8, "date": 2026.0} | change)
