"""`unlost export`, `forget` and `reindex`.

The library is imported inside the functions, so that `unlost --help` starts quickly.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from unlost.errors import ConfigurationError
from unlost.text.plurals import counted

if TYPE_CHECKING:
    from unlost.data.forgetting import Target
    from unlost.data.report import DataReport
    from unlost.memory.services import Services

SAFE_TO_REPEAT = "It is safe to run the command again."

_QDRANT_HELP = "the app's Qdrant server or folder (default: the folder beside a SQLite file, if there is one)"
_MAX_NAMED_CONVERSATIONS = 3


def register(subparsers: Any) -> None:
    _register_export(subparsers)
    _register_forget(subparsers)
    _register_reindex(subparsers)


def add_database_command(subparsers: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """Adds a command whose first argument is a database."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=description)
    parser.add_argument("database", metavar="DB", help="a SQLite file or a postgresql:// URL")
    return parser


def print_report(verb: str, report: "DataReport") -> None:
    sentence = f"{verb} {_amount(report)}"
    if 0 < len(report.conversations) <= _MAX_NAMED_CONVERSATIONS:
        names = ", ".join(repr(name) for name in report.conversations)
        sentence += f" ({names})"
    sentence += "."
    if report.skipped:
        sentence += f" Skipped {report.skipped:,} already stored."
    print(sentence, *report.notes, sep="\n")


def _register_export(subparsers: Any) -> None:
    parser = add_database_command(subparsers, "export", "write all that is stored to a JSON Lines file")
    parser.set_defaults(run=_export, interrupted="No file was written.")
    add = parser.add_argument
    add("file", metavar="FILE", help="the file to write")
    add("--conversation", metavar="ID", help="only this conversation, with its forks and its base")
    add("--user", metavar="ID", help="only this user's conversations, shared blocks and archive")


def _register_forget(subparsers: Any) -> None:
    summary = "erase a user, a conversation, a part of one, or what is old, for good"
    parser = add_database_command(subparsers, "forget", summary)
    parser.set_defaults(run=_forget, interrupted=SAFE_TO_REPEAT)
    add = parser.add_argument
    add("--conversation", metavar="ID", help="this conversation, its forks, and what it saved for its user")
    add("--user", metavar="ID", help="all of this user's data; with --conversation, only a check of whose it is")
    add("--message", metavar="HANDLE", type=int, action="append", help="only this message; may be repeated")
    add("--document", metavar="NAME", help="only this archived document")
    add("--block", metavar="LABEL", help="only this block, with its history")
    add("--keep-current", action="store_true", help="with --block: erase only its earlier versions")
    add("--before", metavar="DATE", type=_parse_date, help="only what is older than this, such as 2025-01-31 (UTC)")
    add("--qdrant", metavar="PLACE", help=_QDRANT_HELP)
    add("--yes", action="store_true", help="do not ask for confirmation")


def _register_reindex(subparsers: Any) -> None:
    parser = add_database_command(subparsers, "reindex", "rebuild the text index and the vectors")
    parser.set_defaults(run=_reindex, interrupted=SAFE_TO_REPEAT)
    add = parser.add_argument
    add("--qdrant", metavar="PLACE", help=_QDRANT_HELP)
    add("--embedder", metavar="MODULE:FUNCTION", help="makes the vectors now (default: the app does, as it searches)")


def _export(arguments: argparse.Namespace) -> None:
    from unlost.data.exporting import export
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        report = export(database, arguments.file, arguments.conversation, arguments.user)
    print_report("Exported", report)


def _forget(arguments: argparse.Namespace) -> int:
    from unlost.data.forgetting import Target, forget

    target = Target(
        conversation=arguments.conversation,
        user=arguments.user,
        message=arguments.message,
        document=arguments.document,
        block=arguments.block,
        keep_current=arguments.keep_current,
        before=arguments.before,
    )
    with _open_existing(arguments) as services:
        if not arguments.yes and not _confirm(_question(services, target)):
            print("unlost: nothing was erased. Answer yes, or pass --yes.", file=sys.stderr)
            return 1
        report = forget(services, target)
        if target.document is None and target.block is None:
            print_report("Erased", report)
        else:
            print(f"Erased {_describe_part(target)}.", *report.notes, sep="\n")
        if not _has_vectors(services):
            print("If the app keeps vectors elsewhere (see --qdrant), it removes them when it next searches.")
    return 0


def _reindex(arguments: argparse.Namespace) -> None:
    from unlost.data.reindexing import reindex

    with _open_existing(arguments, arguments.embedder) as services:
        print_report("Indexed", reindex(services))


def _question(services: "Services", target: "Target") -> str:
    from unlost.data.forgetting import preview

    if target.conversation is not None:
        whose = repr(target.conversation)
    elif target.user is not None:
        whose = f"the user {target.user!r}"
    else:
        whose = "all users"

    amount = _amount(preview(services.database, target))
    if target.before:
        what = f"{_describe_part(target)} of {whose} ({amount})"
    elif target.parts:
        what = f"{_describe_part(target)} of {whose}"
    else:
        what = f"{whose} ({amount})"
    return f"Erase {what} from {services.database.name} for good?"


def _describe_part(target: "Target") -> str:
    if target.before:
        return f"everything before {target.before}"
    if target.handles:
        return f"message {', '.join(map(str, target.handles))}"
    if target.document is not None:
        return f"the document {target.document!r}"
    if target.keep_current:
        return f"the earlier versions of the block {target.block!r}"
    return f"the block {target.block!r}"


def _has_vectors(services: "Services") -> bool:
    from unlost.data.reindexing import default_folder

    folder = default_folder(services.database)
    return services.vectors is not None or (folder is not None and folder.is_dir())


def _parse_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-01-31 or 2025-01-31T18:00Z") from None


@contextmanager
def _open_existing(arguments: argparse.Namespace, embedder_name: str | None = None) -> Iterator["Services"]:
    """Opens a database that exists. A mistyped path must not make a new database or index, and report success."""
    from unlost.api.memory import Memory
    from unlost.search.qdrant.connection import lacks_index
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        if embedder_name and database.postgres and arguments.qdrant is None:
            raise ConfigurationError("With PostgreSQL the vectors have no default place. Pass --qdrant.")
    place = arguments.qdrant
    if place is not None and not embedder_name and lacks_index(place):
        raise ConfigurationError(f"There is no Qdrant index in the folder {place}. Check --qdrant.")
    embedder = _load_embedder(embedder_name) if embedder_name else None
    with Memory(arguments.database, embedder=embedder, qdrant=place) as memory:
        yield memory._services


def _load_embedder(name: str) -> Any:
    module, _, path = name.partition(":")
    if not module or not path:
        raise ConfigurationError("--embedder takes module:function, such as myapp.search:embed.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return attrgetter(path)(importlib.import_module(module))
    except Exception as error:
        cause = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
        raise ConfigurationError(
            f"Cannot load the embedder {name} ({cause}). Check the name, and run this where the app can be imported."
        ) from None


def _confirm(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False


def _amount(report: "DataReport") -> str:
    return f"{counted(report.messages, 'message')} in {counted(len(report.conversations), 'conversation')}"
