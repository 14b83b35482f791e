"""How one synchronous body serves sync and async callers, and calls sync and async user functions.

An async entry point hands the body to `offload`. The body reaches a user's model through `call`.
"""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from unlost import workers

P = ParamSpec("P")
T = TypeVar("T")

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("unlost_callers_loop", default=None)
_callers_context: ContextVar[Context | None] = ContextVar("unlost_callers_context", default=None)


@cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="unlost-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_loop.cache_clear)


async def offload(body: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a blocking function off the event loop. If this is cancelled, a body that has started runs to its end."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    context = copy_context()
    context.run(_callers_loop.set, loop)

    def run() -> Callable[[], object]:
        try:
            outcome: Any = None if future.cancelled() else context.run(body, *args, **kwargs)
            how: Callable[[Any], None] = future.set_result
        except BaseException as error:  # A future cannot carry a StopIteration.
            outcome, how = RuntimeError(repr(error)) if type(error) is StopIteration else error, future.set_exception
        return partial(_report, loop, future, how, outcome)

    workers.start(run)
    return await future


def _report(loop: asyncio.AbstractEventLoop, *settling: Any) -> None:
    try:
        loop.call_soon_threadsafe(_settle, *settling)
    except RuntimeError:  # The loop has closed, so nobody waits.
        return


def _settle(future: "asyncio.Future[Any]", how: Callable[[Any], None], outcome: object) -> None:
    if not future.cancelled():
        how(outcome)


async def shielded(write: Callable[..., None], *args: Any) -> None:
    """Run a write off the loop, and let it happen even if the task is cancelled."""
    await asyncio.shield(offload(write, *args))


def call(function: Callable[..., T | Awaitable[T]], *args: Any, timeout: float | None = None) -> T:
    """Call a user's sync or async function and wait for it; raise TimeoutError after `timeout` seconds.

    The function sees none of the caller's context variables. Frameworks keep the running chain's callbacks
    there, so this is what keeps a side model's tokens out of the user's stream. An offloaded body holds no thread
    while it waits here.
    """
    loop, began, context = _callers_loop.get(), time.monotonic(), _apart()
    if inspect.iscoroutinefunction(function) or (timeout is None and not workers.in_worker()):
        result = context.run(function, *args)
    else:
        result = _result(in_background(partial(context.run, function, *args)), began, timeout)
    if not inspect.isawaitable(result):
        return result
    # Async clients belong to the loop that they were first used on, which is the caller's if it has one.
    home = loop if loop is not None and loop.is_running() else _spare_loop()
    return _result(context.run(asyncio.run_coroutine_threadsafe, _awaited(result), home), began, timeout)


def callers_context() -> Context:
    """In a function that `call` reached, a copy of the context that it hid. Elsewhere, of the present one."""
    hidden = _callers_context.get()
    return copy_context() if hidden is None else hidden.copy()


def on_this_loop(body: Callable[[], T]) -> Callable[[], T]:
    """`body`, such that in any thread its async calls still go to the present caller's event loop."""
    context = _apart()
    context.run(_callers_loop.set, _callers_loop.get())
    return partial(context.run, body)


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that an offloaded body's async calls go to."""
    return _callers_loop.get()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def in_event_loop() -> bool:
    return running_loop() is not None


def in_background(body: Callable[[], T]) -> "Future[T]":
    """Run `body` in a daemon thread of its own, which cannot hold up the exit of the process."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=fulfil, args=(future, body), name="unlost-call", daemon=True).start()
    return future


def fulfil(future: "Future[T]", body: Callable[[], T]) -> None:
    try:
        future.set_result(body())
    except BaseException as error:
        future.set_exception(error)


def _apart() -> Context:
    context = Context()
    context.run(_callers_context.set, callers_context())
    return context


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _result(future: "Future[T]", began: float, timeout: float | None) -> T:
    left = None if timeout is None else max(0, began + timeout - time.monotonic())
    if left is not None and workers.in_worker():
        timer = asyncio.run_coroutine_threadsafe(asyncio.sleep(left), _spare_loop())
        workers.wait(future, timer)
        timer.cancel()
    else:
        workers.wait(future, timeout=left)
    if not future.done():
        future.cancel()
        raise TimeoutError(f"no answer within {timeout} seconds")
    return future.result()
