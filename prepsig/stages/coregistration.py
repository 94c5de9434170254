"""One scan's registration to the T1w, BOLD or PET: estimated, accepted or supplied."""

from collections.abc import Callable
from pathlib import Path

from prepsig import fingerprint
from prepsig.anatomy.types import Head
from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.cross_contrast import check_supplied_transform
from prepsig.imaging.image import Image, save_image
from prepsig.imaging.itk import write_affines
from prepsig.imaging.registration import RegistrationError
from prepsig.report.failure import REFUSED_DIRECTORY, RefusedRegistration
from prepsig.results.files import write_json
from prepsig.stages.check_images import draw_registration
from prepsig.study.transforms import ACCEPT, TransformOverrides, format_entry


def resolve_transform(
    estimate: Callable[[], tuple[Floats, str]],
    load_reference: Callable[[], Image],
    head: Head,
    *,
    scan: str,
    overrides: TransformOverrides | None,
    path: Path,
    node_directory: Path,
) -> Floats:
    """Obtain the transform of a scan as the study directs, and write it with its sidecar.

    Parameters
    ----------
    estimate : callable
        Returns the transform and a description of its method. It is not called for a scan whose
        transform is supplied.
    load_reference : callable
        Returns the volume that represents the scan.
    head : Head
    scan : str
        The name of the scan.
    overrides : TransformOverrides or None
        The participant's entries of ``[transforms]``.
    path : Path
        The derivative to write, ``*_xfm.txt``.
    node_directory : Path
        Receives the files of a refused registration, for the failure page.

    Returns
    -------
    ndarray of shape (4, 4)
        From RAS mm of the T1w to those of the scan.
    """
    overrides = overrides or TransformOverrides()
    if (transform := overrides.get_supplied(scan)) is not None:
        check_supplied_transform(load_reference(), head.t1w, transform)
        source, description = "supplied", "A rigid transform that the study supplied."
    else:
        try:
            source, (transform, description) = "estimated", estimate()
        except RegistrationError as error:
            assert error.estimate is not None
            transform = error.estimate.transform
            if scan not in overrides.accepted:
                stem = path.name.removesuffix("_xfm.txt")
                _save_refused(node_directory, scan, stem, load_reference(), head, transform)
                raise InputError(*error.args, _format_advice(scan)) from error
            source = "accepted"
            description = (
                f"Rigid registration by {error.estimate.method}, which the study accepted although "
                f"it failed a check. {error}"
            )
    write_affines(path, transform[None])
    write_json(path.with_suffix(".json"), {"Description": description, "TransformSource": source})
    return transform


def _format_advice(scan: str) -> str:
    return (
        "The failure report shows the refused registration. To use it, write under [transforms]: "
        f"{format_entry(scan, ACCEPT)} (or, for an ITK transform of your own: "
        f"{format_entry(scan, 'FILE.txt')})"
    )


def _save_refused(
    node_directory: Path, scan: str, stem: str, reference: Image, head: Head, transform: Floats
) -> None:
    # Another estimate gets another name, so that it never replaces a file that a user has edited.
    digest = fingerprint.of_values(transform.tolist())[:8]
    directory = node_directory / REFUSED_DIRECTORY / scan / digest
    directory.mkdir(parents=True, exist_ok=True)
    refused = RefusedRegistration(directory / f"{stem}_xfm.txt")
    write_affines(refused.transform, transform[None])
    save_image(reference, refused.reference)
    refused.overlay.write_bytes(draw_registration(head, reference, transform))
