"""Partial volume correction, for a scanner whose blur is a Gaussian."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from prepsig.anatomy.names import is_grey
from prepsig.arrays import Floats
from prepsig.imaging.image import Image
from prepsig.options import option
from prepsig.pet.fractions import Fractions

_Mm: TypeAlias = Annotated[float, Field(ge=0, le=30)]
Fwhm: TypeAlias = _Mm | tuple[_Mm, _Mm, _Mm]
"""One width, or those along the voxel axes nearest to left-right, back-front and foot-head."""

# Where a blurred estimate is near zero, as in the first frames, RBV's ratio would have no bound.
_MOST_GAIN = 10
# An unseen region that gives no other this fraction of its mean is left out of the GTM.
_MIN_SPILL_IN = 1e-4


@dataclass(frozen=True, eq=False)
class Delineated:
    """A scan with its regions, and their ``means`` (regions × frames) as the scanner saw them."""

    series: Image
    fractions: Fractions
    means: Floats


@dataclass(frozen=True, eq=False)
class Corrected:
    """Regions × frames; and for maps the corrected voxels, NaN where the method gives none."""

    curves: Floats
    series: Image | None = None


@option("pvc", methods="Partial volume effects were not corrected.")
def none(scan: Delineated) -> Corrected:
    return Corrected(scan.means, scan.series)


@option(
    "pvc",
    methods="Partial volume effects were corrected with the geometric transfer matrix, for a "
    "Gaussian point spread of {fwhm} mm FWHM.",
    citation="Rousset OG, Ma Y, Evans AC (1998). Correction for partial volume effects in PET: "
    "principle and validation. J Nucl Med 39:904–911.",
)
def gtm(scan: Delineated, *, fwhm: Fwhm) -> Corrected:
    """Solve means = transfer × curves. At FWHM 0 that undoes only the mixing within voxels."""
    return Corrected(_mask_unseen(scan, _solve_transfer(scan, fwhm)))


def _solve_transfer(scan: Delineated, fwhm: Fwhm) -> Floats:
    """Regions × frames. A region with no seen voxel is estimated from its spill-in, or is 0."""
    seen, means = np.isfinite(scan.means[:, 0]), scan.means.copy()
    transfer = scan.fractions.transfer(fwhm)
    solved = seen | (transfer[seen].max(axis=0, initial=0) > _MIN_SPILL_IN)
    for region in np.flatnonzero(solved & ~seen).tolist():
        transfer[region], means[region] = scan.fractions.project_footprint(
            region, fwhm, scan.series
        )
    curves = np.zeros_like(means)
    # Least squares, as specks that share all of their voxels make the matrix singular.
    curves[solved] = np.linalg.lstsq(transfer[np.ix_(solved, solved)], means[solved], 1e-7)[0]
    return curves


def _mask_unseen(scan: Delineated, curves: Floats) -> Floats:
    """Spill-in gives an unseen region's activity well enough to remove it, but not to report it."""
    return np.where(np.isfinite(scan.means), curves, np.nan)


@option(
    "pvc",
    methods="Grey matter was corrected for partial volume effects by the Müller-Gärtner method, "
    "for a Gaussian point spread of {fwhm} mm FWHM, where its blurred share exceeded "
    "{threshold}. The activity of other tissues came from the geometric transfer matrix.",
    citation="Müller-Gärtner HW, Links JM, Prince JL, et al. (1992). Measurement of radiotracer "
    "concentration in brain gray matter using positron emission tomography: MRI-based correction "
    "for partial volume effects. J Cereb Blood Flow Metab 12:571–583.",
)
def mg(
    scan: Delineated, *, fwhm: Fwhm, threshold: Annotated[float, Field(gt=0, lt=1)] = 0.2
) -> Corrected:
    """(image − blurred other tissues) / blurred share of grey matter."""
    fractions, scanner = scan.fractions, scan.fractions.scanner(fwhm)
    regional = _solve_transfer(scan, fwhm)
    grey = np.array([is_grey(name) for name in fractions.names])[:, None]
    share, recovered = fractions.shares.paint(grey[:, 0]), scanner(grey[:, 0])
    kept = (share > 0) & (recovered > threshold)
    recovered[~kept] = np.nan
    others = np.where(grey, 0, regional)
    corrected = Image(np.empty_like(scan.series.data, subok=False), scan.series.affine)
    for frame, values, target in zip(scan.series.volumes, others.T, corrected.volumes, strict=True):
        target[...] = (frame - scanner(values)) / recovered
    curves = np.where(grey, fractions.means(corrected, kept), regional)
    return Corrected(_mask_unseen(scan, curves), corrected)


@option(
    "pvc",
    methods="Partial volume effects were corrected by the region-based voxel-wise method, for a "
    "Gaussian point spread of {fwhm} mm FWHM.",
    citation="Thomas BA, Erlandsson K, Modat M, et al. (2011). The importance of appropriate "
    "partial volume correction for PET quantification in Alzheimer's disease. Eur J Nucl Med Mol "
    "Imaging 38:1104–1119.",
)
def rbv(scan: Delineated, *, fwhm: Fwhm) -> Corrected:
    """image × s / blurred s, where s paints each region with its value from the GTM.

    A voxel of several regions is still their mixture, and its mean would bring that back. So a
    region's curve is its value from the GTM, plus the mean of what the method adds to s.
    """
    fractions, scanner = scan.fractions, scan.fractions.scanner(fwhm)
    curves = _solve_transfer(scan, fwhm)
    corrected = Image(np.empty_like(scan.series.data, subok=False), scan.series.affine)
    for frame, values, target in zip(scan.series.volumes, curves.T, corrected.volumes, strict=True):
        sharp, blurred = fractions.shares.paint(values), scanner(values)
        gain = np.divide(sharp, blurred, out=np.ones_like(sharp), where=blurred > 0)
        added = (frame - blurred) * gain.clip(0, _MOST_GAIN)
        target[...] = sharp + added
        values += fractions.means(Image(added, corrected.affine))[:, 0]
    return Corrected(curves, corrected)
