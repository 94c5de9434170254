"""``sub-X.html``: one participant's quality control, as a self-contained page."""

from pathlib import Path

from prepsig import __version__
from prepsig.plan.types import Cohort
from prepsig.report.quality import quality_control
from prepsig.report.template import render_html
from prepsig.results.checks import provenance
from prepsig.results.files import replacing
from prepsig.study.pipelines import choices_of


def write_participant_pages(cohort: Cohort, output_dir: Path) -> list[Path]:
    """Write a page for each participant from the stored checks. An unchanged page is not written.

    Parameters
    ----------
    cohort : Cohort
        The planned study, with or without a design. Its participants' results must be stored.
    output_dir : Path
        The directory that holds ``sub-*/``.

    Returns
    -------
    list of Path
        The pages, in the order of the participants.
    """
    summary = {"study": cohort.study.model_dump(), **provenance(cohort)}
    options = {
        choice.step: [option.label for option in choices_of(cohort.pipelines, choice.step)]
        for choice in cohort.pipelines[0].steps
    }
    paths = []
    for participant in (f"sub-{label}" for label in cohort.keys):
        content = render_html(
            "participant.html",
            participant=participant,
            quality=quality_control(output_dir, summary | {"participants": [participant]}),
            options=options,
            notes=cohort.notes,
            version=__version__,
        ).encode()
        paths.append(path := output_dir / f"{participant}.html")
        if not path.exists() or path.read_bytes() != content:
            with replacing(path) as partial:
                partial.write_bytes(content)
    return paths
