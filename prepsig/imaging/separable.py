"""Linear filters that act on each axis in turn."""

from collections.abc import Iterable, Iterator

import numpy as np

from prepsig.arrays import Floats

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))
NEGLIGIBLE = 2e-8
_BLOCK_ROWS = 16


class SeparableFilter:
    """One matrix per axis, (voxels out) × (voxels in), to apply to many volumes.

    At the sizes of brain images float32 matrix products beat a convolution several times over,
    and a chain of filters costs no more than one.
    """

    def __init__(self, matrices: Iterable[Floats]) -> None:
        x, y, z = matrices
        self._shape = (len(x), len(y), len(z))
        self._x, self._y, self._z = (list(_band(matrix)) for matrix in (x, y, z))

    def __call__(self, volume: Floats) -> Floats:
        """Filter a finite (x, y, z) volume. The result is Fortran-ordered."""
        (nx, ny, nz), (mx, my, mz) = volume.shape, self._shape
        flat = volume.T.reshape(nz, ny * nx)
        along_z = np.empty((mz, ny * nx), np.float32)
        for rows, columns, block in self._z:
            np.matmul(block, flat[columns], out=along_z[rows])
        along_y = np.empty((mz, my, nx), np.float32)
        for rows, columns, block in self._y:
            np.matmul(block, along_z.reshape(mz, ny, nx)[:, columns], out=along_y[:, rows])
        along_x = np.empty((mz * my, mx), np.float32)
        for rows, columns, block in self._x:
            np.matmul(along_y.reshape(-1, nx)[:, columns], block.T, out=along_x[:, rows])
        return along_x.reshape(mz, my, mx).T


def _band(matrix: Floats) -> Iterator[tuple[slice, slice, Floats]]:
    """Blocks of rows, each cut to the columns whose weights matter in single precision."""
    # Negligible weights would also give subnormal products, which some processors are slow at.
    matrix = np.where(np.abs(matrix) < NEGLIGIBLE, 0, matrix).astype(np.float32)
    for start in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        used = np.flatnonzero(matrix[rows].any(axis=0))
        columns = slice(used[0], used[-1] + 1)
        yield rows, columns, matrix[rows, columns].copy()
