"""Sends a request, and once more in a smaller form if the provider rejects it as too long."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig

from unlost.budget.overflow import is_overflow
from unlost.calls import offload

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_RETRIED = "_unlost_retried"


class Witness(BaseCallbackHandler):
    """Notices what a second try would do twice: show tokens, or run a tool."""

    run_inline = True
    acted = False

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        self.acted = self.acted or bool(token)

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        self.acted = True

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.acted = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        """Defined so that LangChain does not render each prompt as text for `on_llm_start`."""


def with_handlers(config: RunnableConfig, *handlers: BaseCallbackHandler) -> RunnableConfig:
    """A copy of the config in which these handlers come after its own."""
    callbacks = config.get("callbacks") or []
    if isinstance(callbacks, list):
        return {**config, "callbacks": [*callbacks, *handlers]}
    callbacks = callbacks.copy()
    for handler in handlers:
        callbacks.add_handler(handler)
    return {**config, "callbacks": callbacks}


class Attempts(Generic[Request]):
    """One request's tries. `build` may block; it gets None at first, and then the provider's error."""

    def __init__(self, build: Callable[[Exception | None], Request], witness: Witness | None = None) -> None:
        self._build = build
        self._witness = witness or Witness()
        self._overflow: Exception | None = None

    def call(self, send: Callable[[Request], Reply]) -> Reply:
        while True:
            request = self._next()
            try:
                return send(request)
            except Exception as error:
                if not self._retries(error):
                    raise

    async def acall(self, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        while True:
            request = await offload(self._next)
            try:
                return await send(request)
            except Exception as error:
                if not self._retries(error):
                    raise

    def stream(self, send: Callable[[Request], Iterator[Reply]]) -> Generator[Reply, None, None]:
        while True:
            chunks = send(self._next())
            try:
                for chunk in chunks:
                    self._witness.acted = True
                    yield chunk
                return
            except Exception as error:
                if not self._retries(error):
                    raise
            finally:
                getattr(chunks, "close", lambda: None)()

    async def astream(self, send: Callable[[Request], AsyncIterator[Reply]]) -> AsyncIterator[Reply]:
        while True:
            request = await offload(self._next)
            try:
                async with closed(send(request)) as chunks:
                    async for chunk in chunks:
                        self._witness.acted = True
                        yield chunk
                return
            except Exception as error:
                if not self._retries(error):
                    raise

    def _next(self) -> Request:
        try:
            return self._build(self._overflow)
        except Exception as error:
            if self._overflow is None:
                raise
            setattr(error, _RETRIED, True)
            raise error from self._overflow

    def _retries(self, error: Exception) -> bool:
        """Plugins nest, so an error that follows a retry is marked for those further out."""
        if self._witness.acted or getattr(error, _RETRIED, False) or not is_overflow(error):
            return False
        if self._overflow is not None:
            setattr(error, _RETRIED, True)
            return False
        self._overflow = error
        return True


@asynccontextmanager
async def closed(chunks: AsyncIterator[Reply]) -> AsyncIterator[AsyncIterator[Reply]]:
    """Close a stream that is dropped halfway now, rather than when it is collected."""
    try:
        yield chunks
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()


async def shielded(write: Callable[..., None], *args: Any) -> None:
    """Run a write off the loop, and let it finish even if the task is cancelled."""
    await asyncio.shield(offload(write, *args))
