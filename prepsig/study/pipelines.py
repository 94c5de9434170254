"""The explicit list of pipelines: one option of every step, plus one model."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from prepsig import fingerprint
from prepsig.errors import InputError, Problems, suggest
from prepsig.fingerprint import Shared
from prepsig.options import Need
from prepsig.pet.time_window import parse_time_unit
from prepsig.stats.limits import check_scores
from prepsig.study.bold_methods import described
from prepsig.study.choices import Choice
from prepsig.study.choosing import choose
from prepsig.study.evaluation import model_step, models_of, spelt_out
from prepsig.study.extras import MapParameters, VoxelParameters
from prepsig.study.new_steps import new_steps_of, placed
from prepsig.study.preprocessed import after_folders, choose_folders, regions_from
from prepsig.study.schema import Study, listed, packaged
from prepsig.study.steps import KINETIC, STEPS, Step, steps_of
from prepsig.study.validation import unknown_key

MAX_PIPELINES = 20_000


@dataclass(frozen=True)
class Pipeline(Shared):
    """One ``with_atlas`` reads BOLD in the regions of the built-in atlas, warped to the T1w."""

    steps: tuple[Choice, ...]
    model: Choice
    with_atlas: bool = False

    @property
    def choices(self) -> tuple[Choice, ...]:
        return (*self.steps, self.model)

    @cached_property
    def id(self) -> str:
        """Stable when other options are added, or steps that are set to none."""
        named = sorted((choice.step, choice.identity) for choice in self.choices if choice.identity)
        return "p" + fingerprint.of_values(named)[:10]

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the pipeline's result."""
        return fingerprint.of_values([choice.key for choice in self.choices if choice.identity])

    @cached_property
    def features_key(self) -> str:
        """The same for pipelines that differ only in their model."""
        return fingerprint.of_values([choice.key for choice in self.steps if choice.identity])

    @property
    def slugs(self) -> tuple[str, ...]:
        return tuple(choice.slug for choice in self.steps)

    @property
    def new_steps(self) -> dict[str, str]:
        """The user's own, each with the step that it comes before."""
        return {c.step: value for c in self.steps for name, value in c.extras if name == "before"}

    def __getitem__(self, step: str) -> Choice:
        return next(choice for choice in self.steps if choice.step == step)

    def get(self, step: str) -> Choice | None:
        return self[step] if step in self.labels else None

    @property
    def labels(self) -> dict[str, str]:
        return {choice.step: choice.label for choice in self.choices}


def choices_of(pipelines: Iterable[Pipeline], step: str) -> list[Choice]:
    """A step's choices that these pipelines use, in the study's order."""
    return list({c.key: c for p in pipelines for c in p.choices if c.step == step}.values())


def anatomy_needed(pipelines: Sequence[Pipeline]) -> Need:
    """What the most demanding of their options needs of the T1w."""
    needs: set[Need] = {"warp" for pipeline in pipelines if pipeline.with_atlas}
    for choice in {choice for pipeline in pipelines for choice in pipeline.steps}:
        is_atlas = choice.step == "delineation" and not choice.is_built_in("labels")
        needs.add(
            "warp" if is_atlas else "head" if choice.step == "delineation" else choice.anatomy
        )
    return max(needs, key=["", "head", "warp"].index)


def _matches_setting(setting: object, value: object) -> bool:
    return setting in (tuple(value) if isinstance(value, list) else value, parse_time_unit(value))


def named_by(step: Step, written: Any, choices: Sequence[Choice]) -> set[str]:
    """The labels of the choices that an entry of a skip rule or a weight names, however spelt."""
    named: set[str] = set()
    for entry in listed(written):
        table = dict(entry) if isinstance(entry, Mapping) else {"method": entry}
        method = table.pop("method", None)
        if step.shorthand and isinstance(method, int | float):
            method, table = step.shorthand[0], {step.shorthand[1]: method}
        found = {
            choice.label
            for choice in choices
            if (
                method in (None, choice.declaration.name, choice.import_path)
                or str(method) == choice.label
                or (method == "none" and not choice.identity)
            )
            and all(
                any(_matches_setting(choice.settings.get(name), v) for v in listed(value))
                for name, value in table.items()
            )
        }
        if not found:
            labels = [choice.label for choice in choices]
            raise InputError(f"{step.name} has no option {entry!r}. {suggest(entry, labels)}")
        named |= found
    return named


