"""Coregistration of a PET scan to the participant's T1w.

Every option returns the 4 × 4 rigid transform from world points of the T1w to those of the PET.
"""

import numpy as np

from prepsig.anatomy.types import Head
from prepsig.arrays import Floats
from prepsig.imaging.boundary import refine_on_boundary
from prepsig.imaging.cross_contrast import register_to_t1w
from prepsig.imaging.image import Image
from prepsig.options import option
from prepsig.pet.frames import Frames

_WEIGHTED = "The mean of the PET frames, weighted by their duration, "
_PLAIN = "The unweighted mean of the PET frames "
_NMI = (
    "was rigidly registered to the T1w by normalised mutual information (or, where that had no "
    "sharp optimum and local correlation had one, by local correlation)"
)
_BBR = (
    f"{_NMI}, and then by boundary-based registration, in which its contrast across the surface of "
    "the white matter was fitted, patch by patch, to that expected of the blurred anatomy."
)
_STUDHOLME = (
    "Studholme C, Hill DLG, Hawkes DJ (1999). An overlap invariant entropy measure of 3D medical "
    "image alignment. Pattern Recognition 32, 71-86."
)
_GREVE = (
    "Greve DN, Fischl B (2009). Accurate and robust brain image alignment using boundary-based "
    "registration. NeuroImage 48, 63-72."
)


def mean_image(series: Image, weights: Floats) -> Image:
    """The mean of the frames, with one weight for each."""
    shares = (np.asarray(weights) / np.sum(weights)).astype(np.float32)
    mean = series.data.reshape((-1, len(shares)), order="F") @ shares
    return Image(mean.reshape(series.data.shape[:3], order="F"), series.affine)


@option("coregistration", name="nmi-weighted", methods=f"{_WEIGHTED}{_NMI}.", citation=_STUDHOLME)
def nmi_weighted(series: Image, frames: Frames, head: Head) -> Floats:
    return register_to_t1w(mean_image(series, frames.duration), head.t1w)


@option("coregistration", name="nmi-mean", methods=f"{_PLAIN}{_NMI}.", citation=_STUDHOLME)
def nmi_mean(series: Image, frames: Frames, head: Head) -> Floats:
    return register_to_t1w(mean_image(series, np.ones(len(frames))), head.t1w)


@option("coregistration", name="bbr-weighted", methods=_WEIGHTED + _BBR, citation=_GREVE)
def bbr_weighted(series: Image, frames: Frames, head: Head) -> Floats:
    return _boundary_based(mean_image(series, frames.duration), head)


@option("coregistration", name="bbr-mean", methods=_PLAIN + _BBR, citation=_GREVE)
def bbr_mean(series: Image, frames: Frames, head: Head) -> Floats:
    return _boundary_based(mean_image(series, np.ones(len(frames))), head)


def _boundary_based(mean: Image, head: Head) -> Floats:
    head.require_brain()
    return refine_on_boundary(mean, head.t1w, head.white, register_to_t1w(mean, head.t1w))
