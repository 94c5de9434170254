"""The group level of a design whose samples are scans: batches for the evaluator, and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from prepsig import fingerprint
from prepsig.arrays import Bools, Floats
from prepsig.errors import prefixed
from prepsig.evaluator import Evaluated, run_feature_tests
from prepsig.fingerprint import Shared
from prepsig.plan.design import list_adjustments, summarize_design
from prepsig.plan.evaluation import evaluator_for, scan_design
from prepsig.plan.group_memory import BATCH_SIZE, SLOW_BATCH_SIZE
from prepsig.plan.types import Cohort
from prepsig.results import scan_tables, ttests
from prepsig.results.agreement import compare_scans
from prepsig.results.features import Regional, Voxels, find_voxels, load_regional
from prepsig.results.fit_counts import summarize_fit_counts
from prepsig.results.impact import write_impact
from prepsig.results.outcome import Outcome
from prepsig.results.tmaps import write_tmaps
from prepsig.stages.files import fetch, joined, store
from prepsig.stages.score_files import serialize_matrix
from prepsig.stats.crossval import Evaluation
from prepsig.stats.feature_tests import correct_feature_tests
from prepsig.stats.inference import DISTANCE_SCORE, PermutationTest, ScoreMatrix, correct_smallest_p
from prepsig.stats.npairs import METRICS
from prepsig.stats.permutations import like_truth
from prepsig.stats.robustness import honest_score
from prepsig.study.choices import Choice
from prepsig.study.evaluation import UNFOLDED_SCORES, class_count, get_score_type
from prepsig.study.pipelines import choices_of
from prepsig.study.schema import Study

Features = Regional | list[Voxels]


@dataclass(frozen=True)
class ScanBatch(Shared):
    """Pipelines that share a model. ``features`` holds each one's by its id.

    ``design`` holds the study and its draw. ``key`` stands for both files' content.
    """

    key: str
    features: Path
    design: Path
    model: Choice

    def evaluate(self, path: Path) -> None:
        """Writes ``pipelines``, what is ``Evaluated`` of them, voxels' masks and the smallest p."""
        features, (study, design) = fetch(self.features), fetch(self.design)
        masks = {}

        def values() -> Iterator[Floats]:
            for name, own in features.items():
                if isinstance(own, Voxels):
                    own, mask = own.read()
                    masks[f"mask-{name}"] = np.packbits(mask.data > 0)
                yield own

        with prefixed(f"model {self.model.label}"):
            result = evaluator_for(study, design, self.model)(values(), thorough=True)
        evaluation = result.evaluation
        matrix = ScoreMatrix(
            evaluation.scores.T,
            evaluation.suspect_reasons,
            evaluation.secondary.T,
            get_score_type(self.model, study.inference.score),
        )
        arrays = vars(evaluation) | serialize_matrix(matrix)
        arrays |= {f"t-{name}": own for name, own in zip(features, result.t, strict=False)}
        arrays |= masks | {"smallest_p": like_truth(design.labellings).mean()}
        np.savez(path, pipelines=list(features), metrics=result.metrics, **arrays)


def load_features(cohort: Cohort, output_dir: Path) -> Features:
    voxels = cohort.study.evaluation.features == "voxel"
    return find_voxels(cohort, output_dir) if voxels else load_regional(cohort, output_dir)


def scan_batches(cohort: Cohort, features: Features, folder: Path) -> list[ScanBatch]:
    """All with the one draw."""
    study = cohort.study
    batches: list[ScanBatch] = []
    drawn = scan_design(study, cohort.samples, study.inference.permutations)
    design = store((study, drawn), folder / "design.pickle")
    values = features.values if isinstance(features, Regional) else features
    inputs = fingerprint.of_values(cohort.keys, cohort.samples, study.evaluation, study.inference)
    for model in choices_of(cohort.pipelines, "model"):
        own = [(p, x) for p, x in zip(cohort.pipelines, values, strict=True) if p.model == model]
        quick = isinstance(features, Regional) and not model.code
        size = BATCH_SIZE if quick else SLOW_BATCH_SIZE
        for start in range(0, len(own), size):
            part, path = own[start : start + size], folder / f"features{len(batches)}.pickle"
            # Scores are filed by id, which a new name for a file or a step changes, unlike the key.
            key = fingerprint.of_values(inputs, [(p.id, p.key) for p, _ in part])
            batches.append(ScanBatch(key, store({p.id: x for p, x in part}, path), design, model))
    return batches


def _evaluated(study: Study, files: Sequence[Path], ids: Sequence[str]) -> Evaluated:
    """But for the scores, which the test has."""
    names = {field.name for field in fields(Evaluation)} - {"scores", "secondary"}
    arrays = {name: joined(files, name, ids) for name in names}
    evaluation = Evaluation(scores=np.empty(0), secondary=np.empty(0), **arrays)
    t = _of_each(files, "t", ids) if study.inference.score == "t" else []
    npairs = study.evaluation.scheme == "npairs"
    return Evaluated(evaluation, joined(files, "metrics", ids) if npairs else np.empty(0), t)


