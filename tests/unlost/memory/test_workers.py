"""Threads, tasks and processes on one conversation, and work in the background."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.unlost.memory.chats import assert_valid, assistant, section, shown, small_talk, talk, user
from unlost.memory.tape.journal import CACHED_TAPES
from unlost.storage import entries

WORKER = """
import sys, unlost
chat = unlost.Memory(sys.argv[1], max_tokens=400, tokenizer=str.split).conversation("c")
for n in range(int(sys.argv[3])):
    chat.add(*({"role": role, "content": f"{sys.argv[2]} {n} {role}"} for role in ("user", "assistant")))
    print(n, flush=True)
    chat.context()
"""


def evictions(chat):
    line = chat._journal.read().line
    return chat._services.database.read(lambda sql: [e.value for e in entries.read(sql, line, ["eviction"])])


def pair(worker, n):
    return user(f"{worker} {n} user"), assistant(f"{worker} {n} assistant")


def assert_whole(chat, counts):
    history = chat.history()
    pairs = list(zip(history[::2], history[1::2], strict=True))
    for worker, count in counts.items():
        own = [found for found in pairs if found[0]["content"].startswith(f"{worker} ")]
        assert own == [pair(worker, n) for n in range(max(count, len(own)))]
    boundaries = [eviction["through"] for eviction in evictions(chat)]
    assert boundaries == sorted(set(boundaries)) != []


def test_processes_that_start_together_or_are_killed_lose_nothing(opened, database):
    def start(name, turns):
        return subprocess.Popen([sys.executable, "-c", WORKER, database, name, turns], stdout=subprocess.PIPE)

    with start("a", "30") as first, start("b", "30") as second, start("killed", "100000") as killed:
        acknowledged = [killed.stdout.readline() for _ in range(10)]
        killed.kill()
        acknowledged += killed.stdout.readlines()
        assert (first.wait(), second.wait()) == (0, 0)
    assert_whole(opened(database).conversation("c"), {"a": 30, "b": 30, "killed": len(acknowledged)})


@pytest.mark.parametrize("memories", [1, 4])
def test_threads_share_a_conversation(opened, database, memories):
    with ThreadPoolExecutor(4) as pool:
        pools = list(pool.map(lambda _: opened(database, max_tokens=400), range(memories)))

        def work(worker):
            chat = pools[worker % memories].conversation("c")
            for n in range(20):
                chat.add(*pair(worker, n))
                assert_valid(chat.context().messages)

        list(pool.map(work, range(4)))
    chat = pools[0].conversation("c")
    assert_whole(chat, dict.fromkeys(range(4), 20))
    assert len(chat.search("user", limit=200)) == 80


class Gated:
    """A summarizer that waits to be let through."""

    def __init__(self):
        self.entered, self.release, self.calls = threading.Event(), threading.Event(), 0

    def __call__(self, prompt):
        self.calls += 1
        self.entered.set()
        assert self.release.wait(30)
        return "the gated summary"


def test_no_lock_is_held_while_the_summarizer_runs_and_it_runs_once(opened, database):
    summarizer = Gated()
    chat = opened(database, max_tokens=800, summarizer=summarizer, summarizer_tokens=8000).conversation("c")
    chat.add(*small_talk(30), user("Mine?"))
    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(chat.context)
        assert summarizer.entered.wait(30)
        chat.add(assistant("From this process."))
        opened(database).conversation("c").add(user("From another."))
        others = [pool.submit(chat.context) for _ in range(2)]
        summarizer.release.set()
    assert shown(first.result()).endswith("Mine?")
    assert all("the gated summary" in shown(other.result()) for other in others)
    assert (summarizer.calls, len(evictions(chat))) == (1, 1)


async def test_the_loop_runs_during_a_summary_and_a_cancelled_task_harms_nothing(opened, database):
    summarizer = Gated()
    chat = opened(database, max_tokens=800, summarizer=summarizer).conversation("c")
    await chat.aadd(*small_talk(30))
    task = asyncio.create_task(chat.acontext())
    assert await asyncio.to_thread(summarizer.entered.wait, 30)
    task.cancel()
    await asyncio.gather(*(chat.aadd(*pair("t", n)) for n in range(5)))
    summarizer.release.set()
    assert "the gated summary" in shown(await chat.acontext())
    assert len(await chat.ahistory()) == 70
    assert len(await chat.asearch("t", 20, roles="user")) == 5


def test_a_summary_prepared_in_the_background_is_the_one_that_is_used(opened):
    threads = []

    def summarizer(prompt):
        threads.append(threading.current_thread())
        return f"summary {len(threads)}"

    memory = opened(max_tokens=1500, summarizer=summarizer, background=True, timeout=None)
    chat = memory.conversation("c")
    for turn in range(100):
        [context] = talk(chat, 1, turn)
        with ThreadPoolExecutor(1) as pool:  # Draining runs a job that has not started yet.
            pool.submit(memory._services.background.drain).result()
    assert threading.current_thread() not in threads
    assert len(evictions(chat)) > 2
    stored = [summary.text for summary in chat.summaries("summary")]
    assert len(threads) - len(stored) <= 2  # Only the next eviction's are still waiting.
    assert section(context, "earlier_summary").endswith(chat.summaries()[-1].text)


def test_close_waits_for_background_work_and_keeps_it(opened, tmp_path):
    summarizer = Gated()
    memory = opened(tmp_path / "m.db", max_tokens=1500, summarizer=summarizer, background=True, tokenizer=str.split)
    summarizer.release.set()
    chat = memory.conversation("c")
    chat.add(*small_talk(60))
    chat.context()
    summarizer.release.clear()
    summarizer.entered.clear()
    talk(chat, 9, 60)
    assert summarizer.entered.wait(30)
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(memory.close)
        assert not closing.done()
        summarizer.release.set()
    assert closing.exception() is None
    assert len(evictions(opened(tmp_path / "m.db").conversation("c"))) == 2


def test_the_cache_is_bounded_and_opening_reads_only_the_end(opened, tmp_path):
    memory = opened(tmp_path / "m.db", max_tokens=500, recall=0)
    memory.conversation("long").add(*small_talk(1000))
    expected = memory.conversation("long").context().messages
    for n in range(CACHED_TAPES + 5):
        memory.conversation(n).context()
    assert len(memory._services.caches._caches) == CACHED_TAPES
    assert len(memory.conversation("long")._journal.read().queue) < 20
    assert memory.conversation("long").context().messages == expected


async def test_background_work_runs_an_async_summarizer_on_the_apps_loop(opened):
    loops = []

    async def summarizer(prompt):
        loops.append(asyncio.get_running_loop())
        return "s"

    async with opened(max_tokens=1500, summarizer=summarizer, background=True, tokenizer=str.split) as memory:
        await memory.conversation("c").aadd(*small_talk(24))
        await memory.conversation("c").acontext()
        await memory.conversation("c").acontext("And then?")
    assert loops == [asyncio.get_running_loop()]
