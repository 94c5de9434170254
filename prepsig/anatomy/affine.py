"""The affine fit of the template's brain to a head, wherever in the image that lies."""

from itertools import product
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft
from scipy.spatial.transform import Rotation

from prepsig.anatomy.lesions import find_lesion
from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.sampling import look_up, points_of, regrid, sample, scatter, thinned, transform
from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

_CENTRE = np.array([0.0, -20.0, 10.0])
_VENTRICLES_CENTRE, _VENTRICLES_RADII = (0, -15, 16), (44, 60, 30)
_SEARCH_MM = 6.0
# Pitch, roll and yaw in degrees. The template is larger than most brains.
_POSES = [(pitch, 0, 0) for pitch in range(-45, 46, 15)] + [
    (pitch, *turn) for pitch in (-20, 0, 20) for turn in ((20, 0), (-20, 0), (0, 20), (0, -20))
]
# A head that faces backwards fits a forward template fairly well, so it must be found as it is.
_POSES += [(pitch, *flip) for pitch in (-25, 0, 25) for flip in ((0, 180), (180, 0), (180, 180))]
_SCALES = (0.85, 0.97)
_CANDIDATES = 5
_CONFIDENT_CORRELATION = 0.58
_MIDLINE_MM = 10.0
# Fluid and bone are as dark as the template's surround for about this far.
_SURROUND_MM = 4.0


class Fit(NamedTuple):
    from_mni: Floats
    correlation: float


class _Target(NamedTuple):
    points: Floats
    values: Floats


def fit_template(t1w: Image) -> Fit:
    """Try every position in a few poses, then refine the best by Gauss-Newton steps."""
    head, brain = _flattened(t1w), _flattened(template("t1"))
    mask = dilate(brain.data > 0.3, _SURROUND_MM, brain.voxel_mm)
    fit = _fit_within(head, brain, mask)
    if fit.correlation >= _CONFIDENT_CORRELATION:
        return fit
    # A large lesion hides the whole brain from the search, but not the other hemisphere.
    x_mm = brain.affine[0, 0] * np.arange(len(mask))[:, None, None] + brain.affine[0, 3]
    fits = (_fit_within(head, brain, mask & (sign * x_mm > -_MIDLINE_MM)) for sign in (-1, 1))
    return max(fit, *fits, key=lambda fit: fit.correlation)


def _fit_within(head: Image, brain: Image, mask: Bools) -> Fit:
    near = _exclude_ventricles(mask, brain.affine)
    coarse_head, coarse_brain = gaussian(head, fwhm=7), gaussian(brain, fwhm=7)
    target = _target(coarse_brain, near, 6)
    fits = [
        _refine(coarse_head, target, start.from_mni, 20)
        for start in _search(coarse_head, coarse_brain, near)[:_CANDIDATES]
    ]
    best = max(fits, key=lambda fit: fit.correlation)
    target = _target(gaussian(brain, fwhm=4), near, 4)
    return _refine(gaussian(head, fwhm=4), target, best.from_mni, 30)


def refit_template(brain: Image, template_brain: Image, from_mni: Floats) -> Floats:
    """Refine a fit on the extracted brain. A bright scalp makes the first fit too small.

    Parameters
    ----------
    brain, template_brain : Image of shape (x, y, z)
        The participant's and the template's tissues at equal intensities, with 0 around them.
    from_mni : ndarray of shape (4, 4)
        The initial transform from MNI millimeters to the world coordinates of ``brain``.
    """
    grid, voxel_mm = template_brain.affine, template_brain.voxel_mm
    aligned = Image(regrid(brain, from_mni @ grid, template_brain.data.shape), grid)
    mask = dilate(template_brain.data > 0.2, 2 * _SURROUND_MM, voxel_mm)
    mask &= ~dilate(find_lesion(aligned, template_brain), 3 * _SURROUND_MM, voxel_mm)
    target = _target(gaussian(template_brain, fwhm=7), _exclude_ventricles(mask, grid), 6)
    return _refine(gaussian(brain, fwhm=7), target, from_mni, 30).from_mni


def _flattened(image: Image) -> Image:
    """At 2 mm, relative to the bright tissue around, and with fat no brighter than brain."""
    small = thinned(gaussian(image, fwhm=2.5), 2)
    bright = np.percentile(small.data[small.data > small.data.mean() / 2], 98)
    values = (small.data / bright).clip(0, 1.5)
    for _ in range(2):
        mean, square = (gaussian(Image(values**n, small.affine), fwhm=50).data for n in (1, 2))
        values = (values / np.maximum(square / (mean + 1e-6), 0.1)).clip(0, 1.35)
    return Image(values, small.affine)


