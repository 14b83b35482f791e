"""The options that `probe` and `simulate` share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unlost.evaluation.runner import Runner


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model and the run")
    group.add_argument("--model", required=True, help="the model's name at the endpoint")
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
    from unlost.evaluation.endpoint import Endpoint
    from unlost.evaluation.runner import Runner

    endpoint = Endpoint(
        arguments.model, base_url=arguments.base_url, api_key_env=arguments.api_key_env, timeout=arguments.timeout
    )
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Runner(
        endpoint,
        cache=arguments.cache or home / "unlost" / "replies.jsonl",
        cached_only=arguments.cached_only,
        workers=arguments.workers,
        progress=not arguments.quiet,
    )
