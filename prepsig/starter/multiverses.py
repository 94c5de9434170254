"""Small multiverses that a dataset may support. Each is followed by what to try if it fails."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from prepsig.bids.dataset import Dataset
from prepsig.bids.labels import find_label_files, usual_description
from prepsig.bids.names import Name
from prepsig.bids.reference_tacs import exclude_reference_files
from prepsig.bids.tacs import set_of
from prepsig.errors import some_of
from prepsig.plan.curve_sets import propose_curve_sets
from prepsig.starter.comparisons import Comparison
from prepsig.starter.draft import Draft, listing, part
from prepsig.starter.selections import get_participant_labels, read_sidecar
from prepsig.starter.tracers import TracerClass
from prepsig.study.schema import Evaluation, Pet, packaged

_CURVE_SETS = 4
_NO_CONTRAST = "The scans have no two conditions to contrast."
_EVERY = "Every combination of these options is run. Keep those that you find plausible."


def _list_series_evaluations(comparison: Comparison) -> list[Draft]:
    """The default models, then the first alone. glm reads two classes only."""
    models = packaged("default-bold")["evaluation"]["models"]
    if (class_count := len(comparison.design["classes"])) > 2:
        models = [{"method": "cva", "components": n} for n in (class_count, 2 * class_count)]
    return [part("evaluation", models=selected) for selected in (models, models[:1])]


def of_bold(dataset: Dataset, comparison: Comparison, preset: str | None) -> Iterator[Draft]:
    scans, default = comparison.scans, packaged("default-bold")
    if preset:
        usual = Draft()
    elif comparison.of_series or "contrast" in comparison.design:
        units = "Smoothing is a FWHM in mm, and detrending is in cosine cycles a run."
        usual = part("steps", _EVERY, units, **default["steps"])
    else:
        confounds = ["motion6", "motion24", "acompcor"]
        usual = part("steps", _EVERY, motion="rigid", confounds=confounds, detrending=[0, 1.5])
        usual |= part("evaluation", _NO_CONTRAST, features="connectivity")
    labels = sorted(comparison.participant_labels)
    without_t1w = [f"sub-{label}" for label in labels if not dataset.anatomical(label)]
    if without_t1w and comparison.of_series:
        note = (
            f"There is no T1w for {some_of(without_t1w, 8)}, so the runs stay in their own space."
        )
        usual |= part("steps", note, space="native")
    elif comparison.of_series and not preset:
        usual |= part("steps", 'To align the runs to the T1w, add space = ["anat", "mni"].')
    timings = [part("steps", **{"slice_timing": "none"} if preset else {})]
    if untimed := [s.scan for s in scans if "SliceTiming" not in read_sidecar(dataset, s)]:
        note = f"There is no SliceTiming for {some_of(untimed, 1)}, so slices are not shifted."
        timings[0] |= part("steps", note)
    else:
        timings.insert(0, Draft() if preset else part("steps", slice_timing=["none", "sinc"]))
    has_models = comparison.of_series and not preset
    for evaluation in _list_series_evaluations(comparison) if has_models else [Draft()]:
        yield from (timing | usual | evaluation for timing in timings)


def of_folders(folders: Sequence[str], comparison: Comparison) -> Iterator[Draft]:
    """From preprocessed runs."""
    default = packaged("default-bold")
    note = "The study starts from preprocessed runs. Name more folders to compare them."
    steps = part("steps", _EVERY, note, preprocessed=list(folders))
    later = {name: default["steps"][name] for name in ("smoothing", "detrending")}
    if comparison.of_series:
        evaluations = _list_series_evaluations(comparison)
    elif "contrast" in comparison.design:
        evaluations = [Draft(), part("evaluation", "Voxels differ in place.", features="roi")]
    else:
        evaluations = [part("evaluation", _NO_CONTRAST, features="connectivity")]
    for confounds in ({"confounds": ["none", "motion6", "acompcor"]}, {}):
        yield from (steps | part("steps", **confounds, **later) | own for own in evaluations)


def _kinetics(preset: str | None, tracer: TracerClass) -> Iterator[Draft]:
    if tracer.kinetic_options:
        yield part("steps", kinetic=list(tracer.kinetic_options))
        return
    usual = packaged("default-pet")["steps"]["kinetic"]
    note = (
        "k2_prime is the reference region's efflux rate per minute. 0.1 is typical: replace it "
        "with a published value for the tracer."
    )
    yield Draft() if preset else part("steps", note, kinetic=usual)
    srtm2 = next(option for option in usual[:-1] if option["method"] == "srtm2")
    yield part("steps", note, kinetic=[srtm2, srtm2 | {"method": "mrtm2"}])
    note = "SUVR needs frames from near equilibrium. Set its start and end for the tracer."
    yield part("steps", note, kinetic=["suvr"])


def _regions(tracer: TracerClass, keys: Mapping[str, list[str]] | None = None) -> Draft:
    """``keys`` are the patterns that a set of TACs needs, which replace the tracer's."""
    keys = {**({"regions": list(tracer.regions)} if tracer.regions else {}), **(keys or {})}
    patterns = dict(Pet()) | keys
    note = (
        f"The features are the regions {listing(patterns['regions'])}, against the reference "
        f"{listing(patterns['reference'])}. If that does not suit the tracer, set regions and "
        "reference."
    )
    return part("pet", note, **keys)


