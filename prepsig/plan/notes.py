"""What was unusual about the input and how it was handled, for the log, summary and report."""

from collections.abc import Iterator, Sequence

from prepsig.bids.bold import BoldRun
from prepsig.bids.dataset import Dataset
from prepsig.bids.events import count_untimed_events
from prepsig.bids.names import Name
from prepsig.bids.pet import PetImage
from prepsig.bids.tacs import PetScan
from prepsig.errors import MAX_LISTED_NAMES, some_of
from prepsig.plan.bold_runs import get_event_settings
from prepsig.plan.order import describe_session_order
from prepsig.plan.types import BoldParticipant, Participant, PetParticipant, Sample
from prepsig.study.schema import Study


def _said(text: str, names: Sequence[str]) -> list[str]:
    return [f"{text}: {some_of(names, MAX_LISTED_NAMES)}."] if names else []


def input_notes(
    dataset: Dataset,
    study: Study,
    scans: Sequence[Name],
    participants: Sequence[Participant],
    samples: Sequence[Sample],
) -> list[str]:
    """Of the ``scans`` that the ``participants`` use."""
    named = {scan.scan: scan for scan in scans}
    notes = describe_session_order(study.design, samples) if study.design else []
    if study.modality == "pet":
        pet = [
            scan for own in participants if isinstance(own, PetParticipant) for scan in own.scans
        ]
        joined = [_joined(scan) for scan in pet if scan.timing.runs]
        return notes + _said("The runs of one injection were joined into one scan", joined)
    runs = [run for own in participants for run in own.scans if isinstance(run, BoldRun)]
    dropped = [f"{run.name} ({run.dropped})" for run in runs if run.dropped]
    notes += _said(
        "Non-steady-state volumes were dropped from the start, in every pipeline", dropped
    )
    notes += _said(
        "Volumes without data (constant, repeated or only noise) were dropped from the end",
        [f"{run.name} ({run.trailing_count})" for run in runs if run.trailing_count],
    )
    notes += _said(
        "Outer slices that are constant in some volumes were removed from the brain mask",
        [f"{run.name} ({len(run.edge_slices)})" for run in runs if run.edge_slices],
    )
    notes += _said(
        "Sidecar values were converted from milliseconds or, if 0, taken from the header",
        [f"{run.name} ({', '.join(run.corrected_keys)})" for run in runs if run.corrected_keys],
    )
    if study.design and (study.of_series or study.design.contrast):
        notes += _of_events(dataset, study, [named[run.name] for run in runs])
    notes += _said(
        "These runs lack a class, and were used in splits that have every class on both sides",
        [*_lacking_a_class(participants)],
    )
    raw = "preprocessed" not in study.steps
    if raw and any(dataset.has_field_maps(own.label) for own in participants):
        notes.append(
            "prepsig did not use the field maps, and corrects no distortion. For that, start from "
            "fMRIPrep's output."
        )
    return notes


def _joined(scan: PetScan | PetImage) -> str:
    last = scan.timing.gains[-1]
    scaled = "" if last == 1 or scan.timing.decayed else f", the last scaled by {last:.4g}"
    return f"{scan.name} ({len(scan.timing.runs)} runs{scaled})"


def _of_events(dataset: Dataset, study: Study, scans: Sequence[Name]) -> list[str]:
    settings = get_event_settings(study)
    counts = {scan.scan: count_untimed_events(dataset, scan, settings) for scan in scans}
    texts = (
        "Events with a duration of 0 or n/a were taken as impulses",
        "Events with an onset of n/a were not used",
    )
    return [
        note
        for kind, text in enumerate(texts)
        for note in _said(
            text, [f"{name} ({own[kind]})" for name, own in counts.items() if own[kind]]
        )
    ]


def _lacking_a_class(participants: Sequence[Participant]) -> Iterator[str]:
    for own in participants:
        if isinstance(own, BoldParticipant):
            yield from (own.scans[s.run].name for s in own.segments if len({*s.labels}) < s.classes)
