"""Work that is started early and off the turn's path."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from unlost.calls import in_background, on_this_loop

logger = logging.getLogger("unlost")

T = TypeVar("T")

_THREADS = 8
_WAITING = 1024


class Job(Generic[T]):
    """Runs once, in whichever thread asks first. So nobody waits for a job that has not started."""

    def __init__(self, body: Callable[[], T]) -> None:
        self._unstarted = [on_this_loop(body)]
        self._future: Future[T] = Future()

    @property
    def done(self) -> bool:
        return self._future.done()

    @property
    def failed(self) -> bool:
        return self.done and self._future.exception() is not None

    def result(self) -> T:
        try:
            body = self._unstarted.pop()
        except IndexError:
            return self._future.result()
        try:
            self._future.set_result(body())
        except BaseException as error:
            self._future.set_exception(error)
        return self._future.result()


class Background:
    """A few daemon threads that exist only while there is work."""

    def __init__(self) -> None:
        self._jobs: deque[Job[Any]] = deque(maxlen=_WAITING)  # A job that falls off is run when it is needed.
        self._running = 0
        self._changed = threading.Condition()

    def submit(self, job: Job[Any]) -> None:
        with self._changed:
            self._jobs.append(job)
            if self._running < _THREADS:
                self._running += 1
                in_background(self._work)

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _work(self) -> None:
        while job := self._next():
            try:
                job.result()
            except BaseException as error:
                logger.warning("Background work failed (%s). It is done again when it is needed.", type(error).__name__)

    def _next(self) -> Job[Any] | None:
        with self._changed:
            if self._jobs:
                return self._jobs.popleft()
            self._running -= 1
            self._changed.notify_all()
            return None
