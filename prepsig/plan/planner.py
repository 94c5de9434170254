"""The planner: all input is read and checked here, before the first node runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prepsig.bids.dataset import Dataset
from prepsig.bids.derivatives import derived_datasets
from prepsig.bids.inventory import describe_undiscovered_scans, explain_no_scans
from prepsig.bids.names import LONG_NAMES, Name
from prepsig.bids.preprocessed import Combined, combined_scans
from prepsig.bids.tacs import find_curve_files
from prepsig.errors import InputError, Problems, suggest
from prepsig.plan import bold, bold_scans, pet, pet_curves, preprocessed, start
from prepsig.plan.acquisitions import check_distinct_acquisitions
from prepsig.plan.conditions import resolve_events_column
from prepsig.plan.design import as_acquired, classify, require_distinct_scans
from prepsig.plan.evaluation import try_models
from prepsig.plan.file_names import check_name_lengths
from prepsig.plan.folders import Folders, credited, folders_with_images, open_folders
from prepsig.plan.geometry import resolve_geometry
from prepsig.plan.input_methods import input_methods
from prepsig.plan.notes import input_notes
from prepsig.plan.omissions import check_table_ids, find_omitted_participants
from prepsig.plan.order import add_bids_session_order
from prepsig.plan.pet_images import FromImages
from prepsig.plan.pet_source import Source
from prepsig.plan.selection import by_participant, read_filter_file, select
from prepsig.plan.transforms import attach_overrides, describe_overrides
from prepsig.plan.types import Cohort, Participant, Plan, Sample
from prepsig.plan.units import read_series_units, resolve_bids_unit
from prepsig.stats.group import get_default_level
from prepsig.study.choices import Choice
from prepsig.study.evaluation import spelt_out
from prepsig.study.pipelines import Pipeline, choices_of, list_pipelines, step_options
from prepsig.study.schema import Study, StudySource, load_study, packaged
from prepsig.study.validation import explain
from prepsig.study.weights import weights_of


@dataclass(frozen=True)
class _Work:
    """What the planner of one kind of study found."""

    participants: Sequence[Participant]
    left_out: dict[str, str]
    samples: Sequence[Sample] = ()
    models: Sequence[tuple[Choice, int]] = ()
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Inputs:
    """What a study selects of the dataset, whatever its design."""

    dataset: Dataset
    derivatives: Sequence[Path]
    derived: Sequence[Path]
    folders: Folders
    curve_files: Sequence[Name]
    dataset_scans: Sequence[Name]
    scans: list[Name]
    excluded: Mapping[str, str]
    labels: set[str]
    requested_labels: Sequence[str]
    notes: Sequence[str]


def make_plan(
    bids_dir: Path,
    study: StudySource | None = None,
    *,
    derivatives: Sequence[Path] = (),
    participant_labels: Sequence[str] = (),
    filters: Mapping[str, Any] | None = None,
    filter_file: Path | None = None,
    seed: int | None = None,
    group: bool = True,
) -> Plan:
    """Check the study against the dataset, and list the work.

    ``filters`` and ``filter_file`` override keys of ``[data]``, and so are part of the study.
    ``participant_labels`` only says whose work is planned. With ``group``, they are the cohort.
    Without ``group``, a study that has no ``[design]`` and no usable obvious one is planned with
    none: every selected scan is preprocessed, and nothing is compared.
    """
    dataset = Dataset(bids_dir)
    derived = derived_datasets(bids_dir, derivatives)
    loaded = _load(dataset, study, derived if derivatives else [], group)
    loaded = start.with_folders(dataset, loaded, study is not None, derivatives, derived)
    files = start.curve_files(dataset, loaded, study is not None, derivatives, derived)
    overrides = read_filter_file(filter_file, loaded.modality) if filter_file else {}
    loaded = _override(loaded, {**overrides, **(filters or {})}, seed)

    if folders := open_folders(dataset, derived, loaded):
        images = [image for folder in folders.values() for image in folder.images]
        found = combined_scans(dataset := Combined(bids_dir), loaded.modality, images)
    else:
        found = pet_curves.find_scans(dataset, files) if files else dataset.scans(loaded.modality)
    if not found:
        raise InputError(*explain_no_scans(dataset, [loaded.modality]))
    notes = check_table_ids(dataset, loaded)
    if group or not participant_labels:
        notes += describe_undiscovered_scans(dataset, found)
    scans, excluded = select(dataset, found, loaded.data)
    labels = _asked_for(participant_labels, found)
    curve_notes: list[str] = []
    if files and "tacs" not in loaded.steps:
        take_all = study is None or loaded.preset is not None
        tacs, curve_notes = pet_curves.curve_sets(derived, files, loaded, take_all)
        loaded = loaded.from_curves(tacs)
    inputs = _Inputs(
        dataset,
        derivatives,
        derived,
        folders,
        files,
        found,
        scans,
        excluded,
        labels,
        participant_labels,
        [*curve_notes, *notes],
    )
    if loaded.design:
        return _build_plan(inputs, loaded, group)
    if group:
        return _build_plan(inputs, _add_obvious_design(inputs, loaded), group)
    return _plan_with_optional_design(inputs, loaded)


def _add_obvious_design(inputs: _Inputs, study: Study) -> Study:
    if study.modality == "pet":
        design = pet.obvious_design(inputs.scans)
    else:
        design = bold.obvious_design(inputs.dataset, study, inputs.scans)
    return study.model_copy(update={"design": design})


def _plan_with_optional_design(inputs: _Inputs, study: Study) -> Plan:
    """The participant level: with the obvious design if it can be planned, or else with none."""
    try:
        plan = _build_plan(inputs, _add_obvious_design(inputs, study), group=False)
        if plan.participants:
            return plan
        reasons = tuple(f"{name}: {reason}." for name, reason in plan.cohort.excluded.items())
    except InputError as error:
        reasons = error.args
    # Faults of the images and sidecars do not depend on the design, and are raised again here.
    plan = _build_plan(inputs, study, group=False)
    note = " ".join(["No comparison was planned, and the group level needs one.", *reasons[:3]])
    return replace(plan, cohort=replace(plan.cohort, notes=(note, *plan.cohort.notes)))


def _build_plan(inputs: _Inputs, loaded: Study, group: bool) -> Plan:
    dataset, derived, folders = inputs.dataset, inputs.derived, inputs.folders
    labels, excluded = inputs.labels, dict(inputs.excluded)
    scans = as_acquired(dataset, loaded, inputs.scans)
    loaded = spelt_out(loaded, design_optional=not group)
    loaded, unit_notes = resolve_bids_unit(dataset, loaded, scans)
    options = {
        step: [credited(choice, dataset, derived) for choice in own]
        for step, own in step_options(loaded).items()
    }
    if folders:
        options[next(step for step in options if step.name == "preprocessed")] = list(folders)
        loaded = loaded.from_preprocessed(loaded.steps["preprocessed"])
    pipelines = list_pipelines(loaded, options)
    weights = weights_of(loaded, options, pipelines)

    if folders:
        work = _plan_folders(folders, derived, loaded, pipelines, scans, labels)
    elif inputs.curve_files:
        by_folder = pet_curves.files_by_folder(dataset, derived, choices_of(pipelines, "tacs"))
        source = pet_curves.FromCurves(by_folder, loaded, pipelines)
        work = _plan_pet(dataset, loaded, pipelines, scans, labels, source)
    else:
        start.refuse_columns(pipelines)
        work = _plan_images(dataset, derived, loaded, pipelines, scans, labels)
        work.notes.extend(start.unused_notes(loaded, inputs.derivatives, derived))
    joined_runs = {run.scan for scan in scans for run in scan.runs} - {scan.scan for scan in scans}
    known_scans = [*scans, *(scan for scan in inputs.dataset_scans if scan.scan not in joined_runs)]
    participants = attach_overrides(loaded, pipelines, known_scans, work.participants)
    identity = dataset.read_identity()
    participants = [participant.with_dataset(identity) for participant in participants]
    check_name_lengths((scan.name for p in participants for scan in p.scans), options)
    samples, notes, override_texts = work.samples, work.notes, describe_overrides(participants)
    if loaded.design:
        check_distinct_acquisitions(participants, samples)
    if loaded.design and samples:
        # A job for some participants reports the order, and the fingerprint, of the whole study.
        is_partial = not group and inputs.requested_labels
        all_samples = classify(dataset, loaded, scans)[0] if is_partial else samples
        ordered = add_bids_session_order(dataset, loaded.design, all_samples, scans)
        orders = {scan: sample.order for sample in ordered for scan in sample.scans}
        samples = [replace(sample, order=orders.get(sample.scans[0])) for sample in samples]
    if group and samples:
        try_models(loaded, samples, work.models)

    several = [p.t1w for p in participants if p.t1w and len(dataset.anatomical(p.label)) > 1]
    if not folders and (chosen := [t1w.name for t1w in several]):
        notes.append(f"Of several T1w images, these were used: {', '.join(chosen)}.")
    notes += input_notes(dataset, loaded, scans, participants, samples) + override_texts
    notes += [*unit_notes, *inputs.notes]
    omitted = find_omitted_participants(dataset, loaded, inputs.dataset_scans, scans, excluded)
    for name, reason in omitted.items():
        if not inputs.requested_labels or name.removeprefix("sub-") in labels:
            excluded.setdefault(name, reason)
    for name, reason in work.left_out.items():
        if name.partition("_")[0].removeprefix("sub-") in labels:
            excluded.setdefault(name, reason)
    if not participants and (group or not inputs.requested_labels):
        # The reasons that planning found come first, as callers truncate the list.
        names = sorted(excluded, key=lambda name: name not in work.left_out)
        raise InputError("No participant is left.", *(f"{n}: {excluded[n]}." for n in names))
    keys = {participant.label: participant.key for participant in participants}
    excluded = dict(sorted(excluded.items()))
    cohort = Cohort(loaded, pipelines, keys, excluded, tuple(notes), tuple(samples), weights)
    cohort = replace(cohort, input_methods=(*input_methods(participants), *override_texts))
    cohort = replace(cohort, units=read_series_units(dataset, loaded, scans))
    if loaded.of_series and not group and inputs.requested_labels:
        level = loaded.inference.level or get_default_level(len(by_participant(scans)))
        inference = loaded.inference.model_copy(update={"level": level})
        cohort = replace(cohort, study=loaded.model_copy(update={"inference": inference}))
    if group and inputs.requested_labels:
        cohort = replace(cohort, selection=(("sub", tuple(sorted(labels))),))
    return Plan(cohort, tuple(participants))


def _plan_images(
    dataset: Dataset,
    derived: Sequence[Path],
    study: Study,
    pipelines: Sequence[Pipeline],
    scans: Sequence[Name],
    labels: set[str],
) -> _Work:
    if study.modality == "bold":
        work = _plan_bold(dataset, study, pipelines, scans, labels)
    else:
        source = FromImages(dataset, derived, study, pipelines)
        work = _plan_pet(dataset, study, pipelines, scans, labels, source)
    participants, notes = resolve_geometry(work.participants, pipelines, study.data)
    return replace(work, participants=participants, notes=[*work.notes, *notes])


def _plan_folders(
    folders: Folders,
    derived: Sequence[Path],
    study: Study,
    pipelines: Sequence[Pipeline],
    scans: Sequence[Name],
    labels: set[str],
) -> _Work:
    """Each folder's images are planned as raw ones are, with the pipelines that start from them."""
    folders = {choice: folders[choice] for choice in choices_of(pipelines, "preprocessed")}
    used = {scan.scan for scan in scans if scan.entities["sub"] in labels}
    if study.design and not study.of_series:
        samples, _ = classify(next(iter(folders.values())), study, scans)
        used &= {name for sample in samples for name in sample.scans}
    problems, works, views = Problems(), [], {}
    for choice, images in preprocessed.counterparts(folders, scans, used).items():
        own = [pipeline for pipeline in pipelines if pipeline["preprocessed"] == choice]
        with problems.collect(choice.label if len(folders) > 1 else None):
            works.append(_plan_images(folders[choice], derived, study, own, images, labels))
            planned = works[-1].participants
            views[choice] = preprocessed.views_of(planned, choice, folders[choice], own, study.data)
    problems.raise_any()
    notes = [choice.methods for choice in folders] + [n for work in works for n in work.notes]
    return replace(
        works[0],
        participants=preprocessed.joined(views),
        models=[model for work in works for model in work.models],
        notes=list(dict.fromkeys(notes)),
    )


