"""Fractions of fluid, grey and white matter: by intensity, unless the template plainly objects."""

from functools import cache

import numpy as np

from prepsig.anatomy.extraction import brain_tissue, find_thick_tissue
from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import dilate, envelope, erode, large_parts
from prepsig.anatomy.sampling import sample, scatter
from prepsig.anatomy.tissue import find_levels
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

_INTERIOR_MM = 10.0
_LESION_EDGE_MM = 6.0


@cache
def compute_template_tones() -> Image:
    """From its T1w, as the head's are: its tissue maps are greyer in the nuclei than a T1w is."""
    brain = template("t1")
    return Image(find_levels(brain, np.eye(4)).tone(brain.data), brain.affine)


def classify(
    tone: Image, white: Bools, lesion: Bools, near: Bools, in_mni: Floats
) -> tuple[Ints, ...]:
    """255 times each fraction, given the MNI positions of the voxels ``near`` the brain."""
    voxel_mm = tone.voxel_mm
    grey_prior, white_prior = (scatter(sample(template(k), in_mni), near) for k in ("gm", "wm"))
    prior = grey_prior + white_prior
    white = white & dilate(prior > 0.5, 3, voxel_mm)
    likely = (prior > 0.5) | find_thick_tissue(tone.data, prior > 0.5, 0, voxel_mm)
    tissue = brain_tissue(tone.data, white, likely, voxel_mm)
    # A cavity may open the ventricles to the outside, so that the envelope would not fill them.
    interior = erode(scatter(sample(template("t1"), in_mni), near) > 0, _INTERIOR_MM, voxel_mm)
    closed = envelope(tissue | (lesion & (prior > 0.5)) | interior, 4, voxel_mm)
    brain = dilate(large_parts(closed, 0.05), 1, voxel_mm)
    # Vessels and membranes in the sulci count as fluid.
    tones = tone.data * (brain & (tissue | (tone.data <= 0.5) | (prior > 0.9)))
    if lesion.any():
        tones *= ~_find_cavity(tone, white, lesion)
    solid, in_white = tones.clip(0, 1), (tones - 1).clip(0, 1)
    in_white *= 1 - _bright_grey(Image(in_white - white_prior, tone.affine), grey_prior)
    # Far from any grey matter, its intensity is that of a lesion or of a ventricle's wall.
    no_grey = gaussian(Image(grey_prior, tone.affine), fwhm=7).data < 0.15
    in_white = np.where(no_grey & dilate(white_prior > 0.9, 4, voxel_mm), solid, in_white)
    if lesion.any():
        is_gliosis = dilate(lesion, _LESION_EDGE_MM, voxel_mm) & (white_prior > 0.5)
        in_white = np.where(is_gliosis, solid, in_white)
    solid_share, white_share = (np.round(255 * one).astype(np.uint8) for one in (solid, in_white))
    return (255 - solid_share) * brain, solid_share - white_share, white_share


def _find_cavity(tone: Image, white: Bools, lesion: Bools) -> Bools:
    """Return the lesion's fluid and debris. Surviving cortex is bright and lies on white matter."""
    is_cortex = (tone.data > 0.75) & dilate(white, 3, tone.voxel_mm)
    return dilate(lesion, _LESION_EDGE_MM / 2, tone.voxel_mm) & ~is_cortex


def _bright_grey(excess_white: Image, grey_prior: Floats) -> Floats:
    """From 0 to 1, how surely a voxel is grey however bright it is.

    Folds that differ from the template's average out over a wide area. An excess of white that
    does not shows that contrast is lost there, as it often is in the cerebellum.
    """
    lost = (gaussian(excess_white, fwhm=14).data - 0.12) / 0.15
    return lost.clip(0, 1) * ((grey_prior - 0.5) / 0.2).clip(0, 1)
