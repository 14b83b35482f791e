"""Asks a model under test, with a cache, retries, several workers and a progress bar."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field
from tqdm import tqdm

from unlost.errors import ConfigurationError
from unlost.evaluation.cache import ReplyCache, cache_key
from unlost.evaluation.endpoint import Endpoint
from unlost.evaluation.models import as_model
from unlost.evaluation.progress import progress_bar
from unlost.evaluation.request import Reply, Request
from unlost.evaluation.retries import send_with_retries
from unlost.messages.message import Message, parse_all
from unlost.support.calls import in_background
from unlost.support.settings import Settings
from unlost.tokens import TokenCounter

T = TypeVar("T")
R = TypeVar("R")
Messages = Iterable[Mapping[str, Any] | Message]


class NotCached(BaseException):
    """Ends the work on one item of a cached-only run, because a reply is missing.

    It is not an Exception, so that a plugin which falls back when a model fails cannot catch it.
    """


class _Options(Settings, title="Runner"):
    name: str | None = Field(min_length=1)
    cache: Path | None
    cached_only: bool
    workers: int = Field(ge=1, le=256)
    progress: bool


class Runner:
    """A model together with the way to run it: a cache of replies, several workers, and progress.

    Pass a `Runner` to `probe`, `simulate` or `replay` in place of the model, so that an interrupted run resumes or a
    long one goes faster. With or without a `Runner`, rate limits and server errors are retried up to 8 times.

    Args:
        model: An `Endpoint`, a LangChain or LlamaIndex model, or a sync or async function that takes a list of message
            dicts and returns the reply's text. Only an `Endpoint` is told an experiment's reply limit, temperature and
            seed. The other kinds keep their own settings.
        name: What reports and the cache call the model. Change it when the model or its settings change, or the old
            replies will be used. With a cache, every model but an `Endpoint` needs a name.
        cache: A file to which every reply is appended. A request that has a reply there is not sent again.
        cached_only: Whether to send nothing, and to report only on the items whose replies are all in the cache.
        workers: How many requests run at the same time, from 1 to 256.
        progress: Whether to show the token estimate and a progress bar on stderr.

    Raises:
        ConfigurationError: `model` is none of the four kinds, a cache lacks the `name` that it needs, or `cached_only`
            has no cache.

    ```python
    from unlost.evaluation import Runner, probe

    requests = []


    def my_model(messages):
        requests.append(messages)
        return "I do not know."


    runner = Runner(my_model, name="my-model", cache="replies.jsonl", workers=4, progress=False)
    probe(runner, items=10)
    print(len(requests), "requests after the first run")
    probe(runner, items=10)
    print(len(requests), "requests after the second run")
    ```

    ```output
    60 requests after the first run
    60 requests after the second run
    ```
    """

    def __init__(
        self,
        model: object,
        *,
        name: str | None = None,
        cache: str | os.PathLike[str] | None = None,
        cached_only: bool = False,
        workers: int = 1,
        progress: bool = True,
    ) -> None:
        self._options = _Options(name=name, cache=cache, cached_only=cached_only, workers=workers, progress=progress)
        self._model = as_model(model, name)
        if cache is not None and name is None and not isinstance(model, Endpoint):
            raise ConfigurationError("A cache must tell this model's replies from another's. Pass name= as well.")
        if cached_only and cache is None:
            raise ConfigurationError("cached_only has no cache to read. Pass cache= as well.")


class Session:
    """One experiment's use of a Runner, or of a bare model. Several threads may use it at once."""

    def __init__(self, model: object) -> None:
        runner = model if isinstance(model, Runner) else Runner(model)
        self._options = runner._options
        self._model = runner._model
        self.name = self._model.name
        self._cache = ReplyCache(self._options.cache)
        self._tokens_used = 0
        self._lock = threading.Lock()
        # Workers that make the same request wait for the first one's reply, so that it is paid for once.
        self._request_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def counter(self) -> TokenCounter:
        return TokenCounter()

    def ask(self, messages: Messages, *, max_tokens: int, temperature: float = 0, seed: int | None = None) -> Reply:
        """Returns the model's reply, from the cache if the same request was made before."""
        request = _request(messages, max_tokens, temperature, seed)
        key = cache_key(self._model.identity, request)
        with self._lock:
            request_lock = self._request_locks[key]

        with request_lock:
            cached = self._cache.get(key)
            if cached is not None:
                return cached
            if self._options.cached_only:
                raise NotCached
            self._cache.check_writable()
            reply = self._send(request)
            with self._lock:
                self._cache.put(key, reply)
                self._tokens_used += reply.total_tokens
            return reply

    def is_cached(
        self, messages: Messages, *, max_tokens: int, temperature: float = 0, seed: int | None = None
    ) -> bool:
        """Whether `ask` would find the reply in the cache."""
        request = _request(messages, max_tokens, temperature, seed)
        key = cache_key(self._model.identity, request)
        return self._cache.get(key) is not None

    def each(self, work: Callable[[T], R], items: Sequence[T], *, label: str) -> list[R | None]:
        """Returns `work(item)` for each item, in order. A result is None if a cached-only run lacks a reply for it."""
        results: list[R | None] = [None] * len(items)
        is_shown = self._options.progress and not self._options.cached_only
        bar = progress_bar(label, len(items), shown=is_shown)

        def run(index: int) -> None:
            with suppress(NotCached):
                results[index] = work(items[index])
            with self._lock:
                bar.set_postfix_str(f"{self._tokens_used:,} tokens used", refresh=False)
                bar.update()

        with bar:
            _run_all(run, len(items), self._options.workers)
        return results

    def estimate(self, requests: int, prompt_tokens: int, reply_tokens: int) -> str:
        """Returns a sentence on what a run will cost."""
        return (
            f"{requests:,} requests to {self.name}: about {prompt_tokens:,} prompt tokens, "
            f"and up to {reply_tokens:,} in replies."
        )

    def say(self, line: str) -> None:
        """Prints a line above the progress bar, unless progress is turned off."""
        if self._options.progress:
            tqdm.write(line, file=sys.stderr)

    def _send(self, request: Request) -> Reply:
        """Returns the model's reply, with token counts of our own if the model reported none."""
        reply = send_with_retries(self._model.send, request, self.say)
        if not reply.estimated:
            return reply
        prompt_tokens = self.counter.prompt(request.messages)
        return replace(reply, prompt_tokens=prompt_tokens, completion_tokens=self.counter.text(reply.text))


def _request(messages: Messages, max_tokens: int, temperature: float, seed: int | None) -> Request:
    dicts = [message.to_dict() for message in parse_all(messages)]
    # A temperature of 0 and one of 0.0 must give the same cache key.
    return Request(dicts, max_tokens, float(temperature), seed)


def _run_all(job: Callable[[int], None], count: int, workers: int) -> None:
    """Calls `job` with each index below `count`, in up to `workers` threads. The first failure is raised at once.

    A ThreadPoolExecutor would not do: after Ctrl-C, the process would wait for every reply that is under way.
    """
    if workers == 1:
        for index in range(count):
            job(index)
        return

    running: set[Future[None]] = set()
    for index in range(count):
        if len(running) == workers:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                future.result()
        running.add(in_background(partial(job, index)))
    for future in as_completed(running):
        future.result()
