"""`unlost inspect`: list conversations, show one, or write its context map."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unlost.errors import BudgetError, ConfigurationError, MessageError, StorageError

if TYPE_CHECKING:
    from unlost.storage.database import Database

_SQLITE_HEADER = b"SQLite format 3\0"


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="see what a conversation holds and what the model saw",
        description="List a database's conversations, or show one's blocks, summary, anchors and current prompt. "
        "The database is opened read-only, and no model is called.",
    )
    parser.add_argument("database", metavar="DB", help="a SQLite file, or a postgresql:// URL")
    parser.add_argument("conversation", nargs="?", metavar="CONVERSATION", help="a conversation's id")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page that shows every recorded prompt")
    parser.add_argument("--prompt", type=int, metavar="N", help="print the Nth recorded prompt in full")
    parser.add_argument(
        "--phase", type=int, metavar="N", help="print the Nth phase: 1 is the start, and each anchor begins another"
    )
    parser.add_argument(
        "--max-tokens", type=int, metavar="N", help="the current prompt's budget (default: the last recorded one)"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from unlost.reports.context_map.listing import list_conversations
    from unlost.storage.migrations import open_database

    _check_options(arguments)
    with closing(open_database(arguments.database, read_only=True)) as database:
        if not _any_given(arguments, "conversation", "prompt", "phase", "html", "max_tokens"):
            print(database.read(list_conversations))
            return
        try:
            _show_conversation(database, arguments)
        except (ConfigurationError, StorageError):
            raise
        except (MessageError, LookupError, TypeError, ValueError) as error:
            raise StorageError(
                f"An entry of this conversation in {database.name} cannot be read ({type(error).__name__}). If the "
                "database was edited or damaged, restore it from a backup."
            ) from error


def _any_given(arguments: argparse.Namespace, *names: str) -> bool:
    return any(getattr(arguments, name) is not None for name in names)


def _check_options(arguments: argparse.Namespace) -> None:
    if arguments.prompt is not None and _any_given(arguments, "html", "max_tokens"):
        raise ConfigurationError("--prompt prints a prompt as it was. Leave out --html and --max-tokens.")
    if arguments.phase is not None and _any_given(arguments, "prompt", "html", "max_tokens"):
        raise ConfigurationError("--phase prints a phase's messages. Leave out --prompt, --html and --max-tokens.")
    if arguments.max_tokens is not None and arguments.max_tokens < 1:
        raise ConfigurationError(f"--max-tokens is {arguments.max_tokens}. Give a number above 0.")


def _show_conversation(database: "Database", arguments: argparse.Namespace) -> None:
    from unlost.memory.tape import phases
    from unlost.reports.context_map import terminal
    from unlost.reports.context_map.dry_run import dry_run
    from unlost.reports.context_map.listing import find_conversation
    from unlost.reports.context_map.page import render_page
    from unlost.reports.context_map.prompt_log import PromptLog
    from unlost.text.plurals import counted

    if arguments.html and _is_database_file(arguments.html, database.path):
        raise ConfigurationError(
            f"--html {arguments.html} would overwrite a database. Give another name, such as map.html."
        )
    log = database.read(lambda sql: PromptLog(sql, find_conversation(sql, arguments.conversation)))
    if arguments.prompt is not None:
        print(terminal.describe_prompt(log, arguments.prompt))
        return

    all_phases = database.read(lambda sql: phases.listed(sql, log.line))
    if arguments.phase is not None:
        phase = phases.numbered(all_phases, arguments.phase)
        transcript = database.read(lambda sql: phases.as_text(sql, phase, log.line))
        print(terminal.describe_phase(transcript))
        return

    try:
        current = dry_run(database, log, arguments.max_tokens)
    except BudgetError as error:
        if arguments.max_tokens:
            raise
        current = None
        print(f"unlost: the current prompt is left out; --max-tokens sets its budget. {error}", file=sys.stderr)

    if arguments.html:
        page = render_page(log, current).encode()
        arguments.html.parent.mkdir(parents=True, exist_ok=True)
        arguments.html.write_bytes(page)
        print(f"Wrote {arguments.html}, with {counted(len(log.prompts), 'recorded prompt')} and every message's text.")
        return
    print(terminal.describe_conversation(log, all_phases))
    if current:
        print(f"\n{terminal.describe_dry_run(current)}")


def _is_database_file(target: Path, database: Path | None) -> bool:
    """Whether `target` is one of the open database's files, or any other SQLite database."""
    if database:
        own_files = [f"{database.resolve()}{suffix}" for suffix in ("", "-wal", "-shm")]
        if str(target.resolve()) in own_files:
            return True
    if not target.is_file():
        return False
    with target.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
