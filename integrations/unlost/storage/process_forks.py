"""Makes `fork` safe: it waits for SQLite's transactions to end, and parent and child then share no connection."""

import os
import threading
import time
from pathlib import Path

from unlost.errors import StorageError
from unlost.storage.connections import Pool, SqlitePool

WAIT_SECONDS = 60


class Gate:
    """Every use of a database passes it. It is shut while the process forks, and passing takes no lock."""

    def __init__(self) -> None:
        self.pools: set[Pool] = set()
        self._pid = os.getpid()
        self._inside: list[tuple[int, Pool]] = []
        self._forker: int | None = None
        self._forking, self._adopting = threading.Lock(), threading.Lock()
        self._busy: set[Pool] = set()
        self._unusable: set[Path | Pool] = set()

    def enter(self, pool: Pool) -> tuple[int, Pool]:
        if self._pid != os.getpid():  # A server that forks in C, as uWSGI does, runs none of Python's hooks.
            with self._adopting:
                if self._pid != os.getpid():
                    self._busy = self._in_use()
                    self.after_in_child()
        if self._unusable and not self.usable(pool):
            raise StorageError(
                "This process was forked in the middle of a SQLite transaction, so it cannot use that database "
                "safely. Fork before the transaction or after it, or start workers with 'spawn'."
            )
        me = threading.get_ident()
        self._inside.append(visit := (me, pool))
        while self._forker not in (None, me) and sum(thread == me for thread, _ in self._inside[:]) == 1:
            self._inside.remove(visit)
            with self._forking:
                self._inside.append(visit)
        return visit

    def leave(self, visit: tuple[int, Pool]) -> None:
        if visit in self._inside:  # Unless it was entered before a fork.
            self._inside.remove(visit)

    def usable(self, pool: Pool) -> bool:
        return (pool.file or pool) not in self._unusable

    def before(self) -> None:
        self._forking.acquire()
        self._forker, deadline = threading.get_ident(), time.monotonic() + WAIT_SECONDS
        own = any(thread == self._forker and isinstance(pool, SqlitePool) for thread, pool in self._inside[:])
        while (busy := self._in_use()) and not own and time.monotonic() < deadline:
            time.sleep(0.001)
        self._busy = busy
        for pool in self.pools - busy:
            if isinstance(pool, SqlitePool):
                pool.part()

    def after_in_parent(self) -> None:
        self._forker = None
        self._forking.release()

    def after_in_child(self) -> None:
        self._unusable |= {pool.file or pool for pool in self._busy}
        self._inside, self._forker, self._forking = [], None, threading.Lock()
        for pool in filter(self.usable, list(self.pools)):
            pool.part()
        self._pid = os.getpid()

    def _in_use(self) -> set[Pool]:
        return {pool for _, pool in self._inside[:] if isinstance(pool, SqlitePool)}


GATE = Gate()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=GATE.before, after_in_parent=GATE.after_in_parent, after_in_child=GATE.after_in_child)
