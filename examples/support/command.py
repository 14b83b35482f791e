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
    made = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    add = made.add_argument
    add("--base-url", metavar="URL", help="an OpenAI-compatible API, such as http://127.0.0.1:8080/v1")
    add("--model", help=f"the model's name at that API; with no API, {LOCAL_MODEL} by default")
    add("--api-key-env", metavar="NAME", default="OPENAI_API_KEY", help="the variable with its key (%(default)s)")
    add("--tokenizer", help="the model's name on the Hugging Face Hub, or its tokenizer.json, for exact counts")
    add("--window", type=int, default=window, help="the tokens of prompt and reply together (%(default)s)")
    add("--reply", type=int, default=200, help="the longest reply, in tokens (%(default)s)")
    add("--database", metavar="FILE", type=Path, default=Path(database), help="the memory's file (%(default)s)")
    return made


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
    """The model's own tokenizer, or else its name. For a name that it does not know, unlost adds a margin."""
    given = options.tokenizer or (None if options.base_url else options.model)
    if given is None:
        return str(options.model)
    return given if given.endswith(".json") else fetch(given, "tokenizer.json")


def questions() -> Iterator[str]:
    """Each line that is not blank, from a terminal or a pipe."""
    if not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
        for line in filter(None, map(str.strip, sys.stdin)):
            if "\ufffd" in line or "\0" in line:
                raise SystemExit("The piped input is not UTF-8 text. Save it as UTF-8.")
            print(f"\n> {line}", flush=True)
            yield line
        return
    sys.stdin.reconfigure(errors="replace")
    while True:
        try:
            line = input("\n> ").strip()
        except EOFError:
            print()
            return
        if line:
            yield line


def run(main: Callable[[], None]) -> None:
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
