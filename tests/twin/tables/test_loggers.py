"""Real loggers' layouts, with made-up numbers: each is read right, or refused with good advice."""

import gzip
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

from twin import InputError
from twin.tables import TableOptions, TableWarning, read_readings

pytestmark = pytest.mark.filterwarnings("error::twin.tables.table.TableWarning")

ROWS = np.arange(60)
TURN = ROWS / 10
FIELD = np.round(450 * np.c_[np.cos(TURN), np.sin(TURN), np.sin(3 * TURN)]).astype(int)
TOTAL = np.round(50_000 + 20 * np.sin(TURN), 2)


def lines(form):
    """One line for each row, at 2 Hz. In `form`, `b` is the field and `f` the total field."""
    return "".join(form(i, i / 2, FIELD[i], TOTAL[i]) + "\n" for i in range(60))


def cells(values, between=","):
    return between.join(map(str, values))


def hhmmss(seconds, between=""):
    minutes, seconds = divmod(seconds + 10 * 3600 + 59 * 60 + 50, 60)
    return f"{minutes // 60:02.0f}{between}{minutes % 60:02.0f}{between}{seconds:04.1f}"


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.txt", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_readings(tmp_path / name, TableOptions(**options))

    return read


MAG = "TimeUS,I,MagX,MagY,MagZ,OfsX,OfsY,OfsZ,MOX,MOY,MOZ,Health,S"
GNSS = "".join(
    f"# {tag},utcTimeMillis,elapsedRealtimeNanos,{cells(f'{tag}{a}{unit}' for a in 'XYZ')}\n#\n"
    for tag, unit in (("UncalAccel", "Mps2"), ("UncalMag", "MicroT"))
)
VECTORS = {
    "PX4": (
        "timestamp,magnetometer_ga[0],magnetometer_ga[1],magnetometer_ga[2]\n"
        + lines(lambda i, t, b, f: f"{t * 1e6 + 3e6:.0f},{cells(b / 1000)}")
    ),
    "PX4 sensor_mag": (
        "timestamp,timestamp_sample,device_id,x,y,z,temperature,error_count\n"
        + lines(lambda i, t, b, f: f"{t * 1e6:.0f},{t * 1e6:.0f},396809,{cells(b / 1000)},21.5,0")
    ),
    "ArduPilot": (
        f"{MAG}\n" + lines(lambda i, t, b, f: f"{t * 1e6:.0f},0,{cells(b)},5,6,7,0,0,0,1,{i}")
    ),
    "ArduPilot's whole log": (
        f"FMT, 128, 89, FMT, BBnNZ, Type,Length\nFMT, 150, 35, MAG, QBhhhhhhhhhBI, {MAG}\n"
        + "PARM, 1, COMPASS_USE, 1\n" * 900
        + lines(
            lambda i, t, b, f: (
                f"IMU, {i}, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2\n"
                f"MAG, {t * 1e6:.0f}, 0, {cells(b, ', ')}, 5, 6, 7, 0, 0, 0, 1, {i}"
            )
        )
    ),
    "ROS": (
        "%time,field.header.seq,field.header.stamp,field.header.frame_id,"
        + cells(f"field.magnetic_field.{a}" for a in "xyz")
        + ",field.magnetic_field_covariance0\n"
        + lines(lambda i, t, b, f: f"{t * 1e9 + 7:.0f},{i},{t * 1e9:.0f},imu,{cells(b / 1e7)},0")
    ),
    "GnssLogger": (
        GNSS
        + lines(
            lambda i, t, b, f: (
                f"UncalAccel,{1.7e12 + t * 1e3:.0f},{t * 1e9:.0f},0.1,0.2,9.8\n"
                f"UncalMag,{1.7e12 + t * 1e3:.0f},{t * 1e9:.0f},{cells(b / 10)}"
            )
        )
    ),
    "Metrolab": (
        "Block\tB\tBx\tBy\tBz\tUnits\tTemperature\tTimestamp\n"
        + lines(
            lambda i, t, b, f: cells(
                [1, 1, *b / (1e4, 10)[i % 2], ("mT", "uT")[i % 2], 31000 + i, hhmmss(t, ":")], "\t"
            )
        )
    ),
    "a unit after each cell": (
        "Probe log\n------\n    date   Bx   By   Bz   |B|\n------\n"
        + lines(lambda i, t, b, f: f" 2024-01-01 {hhmmss(t, ':')}  {cells(b / 1e7, ' T ')} T  1 T")
    ),
    "a rate in hertz": (
        "t_s,MagX_mG,MagY_mG,MagZ_mG,SampleRateHz,Hz,Logged by\n"
        + lines(lambda i, t, b, f: f"{t},{cells(b)},50,2,me")
    ),
    "a clock that stands still": (
        "Session,Duration,time_s,Timestamp,Bx_mG,By_mG,Bz_mG\n"
        + lines(lambda i, t, b, f: f"2024-01-01 10:00:00,00:06,0,{hhmmss(t, ':')},{cells(b)}")
    ),
    "a coarse clock beside a fine one": (
        "time_s,millis,Bx_mG,By_mG,Bz_mG\n"
        + lines(lambda i, t, b, f: f"{t // 5},{t * 1e3},{cells(b)}")
    ),
    "hhmmss with nothing to say so": (
        "time,Bx_mG,By_mG,Bz_mG\n" + lines(lambda i, t, b, f: f"{hhmmss(t)},{cells(b)}")
    ),
    "tags in a column": (
        "# Units: mG\nt_s,sensor,x,y,z\n"
        + lines(lambda i, t, b, f: f"{t},Accelerometer,0,0,9.8\n{t},Magnetometer,{cells(b)}")
    ),
    "tags before lines of several widths": (
        "# MAG,t_s,Bx_mG,By_mG,Bz_mG\n"
        + lines(lambda i, t, b, f: f"GPS,{t},1,2,3,4,5,6\nMAG,{t},{cells(b)}")
    ),
    "bare axes beside their magnitude": (
        "# Units: mG\nt_s,x,y,z,mag\n"
        + lines(lambda i, t, b, f: f"{t},{cells(b)},{np.linalg.norm(b):.1f}")
    ),
}


