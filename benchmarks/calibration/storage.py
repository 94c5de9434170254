"""The TSV of measurements, from which an interrupted run also resumes."""

import csv
from collections.abc import Iterable
from dataclasses import asdict, fields
from hashlib import sha256
from pathlib import Path

import prepsig
from calibration.measurements import POOLED, Measurement

COLUMNS = [field.name for field in fields(Measurement)]
FLOAT_COLUMNS = ("value", "minimum", "maximum", "baseline", "cpu_seconds")
PRESENTATION_MODULES = ("figure.py", "tables.py")


def compute_source_hash() -> str:
    """Hash the Python source of prepsig and of this package, except what only displays results."""
    paths = sorted(Path(prepsig.__file__).parent.rglob("*.py"))
    paths += sorted(
        p for p in Path(__file__).parent.glob("*.py") if p.name not in PRESENTATION_MODULES
    )
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:10]


def read_measurements(path: Path) -> list[Measurement]:
    """Return the stored measurements except the pooled ones; none if ``path`` does not exist."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file, delimiter="\t"))
    return [
        Measurement(
            **{name: record[name] for name in COLUMNS}
            | {name: float(record[name]) if record[name] else None for name in FLOAT_COLUMNS}
            | {"study_count": int(record["study_count"])}
        )
        for record in records
        if record["row"] != POOLED
    ]


def write_measurements(path: Path, measurements: Iterable[Measurement]) -> None:
    """Replace ``path`` atomically."""
    temporary_path = path.with_suffix(".tmp")
    with temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["passed", *COLUMNS], delimiter="\t", lineterminator="\n")
        writer.writeheader()
        for measurement in measurements:
            record = asdict(measurement) | {"passed": "yes" if measurement.passed else "no"}
            writer.writerow(
                {k: round(v, 10) if isinstance(v, float) else v for k, v in record.items()}
            )
    temporary_path.replace(path)
