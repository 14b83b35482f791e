"""Work that is started early and off the turn's path."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from unlost.support.calls import callers_loop, fulfil, in_background, on_this_loop, running_loop

logger = logging.getLogger("unlost")

T = TypeVar("T")


class Job(Generic[T]):
    """Runs once, for whoever asks first. So nobody waits for a job that has not started."""

    def __init__(self, body: Callable[[], T]) -> None:
        self._unstarted = [on_this_loop(body)]
        self._future: Future[T] = Future()
        self._process = os.getpid()
        self._loop = callers_loop()

    @property
    def done(self) -> bool:
        """A forked child has none of its parent's threads, so there an unfinished job has failed."""
        return self._future.done() or self._process != os.getpid()

    @property
    def failed(self) -> bool:
        """Also where the event loop that it may need is paused, or is the very one that would wait for it."""
        if not self.done:
            loop = self._loop
            return loop is not None and (loop is running_loop() or not (loop.is_running() or loop.is_closed()))
        return not (self._future.done() and self._future.exception() is None)

    def result(self) -> T:
        try:
            body = self._unstarted.pop()
        except IndexError:  # Another thread has started it.
            return self._future.result()
        fulfil(self._future, body)
        return self._future.result()


class Background:
    """The jobs of one Memory. None waits for another, so a hung model delays no other conversation's."""

    def __init__(self) -> None:
        self._jobs: set[Job[Any]] = set()

    def submit(self, job: Job[Any]) -> None:
        self._jobs.add(job)
        in_background(lambda: self._finish(job))

    def drain(self) -> None:
        while jobs := [job for job in self._jobs.copy() if not job.done]:
            self._finish(jobs[0])

    def _finish(self, job: Job[Any]) -> None:
        try:
            job.result()
        except BaseException as error:
            logger.warning("Background work failed (%s). It is done again when it is needed.", type(error).__name__)
        self._jobs.discard(job)