def _of_each(files: Sequence[Path], kind: str, ids: Sequence[str]) -> list[Any]:
    """For arrays whose size differs between pipelines."""
    found: dict[str, Any] = {}
    for path in files:
        with np.load(path) as stored:
            found |= {name: stored[f"{kind}-{name}"] for name in stored["pipelines"]}
    return [found[name] for name in ids]


def _masks(files: Sequence[Path], ids: Sequence[str], voxels: Sequence[Voxels]) -> Iterator[Bools]:
    for packed, own in zip(_of_each(files, "mask", ids), voxels, strict=True):
        yield np.unpackbits(packed, count=own.common.data.size).reshape(own.common.data.shape) > 0


def _write_feature_tests(
    output_directory: Path,
    cohort: Cohort,
    features: Features,
    test: PermutationTest,
    statistics: Sequence[Floats],
    files: Sequence[Path],
) -> dict[str, Any]:
    """Write the t-tests and return their summary. Without ``statistics``, run them first."""
    study, indices = cohort.study, ttests.select_distinct_preprocessing(cohort.pipelines)
    summary: dict[str, Any] = {}
    if statistics:
        tests = correct_feature_tests(statistics, test.matrix)
        summary["discordant_pipelines"] = ttests.count_discordant_pipelines(tests, test.p_corrected)
    else:
        assert isinstance(features, Regional)
        design = scan_design(study, cohort.samples, study.inference.permutations)
        values = (features.values[index] for index in indices)
        tests = run_feature_tests(values, design, study.inference.seed)
    summary["bootstrap_draws"] = tests.bootstrap_draws
    pipelines = [cohort.pipelines[index] for index in indices]
    if isinstance(features, Regional):
        regions = [features.regions[index] for index in indices]
        ttests.write_ttests(output_directory, pipelines, regions, tests)
        return summary | ttests.summarize_regions(regions, tests, class_count(study))
    masks = _masks(files, [pipeline.id for pipeline in pipelines], features)
    write_tmaps(output_directory / "maps", cohort, features, tests, masks, test.get_best_index())
    return summary


def write_scans(
    folder: Path, cohort: Cohort, features: Features, test: PermutationTest, files: Sequence[Path]
) -> Outcome:
    study, ids = cohort.study, [pipeline.id for pipeline in cohort.pipelines]
    design, found = scan_design(study, cohort.samples, 1).truth(), _evaluated(study, files, ids)
    evaluation = found.evaluation
    columns = {"imputed": evaluation.imputed, "omitted_fraction": evaluation.omitted_fraction}
    columns |= dict(zip(METRICS, found.metrics.T, strict=False))
    if isinstance(features, Regional):
        if study.modality == "pet":
            columns["implausible"] = features.implausible
        scan_tables.write_features(folder, cohort, features)
        scan_tables.write_effects(folder, cohort, features, design)
    if study.inference.score not in UNFOLDED_SCORES:
        scan_tables.write_predictions(folder, cohort, evaluation.votes, test.matrix.is_primary)
    write_impact(folder, cohort.pipelines, test.matrix.score_types, test.scores[None], test.suspect)
    with np.load(files[0]) as stored:
        about: dict[str, Any] = {
            **summarize_design(cohort, design),
            "smallest_p": correct_smallest_p(
                float(stored["smallest_p"]), test.correction, test.matrix.valid_types
            ),
            "with_missing": int(np.count_nonzero(evaluation.imputed)),
            "most_missing": float(evaluation.imputed.max()),
            "with_omitted": int(np.count_nonzero(evaluation.omitted_fraction)),
            "most_omitted": float(evaluation.omitted_fraction.max()),
        }
    assert study.design is not None
    if isinstance(features, Regional):
        about["effects_adjusted_for"] = list_adjustments(study.design, cohort.samples)
    if study.modality == "pet":
        counts = (
            features.fit_counts
            if isinstance(features, Regional)
            else [v.fit_counts for v in features]
        )
        about["fit_counts"] = summarize_fit_counts(cohort.pipelines, counts)
    if isinstance(features, Regional) or found.t:
        about["ttests"] = _write_feature_tests(folder, cohort, features, test, found.t, files)
    best = test.get_best_index()
    compare_scans(folder, cohort, features, design, evaluation.suspect, best)
    if (test.matrix.has_secondary & (test.matrix.score_types == DISTANCE_SCORE)).any():
        about["distance_bootstrap"] = True
    is_excluded = evaluation.suspect | ~test.matrix.is_primary
    honest = honest_score(evaluation.parts, evaluation.inner, is_excluded)
    return Outcome(columns, about, evaluation.resampled, honest)
