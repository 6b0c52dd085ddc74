import numpy as np

import solvers
import twin


def test_a_bench_displays_its_parts_as_text():
    page = twin.load_bench("iron-balls", {"description": "<b>mine</b>"})._repr_html_()
    assert "&lt;b&gt;mine" in page and "site (12 × dipole)" in page
    assert "track, which carries cube" in page


def test_fits_and_scores_display_their_values():
    bench = twin.load_bench("magnet-array")
    runs = twin.simulate(bench, 20)
    points, readings = runs.position.values[::3], runs.B.values.reshape(20, 16, 3)
    fit = solvers.fit_dipole(points, readings)
    assert "of 20 ok, the first 8 shown" in fit._repr_html_()
    assert f"{fit.position[7, 2]:.4g}" in fit._repr_html_()
    assert f"{fit.position[0, 2]:.4g}" in solvers.fit_dipole(points, readings[0])._repr_html_()
    scores = solvers.score(solvers.outcomes_of(bench, runs, {"position": fit.position}))
    assert all(scores.value_text(name) in scores._repr_html_() for name in scores.scores)
    current = np.linspace(-0.1, 0.1, 12)
    angle = np.arctan(4e-7 * np.pi * 50 * current / (2 * 0.075) / 20e-6)
    assert ">20<" in solvers.fit_galvanometer(current, angle, 50, 0.075)._repr_html_()
