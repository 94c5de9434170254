"""The steps of each modality, in the order in which they run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, TypeAlias

Signature: TypeAlias = Literal[
    "series",
    "transforms",
    "space",
    "image",
    "values",
    "nuisance",
    "operator",
    "frame_transforms",
    "frames",
    "transform",
    "labels",
    "correction",
    "curves",
    "table",
    "curve",
    "features",
    "model",
]


@dataclass(frozen=True)
class Step:
    """``modules`` hold the built-in options. ``default`` is written as in a study file.

    A bare number or text stands for the ``shorthand``: an option's name and its one parameter.
    The ``neutral`` option changes nothing; it may be written "none", and is left out of ids.
    ``entity`` names the option in the files that are made after it.
    """

    name: str
    signature: Signature
    modules: tuple[str, ...]
    default: str | float | dict[str, object] | None = field(hash=False)
    shorthand: tuple[str, str] | None = None
    neutral: str | float | None = None
    entity: str | None = None


_FOLDER = "images", "folder"
DONE_ELSEWHERE = {
    "bold": ("slice_timing", "motion", "space"),
    "pet": ("motion", "coregistration"),
    "table": (),
}
"""The steps that ``preprocessed`` takes the place of."""

PET_IMAGE_STEPS = (
    Step("preprocessed", "transform", ("prepsig.pet.preprocessed",), None, _FOLDER, None, "source"),
    Step(
        "motion",
        "frame_transforms",
        ("prepsig.pet.motion", "prepsig.pet.external"),
        "rigid",
        None,
        "none",
        "desc",
    ),
    Step(
        "coregistration",
        "transform",
        ("prepsig.pet.coregistration", "prepsig.pet.external"),
        "nmi-weighted",
        entity="desc",
    ),
    Step(
        "delineation",
        "labels",
        ("prepsig.anatomy.atlas", "prepsig.bids.labels"),
        "atlas",
        entity="seg",
    ),
    Step("pvc", "correction", ("prepsig.pet.pvc",), "none", neutral="none", entity="pvc"),
)
TACS = Step("tacs", "curves", ("prepsig.bids.tacs",), None, ("table", "entities"))
REFERENCE = Step(
    "reference", "curve", ("prepsig.pet.reference",), None, ("pooled", "regions"), entity="ref"
)
KINETIC = Step(
    "kinetic",
    "features",
    ("prepsig.pet.kinetics",),
    {"method": "logan", "k2_prime": 0.1},
    entity="model",
)

STEPS = {
    "bold": (
        Step("preprocessed", "space", ("prepsig.bold.preprocessed",), None, _FOLDER),
        Step("slice_timing", "series", ("prepsig.bold.slice_timing",), None, neutral="none"),
        Step(
            "motion",
            "transforms",
            ("prepsig.bold.motion", "prepsig.bold.external"),
            "none",
            neutral="none",
        ),
        Step("space", "space", ("prepsig.bold.space",), "native", neutral="native"),
        Step(
            "smoothing",
            "image",
            ("prepsig.imaging.smoothing", "prepsig.imaging.external"),
            0,
            ("gaussian", "fwhm"),
            0,
        ),
        Step("normalization", "values", ("prepsig.bold.normalization",), None, neutral="none"),
        Step("confounds", "nuisance", ("prepsig.bold.confounds",), None, neutral="none"),
        Step("detrending", "operator", ("prepsig.bold.filters",), 0, ("cosine", "cycles"), 0),
    ),
    "pet": (*PET_IMAGE_STEPS, TACS, REFERENCE, KINETIC),
    "table": (),
}

ALIASES: dict[str, dict[str, dict[str, object]]] = {
    "confounds": {
        "motion6": {"method": "regress", "motion": 6},
        "motion24": {"method": "regress", "motion": 24},
        "wm_csf": {"method": "regress", "wm_csf": True},
        "acompcor": {"method": "regress", "acompcor": 5},
        "global": {"method": "regress", "global_signal": True},
        "censor": {"method": "regress", "censor": 0.5},
    }
}
"""Names for usual settings of an option, by step."""

_ANY_SAMPLES = tuple(
    f"prepsig.models.{name}" for name in ("glm", "cva", "lda", "svm", "logistic", "naive_bayes")
)
_SCANS_ONLY = ("prepsig.models.ridge", "prepsig.models.ttest", "prepsig.models.mahalanobis")
MODELS = {
    "series": Step("model", "model", ("prepsig.models.feat", *_ANY_SAMPLES), "glm"),
    "scans": Step("model", "model", (*_ANY_SAMPLES, *_SCANS_ONLY), "lda"),
}
"""By what the samples are: the volumes or trials of a time series, or whole scans."""


NEW_STEPS: dict[str, dict[str, Signature]] = {
    "bold": dict.fromkeys(("slice_timing", "space", "smoothing"), "series"),
    "pet": {"coregistration": "frames", "reference": "table"},
    "table": {},
}
"""The steps before which users can add their own, and what flows there."""


def steps_of(
    modality: str, named: Collection[str], new: Mapping[str, str] = MappingProxyType({})
) -> list[Step]:
    """Those of a study that names these. A step with no default runs only if it is named.

    ``new`` has the user's own steps, each with the step that it comes before.
    """
    replaced = [step.name for step in PET_IMAGE_STEPS if TACS.name in named]
    replaced += DONE_ELSEWHERE[modality] if "preprocessed" in named else ()
    steps = []
    for step in STEPS[modality]:
        if step.name in replaced:
            continue
        steps += [_new_step(modality, name, step.name) for name in new if new[name] == step.name]
        if step.default is not None or step.name in named:
            steps.append(step)
    return steps


def _new_step(modality: str, name: str, before: str) -> Step:
    signature = NEW_STEPS[modality][before]
    return Step(name, signature, ("prepsig.study.unchanged",), "none", None, "none", "proc")
