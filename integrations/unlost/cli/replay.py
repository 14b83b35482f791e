"""`unlost replay`: see whether unlost would help with your own conversations."""

import argparse
from pathlib import Path
from typing import Any

from unlost.cli.experiments import add_model_options, runner_from
from unlost.cli.importing import SOURCE, add_hints, hints
from unlost.errors import ConfigurationError
from unlost.providers.billing import USUAL_PRICES


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "replay",
        help="see whether unlost would help with your own conversations",
        description="Play recorded conversations with unlost and with plain trimming. Compare the input bill, and how "
        "much of what each recorded reply used was in the prompt. No model is needed; with --model, a sample of turns "
        "is also answered both ways.",
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help=SOURCE)
    add("--limit", type=int, metavar="N", help="play only the first N conversations")
    add("--conversation", metavar="ID", help="as for import; in unlost's own data, only this conversation")
    add("--user", metavar="ID", help="as for import; in unlost's own data, only this user's")
    add("--samples", type=int, default=10, metavar="N", help="turns that --model answers (default %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="chooses those turns (default %(default)s)")
    add("--out", type=Path, default="replay-results", metavar="FOLDER", help="for the results (default %(default)s)")
    _add_app_options(parser)
    _add_unlost_options(parser)
    _add_cache_options(parser)
    add_hints(parser)
    add_model_options(parser, required=False)
    parser.set_defaults(run=run, interrupted="")


def _add_app_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("your app").add_argument
    add("--window", type=int, required=True, metavar="N", help="the model's context window, in tokens")
    add("--reply", type=int, metavar="N", help="tokens kept for the reply (default 1024, or a quarter of the window)")
    add("--tokenizer", metavar="NAME", help="a model's or a tiktoken encoding's name")
    add("--system", metavar="TEXT", help="the app's instructions, if the history lacks them")
    add("--tools", type=Path, metavar="FILE", help="the JSON schemas of the app's tools")
    add("--passage-tokens", type=int, default=0, metavar="N", help="retrieved text that the app adds to each question")


def _add_unlost_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the settings of unlost to try").add_argument
    add("--strategy", default="auto", metavar="NAME", help="the consolidation, or 'none' (default %(default)s)")
    add("--recall", type=float, metavar="SHARE", help="memory's share for recalled messages; 0 is off")
    add("--result-tokens", type=int, metavar="N", help="the size above which memory cuts a tool result")
    add("--keep-tool-traffic", action=argparse.BooleanOptionalAction, help="of finished turns (default: keep)")
    add("--notes", action=argparse.BooleanOptionalAction, help="keep standing instructions and facts (default: keep)")
    add("--keep-results", type=int, metavar="N", help="mask old tool results, keeping at least the newest N")


def _add_cache_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your provider's prompt cache", "Prices are multiples of an uncached token's.")
    group.add_argument(
        "--cache-read",
        type=float,
        default=USUAL_PRICES.read,
        metavar="PRICE",
        help="of a token that is read from the cache (default %(default)s)",
    )
    group.add_argument(
        "--cache-write",
        type=float,
        default=USUAL_PRICES.write,
        metavar="PRICE",
        help="of a token that is written at a breakpoint (default %(default)s)",
    )
    group.add_argument(
        "--cache-min-tokens",
        type=int,
        default=USUAL_PRICES.min_tokens,
        metavar="N",
        help="the shortest prefix that is cached (default %(default)s)",
    )
    group.add_argument(
        "--cache-minutes",
        type=float,
        default=5,
        metavar="N",
        help="how long the cache lasts, if the history has times (default %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    from unlost.replay import replay
    from unlost.reports.replay.writing import JSON_NAME, PAGE_NAME
    from unlost.support.json_files import read_records

    if arguments.model is None and (arguments.base_url or arguments.estimate or arguments.cached_only):
        raise ConfigurationError("These options are for a model, and none is named. Pass --model as well.")
    tools = [schema for _, schema in read_records(arguments.tools)] if arguments.tools else []
    result = replay(
        arguments.source,
        window=arguments.window,
        reply=arguments.reply,
        tokenizer=arguments.tokenizer,
        system=arguments.system,
        tools=tools,
        passage_tokens=arguments.passage_tokens,
        strategy=None if arguments.strategy == "none" else arguments.strategy,
        recall=arguments.recall,
        result_tokens=arguments.result_tokens,
        keep_tool_traffic=arguments.keep_tool_traffic,
        notes=arguments.notes,
        keep_results=arguments.keep_results,
        cache_minutes=arguments.cache_minutes,
        cache_read=arguments.cache_read,
        cache_write=arguments.cache_write,
        cache_min_tokens=arguments.cache_min_tokens,
        limit=arguments.limit,
        model=None if arguments.model is None else runner_from(arguments),
        samples=arguments.samples,
        seed=arguments.seed,
        estimate=arguments.estimate,
        out=arguments.out,
        progress=not arguments.quiet,
        conversation=arguments.conversation,
        user=arguments.user,
        **hints(arguments),
    )
    page = arguments.out / PAGE_NAME
    print(f"{result}\n\nEvery changed turn is in {page}, and the figures in {arguments.out / JSON_NAME}.")
    if result.samples:
        print(f"Both files hold the model's replies to {len(result.samples)} sampled turns.")
