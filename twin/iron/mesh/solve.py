"""The magnetic potential u on the surface of a permeable body, by Galerkin's method.

With susceptibility χ, u + χ(½ + K)u is the applied potential, where K is the double layer. The
body's own B, in the metal as in the air, is the gradient of the double layer of strength χu.
"""

from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg, sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from twin.iron.assembly import Matrix, assembled
from twin.iron.base import length
from twin.iron.mesh.surface import Surface
from twin.iron.mesh.triangles import double_layer
from twin.iron.multipoles import TOP_DEGREE
from twin.iron.shape import INSET, parts_of, serial_blas
from twin.kernels.harmonics import inner_harmonics
from twin.numerics.arrays import Floats, Numbers

_STEP = 1e-5  # for a harmonic's slope
_AT_ONCE = 1000  # triangles, each with 30 kB of harmonics
# Each place of a near source has a matrix of 10 to 300 MB, and a batch may hold hundreds.
_KEPT_BYTES = 2e9

Factors = tuple[Floats, "np.ndarray[tuple[int, ...], np.dtype[np.int32]]"]
_kept: dict["Solved", Factors] = {}  # the least recently used first


class Solved:
    """Applied potentials are quadratic: they are given at the `nodes`, vertices then midpoints."""

    def __init__(self, surface: Surface, susceptibility: float, order: int) -> None:
        self.surface, self._chi, self._order = surface, susceptibility, order
        self.nodes = np.vstack([surface.vertices, surface.vertices[surface.edges].mean(axis=1)])

    @cached_property
    def probes(self) -> Floats:
        """The nodes, moved just into the metal."""
        surface, outwards = self.surface, np.zeros_like(self.nodes)
        nodes = np.hstack([surface.faces, len(surface.vertices) + surface.face_edges])
        np.add.at(outwards, nodes, surface.normals[:, None])
        return np.asarray(self.nodes - INSET * outwards / (length(outwards)[:, None] + 1e-300))

    @serial_blas()
    def strengths(self, potentials: Numbers) -> Numbers:
        """Return [n, vertex] of χu, for [n, node] applied potentials."""
        loads, factors = self._overlaps @ potentials.T, self._factors()
        parts = (linalg.lu_solve(factors, it, check_finite=False).T for it in parts_of(loads))
        return np.asarray(self._chi * sum(map(np.multiply, (1, 1j), parts)))

    def potential_of(self, field: Floats) -> tuple[Floats, float]:
        """Return the potential of a field at the nodes, and about the RMS field that it misses."""
        count, (first, second) = len(self.surface.vertices), self.surface.edges.T
        steps = self.surface.vertices[second] - self.surface.vertices[first]
        start, middle, end = field[first], field[count:], field[second]
        rises = -((start + 4 * middle + end) * steps).sum(axis=1) / 6
        differences, weights, laplacian = self._differences
        at_vertices = laplacian.solve(differences.T @ (weights * rises))
        bulges = ((end - start) * steps).sum(axis=1) / 8
        potential = np.append(at_vertices, (at_vertices[first] + at_vertices[second]) / 2 + bulges)
        # A current that threads the body has no potential, which shows as rises that are not met.
        unmet = weights @ (differences @ at_vertices - rises) ** 2
        shares = weights * length(steps) ** 2
        bending, power = (shares @ length(it) ** 2 for it in ((start + end) / 2 - middle, middle))
        # What straight lines miss enters Galerkin's result squared.
        return potential, float(np.sqrt(unmet) + 0.5 * bending / np.sqrt(power + 1e-300))

    @cached_property
    def moments(self) -> Floats:
        """[vertex, 3]: the dipole moment of each unit of strength."""
        surface, moments = self.surface, np.zeros_like(self.surface.vertices)
        np.add.at(moments, surface.faces, -(surface.normals * surface.areas[:, None] / 3)[:, None])
        return moments

    @cached_property
    def series(self) -> Floats:
        """[vertex, (m, cos or sin, l)]: its whole outer series."""
        surface, size = self.surface, TOP_DEGREE + 1
        total = np.zeros((len(surface.vertices), size * size), complex)
        hats = (1 + 3 * np.eye(3)) / 6  # at the nodes of the three-point rule
        for start in range(0, len(surface.faces), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            points, steps = hats @ surface.corners[some], _STEP * surface.normals[some, None]
            ahead, behind = (
                inner_harmonics(it.reshape(-1, 3), TOP_DEGREE)
                for it in (points + steps, points - steps)
            )
            weights = np.multiply.outer(surface.areas[some] / (-24 * np.pi * _STEP), hats)
            nodes = np.arange(points[..., 0].size).reshape(-1, 3)
            spread = assembled(weights, surface.faces[some], nodes, (len(total), nodes.size))
            total += spread @ (ahead - behind).reshape(nodes.size, -1)
        terms = (
            total.reshape(-1, size, size).swapaxes(1, 2)
            * np.minimum(np.arange(size) + 1, 2)[:, None]
        )
        return np.stack([terms.real, terms.imag], axis=2).reshape(len(total), -1)

    def _factors(self) -> Factors:
        _kept[self] = factors = _kept.pop(self, None) or self._factored()
        while sum(matrix.nbytes for matrix, _ in _kept.values()) > _KEPT_BYTES:
            del _kept[next(iter(_kept))]
        return factors

    def _factored(self) -> Factors:
        surface, count = self.surface, len(self.surface.vertices)
        hats, weights = _triangle_rule(self._order)
        points = np.ascontiguousarray((hats @ surface.corners).swapaxes(0, 1))
        matrix = double_layer(
            surface.table, surface.faces, surface.areas, points, weights[:, None] * hats
        )
        matrix *= self._chi
        blocks = np.multiply.outer(surface.areas, (1 + np.eye(3)) / 12)
        mass = assembled(blocks, surface.faces, surface.faces, (count, count)).tocoo()
        matrix[mass.row, mass.col] += (1 + self._chi / 2) * mass.data
        return linalg.lu_factor(matrix.T, overwrite_a=True, check_finite=False)

    @cached_property
    def _overlaps(self) -> Matrix:
        """[vertex, node]: the integrals of each linear function times each quadratic one."""
        surface, count = self.surface, len(self.surface.vertices)
        shares = np.hstack([(3 * np.eye(3) - 1) / 60, (2 - np.eye(3)) / 15])
        nodes = np.hstack([surface.faces, count + surface.face_edges])
        blocks = np.multiply.outer(surface.areas, shares)
        return assembled(blocks, surface.faces, nodes, (count, len(self.nodes)))

    @cached_property
    def _differences(self) -> tuple[Matrix, Floats, "sparse.linalg.SuperLU[np.float64]"]:
        """The map from vertices to rises along edges, and the weights and factors to invert it."""
        surface, count = self.surface, len(self.surface.vertices)
        rows, signs = np.arange(len(surface.edges))[:, None], [[[-1.0, 1.0]]]
        differences = assembled(
            np.repeat(signs, len(rows), 0), rows, surface.edges, (len(rows), count)
        )
        shares = np.bincount(surface.face_edges.ravel(), np.repeat(surface.areas, 3))
        weights = shares / shares.sum() / length(differences @ surface.vertices) ** 2
        laplacian = differences.T @ (differences * weights[:, None])
        # Each shell's potential is free by a constant, to which the body makes no response.
        shells = connected_components(laplacian, directed=False)[1]
        held = np.isin(np.arange(count), np.unique(shells, return_index=True)[1])
        return (
            differences,
            weights,
            splu(sparse.csc_array(laplacian + sparse.diags_array(1.0 * held))),
        )


def _triangle_rule(order: int) -> tuple[Floats, Floats]:
    """Return [node, corner] and weights: Gauss's rules on a square with one side shrunk away."""
    (x, x_weights), (y, y_weights) = special.roots_jacobi(order, 1, 0), legendre.leggauss(order)
    first, across = np.repeat((x + 1) / 2, order), np.tile((y + 1) / 2, order)
    hats = np.column_stack([first, (1 - first) * across, (1 - first) * (1 - across)])
    return hats, np.outer(x_weights, y_weights).ravel() / 4
