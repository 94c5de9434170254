"""Rigid registration of a functional image to a T1w, from any origin, and its checks.

Mutual information is the more accurate measure where it has a sharp optimum. In an EPI with little
contrast, shading or partial coverage it has none, and local correlation determines the pose.
"""

from dataclasses import dataclass
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial.transform import Rotation

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.ascent import Objective
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.information import MutualInformation
from prepsig.imaging.local_search import LocalSearch
from prepsig.imaging.motions import distance_mm, generators, nudges, shift
from prepsig.imaging.outline import Outline
from prepsig.imaging.pyramid import Blurred, blurred, thinned
from prepsig.imaging.registration import Registration, RegistrationError

_COARSE_MM = 10.0
_POINTS = 40_000
_TILT_DEGREES = 22.0
_HEIGHTS_MM = (-25.0, 0.0, 25.0)
# Optima that are nearer to each other than this are the same one.
_APART_MM = 8.0
_MIN_CONTENDER = 0.65

# The checks are relative, since the score itself varies widely with tracer and noise.
_MIN_OVER_CHANCE = 4.0
_MAX_TURN_DEGREES = 70.0
# A peak is sharp if no more than this share of it is left ``_APART_MM`` away.
_SHARP = 0.8
_MAX_HALF_DRIFT_MM = 4.0
_MAX_RIVAL = 0.85
# Limits on the fraction of the interior's local correlation that remains ``_APART_MM`` away: to
# confirm a sharp peak of mutual information, and to establish a pose without one.
_LOCAL_CONFIRMING, _LOCAL_SHARP = 0.7, 0.5
_MIN_LOCAL_CORRELATION = 0.15
_MAX_DISAGREEMENT_MM, _MAX_DISAGREEMENT_VOXELS = 3.5, 0.75
# Voxels of this size do not resolve the structure that local correlation measures.
_UNRESOLVED_VOXEL_MM = 6.0
_MIN_OVERLAP = 0.25

_NMI, _LOCAL = "normalised mutual information", "local correlation"
_HEADER_ADVICE = (
    "Check that the image and the T1w show the same person, and the voxel sizes and orientation in "
    "their headers."
)
_NOISE_PROBLEM = (
    "the image matches the T1w hardly better than noise would. Check that it shows a head."
)


@dataclass(frozen=True)
class _Anatomy:
    coarse: Blurred
    fine: Blurred
    centre: Floats
    brightest: float


class _Match(Objective):
    """The information that the image, at some of its points, shares with the T1w.

    Its poses take the image's points to the T1w's world, so the image's noise never moves.
    """

    def __init__(
        self, image: Blurred, t1w: Blurred, brightest: float, points: Floats, bins: int
    ) -> None:
        points = np.ascontiguousarray(points)
        score = MutualInformation(image.values(np.eye(4), points), brightest, bins)
        super().__init__(score, t1w, points)
        self._images = image, t1w, brightest

    def on(self, points: Floats, bins: int = 20) -> "_Match":
        return _Match(*self._images, points, bins)

    def by_chance(self, pose: Floats) -> float:
        """The score with the two images' values paired at random, as the points' order is."""
        values, trust = self.volume.sample(pose, self.points)
        values[trust > 0] = np.roll(values[trust > 0], 1)
        return self.score(values, trust)[0]


_PREPARED: WeakKeyDictionary[Image, _Anatomy] = WeakKeyDictionary()


class _ImagePair:
    """A functional image and the T1w, prepared. A pose maps the centered image to the T1w."""

    def __init__(self, image: Image, t1w: Image) -> None:
        if t1w not in _PREPARED:
            _PREPARED[t1w] = _prepare(t1w)
        self.anatomy = anatomy = _PREPARED[t1w]
        # Single precision would not resolve points that lie metres from the origin.
        self.to_middle = shift(-(image.affine @ [*np.array(image.data.shape) / 2, 1])[:3])
        image = Image(zero_filled(image.data), self.to_middle @ image.affine)
        self.voxel_mm = float(np.median(image.voxel_mm))
        outline = Outline(image, "image")
        self.center, self.points = outline.centre, outline.scatter(_POINTS)
        self.coarse, self.fine = blurred(image, _COARSE_MM), blurred(image, 3)
        levels = (self.coarse, self.fine), (anatomy.coarse, anatomy.fine)
        self.search = LocalSearch(image, *levels, anatomy.brightest, self.points)

    def to_pose(self, transform: Floats) -> Floats:
        """From a transform that maps the T1w's world to the image's."""
        return np.linalg.inv(self.to_middle @ transform)


