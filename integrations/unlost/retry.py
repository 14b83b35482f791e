"""Sends a request, and once more in another form if the provider refuses its length or its thinking."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from unlost.calls import offload
from unlost.providers.anthropic import refuses_thinking
from unlost.providers.learning import Receipt
from unlost.providers.overflow import is_overflow, smaller_limit

logger = logging.getLogger("unlost")

Sent = TypeVar("Sent")
Reply = TypeVar("Reply")

_RETRIED = "_unlost_retried"


class Attempts(Generic[Sent]):
    """One request's tries.

    Args:
        build: makes what is sent. It may block, and is given None at first, and then the lower limit.
        tokens: the size of what was last sent.
        acted: whether a second try would do something twice, such as show tokens or run a tool.
        receipt: of what was last sent, if that has passed the last stage.
        read: tells the receipt of a reply, or of a chunk of one.
    """

    def __init__(
        self,
        build: Callable[[int | None], Sent],
        tokens: Callable[[], int],
        acted: Callable[[], bool],
        receipt: Callable[[], Receipt | None],
        read: Callable[[Any, Receipt], None],
    ) -> None:
        self._build, self._tokens, self._acted, self._receipt, self._read = build, tokens, acted, receipt, read
        self._refusal: Exception | None = None
        self._limit: int | None = None

    def call(self, send: Callable[[Sent], Reply]) -> Reply:
        reply = self._seen(self._sent(send))
        self._accepted()
        return reply

    async def acall(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        reply = self._seen(await self._asent(send))
        self._accepted()
        return reply

    def _sent(self, send: Callable[[Sent], Reply]) -> Reply:
        while True:
            sent = self._next()
            try:
                return send(sent)
            except Exception as error:
                if not self._retries(error):
                    raise

    async def _asent(self, send: Callable[[Sent], Awaitable[Reply]]) -> Reply:
        while True:
            sent = await offload(self._next)
            try:
                return await send(sent)
            except Exception as error:
                if not self._retries(error):
                    raise

    def stream(self, send: Callable[[Sent], Iterator[Reply]]) -> Generator[Reply, None, None]:
        """The request is made now. Most clients send it, and so meet a refusal, at the first chunk."""

        def chunks(source: Iterator[Reply]) -> Generator[Reply, None, None]:
            try:
                first = next(source)
            except StopIteration:
                return
            except Exception as error:
                if not self._retries(error):
                    raise
                yield from self.stream(send)
                return
            try:
                yield self._seen(first)
                yield from map(self._seen, source)
                self._accepted()
            finally:
                getattr(source, "close", bool)()

        return chunks(iter(self._sent(send)))

    async def astream(self, send: Callable[[Sent], Awaitable[AsyncIterator[Reply]]]) -> AsyncGenerator[Reply, None]:
        async def chunks(source: AsyncIterator[Reply]) -> AsyncGenerator[Reply, None]:
            try:
                first = [await anext(source)]
            except StopAsyncIteration:
                return
            except Exception as error:
                if not self._retries(error):
                    raise
                first, source = [], await self.astream(send)
            async with closed(source):
                for chunk in first:
                    yield self._seen(chunk)
                async for chunk in source:
                    yield self._seen(chunk)
            self._accepted()

        return chunks(await self._asent(send))

    def _seen(self, reply: Reply) -> Reply:
        if receipt := self._receipt():
            self._read(reply, receipt)
        return reply

    def _accepted(self) -> None:
        if receipt := self._receipt():
            # The lower limit may have been for memory's part of the request alone.
            receipt.close(self._limit and self._limit + max(0, (receipt.tokens or 0) - self._tokens()))

    def _next(self) -> Sent:
        if self._refusal is None:
            return self._build(None)
        try:
            self._limit = self._limit or smaller_limit(self._refusal, self._tokens())
            return self._build(self._limit)
        except Exception as error:
            setattr(error, _RETRIED, True)
            raise error from self._refusal

    def _retries(self, error: Exception) -> bool:
        """Plugins nest, so an error that follows a retry is marked for those further out."""
        if self._acted() or getattr(error, _RETRIED, False):
            return False
        if (receipt := self._receipt()) and not receipt.learned.refused_thinking and refuses_thinking(error):
            logger.warning("The model refused earlier thinking, as its prefix has changed. Sending it without.")
            receipt.learned.refused_thinking = receipt.learned.binds = True
            return True
        if not is_overflow(error):
            return False
        if self._refusal is not None:
            setattr(error, _RETRIED, True)
            return False
        self._refusal = error
        return True


@asynccontextmanager
async def closed(chunks: AsyncIterator[Reply]) -> AsyncIterator[AsyncIterator[Reply]]:
    """Close a stream that is dropped halfway now, rather than when it is collected."""
    try:
        yield chunks
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
