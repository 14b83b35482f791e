"""A process that has a Memory open may fork, and nothing that a child stores is lost."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests

import unlost
from tests import postgres
from tests.processes import in_new_process
from tests.unlost.memory.chats import user
from unlost.storage import tapes
from unlost.storage.migrations import open_database

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning"),
]


def forked(body, fork=None):
    """Starts `body` in a child, and returns a function that waits for it and says whether it succeeded."""
    if (pid := (fork or os.fork)()) == 0:
        status = 1
        try:
            signal.alarm(60)
            body()
            status = 0
        finally:
            os._exit(status)
    return lambda: os.waitpid(pid, 0)[1] == 0


def fork_in_c():
    return ctypes.PyDLL(None).fork()


def close_beside_a_child(database, fork):
    memory, other = unlost.Memory(database), unlost.Memory(database)
    step = multiprocessing.get_context("fork").Barrier(2, timeout=60)
    for each in (memory, other):
        each.conversation("c").add(user("parent"))

    def work():
        memory.conversation("c").add(user("before"))
        step.wait()
        step.wait()
        memory.conversation("c").add(user("after"))

    succeeded = forked(work, fork)
    step.wait()
    assert len(memory.conversation("c").history()) == 3
    memory.close()
    other.close()
    step.wait()
    assert succeeded()


@pytest.mark.parametrize("in_c", [False, True])
def test_a_child_keeps_its_messages_when_the_parent_closes(opened, database, in_c):
    if in_c:  # Python itself survives such a fork only if no other thread wants to run.
        in_new_process(close_beside_a_child, database, fork_in_c)
    else:
        close_beside_a_child(database, os.fork)
    assert opened(database).conversation("c").history()[2:] == [user("before"), user("after")]


@pytest.mark.parametrize("kept", [True, False], ids=["stored", "in memory"])
def test_a_fork_beside_a_transaction_leaves_both_sides_working(database, kept):
    inside = threading.Event()

    def slowly(sql):
        tapes.lock_or_create(sql, "conversation", "parent", None)
        inside.set()
        time.sleep(0.1)
        stored.read(tapes.every)

    def work():
        assert stored.write(lambda sql: tapes.lock_or_create(sql, "conversation", "parent", None)).id == 1
        stored.write(lambda sql: tapes.lock_or_create(sql, "conversation", "child", None))

    with closing(open_database(database if kept else None)) as stored, ThreadPoolExecutor() as pool:
        writing = pool.submit(stored.write, slowly)
        inside.wait()
        assert forked(work)()
        writing.result()
        assert [tape.name for tape in stored.read(tapes.every)] == ["parent", "child"][: 1 + kept]


def test_a_fork_inside_a_transaction_is_refused_in_the_child_alone(tmp_path):
    def work():
        with pytest.raises(unlost.StorageError, match="forked in the middle"):
            unlost.Memory(tmp_path / "m.db")

    with closing(open_database(tmp_path / "m.db")) as stored:
        assert stored.write(lambda sql: tapes.lock_or_create(sql, "conversation", "c", None) and forked(work)())
        assert len(stored.read(tapes.every)) == 1


def test_a_child_does_not_keep_a_dead_parents_row_locked(opened, postgres_server):
    url, (wait, release) = postgres_server.new_url(), os.pipe()
    chat = opened(f"{url}%20-clock_timeout%3D5s").conversation("c", user="ada")

    def parent():
        stored = open_database(url)
        stored.read(tapes.every)
        forked(lambda: os.read(wait, 1))
        stored.write(lambda sql: tapes.find(sql, "conversation", "c", lock=True) and os._exit(0))

    try:
        assert forked(parent)()
        chat.add(user("not blocked"))
    finally:
        os.write(release, b"x")
    assert chat.history() == [user("not blocked")]


APP = """
import os, unlost
memory = unlost.Memory(os.environ["DATABASE"], tokenizer=len)
memory.conversation("c").add({"role": "user", "content": "/warm"})

def app(request, respond):
    memory.conversation("c").add({"role": "user", "content": request["PATH_INFO"]})
    respond("200 OK", [])
    return [b"stored"]
"""


def test_gunicorn_with_preload_loses_nothing_as_workers_come_and_go(opened, database, tmp_path):
    pytest.importorskip("gunicorn")
    (tmp_path / "service.py").write_text(APP)
    port = postgres.free_port()
    flags = f"--preload --workers 2 --max-requests 8 --bind 127.0.0.1:{port} service:app".split()
    environment = {**os.environ, "DATABASE": database, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    acknowledged = {"/warm"}
    with subprocess.Popen([sys.executable, "-m", "gunicorn", *flags], cwd=tmp_path, env=environment) as server:
        try:
            postgres.wait_for(port, server)
            with requests.Session() as client:
                client.trust_env = False
                for number in range(24):
                    try:
                        client.get(f"http://127.0.0.1:{port}/{number}", timeout=60).raise_for_status()
                    except requests.ConnectionError:
                        continue  # Its worker had just retired.
                    acknowledged.add(f"/{number}")
                    unlost.Memory(database).close()  # The last to close a SQLite file deletes its log.
        finally:
            server.send_signal(signal.SIGQUIT)
    assert len(acknowledged) > 20
    assert acknowledged <= {message["content"] for message in opened(database).conversation("c").history()}
