"""From the nodes that failed to a message in the user's terms."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nipype.interfaces.base import isdefined
from nipype.pipeline.engine.utils import load_resultfile

from prepsig.errors import InputError, Problems, RunError
from prepsig.interfaces.base import PROBLEM_FILE
from prepsig.report.failure import REFUSED_DIRECTORY
from prepsig.stages.variants import flatten
from prepsig.workflows.tally import stage_of

CRASHES = "crashes"
_STAGES = {
    "prepare": "reading the images",
    "head": "preparing the T1w",
    "warp": "warping the T1w",
    "align": "registration to the T1w",
    "store": "storing the results",
}
_NO_SPACE = re.compile(r"No space left|quota exceeded|requested and \d+ written")
_LEAST_FREE = 2**20


def _place(node: Any) -> str:
    """The scans, the step and the option."""
    with suppress(Exception):  # the inputs come from files, which may be what is wrong
        node._get_inputs()
    given = {name: value for name, value in node.inputs.get().items() if isdefined(value)}
    labels = re.findall(r"/_job_([^/]+)/", node.output_dir())
    scans = [scan.name for scan in flatten(given.get("scans", []))]
    who = scans if 0 < len(scans) <= 3 else [f"sub-{label}" for label in labels[-1:]]
    stage = _STAGES.get(stage_of(node), stage_of(node))
    if branch := given.get("branch"):
        stage = f"{branch.choice.step} {branch.choice.label}"
    return f"{' and '.join(who) or 'The group'} ({stage})"


def _stored_traceback(node: Any) -> str:
    """Linear leaves it only in the result of the node, or of one of its parts."""
    for path in sorted(Path(node.output_dir()).rglob("result_*.pklz")):
        with suppress(Exception):
            if traceback := load_resultfile(path).runtime.traceback:
                return str(traceback)
    return "It failed."


def was_interrupted(node: Any) -> bool:
    """Nipype takes Ctrl-C in a node of the main process for that node's own failure."""
    return _cause(node).startswith("KeyboardInterrupt")


def _cause(node: Any) -> str:
    traceback = "".join(getattr(node, "_traceback", None) or _stored_traceback(node))
    last = traceback.partition("When creating this crashfile")[0].strip().splitlines()[-1].strip()
    if "results file does not exist" in last:
        return "Its job ended without a result, perhaps at a limit of memory or time."
    return last


def find_refused_transforms(failed: Sequence[Any]) -> list[Path]:
    """Return the transform files of the registrations that the ``failed`` nodes refused."""
    problem_files = (
        path for node in failed for path in Path(node.output_dir()).rglob(PROBLEM_FILE)
    )
    pattern = f"{REFUSED_DIRECTORY}/*/*/*_xfm.txt"
    return sorted(path for file in problem_files for path in file.parent.glob(pattern))


def explain(failed: Sequence[Any], work_dir: Path) -> Exception:
    """An ``InputError`` if every node refused its input."""
    problems, crashes = Problems(), Problems()
    for node in failed:
        refusals = sorted(Path(node.output_dir()).rglob(PROBLEM_FILE))
        for text in (texts := [*filter(None, (path.read_text("utf-8") for path in refusals))]):
            problems.add(text)
        if not texts:
            crashes.add(_cause(node), _place(node))
    if not (lines := crashes.lines()):
        return InputError(*problems.lines())
    text = "\n".join(lines)
    if _NO_SPACE.search(text) or shutil.disk_usage(work_dir).free < _LEAST_FREE:
        lines.append("The disk is full. Make room, or move the work folder with -w.")
    if "FileNotFoundError" in text:
        lines.append("If a file was taken from the work folder, the same command makes it again.")
    return RunError(
        "\n".join([*problems.lines(), *lines, f"The details are in {work_dir / CRASHES}."])
    )
