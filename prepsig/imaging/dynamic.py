"""Aligning the volumes of a series whose contrast changes, one by one, to those aligned so far."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from prepsig.arrays import Floats
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.mosaic import Mosaic, Peak, Target
from prepsig.imaging.motions import shift
from prepsig.imaging.pyramid import Blurred, Level, thinned
from prepsig.imaging.steadying import steadied


class Stage(NamedTuple):
    fwhm_mm: float
    spacing_mm: float
    tile_side: int
    tolerance_mm: float


_COARSE_STAGES = (Stage(18, 9, 6, 0.3), Stage(9, 6, 5, 0.2))
# The finest detail is the least misled by a change of contrast, but the first to drown in noise.
LAST_STAGES = (Stage(4, 3.5, 4, 0.1), Stage(6.5, 4, 4, 0.1), Stage(9, 5, 4, 0.1))
_FINAL_TOLERANCE_MM = 0.02
# Neighbouring tiles share their noise, which makes the errors larger than the tiles tell.
_ERROR_INFLATION = 1.5
_MIN_RESPONSE = 0.2


class Fit(NamedTuple):
    """``pose`` takes the world points of the aligned head to those of one volume."""

    pose: Floats
    peak: Peak


class Alignment:
    """The volumes that have been aligned, starting with ``reference``, and their mean.

    ``weights`` are those of the volumes in that mean. Voxels that are not finite are ignored.
    """

    def __init__(self, series: Image, weights: Floats, reference: int, last: Stage) -> None:
        self._series, self._weights = series, weights
        self._stages = stages = (*_COARSE_STAGES, last)
        voxel_mm = float(np.median(series.voxel_mm))
        head = self._smooth(reference)
        self._levels = [Level(series, max(stage.fwhm_mm, voxel_mm)) for stage in stages]
        *self._coarse, self._mean = (
            Mosaic(head, max(stage.spacing_mm, 0.8 * voxel_mm), stage.tile_side) for stage in stages
        )
        self._blurred: dict[int, list[Blurred]] = {}
        self.poses: dict[int, Floats] = {}
        self.join(reference, np.eye(4))

    def nearest(self, t: int) -> int:
        return min(self.poses, key=lambda other: abs(other - t))

    def fit(self, t: int, *, far: bool = False) -> Fit:
        """Fit volume ``t``, starting from the nearest aligned one, whose contrast is the closest.

        With ``far``, start where their centres of mass meet.
        """
        neighbour = self.nearest(t)
        starts = [self.poses[neighbour]]
        if far:
            starts.append(shift(self._centre(t) - self._centre(neighbour)) @ starts[0])
        for k, mosaic in enumerate(self._coarse):
            mosaic.clear()
            mosaic.add(self._blur(neighbour)[k], starts[0], 1)
            target = mosaic.target()
            starts.append(target.align(self._blur(t)[k], starts[-1], self._stages[k].tolerance_mm))
        # A change of contrast can lead the coarse stages astray, so the fine detail chooses.
        return self.fit_from(t, starts)

    def fit_from(self, t: int, starts: list[Floats]) -> Fit:
        """Fit the fine detail of volume ``t``, from the likeliest of ``starts``."""
        target, volume = self._mean.target(), self._blur(t)[-1]
        pose = target.align(volume, target.likeliest(volume, starts), self._stages[-1].tolerance_mm)
        return Fit(pose, target.peak(volume, pose))

    def join(self, t: int, pose: Floats) -> None:
        self.poses[t] = pose
        self._mean.add(self._blur(t)[-1], pose, self._weights[t])

    def refined(self) -> Floats:
        """The poses in order of time, each fitted again to the mean of all the other volumes."""
        order = sorted(self.poses)
        if len(order) == 1:
            return self.poses[order[0]][None]
        errors_mm2 = _ERROR_INFLATION * np.array([self._refit(t) for t in order])
        # The response is mostly a property of the mean, so the best volumes tell it for all.
        best = sorted(order, key=lambda t: self._weights[t])[-2:]
        errors_mm2 /= np.mean([self._response(t) for t in best], axis=0).clip(_MIN_RESPONSE, 1) ** 2
        return steadied(np.array([self.poses[t] for t in order]), errors_mm2, self._mean.motions)

    def _refit(self, t: int) -> Floats:
        volume, target = self._take_out(t)
        self.join(t, target.align(volume, self.poses[t], _FINAL_TOLERANCE_MM))
        return target.errors_mm2(volume, self.poses[t])

    def _response(self, t: int) -> Floats:
        volume, target = self._take_out(t)
        self.join(t, self.poses[t])
        return target.response(volume, self.poses[t])

    def _take_out(self, t: int) -> tuple[Blurred, Target]:
        """A volume, and the mean without it: its own noise there would hold it where it is."""
        volume = self._blur(t)[-1]
        self._mean.add(volume, self.poses[t], -self._weights[t])
        return volume, self._mean.target()

    def _blur(self, t: int) -> list[Blurred]:
        if t not in self._blurred:
            self._blurred[t] = [level.blur(self._series.volumes[t]) for level in self._levels]
        return self._blurred[t]

    def _smooth(self, t: int) -> Image:
        return thinned(Image(zero_filled(self._series.volumes[t]), self._series.affine), 12)

    def _centre(self, t: int) -> Floats:
        smooth = self._smooth(t)
        head = smooth.data >= smooth.data.mean()
        return (smooth.affine @ [*ndimage.center_of_mass(head), 1])[:3]
