"""The nonlinear warp between a head and MNI space, and the tissue classes that it allows."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes

from prepsig.anatomy.affine import correlation
from prepsig.anatomy.classes import classify, compute_template_tones
from prepsig.anatomy.extraction import expected_brain, rough_brain
from prepsig.anatomy.field import Field, register
from prepsig.anatomy.lesions import find_lesion
from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.quality import check_quality
from prepsig.anatomy.sampling import (
    Box,
    bounding_box,
    crop,
    points_of,
    regrid,
    sample,
    transform,
)
from prepsig.anatomy.tissue import find_levels, tones
from prepsig.anatomy.types import Head
from prepsig.anatomy.volumes import measure_volumes
from prepsig.arrays import Floats, Ints
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

TISSUES = ("CSF", "GM", "WM")
# The warp is no finer than a coarse image can support.
_SPACINGS_MM = (2.5, 3.5)
_CORNER_MM = np.array([-85.0, -120.0, -82.0])
_EXTENT_MM = np.array([170.0, 205.0, 177.0])


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A head, its warp, and its tissues. Images are on the grid of ``head.t1w``.

    ``shares``, (3, x, y, z), holds 255 times the fractions of ``TISSUES`` within ``box`` of that
    grid. ``forward`` moves MNI points to where the affine fit takes over; ``backward`` undoes it.
    """

    head: Head
    forward: Field
    backward: Field
    box: Box
    shares: tuple[Ints, ...]
    quality: dict[str, float]

    @property
    def brain(self) -> Image:
        """1 in the brain, with its ventricles and sulci."""
        return self._whole(np.logical_or.reduce(self.shares))

    @property
    def tissues(self) -> dict[str, Image]:
        """Fractions, which sum to 1 in the brain and to 0 outside."""
        pairs = zip(TISSUES, self.shares, strict=True)
        return {name: self._whole(share / np.float32(255)) for name, share in pairs}

    def to_mni(self, points: Floats) -> Floats:
        """(3, n) points of the T1w's world in MNI millimetres."""
        return self.backward.move(transform(np.linalg.inv(self.head.from_mni), points))

    def from_mni(self, points: Floats) -> Floats:
        """(3, n) points of MNI space in the T1w's world."""
        return transform(self.head.from_mni, self.forward.move(points))

    def _whole(self, values: np.ndarray) -> Image:
        data = np.zeros_like(self.head.t1w.data)
        data[self.box] = values
        return Image(data, self.head.t1w.affine)


def normalise(head: Head) -> Anatomy:
    """Warp the template to the head and classify its tissues, or raise ``InputError``."""
    head.require_brain()
    expected = expected_brain(head.t1w, head.from_mni)
    box = bounding_box(expected > 0.02)
    t1w, white = crop(head.t1w, box), crop(head.white, box).data > 0.5
    tone = Image(tones(t1w, find_levels(head.t1w, head.from_mni)), t1w.affine)
    rough = rough_brain(tone.data, white, np.asfortranarray(expected[box]), t1w.voxel_mm)

    spacing_mm = float(np.clip(1.75 * np.median(t1w.voxel_mm), *_SPACINGS_MM))
    grid = from_matvec(np.eye(3) * spacing_mm, _CORNER_MM)
    shape = tuple((_EXTENT_MM / spacing_mm).astype(int) + 1)
    own = _picture(Image(tone.data * rough, t1w.affine), head.from_mni @ grid, shape)
    standard = _picture(compute_template_tones(), grid, shape)
    lesion = find_lesion(Image(own, grid), Image(standard, grid))
    # The warp would otherwise move the destroyed regions onto the surviving tissue.
    own = np.where(dilate(lesion, spacing_mm, voxel_sizes(grid)), standard, own)
    forward, backward = register(Image(standard, grid), Image(own, grid))
    anatomy = Anatomy(head, forward, backward, box, (), {})

    lesion_image = Image(lesion.astype(np.float32), head.from_mni @ grid)
    in_lesion = regrid(lesion_image, t1w.affine, rough.shape) > 0.5
    near = dilate(rough | in_lesion, 4, t1w.voxel_mm) | (expected[box] > 0.9)
    shares = classify(tone, white, in_lesion, near, anatomy.to_mni(points_of(near, t1w.affine)))
    quality = _fit_quality(Image(standard * ~lesion, grid), Image(own, grid), forward)
    quality |= measure_volumes(shares, tone, in_lesion, anatomy.to_mni)
    quality["bias_gain"] = head.bias_gain
    check_quality(quality)
    return replace(anatomy, shares=shares, quality=quality)


def _picture(tone: Image, affine: Floats, shape: tuple[int, ...]) -> Floats:
    """Tissues at fixed intensities, so that the scanner's contrast does not steer the warp."""
    fwhm_mm = float(voxel_sizes(affine).mean())
    blurred = gaussian(Image(tone.data.clip(0, 2) / 2, tone.affine), fwhm=fwhm_mm)
    return regrid(blurred, affine, shape)


def _fit_quality(standard: Image, own: Image, forward: Field) -> dict[str, float]:
    inside = standard.data > 0.25
    points = points_of(inside, standard.affine)
    values = standard.data.T[inside.T]
    jacobian = forward.jacobian()[inside]
    return {
        "affine_correlation": correlation(values, own.data.T[inside.T]),
        "correlation": correlation(values, sample(own, forward.move(points))),
        "jacobian_min": float(jacobian.min()),
        "jacobian_max": float(jacobian.max()),
        "folded_share": float(np.mean(jacobian <= 0)),
        "displacement_mm": float(np.linalg.norm(forward.move(points) - points, axis=0).mean()),
    }
