"""A provider's own blocks: they take no room on a guess, and in a full window they stay or go with what needs them."""

import json

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN, LLAMA_INDEX
from tests.providers.claude import blocks
from tests.providers.double import require
from tests.providers.pass_through import AnthropicRecorder, ResponsesRecorder, encoded, plain_turns
from tests.unlost.consolidation.chats import assistant, user

pytest.importorskip("langchain_anthropic")

from langchain_core.messages import convert_to_messages

from langchain_unlost import with_callbacks, with_memory

BUDGET = unlost.Budget(3100, reply=100)
QUESTION = user("And the gate?")
PAGES = 20
LONG_PDF = encoded(b"%PDF-1.4\n" + b"1 0 obj\n<< /Type /Page >>\nendobj\n" * PAGES + b"%%EOF\n")


class Claude(AnthropicRecorder):
    """It charges `page_tokens` for each page of the PDF."""

    page_tokens = 0

    def tokens(self, value):
        return PAGES * self.page_tokens if value == LONG_PDF else super().tokens(value)

    def answer(self, body):
        size = self.tokens(body)
        require(size <= self.window, f"prompt is too long: {size} tokens > {self.window} maximum")
        self.sizes.append(size)
        return super().answer(body)


@pytest.fixture
def service():
    with Claude() as double:
        double.start_again([])
        yield double


def claude(service):
    return LANGCHAIN["older claude"][1](service.url)


def sent_with_budget(service, messages, **options):
    with_callbacks(claude(service), budget=BUDGET).invoke(convert_to_messages(messages), **options)
    return service.accepted[-1]


def chat_about_a_pdf(turns):
    source = {"type": "base64", "media_type": "application/pdf", "data": LONG_PDF}
    asked = user([{"type": "document", "source": source}, {"type": "text", "text": "What is this?"}])
    return [asked, assistant("Fares."), *plain_turns(turns, 40), QUESTION]


def test_a_pdf_removes_nothing_on_a_guess(service):
    messages = chat_about_a_pdf(10)
    body = sent_with_budget(service, messages)
    assert len(body["messages"]) == len(messages)
    assert LONG_PDF in json.dumps(body)


def test_a_pdf_that_is_refused_as_too_long_leaves_in_the_retry(service):
    service.window, service.page_tokens = BUDGET.max_tokens, 500
    body = sent_with_budget(service, chat_about_a_pdf(10))
    assert len(service.refusals) == 1
    assert LONG_PDF not in json.dumps(body)
    assert "warehouse 9" in json.dumps(body)


def test_memory_learns_from_the_usage_what_a_pdf_costs(service, opened):
    service.page_tokens = 500
    model = with_memory(claude(service), opened(budget=BUDGET))
    model.invoke(convert_to_messages(chat_about_a_pdf(10)), CONFIG)
    model.invoke("And the quay?", CONFIG)
    assert service.sizes[0] > BUDGET.max_tokens >= service.sizes[1]
    assert "warehouse 9" in json.dumps(service.accepted[-1])


def test_deferred_tools_take_no_room(service):
    schema = {"description": "Looks up a fare. " * 50, "input_schema": {"type": "object"}, "defer_loading": True}
    tools = [{"name": f"fare_{number}", **schema} for number in range(40)]
    messages = [*plain_turns(10, 40), QUESTION]
    body = sent_with_budget(service, messages, tools=tools)
    assert len(body["tools"]) == len(tools)
    assert len(body["messages"]) == len(messages)


def test_the_pages_that_a_servers_search_read_do_not_shrink_the_window(opened):
    pytest.importorskip("llama_index.core")
    from llama_index.core.chat_engine import SimpleChatEngine

    import llama_index_unlost

    chat = opened(budget=BUDGET).conversation("c")
    chat.add(*plain_turns(20, 40))
    with ResponsesRecorder() as service:
        service.start_again(["search"])
        llm = LLAMA_INDEX["responses"][1](service.url, built_in_tools=[{"type": "web_search"}])
        llm = llama_index_unlost.with_callbacks(llm, budget=BUDGET)
        engine = SimpleChatEngine.from_defaults(llm=llm, memory=llama_index_unlost.TieredMemory(chat))
        for question in ("When is the ferry?", "And the bus?"):
            engine.chat(question)
    assert "earlier_messages" not in json.dumps(service.accepted[-1])
    assert "warehouse 0" in json.dumps(service.accepted[-1])


@pytest.mark.parametrize(("words", "source_stays"), [(10, True), (4000, False)])
def test_a_citation_is_sent_only_with_its_source(words, source_stays, service):
    document = {"type": "document", "title": "Ferries", "source": {"type": "text", "data": "It leaves at nine."}}
    citation = {"type": "char_location", "document_index": 0, "document_title": "Ferries", "cited_text": "It leaves"}
    messages = [
        user([document, {"type": "text", "text": "Read this."}]),
        assistant("ferry " * words),
        user("When does it leave?"),
        assistant([{"type": "text", "text": "At nine.", "citations": [citation]}]),
        QUESTION,
    ]
    sent = json.dumps(sent_with_budget(service, messages))
    assert "At nine." in sent
    assert ('"type": "document"' in sent) == ("char_location" in sent) == source_stays


def test_a_compaction_block_stays_first_and_memorys_blocks_stand_after_it(service, opened):
    memory = opened(budget=BUDGET)
    memory.conversation("c").blocks["human"] = "Allergic to peanuts."
    compaction = {"type": "compaction", "content": "They spoke of ferries."}
    messages = [assistant([compaction, {"type": "text", "text": "Go on."}]), *plain_turns(1, 10), QUESTION]
    with_memory(claude(service), memory).invoke(convert_to_messages(messages), CONFIG)
    first, *later = service.accepted[-1]["messages"]
    assert blocks(first["content"])[0] == compaction
    assert "peanuts" in json.dumps(later)


def test_a_result_for_the_models_own_code_is_not_cut(service):
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    code = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "look()"}}
    used = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}, "caller": caller}
    rows = "ferry,nine,pier\n" * 3000
    messages = [
        user("Count the ferries."),
        assistant([code, used], tool_calls=[{"type": "tool_call", "id": "toolu_1", "name": "look", "args": {}}]),
        {"role": "tool", "tool_call_id": "toolu_1", "content": rows},
    ]
    [result] = sent_with_budget(service, messages)["messages"][-1]["content"]
    assert result["content"] == rows
