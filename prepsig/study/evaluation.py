"""Which evaluator, features, models and score go with a design, and the defaults among them."""

from collections.abc import Collection, Sequence
from typing import Any

from prepsig.errors import InputError, Problems, prefixed
from prepsig.stats.inference import DISTANCE_SCORE
from prepsig.study.choices import Choice
from prepsig.study.choosing import choose
from prepsig.study.extras import SamplingParameters
from prepsig.study.schema import Bold, Pet, Study
from prepsig.study.steps import MODELS, Step

_NPAIRS = ("accuracy", "prediction", "reproducibility", "distance")
UNFOLDED_SCORES = {"t": "ttest", DISTANCE_SCORE: "mahalanobis"}
"""The scores that need no folds, each with the model that has it."""


def model_step(study: Study) -> Step:
    return MODELS["series" if study.of_series else "scans"]


def class_count(study: Study) -> int:
    """0 for a continuous target. An obvious design has two."""
    return len(study.design.names) if study.design else 2


def get_score_type(model: Any, score: str) -> str:
    """Return the score of a ``Choice`` or an estimator, in a study that asks for ``score``."""
    for name, model_name in UNFOLDED_SCORES.items():
        if isinstance(model, Choice) and model.is_built_in(model_name):
            return name
    return score


def check_models(models: Collection[Any], classes: int) -> None:
    """Raise ``InputError`` unless the models suit each other and ``classes`` (0 if continuous)."""
    for model in (model for model in models if isinstance(model, Choice)):
        if classes > 2 and not model.declaration.many_classes:
            raise InputError(
                f"{model.label} takes two classes. For more, use one such as lda or cva."
            )
        if not classes and not model.declaration.continuous:
            raise InputError(f"{model.label} takes classes. For a continuous target, use ridge.")
    if len({get_score_type(model, "") == "t" for model in models}) > 1:
        raise InputError(
            "a t and a model's score cannot be compared in one maximum. Remove ttest from the "
            "models: the t-tests of regional features run anyway, beside any model. Only voxels "
            "need a separate study for them."
        )


def models_of(study: Study) -> list[Choice]:
    step, classes, written = model_step(study), class_count(study), study.evaluation.models
    if written is None:
        written = "cva" if study.of_series and classes > 2 else step.default if classes else "ridge"
    with prefixed("[evaluation] models"):
        models = choose(step, written, SamplingParameters if study.of_series else None)
        check_models(models, classes)
    return [model.seeded(study.inference.seed) for model in models]


def checked_score(
    score: str | None, scheme: str, classes: int, models: Collection[Any], of_series: bool = False
) -> str:
    """The requested score, or the default. It does not apply to a distance beside other models."""
    scores: Sequence[str]
    score_types = sorted({get_score_type(model, "") for model in models})
    if scheme == "npairs" and (any(score_types) or not classes):
        needed = 'scheme = "npairs" needs classes, and a model that predicts them'
        model_name = UNFOLDED_SCORES.get(score_types[-1])
        raise InputError(f"{needed}; {model_name} does not." if model_name else f"{needed}.")
    if all(score_types):
        scores, case = score_types, UNFOLDED_SCORES[score_types[0]]
    elif not classes:
        scores, case = ["r2"], "a continuous target"
    elif scheme == "npairs":
        scores, case = _NPAIRS, "NPAIRS"
    elif of_series:
        scores, case = ["accuracy", "prediction"], "cross-validation of a time series"
    else:
        scores, case = ["accuracy", "auc", "brier", "prediction"], "cross-validation of classes"
    if score not in (None, *scores):
        raise InputError(f"with {case}, the score can be {', '.join(scores)}; not '{score}'.")
    return score or scores[0]


def unused(study: Study) -> dict[str, Any]:
    """The keys, by table, that mean nothing to a study whose defaults are spelt out."""
    evaluation, series = study.evaluation, study.of_series
    kind, cv = (study.modality, evaluation.features), evaluation.scheme == "cv"
    folded = cv and study.inference.score not in UNFOLDED_SCORES
    reads_events = study.modality == "bold" and kind[1] != "connectivity"
    used = {
        "evaluation": {
            "folds": folded,
            "repeats": folded and not series,
            "splits": not cv,
            "maps": kind[1] == "voxel" and (not cv if series else study.inference.score == "t"),
            "resolution": kind == ("pet", "voxel"),
        },
        "inference": {"relabellings": series, "level": series},
        "design": {
            "contrast": study.modality == "bold" and not series and kind[1] != "connectivity",
            "events_column": reads_events,
            "covariates": not series,
            "covariate_types": not series,
            "blocks": not series,
            "session_order": not series,
        },
        "pet": dict.fromkeys(Pet.model_fields, study.modality == "pet"),
        "bold": dict.fromkeys(Bold.model_fields, study.modality == "bold")
        | dict.fromkeys(("onset_unit", "duration_unit", "default_durations"), reads_events)
        | {"regions": study.modality == "bold" and kind[1] != "voxel"},
    }
    return {table: {key for key, on in own.items() if not on} for table, own in used.items()}


def spelt_out(study: Study, design_optional: bool = False) -> Study:
    """With its scheme, features and score, and checked for keys that do not go together.

    With ``design_optional``, the features need not suit the obvious design.
    """
    design, evaluation, problems = study.design, study.evaluation, Problems()
    scheme = evaluation.scheme or ("npairs" if study.of_series else "cv")
    features = evaluation.features or ("voxel" if study.modality == "bold" else "roi")
    of_runs = study.modality == "bold" and not study.of_series
    if study.of_series and design and not design.classes:
        raise InputError("[design] 'classes' is missing: name the trial types to compare.")
    if features == "connectivity" and not (of_runs and (design or design_optional)):
        problems.add(
            '[evaluation] features = "connectivity" is for BOLD with a target other than '
            "trial_type."
        )
    if of_runs and design and features != "connectivity" and not design.contrast:
        problems.add(
            f"[design] to predict '{design.target}', say what each scan's features are: "
            'contrast = ["stop", "go"] here, or features = "connectivity" under [evaluation].'
        )
    if "reference" in study.steps and study.pet.reference != Pet().reference:
        problems.add("reference is under both [steps] and [pet]. Keep one.")
    models, score = models_of(study), study.inference.score
    with problems.collect("[inference]"):
        checked = checked_score(score, scheme, class_count(study), models, study.of_series)
    problems.raise_any()
    steps = {"space": "mni"} if of_runs and features == "voxel" else {}
    study = study.model_copy(
        update={
            "evaluation": evaluation.model_copy(update={"scheme": scheme, "features": features}),
            "inference": study.inference.model_copy(update={"score": checked}),
            "steps": steps | study.steps,
        }
    )
    # A key that would be ignored is an error, as the user expects it to do something.
    written = study.model_dump(exclude_defaults=True)
    for table, keys in unused(study).items():
        for key in sorted(keys & set(written.get(table, ()))):
            problems.add(f"[{table}] '{key}' has no meaning in {_kind(study)}.")
    problems.raise_any()
    return study


def _kind(study: Study) -> str:
    how = UNFOLDED_SCORES.get(str(study.inference.score), f'scheme = "{study.evaluation.scheme}"')
    target = " of trial types" * study.of_series
    return (
        f'a {study.modality} study{target} with {how} and features = "{study.evaluation.features}"'
    )
