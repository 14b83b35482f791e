"""`unlost export`, `import`, `forget` and `reindex`."""

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unlost.errors import ConfigurationError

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
    add = command("import", "read an export, or OpenAI-style, LangChain or LlamaIndex messages", _import, again)
    add("file", metavar="FILE", help="JSON Lines or JSON, which may be gzipped")
    add(
        "--conversation", metavar="ID", help="for messages: their conversation (default: as the file says, or its name)"
    )
    add("--user", metavar="ID", help="for messages: the user that they belong to")

    add = command("forget", "erase a conversation or a user for good", _forget, again)
    add("--conversation", metavar="ID", help="this conversation, its forks, and what it saved for its user")
    add("--user", metavar="ID", help="all of this user's data; with --conversation, only a check of whose it is")
    add("--qdrant", metavar="PLACE", help=_QDRANT)
    add("--yes", action="store_true", help="do not ask for confirmation")

    add = command("reindex", "rebuild the text index and the vectors", _reindex, again)
    add("--qdrant", metavar="PLACE", help=_QDRANT)
    add("--embedder", metavar="MODULE:FUNCTION", help="makes the vectors now (default: the app does, as it searches)")


def _export(arguments: argparse.Namespace) -> None:
    from unlost.data.exporting import export
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        _show("Exported", export(database, arguments.file, arguments.conversation, arguments.user))


def _import(arguments: argparse.Namespace) -> None:
    from unlost.data.files import path_of
    from unlost.memory.memory import Memory

    if not (path := path_of(arguments.file)).exists():  # Before a database is made for it.
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    with Memory(arguments.database) as memory:
        _show("Imported", memory.import_(path, conversation=arguments.conversation, user=arguments.user))


def _forget(arguments: argparse.Namespace) -> int:
    from unlost.data.forgetting import foresee, forget
    from unlost.data.indexes import default_folder

    with _existing(arguments) as services:
        if not arguments.yes:
            doomed = foresee(services.database, arguments.conversation, arguments.user)
            whom = f"the user {arguments.user!r}" if arguments.conversation is None else repr(arguments.conversation)
            if not _confirmed(f"Erase {whom} ({_amount(doomed)}) from {services.database.name} for good?"):
                print("unlost: nothing was erased. Answer yes, or pass --yes.", file=sys.stderr)
                return 1
        _show("Erased", forget(services, arguments.conversation, arguments.user))
        if not services.vectors and not ((folder := default_folder(services.database)) and folder.is_dir()):
            print("If the app keeps vectors elsewhere (see --qdrant), it removes them when it next searches.")
    return 0


def _reindex(arguments: argparse.Namespace) -> None:
    from unlost.data.indexes import reindex

    with _existing(arguments, arguments.embedder) as services:
        _show("Indexed", reindex(services))


@contextmanager
def _existing(arguments: argparse.Namespace, embedder: str | None = None) -> Iterator["Services"]:
    """Opens what is there. A slip of the hand must not make a database or an index and then report success on it."""
    from unlost.memory.memory import Memory
    from unlost.storage.migrations import open_database

    with closing(open_database(arguments.database, read_only=True)) as database:
        if embedder and database.postgres and arguments.qdrant is None:
            raise ConfigurationError("With PostgreSQL the vectors have no default place. Pass --qdrant.")
    place = arguments.qdrant
    is_folder = place is not None and "://" not in place
    if is_folder and not embedder and not (Path(place).expanduser() / "meta.json").is_file():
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
    counts = ((report.messages, "message"), (len(report.conversations), "conversation"))
    return " in ".join(f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts)


def _show(verb: str, report: "DataReport") -> None:
    named = f" ({', '.join(map(repr, report.conversations))})" if 0 < len(report.conversations) <= 3 else ""
    skipped = f" Skipped {report.skipped:,} already stored." if report.skipped else ""
    print(f"{verb} {_amount(report)}{named}.{skipped}", *report.notes, sep="\n")
