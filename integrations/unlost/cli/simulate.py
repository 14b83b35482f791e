"""`unlost simulate`: measure what a model loses over several turns, and what each strategy wins back."""

import argparse
import runpy
from pathlib import Path
from typing import Any

from unlost.cli.experiments import add_model_options, run_and_report, runner_from
from unlost.errors import ConfigurationError


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "simulate",
        help="measure which consolidation strategy suits a model",
        description="Give a model tasks whole and a piece a turn, with and without each consolidation strategy, and "
        "recommend one.",
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="your own tasks or Laban et al.'s (default: generated tasks)")
    add("--scorer", metavar="FILE.py:NAME", help="your function from a reply and its task to a score from 0 to 1")
    add("--items", type=int, default=50, metavar="N", help="tasks to play (default %(default)s)")
    add("--runs", type=int, default=1, metavar="N", help="of each task; aptitude needs 2 or more (default %(default)s)")
    add(
        "--conditions",
        default="full,concat,sharded,auto,recap,snowball,restart,rewrite",
        metavar="A,B",
        help="sharded is always played (default %(default)s)",
    )
    add("--every-turn", action="store_true", help="fire every strategy on every turn, not just the last")
    add("--max-tokens", type=int, metavar="N", help="the limit of a reply (default 100, or 1000 with --data)")
    add("--temperature", type=float, metavar="T", help="for sampling replies (default 0, or 1 with several runs)")
    add("--seed", type=int, default=0, metavar="N", help="fixes the tasks and the sampling (default %(default)s)")
    add("--out", type=Path, default="simulate-results", metavar="FOLDER", help="for the results (default %(default)s)")
    add_model_options(parser)
    parser.set_defaults(run=run, wording=None)


def run(arguments: argparse.Namespace) -> None:
    from unlost.evaluation.simulation.experiment import Simulation, SimulationSettings

    options = {name: getattr(arguments, name) for name in SimulationSettings.model_fields}
    options["conditions"] = arguments.conditions.replace(",", " ").split()
    if arguments.scorer is not None:
        options["scorer"] = _load_scorer(arguments.scorer)
    simulation = Simulation(runner_from(arguments), arguments.data, SimulationSettings(**options))
    run_and_report(simulation, arguments)


def _load_scorer(reference: str) -> object:
    """Runs the file that "FILE.py:NAME" names, and returns its function of that name."""
    path, _, name = reference.rpartition(":")
    if not (path.endswith(".py") and Path(path).is_file()):
        raise ConfigurationError(f"--scorer {reference} is not found. Give a Python file and a function: my.py:score.")
    scorer = runpy.run_path(path).get(name)
    if not callable(scorer):
        raise ConfigurationError(f"{path} has no function named {name!r}. Define {name or 'one'}(reply, task) in it.")
    return scorer