@pytest.mark.parametrize("text", VECTORS.values(), ids=VECTORS)
def test_vector_log(read, text):
    readings = read(text, "log_sensor_mag_0.csv")
    assert_allclose(readings.field, FIELD[:, None] * 1e-7, rtol=1e-12)
    assert_allclose(readings.time - readings.time[0], ROWS / 2, atol=1e-6)


def test_motioncal(read):
    text = lines(
        lambda i, t, b, f: f"Raw:1,2,8192,1,2,3,{cells(b)}\nUni:0,0,9.8,0,0,0,{cells(b / 5)}"
    )
    assert (read(text).values[:, 0] == FIELD).all()
    assert_allclose(read(text).field[:, 0], FIELD * 1e-7)
    assert_allclose(read(text, rows="Uni").field[:, 0], FIELD * 2e-7)


GEM = (
    "/Gem Systems GSM-19 0000000 v7.0 1 I 2020\n/ID 1 file 01test.b   01 II 24\n/datum  50000.00\n"
)
TOTALS = {
    "GSM-19 base": f"{GEM}/time nT sq\n" + lines(lambda i, t, b, f: f"{hhmmss(t)}  {f} 99"),
    "GSM-19 with no headings": f"{GEM}\n" + lines(lambda i, t, b, f: f"{hhmmss(t)}  {f} 99"),
    "GSM-19 walked": (
        f"{GEM}/X Y elevation nT sq cor-nT sat time\nline  0001\n"
        + lines(lambda i, t, b, f: f" 060{i}.6  635{i}.2  001499  {f} 99  000000.00 08 {hhmmss(t)}")
    ),
    "MagArrow": (
        "Counter,Date,Time,Latitude,Longitude,Mag, MagValid,CompassX, CompassY, CompassZ,Gga,E\n"
        + lines(
            lambda i, t, b, f: (
                f"{i},2024/01/01,{hhmmss(t, ':')},10.0,20.0,{f}, 1,"
                + (",,,," if i % 12 else f"{cells(b)},'$GNGGA,094000.00,0808.09,N,00235.57,W*57',")
            )
        )
    ),
    "an unknown logger with a slow compass": (
        "t_s,Mag_nT,CompassX,CompassY,CompassZ\n"
        + lines(lambda i, t, b, f: f"{t},{f}," + (",," if i % 12 else cells(b)))
    ),
    "Geosoft XYZ": (
        "/ XYZ EXPORT\n/   X   Y   time_s   TMI_nT   depth\n/=== === === === ===\n//Flight 1\n"
        + lines(lambda i, t, b, f: f"Line {i}\n" * (i % 20 == 0) + f" {i} 5  {t}  {f}  *")
    ),
}


@pytest.mark.parametrize("text", TOTALS.values(), ids=TOTALS)
def test_total_field_log(read, text):
    readings = read(text, "log.xyz")
    assert_allclose(readings.field, TOTAL[:, None, None] * 1e-9)
    assert_allclose(readings.time, ROWS / 2, atol=1e-6)


def test_a_known_clock_stays_a_clock_when_renamed(read):
    assert read(TOTALS["GSM-19 base"], columns="t_s,B_nT,-").time[-1] == 29.5


