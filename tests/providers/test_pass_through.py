"""While a request fits, the provider gets the HTTP bodies that it would get without unlost.

Each test holds one chat twice through a real client, first without unlost and then with it, and compares the bodies.
An app is a function of a model, a chat and a memory. Where the memory is None, the app does not use unlost.

Two things differ on purpose, and have tests of their own. System messages that only memory holds are its instructions.
And a provider's reference to an earlier request goes where that request held passages which this one lacks.
"""

import asyncio
import copy
import json
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN, LLAMA_INDEX, picture
from tests.providers.pass_through import RECORDERS, Chat, Recorder, chats_for, common_chats, plain_turns, special_chats

pytestmark = [
    # The clients' own remarks on invented blocks, and on tool results in a request that offers no tools.
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
    pytest.mark.filterwarnings("ignore:Tool messages were passed without toolConfig"),
]

BUDGET = unlost.Budget(20_000, reply=500)
CONVERSATION = CONFIG["configurable"]["thread_id"]
PASSAGES = ["The ferry leaves at nine.", "The lighthouse was built in 1871."]


def look(key: str) -> str:
    """Look something up."""
    return f"The {key} is by the harbour."


# LangChain apps


def langchain_messages(messages):
    from langchain_core.messages import convert_to_messages

    return convert_to_messages(copy.deepcopy(messages))


def talk_to_model(model, chat, *, only_new=False):
    """Ask each question, and run the tools that the model calls."""
    from langchain_core.messages import HumanMessage, ToolMessage

    model = model.bind_tools([look, *chat.tools])
    history = []
    new = langchain_messages(chat.system + chat.history)
    for question in chat.questions:
        new.append(HumanMessage(question))
        while new:
            reply = model.invoke(new if only_new else history + new, CONFIG)
            history = [*history, *new, reply]
            new = [ToolMessage(look(**call["args"]), tool_call_id=call["id"]) for call in reply.tool_calls]


def model_with_callbacks(model, chat, memory):
    from langchain_unlost import ConsolidationCallback, with_callbacks

    if memory is not None:
        model = with_callbacks(model, ConsolidationCallback(), budget=BUDGET)
    talk_to_model(model, chat)


def model_given_the_whole_list(model, chat, memory):
    from langchain_unlost import with_memory

    if memory is not None:
        model = with_memory(model, memory)
    talk_to_model(model, chat)


def model_given_new_messages(model, chat, memory):
    from langchain_unlost import with_memory

    if memory is not None:
        model = with_memory(model, memory)
    talk_to_model(model, chat, only_new=memory is not None)


def talk_to_chain(model, chat, memory, ending):
    """The template has two system messages, two examples, the history and then `ending`."""
    from langchain_core.messages import HumanMessage
    from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder

    from langchain_unlost import ConsolidationCallback, with_memory

    systems = [("system", "Be brief."), ("system", "Answer from the passages.")]
    examples = [("human", "Where is Oslo?"), ("ai", "In Norway."), ("human", "Where is Lima?"), ("ai", "In Peru.")]
    template = ChatPromptTemplate([*systems, *examples, MessagesPlaceholder("history"), *ending])
    if chat.tools:
        model = model.bind_tools(chat.tools)
    chain = template | model
    history = langchain_messages(chat.history)
    passages = {"first": PASSAGES[0], "second": PASSAGES[1]}

    if memory is None:
        for question in chat.questions:
            reply = chain.invoke({"input": question, "history": history, **passages})
            history = [*history, HumanMessage(question), reply]
        return

    chain = with_memory(chain, memory)
    config = {**CONFIG, "callbacks": [ConsolidationCallback()]}
    first_question, *later_questions = chat.questions
    chain.invoke({"input": first_question, "history": history, **passages}, config)
    for question in later_questions:
        chain.invoke({"input": question, **passages}, config)


def chain_with_passages_around(model, chat, memory):
    ending = [("human", "Context: {first}\n\nQuestion: {input}\n\nMore context: {second}")]
    talk_to_chain(model, chat, memory, ending)


