"""What the commands say of a plan before they run it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from prepsig.cli.console import duration
from prepsig.errors import some_of
from prepsig.plan.costs import START_S, Cost
from prepsig.plan.design import is_paired, list_adjustments
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.permutation_limits import explain_permutation_limits
from prepsig.plan.reach import compute_smallest_p, group_ties
from prepsig.plan.types import Cohort, Participant
from prepsig.stats.corrections import ALPHA
from prepsig.study.evaluation import unused
from prepsig.study.pipelines import choices_of


def size(cohort: Cohort) -> str:
    return f"{len(cohort.participants)} participant(s), {len(cohort.pipelines)} pipeline(s)"


def reach(cohort: Cohort, participants: Sequence[Participant] = ()) -> list[str]:
    ties = group_ties(cohort, participants)
    smallest_p = compute_smallest_p(cohort, ties)
    lines = [f"Smallest reachable p: {smallest_p:.3g}, from {len(ties) - 1:,} permutation(s)."]
    if smallest_p > ALPHA:
        lines.append(f"Warning: that is above {ALPHA}, so no result can be significant.")
        if 1 / (1 + cohort.study.inference.permutations) > ALPHA:
            lines[-1] += " The study needs more permutations."
    return lines + explain_permutation_limits(cohort, participants, ties)


def _design(cohort: Cohort) -> str:
    study, design = cohort.study, cohort.study.design
    assert design is not None
    counts = Counter(sample.target for sample in cohort.samples)
    classes = [f"{name} ({counts[i]})" if counts else name for i, name in enumerate(design.names)]
    within = study.of_series or is_paired(cohort.samples)
    parts = [
        f"{design.target}: {' against '.join(classes) or 'continuous'}",
        f"varying {'within' if within else 'between'} participants",
    ]
    if design.contrast:
        parts.append(" minus ".join("+".join(map(str, own)) for own in design.contrast))
    if allowed := list_adjustments(design, cohort.samples):
        parts.append(f"allowing for {' and '.join(allowed)}")
    if design.cluster_column:
        parts.append(f"in {cohort.unit_count} independent unit(s) of {design.cluster_column}")
    return ", ".join(parts)


def describe_exclusions(cohort: Cohort) -> list[str]:
    """Return an indented line for each reason, with the participants and scans that it excludes."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in cohort.excluded.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"  left out, {reason}: {', '.join(names)}" for reason, names in by_reason.items()]


def _print_options(cohort: Cohort, steps: Iterable[str]) -> None:
    print("Pipelines:")
    for step in steps:
        print(f"  {step}: {', '.join(c.label for c in choices_of(cohort.pipelines, step))}")


def describe(cohort: Cohort, participants: Sequence[Participant] = (), group: bool = True) -> None:
    """Without ``group`` the cohort may be a part of the study's, which has no test of its own."""
    study, design = cohort.study, cohort.study.design
    title = " against ".join(design.names) or design.target if design else "No design"
    print(f"{title}: {size(cohort)}")
    print(f"Participants: {some_of(cohort.participants, 40) or 'none'}")
    for line in describe_exclusions(cohort):
        print(line)
    for note in cohort.notes:
        print(f"Note: {note}")
    if not design:
        print("Design: none, so only derivatives and quality control are written")
        _print_options(cohort, [choice.step for choice in cohort.pipelines[0].steps])
        return
    print(f"Design: {_design(cohort)}")
    settings = study.evaluation.model_dump(exclude={"models", "maps", *unused(study)["evaluation"]})
    settings["score"] = study.inference.score
    settings["correction"] = study.inference.correction
    if study.of_series and group:
        settings["level"] = "population" if cohort.is_population_level else "sample"
    print(f"  {', '.join(f'{key} = {value}' for key, value in settings.items())}")
    _print_options(cohort, cohort.pipelines[0].labels)
    if group:
        print(*reach(cohort, participants), sep="\n")
    print(f"Fingerprint: {study_fingerprint(cohort)}", flush=True)


def _space(gigabytes: float) -> str:
    rounded = float(f"{gigabytes if gigabytes >= 1 else 1024 * gigabytes:.2g}")
    return f"{rounded:,g} {'GB' if gigabytes >= 1 else 'MB'}"


def estimate(cost: Cost, workers: int, memory_gb: float) -> None:
    wall = START_S + (cost.total_seconds - START_S) / workers
    print(
        "Rough estimates of the work still to do:",
        f"  time: {duration(wall)} on {workers} worker(s), {duration(cost.total_seconds)} of CPU",
        f"  memory: {_space(memory_gb)}",
        f"  disk: {_space(cost.megabytes / 1024)}, most of it in the work folder",
        sep="\n",
        flush=True,
    )
