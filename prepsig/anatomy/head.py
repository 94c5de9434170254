"""From a raw T1w image to a ``Head``."""

import numpy as np

from prepsig.anatomy.affine import Fit, fit_template, refit_template
from prepsig.anatomy.background import remove_background_noise
from prepsig.anatomy.bias import estimate_bias_gain
from prepsig.anatomy.classes import compute_template_tones
from prepsig.anatomy.extraction import expected_brain, rough_brain, white_matter
from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import dilate, envelope
from prepsig.anatomy.sampling import (
    bounding_box,
    crop,
    look_up,
    points_of,
    sample,
    thinned,
    transform,
)
from prepsig.anatomy.tissue import Levels, find_levels, tones
from prepsig.anatomy.types import Head
from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.separable import SeparableFilter

_MARGIN_MM = 18.0
_FIELD_MM = (60, 700)
_MIN_CORRELATION = 0.5
_SCALES = (0.65, 1.25)
_MAX_TURN_DEGREES = 70
_MIN_COVERAGE = 0.97
_MAX_CAVITY_RADIUS_MM = 50.0
_MIN_CONTRAST = 1.08


def prepare_head(t1w: Image) -> Head:
    """Bring the image to about 1 mm, fit the template, remove the bias and find white matter.

    White matter then has the intensity 100, and both images share one grid. If the template does
    not fit, ``problem`` says why, the bias stays, and ``white`` is empty.
    """
    image = Image(zero_filled(t1w.volumes[0]), t1w.affine)
    if not (problem := _field_problem(image)):
        image = remove_background_noise(image)
    image = Image(np.maximum(image.data, 0), image.affine)
    if np.ptp(image.data) == 0:
        raise InputError("The T1w image is blank.")
    if problem:
        return _unfitted(image, np.eye(4), problem)
    image = _working_image(image)
    return _fit_head(image, fit_template(image))


def _fit_head(image: Image, fit: Fit) -> Head:
    if problem := _fit_problem(fit, image):
        return _unfitted(image, fit.from_mni, problem)
    coarse = _remove_bias(thinned(_around(image, fit.from_mni), 2), fit.from_mni)[0]
    levels = find_levels(coarse, fit.from_mni)
    if problem := _contrast_problem(levels):
        return _unfitted(image, fit.from_mni, problem)
    from_mni = _refit_to_brain(coarse, levels, fit.from_mni)
    corrected, gain = _remove_bias(_around(image, from_mni), from_mni)
    levels = find_levels(corrected, from_mni)
    # The first fit may be too small to show that the image cuts the brain.
    if problem := _fit_problem(Fit(from_mni, fit.correlation), image) or _contrast_problem(levels):
        return _unfitted(image, from_mni, problem)
    scaled = Image(corrected.data * (100 / levels.white), corrected.affine)
    brain_gains = sample(gain, _get_brain_points(from_mni))
    bias_gain = float(np.percentile(brain_gains, 99) / np.median(brain_gains))
    return Head(scaled, _white_fraction(corrected, levels, from_mni), from_mni, bias_gain=bias_gain)


def _remove_bias(t1w: Image, from_mni: Floats) -> tuple[Image, Image]:
    """Return the corrected image and the gain."""
    gain = estimate_bias_gain(t1w, from_mni)
    return Image(t1w.data * gain, t1w.affine), Image(gain, t1w.affine)


def _refit_to_brain(t1w: Image, levels: Levels, from_mni: Floats) -> Floats:
    tone, expected = tones(t1w, levels), expected_brain(t1w, from_mni)
    white = white_matter(tone, expected, t1w.voxel_mm)
    brain = rough_brain(tone, white, expected, t1w.voxel_mm)
    reference = thinned(compute_template_tones(), 2)
    return refit_template(
        Image(tone.clip(0, 2) / 2 * brain, t1w.affine),
        Image(reference.data.clip(0, 2) / 2, reference.affine),
        from_mni,
    )


def _get_brain_points(from_mni: Floats) -> Floats:
    brain = thinned(template("t1"), 4)
    return transform(from_mni, points_of(brain.data > 0, brain.affine))


def _unfitted(image: Image, from_mni: Floats, problem: str) -> Head:
    bright = image.data > image.data.mean()
    head = crop(image, bounding_box(bright, 10 / image.voxel_mm))
    return Head(head, Image(np.zeros_like(head.data), head.affine), from_mni, problem)