def test_gradiometer_grid_with_a_dropout(read):
    text = "X,Y,TOP_RDG,BOTTOM_RDG,VRT_GRAD\n" + lines(
        lambda i, t, b, f: f"{i // 10},{i % 10},{f * (i != 7)},{f + 1},1"
    )
    with pytest.warns(TableWarning, match="line 9: 'TOP_RDG' is not a number"):
        readings = read(text, length_unit="ft")
    assert readings.sensors == ("bottom", "top")
    assert_allclose(readings.field[8, :, 0], (TOTAL[8] + np.array([1, 0])) * 1e-9)
    assert_allclose(readings.place[12], [0.3048, 0.6096, 0])


def test_latitude_and_longitude_become_east_north_and_up(read):
    text = "Timestamp [ms]; B1x [nT]; B1y [nT]; B1z [nT]; Latitude [Decimal Degrees]; Longitude "
    text += "[Decimal Degrees]; Altitude [m]; GPSTime\n0;1;2;3;0;0;0;0\n5;1;2;3;45;10;100;0\n"
    place = read(text + "10;1;2;3;45.0010;10.0010;102;0\n").position
    assert np.isnan(place[0]).all()
    # On WGS 84 at 45°, a degree is 78,847 m along the parallel and 111,132 m along the meridian.
    assert_allclose(place[1:], [[0, 0, 0], [78.847, 111.132, 2]], atol=3e-3)
    west = read("lat,NS,lon,EW,B_nT\n45,S,10,W,1\n45.001,S,10.001,W,2\n").place
    assert_allclose(west[1], [-78.847, -111.132, 0], atol=3e-3)


@pytest.mark.parametrize(
    "text",
    [
        f"{MAG}\n"
        + lines(
            lambda i, t, b, f: cells(
                (f"{i},{n},{cells(b + n)},0,0,0,0,0,0,1,0" for n in (0, 1)), "\n"
            )
        ),
        "t_s,id,Bx,By,Bz\n" + lines(lambda i, t, b, f: f"{t},0,{cells(b)}\n{t},1,{cells(b + 1)}"),
        "t_s,Sensor ID,Bx,By,Bz\n"
        + lines(lambda i, t, b, f: f"{t},0,{cells(b)}")
        + lines(lambda i, t, b, f: f"{t},1,{cells(b + 1)}"),
    ],
)
def test_instances_are_never_merged(read, text):
    assert (read(text).values == FIELD[:, None] + [[0], [1]]).all()
    assert (read(text, rows="2=1").values == FIELD[:, None] + 1).all()


def test_a_rolling_counter_is_no_instance(read):
    text = "t_s,n,Bx,By,Bz\n" + lines(lambda i, t, b, f: f"{t},{i % 4},{cells(b)}")
    assert (read(text).values[:, 0] == FIELD).all()


def test_a_sensor_with_no_name_gets_one(read):
    text = "mag_x,mag_y,mag_z,mag_x_corr,mag_y_corr,mag_z_corr\n1,2,3,4,5,6\n"
    assert read(text).sensors == ("s1", "corr")
    named = read(text, columns="mag_x_corr=Bx,mag_y_corr=By,mag_z_corr=Bz")
    assert named.values.tolist() == [[[4, 5, 6]]]


def test_the_column_that_the_user_names_wins(read):
    text = "t_s,foo,Bx,By,Bz,clock\n" + lines(lambda i, t, b, f: f"{t},{f},{cells(b)},{3 * i}")
    readings = read(text, columns="foo=B_total_nT,clock=t_ms")
    assert_allclose(readings.field.ravel(), TOTAL * 1e-9)
    assert_allclose(readings.time, ROWS * 3e-3)


OPEN = {
    "x, y and another number": (
        "x,y,z,hall\n" + lines(lambda i, t, b, f: f"{cells(b)},{f}"),
        "values",
        "cannot tell which",
    ),
    "a grid whose z is the reading": (
        "X Y Z\n" + lines(lambda i, t, b, f: f"{i // 10} {i % 10} {f}"),
        "values",
        "cannot tell which",
    ),
    "two devices": (
        "t_s,port,Bx,By,Bz\n"
        + lines(lambda i, t, b, f: f"{t},3,{cells(b)}\n{t},4,{cells(b + 30)}"),
        "values",
        "different sensors",
    ),
    "one device after another": (
        "sensor,Bx,By,Bz\n" + lines(lambda i, t, b, f: f"{'ab'[i // 30]},{cells(b)}"),
        "values",
        "do not take turns",
    ),
    "two kinds of compass": (
        lines(lambda i, t, b, f: f"MAG,{cells(b)}\nMAG2,{cells(b)}\nBARO,1"),
        "values",
        "mixes lines",
    ),
    "day or month": (
        "time,B_nT\n01/02/2024 23:00:00,1\n02/02/2024 01:00:00,2\n",
        "time",
        "day-first or month-first",
    ),
    "day or month, in a column of its own": (
        "date,time,B_nT\n01/02/24,23:00:00,1\n02/02/24,01:00:00,2\n",
        "time",
        "day-first or month-first",
    ),
    "hours or minutes": ("time,B_nT\n10:00,1\n10:01,2\n", "time", "hh:mm or mm:ss"),
    "an autopilot's degrees": ("lat,lon,B_nT\n450000000,1,1\n", "place", "not in degrees"),
}


