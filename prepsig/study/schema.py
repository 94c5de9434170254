"""The keys of a study file, and reading one."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from itertools import combinations
from os import PathLike
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from prepsig.bold.events import DEFAULT_CONDITION_COLUMN
from prepsig.errors import InputError, suggest
from prepsig.stats.covariates import CovariateType
from prepsig.stats.group import Level
from prepsig.stats.inference import Correction
from prepsig.study.imports import located
from prepsig.study.pet_metadata import PetMetadata, validate_entries
from prepsig.study.steps import DONE_ELSEWHERE, PET_IMAGE_STEPS
from prepsig.study.transforms import ACCEPT
from prepsig.study.validation import explain
from prepsig.tables import read_text

MAX_PERMUTATIONS = 100_000
MAX_CLASSES = 20
PRESETS = ("norgaard2019", "zhang2008")
_IMAGE_STEPS = {step.name for step in PET_IMAGE_STEPS}

StudySource: TypeAlias = str | PathLike[str] | Mapping[str, Any]
Score: TypeAlias = Literal[
    "accuracy",
    "auc",
    "brier",
    "r2",
    "t",
    "prediction",
    "reproducibility",
    "distance",
    "mahalanobis",
]
Value: TypeAlias = str | bool | int | float


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Values = Annotated[list[Value], BeforeValidator(listed), Field(min_length=1)]
Patterns = Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
Count = Annotated[int, Field(strict=True, ge=1)]
Seconds = Annotated[float, Field(strict=True, ge=0)]
TimeUnit: TypeAlias = Literal["s", "ms", "min", "volumes"]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Data(Table):
    """Every other key is an entity or a table column, with the values to keep."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Values] = Field(init=False)
    exclude: dict[str, str] = {}
    t1w: Annotated[str, Field(pattern=r"^[a-z]+-[^_]+(_[a-z]+-[^_]+)*$")] | None = None
    xform: Literal["sform", "qform"] | None = None
    axis_codes: str | None = None

    @field_validator("axis_codes")
    @classmethod
    def _check_axis_codes(cls, codes: str | None) -> str | None:
        if codes is not None and sorted(codes.translate(str.maketrans("LPI", "RAS"))) != [*"ARS"]:
            raise ValueError('expected one each of L or R, P or A, and I or S, as in "LAS"')
        return codes

    @property
    def selectors(self) -> dict[str, list[Value]]:
        return self.__pydantic_extra__


