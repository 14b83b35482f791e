"""Makes `os.fork` safe. A fork waits for SQLite's transactions to end, and parent and child share no connection."""

import os
import threading
import time
from pathlib import Path

from unlost.errors import StorageError
from unlost.storage.connections import Pool, SqlitePool

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.001

Visit = tuple[int, Pool]
"""A thread's id, and the pool that the thread is using."""


class ForkGate:
    """Every use of a database enters this gate and leaves it. The gate is shut while the process forks.

    Passing an open gate takes no lock. It relies on a list's `append` and `remove` being atomic.
    """

    def __init__(self) -> None:
        self.pools: set[Pool] = set()
        self._pid = os.getpid()
        self._visits: list[Visit] = []
        self._forking_thread: int | None = None
        self._fork_lock = threading.Lock()
        self._unannounced_fork_lock = threading.Lock()
        self._busy_at_fork: set[Pool] = set()
        self._unusable: set[Path | Pool] = set()
        """The SQLite files, and pools in memory, that were in a transaction when this process was forked."""

    def enter(self, pool: Pool) -> Visit:
        if self._pid != os.getpid():
            self._after_unannounced_fork()
        if self._unusable and not self.is_usable(pool):
            raise StorageError(
                "This process was forked in the middle of a SQLite transaction, so it cannot use that database "
                "safely. Fork before the transaction or after it, or start workers with 'spawn'."
            )
        thread = threading.get_ident()
        visit = (thread, pool)
        self._visits.append(visit)
        # Step back while another thread forks. A thread that was already inside goes on, since the fork waits for it.
        while self._forking_thread not in (None, thread) and len(self._pools_used_by(thread)) == 1:
            self._visits.remove(visit)
            with self._fork_lock:
                self._visits.append(visit)
        return visit

    def leave(self, visit: Visit) -> None:
        if visit in self._visits:  # A child has forgotten the visits that began before the fork.
            self._visits.remove(visit)

    def is_usable(self, pool: Pool) -> bool:
        return (pool.file or pool) not in self._unusable

    def before_fork(self) -> None:
        self._fork_lock.acquire()
        thread = threading.get_ident()
        self._forking_thread = thread
        deadline = time.monotonic() + _WAIT_SECONDS
        # A thread that forks inside a transaction of its own would wait for itself.
        is_in_transaction = any(isinstance(pool, SqlitePool) for pool in self._pools_used_by(thread))
        busy = self._sqlite_pools_in_use()
        while busy and not is_in_transaction and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            busy = self._sqlite_pools_in_use()
        self._busy_at_fork = busy
        for pool in self.pools - busy:
            if isinstance(pool, SqlitePool):
                pool.drop_shared_connections()

    def after_fork_in_parent(self) -> None:
        self._forking_thread = None
        self._fork_lock.release()

    def after_fork_in_child(self) -> None:
        self._unusable |= {pool.file or pool for pool in self._busy_at_fork}
        self._visits = []
        self._forking_thread = None
        self._fork_lock = threading.Lock()
        for pool in list(self.pools):
            if self.is_usable(pool):
                pool.drop_shared_connections()
        self._pid = os.getpid()

    def _after_unannounced_fork(self) -> None:
        """A server that forks in C, as uWSGI does, runs none of Python's hooks. The child's first call does it."""
        with self._unannounced_fork_lock:
            if self._pid != os.getpid():
                self._busy_at_fork = self._sqlite_pools_in_use()
                self.after_fork_in_child()

    def _pools_used_by(self, thread: int) -> list[Pool]:
        return [pool for visitor, pool in self._visits.copy() if visitor == thread]

    def _sqlite_pools_in_use(self) -> set[Pool]:
        return {pool for _, pool in self._visits.copy() if isinstance(pool, SqlitePool)}


GATE = ForkGate()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=GATE.before_fork, after_in_parent=GATE.after_fork_in_parent, after_in_child=GATE.after_fork_in_child
    )
