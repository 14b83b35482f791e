"""`unlost import`, and the options that say how to read a source."""

import argparse
from typing import Any

from unlost.cli.data import SAFE_TO_REPEAT, add_database_command, print_report

SOURCE = "a JSON or JSON Lines file, ChatGPT's zip, a SQLite file or a postgresql:// URL; it is only read"
_HINTS = {
    "table": ("NAME", "the table or view of messages, if the database has several; a view can join in the user"),
    "conversation_field": ("NAME", "the field that names the conversation, or 'none'; a.b nests, and a,b joins two"),
    "user_field": ("NAME", "the field that names the user, or 'none'"),
    "time_field": ("NAME", "the field that holds the time, or 'none'"),
    "time_format": ("FORMAT", "a strptime pattern, or seconds, milliseconds, microseconds or nanoseconds"),
    "time_zone": ("ZONE", "the zone of times that give no offset, such as Europe/Oslo (default: UTC)"),
}


def register(subparsers: Any) -> None:
    parser = add_database_command(subparsers, "import", "read an export, or the chat history that another program kept")
    parser.set_defaults(run=_import, interrupted=SAFE_TO_REPEAT)
    parser.add_argument("file", metavar="SOURCE", help=SOURCE)
    parser.add_argument("--conversation", metavar="ID", help="the id to store it under (default: the source's own)")
    parser.add_argument("--user", metavar="ID", help="the user whom the conversations belong to")
    parser.add_argument(
        "--local-files", action="store_true", help="let models be sent the files on this machine that messages name"
    )
    add_hints(parser)


def add_hints(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the source", "needed only when a message asks for one")
    for name, (metavar, text) in _HINTS.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text)


def hints(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _HINTS}


def _import(arguments: argparse.Namespace) -> None:
    from unlost.api.memory import Memory
    from unlost.data.sources.reading import source_of

    source_of(arguments.file)  # A missing source is reported before a database file is made.
    with Memory(arguments.database) as memory:
        report = memory.import_(
            arguments.file,
            conversation=arguments.conversation,
            user=arguments.user,
            local_files=arguments.local_files,
            **hints(arguments),
        )
    print_report("Imported", report)
