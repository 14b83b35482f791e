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
    """Returns the URL of a SQLite database, or of a PostgreSQL database for psycopg. None is a database in memory."""
    if location is None:
        return URL.create("sqlite")
    if isinstance(location, URL):
        return _for_our_driver(location)
    if isinstance(location, str) and "://" in location:
        return _for_our_driver(_parse_url(location))
    if isinstance(location, str | os.PathLike):
        path = os.fspath(location)
        if path.strip() and "\0" not in path:
            return URL.create("sqlite", database=os.path.expanduser(path))
    raise ConfigurationError(f"The database is {location!r:.60}. Give a path or a URL, or leave it out.")


def without_search_path(url: URL) -> tuple[URL, str | None]:
    """Takes the search path out of a URL's `options`, and returns the URL and the path.

    A pooler refuses or drops a search path that is given on connecting, so it is set in each transaction instead.
    """
    given = url.query.get("options", "")
    options = given if isinstance(given, str) else " ".join(given)
    paths = _SEARCH_PATH.findall(options)
    if not paths:
        return url, None
    url = url.difference_update_query(["options"])
    other_options = _SEARCH_PATH.sub("", options).strip()
    if other_options:
        url = url.update_query_dict({"options": other_options})
    unescaped_path = re.sub(r"\\(.)", r"\1", paths[-1])
    return url, unescaped_path


def _parse_url(text: str) -> URL:
    try:
        return make_url(text)
    except (ArgumentError, ValueError):
        raise ConfigurationError(
            "The database URL cannot be read. Write it as postgresql://user:password@host/name, or give a path."
        ) from None


def _for_our_driver(url: URL) -> URL:
    backend = url.get_backend_name()
    if backend == "sqlite":
        return url
    if backend in ("postgres", "postgresql"):
        return _for_psycopg(url)
    raise ConfigurationError(f"unlost does not support {backend}. Use a SQLite file or a postgresql:// URL.")


def _for_psycopg(url: URL) -> URL:
    """Translates the options that an app wrote for another driver, such as asyncpg's `ssl=`."""
    query = {_RENAMED.get(name, name): value for name, value in url.query.items() if name not in _OF_OTHER_DRIVERS}
    mode = query.get("sslmode")
    if isinstance(mode, str):
        query["sslmode"] = _SSL_MODES.get(mode.lower(), mode.replace("_", "-"))
    return url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **query})
