"""Parses the command line, runs a subcommand, and turns expected failures into one line."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from unlost.errors import UnlostError

# Modules of this package. Each has `register(subparsers)`, sets `run` as a default, and imports what is heavy in `run`.
COMMANDS: tuple[str, ...] = ("probe", "simulate", "replay", "inspect", "importing", "data")

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="unlost", description="Measure what a model loses, and manage its memory.")
    parser.add_argument("--version", action="version", version=f"unlost {version('unlost')}")
    parser.set_defaults(interrupted="")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"unlost.cli.{name}").register(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again on the way out, which would fail aloud.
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
