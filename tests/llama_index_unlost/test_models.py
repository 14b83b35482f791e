import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from llama_index.core.embeddings import MockEmbedding

from llama_index_unlost import budget_from, embedder_from
from tests.unlost.memory.chats import Embedder


def test_a_query_is_embedded_as_a_query(opened):
    pytest.importorskip("qdrant_client")

    class Prefixing(MockEmbedding):
        def _get_text_embedding(self, text):
            return words([f"passage: {text}"])[0]

        def _get_query_embedding(self, query):
            return words([f"query: {query}"])[0]

    words = Embedder()
    chat = opened(embedder=embedder_from(Prefixing(1))).conversation("c")
    chat.add({"role": "user", "content": "Blue car."})
    assert chat.search("automobile") and {"query: automobile", "passage: Blue car."} <= set(words.seen)


def test_openais_window_is_the_input_limit():
    openai = pytest.importorskip("llama_index.llms.openai")
    models = [openai.OpenAI(name, api_key="dummy", api_base="http://127.0.0.1:9") for name in ("gpt-5", "gpt-4o")]
    assert [budget_from(model, reply=9).window for model in models] == [272_000, 128_000]


def test_geminis_window_is_the_input_limit():
    genai = pytest.importorskip("llama_index.llms.google_genai")

    class Models(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"inputTokenLimit": 1_048_576, "outputTokenLimit": 65_536}).encode())

    with HTTPServer(("127.0.0.1", 0), Models) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        where = {"api_key": "dummy", "http_options": {"base_url": f"http://127.0.0.1:{server.server_port}"}}
        models = [genai.GoogleGenAI("gemini-2.5-pro", context_window=told, **where) for told in (None, 5000)]
        server.shutdown()
    assert [budget_from(model, reply=9).window for model in models] == [1_048_576, 5000]


def test_ollamas_window_is_the_num_ctx_that_is_sent():
    ollama = pytest.importorskip("llama_index.llms.ollama")
    models = [ollama.Ollama("qwen3", context_window=8192, additional_kwargs=more) for more in ({}, {"num_ctx": 2048})]
    assert [budget_from(model, reply=9).window for model in models] == [8192, 2048]
