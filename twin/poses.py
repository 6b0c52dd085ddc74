"""Where a frame is at each sample, and rotation matrices in batches.

The products are written out, as BLAS would make a run's last bits depend on the size of its batch.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from twin.compiled import compiled, inlined
from twin.numerics.arrays import Floats
from twin.numerics.samples import dense
from twin.numerics.sines import sin_turns

_IDENTITY = np.eye(3)


@dataclass(frozen=True)
class Pose:
    """A point p of the frame is at `origin + rotation @ p` in the world."""

    origin: Floats  # (sample, 3)
    rotation: Floats  # (sample, 3, 3)

    @classmethod
    def level(cls, origin: Floats) -> Self:
        """At `origin`, with the world's axes."""
        return cls(dense(origin), np.broadcast_to(_IDENTITY, (*origin.shape, 3)))

    def turned(self, rotation_vectors: Floats) -> "Pose":
        """Turned about its own origin; the vectors are in the carrier's frame."""
        turn = rotation_matrix(rotation_vectors)
        is_level = self.rotation.base is _IDENTITY
        return Pose(self.origin, turn if is_level else compose(self.rotation, turn))


def rotate(rotation: Floats, vector: Floats) -> Floats:
    """`rotation @ vector`, broadcast over leading axes."""
    x, y, z = (rotation[..., axis] * vector[..., axis, None] for axis in range(3))
    return x + y + z


def compose(first: Floats, second: Floats) -> Floats:
    """`first @ second` for 3 × 3 matrices, broadcast over leading axes."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    left, right = (m if m.shape == shape else np.broadcast_to(m, shape) for m in (first, second))
    return _products(dense(left).reshape(-1, 3, 3), dense(right).reshape(-1, 3, 3)).reshape(shape)


def rotation_matrix(vectors: Floats) -> Floats:
    """Matrices (..., 3, 3) that turn about each vector (..., 3) by its length."""
    return _rodrigues(dense(vectors).reshape(-1, 3)).reshape(*vectors.shape, 3)


def as_rotation(matrices: Floats) -> Rotation:
    """SciPy's rotations for matrices (..., 3, 3) that are known to be orthogonal."""
    flat = Rotation.from_matrix(dense(matrices).reshape(-1, 3, 3), assume_valid=True)
    # SciPy is slow on more than one axis, and would change the last bits by normalising again.
    return Rotation(flat.as_quat().reshape(*matrices.shape[:-2], 4), normalize=False)


def about_z(angle: Floats) -> Floats:
    return rotation_matrix(np.multiply.outer(angle, [0.0, 0.0, 1.0]))


def z_towards(direction: Floats) -> Floats:
    """The shortest rotation that takes the z axis to `direction`."""
    x, y, z = np.moveaxis(direction, -1, 0)
    azimuth = np.arctan2(y, x)
    hinge = np.stack([-np.sin(azimuth), np.cos(azimuth), np.zeros_like(z)], axis=-1)
    return rotation_matrix(hinge * np.arctan2(np.hypot(x, y), z)[..., None])


def aimed(axis: Floats | None, rotation: Floats | None = None) -> Floats | None:
    """The matrices that point z along `axis` and then turn by `rotation`; None with neither."""
    turned = None if axis is None else z_towards(axis)
    if rotation is None:
        return turned
    further = rotation_matrix(rotation)
    return further if turned is None else compose(further, turned)


@inlined
def rows_of(m: Floats, n: int) -> tuple[tuple[float, float, float], ...]:
    """Matrix `n` as numbers, which a loop can keep in registers while it writes to arrays."""
    return (
        (m[n, 0, 0], m[n, 0, 1], m[n, 0, 2]),
        (m[n, 1, 0], m[n, 1, 1], m[n, 1, 2]),
        (m[n, 2, 0], m[n, 2, 1], m[n, 2, 2]),
    )


@compiled
def _products(left: Floats, right: Floats) -> Floats:
    out = np.empty_like(left)
    for n in range(len(left)):
        for i in range(3):
            a, b, c = left[n, i, 0], left[n, i, 1], left[n, i, 2]
            for j in range(3):
                out[n, i, j] = a * right[n, 0, j] + b * right[n, 1, j] + c * right[n, 2, j]
    return out


@compiled
def _rodrigues(vectors: Floats) -> Floats:
    # The sines have a loop of their own, which vectorises.
    flat, scales, cosines = vectors.reshape(-1), np.empty(len(vectors)), np.empty(len(vectors))
    for n in range(len(vectors)):
        angle = math.sqrt(flat[3 * n] ** 2 + flat[3 * n + 1] ** 2 + flat[3 * n + 2] ** 2)
        turns = angle * (0.25 / math.pi)  # Of the quaternion, which turns half as far.
        scales[n], cosines[n] = sin_turns(turns) / max(angle, 1e-300), sin_turns(0.25 - turns)
    out = np.empty((len(vectors), 3, 3))
    for n in range(len(vectors)):
        scale, w = scales[n], cosines[n]
        x, y, z = scale * vectors[n, 0], scale * vectors[n, 1], scale * vectors[n, 2]
        out[n, 0, 0] = 1 - 2 * (y * y + z * z)
        out[n, 1, 1] = 1 - 2 * (x * x + z * z)
        out[n, 2, 2] = 1 - 2 * (x * x + y * y)
        out[n, 0, 1], out[n, 1, 0] = 2 * (x * y - w * z), 2 * (x * y + w * z)
        out[n, 0, 2], out[n, 2, 0] = 2 * (x * z + w * y), 2 * (x * z - w * y)
        out[n, 1, 2], out[n, 2, 1] = 2 * (y * z - w * x), 2 * (y * z + w * x)
    return out
