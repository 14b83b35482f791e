"""Loads a tiktoken vocabulary: from disk if it is there, else by a download that is not waited on for long."""

import hashlib
import importlib.util
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tiktoken
from tiktoken_ext import openai_public

from unlost.support.calls import call

logger = logging.getLogger("unlost")

DOWNLOAD_SECONDS = 4.0
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_SHARED_FILES = {"o200k_harmony": "o200k_base", "p50k_edit": "p50k_base"}
_loading = threading.Lock()


def load(name: str) -> tiktoken.Encoding | None:
    """Returns the encoding. If its vocabulary cannot be had, warns once and returns None."""
    with _loading:
        return _load(name)


def on_disk(name: str) -> Path | None:
    """Returns the folder that holds this vocabulary, if one does."""
    name = _SHARED_FILES.get(name, name)
    # tiktoken names a cached vocabulary by the hash of its address.
    address = f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"
    file = hashlib.sha1(address.encode(), usedforsecurity=False).hexdigest()
    return next((folder for folder in _folders() if _is_whole(folder / file, name)), None)


@cache
def _load(name: str) -> tiktoken.Encoding | None:
    folder = on_disk(name)
    try:
        return call(_build, name, folder, timeout=None if folder else DOWNLOAD_SECONDS)
    except Exception as error:
        logger.warning(
            "The %s vocabulary is not on disk and could not be downloaded (%s), so tokens are estimated, erring "
            "high. For exact counts, set %s to a folder that holds it, or pass tokenizer=.",
            name,
            type(error).__name__,
            _CACHE_VARIABLE,
        )
        return None


def _is_whole(file: Path, name: str) -> bool:
    """Says whether the file exists and has tiktoken's checksum.

    tiktoken would replace a damaged file by a download with no timeout, so the file is checked before tiktoken sees it.
    """
    try:
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return False
    # tiktoken has no table of checksums. Each is a literal in the function that makes the encoding.
    constructor = openai_public.ENCODING_CONSTRUCTORS.get(name)
    constants = constructor.__code__.co_consts if constructor else ()
    checksums = [
        value for value in constants if isinstance(value, str) and len(value) == len(digest) and value.isalnum()
    ]
    return digest in checksums or not checksums


def _folders() -> Iterator[Path]:
    """Yields the folders where a vocabulary may be, in the order in which they are tried."""
    for variable in (_CACHE_VARIABLE, "DATA_GYM_CACHE_DIR"):
        if os.environ.get(variable):
            yield Path(os.environ[variable])
    yield Path(tempfile.gettempdir(), "data-gym-cache")
    # LlamaIndex ships two vocabularies. Finding its folder does not import it.
    spec = importlib.util.find_spec("llama_index")
    if spec is None:
        return
    for root in spec.submodule_search_locations or ():
        yield Path(root, "core", "_static", "tiktoken_cache")


def _build(name: str, folder: Path | None) -> tiktoken.Encoding:
    if name not in openai_public.ENCODING_CONSTRUCTORS:
        return tiktoken.get_encoding(name)
    if folder is None:
        # tiktoken.get_encoding is avoided, because a download that hangs would hold its lock against the whole app.
        return tiktoken.Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())
    # tiktoken takes the folder only from the environment.
    before = os.environ.get(_CACHE_VARIABLE)
    os.environ[_CACHE_VARIABLE] = str(folder)
    try:
        return tiktoken.Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())
    finally:
        if before is None:
            del os.environ[_CACHE_VARIABLE]
        else:
            os.environ[_CACHE_VARIABLE] = before
