"""What the examples' command lines share: the options, the questions, and one line for an expected failure."""

import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import openai

import unlost
from support.hub import fetch

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Answer(NamedTuple):
    text: str
    prompt_tokens: int | str
    reply_tokens: int | str
    sources: list[str]


def parser(description: str | None, *, database: str, window: int) -> ArgumentParser:
    new_parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    add = new_parser.add_argument
    add("--base-url", metavar="URL", help="an OpenAI-compatible API, such as http://127.0.0.1:8080/v1")
    add("--model", help=f"the model's name at that API; with no API, {LOCAL_MODEL} by default")
    add("--api-key-env", metavar="NAME", default="OPENAI_API_KEY", help="the variable with its key (%(default)s)")
    add("--tokenizer", help="the model's name on the Hugging Face Hub, or its tokenizer.json, for exact counts")
    add("--window", type=int, default=window, help="the tokens of prompt and reply together (%(default)s)")
    add("--reply", type=int, default=200, help="the longest reply, in tokens (%(default)s)")
    add("--database", metavar="FILE", type=Path, default=Path(database), help="the memory's file (%(default)s)")
    return new_parser


def parse(parser: ArgumentParser, argv: list[str] | None) -> Namespace:
    options = parser.parse_args(argv)
    if options.base_url and not options.base_url.startswith(("http://", "https://")):
        parser.error("--base-url must begin with http:// or https://")
    if options.base_url and not options.model:
        parser.error("--base-url needs --model, the model's name at that API")
    if options.reply < 1:
        parser.error("--reply must be 1 or more")
    options.model = options.model or LOCAL_MODEL
    return options


def api_key(options: Namespace) -> str:
    return os.environ.get(options.api_key_env) or "none"  # The clients want one even if the server does not.


def tokenizer(options: Namespace) -> str | Path:
    """Returns the path of the model's tokenizer if it is known, and otherwise the model's name.

    Given a name that it does not know, unlost counts with a safety margin.
    """
    if options.base_url and not options.tokenizer:
        return str(options.model)
    name = options.tokenizer or options.model
    if name.endswith(".json"):
        return name
    return fetch(name, "tokenizer.json")


def questions() -> Iterator[str]:
    """Yields each line that is not blank, from a terminal or a pipe."""
    return _typed_lines() if sys.stdin.isatty() else _piped_lines()


def _typed_lines() -> Iterator[str]:
    sys.stdin.reconfigure(errors="replace")
    while True:
        try:
            line = input("\n> ").strip()
        except EOFError:
            print()
            return
        if line:
            yield line


def _piped_lines() -> Iterator[str]:
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
    for raw_line in sys.stdin:
        line = raw_line.strip()
        if "\ufffd" in line or "\0" in line:
            raise SystemExit("The piped input is not UTF-8 text. Save it as UTF-8.")
        if line:
            print(f"\n> {line}", flush=True)
            yield line


def run(main: Callable[[], None]) -> None:
    """Runs an example, and reports an expected failure in one line in place of a traceback."""
    sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        main()
    except KeyboardInterrupt:
        print()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
    except unlost.UnlostError as error:
        sys.exit(str(error))
    except openai.APIError as error:
        sys.exit(f"The model's API failed: {str(error).rstrip('.')}. Check --base-url, --model, --window and the key.")
