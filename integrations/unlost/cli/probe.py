"""`unlost probe`: measure a model's position curve."""

import argparse
from pathlib import Path
from typing import Any

from unlost.cli.experiments import add_model_options, run_and_report, runner_from


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "probe",
        help="measure where in a prompt a model reads best",
        description="Move the passage that holds the answer through the positions of a prompt, and save a profile "
        "that the post-processors take as profile=.",
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="your own questions or Liu et al.'s (default: generated look-ups)")
    add("--items", type=int, default=100, metavar="N", help="questions to ask at each position (default %(default)s)")
    add("--passages", type=int, default=20, metavar="N", help="passages in a prompt (default %(default)s)")
    add("--positions", type=int, default=5, metavar="N", help="positions to try, evenly spread (default %(default)s)")
    add("--history", type=int, default=0, metavar="N", help="compare memory's passage layouts around N turns of chat")
    add("--max-tokens", type=int, default=64, metavar="N", help="the limit of a reply (default %(default)s)")
    add("--temperature", type=float, default=0, metavar="T", help="for sampling replies (default %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="fixes the questions and distractors (default %(default)s)")
    add("--out", type=Path, default="probe-results", metavar="FOLDER", help="for the results (default %(default)s)")
    add_model_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from unlost.evaluation.position.experiment import PositionExperiment
    from unlost.evaluation.position.layouts import LayoutExperiment
    from unlost.evaluation.position.trials import ProbeSettings

    options = {name: getattr(arguments, name) for name in ProbeSettings.model_fields}
    settings = ProbeSettings(**options)
    runner = runner_from(arguments)
    if settings.history:
        run_and_report(LayoutExperiment(runner, arguments.data, settings), arguments)
    else:
        profile_path = str(arguments.out / "profile.json")
        advice = f" Give a post-processor profile={profile_path!r}."
        run_and_report(PositionExperiment(runner, arguments.data, settings), arguments, advice)
