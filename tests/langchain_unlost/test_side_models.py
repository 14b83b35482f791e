"""Several calls on one conversation: a guard or a grader that stores nothing, and calls that overlap."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

import unlost
from langchain_unlost import ConsolidationCallback, with_callbacks, with_memory
from tests.langchain_unlost.fakes import PROMPT, REPLY, RecordingModel, every_way, fill, said, text, thread, too_long

GUARD = "Say whether the question is safe."


def exported(memory, folder):
    """The tape's entries, without the header, which has the time."""
    path = folder / "export.jsonl"
    path.unlink(missing_ok=True)
    memory.export(path)
    return path.read_text().splitlines()[1:]


@every_way
def test_a_guard_reads_the_fitted_conversation_and_leaves_no_trace(run, opened, tmp_path):
    summaries = []
    memory, guard = opened(max_tokens=600, summarizer=summaries.append), RecordingModel(script=lambda sent: "Safe.")
    fill(memory.conversation("t"), 40)
    before = exported(memory, tmp_path)

    run(with_memory(guard, memory, store=False), [SystemMessage(GUARD), HumanMessage("And the gate?")], thread())

    assert text(guard.sent[-1][0]) == GUARD
    assert text(guard.sent[-1][-1]).endswith("And the gate?")
    assert "Note 39" in guard.shown
    assert guard.sizes[-1] <= 600
    assert exported(memory, tmp_path) == before
    assert summaries == []


def test_the_main_model_never_gets_the_guards_instructions_or_verdict(memory, chat):
    main, guard = RecordingModel(), RecordingModel(script=lambda sent: "Safe.")
    questions = ["Where is Oslo?", "And Bergen?"]
    for question in questions:
        with_memory(guard, memory, store=False).invoke([("system", GUARD), ("user", question)], thread())
        with_memory(main, memory).invoke([("system", "Be brief."), ("user", question)], thread())

    assert list(map(text, main.sent[-1])) == ["Be brief.", questions[0], REPLY, questions[1]]
    assert list(map(text, guard.sent[-1])) == [GUARD, questions[0], REPLY, questions[1]]


def test_a_query_writer_with_a_template_stores_nothing(memory, chat):
    writer = RecordingModel(script=lambda sent: "stones in the garden")
    template = ChatPromptTemplate([("system", "Write a query."), ("placeholder", "{history}"), ("human", "{input}")])
    fill(chat, 2)
    before = said(chat)

    with_memory(template | writer, memory, store=False).invoke({"input": "How many?"}, thread())

    assert list(map(text, writer.sent[-1])) == ["Write a query.", *before, "How many?"]
    assert said(chat) == before


def test_a_side_model_starts_no_conversation(memory):
    with_memory(RecordingModel(), memory, store=False).invoke("Hello?", thread("new"))
    assert memory.conversations() == []


@pytest.mark.parametrize("form", ["model", "chain"])
def test_calls_that_overlap_are_each_sent_their_own_question_and_stored_with_their_own_reply(form, memory, chat):
    questions = [f"What is in harbour {number}?" for number in range(4)]
    all_asked = threading.Barrier(len(questions), timeout=60)

    def answer(sent):
        all_asked.wait()
        return f"Answer to: {text(sent[-1])}"

    model = RecordingModel(script=answer)
    app = with_memory(PROMPT | model if form == "chain" else model, memory)

    def ask(question):
        return app.invoke({"input": question} if form == "chain" else question, thread()).content

    with ThreadPoolExecutor(len(questions)) as pool:
        replies = list(pool.map(ask, questions))

    assert replies == [f"Answer to: {question}" for question in questions]
    stored = said(chat)
    assert sorted(zip(stored[::2], stored[1::2], strict=True)) == list(zip(questions, replies, strict=True))


@pytest.mark.parametrize("wraps_writer", [False, True])
@pytest.mark.parametrize("answers_with_history", [False, True])
def test_a_query_writers_reply_does_not_end_the_retry_of_a_later_request(wraps_writer, answers_with_history, opened):
    def refuse(sent):
        raise RuntimeError(too_long(2000, 3000))

    memory = opened(budget=unlost.Budget(8000, reply=500))
    writer, refusing = RecordingModel(), RecordingModel(script=refuse)
    fill(memory.conversation("t"), 8)
    query = PROMPT | (with_callbacks(writer, ConsolidationCallback()) if wraps_writer else writer)
    turns = [("system", "The fjord is deep. " * 600), ("placeholder", "{history}"), ("human", "{input}")]
    answer = ChatPromptTemplate(turns if answers_with_history else turns[::2]) | refusing
    chain = with_memory(RunnablePassthrough.assign(query=query) | answer, memory)

    with pytest.raises(RuntimeError, match="maximum context length"):
        chain.invoke({"input": "And the gate?"}, thread())
    assert len(refusing.sent) == 1 + answers_with_history

    with_memory(PROMPT | writer, memory).invoke({"input": "And the quay?"}, thread())
    assert "Note 7" in writer.shown