def chain_with_passages_apart(model, chat, memory):
    ending = [("human", "Context: {first}\n\n{second}"), ("human", "{input}")]
    talk_to_chain(model, chat, memory, ending)


def agent_with_checkpointer(model, chat, memory):
    pytest.importorskip("langchain.agents.middleware")
    from langchain.agents import create_agent
    from langchain_core.messages import HumanMessage
    from langgraph.checkpoint.memory import InMemorySaver

    from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware

    middleware = []
    if memory is not None:
        middleware = [MemoryMiddleware(memory), ConsolidationMiddleware()]
    prompt, *other_systems = chat.system
    agent = create_agent(
        model, [look, *chat.tools], system_prompt=prompt["content"], middleware=middleware, checkpointer=InMemorySaver()
    )
    earlier = langchain_messages(other_systems + chat.history)
    for question in chat.questions:
        agent.invoke({"messages": [*earlier, HumanMessage(question)]}, CONFIG)
        earlier = []


# LlamaIndex apps


def llama_index_block(part):
    from llama_index.core.llms import DocumentBlock, ImageBlock, TextBlock

    if part["type"] == "image_url":
        return ImageBlock(image=picture(), image_mimetype="image/png")
    if part["type"] == "file":
        return DocumentBlock(data=part["base64"].encode(), document_mimetype=part["mime_type"], title=part["name"])
    return TextBlock(text=part["text"])


def llama_index_message(role, content, tool_calls=(), **fields):
    from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock

    if isinstance(content, list):
        blocks = [llama_index_block(part) for part in content]
        return ChatMessage(role=role, blocks=blocks, additional_kwargs=fields)
    if tool_calls:
        blocks = []
        for call in tool_calls:
            arguments = json.loads(call["function"]["arguments"])
            blocks.append(ToolCallBlock(tool_call_id=call["id"], tool_name="look", tool_kwargs=arguments))
        return ChatMessage(role=role, blocks=blocks)
    return ChatMessage(role=role, content=content, additional_kwargs=fields)


def llama_index_messages(messages):
    return [llama_index_message(**message) for message in messages]


def llm_with_callbacks(llm, chat, memory):
    from llama_index_unlost import ConsolidationCallback, with_callbacks

    if memory is not None:
        llm = with_callbacks(llm, ConsolidationCallback(), budget=BUDGET)
    options = {"tools": chat.tools} if chat.tools else {}
    history = llama_index_messages(chat.system + chat.history)
    for question in chat.questions:
        history.append(llama_index_message("user", question))
        reply = llm.chat(list(history), **copy.deepcopy(options))
        history.append(reply.message)


def llm_and_history(llm, messages, memory):
    """A wrapped LLM and a TieredMemory, or without unlost the LLM itself and a ChatMemoryBuffer."""
    from llama_index.core.memory import ChatMemoryBuffer

    from llama_index_unlost import ConsolidationCallback, TieredMemory, with_callbacks

    class Buffer(ChatMemoryBuffer):
        def get(self, *args, **kwargs):
            """Gemini's client changes the messages that it merges, which would change this history."""
            return copy.deepcopy(super().get(*args, **kwargs))

    if memory is None:
        history = Buffer.from_defaults(token_limit=10**6)
    else:
        history = TieredMemory(memory.conversation(CONVERSATION))
        llm = with_callbacks(llm, ConsolidationCallback())
    history.set(llama_index_messages(messages))
    return llm, history


def simple_chat_engine(llm, chat, memory):
    from llama_index.core.chat_engine import SimpleChatEngine

    llm, history = llm_and_history(llm, chat.history, memory)
    prefix = llama_index_messages(chat.system)
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=history, prefix_messages=prefix)
    for question in chat.questions:
        engine.chat(question)


def context_chat_engine(llm, chat, memory):
    from llama_index.core.chat_engine import ContextChatEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    class Passages(BaseRetriever):
        def _retrieve(self, query_bundle):
            return [NodeWithScore(node=TextNode(text=text), score=1.0) for text in PASSAGES]

    llm, history = llm_and_history(llm, chat.history, memory)
    prefix = llama_index_messages(chat.system)
    engine = ContextChatEngine.from_defaults(Passages(), llm=llm, memory=history, prefix_messages=prefix)
    for question in chat.questions:
        engine.chat(question)


