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
    """Work that runs once, in the first thread that asks for its result. So nobody waits for a job to be started."""

    def __init__(self, body: Callable[[], T]) -> None:
        self._unstarted = [on_this_loop(body)]  # Popping from a list is atomic, so only one thread gets the body.
        self._future: Future[T] = Future()
        self._process = os.getpid()
        self._loop = callers_loop()

    @property
    def done(self) -> bool:
        """In a forked child every job is over, since the child has none of its parent's threads."""
        return self._future.done() or self._process != os.getpid()

    @property
    def failed(self) -> bool:
        """Whether the job raised, was lost in a fork, or might never finish if this thread waited for it."""
        if self.done:
            succeeded = self._future.done() and self._future.exception() is None
            return not succeeded
        if self._loop is None:
            return False
        # An async summarizer needs the event loop that the job was made on.
        would_block_loop = self._loop is running_loop()
        loop_is_paused = not self._loop.is_running() and not self._loop.is_closed()
        return would_block_loop or loop_is_paused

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
        """Waits until every job is done, including any that are submitted meanwhile."""
        while True:
            unfinished = [job for job in self._jobs.copy() if not job.done]
            if not unfinished:
                return
            self._finish(unfinished[0])

    def _finish(self, job: Job[Any]) -> None:
        try:
            job.result()
        except BaseException as error:
            logger.warning("Background work failed (%s). It is done again when it is needed.", type(error).__name__)
        self._jobs.discard(job)
