"""``prepsig``: its arguments. Each subcommand is the ``run`` of a module that is imported late."""

import argparse
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from prepsig import __version__
from prepsig.cli import bids, simulate
from prepsig.cli.console import exit_status


def _parse_covariate_type(text: str) -> tuple[str, str]:
    name, separator, kind = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected {text}=factor or {text}=continuous")
    return name, kind


def _add_test(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("table", type=bids.absolute, help="CSV or TSV, with a row for each scan and pipeline")
    add("output_dir", type=bids.absolute, help="where the results go")
    add("--target", required=True, metavar="COLUMN", help="the class or number to predict")
    add("--pipeline", required=True, help="the steps, whose options name a pipeline", **columns)
    add("--group", metavar="COLUMN", help="the participant (default: such as participant_id)")
    add("--scan", default=[], help="what else names a scan (default: session, run)", **columns)
    add("--features", default=[], help="names or patterns (default: all other numbers)", **columns)
    add("--ignore", default=[], help="names or patterns of columns that are no features", **columns)
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--classes", nargs="+", metavar="VALUE", help="those to compare (default: all)")
    kind("--continuous", action="store_true", help="the target's whole numbers are amounts")
    add("--covariates", help="removed within each training fold", **columns)
    add(
        "--covariate-types",
        nargs="+",
        action="extend",
        type=_parse_covariate_type,
        metavar="COLUMN=TYPE",
        help="factor or continuous, as in site=factor",
    )
    add("--blocks", metavar="COLUMN", help="labels are permuted only within these")
    add("--unit", metavar="COLUMN", help="clusters, such as families, that share folds and labels")
    add(
        "--no-session-order",
        dest="session_order",
        action="store_const",
        const=False,
        help="do not adjust a crossover for the order of its sessions",
    )
    add(
        "--model",
        dest="models",
        nargs="+",
        metavar="NAME",
        help="one or more, such as lda mahalanobis (default: lda, or ridge)",
    )
    add("--folds", type=int, metavar="N", help="default: 5")
    add("--score", metavar="NAME", help="accuracy (default), auc, brier or prediction")
    add("--correction", metavar="NAME", help="stepdown (default), max or minp")
    add("--permutations", type=int, metavar="N", help="default: 1000")
    add("--random-seed", dest="seed", type=int, metavar="N", help="default: 0")
    add("--study", type=bids.absolute, metavar="FILE", help="for any other key of a study file")
    add("--nprocs", type=bids.positive(int), metavar="N", help="workers (default: all cores)")
    add("--dry-run", action="store_true", help="check the table and print the plan")


def _add_slurm(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    bids.add_folders(parser)
    bids.add_study(parser)
    add("--nprocs", type=bids.positive(int), default=1, metavar="N", help="of a job (default: 1)")
    add("--mem", type=bids.positive(float), metavar="GB", help="of a job (default: estimated)")
    add(
        "-w",
        "--work-dir",
        type=bids.absolute,
        metavar="DIR",
        help="keep each job's intermediates under this (default: under its TMPDIR, not kept)",
    )


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="prepsig", description="To analyse a dataset, use prepsig-bids."
    )
    parser.add_argument("--version", action="version", version=f"prepsig {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="simulate a small raw study and run it")
    demo.add_argument("output_dir", type=bids.absolute, help="a new folder")
    demo.add_argument(
        "--modality", choices=list(simulate.PHANTOMS), default="bold", help="default: bold"
    )
    init = commands.add_parser("init", help="print a study file that fits a dataset")
    init.add_argument("bids_dir", type=bids.absolute, help="the dataset, which is only read")
    kind = init.add_mutually_exclusive_group().add_argument
    kind("--preset", metavar="NAME", help="inherit norgaard2019 or zhang2008")
    kind("--modality", choices=list(simulate.PHANTOMS), help="of a dataset that has both")
    bids.add_derivatives(init)
    _add_test(commands.add_parser("test", help="test features that another tool made"))
    _add_slurm(commands.add_parser("slurm", help="write Slurm jobs that run a study"))
    simulate.add_flags(
        commands.add_parser("simulate", help="write a raw BIDS phantom and its truth")
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    module = "table" if arguments.command == "test" else arguments.command
    return exit_status(
        "prepsig",
        lambda: resolve_name(f"prepsig.cli.{module}:run")(arguments),
        resumes=arguments.command == "demo",
    )
