"""What planning hands to the graph: paths and values, with nothing left to look up."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from prepsig import fingerprint
from prepsig.arrays import Ints
from prepsig.bids.anat import T1w
from prepsig.bids.bold import BoldRun
from prepsig.bids.dataset import DatasetIdentity
from prepsig.bids.labels import LabelFiles
from prepsig.bids.pet import PetImage
from prepsig.bids.tacs import PetScan
from prepsig.bold.blocks import Segment
from prepsig.bold.events import Event
from prepsig.bold.features import Contrast, edge_names
from prepsig.bold.relabelling import DrawSettings
from prepsig.fingerprint import Shared
from prepsig.pet.time_window import TimeWindow
from prepsig.stats.clusters import encode_units
from prepsig.stats.group import get_default_level
from prepsig.study.pipelines import Pipeline
from prepsig.study.schema import Pet, Study
from prepsig.study.transforms import TransformOverrides

FEWEST_SERIES = 3
"""Regions of a design within time series. Maps of fewer always correlate perfectly."""


class SampleOrder(NamedTuple):
    """A sample's session index from 0, or -1 if unknown, and the column that gave it.

    ``status`` is "constant" or "unknown" as in ``SessionOrder``. An order that varies is
    "adjusted" automatically, "declared" as a covariate by the study, or "disabled".
    """

    status: str
    source: str
    position: int


@dataclass(frozen=True)
class Sample:
    """A row of the features, which is the mean of its ``scans``.

    ``target`` is a value, or the number of a class. A covariate is a number or names a level.
    ``unit`` names the participant's cluster, if any. ``member`` names the person where
    ``participant`` is itself a cluster.
    """

    participant: str
    scans: tuple[str, ...]
    session: str
    target: float
    covariates: tuple[float | str, ...] = ()
    block: str = ""
    unit: str | None = None
    member: str = ""
    order: SampleOrder | None = None

    @classmethod
    def of(cls, parts: Sequence["Sample"]) -> "Sample":
        covariates = tuple(
            own[0] if len(set(own)) == 1 or isinstance(own[0], str) else fmean(own)
            for own in zip(*(part.covariates for part in parts), strict=True)
        )
        scans = tuple(scan for part in parts for scan in part.scans)
        return replace(parts[0], scans=scans, covariates=covariates)


def _encode_in_order(keys: Sequence[Hashable]) -> Ints:
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return np.array([codes[key] for key in keys], int)


def encode_people(samples: Sequence[Sample]) -> Ints:
    """Number the samples' people from 0, in the order of their first samples."""
    return _encode_in_order([(sample.participant, sample.member) for sample in samples])


def encode_sample_units(samples: Sequence[Sample]) -> Ints:
    """Number the samples' independent units from 0: their clusters, or else their participants."""
    names = [sample.participant for sample in samples]
    units = [sample.unit for sample in samples]
    return encode_units(_encode_in_order(names), units, list(dict.fromkeys(names)))


@dataclass(frozen=True)
class Segmented(Shared):
    """What the temporal steps know of a participant."""

    scans: tuple[BoldRun, ...]
    segments: tuple[Segment, ...]

    @cached_property
    def key(self) -> str:
        return fingerprint.of_values([run.key for run in self.scans], self.segments)


