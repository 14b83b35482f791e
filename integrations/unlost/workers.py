"""The threads that async calls run in.

The loop's default executor will not do, since a call may wait for a coroutine that needs a thread of that one. A
ThreadPoolExecutor would, but its futures and locks double the cost of the hand-over, and a turn makes three.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_THREADS = 128


class Workers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, loop: asyncio.AbstractEventLoop, body: Callable[[], T]) -> "asyncio.Future[T]":
        """If the future is cancelled, a body that has not started never does, and one that has runs to its end."""
        future: asyncio.Future[T] = loop.create_future()
        with self._lock:
            if self._threads <= self._unfinished and self._threads < _MOST_THREADS:
                threading.Thread(target=self._work, name="unlost", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put((future, body))
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._jobs.get())

    def _run(self, future: "asyncio.Future[Any]", body: Callable[[], Any]) -> None:
        result = None
        error: BaseException | None = None
        try:
            result = None if future.cancelled() else body()
        except StopIteration as stopped:  # A future cannot carry one.
            error = RuntimeError(repr(stopped))
        except BaseException as raised:
            error = raised
        with self._lock:
            self._unfinished -= 1
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: "asyncio.Future[Any]", result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
