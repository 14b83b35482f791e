"""langchain-tests' suites for tools, on each memory tool."""

import pytest

import unlost
from langchain_unlost import memory_tools

unit_tests = pytest.importorskip("langchain_tests.unit_tests")
integration_tests = pytest.importorskip("langchain_tests.integration_tests")

EXAMPLES = {
    "core_memory_append": {"label": "human", "content": "Likes tea."},
    "core_memory_replace": {"label": "human", "old_content": "tea", "new_content": "coffee"},
    "conversation_search": {"query": "tea"},
    "archival_memory_insert": {"content": "Tea is grown in Assam.", "tags": ["tea"]},
    "archival_memory_search": {"query": "tea"},
    "read_result": {"handle": "1"},
    "memory_handoff": {"name": "billing"},
}


@pytest.fixture(scope="module")
def tools():
    with unlost.Memory() as memory:
        yield {tool.name: tool for tool in memory_tools(memory.conversation("t"))}


class EachTool:
    @pytest.fixture(autouse=True, params=EXAMPLES)
    def choose(self, request, tools):
        self.chosen = tools[request.param]

    @property
    def tool_constructor(self):
        return self.chosen

    @property
    def tool_invoke_params_example(self):
        return EXAMPLES[self.chosen.name]


class TestUnit(EachTool, unit_tests.ToolsUnitTests):
    pass


class TestIntegration(EachTool, integration_tests.ToolsIntegrationTests):
    pass


def test_every_tool_has_an_example(tools):
    assert tools.keys() == EXAMPLES.keys()