def of_curves(
    files: Sequence[Name], scans: Sequence[Name], preset: str | None, tracer: TracerClass
) -> Iterator[Draft]:
    """From the sets of curves that have the regions and cover most scans."""
    covered: dict[str, set[str]] = {}
    for file in exclude_reference_files(files):
        own = {scan.scan for scan in scans if scan.has(file.scan_entities)}
        covered.setdefault(set_of(file), set()).update(own)
    # Without a proposal, the planner names the pattern that matches no region.
    proposals = propose_curve_sets(files) or ([(sorted(covered), {})] if covered else [])
    for names, keys in proposals[:_CURVE_SETS]:
        max_count = max(len(covered[name]) for name in names)
        taken = sorted(name for name in names if len(covered[name]) == max_count)[:_CURVE_SETS]
        others = sorted(set(covered) - set(taken))
        # As a bare name, one with a colon would be code to import.
        tacs = [{"method": "table", "entities": name} if ":" in name else name for name in taken]
        notes = ["The study starts from regional curves.", f"Other curves: {listing(others)}."]
        steps = part("steps", _EVERY, *notes[: 1 + bool(others)], tacs=tacs)
        yield from (steps | own | _regions(tracer, keys) for own in _kinetics(preset, tracer))


def of_images(
    derived: Sequence[Path], scans: Sequence[Name], preset: str | None, tracer: TracerClass
) -> Iterator[Draft]:
    default = packaged("default-pet")["steps"]
    found = [
        set(map(usual_description, own)) - {""}
        for own in (find_label_files(derived, label) for label in get_participant_labels(scans))
    ]
    descs = sorted(set.intersection(*found))
    width = "Set fwhm to your scanner's resolution in mm: it is a guess."
    steps = part("steps", _EVERY, width, motion=default["motion"], delineation=["atlas"])
    steps = Draft() if preset else steps | part("steps", pvc=default["pvc"])
    if descs:
        steps |= part("steps", f"Everyone has label images with desc {listing(descs)}.")
    own = [] if preset else [{"method": "labels", "desc": desc} for desc in descs[:1]]
    labelled = [steps | part("steps", delineation=["atlas", labels]) for labels in own]
    for kinetics in _kinetics(preset, tracer):
        yield from (own | kinetics | _regions(tracer) for own in chain(labelled, [steps]))


def of_pet_folders(
    folders: Sequence[str], preset: str | None, tracer: TracerClass
) -> Iterator[Draft]:
    note = "The study starts from preprocessed images. Name more folders to compare them."
    steps = part("steps", _EVERY, note, preprocessed=list(folders))
    for kinetics in _kinetics(preset, tracer):
        for own in [[]] if preset else (["atlas", "labels"], ["atlas"]):
            yield (
                steps
                | part("steps", **{"delineation": own} if own else {})
                | kinetics
                | _regions(tracer)
            )


def evaluations(count: int, with_distance: bool) -> Iterator[Draft]:
    """Of the scans of so many participants."""
    note = (
        "lda predicts each scan's class. mahalanobis tests the difference of the class means, "
        "and often detects smaller ones. One correction covers both."
    )
    models = part("evaluation", note, models=["lda", "mahalanobis"]) if with_distance else Draft()
    if count >= Evaluation().folds:
        yield models
        return
    few = f"{count} participants are too few for"
    yield models | part("evaluation", f"{few} {Evaluation().folds} folds.", folds=max(count, 2))
    yield part("evaluation", f"{few} prediction, so each feature gets a t-test.", models=["ttest"])
