"""Measurements as text."""

from collections import defaultdict
from collections.abc import Sequence

from calibration.baseline import BASELINE_COMMIT
from calibration.measurements import POOLED, Measurement


def group_primary_errors(measurements: Sequence[Measurement]) -> dict[str, list[Measurement]]:
    """Return, by family, each row's first error: that of the default test and score."""
    families: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for each in measurements:
        if each.kind == "error" and each.row != POOLED:
            families[each.family].setdefault(each.row, each)
    return {family: list(rows.values()) for family, rows in families.items()}


def pool_rows(rows: Sequence[Measurement]) -> Measurement:
    count = sum(each.study_count for each in rows)
    rate = sum(each.value * each.study_count for each in rows) / count
    return Measurement(measure=POOLED, kind="error", study_count=count, value=rate)


def format_measurement(each: Measurement) -> str:
    details = {BASELINE_COMMIT: each.baseline, "minimum": each.minimum, "maximum": each.maximum}
    parts = [f"{each.value:.3f} in {each.study_count} studies"]
    parts += [f"{name} {value:.3f}" for name, value in details.items() if value is not None]
    parts += [each.note] if each.note else []
    status = "ok" if each.passed else "FAIL"
    return f"{status:4}  {each.family}: {each.row} [{each.measure}] {', '.join(parts)}"


def format_summary(measurements: Sequence[Measurement]) -> str:
    """Return a Markdown table of the errors by family, then the figures that have no limit."""
    lines = [
        "| Family | Rows | Studies | Pooled error | Largest error (limit) | Checks passed |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for family, rows in group_primary_errors(measurements).items():
        pooled, largest = pool_rows(rows), max(rows, key=lambda each: each.value)
        checks = [m.passed for m in measurements if m.family == family and m.kind == "error"]
        lines.append(
            f"| {family} | {len(rows)} | {pooled.study_count:,} | {pooled.value:.3f} "
            f"| {largest.value:.3f} ({largest.maximum:.3f}) | {sum(checks)} of {len(checks)} |"
        )
    figures = defaultdict(list)
    for each in measurements:
        if each.kind == "population" or each.note.startswith("standard error"):
            figures[each.row].append(f"{each.measure} {each.value:.2f}")
    lines.append("")
    return "\n".join(lines + [f"- {row}: {'; '.join(texts)}" for row, texts in figures.items()])