@pytest.mark.parametrize(("text", "wanted", "cause"), OPEN.values(), ids=OPEN)
def test_what_is_open_is_asked_and_the_advice_works(read, text, wanted, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        getattr(read(text), wanted)
    option, value = shlex.split(re.search(r"--\S+ ('[^']*'|[^\s;]*[^\s;,])", str(refusal.value))[0])
    assert np.isfinite(getattr(read(text, **{option[2:].replace("-", "_"): value}), wanted)).all()


def test_order_of_day_and_month(read):
    text = OPEN["day or month"][0]
    assert read(text, dates="day-first").time[1] == 2 * 3600
    assert read(text, dates="month-first").time[1] == (30 * 24 + 2) * 3600


def test_a_clock_must_advance(read):
    text = "t_s,B_nT\n5,1\n5,2\n5,3\n"
    with pytest.raises(InputError, match=r"'t_s' does not advance.*--rate-hz"):
        _ = read(text).time
    assert list(read(text, rate_hz=2).time) == [0, 0.5, 1]


def test_a_user_adds_a_logger(read, tmp_path, monkeypatch):
    own = tmp_path / "mine.toml"
    own.write_text(
        '[Probe]\nhas = ["tick", "ch0"]\nunit = "2 nT"\ncolumns = {tick="t_ms", ch0="B"}\n'
    )
    monkeypatch.setenv("MAGTWIN_LOGGERS", str(own))
    readings = read("tick,ch0,ch1\n0,5,1\n20,6,1\n")
    assert_allclose([readings.field.ravel(), readings.time], [[10e-9, 12e-9], [0, 0.02]])
    own.write_text("[Probe]\nhaz = []\n")
    with pytest.raises(InputError, match=r"mine\.toml: Probe\.haz"):
        read("1,2,3\n")


def test_packed_file_reads_as_its_content(tmp_path):
    text = " Format  IAGA-2002 |\nDATE TIME DOY ABCX ABCY ABCZ ABCF |\n"
    text += "2020-01-01 23:59:00.000 001 20000.00 500.00 43000.00 88888.00\n"
    with zipfile.ZipFile(tmp_path / "day.zip", "w") as archive:
        archive.writestr("day.sec", text)
    (tmp_path / "day.sec.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("day.zip", "day.sec.gz"):
        readings = read_readings(tmp_path / name)
        assert_allclose([*readings.field.ravel(), *readings.time], [2e-5, 5e-7, 4.3e-5, 0])


def test_a_command_says_what_it_read(cli, tmp_path):
    (tmp_path / "log.csv").write_text(TOTALS["MagArrow"])
    assert cli("export", "log.csv", "--out", "out.csv").err == (
        "magtwin: read log.csv (Geometrics MagArrow): total field 'Mag' in nT; time 'Time' as a "
        "clock; position 'Latitude', 'Longitude' in deg\n"
    )


def test_a_small_table_does_not_wait_for_pandas(tmp_path):
    (tmp_path / "log.csv").write_text("t_s,Bx_uT,By_uT,Bz_uT\n0,1,2,3\n1,1,2\n2,1,2,3\n")
    code = "import sys, twin.tables as t; t.read_readings(sys.argv[1]).time; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Wignore", "-c", code, tmp_path / "log.csv"])
    assert not {b"pandas", b"pydantic", b"scipy"} & set(loaded.split())


def test_a_logger_with_no_unit_of_field_is_named(tmp_path):
    (loggers := tmp_path / "mine.toml").write_text('[Probe]\nhas = ["ch0"]\nunit = "0.15 uV"\n')
    (path := tmp_path / "log.csv").write_text("ch0,ch1,ch2\n1,2,3\n")
    with pytest.raises(InputError, match=r"mine.toml: Probe.* unit '0.15 uV' is not T, mT"):
        read_readings(path, TableOptions(loggers=str(loggers)))
