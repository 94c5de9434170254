"""Running a graph for the command line, with progress, a log and plain errors."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nipype import Workflow

from prepsig.workers import ending_workers
from prepsig.workflows.cache import forget_damaged, forget_if_moved, forget_outdated
from prepsig.workflows.failures import CRASHES, explain, find_refused_transforms, was_interrupted
from prepsig.workflows.log import LOG, logging_to
from prepsig.workflows.plugins import cancel_jobs, fit_to_scheduler, submits_jobs
from prepsig.workflows.pool import PoolPlugin
from prepsig.workflows.tally import Tally, stage_of


def run_workflow(
    workflow: Workflow,
    work_dir: Path,
    *,
    plugin: type = PoolPlugin,
    plugin_args: Mapping[str, Any] | None = None,
    nprocs: int,
    mem_gb: float,
    progress: Callable[[str, float], None],
    seconds: Mapping[str, float] | None = None,
    on_refused: Callable[[list[Path]], None] = lambda paths: None,
) -> None:
    """``progress`` is told the stage at work and the share done, by each stage's ``seconds``.

    If the run fails, ``on_refused`` receives the transform files of any refused registrations.
    """
    tally = Tally(seconds or {})
    failed: list[Any] = []
    arguments = {"n_procs": nprocs, "memory_gb": mem_gb, "log": work_dir / LOG}
    arguments |= plugin_args or {}

    def on_status(node: Any, status: str) -> None:
        if status == "exception":
            if was_interrupted(node):
                raise KeyboardInterrupt
            failed.append(node)
        elif status == "end":
            tally.finish(node)
        elif submits_jobs(plugin):
            forget_outdated(node)
        progress(stage_of(node).removeprefix("join_"), tally.share)

    class Watched(plugin):
        def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
            # Not among the plugin's arguments, which Nipype pickles along with each MapNode.
            self._status_callback = on_status
            tally.expect(graph.nodes())
            forget_damaged(graph)
            if submits_jobs(plugin):
                fit_to_scheduler(graph, plugin, arguments)
            try:
                super().run(graph, config, updatehash)
            finally:
                cancel_jobs(self)

    forget_if_moved(work_dir / workflow.name)
    workflow.base_dir = str(work_dir)
    workflow.config["execution"] |= {
        "crashdump_dir": str(work_dir / CRASHES),
        "crashfile_format": "txt",
        "create_report": "false",
    }
    try:
        with ending_workers(), logging_to(work_dir / LOG):
            workflow.run(plugin=Watched(plugin_args=arguments))
    except Exception as error:
        if not failed:
            raise
        on_refused(find_refused_transforms(failed))
        raise explain(failed, work_dir) from error