def _plan_bold(
    dataset: Dataset,
    study: Study,
    pipelines: Sequence[Pipeline],
    scans: Sequence[Name],
    labels: set[str],
) -> _Work:
    if not study.design:
        return _Work(bold_scans.plan_unlabeled_runs(dataset, study, pipelines, scans, labels), {})
    if not study.of_series:
        planned, samples, left_out = bold_scans.plan_participants(
            dataset, study, pipelines, scans, labels
        )
        counts = map(bold_scans.feature_count, planned[:1])
        return _Work(planned, left_out, samples, [(p.model, n) for n in counts for p in pipelines])
    problems, present = Problems(), [label for label in by_participant(scans) if label in labels]
    with problems.collect():
        regions = bold_scans.regions_of(study)
    with problems.collect():
        bold.check_scans(study, scans)
        participants, left_out = bold.plan_participants(dataset, study, pipelines, scans, present)
    problems.raise_any()
    return _Work([replace(own, regions=regions) for own in participants], left_out)


def _plan_pet(
    dataset: Dataset,
    study: Study,
    pipelines: Sequence[Pipeline],
    scans: Sequence[Name],
    labels: set[str],
    source: Source,
) -> _Work:
    samples: list[Sample] = []
    left_out: dict[str, str] = {}
    if study.design:
        samples, left_out = classify(dataset, study, scans)
        used = {name for sample in samples for name in sample.scans}
        scans = [scan for scan in scans if scan.scan in used]
    else:
        require_distinct_scans(study, [scan for scan in scans if scan.entities["sub"] in labels])
    participants, models, notes = pet.plan_participants(
        dataset, study, pipelines, scans, labels, source, samples
    )
    samples = [s for s in samples if s.participant.removeprefix("sub-") in labels]
    return _Work(participants, left_out, samples, models, notes)


