"""An engine sizes its passages by the history that it was given, before any plugin sees the request."""

import pytest
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine

import unlost
from llama_index_unlost import TieredMemory, with_callbacks
from tests.llama_index_unlost.fakes import ListRetriever, ScriptedLLM

BUDGET = unlost.Budget(4096, reply=256)
PASSAGES = [f"PASSAGE{number} " + "the fjord is deep and cold " * 25 for number in range(6)]


def model():
    return ScriptedLLM(default="Perhaps Spain, where it is warm. " * 20, traits={"context_window": 4096})


def engine(kind, llm, memory):
    history = TieredMemory(memory.conversation("c"))
    return kind.from_defaults(ListRetriever(PASSAGES), llm=with_callbacks(llm, budget=BUDGET), memory=history)


@pytest.mark.parametrize("settings", [{"budget": BUDGET}, {}], ids=["budget", "no size"])
def test_a_turn_of_a_full_conversation_takes_one_request_after_a_restart(settings, tmp_path):
    llm = model()
    for turns_before_restart in (22, *[1] * 8):
        with unlost.Memory(tmp_path / "chats.db", **settings) as memory:
            for _ in range(turns_before_restart):
                engine(ContextChatEngine, llm, memory).chat(f"Where should I go in week {len(llm.sent)}?")
    assert len(llm.sent) == 30
    assert max(llm.sizes) <= BUDGET.max_tokens
    assert all(passage.strip() in llm.last for passage in PASSAGES)


def test_the_request_that_condenses_a_question_has_the_history_that_fits_beside_the_passages(opened):
    llm = model()
    chatting = engine(CondensePlusContextChatEngine, llm, opened(budget=BUDGET))
    for number in range(9):
        chatting.chat(f"Where should I go in week {number}?")
    condensing = llm.completed[-1]
    assert all(f"week {number}?" in condensing for number in range(9))
