"""The page of a run that failed."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from shutil import copyfile

from prepsig import __version__
from prepsig.report.template import render
from prepsig.results.files import replacing
from prepsig.results.folder import REPORT
from prepsig.study.transforms import ACCEPT, format_entry

FAILURE = "failure.html"
REFUSED_DIRECTORY = "refused"


@dataclass(frozen=True)
class RefusedRegistration:
    """The files in ``refused/SCAN/DIGEST/``, under a node's directory or the output directory."""

    transform: Path

    @property
    def scan(self) -> str:
        return self.transform.parents[1].name

    @property
    def reference(self) -> Path:
        return self.transform.with_name("moving.nii.gz")

    @property
    def overlay(self) -> Path:
        return self.transform.with_name("overlay.webp")


def write_failure(
    output_dir: Path, problems: Sequence[str], refused_transforms: Sequence[Path] = ()
) -> Path:
    """Write the failure page, which also stands in for the report unless there is an earlier one.

    Parameters
    ----------
    output_dir : Path
    problems : sequence of str
        The error messages.
    refused_transforms : sequence of Path
        The transform of each ``RefusedRegistration`` in the work directory. It is shown, and
        copied to ``output_dir`` with its moving image.

    Returns
    -------
    Path
        The page to open.
    """
    earlier = (output_dir / "group").exists()
    when = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    refused = [_export_refused(RefusedRegistration(p), output_dir) for p in refused_transforms]
    for name in (FAILURE,) if earlier else (FAILURE, REPORT):
        given = {"problems": problems, "earlier": earlier, "when": when, "version": __version__}
        render("failure.html", output_dir / name, refused=refused, **given)
    return output_dir / (FAILURE if earlier else REPORT)


def _export_refused(source: RefusedRegistration, output_dir: Path) -> dict[str, object]:
    """Copy its files, and return its values for the page."""
    target = RefusedRegistration(output_dir.absolute().joinpath(*source.transform.parts[-4:]))
    for old, new in (source.transform, target.transform), (source.reference, target.reference):
        if not new.exists():  # The user may have corrected it in place.
            with replacing(new) as partial:
                copyfile(old, partial)
    return {
        "scan": source.scan,
        "overlay": "data:image/webp;base64," + b64encode(source.overlay.read_bytes()).decode(),
        "transform": target.transform,
        "reference": target.reference,
        "accept_entry": format_entry(source.scan, ACCEPT),
        "supply_entry": format_entry(source.scan, str(target.transform)),
    }


def clear_failure(output_dir: Path) -> None:
    if (output_dir / FAILURE).exists() and not (output_dir / "group").exists():
        (output_dir / REPORT).unlink(missing_ok=True)
    (output_dir / FAILURE).unlink(missing_ok=True)