def function_agent(llm, chat, memory):
    from llama_index.core.agent.workflow import FunctionAgent

    async def look(key: str) -> str:
        """Look something up."""
        # Results are stored as they arrive. On threads, as plain functions are run, their order would vary.
        return f"The {key} is by the harbour."

    async def talk():
        for question in chat.questions:
            await agent.run(question, memory=history)

    prompt, *other_systems = chat.system
    llm, history = llm_and_history(llm, other_systems + chat.history, memory)
    agent = FunctionAgent(llm=llm, tools=[look], system_prompt=prompt["content"], streaming=False)
    asyncio.run(talk())


APPS = {
    "langchain": [
        model_with_callbacks,
        model_given_the_whole_list,
        model_given_new_messages,
        chain_with_passages_around,
        chain_with_passages_apart,
        agent_with_checkpointer,
    ],
    "llama_index": [llm_with_callbacks, simple_chat_engine, context_chat_engine, function_agent],
}
CHAINS = [chain_with_passages_around, chain_with_passages_apart]
SENDS_HISTORY_ONCE = [model_given_new_messages, *CHAINS, simple_chat_engine, context_chat_engine, function_agent]
WITHOUT_MEMORY = [model_with_callbacks, llm_with_callbacks]
WITHOUT_CONSOLIDATION = [model_given_the_whole_list, model_given_new_messages]


# The clients

CLIENTS = {
    "langchain": ["chat", "responses", "stored responses", "anthropic", "bedrock", "gemini"],
    "llama_index": ["chat", "responses", "anthropic", "bedrock", "gemini"],
}
# LangChain has a profile, with the window, only for a model that it knows by name.
KNOWN_MODELS = {
    "chat": "gpt-5.6",
    "responses": "gpt-5.6",
    "stored responses": "gpt-5.6",
    "gemini": "gemini-3-flash-preview",
}


@dataclass
class Provider:
    """A real client, and the double that it talks to."""

    model: object
    recorder: Recorder

    def bodies(self, app, chat, memory):
        self.recorder.start_again(chat.extras)
        app(self.model, chat, memory)
        return self.recorder.accepted


def build_model(framework, client, url):
    if framework == "llama_index":
        _, build = LLAMA_INDEX[client]
        return build(url)
    _, build = LANGCHAIN[client]
    if client in KNOWN_MODELS:
        return build(url, model=KNOWN_MODELS[client])
    return build(url)


@pytest.fixture(scope="module")
def connect():
    """Builds each client once, since that takes longer than a test."""
    providers = {}

    def provider_for(framework, client):
        if (framework, client) not in providers:
            recorder = servers.enter_context(RECORDERS[client]())
            model = build_model(framework, client, recorder.url)
            providers[framework, client] = Provider(model, recorder)
        return providers[framework, client]

    with ExitStack() as servers:
        yield provider_for


@pytest.fixture
def provider(framework, client, connect, request):
    if (framework, client) == ("llama_index", "anthropic"):
        request.getfixturevalue("llama_index_anthropic")
    return connect(framework, client)


@pytest.fixture
def memory(opened):
    return opened(budget=BUDGET, cache_breakpoints=False)


# Comparing bodies

NOTHING = "(nothing)"
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")


def first_difference(expected, actual, path="bodies"):
    """Where two JSON values first differ, and how, in three lines. None if they are equal."""
    if expected == actual:
        return None
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        key = next(key for key in expected if expected[key] != actual[key])
        return first_difference(expected[key], actual[key], f"{path}.{key}")
    if isinstance(expected, list) and isinstance(actual, list):
        for index, (one, other) in enumerate(zip_longest(expected, actual, fillvalue=NOTHING)):
            if one != other:
                return first_difference(one, other, f"{path}[{index}]")
    expected_text = json.dumps(expected, sort_keys=True)
    actual_text = json.dumps(actual, sort_keys=True)
    same = 0
    for one, other in zip(expected_text, actual_text, strict=False):
        if one != other:
            break
        same += 1
    shown = slice(max(0, same - 40), same + 100)
    return f"{path} differs\n  without unlost: {expected_text[shown]}\n  with unlost:    {actual_text[shown]}"


