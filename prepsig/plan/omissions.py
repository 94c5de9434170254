"""Participants and files of the dataset that a study omits without naming them."""

from collections.abc import Collection, Mapping, Sequence

from prepsig.bids.dataset import Dataset
from prepsig.bids.inventory import IdTable, list_directory_labels, read_id_table
from prepsig.bids.names import LONG_NAMES, SCAN_ENTITIES, Name
from prepsig.errors import InputError
from prepsig.plan.design import list_design_columns
from prepsig.plan.selection import by_participant, matches
from prepsig.study.schema import Study


def _read_participants_table(dataset: Dataset) -> IdTable | None:
    return read_id_table(dataset.root / "participants.tsv", "sub", "participant_id")


def _read_id_tables(dataset: Dataset) -> list[IdTable]:
    paths = sorted(dataset.root.glob("sub-*/sub-*_sessions.tsv"))
    tables = [read_id_table(path, "ses", "session_id") for path in paths]
    return [table for table in (_read_participants_table(dataset), *tables) if table]


def describe_misspelled_ids(dataset: Dataset) -> list[str]:
    """Return a message for each of participants.tsv and the sessions tables with such ids."""
    return [text for table in _read_id_tables(dataset) if (text := table.describe_misspelled_ids())]


def _is_used(table: IdTable, study: Study) -> bool:
    keys = [*study.data.selectors, *(list_design_columns(study.design) if study.design else ())]
    return any(k in table.columns and LONG_NAMES.get(k, k) not in SCAN_ENTITIES for k in keys)


def check_table_ids(dataset: Dataset, study: Study) -> list[str]:
    """Compare the ids of participants.tsv and the sessions tables with the directories.

    Returns a note for each table with misspelled ids. Raises ``InputError`` instead if the study
    reads a column of that table, as the misspelled rows would drop out of the sample.
    """
    notes: list[str] = []
    errors: list[str] = []
    for table in _read_id_tables(dataset):
        if message := table.describe_misspelled_ids():
            (errors if _is_used(table, study) else notes).append(message)
    if errors:
        raise InputError(*errors)
    return notes[:3]


def _explain_deselection(dataset: Dataset, study: Study, scans: Sequence[Name]) -> str:
    """Why ``[data]`` keeps none of a participant's scans. Empty if it selects by a column."""
    entity_keys = []
    for key, values in study.data.selectors.items():
        if LONG_NAMES.get(key, key) in SCAN_ENTITIES[1:]:
            entity_keys.append(key)
        elif not any(matches(key, values, dataset.value(scan, key)) for scan in scans):
            return ""
    selection = (f"{k} {' or '.join(map(str, study.data.selectors[k]))}" for k in entity_keys)
    return f"no scan with {' and '.join(selection)}" if entity_keys else ""


def find_omitted_participants(
    dataset: Dataset,
    study: Study,
    dataset_scans: Sequence[Name],
    selected_scans: Sequence[Name],
    excluded: Collection[str],
) -> Mapping[str, str]:
    """Find the participants who have no scan in the study, or no row in a table that it reads.

    Parameters
    ----------
    dataset : Dataset
    study : Study
    dataset_scans, selected_scans : sequence of Name
        All scans of the modality, and those that ``[data]`` keeps.
    excluded : collection of str
        The participants and scans that ``[data] exclude`` or .bidsignore names.

    Returns
    -------
    mapping of str to str
        The reason, by participant id.
    """
    table, scans = _read_participants_table(dataset), by_participant(dataset_scans)
    directory_labels = list_directory_labels(dataset.root, "sub")
    selected_labels = {scan.entities["sub"] for scan in selected_scans}
    explained = {name.partition("_")[0] for name in excluded}
    subjects = study.data.selectors.get("subject") or study.data.selectors.get("sub")
    reasons = {}
    for label in {*scans, *directory_labels, *(table.ids if table else ())}:
        if subjects and not matches("sub", subjects, label):
            continue
        if label not in scans and label in directory_labels:
            reason = f"no {study.modality.upper()} scan"
        elif label not in scans:
            reason = "listed in participants.tsv, but without a directory"
        elif table and label not in table.ids and _is_used(table, study):
            reason = "no row in participants.tsv"
        elif label not in selected_labels and f"sub-{label}" not in explained:
            reason = _explain_deselection(dataset, study, scans[label])
        else:
            continue
        if reason:
            reasons[f"sub-{label}"] = reason
    return reasons
