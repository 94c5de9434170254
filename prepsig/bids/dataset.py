"""A BIDS dataset: its scans, what they inherit, and the tables that describe them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from sys import float_info
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from prepsig import fingerprint
from prepsig.bids.images import EXTENSIONS
from prepsig.bids.names import LONG_NAMES, SCAN_ENTITIES, Name, folder_of
from prepsig.errors import InputError
from prepsig.tables import MISSING, read_json, read_table, read_text


class DatasetIdentity(NamedTuple):
    """The dataset's ``Name``, and a fingerprint of its path, which outputs must not disclose."""

    name: str
    location: str


@dataclass
class Dataset:
    """Only names are read for the whole dataset; a file is opened when it is asked for."""

    root: Path
    _listings: dict[Path, list[Name]] = field(default_factory=dict)
    _tables: dict[Path, dict[str, dict[str, str]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.root.is_dir():
            raise InputError(f"{self.root} is not a folder. Give the top folder of a BIDS dataset.")

    def read_identity(self) -> DatasetIdentity:
        name = ""
        with suppress(InputError):  # Nothing else needs the description.
            name = str(read_json(self.root / "dataset_description.json").get("Name", ""))
        return DatasetIdentity(name, fingerprint.of_values(str(self.root.resolve())))

    def _listing(self, folder: Path) -> list[Name]:
        if folder not in self._listings:
            try:
                paths = sorted(folder.iterdir()) if folder.is_dir() else []
            except OSError as error:
                raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
            self._listings[folder] = [Name.of(p) for p in paths if not p.name.startswith(".")]
        return self._listings[folder]

    def scans(self, modality: str) -> list[Name]:
        """BOLD images, or PET scans, for which a sidecar will do as the image may be absent."""
        datatype = "func" if modality == "bold" else "pet"
        folders = [*self.root.glob(f"sub-*/{datatype}"), *self.root.glob(f"sub-*/ses-*/{datatype}")]
        found: list[Name] = []
        for folder in folders:
            names = [
                n for n in self._listing(folder) if n.suffix == modality and "sub" in n.entities
            ]
            images = [name for name in names if name.extension in EXTENSIONS]
            found += images
            if modality == "pet":
                sidecars = [name for name in names if name.extension == ".json"]
                # A sidecar that several runs inherit is no scan itself.
                for own in sidecars:
                    heirs = images + [n for n in sidecars if len(n.entities) > len(own.entities)]
                    found += [] if any(heir.has(own.entities) for heir in heirs) else [own]
        return sorted(found, key=lambda name: name.order)

    def anatomical(self, label: str) -> list[Name]:
        """A participant's T1w images, of any session."""
        own = self.root / f"sub-{label}"
        names = [n for f in (own / "anat", *own.glob("ses-*/anat")) for n in self._listing(f)]
        images = [n for n in names if n.suffix == "T1w" and n.extension in EXTENSIONS]
        ignored = self.ignored(images)
        return sorted((n for n in images if n not in ignored), key=lambda name: name.order)

    def ignored(self, names: Sequence[Name]) -> list[Name]:
        """Those in .bidsignore. None if all are: it then only hushes the validator."""
        listed = [n for n in names if (own := self.within(n)) and self.is_ignored(own)]
        return listed if len(listed) < len(names) else []

    def is_ignored(self, relative_path: Path) -> bool:
        """Whether .bidsignore lists this path, which is relative to ``root``."""
        return self._ignoring.match_file(relative_path)

    @cached_property
    def _ignoring(self) -> GitIgnoreSpec:
        path = self.root / ".bidsignore"
        try:
            lines = read_text(path).splitlines() if path.exists() else []
            return GitIgnoreSpec.from_lines(lines)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read as a list of patterns: {error}") from error

    def within(self, name: Name) -> Path | None:
        """A raw file's path from the top folder. A derivative has none."""
        if not name.path.is_relative_to(self.root):
            return None
        path = name.path.relative_to(self.root)
        return path if path.parts[0].startswith("sub-") else None

    def has_field_maps(self, label: str) -> bool:
        own = self.root / f"sub-{label}"
        return any(map(self._listing, (own / "fmap", *own.glob("ses-*/fmap"))))

    def inherited(self, scan: Name, suffix: str, extension: str) -> Iterator[Name]:
        """The files that apply to a scan, from the top level down, the most specific last."""
        folders = [self.root, self.root / f"sub-{scan.entities['sub']}"]
        if "ses" in scan.entities:
            folders.append(folders[-1] / f"ses-{scan.entities['ses']}")
        folders.append(folders[-1] / ("func" if scan.suffix == "bold" else "pet"))
        for folder in folders:
            names = [
                n for n in self._listing(folder) if (n.suffix, n.extension) == (suffix, extension)
            ]
            applying = [n for n in names if _applies(n, scan)]
            _refuse_rivals(applying)
            yield from sorted(applying, key=lambda name: len(name.entities))

    def metadata(self, scan: Name, suffix: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for sidecar in self.inherited(scan.runs[0] if scan.runs else scan, suffix, ".json"):
            merged |= read_json(sidecar.path)
        return merged

    def _rows(self, path: Path, entity: str, id_column: str) -> dict[str, dict[str, str]]:
        """A table's rows by label, or none if there is no such table."""
        if path not in self._tables:
            rows: dict[str, dict[str, str]] = {}
            if path.exists() or path.is_symlink():
                table = read_table(path)
                table.require(id_column)
                columns = {column: table.normalize_cells(column) for column in table.columns}
                for number, name in enumerate(table.columns[id_column]):
                    row = {column: cells[number] for column, cells in columns.items()}
                    first = rows.setdefault(name.removeprefix(f"{entity}-"), row)
                    differing = [c for c in row if c != id_column and first[c] != row[c]]
                    if differing and name != MISSING:
                        column = differing[0]
                        raise InputError(
                            f"{path} has two different rows for {name}: {column} is "
                            f"'{first[column]}', and '{row[column]}' on line "
                            f"{table.lines[number]}. Keep one row for each {id_column}. Values "
                            "that differ by session belong in sub-*/sub-*_sessions.tsv."
                        )
            self._tables[path] = rows
        return self._tables[path]

    def columns(self, scan: Name) -> dict[str, str]:
        """The scan's row of participants.tsv, and of its participant's sessions table."""
        label = scan.entities["sub"]
        sessions = self.root / f"sub-{label}" / f"sub-{label}_sessions.tsv"
        session = self._rows(sessions, "ses", "session_id").get(scan.entities.get("ses", ""), {})
        participants = self._rows(self.root / "participants.tsv", "sub", "participant_id")
        known = {name: text for name, text in session.items() if text != MISSING}
        return session | participants.get(label, {}) | known

    def read_optional_columns(self, scan: Name) -> dict[str, str]:
        """As ``columns``, for a study that names none of them: a faulty table gives no columns."""
        with suppress(InputError):
            return self.columns(scan)
        return {}

    def acq_time(self, scan: Name) -> str:
        """From the scans table, else from the sessions table."""
        folder = folder_of(scan.scan, "")
        path = self.root / folder / f"{'_'.join(folder.parts)}_scans.tsv"
        # A faulty table gives an unknown order, which is noted, and does not stop the study.
        with suppress(InputError):
            for file, row in self._rows(path, "", "filename").items():
                name = Name.of(Path(file))
                # A scan may be named by its derivative, or stand for several runs or echoes.
                is_scan = name.suffix in ("bold", "pet") and name.has(scan.scan_entities)
                is_other_modality = scan.suffix in ("bold", "pet") and name.suffix != scan.suffix
                if is_scan and not is_other_modality and row.get("acq_time", MISSING) != MISSING:
                    return row["acq_time"]
        return self.read_optional_columns(scan).get("acq_time", MISSING)

    def value(self, scan: Name, key: str) -> str:
        """Of an entity, by its short or long name, or of a table's column."""
        if (entity := LONG_NAMES.get(key, key)) in SCAN_ENTITIES:
            return scan.entities.get(entity, MISSING)
        return self.columns(scan).get(key, MISSING)


def is_number(value: object) -> bool:
    """Whether a sidecar's value is a finite number."""
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and abs(value) <= float_info.max
    )


def _refuse_rivals(files: Sequence[Name]) -> None:
    """BIDS allows one file a folder. Several do no harm if one is more specific, or they agree."""
    for a, b in combinations(files, 2):
        if a.entities.keys() < b.entities.keys() or b.entities.keys() < a.entities.keys():
            continue
        first, second = (
            read_json(own.path) if own.extension == ".json" else read_table(own.path).columns
            for own in (a, b)
        )
        if differing := [key for key in first if key in second and first[key] != second[key]]:
            raise InputError(
                f"{a.path} and {b.path.name} apply to the same scan, and differ in "
                f"{differing[0]}. Remove one, or name it after the scans that it is for."
            )


def _applies(file: Name, scan: Name) -> bool:
    """``old_events.tsv`` is not all entities, so it applies only to a scan that is named alike."""
    if file.path.name.count("_") == len(file.entities):
        return scan.has(file.entities)
    return file.stem.rpartition("_")[0] == scan.stem.rpartition("_")[0]
