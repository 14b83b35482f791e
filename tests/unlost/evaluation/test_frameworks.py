"""Both frameworks' models go in, and the profile that comes out steers both post-processors."""

import pytest

from tests.unlost.evaluation.readers import ends_only, reader
from tests.unlost.evaluation.server import serving
from unlost.evaluation import probe

TEXTS = ["best apple", "second banana", "third cherry"]


def check(model):
    result = probe(model, items=3, passages=3)
    assert result.profile.correct == (3, 0, 3)
    return result.to_dict()["answers"][0]["reply"]


@pytest.fixture
def profile(tmp_path):
    probe(reader(lambda depth: depth == 0.5), items=9, passages=3).profile.save(tmp_path / "profile.json")
    return tmp_path / "profile.json"


def test_a_langchain_chat_model(profile):
    chat_models = pytest.importorskip("langchain_core.language_models.chat_models")
    from langchain_core.documents import Document

    from langchain_unlost import HeadTailReranker

    class Model(chat_models.SimpleChatModel):
        _llm_type = "fake"

        def _call(self, messages, *args, **kwargs):
            return ends_only([{"content": message.content} for message in messages])

    assert check(Model().bind(stop=["never"]))["estimated"]
    placed = HeadTailReranker(profile=profile).compress_documents([Document(text) for text in TEXTS], "?")
    assert placed[1].page_content == TEXTS[0]


def test_a_llama_index_model(profile):
    llms = pytest.importorskip("llama_index.core.llms")
    from llama_index.core.schema import NodeWithScore, TextNode

    from llama_index_unlost import HeadTailPostprocessor

    class Model(llms.MockLLM):
        def chat(self, messages, **kwargs):
            text = ends_only([{"content": message.content} for message in messages])
            return llms.ChatResponse(message=llms.ChatMessage(role="assistant", content=text))

    assert check(Model())["estimated"]
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    assert HeadTailPostprocessor(profile=profile).postprocess_nodes(nodes)[1].text == TEXTS[0]


@pytest.mark.parametrize(
    ("module", "name", "url", "options"),
    [
        ("langchain_openai", "ChatOpenAI", "base_url", {}),
        ("llama_index.llms.openai_like", "OpenAILike", "api_base", {"is_chat_model": True}),
    ],
)
def test_an_openai_client_reports_usage_and_its_rate_limit_is_retried(module, name, url, options):
    client = getattr(pytest.importorskip(module), name)
    with serving(ends_only, [(429, {"Retry-After": "0"}, {"error": {"message": "Slow down"}})]) as server:
        reply = check(client(model="m", api_key="none", max_retries=0, **{url: server.url}, **options))
    assert (reply["estimated"], reply["completion_tokens"], len(server.requests)) == (False, 3, 13)
