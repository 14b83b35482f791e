"""How one synchronous body serves sync and async callers, and calls sync and async user functions.

An async entry point hands the body to `offload`. The body reaches a user's model through `call`.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, ParamSpec, TypeVar

from unlost.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")

_callers_loop: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "unlost_callers_loop", default=None
)


_workers = cache(Workers)


@cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="unlost-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)
    os.register_at_fork(after_in_child=_spare_loop.cache_clear)


async def offload(body: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a blocking function in a worker thread, so that the event loop stays free."""
    loop = asyncio.get_running_loop()
    context = contextvars.copy_context()
    context.run(_callers_loop.set, loop)
    return await _workers().submit(loop, lambda: context.run(body, *args, **kwargs))


def call(function: Callable[..., T | Awaitable[T]], *args: Any, timeout: float | None = None) -> T:
    """Call a user's sync or async function and wait for it; raise TimeoutError after `timeout` seconds.

    The function sees none of the caller's context variables. Frameworks keep the running chain's callbacks
    there, so this is what keeps a side model's tokens out of the user's stream.
    """
    loop = _callers_loop.get()

    def run() -> T:
        result = function(*args)
        if not inspect.isawaitable(result):
            return result
        # Async clients belong to the loop that they were first used on, which is the caller's if it has one.
        home = loop if loop is not None and loop.is_running() else _spare_loop()
        return _result(asyncio.run_coroutine_threadsafe(_awaited(result), home), timeout)

    if timeout is None:
        return contextvars.Context().run(run)
    return _result(in_background(run), timeout)


def on_this_loop(body: Callable[[], T]) -> Callable[[], T]:
    """`body`, such that in any thread its async calls still go to the present caller's event loop."""
    context = contextvars.Context()
    context.run(_callers_loop.set, _callers_loop.get())
    return lambda: context.run(body)


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def in_background(body: Callable[[], T]) -> "Future[T]":
    """Run `body` in a daemon thread of its own, which cannot hold up the exit of the process."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(contextvars.Context().run(body))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="unlost-call", daemon=True).start()
    return future


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _result(future: "Future[T]", timeout: float | None) -> T:
    if not wait([future], timeout).done and not future.cancelled():
        future.cancel()
        raise TimeoutError(f"no answer within {timeout} seconds")
    return future.result()