def register_to_t1w(image: Image, t1w: Image) -> Floats:
    """Return the 4 × 4 transform of ``estimate_registration``."""
    return estimate_registration(image, t1w).transform


def estimate_registration(image: Image, t1w: Image) -> Registration:
    """Register a functional image rigidly to the T1w of the same head.

    Parameters
    ----------
    image, t1w : Image
        Volumes. Their origins may be unrelated, but both headers must give the anatomical axes
        approximately.

    Returns
    -------
    Registration
        Its transform maps world points of ``t1w`` to those of ``image``.

    Raises
    ------
    RegistrationError
        If the best estimate fails a check. A blank image is a plain ``InputError``.
    """
    pair = _ImagePair(image, t1w)
    anatomy, points = pair.anatomy, pair.points
    rough = _Match(pair.coarse, anatomy.coarse, anatomy.brightest, points[:, :2500], 12)
    exact = _Match(pair.fine, anatomy.fine, anatomy.brightest, points, 32)
    middling = exact.on(points[:, :8000])

    found = [rough.maximize(start, 1) for start in _starts(rough, pair.center, anatomy.centre)]
    found = [middling.maximize(pose, 0.5) for pose in _contenders(found, rough)]
    best = exact.maximize(max(found, key=middling.evaluate), 0.05)
    pose, method, problem = _select_pose(pair, exact, [best, *found])
    registration = Registration(np.linalg.inv(pose @ pair.to_middle), method)
    if problem := problem or _describe_rotation_problem(pose):
        raise RegistrationError(f"Coregistration failed: {problem}", registration)
    return registration


def check_supplied_transform(image: Image, t1w: Image, transform: Floats) -> None:
    """Raise ``InputError`` for a user's transform that is inverted, or that misses the head.

    Parameters
    ----------
    image, t1w : Image
        Volumes.
    transform : ndarray of shape (4, 4)
        Expected to map world points of ``t1w`` to those of ``image``.
    """
    pair = _ImagePair(image, t1w)
    objective = pair.search.fine
    pose, inverse = pair.to_pose(transform), pair.to_pose(np.linalg.inv(transform))
    advice = "Expected the T1w as the fixed image, and the scan as the moving one."
    if distance_mm(pose, inverse, objective.points) > 2 * _APART_MM:
        nearest = objective.maximize(inverse, 0.2)
        if (
            distance_mm(nearest, inverse, objective.points) < _APART_MM
            and distance_mm(nearest, pose, objective.points) > 2 * _APART_MM
            and _is_distinct(pair.search, nearest)
        ):
            raise InputError(
                "The file under [transforms] does not align the images, and its inverse does. "
                f"{advice}"
            )
    if (overlap := objective.volume.sample(pose, objective.points)[1].mean()) < _MIN_OVERLAP:
        raise InputError(
            f"The file under [transforms] puts {overlap:.0%} of the head within the T1w. {advice}"
        )


def _select_pose(pair: _ImagePair, match: _Match, optima: list[Floats]) -> tuple[Floats, str, str]:
    """The best pose, its measure, and why it is unreliable, if it is. ``optima[0]`` is NMI's."""
    best, search = optima[0], pair.search
    has_signal = match.evaluate(best) > _MIN_OVER_CHANCE * match.by_chance(best)
    is_sharp = (
        has_signal and _compute_falloff(match.on(match.points[:, :20_000], 32), best) <= _SHARP
    )
    # The outline alone gives a slab at the vertex a sharp peak at a wrong pose.
    if is_sharp and (
        pair.voxel_mm >= _UNRESOLVED_VOXEL_MM
        or _compute_falloff(search.interior, best) <= _LOCAL_CONFIRMING
    ):
        return best, _NMI, ""

    local = search.refine([pair.to_pose(np.eye(4)), *optima])
    if _is_distinct(search, local):
        return search.interior.maximize(local, 0.1), _LOCAL, ""

    if not has_signal:
        problem = _NOISE_PROBLEM
    elif _describe_rotation_problem(best):
        problem = f"no upright pose fits distinctly. {_HEADER_ADVICE}"
    elif not (problem := _describe_blunt_peak_problem(pair, match, optima)):
        return best, _NMI, ""
    local = search.refine([local, *search.find_starts(pair.anatomy.centre)])
    if _is_distinct(search, local):
        return search.interior.maximize(local, 0.1), _LOCAL, ""
    # In an image that is mostly noise at the scale of a patch, NMI is the better estimate.
    if search.fine.evaluate(local) < _MIN_LOCAL_CORRELATION:
        return best, _NMI, problem
    return local, _LOCAL, problem