def _load(
    dataset: Dataset, source: StudySource | None, derivatives: Sequence[Path], group: bool
) -> Study:
    if source is None:
        curves = {"pet": find_curve_files(derivatives)}
        found = [
            name
            for name in ("bold", "pet")
            if dataset.scans(name) or curves.get(name) or folders_with_images(derivatives, name)
        ]
        if not found:
            raise InputError(*explain_no_scans(dataset, ["bold", "pet"]))
        if len(found) > 1:
            raise InputError(
                f"{dataset.root} has both BOLD and PET. Give --study a file with "
                'modality = "bold" or modality = "pet".'
            )
        source = packaged(f"default-{found[0]}")
    problems = Problems()
    with problems.collect("The study" if isinstance(source, Mapping) else source):
        study = load_study(source)
        if study.modality == "table":
            raise InputError('modality = "table" is for the command prepsig test.')
        study = resolve_events_column(dataset, study)
        step_options(spelt_out(study, design_optional=not group))
    problems.raise_any()
    return study


def _override(study: Study, filters: Mapping[str, Any], seed: int | None) -> Study:
    """With the caller's filters and seed."""
    written = study.model_dump()
    replaced = {LONG_NAMES.get(key, key) for key in filters}
    kept = {k: v for k, v in written["data"].items() if LONG_NAMES.get(k, k) not in replaced}
    written["data"] = kept | dict(filters)
    if seed is not None:
        written["inference"]["seed"] = seed
    try:
        return Study.model_validate(written)
    except ValidationError as error:
        raise InputError(*explain(error, Study)) from error


def _asked_for(written: Sequence[str], scans: Sequence[Name]) -> set[str]:
    known = {scan.entities["sub"] for scan in scans}
    labels = {label.removeprefix("sub-") for label in written}
    if unknown := sorted(labels - known):
        raise InputError(*(f"There is no participant '{n}'. {suggest(n, known)}" for n in unknown))
    return labels or known
