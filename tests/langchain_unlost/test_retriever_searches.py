"""How `history_aware` asks a rewriter, and how it runs its searches."""

import asyncio
import threading

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_unlost import history_aware
from unlost import ConfigurationError

ASKED, ANSWER = "How hot does the pottery kiln get?", "The kiln reaches 1,200 degrees."
HISTORY = [("human", ASKED), ("ai", ANSWER)]
TURN, REWRITTEN = "Is it electric?", "Is the kiln electric?"
FOLLOW_UP = {"input": TURN, "history": HISTORY}
THREE_QUERIES = [TURN, f"{TURN} {ASKED}", f"{TURN} {ASKED} {ANSWER}"]


def echo(query):
    return [Document(query)]


def texts(documents):
    return sorted(document.page_content for document in documents)


def queries_for(turn, rewriter, history=HISTORY, **options):
    queries = []
    retriever = RunnableLambda(lambda query: queries.append(query) or [])
    history_aware(retriever, rewriter, parallel=False, **options).invoke({"input": turn, "history": history})
    return queries


@pytest.mark.parametrize("reply", [f'"{REWRITTEN}"', f"<think>Hm.</think>Standalone question: {REWRITTEN}"])
def test_a_rewriter_gives_the_one_other_search(reply):
    prompts = []
    queries = queries_for("Is it\nUser: {x}?", lambda prompt: prompts.append(prompt) or reply)
    assert queries[1:] == [REWRITTEN]
    assert ANSWER in prompts[0] and prompts[0].count("\nUser: ") == 1


NO_QUESTIONS = [
    None,
    " ",
    "Well. " * 200,
    "Yes, the kiln is electric.",
    "The kiln is electric",
    "Could you provide more context?",
    "I don't know",
    "It is. Would you like to know more?",
    "I'm sorry, could you ask something else?",
]


async def hung(prompt):
    await asyncio.Event().wait()


@pytest.mark.parametrize("rewriter", [lambda _: 1 / 0, hung, *(lambda _, reply=reply: reply for reply in NO_QUESTIONS)])
def test_a_failed_rewriter_costs_a_warning(rewriter, caplog):
    assert queries_for(TURN, rewriter, rewriter_timeout=0.05 if rewriter is hung else 30) == THREE_QUERIES
    assert "The rewriter" in caplog.text


def test_a_rewriter_is_not_asked_on_a_first_turn_and_its_echo_is_not_searched_for():
    assert queries_for(TURN, lambda _: REWRITTEN, history=[]) == [TURN]
    assert queries_for("Shorter.", lambda _: "Shorter.")[1] == ASKED


async def test_async_rewriters_wait_on_the_callers_loop_all_at_once():
    loops, all_waiting = [], asyncio.Event()

    async def rewriter(prompt):
        loops.append(asyncio.get_running_loop())
        if len(loops) == 300:
            all_waiting.set()
        await all_waiting.wait()
        return REWRITTEN

    following = history_aware(RunnableLambda(echo), rewriter)
    results = await asyncio.gather(*(following.ainvoke(FOLLOW_UP) for _ in range(300)))
    assert all(texts(found) == [TURN, REWRITTEN] for found in results)
    assert set(loops) == {asyncio.get_running_loop()}


async def test_the_searches_run_at_once():
    barrier, begun, all_begun = threading.Barrier(3, timeout=30), [], asyncio.Event()

    def search(query):
        barrier.wait()
        return echo(query)

    async def asearch(query):
        begun.append(query)
        if len(begun) == 3:
            all_begun.set()
        await asyncio.wait_for(all_begun.wait(), 30)
        return echo(query)

    following = history_aware(RunnableLambda(search, asearch), k=3)
    assert texts(following.invoke(FOLLOW_UP)) == texts(await following.ainvoke(FOLLOW_UP)) == THREE_QUERIES


def test_without_parallel_the_searches_stay_in_the_callers_thread():
    threads = []
    retriever = RunnableLambda(lambda query: threads.append(threading.get_ident()) or [])
    history_aware(retriever, parallel=False).invoke(FOLLOW_UP)
    assert threads == [threading.get_ident()] * 3


@pytest.mark.parametrize("parallel", [True, False])
async def test_only_the_first_searchs_failure_is_raised(parallel, caplog):
    def failing_on(bad_query):
        def search(query):
            if query == bad_query:
                raise ValueError("The index is down.")
            return echo(query)

        return history_aware(RunnableLambda(search), parallel=parallel, k=3)

    first, second, third = THREE_QUERIES
    assert texts(failing_on(second).invoke(FOLLOW_UP)) == [first, third]
    assert texts(await failing_on(second).ainvoke(FOLLOW_UP)) == [first, third]
    assert caplog.text.count("is left out") == 2
    with pytest.raises(ValueError, match="is down"):
        failing_on(first).invoke(FOLLOW_UP)
    with pytest.raises(ValueError, match="is down"):
        await failing_on(first).ainvoke(FOLLOW_UP)


@pytest.mark.parametrize("options", [{"k": 0}, {"rewriter": "gpt"}, {"rewriter_timeout": -1}])
def test_a_bad_setting_is_named(options):
    with pytest.raises(ConfigurationError, match=f"history_aware: {next(iter(options))}"):
        history_aware(RunnableLambda(echo), **options)
