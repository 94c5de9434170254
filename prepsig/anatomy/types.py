"""What is known of a participant's anatomy. World coordinates are always the raw T1w's."""

from dataclasses import dataclass

from prepsig.arrays import Floats, Ints
from prepsig.errors import InputError
from prepsig.imaging.image import Image


@dataclass(frozen=True, eq=False)
class Head:
    """The T1w without its bias field, and what an affine fit of the template says of it.

    ``white`` is the share of white matter in each voxel, and ``from_mni`` takes MNI millimetres
    to the T1w's. Both hold only if the fit succeeded; otherwise ``problem`` says what went wrong.
    ``bias_gain`` is the 99th percentile of the correction's gain in the brain, over its median.
    """

    t1w: Image
    white: Image
    from_mni: Floats
    problem: str = ""
    bias_gain: float = 1.0

    def require_brain(self) -> None:
        if self.problem:
            raise InputError(self.problem)


@dataclass(frozen=True, eq=False)
class Labels:
    """A region for every voxel: ``data`` (x, y, z; uint16) holds indices into ``names``.

    Index 0 is the background, which goes on beyond the grid.
    """

    data: Ints
    affine: Floats
    names: tuple[str, ...]