@dataclass(frozen=True)
class _Participant(Shared):
    """As the ``preprocessed`` option with the key ``source`` shows them, and as ``others`` do."""

    label: str
    source: str = field(default="", kw_only=True)
    others: tuple[Self, ...] = field(default=(), kw_only=True)
    transforms: TransformOverrides | None = field(default=None, kw_only=True)
    dataset: DatasetIdentity = field(default=DatasetIdentity("", ""), kw_only=True)

    @property
    def views(self) -> tuple[Self, ...]:
        return (replace(self, others=()), *self.others) if self.others else (self,)

    @cached_property
    def key(self) -> str:
        """Of all that the results depend on besides the pipeline. No path is in it.

        Each derivative has its own part, so that adding or changing one leaves the others' results.
        """
        return "+".join(part for view in self.views for part in view._parts())

    def with_dataset(self, dataset: DatasetIdentity) -> Self:
        others = tuple(view.with_dataset(dataset) for view in self.others)
        return replace(self, dataset=dataset, others=others)

    @property
    def source_record(self) -> dict[str, Any]:
        """The dataset and the scans' fingerprints. Unlike ``key``, no code or setting is in it."""
        scans = {
            f"{name} {view.source}".strip(): content
            for view in self.views
            for name, content in view._list_contents()
        }
        return self.dataset._asdict() | {"scans": scans}

    def _list_contents(self) -> Iterator[tuple[str, str]]:
        raise NotImplementedError

    def inputs(self, pipeline: Pipeline) -> str:
        """The part of the key that a pipeline of this view depends on."""
        return self._parts()[0]

    def _parts(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class _WithRuns(_Participant):
    scans: tuple[BoldRun, ...]
    segments: tuple[Segment, ...]

    @property
    def segmented(self) -> Segmented:
        return Segmented(self.scans, self.segments)

    def _list_contents(self) -> Iterator[tuple[str, str]]:
        return ((run.name, run.content) for run in self.scans)

    def _key(self, t1w: T1w | None, *design: object) -> str:
        inputs = self.source, self.segmented.key, t1w and t1w.content, self.transforms
        return fingerprint.of_values(fingerprint.of_package(), *inputs, design)


@dataclass(frozen=True)
class BoldParticipant(_WithRuns):
    """Of a design within time series, which are those of voxels or else of ``regions``."""

    draw: DrawSettings
    t1w: T1w | None = None
    regions: tuple[str, ...] = ()
    runs_apart: ClassVar[bool] = False

    def _parts(self) -> list[str]:
        return [self._key(self.t1w, self.draw, self.regions)]


@dataclass(frozen=True)
class ScanParticipant(_WithRuns):
    """Of a design whose samples are BOLD scans. Each run is one segment, and has its ``events``.

    The features are the ``contrast`` in voxels or in ``regions``; without one, their connectivity.
    """

    events: tuple[tuple[Event, ...], ...]
    contrast: Contrast | None
    t1w: T1w | None
    regions: tuple[str, ...]
    runs_apart: ClassVar[bool] = True

    def _parts(self) -> list[str]:
        return [self._key(self.t1w, self.events, self.contrast, self.regions)]

    @property
    def feature_names(self) -> list[str]:
        """None for voxels."""
        return list(self.regions) if self.contrast else edge_names(self.regions)


@dataclass(frozen=True)
class UnlabeledParticipant(_WithRuns):
    """Of a BOLD study without a design: each run is preprocessed on its own, and not evaluated."""

    t1w: T1w | None
    regions: tuple[str, ...]
    runs_apart: ClassVar[bool] = True

    def _parts(self) -> list[str]:
        return [self._key(self.t1w, "no design", self.regions)]


@dataclass(frozen=True)
class PetParticipant(_Participant):
    """``window`` is the time that all scans of the study share. With none, each uses its own."""

    scans: tuple[PetScan | PetImage, ...]
    patterns: Pet
    t1w: T1w | None = None
    label_files: LabelFiles | None = None
    window: TimeWindow | None = None

    @cached_property
    def _keys(self) -> dict[object, str]:
        """By the curves or labels that are read. A user's option may read all the curves."""
        images = [scan.content for scan in self.scans if isinstance(scan, PetImage)]
        timings = [(scan.name, scan.timing) for scan in self.scans]
        shared = self.source, timings, images, self.t1w and self.t1w.content, self.patterns
        read: dict[object, list[object]] = {None: []}
        for scan in (scan for scan in self.scans if isinstance(scan, PetScan)):
            for file in scan.files:
                read.setdefault((file.entities, file.folder), []).append(file.content)
                read[None].append((file.entities, file.folder, file.content))
        for labels in self.label_files.files if self.label_files else ():
            read[labels.desc, labels.folder] = [labels.names, labels.content]
        common = fingerprint.of_values(
            fingerprint.of_package(), shared, self.window, self.transforms
        )
        return {name: fingerprint.of_values(common, name, own) for name, own in read.items()}

    def inputs(self, pipeline: Pipeline) -> str:
        choice = pipeline.get("tacs") or pipeline["delineation"]
        if not (choice.is_built_in("table") or choice.is_built_in("labels")):
            return self._keys[None]
        given = dict(choice.parameters)
        return self._keys[given["entities" if choice.step == "tacs" else "desc"], given["folder"]]

    def _parts(self) -> list[str]:
        return list(self._keys.values())

    def _list_contents(self) -> Iterator[tuple[str, str]]:
        for scan in self.scans:
            if isinstance(scan, PetImage):
                yield scan.name, scan.content
            else:
                yield from ((f"{scan.name} {file.entities}", file.content) for file in scan.files)


Participant = BoldParticipant | ScanParticipant | UnlabeledParticipant | PetParticipant


@dataclass(frozen=True)
class Cohort(Shared):
    """All that the group level knows besides ``sub-*/``. ``keys`` is by participant label.

    A design within time series has no ``samples``, and a study may give no ``weights``.
    ``selection`` is what the command chose besides the study, such as the participants.
    ``input_methods`` are sentences for the methods text. ``units`` has the cluster of each
    participant label that has one, in a design within time series.
    """

    study: Study
    pipelines: tuple[Pipeline, ...]
    keys: dict[str, str]
    excluded: dict[str, str]
    notes: tuple[str, ...]
    samples: tuple[Sample, ...] = ()
    weights: tuple[float, ...] = ()
    selection: tuple[tuple[str, tuple[str, ...]], ...] = ()
    input_methods: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    codes: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        # An edit to a user's file may change no result, and still the summary's fingerprint.
        codes = {choice.code for pipeline in self.pipelines for choice in pipeline.choices}
        object.__setattr__(self, "codes", tuple(sorted(codes)))

    @property
    def participants(self) -> list[str]:
        named = dict.fromkeys(sample.participant for sample in self.samples)
        return [*named] or [f"sub-{label}" for label in self.keys]

    @property
    def unit_codes(self) -> Ints:
        """The independent unit, from 0, of each sample; without samples, of each participant."""
        if self.samples:
            return encode_sample_units(self.samples)
        labels = list(self.keys)
        return encode_units(np.arange(len(labels)), list(map(self.units.get, labels)), labels)

    @property
    def unit_count(self) -> int:
        return len(set(self.unit_codes.tolist()))

    @property
    def is_population_level(self) -> bool:
        """Whether a time series' test also flips the signs of participants' effects."""
        level = self.study.inference.level or get_default_level(len(self.keys))
        return self.study.of_series and level == "population"

    @cached_property
    def key(self) -> str:
        return fingerprint.of_values(self)


@dataclass(frozen=True)
class Plan:
    cohort: Cohort
    participants: tuple[Participant, ...]
