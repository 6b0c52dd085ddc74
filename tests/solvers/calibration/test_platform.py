import numpy as np

from solvers import PlatformCalibration


def test_every_entry_of_a_given_induced_matrix_counts():
    rng = np.random.default_rng(0)
    induced, vector = rng.normal(0, 1e-8, (3, 3)), rng.normal(0, 3e-5, (20, 3))
    total = np.linalg.norm(vector, axis=1)
    platform, u = (
        PlatformCalibration(np.zeros(3), induced, np.zeros((3, 3))),
        vector / total[:, None],
    )
    found = platform.field(total, vector, np.arange(20.0))
    np.testing.assert_allclose(found, np.vecdot(u @ induced, u), rtol=1e-9)
