"""The fingerprint of a study: of the analysis that it asks for, not of how it was written.

People quote it in preregistrations, so what goes into it must not change between versions.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from prepsig import fingerprint
from prepsig.bids.names import LONG_NAMES, SCAN_ENTITIES, parse_entities, plain
from prepsig.bold.events import DEFAULT_CONDITION_COLUMN
from prepsig.pet.kinetics import MAX_BP, MAX_K2, MAX_R1, MIN_BP
from prepsig.plan.order import get_order_status
from prepsig.plan.types import Cohort
from prepsig.study.choices import BestOf, Choice
from prepsig.study.evaluation import unused
from prepsig.study.pipelines import Pipeline
from prepsig.study.schema import Value, listed
from prepsig.study.transforms import ACCEPT

_DEFAULT_BOUNDS = {"min_bp": MIN_BP, "max_bp": MAX_BP, "max_r1": MAX_R1, "max_k2": MAX_K2}
"""Kinetic parameters that enter the fingerprint only where a study changes them."""


def _plain(value: Any) -> Any:
    """6 is 6.0, a file is its content, and what is not given is not there."""
    if isinstance(value, Mapping):
        kept = {k: _plain(v) for k, v in value.items() if v is not None}
        return {k: v for k, v in kept.items() if v not in ([], {})}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, BestOf):
        return {"best_of": _plain(value.values)}
    if isinstance(value, Path):
        return fingerprint.of_file(value) if value.is_file() else value.name
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: Any) -> str:
    def other(own: object) -> object:
        return sorted(map(_text, own)) if isinstance(own, set | frozenset) else str(own)

    return json.dumps(_plain(value), sort_keys=True, default=other)


def _key(key: str) -> str:
    return LONG_NAMES.get(key, key)


def _values(key: str, values: Iterable[Value]) -> list[str]:
    entity = _key(key)
    prefix = f"{entity}-" if entity in SCAN_ENTITIES else ""
    return sorted({plain(entity, str(_plain(value)).removeprefix(prefix)) for value in values})


def _patterns(patterns: Any) -> list[str]:
    return sorted({pattern.lower().replace("_", "-") for pattern in listed(patterns)})


def _option(choice: Choice) -> str:
    parameters = choice.settings
    if choice.is_built_in("pooled") and "regions" in parameters:
        parameters["regions"] = _patterns(parameters["regions"])
    if not choice.code:
        if choice.step == "kinetic":
            parameters = {n: v for n, v in parameters.items() if _DEFAULT_BOUNDS.get(n) != v}
        return _text([choice.declaration.name, parameters])
    if choice.is_estimator:  # its code is of a library's version
        return _text([choice.identity, dict(choice.extras)])
    return _text([choice.import_path, parameters, choice.code])


def _order(pipeline: Pipeline) -> list[str]:
    """Of the user's steps, if their places do not settle it."""
    places = {step: own for step, own in pipeline.new_steps.items() if pipeline[step].identity}
    return [*places] if len({*places.values()}) < len(places) else []


def _pipelines(cohort: Cohort) -> list[str]:
    """After skips, each with its relative weight. An option that does nothing is left out."""
    choices = {id(c): c for pipeline in cohort.pipelines for c in pipeline.choices}
    options = {number: _option(choice) for number, choice in choices.items()}
    weights = cohort.weights or (1.0,) * len(cohort.pipelines)
    most = max(weights)
    return sorted(
        _text([{c.step: options[id(c)] for c in p.choices if c.identity}, f"{weight / most:.9g}"])
        + " ".join(_order(p))
        for p, weight in zip(cohort.pipelines, weights, strict=True)
    )


def _describe_inference(cohort: Cohort, settings: dict[str, Any]) -> dict[str, Any]:
    """Without ``"max"`` and ``"sample"``, which a fingerprint that lacks these keys stands for."""
    return settings | {
        "correction": None if settings["correction"] == "max" else settings["correction"],
        "level": "population" if cohort.is_population_level else None,
    }


def study_fingerprint(cohort: Cohort) -> str:
    study, data, design = cohort.study, cohort.study.data, cohort.study.design
    assert design is not None
    ignored = unused(study)
    ignored["evaluation"] |= {"models", "maps"}
    used = study.model_dump(exclude=ignored)
    read_settings = {key: value for key, value in used["bold"].items() if key != "regions"}
    if study.condition_column != DEFAULT_CONDITION_COLUMN:
        read_settings["events_column"] = study.condition_column
    patterns = {
        key: v for key, v in (used["pet"] | used["bold"]).items() if key not in read_settings
    }
    selectors = [*data.selectors.items(), *cohort.selection]
    whole = {
        "modality": study.modality,
        "select": sorted({_text([_key(key), _values(key, own)]) for key, own in selectors if own}),
        "exclude": sorted({_text(parse_entities(name) or name) for name in data.exclude}),
        "transforms": {
            _text(parse_entities(name)): value if value == ACCEPT else Path(value)
            for name, value in study.transforms.items()
        },
        "pet_metadata": {
            _text(parse_entities(name)): entry for name, entry in study.get_pet_entries().items()
        },
        "t1w": parse_entities(data.t1w or ""),
        "xform": data.xform,
        "axis_codes": data.axis_codes,
        "target": _key(design.target),
        "classes": [_values(design.target, own) for own in design.classes or ()],
        "contrast": [_values("trial_type", own) for own in design.contrast or ()],
        "covariates": sorted(map(_key, design.covariates)),
        # Undeclared numbers are continuous too, so only a declared factor changes the analysis.
        "factors": sorted(
            _key(n) for n, kind in design.covariate_types.items() if kind == "factor"
        ),
        "blocks": design.blocks and _key(design.blocks),
        "unit": design.cluster_column and _key(design.cluster_column),
        "session_order": get_order_status(cohort.samples) == "adjusted" or None,
        "regions": {k: _patterns(v) for k, v in patterns.items()},
        "bold": read_settings,
        "pipelines": _pipelines(cohort),
        "evaluation": used["evaluation"],
        "inference": _describe_inference(cohort, used["inference"]),
    }
    digest = hashlib.sha256(_text(whole).encode()).hexdigest()
    return "-".join(digest[start : start + 4] for start in range(0, 16, 4))