def _adapted(
    rule: Mapping[str, Any], options: Mapping[Step, list[Choice]]
) -> list[dict[int, set[str]]]:
    """A preset's rule, for a study that may have other options. It never skips all of a step's."""
    adapted: dict[int, set[str]] = {}
    for number, (step, choices) in enumerate(options.items()):
        for entry in listed(rule[step.name]) if step.name in rule else ():
            with suppress(InputError):
                adapted[number] = adapted.get(number, set()) | named_by(step, entry, choices)
        if step.signature != "model" and len(adapted.get(number, ())) == len(choices):
            return []
    return [adapted] if len(adapted) == len(rule) else []


def _kinetics(study: Study, written: Any) -> list[Choice]:
    """Voxel features are the models' maps, taken to MNI space."""
    if study.evaluation.features != "voxel":
        return choose(KINETIC, written, MapParameters)
    resolution = study.evaluation.resolution
    return [
        replace(
            choice,
            declaration=replace(choice.declaration, anatomy="warp"),
            extras=(*choice.extras, ("resolution", resolution)),
            methods=f"{choice.methods} The map was sampled in the grey matter of MNI space, every "
            f"{resolution:g} mm.",
        )
        for choice in choose(KINETIC, written, VoxelParameters)
    ]


def _choices(study: Study, step: Step, written: Any) -> list[Choice]:
    if step.name == "preprocessed":
        return choose_folders(step, written)
    choices = _kinetics(study, written) if step is KINETIC else choose(step, written)
    return list(map(after_folders, choices)) if "preprocessed" in study.steps else choices


def step_options(study: Study) -> dict[Step, list[Choice]]:
    """The choices of every step, the model last."""
    problems, new = Problems(), new_steps_of(study)
    known = [*(step.name for step in STEPS[study.modality]), *new]
    for name in study.steps:
        if name not in known:
            problems.add(f"[steps] {unknown_key(name, known)}")
    options: dict[Step, list[Choice]] = {}
    for step in steps_of(study.modality, study.steps, new):
        with problems.collect(f"[steps] {step.name}"):
            written = study.steps.get(step.name, step.default)
            options[step] = _choices(study, step, written)
            if step.name in new:
                options[step] = placed(options[step], new[step.name])
    with problems.collect():
        options[model_step(study)] = models_of(study)
    problems.raise_any()
    if study.modality == "bold":
        return {step: [described(study, c) for c in own] for step, own in options.items()}
    return options


def _refuse_voxels_of_changed_curves(pipelines: Sequence[Pipeline], steps: Iterable[Step]) -> None:
    for name in (step.name for step in steps if step.signature == "table"):
        if any(p[name].identity and dict(p["kinetic"].extras)["voxels"] for p in pipelines):
            raise InputError(
                f"{name} changes regional curves, and so cannot serve a model that is fitted to "
                'voxels. Skip that combination, or add the step before = "coregistration".'
            )


def list_pipelines(
    study: Study,
    options: Mapping[Step, list[Choice]] | None = None,
    variants: Sequence[tuple[Choice, ...]] = (),
) -> tuple[Pipeline, ...]:
    """Each of the ``variants`` with each model, unless it is skipped.

    By default the options are the study's, and the variants are all their combinations.
    """
    options, problems = options or step_options(spelt_out(study)), Problems()
    *steps, models = options.values()
    count = (len(variants) or prod(map(len, steps))) * len(models)
    if count > MAX_PIPELINES:
        raise InputError(f"the study has {count:,} pipelines; the limit is {MAX_PIPELINES:,}.")
    check_scores(count, study.inference.permutations)
    by_name = {step.name: (number, step) for number, step in enumerate(options)}
    rules: list[dict[int, set[str]]] = []
    inherited = study.preset is not None and study.skip == packaged(study.preset).get("skip")
    for rule in study.skip:
        if inherited:
            rules += _adapted(rule, options)
            continue
        rules.append({})
        for name, written in rule.items():
            with problems.collect("skip"):
                if name not in by_name:
                    raise InputError(unknown_key(name, list(by_name)))
                number, step = by_name[name]
                rules[-1][number] = named_by(step, written, options[step])
    problems.raise_any()
    with_atlas = study.modality == "bold" and study.evaluation.features not in (None, "voxel")
    every = (
        Pipeline(own, model, with_atlas and regions_from(own[0]) == "warp")
        for own, model in product(variants or product(*steps), models)
    )
    pipelines = tuple(
        own
        for own in every
        if not any(all(own.choices[i].label in named for i, named in r.items()) for r in rules)
    )
    if not pipelines:
        raise InputError("skip leaves no pipeline.")
    _refuse_voxels_of_changed_curves(pipelines, options)
    if unknown := set(study.evaluation.maps) - {pipeline.id for pipeline in pipelines}:
        raise InputError(
            f"[evaluation] maps: no pipeline has the id '{min(unknown)}'. The ids are in the first "
            "column of group/pipelines.tsv."
        )
    return pipelines
