"""The likeliest study of a dataset that suits it and that the planner accepts."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from random import Random

from prepsig.bids.dataset import Dataset
from prepsig.bids.derivatives import derived_datasets
from prepsig.bids.images import EXTENSIONS
from prepsig.bids.injections import join_runs
from prepsig.bids.inventory import explain_no_scans
from prepsig.bids.names import Name
from prepsig.bids.preprocessed import combined_scans, find_images
from prepsig.bids.tacs import find_curve_files
from prepsig.errors import InputError, some_of, suggest
from prepsig.plan.folders import folders_with_images, has_raw_images
from prepsig.plan.omissions import describe_misspelled_ids
from prepsig.plan.pet_curves import find_scans
from prepsig.plan.planner import make_plan
from prepsig.plan.reach import group_ties
from prepsig.plan.types import Plan
from prepsig.starter import multiverses, suitability
from prepsig.starter.comparisons import Comparison, find_comparisons
from prepsig.starter.conditions import Priority
from prepsig.starter.draft import Draft, part
from prepsig.starter.selections import Selection, get_participant_labels, list_selections
from prepsig.starter.tracers import classify_tracer
from prepsig.stats.corrections import ALPHA
from prepsig.study.schema import PRESETS, packaged

_MAX_TRIED, _MAX_OFFERED, _SAMPLED_PARTICIPANTS, _MAX_REASONS = 12, 12, 4, 3
_MODALITIES = ("bold", "pet")


class UnfinishedStudyError(InputError):
    """No study is ready to run. ``draft`` is the likeliest one, for the user to edit."""

    def __init__(self, draft: Draft, *problems: str) -> None:
        super().__init__(*problems)
        self.draft = draft


@dataclass(frozen=True)
class _Attempt:
    """A draft with its ``plan``, or with the ``problems`` for which it has none."""

    draft: Draft
    plan: Plan | None = None
    problems: Sequence[str] = ()


def _is_testable(plan: Plan) -> bool:
    return bool(group_ties(plan.cohort, plan.participants).mean() <= ALPHA)


def _summarize(problems: Sequence[str]) -> str:
    """Problems that differ only in the participant or scan that they start with are joined."""
    subjects: dict[str, list[str]] = {}
    for problem in problems:
        subject, _, reason = problem.partition(": ")
        has_subject = reason and subject.startswith("sub-")
        subjects.setdefault(reason if has_subject else problem, []).extend(
            [subject] if has_subject else []
        )
    lines = [f"{some_of(own, 3)}: {why}" if own else why for why, own in subjects.items()]
    more = f" (and {len(lines) - _MAX_REASONS} more problems)" if lines[_MAX_REASONS:] else ""
    return " ".join(lines[:_MAX_REASONS]) + more


@dataclass
class _Search:
    """``refusals`` has the attempts that failed, each with a description, the likeliest first."""

    dataset: Dataset
    derivatives: Sequence[Path]
    preset: str | None
    refusals: list[tuple[str, _Attempt]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.derived = derived_datasets(self.dataset.root, self.derivatives)
        self.curves = find_curve_files(self.derived)

    def _folders(self, modality: str) -> list[str]:
        """Of preprocessed images, if the planner would start from them."""
        raw = has_raw_images(self.dataset, modality) and (self.preset or not self.derivatives)
        return [] if raw else folders_with_images(self.derived, modality)

    def scans(self, modality: str) -> list[Name]:
        if modality == "bold" and self._folders(modality):
            images = [own for root in self.derived for own in find_images(root, modality)]
            scans = combined_scans(self.dataset, modality, images)
        elif modality == "bold":
            scans = self.dataset.scans("bold")
        else:
            scans = find_scans(self.dataset, self.curves)
        ignored_paths = {scan.path for scan in self.dataset.ignored(scans)}
        return [scan for scan in scans if scan.path not in ignored_paths]

    def _try_draft(self, draft: Draft, *labels: str) -> _Attempt:
        try:
            plan = make_plan(
                self.dataset.root,
                tomllib.loads(draft.text),
                derivatives=self.derivatives,
                participant_labels=labels,
                group=not labels,
            )
        except tomllib.TOMLDecodeError:
            return _Attempt(draft, problems=["A name in the dataset is not in UTF-8. Rename it."])
        except InputError as error:
            return _Attempt(draft, problems=error.args)
        return _Attempt(draft, plan)

    def _format_reason(self, problems: Sequence[str]) -> str:
        reasons = [problem.partition(" To leave ")[0] for problem in problems]
        return _summarize(reasons).replace(f"{self.dataset.root}/", "")

    def _list_multiverses(self, comparison: Comparison) -> tuple[list[Draft], list[str]]:
        """The drafts to try, and why none of them would suit the data."""
        dataset, scans, preset = self.dataset, comparison.scans, self.preset
        problems = [*suitability.find_uncorrected_images(dataset, scans)]
        mismatches = [*suitability.find_anatomy_mismatches(dataset, scans)]
        if scans[0].suffix == "bold":
            if folders := self._folders("bold"):
                drafts = [*multiverses.of_folders(folders, comparison)]
            else:
                drafts = [*multiverses.of_bold(dataset, comparison, preset)]
            if comparison.of_series and not preset:  # uses no template
                return [own | part("steps", *mismatches) for own in drafts], problems
            return drafts, problems + mismatches
        tracer = classify_tracer(dataset, scans)
        problems += [] if tracer.is_supported else [tracer.description]
        notes = part("steps", tracer.description if tracer.is_supported else "")
        notes |= part("steps", suitability.describe_unused_blood(dataset, scans))
        curves = [*multiverses.of_curves(self.curves, scans, preset, tracer)] if self.curves else []
        has_images = any(s.extension in EXTENSIONS and s.path.exists() for s in scans)
        if folders := self._folders("pet"):
            drafts = [*curves, *multiverses.of_pet_folders(folders, preset, tracer)]
        elif curves and (mismatches or not has_images):
            drafts, mismatches = curves, []
        else:
            images = [*multiverses.of_images(self.derived, scans, preset, tracer)]
            note = "There are regional curves too. To start from them, give their folder with -d."
            images = [own | part("steps", note if curves else "") for own in images]
            # As in the planner, curves go before images only if their directory was given.
            drafts = curves + images if self.derivatives else images + curves
        return [notes | draft for draft in drafts], mismatches + problems

    def _try_drafts(
        self, drafts: Sequence[Draft], comparison: Comparison, excluded: Mapping[str, str]
    ) -> _Attempt:
        """The first that can be planned. The drafts are ordered from the most demanding."""
        count = len(comparison.participant_labels) - len(excluded)
        with_distance = len(comparison.design.get("classes", ())) == 2 and not self.preset
        evaluations = (
            [Draft()] if comparison.of_series else multiverses.evaluations(count, with_distance)
        )
        note = "These participants cannot be used as they are."
        exclusion = part("data", note, exclude=excluded) if excluded else Draft()
        failures: list[_Attempt] = []
        for evaluation, draft in product(evaluations, drafts):
            attempt = self._try_draft(draft | evaluation | exclusion)
            if attempt.plan and failures:
                note = f"Other options were refused: {self._format_reason(failures[0].problems)}"
                return _Attempt(attempt.draft | part("steps", note), attempt.plan)
            if attempt.plan:
                return attempt
            failures.append(attempt)
        # A problem that no fallback removes is the cause; the others belong to one draft.
        last_problems = failures[-1].problems
        common = [p for p in last_problems if all(p in own.problems for own in failures)]
        problems = common or [*dict.fromkeys([*failures[0].problems, *last_problems])]
        draft = min(failures, key=lambda failure: len(failure.problems)).draft
        return _Attempt(draft, problems=problems)

    def _find_unusable_participants(self, draft: Draft, labels: Sequence[str]) -> dict[str, str]:
        """Why each of a minority is refused on their own. If most are, the study is at fault."""
        reasons = {}
        for count, label in enumerate(Random(0).sample(labels, len(labels)), 1):
            if problems := self._try_draft(draft, label).problems:
                reasons[f"sub-{label}"] = self._format_reason(problems[:1])
            if 2 * len(reasons) > len(labels) or len(reasons) == count == _SAMPLED_PARTICIPANTS:
                return {}
        return dict(sorted(reasons.items()))

    def _try_comparison(self, head: Draft, comparison: Comparison) -> _Attempt:
        """Options are given up before participants are."""
        drafts, problems = self._list_multiverses(comparison)
        drafts = [head | draft for draft in drafts]
        attempt = self._try_drafts(drafts, comparison, {})
        if problems:
            return _Attempt(attempt.draft, problems=[*problems, *attempt.problems])
        labels = sorted(comparison.participant_labels)
        remaining_problems: list[str] = []
        for draft in [] if attempt.plan else drafts:
            if excluded := self._find_unusable_participants(draft, labels):
                if (reduced := self._try_drafts([draft], comparison, excluded)).plan:
                    return reduced
                reason = self._format_reason(reduced.problems)
                remaining_problems = [f"Without {some_of(excluded, 3)}: {reason}"]
        return replace(attempt, problems=[*attempt.problems, *remaining_problems])

    def _add_refusals(self, attempt: _Attempt) -> _Attempt:
        reasons: dict[str, str] = {}
        for description, refusal in self.refusals:
            reasons.setdefault(self._format_reason(refusal.problems), description)
        notes = [f"A likelier study was refused: {own}. {why}" for why, own in reasons.items()]
        return _Attempt(part("", *notes[:_MAX_REASONS]) | attempt.draft, attempt.plan)

    def _draft_without_design(
        self, head: Draft, selection: Selection, problems: Sequence[str]
    ) -> _Attempt:
        scans, labels = selection.scans, get_participant_labels(selection.scans)
        reason = (
            f"The {scans[0].suffix.upper()} scans offer nothing to compare: no two of the "
            f"{len(labels)} participants share two sessions, and participants.tsv has no column of "
            "groups or scores for them. Add one, and name it as the [design] target."
        )
        if problems:
            reason = (
                "Without conditions, a study needs two sessions of the same participants, or a "
                "column of groups in participants.tsv. The dataset has neither."
            )
        if len(labels) == 1:
            reason = (
                f"Only sub-{min(labels)} has {scans[0].suffix.upper()} scans, and a comparison of "
                "scans needs several participants. The participant level needs no [design]."
            )
        empty = Comparison(Priority.INCIDENTAL_COLUMN, {}, {}, scans, Draft())
        drafts, mismatches = self._list_multiverses(empty)
        example = "  [design]", '  target = "group"', '  classes = ["control", "patient"]'
        draft = head | selection.draft | drafts[0] | part("", "For example:", *example)
        reasons = describe_misspelled_ids(self.dataset) or [reason]
        scan_problems = self._try_draft(draft, min(labels)).problems
        return _Attempt(draft, problems=[*mismatches, *problems, *reasons, *scan_problems])

    def find_study(self, head: Draft, modality: str) -> _Attempt | None:
        """Conditions that could never be significant give way to others that could."""
        scans = self.scans(modality)
        selections = list_selections(
            self.dataset, join_runs(self.dataset, scans) if modality == "pet" else scans
        )
        candidates = find_comparisons(self.dataset, selections)
        offered, untestable = candidates.comparisons, None
        if not offered:
            selection = max(selections, key=lambda own: len(own.scans))
            attempt = self._draft_without_design(head, selection, candidates.problems)
            self.refusals.append((f'modality = "{modality}"', attempt))
        head |= part("", *candidates.problems[:_MAX_REASONS])
        for comparison in offered[:_MAX_TRIED]:
            if untestable and not comparison.of_series:
                break
            attempt = self._try_comparison(head | _write_design(comparison, offered), comparison)
            if attempt.plan and (not comparison.of_series or _is_testable(attempt.plan)):
                return self._add_refusals(attempt)
            if attempt.plan:
                untestable = untestable or self._add_refusals(attempt)
                problem = f"It has too few blocks or runs to reach p <= {ALPHA}."
                attempt = _Attempt(attempt.draft, problems=[problem])
            self.refusals.append((str(comparison), attempt))
        return untestable


def _write_design(chosen: Comparison, offered: Sequence[Comparison]) -> Draft:
    notes = ["This comparison is a guess: make it the one that you mean to test."]
    if others := [f"  {own}" for own in offered if own is not chosen][:_MAX_OFFERED]:
        notes += ["The dataset also offers these (with so many participants):", *others]
    return chosen.draft | part("data", **chosen.data) | part("design", *notes, **chosen.design)


def _write_unit(plan: Plan) -> Draft:
    design = plan.cohort.study.design
    if design is None or design.cluster_column is None:
        return Draft()
    note = f"Participants with one {design.unit} are related, and count as one independent unit."
    return part("design", note, unit=design.cluster_column)


def start_study(
    bids_dir: Path,
    derivatives: Sequence[Path] = (),
    preset: str | None = None,
    modality: str | None = None,
) -> tuple[Draft, Plan]:
    """Find the likeliest study of a dataset.

    Raises
    ------
    UnfinishedStudyError
        If the dataset has scans, but no study both suits them and can be planned.
    """
    if preset not in (None, *PRESETS):
        raise InputError(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    search = _Search(Dataset(bids_dir), derivatives, preset)
    present = [own for own in _MODALITIES if search.scans(own)]
    modality = modality or (packaged(preset)["modality"] if preset else None)
    if not (requested := [own for own in present if modality in (None, own)]):
        raise InputError(*explain_no_scans(search.dataset, [modality] if modality else _MODALITIES))
    for own in requested:
        notes = [
            f"The dataset also has {other.upper()}. For that, run init with --modality {other}."
            for other in present
            if other != own
        ]
        head = part("", *notes, modality=own, **{"preset": preset} if preset else {})
        try:
            attempt = search.find_study(head, own)
        except InputError as error:  # an unreadable table or sidecar
            raise UnfinishedStudyError(head, *error.args) from error
        if attempt and attempt.plan:
            return attempt.draft | _write_unit(attempt.plan), attempt.plan
    _, likeliest = search.refusals[0]
    raise UnfinishedStudyError(likeliest.draft, *likeliest.problems)
