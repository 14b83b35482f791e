"""The threads that blocking work runs in, and a way to wait that gives the thread up.

Each body runs as a greenlet, so one that waits for a model is suspended and its thread serves others. A greenlet can
only resume in the thread that began it, which is why each thread has a queue of its own and no executor will do.
"""

import os
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from greenlet import getcurrent, greenlet

_MOST_THREADS = 64

Body = Callable[[], Callable[[], object]]
"""Does its work, and returns what tells its caller. Neither may raise, and the second must not block."""


class _Task(greenlet):
    worker: "_Worker"


class _Worker:
    def __init__(self) -> None:
        self.unfinished: list[None] = []  # A list, as appending and popping need no lock.
        self._steps: SimpleQueue[Body | _Task] = SimpleQueue()
        threading.Thread(target=self._serve, name="unlost", daemon=True).start()

    def put(self, step: Body | _Task) -> None:
        """A body to run, or a task to resume."""
        self.unfinished.append(None)
        self._steps.put(step)

    def _serve(self) -> None:
        task: _Task | None = None
        while True:
            task = _Task(self._run_bodies) if task is None else task
            task.worker = self
            task = task.switch()  # None when it waits.

    def _run_bodies(self) -> _Task:
        """One greenlet runs body after body, until one waits or another greenlet is to go on."""
        while not isinstance(step := self._steps.get(), _Task):
            report = step()
            self.unfinished.pop()  # First, so that the caller's next body comes to this thread and its warm caches.
            report()
            del step, report  # An idle thread must not keep its last caller's objects alive.
        return step


_workers: list[_Worker] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.clear)


def start(body: Body) -> None:
    """Run `body` in a daemon thread."""
    for worker in _workers:
        if not worker.unfinished:
            return worker.put(body)
    if len(_workers) < _MOST_THREADS:
        _workers.append(worker := _Worker())
        return worker.put(body)
    return min(_workers, key=lambda worker: len(worker.unfinished)).put(body)


def in_worker() -> bool:
    task = getcurrent()
    return isinstance(task, _Task) and task.worker in _workers


def wait(*awaited: "futures.Future[Any]", timeout: float | None = None) -> None:
    """Until one of them is done. In a worker, hold no lock and no transaction: other bodies use the thread meanwhile.

    A `timeout` holds outside the workers only.
    """
    task = getcurrent()
    if not (isinstance(task, _Task) and task.parent and in_worker()):
        done = threading.Event()
        for future in awaited:
            future.add_done_callback(lambda _: done.set())
        done.wait(timeout)
        return
    resumption = [task]

    def wake(_: object) -> None:
        with suppress(IndexError):
            task.worker.put(resumption.pop())

    for future in awaited:
        future.add_done_callback(wake)
    task.worker.unfinished.pop()
    task.parent.switch(None)
