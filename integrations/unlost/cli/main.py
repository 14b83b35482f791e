"""Parses the command line, runs a subcommand, and turns expected failures into one line."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from unlost.errors import UnlostError

COMMANDS: tuple[str, ...] = ("probe", "simulate", "replay", "inspect", "importing", "data")
"""The modules of this package that hold commands, in the order of `--help`.

Each has a function `register(subparsers)`, which adds its parsers and sets their default `run`. A module imports what
is slow to load inside `run`, so that one command does not pay for the others.
"""

# These are the exit statuses that a shell gives a process which SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="unlost", description="Measure what a model loses, and manage its memory.")
    parser.add_argument("--version", action="version", version=f"unlost {version('unlost')}")
    parser.set_defaults(interrupted="")  # A command may set advice here, which is printed after Ctrl-C.
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"unlost.cli.{name}").register(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns the exit status."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A stored message may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again when it exits, and would print the same error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print(f"\nunlost: interrupted. {arguments.interrupted}".rstrip(), file=sys.stderr)
        return _INTERRUPTED
    except (UnlostError, OSError) as error:
        print(f"unlost: {_describe(error)}", file=sys.stderr)
        return 1
    return status or 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).splitlines())