def assert_same(expected, actual):
    difference = first_difference(expected, actual)
    if difference:
        pytest.fail(difference, pytrace=False)


def run_both(provider, app, chat, memory):
    """The bodies without unlost, and the bodies with it."""
    if app in SENDS_HISTORY_ONCE:
        chat = replace(chat, history=[message for message in chat.history if message["role"] != "system"])
    if app in (model_given_new_messages, function_agent):  # These would store their second system message too.
        chat = replace(chat, system=chat.system[:1])
    expected = provider.bodies(app, chat, None)
    assert len(expected) >= len(chat.questions)
    actual = provider.bodies(app, chat, memory)
    if app in CHAINS:
        return without_thinking(expected), without_thinking(actual)
    return expected, actual


def without_thinking(value):
    """Claude would refuse the thinking of a turn whose passages have gone, and a text alone is the same as a block."""
    if isinstance(value, dict):
        return {key: without_thinking(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kept = [item for item in value if not (isinstance(item, dict) and {"thinking", "reasoningContent"} & item.keys())]
    match kept:
        case [{"type": "text", "text": text, **others}] if not others:
            return text
    return list(map(without_thinking, kept))


def without_cache_marks(value):
    """Only a block can hold a mark, so a text and a list of one text block are also made the same."""
    if isinstance(value, dict):
        return {key: without_cache_marks(item) for key, item in value.items() if key not in CACHE_MARKS}
    if not isinstance(value, list):
        return value
    items = []
    for item in value:
        is_bedrock_mark = isinstance(item, dict) and "cachePoint" in item
        if not is_bedrock_mark:
            items.append(without_cache_marks(item))
    match items:
        case [{"type": "text" | "input_text", "text": text, **others}] if not others:
            return text
    return items


def messages_in(body):
    return body.get("messages") or body.get("input") or body["contents"]


def text_of(message):
    content = message.get("content") or message["parts"]
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content)


def undo_addition(expected_body, actual_body, index):
    """Check that a changed message is the user's and still has all its lines. Then put the original in its place."""
    original = messages_in(expected_body)[index]
    changed = messages_in(actual_body)[index]
    assert changed["role"] == "user"
    assert original.get("role") == "user", first_difference(expected_body, actual_body, "body")
    for line in text_of(original).splitlines():
        words = line.removeprefix("Question: ")  # A template's label may now be followed by the addition.
        assert words in text_of(changed)
    messages_in(actual_body)[index] = original


# The tests


def case(framework, client, app, *chat_name):
    name = "-".join([framework, client, app.__name__, *chat_name])
    return pytest.param(framework, client, app, *chat_name, id=name.replace(" ", "_"))


def apps_for(framework, client):
    """A server that keeps the history would keep a chain's old passages too, so memory sends that prompt whole."""
    return [app for app in APPS[framework] if client != "stored responses" or app not in CHAINS]


def chat_cases():
    """Each client and app has the chat with everything in it.

    The smaller chats show which thing is at fault. To save time, clients and apps take turns at those.
    """
    for framework, clients in CLIENTS.items():
        for offset, client in enumerate(clients):
            apps = apps_for(framework, client)
            for app in apps:
                yield case(framework, client, app, "everything")

            common = list(common_chats())
            share = common[offset :: len(clients)]
            names = [*share, *special_chats(framework, client)]
            for index, name in enumerate(names):
                app = apps[(offset + index) % len(apps)]
                yield case(framework, client, app, name)


def app_cases(*, but=()):
    """Every client once, with the apps taking turns."""
    for framework, clients in CLIENTS.items():
        for offset, client in enumerate(clients):
            apps = [app for app in apps_for(framework, client) if app not in but]
            yield case(framework, client, apps[offset % len(apps)])


@pytest.mark.parametrize(("framework", "client", "app"), list(app_cases()))
def test_two_runs_without_unlost_are_equal(provider, framework, client, app):
    """So any difference in the other tests is unlost's."""
    chat = chats_for(framework, client)["everything"]
    first = provider.bodies(app, chat, None)
    second = provider.bodies(app, chat, None)
    assert first == second


@pytest.mark.parametrize(("framework", "client", "app", "chat_name"), list(chat_cases()))
def test_the_bodies_are_equal(provider, memory, framework, client, app, chat_name):
    chat = chats_for(framework, client)[chat_name]
    expected, actual = run_both(provider, app, chat, memory)
    assert_same(expected, actual)


@pytest.mark.parametrize(("framework", "client", "app"), list(app_cases(but=WITHOUT_MEMORY)))
def test_by_default_only_cache_marks_are_added(provider, opened, app):
    long_enough_to_cache = Chat(plain_turns(4, words=400))
    expected, actual = run_both(provider, app, long_enough_to_cache, opened(budget=BUDGET))
    assert_same(without_cache_marks(expected), without_cache_marks(actual))


@pytest.mark.parametrize(("framework", "client", "app"), list(app_cases(but=WITHOUT_MEMORY)))
def test_a_memory_with_no_size_uses_the_models_window(provider, opened, framework, app):
    if framework == "langchain":
        window = provider.model.profile["max_input_tokens"]
    else:
        window = provider.model.metadata.context_window
    assert window >= 100_000

    chat = Chat(plain_turns(8, words=1100))
    expected, actual = run_both(provider, app, chat, opened(cache_breakpoints=False))
    assert provider.recorder.tokens(expected[0]) > 8000
    assert_same(expected, actual)


@pytest.mark.parametrize(("framework", "client", "app"), list(app_cases(but=WITHOUT_CONSOLIDATION)))
def test_restating_changes_only_the_newest_user_message(provider, memory, app):
    task, requirement = "Plan a trip for me.", "It must be in Norway."
    # The model calls its tools for the first question. A turn that ran a tool would not be restated.
    chat = Chat(questions=("What is in the harbour?", task, requirement))
    expected, actual = run_both(provider, app, chat, memory)

    newest = messages_in(actual[-1])[-1]
    assert task in text_of(newest)
    undo_addition(expected[-1], actual[-1], -1)
    assert_same(expected, actual)


@pytest.mark.parametrize(("framework", "client", "app"), list(app_cases(but=WITHOUT_MEMORY)))
def test_a_block_changes_only_one_user_message(provider, memory, app):
    block = "Prefers trains."
    memory.conversation(CONVERSATION).blocks["human"] = block
    chat = Chat(plain_turns(2, words=30), questions=("What is in the harbour?",))
    expected, actual = run_both(provider, app, chat, memory)

    for expected_body, actual_body in zip(expected, actual, strict=True):
        places = [index for index, message in enumerate(messages_in(actual_body)) if block in json.dumps(message)]
        if "previous_response_id" in actual_body and not places:
            continue  # The server has the block from an earlier request.
        assert len(places) == 1
        undo_addition(expected_body, actual_body, places[0])
    assert_same(expected, actual)


@pytest.mark.parametrize(("framework", "client"), [("langchain", "chat")])
def test_system_messages_that_only_memory_holds_are_joined_at_the_head(provider, memory):
    chat = chats_for("langchain", "chat")["later system message"]
    first, *later = provider.bodies(model_given_new_messages, chat, memory)
    assert [one["content"] for one in first["messages"] if one["role"] == "system"] == ["Be brief.", "It is night."]
    for body in later:
        assert body["messages"][0] == {"role": "system", "content": "Be brief.\n\nIt is night."}
        assert all(message["role"] != "system" for message in body["messages"][1:])


@pytest.mark.parametrize(("framework", "client"), [("langchain", "stored responses")])
def test_a_stored_response_that_holds_old_passages_is_not_continued(provider, memory):
    _, second = provider.bodies(chain_with_passages_around, Chat(), memory)
    assert "previous_response_id" not in second
    assert json.dumps(second).count(PASSAGES[0]) == 1
