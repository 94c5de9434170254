"""The multiverse of a study of time series, through prepsig's scoring and group-level test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from calibration.series_data import Participant
from prepsig.arrays import Floats
from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.confounds import Signals, regress
from prepsig.bold.drift import confounded, drift_scores
from prepsig.bold.filters import combine, cosine, highpass, operator_for
from prepsig.bold.normalization import by_volume
from prepsig.bold.relabelling import draw, settings_for
from prepsig.bold.scoring import Reader, Series, score
from prepsig.bold.slice_timing import Slices, sinc
from prepsig.imaging.image import Image, Volumes
from prepsig.imaging.smoothing import inplane
from prepsig.models.cva import cva
from prepsig.models.glm import glm
from prepsig.stats.group import build_group_matrix, get_default_level, group_mean, group_picks
from prepsig.stats.inference import ScoreMatrix
from prepsig.stats.npairs import METRICS
from prepsig.stats.population import draw_sign_flips
from prepsig.stats.protocol import Model

IMAGE_SHAPE = (5, 5, 6)
TISSUES = {"WM": np.arange(150) >= 130, "CSF": np.arange(150) // 10 == 12}


@dataclass(frozen=True)
class Variant:
    """Preprocessing. The image steps are slice timing, in-plane smoothing and normalization."""

    detrending: Callable[..., Floats]
    confounds: Mapping[str, Any] = field(default_factory=dict)
    has_image_steps: bool = False


DETRENDING_VARIANTS = tuple(Variant(partial(cosine, cycles=cycles)) for cycles in (0, 1.5, 3))
STEP_VARIANTS = (
    Variant(partial(highpass, cutoff=128)),
    Variant(partial(highpass, cutoff=60), has_image_steps=True),
    Variant(partial(cosine, cycles=0), {"motion": 6, "wm_csf": True}),
    Variant(partial(cosine, cycles=1), {"motion": 24}),
    Variant(partial(cosine, cycles=2), {"acompcor": 5, "global_signal": True}),
    Variant(partial(cosine, cycles=3), {"censor": 0.5}, has_image_steps=True),
)


@dataclass(frozen=True)
class Analysis:
    """The pipelines, ``variants`` × ``models``, and their evaluation.

    Each entry of ``models`` holds the candidates of a ``best_of``. Zero ``folds`` selects NPAIRS.
    A feature is the mean of ``voxels_per_feature`` adjacent voxels.
    """

    models: Sequence[tuple[Model, ...]] = ((glm,), (partial(cva, components=5),))
    variants: Sequence[Variant] = DETRENDING_VARIANTS
    classes: Sequence[str] = "AB"
    folds: int = 0
    splits: int = 1
    permutations: int = 199
    voxels_per_feature: int = 1


@dataclass(frozen=True)
class ParticipantScores:
    """``metrics`` is pipelines × metrics × labellings; ``drift`` is labellings × pipelines × 3."""

    family: str
    metrics: Floats
    drift: Floats


def _apply_image_steps(values: Floats, tr: float) -> Floats:
    image = Image(values.T.reshape((*IMAGE_SHAPE, -1), order="F"), np.eye(4))
    image = sinc(image, Slices(2, tuple(np.array([0, 3, 1, 4, 2, 5]) * tr / 6), tr))
    image = inplane(Volumes(image.data, image.affine, (1, 1, 1), 2), fwhm_pixels=1.5)
    return by_volume(image.data.T.reshape(values.shape))


def _score_participant(
    participant: Participant, name: str, participant_count: int, analysis: Analysis, seed: int
) -> ParticipantScores:
    segments = find_segments(participant.timings, [[label] for label in analysis.classes])
    options = {key: getattr(analysis, key) for key in ("permutations", "splits", "folds")}
    settings = settings_for(segments, name, participants=participant_count, seed=seed, **options)
    labels = draw(segments, settings)
    readers = [Reader(models, Sampling(), False) for models in analysis.models]
    metrics, drifts = [], []
    for variant in analysis.variants:
        features, filters = [], []
        for segment in segments:
            run, volumes = participant.runs[segment.run], slice(segment.start, segment.stop)
            nuisance = None
            if variant.confounds:
                motion = {k: v[volumes] for k, v in participant.motion_tables[segment.run].items()}
                nuisance = regress(Signals(run[volumes], motion, TISSUES), **variant.confounds)
            filters.append(combine(operator_for(segment, variant.detrending), nuisance))
            values = (_apply_image_steps(run, segment.tr) if variant.has_image_steps else run)[
                volumes
            ]
            values = values.reshape(len(values), -1, analysis.voxels_per_feature).mean(axis=2)
            features.append(np.float32(values - values.mean(axis=0)))
        metrics += [r.metrics for r in score(Series(features), segments, filters, readers, labels)]
        drifts += [drift_scores(segments, filters, Sampling(), labels)] * len(readers)
    return ParticipantScores(labels.family, np.array(metrics), np.stack(drifts, axis=1))


def score_participants(
    participants: Sequence[Participant], analysis: Analysis, seed: int
) -> list[ParticipantScores]:
    return [
        _score_participant(participant, str(index), len(participants), analysis, seed)
        for index, participant in enumerate(participants)
    ]


def build_matrices(
    scores: Sequence[ParticipantScores], analysis: Analysis, seed: int, level: str | None = None
) -> dict[str, ScoreMatrix]:
    """Return the matrix of each score of the scheme, at ``level`` or else at the default level."""
    drifts, signs = [each.drift for each in scores], None
    families = [each.family for each in scores]
    picks = group_picks(families, list(map(len, drifts)), analysis.permutations, seed)
    is_confounded = confounded(group_mean(drifts, picks))
    if (level or get_default_level(len(scores))) == "population":
        signs = draw_sign_flips(len(scores), analysis.permutations, seed)
    matrices = {}
    for index, name in enumerate(METRICS[:2] if analysis.folds else METRICS):
        values = [each.metrics[:, index].T for each in scores]
        matrices[name] = build_group_matrix(
            values, picks, is_confounded, name, len(analysis.classes), signs
        )
    return matrices