class Design(Table):
    """Without ``classes``, the target is continuous."""

    target: str
    classes: Annotated[list[Values], Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    contrast: Annotated[list[Values], Field(min_length=2, max_length=2)] | None = None
    events_column: str | None = None
    covariates: Annotated[list[str], BeforeValidator(listed)] = []
    covariate_types: dict[str, CovariateType] = {}
    blocks: str | None = None
    unit: str | None = None
    session_order: Annotated[bool, Field(strict=True)] = True

    @field_validator("classes", "contrast")
    @classmethod
    def _apart(cls, classes: list[list[Value]] | None) -> list[list[Value]] | None:
        for a, b in combinations(classes or (), 2):
            if {*map(str, a)} & {*map(str, b)} or any(value in b for value in a):
                raise ValueError("two classes should have no value in common")
        return classes

    @property
    def cluster_column(self) -> str | None:
        """The ``unit``, unless it only states that the participants are independent."""
        is_participant = self.unit in ("participant", "participant_id", "subject", "sub")
        return None if is_participant else self.unit

    @property
    def names(self) -> list[str]:
        return ["+".join(map(str, pooled)) for pooled in self.classes or ()]


class Pet(Table):
    regions: Patterns = ["ctx-*"]
    reference: Patterns = ["*Cerebellum-Cortex"]
    high_binding: Patterns = ["*Thalamus*", "*Caudate", "*Putamen"]


class Bold(Table):
    regions: Patterns = ["ctx-*", "*Thalamus*", "*Caudate", "*Putamen", "*Hippocampus", "*Amygdala"]
    non_steady_state_volumes: Annotated[int, Field(strict=True, ge=0)] | None = None
    min_volumes: Annotated[Count, Field(ge=4)] | None = None
    repetition_time: (
        Annotated[Seconds, Field(gt=0, le=30)] | Literal["sidecar", "header"] | None
    ) = None
    onset_unit: TimeUnit | None = None
    duration_unit: TimeUnit | None = None
    default_durations: dict[str, Seconds] | None = None


class Evaluation(Table):
    scheme: Literal["cv", "npairs"] | None = None
    features: Literal["roi", "voxel", "connectivity"] | None = None
    resolution: Annotated[float, Field(ge=1, le=10)] = 3
    models: Any = None
    folds: Annotated[Count, Field(ge=2)] = 5
    repeats: Annotated[Count, Field(le=1000)] = 10
    splits: Annotated[Count, Field(le=1000)] = 10
    maps: Annotated[list[str], BeforeValidator(listed)] = []


class Inference(Table):
    permutations: Annotated[Count, Field(le=MAX_PERMUTATIONS)] = 1000
    relabellings: Annotated[Count, Field(le=MAX_PERMUTATIONS)] | None = None
    score: Score | None = None
    correction: Correction = "stepdown"
    level: Level | None = None
    seed: Annotated[int, Field(strict=True, ge=0)] = 0


class NewStep(Table):
    before: str


class Study(Table):
    modality: Literal["pet", "bold", "table"]
    preset: str | None = None
    skip: list[dict[str, Any]] = []
    data: Data = Data()
    transforms: dict[str, Annotated[str, Field(min_length=1)]] = {}
    pet_metadata: dict[str, PetMetadata] = {}
    design: Design | None = None
    new_steps: dict[str, NewStep] = {}
    steps: dict[str, Any] = {}
    weights: dict[str, dict[str, Annotated[float, Field(strict=True, gt=0)]]] = {}
    pet: Pet = Pet()
    bold: Bold = Bold()
    evaluation: Evaluation = Evaluation()
    inference: Inference = Inference()
    _named: frozenset[str] = frozenset()

    @field_validator("transforms", mode="before")
    @classmethod
    def _resolve_paths(cls, transforms: Any) -> Any:
        """Nodes run in other directories. A study file's paths are absolute already."""
        return _resolve_transform_paths(transforms, Path())

    @field_validator("weights", mode="before")
    @classmethod
    def _flat(cls, weights: Any) -> Any:
        tables = weights.values() if isinstance(weights, Mapping) else ()
        for own in (table for table in tables if isinstance(table, Mapping)):
            if any(isinstance(weight, Mapping) for weight in own.values()):
                raise ValueError('write an option that has a dot in quotes, as in "1.5" = 2')
        return weights

    @field_validator("pet_metadata", mode="before")
    @classmethod
    def _check_pet_entries(cls, entries: Any, info: ValidationInfo) -> Any:
        if entries and info.data.get("modality", "pet") != "pet":
            raise ValueError("it has no meaning outside a PET study")
        return validate_entries(entries)

    def get_pet_entries(self) -> dict[str, dict[str, Any]]:
        """Return the keys that ``[pet_metadata]`` sets, by scan name."""
        entries = self.pet_metadata.items()
        return {name: entry.model_dump(exclude_none=True) for name, entry in entries}

    @property
    def of_series(self) -> bool:
        """Whether the samples are the volumes or trials of a time series, and not whole scans."""
        if not self.design:
            return self.modality == "bold" and self.evaluation.features != "connectivity"
        return self.modality == "bold" and self.design.target == self.condition_column

    @property
    def condition_column(self) -> str:
        """The column of events.tsv that holds the conditions."""
        return (self.design and self.design.events_column) or DEFAULT_CONDITION_COLUMN

    @property
    def named_steps(self) -> frozenset[str]:
        """Those of the study's own file, as opposed to its preset."""
        return self._named

    @property
    def names_image_steps(self) -> bool:
        return bool(self._named & _IMAGE_STEPS)

    def from_preprocessed(self, folders: object) -> "Study":
        """With these folders in place of the steps that another tool has done."""
        later = {n: own for n, own in self.steps.items() if n not in DONE_ELSEWHERE[self.modality]}
        return self.model_copy(update={"steps": {"preprocessed": folders} | later})

    def from_curves(self, tacs: object) -> "Study":
        """With these curves in place of the PET image steps."""
        later = {name: own for name, own in self.steps.items() if name not in _IMAGE_STEPS}
        return self.model_copy(update={"steps": {"tacs": tacs} | later})


def packaged(name: str) -> dict[str, Any]:
    return tomllib.loads(files("prepsig.data.presets").joinpath(f"{name}.toml").read_text("utf-8"))


def _anchored(written: Any, folder: Path) -> Any:
    """With an atlas, and users' modules and files, found from the study's folder."""
    if isinstance(written, list):
        return [_anchored(entry, folder) for entry in written]
    if not isinstance(written, dict):
        return located(written, folder) if isinstance(written, str) else written
    paths = ("image", "table") if str(written.get("method")).startswith("atlas") else ()
    return {
        key: str(folder.absolute() / Path(value).expanduser())
        if key in paths and isinstance(value, str)
        else _anchored(value, folder)
        for key, value in written.items()
    }


def _resolve_transform_paths(entries: Any, directory: Path) -> Any:
    """The entries of ``[transforms]``, with each file's path made absolute from ``directory``."""
    if not isinstance(entries, Mapping):
        return entries
    paths = {
        scan: str(directory.absolute() / Path(value).expanduser())
        for scan, value in entries.items()
        if isinstance(value, str | PathLike) and value not in ("", ACCEPT)
    }
    return {**entries, **paths}


def read_study(source: StudySource) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    if source in PRESETS:
        return {"preset": source}
    if not lexists(source):
        raise InputError(f"there is no such file or preset. {suggest(source, PRESETS)}")
    try:
        raw_config = tomllib.loads(read_text(Path(source)))
        if entries := raw_config.get("transforms"):
            raw_config["transforms"] = _resolve_transform_paths(entries, Path(source).parent)
        return _anchored(raw_config, Path(source).parent)
    except (OSError, ValueError, RuntimeError) as error:  # too deep, or the home of nobody
        raise InputError(f"cannot be read as TOML: {error}.") from error


def load_study(source: StudySource) -> Study:
    """From a file, a preset's name or a mapping. Keys given override the preset's, one by one."""
    written = read_study(source)
    named = written["steps"] if isinstance(written.get("steps"), Mapping) else {}
    if (name := written.get("preset")) is not None:
        if name not in PRESETS:
            raise InputError(f"there is no preset '{name}'. {suggest(name, PRESETS)}")
        preset = packaged(name)
        if written.get("modality", preset["modality"]) != preset["modality"]:
            raise InputError(f"the preset '{name}' is for modality = \"{preset['modality']}\".")
        for key, inherited in preset.items():
            own = written.setdefault(key, inherited)
            if isinstance(own, Mapping) and isinstance(inherited, Mapping):
                written[key] = {**inherited, **own}
    try:
        study = Study.model_validate(written)
    except ValidationError as error:
        raise InputError(*explain(error, Study)) from error
    study._named = frozenset(named)
    if "preprocessed" in named and "tacs" not in named:
        if done := [name for name in DONE_ELSEWHERE[study.modality] if name in named]:
            raise InputError(
                f"[steps] preprocessed takes the place of {', '.join(done)}, which the other tool "
                "has done. Remove one or the other."
                + " Its space is a parameter: preprocessed = { folder = …, space = … }."
                * ("space" in done)
            )
        return study.from_preprocessed(named["preprocessed"])
    if study.modality != "pet" or "tacs" not in named:
        return study
    if study.names_image_steps:
        raise InputError(
            f"[steps] tacs takes the place of {', '.join(sorted(_IMAGE_STEPS & set(named)))}. "
            "Start from curves or from images, not both."
        )
    return study.from_curves(named["tacs"])
