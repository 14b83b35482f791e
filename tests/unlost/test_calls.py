import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from unlost import workers
from unlost.calls import call, in_background, offload

VARIABLE = contextvars.ContextVar("variable", default="unset")
each_timeout = pytest.mark.parametrize("timeout", [None, 30])


async def double(number):
    await asyncio.sleep(0)
    return 2 * number


async def running_loop():
    return asyncio.get_running_loop()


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


async def test_the_loop_is_free_while_a_body_blocks():
    released = threading.Event()
    asyncio.get_running_loop().call_soon(released.set)
    assert await offload(released.wait, 30)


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
    monkeypatch.setattr(workers, "wait", lambda *futures, timeout: began.wait(60))  # The time is up once it hangs.

    async def hang():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            ended.set()

    with pytest.raises(TimeoutError):
        call(hang, timeout=0.3)
    assert ended.wait(30)


def test_background_work_cannot_hold_up_the_exit():
    assert in_background(lambda: threading.current_thread().daemon).result(30)
