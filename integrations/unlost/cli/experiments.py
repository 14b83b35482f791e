"""What the commands that ask a model share: their options, and how an experiment is run and reported."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from unlost.errors import MissingExtraError

if TYPE_CHECKING:
    from unlost.evaluation.runner import Runner


class Result(Protocol):
    def save(self, folder: Path) -> None: ...


class Experiment(Protocol):
    def estimate(self) -> str: ...

    def run(self) -> Result: ...


def add_model_options(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    group = parser.add_argument_group("the model and the run")
    group.add_argument("--model", required=required, help="the model's name at the endpoint")
    group.add_argument("--base-url", help="an OpenAI-compatible endpoint, often ending in /v1 (or set OPENAI_BASE_URL)")
    group.add_argument("--api-key-env", metavar="NAME", help="the variable that holds the key (default OPENAI_API_KEY)")
    group.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="for one reply (default 1800)")
    group.add_argument("--workers", type=int, default=1, metavar="N", help="requests at a time (default 1)")
    group.add_argument(
        "--cache", type=Path, metavar="FILE", help="saved replies (default ~/.cache/unlost/replies.jsonl)"
    )
    group.add_argument("--cached-only", action="store_true", help="ask nothing, and report on the replies saved so far")
    group.add_argument("--estimate", action="store_true", help="print the token estimate and stop")
    group.add_argument("--quiet", action="store_true", help="show no progress")
    parser.set_defaults(interrupted="The replies so far are saved: run the same command again to resume.")


def runner_from(arguments: argparse.Namespace) -> "Runner":
    """Returns the model that the options of `add_model_options` describe."""
    from unlost.evaluation.endpoint import Endpoint
    from unlost.evaluation.runner import Runner

    endpoint = Endpoint(
        arguments.model, base_url=arguments.base_url, api_key_env=arguments.api_key_env, timeout=arguments.timeout
    )
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Runner(
        endpoint,
        cache=arguments.cache or cache_home / "unlost" / "replies.jsonl",
        cached_only=arguments.cached_only,
        workers=arguments.workers,
        progress=not arguments.quiet,
    )


def run_and_report(experiment: Experiment, arguments: argparse.Namespace, advice: str = "") -> None:
    """Runs an experiment, saves its result and prints it. With --estimate, only its cost is printed."""
    if arguments.estimate:
        print(experiment.estimate())
        return
    arguments.out.mkdir(parents=True, exist_ok=True)  # A folder that cannot be made fails before the run.
    result = experiment.run()
    try:
        result.save(arguments.out)
    except MissingExtraError as error:
        print(f"unlost: everything but the plot is saved. {error}", file=sys.stderr)
    print(f"{result}\n\nSaved in {arguments.out}.{advice}")
