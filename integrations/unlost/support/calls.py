"""How one synchronous body serves sync and async callers, and calls sync and async user functions.

An async entry point hands the body to `offload`. The body reaches a user's model through `call`.
"""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Report = Callable[[Any, BaseException | None], None]
_Inbox = SimpleQueue[tuple[Callable[[], object], _Report]]

_MOST_IDLE_THREADS = 16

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
    context = copy_context()
    context.run(_callers_loop.set, loop)
    future: asyncio.Future[T] = loop.create_future()

    def report(result: Any, error: BaseException | None) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(_settle, future, result, error)

    _start(partial(context.run, body, *args, **kwargs), report)
    return await future


def _settle(future: "asyncio.Future[T] | Future[T]", result: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration) and isinstance(future, asyncio.Future):  # It cannot carry one.
        future.set_exception(RuntimeError(repr(error)))
    else:
        future.set_exception(error)


async def shielded(write: Callable[..., None], *args: Any) -> None:
    """Run a write off the loop, and let it happen even if the task is cancelled."""
    await asyncio.shield(offload(write, *args))


def call(function: Callable[..., T | Awaitable[T]], *args: Any, timeout: float | None = None) -> T:
    """Call a user's sync or async function and wait for it; raise TimeoutError after `timeout` seconds.

    The function sees none of the caller's context variables. Frameworks keep the running chain's callbacks
    there, so this is what keeps a side model's tokens out of the user's stream.
    """
    loop, began, context = _callers_loop.get(), time.monotonic(), _apart()
    if inspect.iscoroutinefunction(function) or timeout is None:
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
    """Start `body` at once in another thread, with none of the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _start(partial(Context().run, body), partial(_settle, future))
    return future


def _start(body: Callable[[], object], report: _Report) -> None:
    """Run it in an idle thread, or else in a new one.

    The threads are daemons, so a body that hangs cannot hold up the exit. A ThreadPoolExecutor would wait for it.
    """
    idle = _idle_threads(os.getpid())
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox, idle), name="unlost", daemon=True).start()
    inbox.put((body, report))


@cache
def _idle_threads(process_id: int) -> list[_Inbox]:
    """The inboxes of a process's idle threads. A forked child has none of its parent's threads, so it starts anew."""
    return []


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while _serve_one(inbox, idle):
        pass


def _serve_one(inbox: _Inbox, idle: list[_Inbox]) -> bool:
    """Run the next body, and return whether the thread stays. An idle thread keeps none of its objects alive."""
    body, report = inbox.get()
    result, error = None, None
    try:
        result = body()
    except BaseException as raised:
        error = raised
    stays = len(idle) < _MOST_IDLE_THREADS
    if stays:
        idle.append(inbox)  # Before the caller wakes, so that its next call finds this thread.
    report(result, error)
    return stays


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
    wait([future], timeout=left)
    if not future.done():
        future.cancel()
        raise TimeoutError(f"no answer within {timeout} seconds")
    return future.result()
