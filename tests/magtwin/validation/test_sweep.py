from pathlib import Path

import pytest

import magtwin
from twin.bench.documents import parse_choices

FLAWLESS = [f"sensors.array.{key}=off" for key in ("gain", "mounting", "position_error")]
NOISE = "sensors.array.noise_uT"


def test_the_error_and_its_bound_grow_as_the_noise(cli):
    changes = [word for it in FLAWLESS for word in ("--set", it)]
    varied = "--vary", f"{NOISE}=1, 4", "--vary", "sources.magnet.moment_Am2.2=0.9,0.3"
    done = cli(
        "sweep", "magnet-array", *varied, *changes, "--runs", 400, "--out", "a.html", "--json"
    )
    points, name = done.json["points"], "position_error_rms_m"
    assert [[*it["values"].values()] for it in points] == [[1, 0.9], [1, 0.3], [4, 0.9], [4, 0.3]]
    errors, bounds = (
        [it["scores"][name] for it in each] for each in (points, [it["bound"] for it in points])
    )
    assert bounds[2:] == pytest.approx([4 * it for it in bounds[:2]], rel=0.05)
    assert errors == pytest.approx(bounds, rel=0.3)
    assert errors[1] > 2 * errors[0]
    assert Path("a.html").read_text("utf-8").count("<img") == 3


def test_a_point_is_what_validate_gives():
    found = magtwin.sweep("magnet-array", {NOISE: [2, "off"]}, runs=20, seed=3, limits=False)
    alone = magtwin.validate(found.bench.changed({NOISE: 2}), runs=20, seed=3)
    assert found.points[0].scores.scores == alone.scores
    assert found.points[1].scores.scores != alone.scores
    assert "its bound" not in str(found) and "<img" in found.page().html()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("k=1,2.5,", [1, 2.5]),
        ("k = off, 2", ["off", 2]),
        ("k=[3,3],[4,4]", [[3, 3], [4, 4]]),
        ("k=[0,0,20], off,[[1,2],[3,4]]", [[0, 0, 20], "off", [[1, 2], [3, 4]]]),
        ("k=z,xyz", ["z", "xyz"]),
    ],
)
def test_values_are_read_as_people_type_them(text, values):
    assert parse_choices(text) == ("k", values)


@pytest.mark.parametrize(
    ("varied", "cause"),
    [
        ([NOISE], "key=value"),
        ([f"{NOISE}="], "needs a list"),
        ([f"{NOISE}=1,-2"], "noise"),
        ([f"{NOISE}=1", f"{NOISE}=2"], "one or two different keys"),
        (["sensors.array.nois_uT=1,2"], "did you mean"),
    ],
)
def test_bad_input_names_its_cause(cli, varied, cause):
    done = cli("sweep", "magnet-array", *(word for it in varied for word in ("--vary", it)))
    assert done.status == 2 and cause in done.err
