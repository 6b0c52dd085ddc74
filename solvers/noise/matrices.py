"""Covariance and normal matrices: roots, inverses, a robust estimate, and maps between them."""

import numpy as np

from twin.numerics.arrays import Bools, Floats

MOST_FEATURES = 4000  # Whitening costs the cube of their number.
LEAST_NOISE = 1e-15  # T. It keeps a flawless bench's covariance invertible.


def inverse_root(covariance: Floats) -> Floats:
    """The inverse of Cholesky's lower factor."""
    from scipy import linalg

    factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    return np.asarray(linalg.lapack.dtrtri(factor, lower=1)[0])


def inverse_roots(covariances: Floats) -> Floats:
    """`inverse_root` of each matrix, in place. The diagonal is first raised past any rounding."""
    from scipy import linalg

    np.einsum("rii->ri", covariances)[:] *= 1 + 1e-10
    for matrix in covariances if covariances.size else []:
        # The transpose is in Fortran's order, so LAPACK needs no copy.
        factor, failed = linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
        matrix[:] = np.nan if failed else linalg.lapack.dtrtri(factor, overwrite_c=True)[0].T
    return covariances


def matrix_power(symmetric: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(symmetric)
    powers = np.maximum(values, 1e-15 * values[..., -1:]) ** power
    return np.asarray(vectors * powers[..., None, :] @ vectors.mT)


def robust_covariance(rows: Floats) -> Floats:
    """A covariance by Student's t, so that clutter beside one end of one run does not sway it."""
    size, dof = rows.shape[1], 4
    floor = (1e-13 * np.mean(rows**2) + LEAST_NOISE**2) * np.eye(size)
    scatter = rows.T @ rows / len(rows) + floor
    for _ in range(10):
        distances = np.square(rows @ inverse_root(scatter).T).sum(axis=1)
        weights = (size + dof) / (distances + dof)
        scatter = (rows.T * weights) @ rows / weights.sum() + floor
    return np.asarray(scatter)


def transport(given: Floats, wanted: Floats) -> Floats:
    """The matrix T nearest to the identity for which T·given·Tᵀ = wanted."""
    from_root, to_root = matrix_power(given, 0.5), matrix_power(wanted, 0.5)
    left, _, right = np.linalg.svd(to_root @ from_root)
    return np.asarray(to_root @ left @ right @ matrix_power(given, -0.5))


def span_of(signals: Floats, negligible: float) -> Floats:
    """Orthonormal columns for the rows of all `signals` (group, row, feature), each group alike."""
    sizes = np.maximum(np.linalg.norm(signals, axis=(1, 2), keepdims=True), 1e-300)
    rows = (signals / sizes).reshape(-1, signals.shape[2])
    powers, directions = np.linalg.eigh(rows.T @ rows)
    return np.asarray(directions[:, powers >= negligible * powers[-1]])


def spread_of(covariance: Floats) -> Floats:
    """Rows that, times standard normal numbers, sum to vectors with this covariance."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT)


def solve_damped(normal: Floats, right: Floats, damping: Floats | float = 0.0) -> Floats:
    """Solve normal equations whose diagonal is raised by the fraction `damping`."""
    unit, sizes = _balanced(normal)
    unit += np.multiply.outer(np.asarray(damping) + 1e-14, np.eye(right.shape[-1]))
    return np.asarray(np.linalg.solve(unit, (right / sizes)[..., None])[..., 0] / sizes)


def gram(rows: Floats) -> Floats:
    """`rows @ rows.mT`, which BLAS is slow at for a great many sets of a few rows."""
    return np.asarray(np.vecdot(rows[..., None, :], rows[..., None, :, :]))


def solve_small(normal: Floats, right: Floats) -> Floats:
    """Gauss–Jordan across a great many small normal equations. An unseen unknown is 0."""
    rows = np.moveaxis(np.concatenate([normal, right[..., None]], axis=-1), (-2, -1), (0, 1)).copy()
    for index, pivot in enumerate(rows):
        row = pivot / np.where(pivot[index] > 0, pivot[index], np.inf)
        rows -= rows[:, index, None] * row
        rows[index] = row
    return np.moveaxis(rows[:, -1], 0, -1)


def inverse_normal(normal: Floats) -> tuple[Floats, Bools]:
    """The inverse, and whether it exists. Where it does not, open directions are very large."""
    unit, sizes = _balanced(normal)
    strengths, directions = np.linalg.eigh(unit)
    inverse = directions / np.maximum(strengths, 1e-15)[..., None, :] @ directions.mT
    unseen = np.diagonal(normal, axis1=-2, axis2=-1) == 0
    inverse[unseen[..., None] & np.eye(unit.shape[-1], dtype=bool)] = np.inf
    exists = np.asarray((strengths > 1e-12).all(axis=-1))
    return inverse / sizes[..., None] / sizes[..., None, :], exists


def _balanced(normal: Floats) -> tuple[Floats, Floats]:
    """The matrix with a unit diagonal, so that teslas and metres can stand side by side."""
    sizes = np.sqrt(np.diagonal(normal, axis1=-2, axis2=-1))
    sizes = np.where(sizes > 0, sizes, 1.0)
    return np.nan_to_num(normal / sizes[..., None] / sizes[..., None, :]), sizes
