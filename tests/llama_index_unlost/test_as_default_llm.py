"""A wrapped LLM serves wherever the bare one does."""

import re

import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.llms import ChatMessage

import unlost
from llama_index_unlost import ConsolidationCallback, with_callbacks
from tests.llama_index_unlost.fakes import ScriptedLLM


@pytest.mark.parametrize("mode", ["tree_summarize", "compact"])
@pytest.mark.parametrize("tokenizer", [None, "a model with a margin"])
def test_a_synthesizer_reads_every_chunk_whole(mode, tokenizer):
    budget, model = unlost.Budget(1500, reply=200, tokenizer=tokenizer), ScriptedLLM()
    chapters = [Document(text=f"MARK{number}X. " + "The tide came in at noon. " * 30) for number in range(20)]
    llm = with_callbacks(model, ConsolidationCallback(), budget=budget)
    SummaryIndex.from_documents(chapters).as_query_engine(llm=llm, response_mode=mode).query("Summarize.")
    assert len(set(re.findall(r"MARK\d+X", str(model.sent)))) == 20
    assert "left out" not in str(model.sent)
    assert max(map(budget.counter.prompt, model.sent)) <= budget.max_tokens


def test_a_copy_with_changes_reaches_the_model_and_leaves_the_original():
    llm = with_callbacks(ScriptedLLM(default="One."), ConsolidationCallback())
    copy = llm.model_copy(update={"default": "Two.", "system_prompt": "Be brief."})
    assert [one.chat([ChatMessage("Hi")]).message.content for one in (llm, copy)] == ["One.", "Two."]
    assert (llm.llm.system_prompt, copy.llm.system_prompt, copy.system_prompt) == (None, "Be brief.", "Be brief.")
    assert copy.policies == llm.policies