def _working_image(image: Image) -> Image:
    """Voxels under 1 mm become 1 mm, and those too thick to outline cortex 1.5 mm."""
    sizes = image.voxel_mm
    steps = np.select([sizes < 0.99, sizes > 2.05], [1 / sizes, 1.5 / sizes], 1)
    if (steps == 1).all():
        return image
    resize = SeparableFilter(map(_lanczos, image.data.shape, steps))
    return Image(np.maximum(resize(image.data), 0), image.affine @ np.diag([*steps, 1]))


def _lanczos(size: int, step: float) -> Floats:
    """The matrix that samples an axis every ``step`` voxels, without aliasing or needless blur."""
    offsets = (np.arange(0, size - 0.5, step)[:, None] - np.arange(size)) / max(step, 1)
    weights = np.sinc(offsets) * np.sinc(offsets / 3) * (np.abs(offsets) < 3)
    return weights / weights.sum(axis=1, keepdims=True)


def _around(image: Image, from_mni: Floats) -> Image:
    voxels = _get_brain_points(np.linalg.inv(image.affine) @ from_mni)
    margin = _MARGIN_MM / image.voxel_mm
    low = np.maximum(voxels.min(axis=1) - margin, 0).astype(int)
    high = (voxels.max(axis=1) + margin).astype(int) + 1
    return crop(image, tuple(map(slice, low, high)))


def _white_fraction(t1w: Image, levels: Levels, from_mni: Floats) -> Image:
    tone = tones(t1w, levels)
    white = white_matter(tone, expected_brain(t1w, from_mni), t1w.voxel_mm)
    with_edges = dilate(white, 1.8 * t1w.voxel_mm.max(), t1w.voxel_mm)
    return Image((tone - 1).clip(0, 1) * with_edges, t1w.affine)


def _field_problem(image: Image) -> str:
    sides = image.voxel_mm * image.data.shape
    if _FIELD_MM[0] <= sides.min() and sides.max() <= _FIELD_MM[1] and image.voxel_mm.max() < 8:
        return ""
    return (
        f"The T1w image spans {' × '.join(f'{side:.0f}' for side in sides)} mm in voxels of up to "
        f"{image.voxel_mm.max():.2g} mm, which cannot show a whole head. Check its voxel sizes."
    )


def _fit_problem(fit: Fit, image: Image) -> str:
    if fit.correlation < _MIN_CORRELATION:
        return (
            f"The template's brain was not found in the T1w image (correlation "
            f"{fit.correlation:.2f}, where {_MIN_CORRELATION} is needed). Check that it is "
            "T1-weighted, shows a whole human head, and has the right orientation in its header."
        )
    left, scales, right = np.linalg.svd(fit.from_mni[:3, :3])
    if scales.min() < _SCALES[0] or scales.max() > _SCALES[1]:
        return (
            f"The brain in the T1w image seems {scales.min():.2f} to {scales.max():.2f} times as "
            "large as the template's, which is implausible. Check its voxel sizes and orientation, "
            "and that it shows the whole brain."
        )
    if np.trace(left @ right) < 1 + 2 * np.cos(np.radians(_MAX_TURN_DEGREES)):
        return (
            "The head in the T1w image lies upside down, backwards or on its side, so its header "
            "is wrong, and left and right may be swapped. Correct its orientation."
        )
    coverage = _measure_coverage(image, fit.from_mni)
    if coverage < _MIN_COVERAGE:
        return f"About {1 - coverage:.0%} of the brain is blank or beyond the T1w image's edge."
    return ""


def _measure_coverage(image: Image, from_mni: Floats) -> float:
    """Return the fraction of the template's brain that the image shows."""
    sparse = thinned(image, 3)
    # Skull stripping may have blanked the fluid too, and with it a one-sided cavity.
    shown = dilate(sparse.data > 0, 6, sparse.voxel_mm)
    enclosed = envelope(shown, _MAX_CAVITY_RADIUS_MM, sparse.voxel_mm)
    points, mirrored = (_get_brain_points(from_mni @ np.diag([x, 1, 1, 1])) for x in (1, -1))
    is_cavity = look_up(enclosed, sparse.affine, points) & look_up(shown, sparse.affine, mirrored)
    return float(np.mean(look_up(shown, sparse.affine, points) | is_cavity))


def _contrast_problem(levels: Levels) -> str:
    if levels.white > _MIN_CONTRAST * levels.grey > _MIN_CONTRAST**2 * levels.fluid:
        return ""
    return (
        f"The T1w image does not look T1-weighted: fluid, grey and white matter have intensities "
        f"of {levels.fluid:.3g}, {levels.grey:.3g} and {levels.white:.3g}, which should rise "
        "clearly in that order."
    )
