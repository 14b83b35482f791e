"""`unlost export`, `forget` and `reindex`."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import reduce
from typing import TYPE_CHECKING, Any

from unlost.errors import ConfigurationError
from unlost.text.plurals import counted

if TYPE_CHECKING:
    from unlost.data.report import DataReport
    from unlost.memory.services import Services

_QDRANT = "the app's Qdrant server or folder (default: the folder beside a SQLite file, if there is one)"


def register(subparsers: Any) -> None:
    def command(name: str, summary: str, run: Any, interrupted: str) -> Any:
        parser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.add_argument("database", metavar="DB", help="a SQLite file or a postgresql:// URL")
        parser.set_defaults(run=run, interrupted=interrupted)
        return parser.add_argument

    add = command("export", "write all that is stored to a JSON Lines file", _export, "No file was written.")
    add("file", metavar="FILE", help="the file to write")
    add("--conversation", metavar="ID", help="only this conversation, with its forks and its base")
    add("--user", metavar="ID", help="only this user's conversations, shared blocks and archive")

    again = "It is safe to run the command again."
    add = command("forget", "erase a user, a conversation, a part of one, or what is old, for good", _forget, again)
    add("--conversation", metavar="ID", help="this conversation, its forks, and what it saved for its user")
    add("--user", metavar="ID", help="all of this user's data; with --conversation, only a check of whose it is")
    add("--message", metavar="HANDLE", type=int, action="append", help="only this message; may be repeated")
    add("--document", metavar="NAME", help="only this archived document")
    add("--block", metavar="LABEL", help="only this block, with its history")
    add("--keep-current", action="store_true", help="with --block: erase only its earlier versions")
    add("--before", metavar="DATE", type=_date, help="only what is older than this, such as 2025-01-31 (UTC)")
    add("--qdrant", metavar="PLACE", help=_QDRANT)
    add("--yes", action="store_true", help="do not ask for confirmation")

    add = command("reindex", "rebuild the text index and the vectors", _reindex, again)
    add("--qdrant", metavar="PLACE", help=_QDRANT)
    add("--embedder", metavar="MODULE:FUNCTION", help="makes the vectors now (default: the app does, as it searches)")


def _export(arguments: argparse.Namespace) -> None:
    from unlost.data.exporting import export
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        show("Exported", export(database, arguments.file, arguments.conversation, arguments.user))


def _forget(arguments: argparse.Namespace) -> int:
    from unlost.data.forgetting import forget
    from unlost.data.reindexing import default_folder

    parts = {name: getattr(arguments, name) for name in ("message", "document", "block", "keep_current", "before")}
    with _existing(arguments) as services:
        if not arguments.yes and not _confirmed(_question(services, arguments, parts)):
            print("unlost: nothing was erased. Answer yes, or pass --yes.", file=sys.stderr)
            return 1
        report = forget(services, arguments.conversation, arguments.user, **parts)
        if arguments.document is None and arguments.block is None:
            show("Erased", report)
        else:
            print(f"Erased {_part(arguments)}.", *report.notes, sep="\n")
        if not services.vectors and not ((folder := default_folder(services.database)) and folder.is_dir()):
            print("If the app keeps vectors elsewhere (see --qdrant), it removes them when it next searches.")
    return 0


def _question(services: "Services", arguments: argparse.Namespace, parts: dict[str, Any]) -> str:
    from unlost.data.forgetting import Target, foresee

    target = Target(arguments.conversation, arguments.user, **parts)
    whom = f"the user {target.user!r}" if target.conversation is None else repr(target.conversation)
    amount = _amount(foresee(services.database, target))
    if target.before:
        what = f"{_part(arguments)} of {whom if target.user or target.conversation else 'all users'} ({amount})"
    else:
        what = f"{_part(arguments)} of {whom}" if target.parts else f"{whom} ({amount})"
    return f"Erase {what} from {services.database.name} for good?"


def _part(arguments: argparse.Namespace) -> str:
    if arguments.before:
        return f"everything before {arguments.before}"
    if arguments.message:
        return f"message {', '.join(map(str, arguments.message))}"
    if arguments.document is not None:
        return f"the document {arguments.document!r}"
    return f"{'the earlier versions of ' * arguments.keep_current}the block {arguments.block!r}"


def _date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-01-31 or 2025-01-31T18:00Z") from None


def _reindex(arguments: argparse.Namespace) -> None:
    from unlost.data.reindexing import reindex

    with _existing(arguments, arguments.embedder) as services:
        show("Indexed", reindex(services))


@contextmanager
def _existing(arguments: argparse.Namespace, embedder: str | None = None) -> Iterator["Services"]:
    """Opens what is there. A slip of the hand must not make a database or an index and then report success on it."""
    from unlost.api.memory import Memory
    from unlost.search.qdrant.connection import lacks_index
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        if embedder and database.postgres and arguments.qdrant is None:
            raise ConfigurationError("With PostgreSQL the vectors have no default place. Pass --qdrant.")
    place = arguments.qdrant
    if place is not None and not embedder and lacks_index(place):
        raise ConfigurationError(f"There is no Qdrant index in the folder {place}. Check --qdrant.")
    with Memory(arguments.database, embedder=_function(embedder) if embedder else None, qdrant=place) as memory:
        yield memory._services


def _function(name: str) -> Any:
    module, _, path = name.partition(":")
    if not module or not path:
        raise ConfigurationError("--embedder takes module:function, such as myapp.search:embed.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except Exception as error:
        cause = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
        raise ConfigurationError(
            f"Cannot load the embedder {name} ({cause}). Check the name, and run this where the app can be imported."
        ) from None


def _confirmed(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False


def _amount(report: "DataReport") -> str:
    return f"{counted(report.messages, 'message')} in {counted(len(report.conversations), 'conversation')}"


def show(verb: str, report: "DataReport") -> None:
    named = f" ({', '.join(map(repr, report.conversations))})" if 0 < len(report.conversations) <= 3 else ""
    skipped = f" Skipped {report.skipped:,} already stored." if report.skipped else ""
    print(f"{verb} {_amount(report)}{named}.{skipped}", *report.notes, sep="\n")
