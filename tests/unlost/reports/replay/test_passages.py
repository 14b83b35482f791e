"""A RAG app's passages take room in a replay, wherever the app put them."""

import json

import pytest

import unlost
from tests.unlost.reports.replay.chats import log, quarters, run, small_talk


def passage(number):
    return f"Shop {number} has the code SH-{number}00. " + f"Shop {number} opens at nine. " * 25


def record_chats(database, place):
    """Runs a real chain for six turns, and returns the size of each request that its model got."""
    pytest.importorskip("langchain_core")
    from langchain_core.documents import Document
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnableLambda

    from langchain_unlost import with_memory
    from tests.langchain_unlost.fakes import RecordingModel, in_turn, thread

    model = RecordingModel(script=in_turn(*(f"It is SH-{number}00." for number in range(6))))
    system, human = ("Use:\n{context}", "{input}") if place == "system" else ("Be brief.", "Use:\n{context}\n\n{input}")
    prompt = ChatPromptTemplate([("system", system), ("placeholder", "{history}"), ("human", human)])
    with unlost.Memory(database, budget=unlost.Budget(16000, reply=100, tokenizer=quarters)) as memory:
        for number in range(6):
            question = f"What is the code of shop {number}?"
            if place == "memory":
                found = [Document(passage(number)), Document("[2] Shops close at six.")]
                retriever = RunnableLambda(lambda _, found=found: found)
                with_memory(model, memory, retriever=retriever).invoke(question, thread())
            else:
                with_memory(prompt | model, memory).invoke({"input": question, "context": passage(number)}, thread())
        memory.export(database.with_suffix(".jsonl"))
    counter = unlost.TokenCounter(quarters)
    return [counter.prompt([{"role": "user", "content": one.content} for one in sent]) for sent in model.sent]


@pytest.mark.parametrize("place", ["question", "system", "memory"])
def test_recorded_passages_are_sent_again(tmp_path, place):
    database = tmp_path / "chat.db"
    sizes = record_chats(database, place)
    for source in (database, database.with_suffix(".jsonl")):
        result = run(source, 16000, strategy=None)
        assert result.tokens["unlost"] == pytest.approx(sum(sizes), rel=0.02)
        assert result.tokens["trimmed"] == pytest.approx(sum(sizes), rel=0.15)
        assert any(note.startswith("In 6 turns") and "passages" in note for note in result.notes)
    assert run(database, 100 + min(sizes) // 2, out=tmp_path).overflowed == 6


@pytest.mark.parametrize("place", ["question", "system", "memory"])
def test_a_detail_from_a_passage_counts(tmp_path, place):
    record_chats(tmp_path / "chat.db", place)
    result = run(tmp_path / "chat.db", 16000)
    assert result.details_used == result.details_in_prompt["unlost"] == 6


def test_passages_that_were_not_recorded_can_be_given_a_size(tmp_path):
    source = log(tmp_path, a=small_talk(5))
    plain, rag = run(source), run(source, passage_tokens=500, out=tmp_path)
    assert plain.overflowed == 0 and any("--passage-tokens" in note for note in plain.notes)
    assert rag.overflowed > 0 and any("500 tokens" in note for note in rag.notes)
    assert rag.tokens["whole"] - plain.tokens["whole"] == pytest.approx(5 * 500, rel=0.02)
    turns = json.loads((tmp_path / "replay.json").read_text())["details"][0]["changed"]
    assert all(turn["tokens"]["unlost"] <= 700 for turn in turns)
