"""Sends a request, and builds and sends it again if the provider refuses something that unlost can mend."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from unlost.request.pending import PendingRequest, RetryState
from unlost.support.calls import offload

Sent = TypeVar("Sent")
Reply = TypeVar("Reply")


@dataclass
class RetryingCall(Generic[Sent]):
    """One plugin's call of what it wraps."""

    attempts: RetryState
    build: Callable[[], Sent]
    """Makes what is sent. It may block."""
    read: Callable[[Any, PendingRequest], None]
    """Tells the request of its reply, or of a chunk of it."""
    is_blank: Callable[[Any], bool] = lambda chunk: False
    """Whether a chunk shows nothing, as one that only opens the stream. It is held back until one does."""
    is_answer: Callable[[Any], bool] = lambda chunk: True
    """Whether a chunk that is not blank rules out a retry."""
    is_final: Callable[[], bool] = lambda: False
    """Whether a second try would be in vain, or would do something twice, such as run a tool."""

    def call(self, send: Callable[[Sent], Reply]) -> Reply:
        reply = self.seen(self._sent(send))
        self.attempts.accepted(self)
        return reply

    async def acall(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        reply = self.seen(await self._asent(send))
        self.attempts.accepted(self)
        return reply

    def stream(self, send: Callable[[Sent], Iterator[Reply]]) -> Generator[Reply, None, None]:
        """The request is built now. Most clients send it, and so meet a refusal, at the first chunk."""

        def chunks(source: Iterator[Reply]) -> Generator[Reply, None, None]:
            gate = _Gate[Reply](self)
            try:
                with _closing(source):
                    for chunk in source:
                        yield from gate.passed(chunk)
            except Exception as error:
                if gate.has_answered or not self._retries(error):
                    raise
                yield from self.stream(send)
            else:
                yield from gate.released()
                self.attempts.accepted(self)

        return chunks(iter(self._sent(send)))

    async def astream(self, send: Callable[[Sent], Awaitable[AsyncIterator[Reply]]]) -> AsyncGenerator[Reply, None]:
        async def chunks(source: AsyncIterator[Reply]) -> AsyncGenerator[Reply, None]:
            gate = _Gate[Reply](self)
            try:
                async with closed(source):
                    async for chunk in source:
                        for passed in gate.passed(chunk):
                            yield passed
            except Exception as error:
                if gate.has_answered or not self._retries(error):
                    raise
                async with closed(await self.astream(send)) as retried:
                    async for chunk in retried:
                        yield chunk
            else:
                for chunk in gate.released():
                    yield chunk
                self.attempts.accepted(self)

        return chunks(await self._asent(send))

    def _sent(self, send: Callable[[Sent], Reply]) -> Reply:
        while True:
            sent = self._built()
            try:
                return send(sent)
            except Exception as error:
                if not self._retries(error):
                    raise

    async def _asent(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        while True:
            sent = await offload(self._built)
            try:
                return await send(sent)
            except Exception as error:
                if not self._retries(error):
                    raise

    def _built(self) -> Sent:
        try:
            return self.build()
        except Exception as error:
            if self.attempts.overflow:  # The refusal explains why the limit is so low.
                raise error from self.attempts.overflow
            raise

    def _retries(self, error: Exception) -> bool:
        return not self.is_final() and self.attempts.allows_retry(error, self)

    def seen(self, reply: Reply) -> Reply:
        if self.attempts.latest:
            self.read(reply, self.attempts.latest)
        return reply


class _Gate(Generic[Reply]):
    """Holds back the blank chunks that open a stream, since a refusal may yet follow them."""

    def __init__(self, call: RetryingCall[Any]) -> None:
        self._call = call
        self._held: list[Reply] = []
        self.has_answered = False

    def passed(self, chunk: Reply) -> list[Reply]:
        """The chunks to pass on now."""
        self._held.append(self._call.seen(chunk))
        if not self.has_answered and self._call.is_blank(chunk):
            return []
        self.has_answered = self.has_answered or self._call.is_answer(chunk)
        return self.released()

    def released(self) -> list[Reply]:
        held, self._held = self._held, []
        return held


@contextmanager
def _closing(chunks: Iterator[Reply]) -> Iterator[None]:
    try:
        yield
    finally:
        if close := getattr(chunks, "close", None):
            close()


@asynccontextmanager
async def closed(chunks: AsyncIterator[Reply]) -> AsyncIterator[AsyncIterator[Reply]]:
    """Close a stream that is dropped halfway now, rather than when it is collected."""
    try:
        yield chunks
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
