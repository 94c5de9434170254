"""Measure the family-wise error and the power of prepsig's tests.

Writes calibration.tsv and calibration.png, and prints a summary. Rows in the TSV that have the
current source hash and study count are not run again, unless --only selects them. The exit status
is 1 if any row in the TSV exceeds its error limit or misses its target.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

from calibration.baseline import BASELINE_COMMIT, extract_baseline
from calibration.figure import write_figure
from calibration.measurements import Measurement, Row, pool_errors
from calibration.rows import Inputs, list_rows
from calibration.runner import run_rows
from calibration.storage import compute_source_hash, read_measurements, write_measurements
from calibration.tables import format_measurement, format_summary

ROOT = Path(__file__).resolve().parents[2]


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/calibration", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=2, help="number of processes (default: 2)")
    add("--only", nargs="+", metavar="TEXT", help="run the rows whose title contains any TEXT")
    add("--scale", type=float, default=1.0, help="factor on each row's number of studies")
    directory = {"type": Path, "metavar": "DIRECTORY"}
    add("--output", default=ROOT / "docs", help="output directory (default: docs)", **directory)
    data_help = "contains fmri/haxby-1slice and pet/ds004869 (default: ../shared/data)"
    add("--data", default=ROOT.parent / "shared/data", help=data_help, **directory)
    rest_help = "a copy of mdschirmer/2019_CNI_TrainingRelease (default: cni under --data)"
    add("--resting-state", help=rest_help, **directory)
    arguments = parser.parse_args(argv)
    if arguments.jobs < 1 or not 0 < arguments.scale < float("inf"):
        parser.error(f"--jobs {arguments.jobs} and --scale {arguments.scale} must be positive.")
    return arguments


def select_rows(inputs: Inputs, patterns: Sequence[str] | None, scale: float) -> list[Row]:
    """Return the rows that match any of ``patterns`` and whose input directory exists."""
    rows = [
        (row, directory)
        for title, (row, directory) in list_rows(inputs).items()
        if not patterns or any(pattern in title for pattern in patterns)
    ]
    if not rows:
        sys.exit(f"--only {patterns} matches none of these rows:\n" + "\n".join(list_rows(inputs)))
    if any(directory == inputs.baseline_directory for _, directory in rows):
        inputs.baseline_directory.mkdir()
        try:
            extract_baseline(inputs.baseline_directory)
        except CalledProcessError as error:
            sys.exit(f"The power rows need git's commit {BASELINE_COMMIT}: {error.stderr!r}")
    selected = []
    for row, directory in rows:
        if directory is None or directory.is_dir():
            selected.append(row.scale_study_count(scale))
        else:
            print(f"Skipped {row.title}: {directory} does not exist.")
    return selected


def update_results(arguments: argparse.Namespace, inputs: Inputs) -> list[Measurement]:
    """Run the pending rows, store each as it finishes, and return all measurements."""
    path, source_hash = arguments.output / "calibration.tsv", compute_source_hash()
    results = defaultdict(list)
    for measurement in read_measurements(path):
        results[f"{measurement.family}: {measurement.row}"].append(measurement)

    def is_current(row: Row) -> bool:
        stored = {(each.source_hash, each.study_count) for each in results[row.title]}
        return stored == {(source_hash, row.study_count)}

    def store_results() -> list[Measurement]:
        measurements = [each for title in list_rows(inputs) for each in results[title]]
        measurements += pool_errors(measurements)
        write_measurements(path, measurements)
        return measurements

    rows = select_rows(inputs, arguments.only, arguments.scale)
    pending = [row for row in rows if arguments.only or not is_current(row)]
    print(f"Source {source_hash}: {len(pending)} rows to run, {len(rows) - len(pending)} stored.")
    for row, measurements in run_rows(pending, inputs, arguments.jobs):
        results[row.title] = [replace(each, source_hash=source_hash) for each in measurements]
        store_results()
        for each in [each for each in measurements if not each.passed] or measurements[:1]:
            print(f"{each.cpu_seconds:6.1f} s  {format_measurement(each)}", flush=True)

    hashes = [results[title][0].source_hash for title in list_rows(inputs) if results[title]]
    if stale_count := len(hashes) - hashes.count(source_hash):
        print(f"Warning: {stale_count} rows of {path} have a source_hash other than {source_hash}.")
    if missing_count := len(list_rows(inputs)) - len(hashes):
        print(f"Warning: {missing_count} rows have not been run, and are not in {path}.")
    return store_results()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary_directory:
        inputs = Inputs(
            arguments.data / "fmri/haxby-1slice",
            arguments.data / "pet/ds004869",
            arguments.resting_state or arguments.data / "cni",
            Path(temporary_directory) / BASELINE_COMMIT,
        )
        measurements = update_results(arguments, inputs)
    write_figure(arguments.output / "calibration.png", measurements)
    print(f"\n{format_summary(measurements)}\n")
    failures = [each for each in measurements if not each.passed]
    for each in failures:
        print(format_measurement(each))
    print(f"{len(failures)} of {len(measurements)} measurements fail.")
    return int(bool(failures))