def _exclude_ventricles(mask: Bools, affine: Floats) -> Image:
    """Large ventricles would be matched by a brain that is too large."""
    offsets = (points_of(mask, affine).T - _VENTRICLES_CENTRE) / _VENTRICLES_RADII
    return Image(scatter((np.linalg.norm(offsets, axis=1) > 1).astype(np.float32), mask), affine)


def _target(brain: Image, near: Image, spacing_mm: float) -> _Target:
    sparse = thinned(near, spacing_mm)
    points = points_of(sparse.data > 0, sparse.affine)
    return _Target(points, sample(brain, points))


def _search(head: Image, brain: Image, near: Image) -> list[Fit]:
    """The best shift for each pose, best first, by masked correlation (Padfield 2012)."""
    corners = apply_affine(head.affine, list(product(*((0, n - 1) for n in head.data.shape))))
    sizes = np.maximum(np.ptp(corners, axis=0) + 30, 230) / _SEARCH_MM
    shape = tuple(fft.next_fast_len(int(size), real=True) for size in sizes)
    grid = from_matvec(np.eye(3) * _SEARCH_MM, corners.min(axis=0))
    values = regrid(head, grid, shape)
    spectrum, squares = fft.rfftn(values), fft.rfftn(values**2)
    middle = np.array(shape) // 2
    fits = []
    for angles, scale in product(_POSES, _SCALES):
        linear = scale * Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        pose = from_matvec(linear, apply_affine(grid, middle) - linear @ _CENTRE)
        mask, pattern = (regrid(one, np.linalg.inv(pose) @ grid, shape) for one in (near, brain))
        scores = _correlations(spectrum, squares, pattern, mask)
        peak = np.array(np.unravel_index(scores.argmax(), shape))
        pose[:3, 3] += _SEARCH_MM * ((peak + middle) % shape - middle)
        fits.append(Fit(pose, float(scores.max())))
    return sorted(fits, key=lambda fit: -fit.correlation)


def _correlations(spectrum: Floats, squares: Floats, pattern: Floats, mask: Floats) -> Floats:
    count = mask.sum()
    centred = pattern - (pattern * mask).sum() / count
    window = fft.rfftn(mask).conj()
    products = fft.irfftn(spectrum * fft.rfftn(mask * centred).conj(), mask.shape)
    sums, energies = (fft.irfftn(one * window, mask.shape) for one in (spectrum, squares))
    # The floor keeps empty space from matching by its rounding errors.
    variation = np.maximum(energies - sums**2 / count, 0.01 * count)
    return products / np.sqrt(variation * (mask * centred**2).sum())


def _refine(head: Image, target: _Target, start: Floats, steps: int) -> Fit:
    """Regress the template on the head, its shading and its change under each affine term."""
    to_unit = from_matvec(np.eye(3) / 50, -_CENTRE / 50)
    terms = np.vstack([transform(to_unit, target.points), np.ones_like(target.values)])
    matrix, everywhere = start, np.ones(head.data.shape, bool, order="F")
    for _ in range(steps):
        points = transform(matrix, target.points)
        values = sample(head, points)
        slopes = [
            (sample(head, points + step) - sample(head, points - step)) / 2
            for step in np.eye(3, dtype=np.float32)[:, :, None]
        ]
        design = np.vstack([*(slope * terms for slope in slopes), values * terms, terms[3:]])
        # A brain that the image cuts short is not a small brain.
        design *= look_up(everywhere, head.affine, points)
        gram = (design @ design.T).astype(float) + 1e-3 * np.eye(len(design))
        weights = np.linalg.solve(gram, design @ target.values)
        gain = weights[15]
        if gain < 0.05:
            break
        step_mm = weights[:12].reshape(3, 4) / gain
        # Folds that the template lacks steepen the slopes, and so shorten the steps.
        step_mm *= min(1.5, 4 / (np.abs(step_mm).max() + 1e-9))
        matrix = matrix + np.vstack([step_mm @ to_unit, np.zeros(4)])
        if np.abs(step_mm).max() < 0.02:
            break
    return Fit(matrix, correlation(sample(head, transform(matrix, target.points)), target.values))


def correlation(a: Floats, b: Floats) -> float:
    """Pearson's, and 0 if either is constant."""
    a, b = a - a.mean(dtype=float), b - b.mean(dtype=float)
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
