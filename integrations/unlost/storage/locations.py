"""Reads a database's path or URL as an app would write it for any driver."""

import os
import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from unlost.errors import ConfigurationError

Location = str | os.PathLike[str] | URL | None

_SEARCH_PATH = re.compile(r"(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)")
_RENAMED = {"ssl": "sslmode", "timeout": "connect_timeout"}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_OF_OTHER_DRIVERS = ("prepared_statement_cache_size", "statement_cache_size", "command_timeout", "pgbouncer")


def url_of(location: Location) -> URL:
    if isinstance(location, URL):
        url = location
    elif isinstance(location, str) and "://" in location:
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise ConfigurationError(
                "The database URL cannot be read. Write it as postgresql://user:password@host/name, or give a path."
            ) from None
    elif location is None:
        return URL.create("sqlite")
    elif isinstance(location, str | os.PathLike) and os.fspath(location).strip() and "\0" not in os.fspath(location):
        return URL.create("sqlite", database=os.path.expanduser(location))
    else:
        raise ConfigurationError(f"The database is {location!r:.60}. Give a path or a URL, or leave it out.")
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgres", "postgresql"):
        raise ConfigurationError(f"unlost does not support {backend}. Use a SQLite file or a postgresql:// URL.")
    return url if backend == "sqlite" else _for_psycopg(url)


def without_search_path(url: URL) -> tuple[URL, str | None]:
    """The URL less the search path in its `options`, and that path. A pooler refuses or drops it at connection."""
    given = url.query.get("options", "")
    options = given if isinstance(given, str) else " ".join(given)
    if not (paths := _SEARCH_PATH.findall(options)):
        return url, None
    rest, url = _SEARCH_PATH.sub("", options).strip(), url.difference_update_query(["options"])
    return url.update_query_dict({"options": rest} if rest else {}), re.sub(r"\\(.)", r"\1", paths[-1])


def _for_psycopg(url: URL) -> URL:
    query = {_RENAMED.get(name, name): value for name, value in url.query.items() if name not in _OF_OTHER_DRIVERS}
    if isinstance(mode := query.get("sslmode"), str):
        query["sslmode"] = _SSL_MODES.get(mode.lower(), mode.replace("_", "-"))
    return url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **query})
