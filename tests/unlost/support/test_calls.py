import asyncio
import contextvars
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from unlost.support import calls
from unlost.support.calls import call, in_background, offload, shielded

VARIABLE = contextvars.ContextVar("variable", default="unset")
each_timeout = pytest.mark.parametrize("timeout", [None, 30])


async def double(number):
    await asyncio.sleep(0)
    return 2 * number


async def running_loop():
    return asyncio.get_running_loop()


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


async def read_variable():
    return VARIABLE.get()


@each_timeout
@pytest.mark.parametrize("function", [lambda number: 2 * number, double, lambda number: double(number)])
def test_sync_and_async_functions_give_their_result_or_their_error(function, timeout):
    assert call(function, 21, timeout=timeout) == 42
    with pytest.raises(TypeError):
        call(function, None, timeout=timeout)


@each_timeout
@pytest.mark.parametrize("function", [VARIABLE.get, read_variable])
async def test_the_body_sees_the_callers_context_and_the_users_function_does_not(function, timeout):
    VARIABLE.set("set")
    assert await offload(lambda: (VARIABLE.get(), call(function, timeout=timeout))) == ("set", "unset")


@each_timeout
async def test_a_coroutine_runs_on_the_loop_that_offloaded(timeout):
    assert await offload(call, running_loop, timeout=timeout) is asyncio.get_running_loop()


async def test_a_sync_call_inside_a_loop_does_not_deadlock_and_always_uses_one_other_loop():
    assert call(running_loop) is call(running_loop) is not asyncio.get_running_loop()


async def test_a_coroutine_may_need_the_loops_only_worker():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    assert await offload(call, asyncio.to_thread, abs, -1, timeout=30) == 1


def test_a_function_that_hangs_times_out():
    released = threading.Event()
    with pytest.raises(TimeoutError, match=r"within 0\.01 seconds"):
        call(released.wait, timeout=0.01)
    released.set()


def test_a_coroutine_that_hangs_is_cancelled(monkeypatch):
    began, ended = threading.Event(), threading.Event()
    monkeypatch.setattr(calls, "wait", lambda futures, timeout: began.wait(60))  # The time is up once it hangs.

    async def hang():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            ended.set()

    with pytest.raises(TimeoutError):
        call(hang, timeout=0.3)
    assert ended.wait(30)


HUNG_AT_EXIT = """
import asyncio, threading
from unlost.support.calls import in_background, offload

async def main():
    asyncio.create_task(offload(threading.Event().wait))
    await asyncio.sleep(0)

in_background(threading.Event().wait)
asyncio.run(main())
asyncio.run(offload(print, "done"))
"""


def test_hung_work_cannot_hold_up_the_exit():
    ended = subprocess.run([sys.executable, "-c", HUNG_AT_EXIT], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "done\n", "")


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
async def test_a_bodys_error_reaches_the_caller(raised, seen):
    def body():
        raise raised

    with pytest.raises(seen):
        await offload(body)


async def test_a_shielded_write_happens_though_its_task_is_cancelled():
    written = threading.Event()
    task = asyncio.create_task(shielded(written.set))
    await asyncio.sleep(0)
    task.cancel()
    assert await offload(written.wait, 30)


async def test_no_body_waits_for_a_thread_and_few_threads_stay():
    before = threading.active_count()
    everyone = threading.Barrier(200, timeout=30)
    await asyncio.gather(*(offload(everyone.wait) for _ in range(200)))
    assert soon(lambda: threading.active_count() - before < 30)


def test_a_thread_is_reused_and_keeps_nothing_of_its_last_body():
    def body():
        assert VARIABLE.get() == "unset"
        VARIABLE.set("set")
        return threading.current_thread()

    assert len({in_background(body).result(30) for _ in range(200)}) < 100
    result = weakref.ref(in_background(threading.Event).result(30))
    assert soon(lambda: result() is None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own_threads():
    def work():
        assert asyncio.run(offload(call, double, 21)) == call(double, 21) == 42

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
