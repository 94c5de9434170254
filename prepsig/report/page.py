"""``report.html``: one self-contained page, made from the output folder alone."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from matplotlib import rc_context, rcParamsDefault
from matplotlib.figure import Figure

from prepsig.report import listings
from prepsig.report.acquisition import tabulate_acquisition
from prepsig.report.failed_fits import tabulate_failed_fits
from prepsig.report.figures import figures
from prepsig.report.methods import methods
from prepsig.report.quality import quality_control
from prepsig.report.regions import get_feature_noun, tabulate_regions
from prepsig.report.template import render
from prepsig.report.verdict import compared, score_name, verdict
from prepsig.results.files import replacing
from prepsig.results.folder import REPORT
from prepsig.results.load import load_group

_TABLES = ("impact", "impact_levels", "models", "best", "optimisation")
_QUICK = {"compress_level": 1}
_STYLE: dict[Any, Any] = {
    **{key: rcParamsDefault[key] for key in rcParamsDefault if key != "backend"},
    "axes.titley": 1.0,  # finding a title's place lays out every tick once more
    "svg.hashsalt": "prepsig",
    "svg.fonttype": "none",
}
"""The same page, whatever the style of the program that asks for it."""


def _saved(figure: Figure, stem: Path) -> str:
    """As SVG and as PNG. Returns the first as an address that holds it."""
    # With no date, reruns give the same bytes.
    for kind, more in (("svg", {"metadata": {"Date": None}}), ("png", {"pil_kwargs": _QUICK})):
        with replacing(stem.with_suffix(f".{kind}")) as partial:
            figure.savefig(partial, format=kind, dpi=150, **more)
    return "data:image/svg+xml;base64," + b64encode(stem.with_suffix(".svg").read_bytes()).decode()


def write_report(output_dir: Path, participants_dir: Path | None = None) -> Path:
    """Also the figures and the methods text, in ``group/``.

    ``sub-*/`` are in ``participants_dir``, if they are not yet beside ``group/``.
    """
    result = load_group(output_dir)
    summary, text = result.summary, methods(result.summary)
    with replacing(result.folder / "CITATION.md") as partial:
        partial.write_text(text.markdown(), "utf-8")
    with rc_context(_STYLE):
        drawn = {
            n: _saved(own, result.folder / "figures" / n) for n, own in figures(result).items()
        }
    pipelines, kinds = listings.pipelines(result)
    render(
        "report.html",
        output_dir / REPORT,
        summary=summary,
        title=compared(summary),
        verdict=verdict(summary),
        score=score_name(summary),
        figures=drawn,
        pipelines=pipelines,
        kinds=kinds,
        tables={name: listings.other(result, name) for name in _TABLES},
        regions=tabulate_regions(summary),
        feature_noun=get_feature_noun(summary),
        failed_fits=tabulate_failed_fits(summary),
        acquisition=tabulate_acquisition(summary),
        methods=text,
        quality=quality_control(participants_dir or output_dir, summary),
    )
    return output_dir / REPORT
