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
    """One plugin's call of the model or the chain that it wraps.

    `call`, `acall`, `stream` and `astream` each take a function that sends what `build` has made.
    """

    attempts: RetryState
    build: Callable[[], Sent]
    """Makes what is sent. It runs again for each retry, and it may block."""
    read: Callable[[Any, PendingRequest], None]
    """Tells the pending request about its reply, or about a chunk of it."""
    is_blank: Callable[[Any], bool] = lambda chunk: False
    """Says whether a chunk shows nothing, like one that only opens the stream. Such a chunk is held back at first."""
    is_answer: Callable[[Any], bool] = lambda chunk: True
    """Says whether a chunk that is not blank rules out a retry."""
    is_final: Callable[[], bool] = lambda: False
    """Says whether a second try would be in vain, or would do something twice, such as run a tool."""

    def call(self, send: Callable[[Sent], Reply]) -> Reply:
        reply = self.seen(self._send(send))
        self.attempts.accepted(self)
        return reply

    async def acall(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        reply = self.seen(await self._asend(send))
        self.attempts.accepted(self)
        return reply

    def stream(self, send: Callable[[Sent], Iterator[Reply]]) -> Generator[Reply, None, None]:
        """Builds the request now. Most clients send it only at the first chunk, so a refusal may come that late."""

        def chunks(source: Iterator[Reply]) -> Generator[Reply, None, None]:
            gate = _ChunkGate[Reply](self)
            try:
                with _closing(source):
                    for chunk in source:
                        yield from gate.admit(chunk)
            except Exception as error:
                if gate.has_answered or not self._may_retry(error):
                    raise
                yield from self.stream(send)
            else:
                yield from gate.release()
                self.attempts.accepted(self)

        return chunks(iter(self._send(send)))

    async def astream(self, send: Callable[[Sent], Awaitable[AsyncIterator[Reply]]]) -> AsyncGenerator[Reply, None]:
        async def chunks(source: AsyncIterator[Reply]) -> AsyncGenerator[Reply, None]:
            gate = _ChunkGate[Reply](self)
            try:
                async with closed(source):
                    async for chunk in source:
                        for passed in gate.admit(chunk):
                            yield passed
            except Exception as error:
                if gate.has_answered or not self._may_retry(error):
                    raise
                async with closed(await self.astream(send)) as retried:
                    async for chunk in retried:
                        yield chunk
            else:
                for chunk in gate.release():
                    yield chunk
                self.attempts.accepted(self)

        return chunks(await self._asend(send))

    def _send(self, send: Callable[[Sent], Reply]) -> Reply:
        while True:
            sent = self._build()
            try:
                return send(sent)
            except Exception as error:
                if not self._may_retry(error):
                    raise

    async def _asend(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        while True:
            sent = await offload(self._build)
            try:
                return await send(sent)
            except Exception as error:
                if not self._may_retry(error):
                    raise

    def _build(self) -> Sent:
        try:
            return self.build()
        except Exception as error:
            if self.attempts.overflow:  # The refusal explains why the limit is so low.
                raise error from self.attempts.overflow
            raise

    def _may_retry(self, error: Exception) -> bool:
        return not self.is_final() and self.attempts.allows_retry(error, self)

    def seen(self, reply: Reply) -> Reply:
        """Shows a reply or a chunk to the latest request, and returns it."""
        if self.attempts.latest:
            self.read(reply, self.attempts.latest)
        return reply


class _ChunkGate(Generic[Reply]):
    """Holds back the blank chunks that open a stream, since a refusal may yet follow them."""

    def __init__(self, call: RetryingCall[Any]) -> None:
        self._call = call
        self._held: list[Reply] = []
        self.has_answered = False

    def admit(self, chunk: Reply) -> list[Reply]:
        """Takes the next chunk, and returns the chunks to pass on now."""
        self._held.append(self._call.seen(chunk))
        if not self.has_answered and self._call.is_blank(chunk):
            return []
        self.has_answered = self.has_answered or self._call.is_answer(chunk)
        return self.release()

    def release(self) -> list[Reply]:
        """Returns all the chunks that are held back."""
        held, self._held = self._held, []
        return held


@contextmanager
def _closing(chunks: Iterator[Reply]) -> Iterator[None]:
    """Is like `contextlib.closing`, for an iterator that may have no `close`."""
    try:
        yield
    finally:
        if close := getattr(chunks, "close", None):
            close()


@asynccontextmanager
async def closed(chunks: AsyncIterator[Reply]) -> AsyncIterator[AsyncIterator[Reply]]:
    """Closes a stream as the block ends. One that is abandoned halfway would otherwise stay open until collected."""
    try:
        yield chunks
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
