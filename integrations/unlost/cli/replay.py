"""`unlost replay`: see what unlost would do to your own conversations."""

import argparse
from pathlib import Path
from typing import Any

from unlost.cli.experiments import add_model_options, runner_from
from unlost.cli.importing import SOURCE, add_hints, hints
from unlost.errors import ConfigurationError

_PASSED_ON = (
    *("window", "reply", "tokenizer", "system", "recall", "result_tokens", "keep_tool_traffic", "cache_minutes"),
    *("notes", "keep_results"),
    *("limit", "samples", "seed", "estimate", "out", "conversation", "user"),
)


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "replay",
        help="see what unlost would do to your own conversations",
        description="Play recorded conversations with and without unlost, and report overflows, tokens, the input bill "
        "and every turn that changes. No model is needed; with --model, a sample of turns is answered both ways.",
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help=SOURCE)
    add("--window", type=int, required=True, metavar="N", help="the model's context window, in tokens")
    add("--reply", type=int, metavar="N", help="tokens kept for the reply (default 1024, or a quarter of the window)")
    add("--tokenizer", metavar="NAME", help="a model's or a tiktoken encoding's name")
    add("--system", metavar="TEXT", help="the app's instructions, if the history lacks them")
    add("--tools", type=Path, metavar="FILE", help="the JSON schemas of the app's tools")
    add("--strategy", default="auto", metavar="NAME", help="the consolidation, or 'none' (default %(default)s)")
    add("--recall", type=float, metavar="SHARE", help="memory's share for recalled messages; 0 is off")
    add("--result-tokens", type=int, metavar="N", help="the size above which memory cuts a tool result")
    add("--keep-tool-traffic", action=argparse.BooleanOptionalAction, help="of finished turns (default: keep)")
    add("--notes", action=argparse.BooleanOptionalAction, help="keep standing instructions and facts (default: keep)")
    add("--keep-results", type=int, metavar="N", help="mask old tool results, keeping at least the newest N")
    add("--cache-minutes", type=float, default=5, metavar="N", help="the prompt cache's lifetime (default %(default)s)")
    add("--limit", type=int, metavar="N", help="play only the first N conversations")
    add("--conversation", metavar="ID", help="as for import; in unlost's own data, only this conversation")
    add("--user", metavar="ID", help="as for import; in unlost's own data, only this user's")
    add("--samples", type=int, default=10, metavar="N", help="turns that --model answers (default %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="fixes the sample (default %(default)s)")
    add("--out", type=Path, default="replay-results", metavar="FOLDER", help="for the results (default %(default)s)")
    add_hints(parser)
    add_model_options(parser, required=False)
    parser.set_defaults(run=run, interrupted="")


def run(arguments: argparse.Namespace) -> None:
    from unlost.replay import replay
    from unlost.reports.replay.writing import JSON, PAGE
    from unlost.support.json_files import read_records

    if arguments.model is None and (arguments.base_url or arguments.estimate or arguments.cached_only):
        raise ConfigurationError("These options are for a model, and none is named. Pass --model as well.")
    result = replay(
        arguments.source,
        tools=[schema for _, schema in read_records(arguments.tools)] if arguments.tools else [],
        strategy=None if arguments.strategy == "none" else arguments.strategy,
        model=None if arguments.model is None else runner_from(arguments),
        progress=not arguments.quiet,
        **{name: getattr(arguments, name) for name in _PASSED_ON},
        **hints(arguments),
    )
    print(f"{result}\n\nEvery changed turn is in {arguments.out / PAGE}, and the figures in {arguments.out / JSON}.")
