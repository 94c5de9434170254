"""Plane waves, from which smooth random fields are made."""

import numpy as np

from prepsig.arrays import Floats
from prepsig.simulate.grids import Grid


def draw_waves(rng: np.random.Generator, count: int, lengths_mm: tuple[float, float]) -> Floats:
    """Plane waves in random directions: each row is a wave vector and a phase."""
    directions = rng.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    vectors = 2 * np.pi * directions / rng.uniform(*lengths_mm, (count, 1))
    return np.c_[vectors, rng.uniform(0, 2 * np.pi, count)]


def waves_on(grid: Grid, waves: Floats) -> Floats:
    """Each wave's height, from −1 to 1, at the voxels' centres (waves × x × y × z)."""
    x, y, z = grid.centres()
    return np.array([np.sin(u * x + v * y + w * z + phase) for u, v, w, phase in waves.tolist()])
