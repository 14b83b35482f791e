"""langchain-tests' suites for chat models, on the wrapper around the real OpenAI client."""

import json

import pytest

from langchain_unlost import ConsolidationCallback, with_callbacks
from langchain_unlost.wrapped_model import WrappedChatModel
from tests.openai_server import OpenAIServer, tool_call
from unlost import Budget

ChatOpenAI = pytest.importorskip("langchain_openai").ChatOpenAI
unit_tests = pytest.importorskip("langchain_tests.unit_tests")
integration_tests = pytest.importorskip("langchain_tests.integration_tests")

pytestmark = [
    # ChatOpenAI gives both warnings without the wrapper too, for the schemas that the suite sends on purpose.
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
    pytest.mark.filterwarnings("ignore:Received a Pydantic BaseModel V1 schema"),
]


def obliging(request):
    """Calls a tool if one is required or asked for, fills in a response format, or else greets."""
    last, choice = request["messages"][-1], request.get("tool_choice")
    functions = [tool["function"] for tool in request.get("tools") or ()]

    def filled(schema):
        fields = schema.get("properties", {})
        return {name: 3 if field.get("type") == "integer" else last["content"] for name, field in fields.items()}

    if choice or (functions and last["role"] == "user" and "weather" in last["content"]):
        return tool_call(functions[0]["name"], **filled(functions[0].get("parameters", {})))
    if form := request.get("response_format"):
        joke = {"properties": {"setup": {}, "punchline": {}}}
        return json.dumps(filled(form.get("json_schema", {}).get("schema", joke)))
    return "Hello there."


@pytest.fixture(scope="module")
def server():
    with OpenAIServer(default=obliging) as running:
        yield running


class Wrapped:
    supports_json_mode = True
    model_override_value = "gpt-4o-mini"
    returns_usage_metadata = False  # The test server reports no usage in a stream.

    @pytest.fixture(autouse=True)
    def connect(self, server):
        self.url = server.url

    @property
    def chat_model_class(self):
        def build(**settings):
            model = ChatOpenAI(**{"model": "gpt-4o", "api_key": "none", **settings}, base_url=self.url)
            return with_callbacks(model, ConsolidationCallback("recap"), budget=Budget(8000, reply=500))

        for name in ("is_lc_serializable", "bind_tools", "with_structured_output"):
            setattr(build, name, getattr(WrappedChatModel, name))
        return build


class TestUnit(Wrapped, unit_tests.ChatModelUnitTests):
    @pytest.fixture
    def benchmark(self, benchmark):
        benchmark.disabled = True
        return benchmark


class TestIntegration(Wrapped, integration_tests.ChatModelIntegrationTests):
    pass
