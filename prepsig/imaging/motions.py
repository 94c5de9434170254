"""Small rigid motions, in units that make shifts and turns comparable."""

from itertools import combinations

import numpy as np

from prepsig.arrays import Floats


def generators(directions: Floats, points: Floats) -> Floats:
    """(k, 4, 4): the shifts along ``directions``, and the turns in each plane of two.

    Each moves ``points`` (4, n) by 1 mm, RMS.
    """
    centre = points[:3].mean(axis=1)
    axes = np.linalg.qr(directions.T)[0].T
    shifts = [np.column_stack([np.zeros((3, 3)), axis]) for axis in axes]
    spins = [np.outer(a, b) - np.outer(b, a) for a, b in combinations(axes, 2)]
    turns = [np.column_stack([spin, -spin @ centre]) for spin in spins]
    motions = np.pad(shifts + turns, ((0, 0), (0, 1), (0, 0)))
    rms_mm = np.sqrt(((motions @ points) ** 2).sum(axis=1).mean(axis=1))
    return motions / rms_mm[:, None, None]


def moved_by(amounts: Floats, motions: Floats) -> Floats:
    """Cayley's transform of the summed generators: their exponential to second order, and rigid."""
    half = (amounts @ motions.reshape(-1, 16)).reshape(4, 4) / 2
    return np.linalg.solve(np.eye(4) - half, np.eye(4) + half)


def amounts_of(transform: Floats, motions: Floats) -> Floats:
    """The inverse of ``moved_by``, for a turn of under 180°."""
    summed = 2 * np.linalg.solve(transform + np.eye(4), transform - np.eye(4))
    return np.linalg.lstsq(motions.reshape(-1, 16).T, summed.ravel(), rcond=None)[0]


def nudges(motions: Floats, by_mm: float) -> Floats:
    """(2k, 4, 4): each motion on its own, forwards and backwards."""
    amounts = by_mm * np.eye(len(motions))
    return np.array([moved_by(row, motions) for row in (*amounts, *-amounts)])


def shift(by_mm: Floats) -> Floats:
    matrix = np.eye(4)
    matrix[:3, 3] = by_mm
    return matrix


def distance_mm(first: Floats, second: Floats, points: Floats) -> float:
    """How far apart two transforms put ``points`` (4, n), on average."""
    return float(np.linalg.norm((first - second) @ points, axis=0).mean())
