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
    add = parser.add_argument
    add("database", metavar="DB", help="a SQLite file, or a postgresql:// URL")
    add("conversation", nargs="?", metavar="CONVERSATION", help="a conversation's id")
    add("--html", type=Path, metavar="FILE", help="write a page that shows every recorded prompt")
    add("--prompt", type=int, metavar="N", help="print the Nth recorded prompt in full")
    add("--phase", type=int, metavar="N", help="print the Nth phase: 1 is the start, and each anchor begins another")
    add("--max-tokens", type=int, metavar="N", help="the current prompt's budget (default: the last recorded one)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from unlost.reports.context_map.listing import listing
    from unlost.storage.migrations import open_database

    options = (arguments.html, arguments.max_tokens)
    if arguments.prompt is not None and options != (None, None):
        raise ConfigurationError("--prompt prints a prompt as it was. Leave out --html and --max-tokens.")
    if arguments.phase is not None and (arguments.prompt, *options) != (None,) * 3:
        raise ConfigurationError("--phase prints a phase's messages. Leave out --prompt, --html and --max-tokens.")
    if arguments.max_tokens is not None and arguments.max_tokens < 1:
        raise ConfigurationError(f"--max-tokens is {arguments.max_tokens}. Give a number above 0.")
    with closing(open_database(arguments.database, read_only=True)) as database:
        if (arguments.conversation, arguments.prompt, arguments.phase, *options) == (None,) * 5:
            print(database.read(listing))
            return
        try:
            _show(database, arguments)
        except (ConfigurationError, StorageError):
            raise
        except (MessageError, LookupError, TypeError, ValueError) as error:
            raise StorageError(
                f"An entry of this conversation in {database.name} cannot be read ({type(error).__name__}). If the "
                "database was edited or damaged, restore it from a backup."
            ) from error


def _show(database: "Database", arguments: argparse.Namespace) -> None:
    from unlost.memory.tape import phases
    from unlost.reports.context_map import listing, terminal
    from unlost.reports.context_map.dry_run import dry_run
    from unlost.reports.context_map.page import page
    from unlost.reports.context_map.prompt_log import PromptLog
    from unlost.text.plurals import counted

    if arguments.html:
        _check_target(arguments.html, database.path)
    past = database.read(lambda sql: PromptLog(sql, listing.find_conversation(sql, arguments.conversation)))
    if arguments.prompt is not None:
        print(terminal.recorded(past, arguments.prompt))
        return
    listed = database.read(lambda sql: phases.listed(sql, past.line))
    if arguments.phase is not None:
        chosen = phases.numbered(listed, arguments.phase)
        print(terminal.phase(database.read(lambda sql: phases.as_text(sql, chosen, past.line))))
        return
    try:
        now = dry_run(database, past, arguments.max_tokens)
    except BudgetError as error:
        if arguments.max_tokens:
            raise
        now = None
        print(f"unlost: the current prompt is left out; --max-tokens sets its budget. {error}", file=sys.stderr)
    if arguments.html:
        written = page(past, now).encode()
        arguments.html.parent.mkdir(parents=True, exist_ok=True)
        arguments.html.write_bytes(written)
        print(f"Wrote {arguments.html}, with {counted(len(past.prompts), 'recorded prompt')} and every message's text.")
    else:
        print(terminal.standing(past, listed) + (f"\n\n{terminal.current(now)}" if now else ""))


def _check_target(target: Path, database: Path | None) -> None:
    taken = database and str(target.resolve()) in (f"{database.resolve()}{end}" for end in ("", "-wal", "-shm"))
    if not taken and target.is_file():
        with target.open("rb") as file:
            taken = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    if taken:
        raise ConfigurationError(f"--html {target} would overwrite a database. Give another name, such as map.html.")
