"""Each study once, end to end, through the command."""

import html
import subprocess
import sys
from pathlib import Path

import pytest

import magtwin
from twin import InputError


@pytest.fixture
def quick(cli):
    def run(name, figures):
        done = cli("study", name, "--json")
        assert done.status == 0, done.err
        found, page = done.json, html.unescape(Path(f"{name}-quick.html").read_text("utf-8"))
        assert "All data here is simulated" in page
        assert found["cuts"]
        assert all(f"<td>{cut['what']}</td>" in page for cut in found["cuts"])
        assert all(words in page for words in ("as published", "rerun", "field off: "))
        assert page.count("<img") == figures
        assert found["published"].keys() <= found["methods"].keys()
        assert {"physics", "network", "physics (field off)"} <= found["intervals"].keys()
        return found["methods"], page

    return run


def test_galvanometer(quick):
    methods, _ = quick("galvanometer", figures=4)
    assert methods["model-C"]["r2"] > 0.95
    assert methods["model-C"]["r2"] > methods["model-A"]["r2"]
    for name in ("tangent-law", "physics", "network"):
        assert methods[name]["field_error_rms_T"] < 1e-6
        assert methods[f"{name} (another site)"]["field_error_rms_T"] < 1e-6
        assert methods[f"{name} (field off)"]["field_error_rms_T"] > 30e-6


def test_coil_map(quick):
    methods, page = quick("coil-map", figures=6)
    errors = {name: scores["position_error_median_m"] for name, scores in methods.items()}
    assert {f"fcnn-{weight}" for weight in (1, 0.5, 0.25, 0.1, 0)} <= errors.keys()
    assert errors["physics"] < 0.3e-3
    assert errors["network"] < errors["spline"] < errors["guess"]
    assert errors["physics (field off)"] > 5e-3
    assert "A leak" not in page


def test_iron_balls(quick):
    methods, page = quick("iron-balls", figures=4)
    accuracy = {name: scores["accuracy"] for name, scores in methods.items()}
    assert accuracy["physics"] > 0.8
    errors = [methods[name]["position_error_median_m"] for name in ("physics", "network", "guess")]
    assert errors[0] < 0.015
    assert errors[1] < 0.7 * errors[2]
    assert all(accuracy[f"{name} (field off)"] < 0.5 for name in ("resnet", "physics", "network"))
    assert accuracy["resnet (reused placements, field off)"] > 0.2  # It must always name a ball.
    assert "A leak" not in page


def test_plates(quick):
    methods, _ = quick("plates", figures=4)
    accuracy = {name: scores["class_accuracy"] for name, scores in methods.items()}
    assert accuracy["physics"] > 0.85
    assert accuracy["physics (plates-fixed)"] > 0.9
    assert accuracy["network"] > accuracy["guess"] + 0.05
    for name in ("lstm", "physics", "network"):
        assert accuracy[f"{name} (field off)"] < accuracy["guess (field off)"] + 0.03
        assert f"{name} (plates-fixed, field off)" in accuracy


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plate"], "no study named 'plate'; did you mean"),
        (["plates", "--size", "huge"], "huge"),
        (["plates", "--size", "paper", "--out", "mine.html"], "mine.html exists"),
        (["plates", "--size", "paper", "--out", "mine.html/new.html"], "cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, arguments, cause):
    Path("mine.html").write_text("mine")
    done = cli("study", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_an_unknown_size_is_refused_in_python_too():
    with pytest.raises(InputError, match="no size named 'full'"):
        magtwin.study("plates", "full")


@pytest.mark.parametrize("module", ["torch", "pytorch_msssim"])
def test_without_the_learn_extra_it_says_what_to_install(module, tmp_path):
    script = (
        f"import sys; sys.modules[{module!r}] = None; from magtwin.cli import main; "
        "sys.exit(main(['study', 'coil-map']))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2
    assert b"[learn]" in done.stderr
