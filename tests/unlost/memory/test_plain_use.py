"""What programs do with a prompt, and around it."""

import asyncio
import gc

import pytest

import unlost
from unlost.prompt.prompt import Prompt


def test_a_prompt_can_be_written_as_yaml(opened):
    yaml = pytest.importorskip("yaml")
    chat = opened().conversation("c")
    chat.add({"role": "user", "content": "Hi"})
    for dump in (yaml.safe_dump, yaml.dump):
        assert dump(chat.context().messages) == "- content: Hi\n  role: user\n"


def test_a_blocking_call_on_the_loop_does_not_wait_for_a_summary_that_needs_the_loop(opened):
    async def converse():
        loop, begun, released = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        async def summarizer(prompt):
            if asyncio.get_running_loop() is loop:
                begun.set()
                await released.wait()
            return "SUMMARY"

        memory = opened(max_tokens=600, summarizer=summarizer, background=True, timeout=30)
        chat, turn = (
            memory.conversation("c"),
            [{"role": role, "content": "word " * 15} for role in ("user", "assistant")],
        )
        while chat._journal.cache.pending_eviction is None:
            chat.add(*turn)
            await chat.acontext("Go on.")
        await begun.wait()
        chat.add(*turn * 8)
        messages = chat.context("Go on.").messages
        released.set()
        await memory.aclose()
        return messages

    assert "SUMMARY" in asyncio.run(converse())[0]["content"]


def test_a_blocking_call_does_not_wait_for_a_summary_on_a_paused_loop(opened):
    loop, begun, released = asyncio.new_event_loop(), asyncio.Event(), asyncio.Event()

    async def summarizer(prompt):
        if asyncio.get_running_loop() is loop:
            begun.set()
            await released.wait()
        return "SUMMARY"

    memory = opened(max_tokens=600, summarizer=summarizer, background=True, timeout=30)
    chat, turn = memory.conversation("c"), [{"role": role, "content": "word " * 15} for role in ("user", "assistant")]

    async def converse():
        while chat._journal.cache.pending_eviction is None:
            chat.add(*turn)
            await chat.acontext("Go on.")
        await begun.wait()

    loop.run_until_complete(converse())
    chat.add(*turn * 8)
    messages = chat.context("Go on.").messages
    released.set()
    loop.run_until_complete(memory.aclose())
    loop.close()
    assert "SUMMARY" in messages[0]["content"]


def test_a_history_of_fitted_requests_keeps_no_more_prompts_than_messages():
    def prompts():
        gc.collect()
        return sum(type(one) is Prompt for one in gc.get_objects())

    before, history, budget = prompts(), [], unlost.Budget(300, reply=100)
    for number in range(60):
        history = unlost.consolidate([*history, {"role": "user", "content": f"{number} " * 20}], budget=budget)
        history.append({"role": "assistant", "content": "Noted."})
    assert prompts() - before <= len(history) < 20
