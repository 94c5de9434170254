"""Runs rows on a pool of processes, a few studies to a task, so that the load stays even."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from calibration.baseline import get_baseline_cpu_seconds
from calibration.measurements import Measurement, Row
from calibration.rows import Inputs, list_rows

STUDIES_PER_TASK = 10


def _run_task(inputs: Inputs, title: str, indices: range) -> tuple[list[Mapping[str, Any]], float]:
    start = time.process_time() + get_baseline_cpu_seconds()
    studies = list_rows(inputs)[title][0].run_studies(indices)
    return studies, time.process_time() + get_baseline_cpu_seconds() - start


def run_rows(
    rows: Sequence[Row], inputs: Inputs, job_count: int
) -> Iterator[tuple[Row, list[Measurement]]]:
    """Yield each row with its measurements, in order. A row that raises has one that fails."""
    pool = ProcessPoolExecutor(job_count, initializer=threadpool_limits, initargs=(1,))

    def submit_row(row: Row) -> list[Any]:
        indices = range(row.study_count)
        chunks = (
            indices[start : start + STUDIES_PER_TASK] for start in indices[::STUDIES_PER_TASK]
        )
        return [pool.submit(_run_task, inputs, row.title, chunk) for chunk in chunks]

    try:
        for row, futures in [(row, submit_row(row)) for row in rows]:
            if error := next(filter(None, (future.exception() for future in futures)), None):
                failure = Measurement(
                    family=row.family,
                    row=row.name,
                    measure="exception",
                    kind="estimate",
                    study_count=0,
                    value=float("nan"),
                    note=repr(error),
                )
                yield row, [failure]
                continue
            chunks, durations = zip(*(future.result() for future in futures), strict=True)
            measurements = row.measure_studies([study for chunk in chunks for study in chunk])
            yield row, [replace(m, cpu_seconds=round(sum(durations), 1)) for m in measurements]
    finally:
        pool.shutdown(cancel_futures=True)
