"""One conversation's wait, or one process's, is not another's."""

import asyncio
import json
import multiprocessing
import os
import threading

import pytest

from tests.unlost.memory.chats import assistant, small_talk, talk, user
from unlost.storage.database import Database
from unlost.support.calls import offload
from unlost.text.quoting import quote


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("hung", ["summarizer", "embedder"])
async def test_turns_that_await_a_hung_model_delay_no_other(hung, background, opened):
    if hung == "embedder":
        pytest.importorskip("qdrant_client")
    count, waiting, everyone, released = 70, [], asyncio.Event(), asyncio.Event()

    async def model(given):
        waiting.append(given)
        if len(waiting) == count:
            everyone.set()
        await released.wait()
        return "They talked." if hung == "summarizer" else [[1.0, 0.0]] * len(given)

    memory = opened(max_tokens=200, background=background, **{hung: model})
    chats = [memory.conversation(f"c{number}") for number in range(count)]
    for chat in chats:
        chat.add(*small_talk(6))
    turns = [asyncio.create_task(chat.acontext("And q1?")) for chat in chats]
    await asyncio.wait_for(everyone.wait(), 60)
    await asyncio.wait_for(memory.conversation("bystander").aadd(user("Hi")), 30)
    released.set()
    assert all(context.tokens <= 200 for context in await asyncio.gather(*turns))
    await memory.aclose()


async def test_many_threads_share_sixteen_connections(database):
    shared, reading, released = Database(database), [], threading.Event()

    def read(sql):
        reading.append(sql)
        return released.wait(60)

    reads = asyncio.gather(*(offload(shared.read, read) for _ in range(100)))
    while len(reading) < 16 and not reads.done():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)
    at_once = len(reading)
    released.set()
    assert all(await reads)
    shared.close()
    assert at_once == 16


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_background_summary_makes_its_own(opened, tmp_path):
    parent, began, released = os.getpid(), threading.Event(), threading.Event()

    def summarizer(prompt):
        if os.getpid() == parent:
            began.set()
            released.wait(60)
        return "SUMMARY"

    memory = opened(tmp_path / "m.db", max_tokens=400, summarizer=summarizer, background=True, recall=0)
    chat = memory.conversation("c")
    while chat.context().tokens < 0.75 * 400:
        chat.add(*small_talk(1))
    assert began.wait(60)

    def child():
        chat.add(*small_talk(10))
        assert "SUMMARY" in str(chat.context().messages)
        memory.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    released.set()
    process.kill()
    assert process.exitcode == 0


@pytest.mark.parametrize("carried", [list, lambda messages: json.loads(json.dumps(messages))], ids=["objects", "JSON"])
def test_a_prompt_handed_back_adds_nothing_and_a_users_markup_is_stored(carried, opened):
    chat = opened(max_tokens=500).conversation("c")
    chat.blocks["human"] = "Ada"
    chat.sync([*carried(chat.context("Hi").messages), user("Hi")])
    own = [user(quote("working_context", "my notes") + "\n\nHi"), assistant("(no reply)")]
    chat.sync([*carried(chat.context("More").messages), *own])
    assert chat.history(branches=True) == [user("Hi"), *own]
    talk(chat, 30)
    chat.sync([*carried(chat.context("What was q3?").messages), *own])
    assert chat.history(branches=True) == [user("Hi"), *own, *small_talk(30), *own]