def _is_distinct(search: LocalSearch, pose: Floats) -> bool:
    """Whether fine structure matches at ``pose`` as it does only in images of one head."""
    return (
        search.interior.evaluate(pose) >= _MIN_LOCAL_CORRELATION
        and _compute_falloff(search.interior, pose) <= _LOCAL_SHARP
    )


def _prepare(t1w: Image) -> _Anatomy:
    thin = thinned(Image(zero_filled(t1w.volumes[0]), t1w.affine), 4)
    outline, fine = Outline(thin, "T1w"), blurred(thin, 0.5)
    brightest = np.percentile(fine.values(np.eye(4), outline.scatter(5000)), 99)
    return _Anatomy(blurred(thin, _COARSE_MM), fine, outline.centre, float(brightest))


def _starts(match: _Match, centre: Floats, t1w_centre: Floats) -> list[Floats]:
    """The likeliest upright poses, and as their rivals the likeliest on a side or upside down."""

    def ranked(turns: Rotation) -> list[Floats]:
        poses = np.tile(np.eye(4), (len(turns), len(_HEIGHTS_MM), 1, 1))
        poses[:, :, :3, :3] = turns.as_matrix()[:, None]
        poses[:, :, :3, 3] = t1w_centre + np.outer(_HEIGHTS_MM, [0, 0, 1])
        poses = poses @ shift(-centre)
        scores = np.array([[match.evaluate(pose) for pose in heights] for heights in poses])
        return [poses[i, scores[i].argmax()] for i in np.argsort(-scores.max(axis=1))]

    tilts = _TILT_DEGREES * np.array(list(product([-1, 0, 1], repeat=3)))
    quarters = Rotation.create_group("O")
    upright = ranked(Rotation.from_rotvec(tilts, degrees=True))
    return upright[:5] + ranked(quarters[quarters.magnitude() > 1])[:4]


def _contenders(poses: list[Floats], match: _Match) -> list[Floats]:
    """The best three poses, without those that are near a better one or far below the best."""
    best, *others = sorted(poses, key=match.evaluate, reverse=True)
    kept, needed = [best], _MIN_CONTENDER * match.evaluate(best)
    for pose in others:
        apart = all(distance_mm(pose, other, match.points) > _APART_MM for other in kept)
        if apart and match.evaluate(pose) > needed:
            kept.append(pose)
    return kept[:3]


def _describe_blunt_peak_problem(pair: _ImagePair, match: _Match, optima: list[Floats]) -> str:
    """Noise or low resolution blunt the right peak too, but it has no rival, and holds all over."""
    pose, search = optima[0], pair.search
    rivals = [other for other in optima if distance_mm(other, pose, match.points) > 2 * _APART_MM]
    gap_mm = distance_mm(search.fine.maximize(pose, 0.2), pose, search.fine.points)
    if any(match.evaluate(r) > _MAX_RIVAL * match.evaluate(pose) for r in rivals):
        cause = "a quite different pose fits about as well as the best"
    elif gap_mm > max(_MAX_DISAGREEMENT_MM, _MAX_DISAGREEMENT_VOXELS * pair.voxel_mm):
        cause = f"mutual information and local correlation give poses {gap_mm:.1f} mm apart"
    elif (drift_mm := _half_drift_mm(match, pose)) > _MAX_HALF_DRIFT_MM:
        cause = f"each half of the head would fit better about {drift_mm:.0f} mm from the best pose"
    else:
        return ""
    return f"{cause}. {_HEADER_ADVICE}"


def _describe_rotation_problem(pose: Floats) -> str:
    degrees = np.degrees(Rotation.from_matrix(pose[:3, :3]).magnitude())
    if degrees <= _MAX_TURN_DEGREES:
        return ""
    return (
        f"the image fits the T1w best when turned by {degrees:.0f}°, so the orientation in one of "
        "their headers is wrong, and left and right may be swapped."
    )


def _compute_falloff(objective: Objective, pose: Floats) -> float:
    """The mean score ``_APART_MM`` from ``pose``, as a fraction of the score at ``pose``."""
    points = objective.points[:, :: 1 + objective.points.shape[1] // 500]
    nearby = pose @ nudges(generators(np.eye(3), points), _APART_MM)
    return float(
        np.mean([objective.evaluate(other) for other in nearby])
        / max(objective.evaluate(pose), 1e-9)
    )


def _half_drift_mm(match: _Match, pose: Floats) -> float:
    """The median distance that the six halves of the head go, when each is fitted on its own."""
    sides = match.points[:3] > np.median(match.points[:3], axis=1, keepdims=True)
    halves = [match.on(match.points[:, side][:, :8000]) for side in (*sides, *~sides)]
    return float(np.median([distance_mm(h.maximize(pose, 0.2), pose, h.points) for h in halves]))
