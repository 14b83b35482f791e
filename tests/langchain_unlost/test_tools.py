import pytest
from langchain_core.utils.function_calling import convert_to_openai_tool

import unlost
from langchain_unlost import memory_tools
from tests.langchain_unlost.fakes import sync_and_async, thread


def named(source):
    return {tool.name: tool for tool in memory_tools(source)}


def test_the_schemas_are_the_cores(chat):
    assert [convert_to_openai_tool(tool) for tool in memory_tools(chat)] == [tool.schema for tool in chat.tools()]


@sync_and_async
def test_a_memorys_tools_follow_the_config(run, memory):
    call = {"type": "tool_call", "id": "c", "name": "core_memory_append", "args": {"label": "human", "content": "Ada"}}
    assert run(named(memory)["core_memory_append"], call, thread("a")).tool_call_id == "c"
    assert dict(memory.conversation("a").blocks) == {"human": "Ada"} and not memory.conversation("b").blocks
    with pytest.raises(unlost.ConfigurationError, match="thread_id"):
        run(named(memory)["core_memory_append"], call, {})


@sync_and_async
@pytest.mark.parametrize(
    "extra", [{}, {"thread_id": "a"}, {"user_id": "ada"}, {"config": thread("a")}, {"self": 1}, {"scope": "user"}]
)
def test_the_model_cannot_choose_whose_data_is_read(run, extra, memory):
    memory.conversation("a", "ada").add(
        {"role": "user", "content": "My code is 4711."}, {"role": "assistant", "content": "Ok."}
    )
    search = named(memory)["conversation_search"]
    assert "4711" in run(search, {"query": "code"}, thread("a", user_id="ada"))
    assert "4711" not in run(search, {"query": "code", **extra}, thread("b", user_id="bob"))


@sync_and_async
@pytest.mark.parametrize("arguments", [{}, {"label": "human", "old_content": "x", "new_content": "y"}, {"label": []}])
def test_a_models_mistake_comes_back_as_text(run, arguments, chat):
    assert run(named(chat)["core_memory_replace"], arguments, {}).startswith("Error: ")


def test_a_wrong_argument_names_the_fix():
    with pytest.raises(unlost.ConfigurationError, match="one of its conversations"):
        memory_tools("chat.db")
