"""Lets one synchronous implementation serve sync and async callers, and call sync and async user functions.

An async method hands its synchronous body to `offload`, which runs it in a thread. The body reaches a user's model
through `call`, which sends a coroutine back to the caller's event loop and waits for it.

The threads are our own daemon threads, because the libraries' pools differ where it matters here. A
ThreadPoolExecutor joins its threads at exit, so a model that hangs would keep the process alive. A pool of limited size
can deadlock, since a body waits for a coroutine that may itself need a thread of that pool.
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
"""Receives a body's result, or the exception that it raised."""
_Inbox = SimpleQueue[tuple[Callable[[], object], _Report]]
"""The queue from which one worker thread takes its next body."""

_MAX_IDLE_THREADS = 16

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("unlost_callers_loop", default=None)
_callers_context: ContextVar[Context | None] = ContextVar("unlost_callers_context", default=None)


@cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    """Returns the event loop that runs the coroutines of callers who have no loop to offer."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="unlost-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_loop.cache_clear)


async def offload(body: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs a blocking function in a thread. If the task is cancelled, a body that has started still finishes."""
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
    """Gives a future its result or its exception, unless it was cancelled."""
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration) and isinstance(future, asyncio.Future):
        # An asyncio future refuses to hold a StopIteration.
        future.set_exception(RuntimeError(repr(error)))
    else:
        future.set_exception(error)


async def shielded(write: Callable[..., None], *args: Any) -> None:
    """Runs a write in a thread, and lets it happen even if the task is cancelled."""
    await asyncio.shield(offload(write, *args))


def call(function: Callable[..., T | Awaitable[T]], *args: Any, timeout: float | None = None) -> T:
    """Calls a user's sync or async function and waits for it. Raises TimeoutError after `timeout` seconds.

    The function sees none of the caller's context variables. Frameworks keep the running chain's callbacks
    there, so this is what keeps a side model's tokens out of the user's stream.
    """
    loop = _callers_loop.get()
    began = time.monotonic()
    context = _isolated_context()
    if inspect.iscoroutinefunction(function) or timeout is None:
        result = context.run(function, *args)
    else:
        # A sync function cannot be interrupted, so it runs in a thread that we can stop waiting for.
        running = in_background(partial(context.run, function, *args))
        result = _wait_for(running, began, timeout)
    if not inspect.isawaitable(result):
        return result

    # Async clients belong to the loop that they were first used on, which is the caller's if it has one.
    if loop is None or not loop.is_running():
        loop = _spare_loop()
    scheduled = context.run(asyncio.run_coroutine_threadsafe, _as_coroutine(result), loop)
    return _wait_for(scheduled, began, timeout)


def callers_context() -> Context:
    """Returns a copy of the context variables that `call` hid. Outside `call`, it copies the current ones."""
    hidden = _callers_context.get()
    return copy_context() if hidden is None else hidden.copy()


def on_this_loop(body: Callable[[], T]) -> Callable[[], T]:
    """Wraps `body` so that its async calls go to the present caller's event loop, whichever thread runs it."""
    context = _isolated_context()
    context.run(_callers_loop.set, _callers_loop.get())
    return partial(context.run, body)


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """Returns the event loop that offloaded the running body, if one did."""
    return _callers_loop.get()


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Returns the event loop that runs in this thread, if there is one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def in_event_loop() -> bool:
    return running_loop() is not None


def in_background(body: Callable[[], T]) -> "Future[T]":
    """Starts `body` at once in another thread, with none of the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _start(partial(Context().run, body), partial(_settle, future))
    return future


def _start(body: Callable[[], object], report: _Report) -> None:
    """Runs `body` in an idle thread, or in a new one if none is idle."""
    idle = _idle_threads(os.getpid())
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox, idle), name="unlost", daemon=True).start()
    inbox.put((body, report))


@cache
def _idle_threads(process_id: int) -> list[_Inbox]:
    """Returns the inboxes of a process's idle threads. A forked child has a new id, so its list starts empty."""
    return []


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while _serve_one(inbox, idle):
        pass


def _serve_one(inbox: _Inbox, idle: list[_Inbox]) -> bool:
    """Runs the next body, and returns whether the thread should wait for another.

    This is a function of its own so that its locals are freed, and an idle thread keeps no body or result alive.
    """
    body, report = inbox.get()
    result, error = None, None
    try:
        result = body()
    except BaseException as raised:
        error = raised
    stays = len(idle) < _MAX_IDLE_THREADS
    if stays:
        # The thread is listed before the caller wakes, so that the caller's next call finds it.
        idle.append(inbox)
    report(result, error)
    return stays


def fulfil(future: "Future[T]", body: Callable[[], T]) -> None:
    """Runs `body` in this thread, and gives its result or its exception to `future`."""
    try:
        future.set_result(body())
    except BaseException as error:
        future.set_exception(error)


def _isolated_context() -> Context:
    """Returns a context without the caller's variables. Only `callers_context` can reach them from it."""
    context = Context()
    context.run(_callers_context.set, callers_context())
    return context


async def _as_coroutine(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _wait_for(future: "Future[T]", began: float, timeout: float | None) -> T:
    """Returns the future's result, or cancels it once `timeout` seconds have passed since `began`."""
    seconds_left = None if timeout is None else max(0, began + timeout - time.monotonic())
    wait([future], timeout=seconds_left)
    if not future.done():
        future.cancel()
        raise TimeoutError(f"no answer within {timeout} seconds")
    return future.result()
