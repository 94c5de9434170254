"""What ``prepsig test`` does with its arguments. It is the group level, without a graph."""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from prepsig.cli.console import progress
from prepsig.cli.machine import cores
from prepsig.cli.overview import describe
from prepsig.cli.run import conclude
from prepsig.plan.table import Request, plan_table
from prepsig.results.features import Regional, pooled, rows_of
from prepsig.results.folder import group_is_current
from prepsig.results.ownership import check_no_participant_results, check_output_directory
from prepsig.stages.group import write_group
from prepsig.stages.group_scans import ScanBatch, scan_batches
from prepsig.stages.score_files import write_test
from prepsig.workers import ending_workers, follow_parent

_KEYS = {
    "design": (
        "target",
        "classes",
        "covariates",
        "covariate_types",
        "blocks",
        "unit",
        "session_order",
    ),
    "evaluation": ("models", "folds"),
    "inference": ("score", "correction", "permutations", "seed"),
}


def _evaluate(batch: ScanBatch) -> Path:
    with threadpool_limits(1):
        batch.evaluate(path := batch.features.with_suffix(".npz"))
    return path


def _evaluate_all(batches: list[ScanBatch], workers: int) -> list[Path]:
    files: list[Path] = []
    with ExitStack() as stack:
        show = stack.enter_context(progress())
        each: Any = map
        if min(workers, len(batches)) > 1:
            pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent)
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.enter_context(ending_workers())
            each = pool.map
        for path in each(_evaluate, batches):
            files.append(path)
            show("evaluate", len(files) / len(batches))
    return files


def run(arguments: Namespace) -> None:
    output_dir, given = arguments.output_dir, vars(arguments)
    check_output_directory(output_dir)
    check_no_participant_results(output_dir)
    if given["covariate_types"]:
        given["covariate_types"] = dict(given["covariate_types"])
    given["settings"] = {
        table: {key: given[key] for key in keys if given[key] is not None}
        for table, keys in _KEYS.items()
    }
    plan = plan_table(Request(**{field.name: given[field.name] for field in fields(Request)}))
    cohort, names = plan.cohort, sorted({name for own in plan.names for name in own})
    describe(cohort)
    print(f"{len(names)} feature(s): {', '.join(names[:200])}{', …' * (len(names) > 200)}")
    if arguments.dry_run:
        return
    if not group_is_current(output_dir, cohort.key):
        rows = rows_of(cohort.samples, plan.scans)
        features = Regional(plan.names, [pooled(own, rows) for own in plan.values], np.empty(0))
        with TemporaryDirectory() as scratch, threadpool_limits(1):
            batches, test = scan_batches(cohort, features, Path(scratch)), Path(scratch, "test.npz")
            files = _evaluate_all(batches, arguments.nprocs or cores())
            ids = [pipeline.id for pipeline in cohort.pipelines]
            write_test(files, ids, cohort.study.inference.correction, test)
            write_group(cohort, files, test, output_dir, features)
    conclude(output_dir)
