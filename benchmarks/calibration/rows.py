"""The list of all rows."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from calibration import power_rows, real_rows, scan_rows, selection_rows, series_rows
from calibration.measurements import Row


@dataclass(frozen=True)
class Inputs:
    """The directories that rows read."""

    haxby_directory: Path
    pet_directory: Path
    resting_state_directory: Path
    baseline_directory: Path


@cache
def list_rows(inputs: Inputs) -> dict[str, tuple[Row, Path | None]]:
    """Return, by title, each row and the directory that it needs."""
    groups = [
        (scan_rows.list_rows(), None),
        (series_rows.list_rows(), None),
        (real_rows.list_haxby_rows(inputs.haxby_directory), inputs.haxby_directory),
        (real_rows.list_pet_rows(inputs.pet_directory), inputs.pet_directory),
        (real_rows.list_rest_rows(inputs.resting_state_directory), inputs.resting_state_directory),
        (power_rows.list_population_rows(), None),
        (power_rows.list_rows(inputs.baseline_directory), inputs.baseline_directory),
        (selection_rows.list_rows(), None),
    ]
    return {row.title: (row, directory) for rows, directory in groups for row in rows}
