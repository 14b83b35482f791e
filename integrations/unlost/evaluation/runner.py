"""Asks a model under test: once a request, with retries, a cache and progress."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from unlost.errors import ConfigurationError
from unlost.evaluation.cache import ReplyCache, key_of
from unlost.evaluation.endpoint import Endpoint
from unlost.evaluation.errors import ModelError, TransientError
from unlost.evaluation.models import resolve
from unlost.evaluation.progress import Progress
from unlost.evaluation.request import Reply, Request
from unlost.messages.message import Message, parse_all
from unlost.support.calls import in_background
from unlost.support.client_errors import seconds_until
from unlost.support.settings import Settings
from unlost.tokens import TokenCounter

T = TypeVar("T")
R = TypeVar("R")
Messages = Iterable[Mapping[str, Any] | Message]

RETRIES = 8
_LONGEST_BACKOFF = 60
_LONGEST_WAIT = 900


class NotCached(BaseException):
    """Ends an item of a cached-only run. Not an Exception, so that no side path swallows it and falls back."""


class _Options(Settings, title="Runner"):
    name: str | None = Field(min_length=1)
    cache: Path | None
    cached_only: bool
    workers: int = Field(ge=1, le=256)
    progress: bool


class Runner:
    """A model and how to run it. Pass one to an experiment in place of the model, to resume or to go faster.

    Args:
        model: an Endpoint, a LangChain or LlamaIndex model, or a sync or async function from a list of message dicts
            to the reply's text. Only an Endpoint is told the reply limit, temperature and seed; others keep their own.
        name: names the model in reports and in the cache. Change it when the model or its settings change.
        cache: a file to which every reply is appended, and from which a later run resumes.
        cached_only: ask nothing, and report on the items whose replies are all in the cache.
        workers: how many requests run at a time.
        progress: show the token estimate and the progress on stderr.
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
        self._model = resolve(model, name)
        if cache is not None and name is None and not isinstance(model, Endpoint):
            raise ConfigurationError("A cache must tell this model's replies from another's. Pass name= as well.")
        if cached_only and cache is None:
            raise ConfigurationError("cached_only has no cache to read. Pass cache= as well.")


class Session:
    """One experiment's use of a Runner, or of a bare model. Safe under threads."""

    def __init__(self, model: object) -> None:
        runner = model if isinstance(model, Runner) else Runner(model)
        self._options, self._model = runner._options, runner._model
        self.name = self._model.name
        self._cache = ReplyCache(self._options.cache and self._options.cache.expanduser())
        self._lock = threading.Lock()
        self._asking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._spent = 0

    @cached_property
    def counter(self) -> TokenCounter:
        return TokenCounter()

    def ask(self, messages: Messages, *, max_tokens: int, temperature: float = 0, seed: int | None = None) -> Reply:
        """The model's reply, from the cache if this very request was made before."""
        request = _request(messages, max_tokens, temperature, seed)
        key = key_of(self._model.identity, request)
        with self._lock:
            asking = self._asking[key]
        with asking:
            if (reply := self._cache.get(key)) is not None:
                return reply
            if self._options.cached_only:
                raise NotCached
            self._cache.check_writable()
            reply = self._send(request)
            if reply.estimated:
                prompt, completion = self.counter.prompt(request.messages), self.counter.text(reply.text)
                reply = replace(reply, prompt_tokens=prompt, completion_tokens=completion)
            with self._lock:
                self._cache.put(key, reply)
                self._spent += reply.prompt_tokens + reply.completion_tokens
            return reply

    def has(self, messages: Messages, *, max_tokens: int, temperature: float = 0, seed: int | None = None) -> bool:
        """Whether `ask` would cost nothing."""
        request = _request(messages, max_tokens, temperature, seed)
        return self._cache.get(key_of(self._model.identity, request)) is not None

    def each(self, work: Callable[[T], R], items: Sequence[T], *, label: str) -> list[R | None]:
        """`work`'s result for each item, in order; None where a cached-only run lacks a reply."""
        progress = Progress(label, len(items), shown=self._options.progress and not self._options.cached_only)
        results: list[R | None] = [None] * len(items)

        def run(index: int) -> None:
            before = self._spent
            with suppress(NotCached):
                results[index] = work(items[index])
            with self._lock:
                progress.step(asked=self._spent > before, tokens=self._spent)

        running: set[Future[None]] = set()
        for index in range(len(items)):
            if self._options.workers == 1:
                run(index)
                continue
            running.add(in_background(partial(run, index)))
            while len(running) >= (self._options.workers if index + 1 < len(items) else 1):
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
        return results

    def estimate(self, requests: int, prompt_tokens: int, reply_tokens: int) -> str:
        """A sentence on what a run will cost, to `say` before it starts."""
        return (
            f"{requests:,} requests to {self.name}: about {prompt_tokens:,} prompt tokens, "
            f"and up to {reply_tokens:,} in replies."
        )

    def say(self, line: str) -> None:
        if self._options.progress:
            print(line, file=sys.stderr, flush=True)

    def _send(self, request: Request) -> Reply:
        attempt = 0
        while True:
            try:
                return self._model.send(request)
            except TransientError as error:
                delay = _delay(error.retry_after, attempt)
                if attempt == RETRIES or delay > _LONGEST_WAIT:
                    why = (
                        f"It failed {RETRIES + 1} times" if attempt == RETRIES else f"It asks for {delay:.0f} s of rest"
                    )
                    raise ModelError(f"{error} {why}. Run again later; a run with a cache resumes.") from error
                self.say(f"{error} Trying again in {delay:.0f} s.")
                time.sleep(delay)
                attempt += 1


def _request(messages: Messages, max_tokens: int, temperature: float, seed: int | None) -> Request:
    return Request([message.to_dict() for message in parse_all(messages)], max_tokens, float(temperature), seed)


def _delay(retry_after: str | None, attempt: int) -> float:
    """Without a Retry-After header, the wait doubles."""
    asked = seconds_until(retry_after, time.time())
    return float(min(2**attempt, _LONGEST_BACKOFF)) if asked is None else asked
