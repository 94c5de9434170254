"""The group level of a design within time series, whose participants come already scored."""

from pathlib import Path

import numpy as np

from prepsig.arrays import Floats
from prepsig.plan.types import Cohort
from prepsig.results.agreement import compare_maps
from prepsig.results.impact import write_impact
from prepsig.results.long_tables import numbers, write_lines
from prepsig.results.maps import StoredMaps
from prepsig.results.optimisation import distances_of, find_scopes, write_models, write_optimisation
from prepsig.results.outcome import Outcome
from prepsig.results.scores import Scores, load_scores
from prepsig.results.statmaps import write_maps
from prepsig.stages.score_files import serialize_matrix
from prepsig.stats.corrections import ALPHA
from prepsig.stats.inference import PermutationTest
from prepsig.stats.population import compute_prevalence_bound
from prepsig.stats.resampling import participant_counts
from prepsig.stats.robustness import honest_score
from prepsig.stats.scores import DIRECTION


def series_scores(cohort: Cohort, output_dir: Path, path: Path) -> Scores:
    """Also writes the score matrix, as an evaluator would."""
    scores = load_scores(cohort, output_dir, path.parent)
    ids = [pipeline.id for pipeline in cohort.pipelines]
    np.savez(path, pipelines=ids, **serialize_matrix(scores.matrix))
    return scores


def _write_participants(folder: Path, cohort: Cohort, scores: Scores) -> None:
    columns = scores.metrics | {"p_corrected": scores.p_corrected}
    lines = (
        (f"sub-{label}", pipeline.id, row)
        for label, *own in zip(cohort.keys, *columns.values(), strict=True)
        for pipeline, row in zip(cohort.pipelines, numbers(np.column_stack(own)), strict=True)
    )
    write_lines(folder / "participants.tsv", ["participant_id", "pipeline", *columns], lines)


def _over_participants(cohort: Cohort, scores: Scores) -> tuple[Floats, float | None]:
    """The score in resamples of them; and that of each one under the others' best pipeline."""
    score, count, units = str(cohort.study.inference.score), len(cohort.keys), cohort.unit_codes
    merit = DIRECTION[score] * scores.metrics[score].T
    if cohort.unit_count == 1:
        return merit * np.nan, None
    counts = participant_counts(np.zeros(cohort.unit_count, int), cohort.study.inference.seed)
    counts, is_unrelated = counts[:, units], units[:, None] != units
    others = merit @ is_unrelated / is_unrelated.sum(axis=0)
    resampled = merit @ counts.T / counts.sum(axis=1)
    return resampled, honest_score(merit / count, others, scores.confounded)


def _write_optimised(
    folder: Path, cohort: Cohort, scores: Scores, output_dir: Path, best: int
) -> None:
    """What follows from choosing pipelines by distance. Only voxels have maps, to compare."""
    scopes, of_voxels = find_scopes(cohort, scores), cohort.study.evaluation.features == "voxel"
    maps = StoredMaps(cohort, output_dir) if of_voxels else None
    write_optimisation(folder, cohort, scores, scopes, maps)
    if maps:
        write_maps(folder / "maps", cohort, distances_of(scores), scopes, maps)
        compare_maps(folder, cohort, maps, scores.confounded, best)


def write_series(
    folder: Path, cohort: Cohort, scores: Scores, output_dir: Path, test: PermutationTest
) -> Outcome:
    means = {name: values.mean(axis=0) for name, values in scores.metrics.items()}
    _write_participants(folder, cohort, scores)
    measure = "distance" if "distance" in means else str(cohort.study.inference.score)
    merit = DIRECTION[measure] * scores.metrics[measure]
    write_impact(folder, cohort.pipelines, measure, merit, test.suspect)
    write_models(folder, cohort, scores)
    is_significant = np.asarray((scores.p_corrected <= ALPHA).any(axis=1))
    is_testable = (scores.own_smallest_p <= ALPHA) & np.isfinite(scores.p_corrected).any(axis=1)
    is_testable |= is_significant
    # The bound needs independent participants, so the first of each cluster stands for it.
    independent = np.unique(cohort.unit_codes, return_index=True)[1]
    about = {
        "permuted": "between blocks",
        "smallest_p": scores.smallest_p,
        "independent_orders": len(set(scores.families)),
        "participants_with_effect": int(is_significant.sum()),
        "participants_testable": int(is_testable.sum()),
        "independent_units": cohort.unit_count,
        "prevalence_low": compute_prevalence_bound(
            int(is_significant[independent].sum()), int(is_testable[independent].sum())
        ),
        "level": "population" if cohort.is_population_level else "sample",
    }
    if measure == "distance":
        _write_optimised(folder, cohort, scores, output_dir, test.get_best_index())
    columns = {"imputed": np.zeros(len(cohort.pipelines)), **means}
    return Outcome(columns, about, *_over_participants(cohort, scores))
