import pytest
from langchain_core.callbacks import StreamingStdOutCallbackHandler
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from langchain_unlost import ConsolidationCallback, budget_from, embedder_from, summarizer_from, with_callbacks
from tests.langchain_unlost.fakes import REPLY, WAYS, RecordingModel
from unlost import ConfigurationError, TokenCounter


def profiled(window):
    model = RecordingModel()
    kind = type("Profiled", (RecordingModel,), {"__module__": __name__})
    if "profile" in kind.model_fields:
        return model.model_copy(update={"profile": {"max_input_tokens": window}})
    kind.profile = property(lambda _: {"max_input_tokens": window})
    return kind()


def test_a_summary_is_the_text_of_the_reply():
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Short."}]
    assert summarizer_from(RecordingModel(script=lambda _: AIMessage(blocks)))("Long.") == "Short."
    assert summarizer_from(FakeListLLM(responses=["Short."]))("Long.") == "Short."


def test_the_summarizer_is_sent_its_prompt_alone():
    model = RecordingModel()
    summarizer_from(with_callbacks(model, ConsolidationCallback(pinned="Answer in French.")))("Summarize {this}.")
    assert model.shown == "Summarize {this}."


def test_the_summarizers_tokens_reach_neither_events_nor_the_models_own_printer(capsys):
    model = RecordingModel(callbacks=[StreamingStdOutCallbackHandler()])
    summarize = summarizer_from(model.bind(stream=True))
    events = WAYS["events"](RunnableLambda(lambda text: summarize(text)), "Long.", {})
    assert events[-1]["data"]["output"] == REPLY and not any("model" in event["event"] for event in events)
    assert capsys.readouterr().out == "" and len(model.callbacks) == 1


def test_embedder():
    pytest.importorskip("numpy")
    embeddings = DeterministicFakeEmbedding(size=4)
    assert embedder_from(embeddings)(["a", "b"]) == embeddings.embed_documents(["a", "b"])


def test_the_window_is_the_smallest_in_the_profiles():
    model = profiled(8000).with_fallbacks([with_callbacks(profiled(2000)).bind_tools([])])
    budget = budget_from(model, reply=500, recap=0.1)
    assert (budget.window, budget.max_tokens, budget.recap) == (2000, 1500, 0.1)


def test_a_model_with_an_unknown_tokenizer_gets_a_margin():
    text = "word " * 100
    assert budget_from(profiled(2000), reply=0).counter.text(text) > TokenCounter().text(text)
    assert budget_from(profiled(2000), reply=0, tokenizer=str.split).counter.text(text) == 100


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda: budget_from(RecordingModel(), reply=9), r"unlost.Budget\(window, reply=9\)"),
        (lambda: budget_from("gpt-4o", reply=9), "unlost.Budget"),
        (lambda: budget_from(profiled(10), reply=9, window=5), "unlost.Budget"),
        (lambda: summarizer_from(str.upper), "pass it as it is"),
        (lambda: embedder_from(RecordingModel()), "takes LangChain Embeddings"),
    ],
)
def test_bad_arguments_name_the_fix(build, fix):
    with pytest.raises(ConfigurationError, match=fix):
        build()
