import pytest
from langchain_core.callbacks import StreamingStdOutCallbackHandler
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from langchain_unlost import ConsolidationCallback, budget_from, embedder_from, summarizer_from, with_callbacks
from tests.langchain_unlost.fakes import REPLY, WAYS, RecordingModel
from tests.unlost.memory.chats import Embedder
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


def test_a_query_is_embedded_as_a_query(opened):
    pytest.importorskip("qdrant_client")

    class Prefixing(Embeddings):
        def embed_documents(self, texts):
            return words([f"passage: {text}" for text in texts])

        def embed_query(self, text):
            return words([f"query: {text}"])[0]

    words = Embedder()
    chat = opened(embedder=embedder_from(Prefixing())).conversation("c")
    chat.add({"role": "user", "content": "Blue car."})
    assert chat.search("automobile") and {"query: automobile", "passage: Blue car."} <= set(words.seen)


def test_the_window_is_the_input_limit():
    openai = pytest.importorskip("langchain_openai")
    names = ("gpt-5.2", "gpt-5.4-mini", "gpt-4o")
    models = [openai.ChatOpenAI(model=name, api_key="dummy", base_url="http://127.0.0.1:9") for name in names]
    assert [budget_from(model, reply=9).window for model in models] == [272_000, 272_000, 128_000]


def test_ollamas_window_is_num_ctx():
    ollama = pytest.importorskip("langchain_ollama")
    model = ollama.ChatOllama(model="qwen3", num_ctx=8192)
    assert budget_from(model.bind_tools([]), reply=9).window == 8192
    assert budget_from(model.bind(options={"num_ctx": 2048}), reply=9).window == 2048
    assert budget_from(ollama.OllamaLLM(model="qwen3", num_ctx=512), reply=9).window == 512
    with pytest.raises(ConfigurationError, match="Set num_ctx"):
        budget_from(ollama.ChatOllama(model="qwen3"), reply=9)


def test_each_fallback_has_the_options_that_are_bound_to_it():
    model = pytest.importorskip("langchain_ollama").ChatOllama(model="qwen3", num_ctx=8192)
    small, large = (model.bind(options={"num_ctx": window}) for window in (2048, 64_000))
    assert budget_from(profiled(30_000).with_fallbacks([small]), reply=9).window == 2048
    assert budget_from(large.with_fallbacks([profiled(30_000)]), reply=9).window == 30_000
    assert budget_from(small | str, reply=9).window == 2048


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
